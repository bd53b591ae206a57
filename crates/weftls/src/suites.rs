//! The cipher suites.

use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::aws_lc_rs::cipher_suite::{
    TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256,
};
use rustls::{SupportedCipherSuite, Tls13CipherSuite};

use self::hkdf::HkdfSha256;
use crate::policy::Profile;

mod hkdf;

/// AES-128 comes first because its SHA-256 runs in hardware, and SHA-384 does not.
pub(crate) fn for_profile(profile: Option<Profile>) -> Vec<SupportedCipherSuite> {
    match profile {
        Some(Profile::Cnsa2) => vec![TLS13_AES_256_GCM_SHA384],
        None => vec![
            SupportedCipherSuite::Tls13(&AES_128),
            TLS13_AES_256_GCM_SHA384,
            TLS13_CHACHA20_POLY1305_SHA256,
        ],
    }
}

static AES_128: Tls13CipherSuite = {
    #[allow(
        irrefutable_let_patterns,
        reason = "an application may turn on rustls's TLS 1.2"
    )]
    let SupportedCipherSuite::Tls13(stock) = TLS13_AES_128_GCM_SHA256 else {
        unreachable!()
    };
    Tls13CipherSuite {
        common: CipherSuiteCommon { ..stock.common },
        hkdf_provider: &HkdfSha256,
        ..*stock
    }
};
