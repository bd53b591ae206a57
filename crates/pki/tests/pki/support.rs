//! What the tests of this crate and of `weftls-ca` share.

use std::fmt::{Debug, Display};
pub(crate) use std::time::Duration;

use base64ct::{Base64, Encoding};
pub(crate) use rustls_pki_types::UnixTime;
pub(crate) use weftls_pki::{
    Algorithm, Authority, ChainError, Identity, Request, Trust, Usage, VerifiedChain,
};

pub(crate) const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;

pub(crate) fn root(name: &str) -> Authority {
    Authority::generate(name, Algorithm::MlDsa44).unwrap()
}

pub(crate) fn leaf(issuer: &Authority, name: &str) -> Identity {
    issuer.issue(&Request::new(name)).unwrap()
}

pub(crate) fn verify(trust: &Trust, identity: &Identity) -> Result<VerifiedChain, ChainError> {
    verify_at(trust, identity, UnixTime::now())
}

pub(crate) fn verify_at(
    trust: &Trust,
    identity: &Identity,
    now: UnixTime,
) -> Result<VerifiedChain, ChainError> {
    let chain = identity.chain();
    trust.verify(&chain[0], &chain[1..], Usage::Client, now, |_| true)
}

pub(crate) fn bundle(authorities: &[&Authority]) -> Trust {
    let pem: String = authorities
        .iter()
        .map(|ca| ca.certificate().to_pem())
        .collect();
    Trust::from_bytes("bundle.pem", pem.as_bytes()).unwrap()
}

pub(crate) fn unix(seconds: u64) -> UnixTime {
    UnixTime::since_unix_epoch(Duration::from_secs(seconds))
}

pub(crate) fn from_now(seconds: i64) -> UnixTime {
    unix(UnixTime::now().as_secs().saturating_add_signed(seconds))
}

pub(crate) fn key_pem(identity: &Identity) -> String {
    identity.private_key().unwrap().to_pem().to_string()
}

pub(crate) fn to_pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        Base64::encode_string(der)
    )
}

pub(crate) fn to_der(pem: &str) -> Vec<u8> {
    let body: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    Base64::decode_vec(&body).unwrap()
}

pub(crate) fn element(tag: u8, contents: &[u8]) -> Vec<u8> {
    let header = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&header, contents].concat()
}

pub(crate) fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    element(0x30, &parts.concat())
}

pub(crate) fn bits(bytes: &[u8]) -> Vec<u8> {
    element(3, &[&[0], bytes].concat())
}

pub(crate) fn flip_last_bit(der: &[u8]) -> Vec<u8> {
    let mut changed = der.to_vec();
    *changed.last_mut().unwrap() ^= 1;
    changed
}

/// Asserts a failure with a one-line message that has all of `parts`.
#[track_caller]
pub(crate) fn refused<T: Debug, E: Display>(result: Result<T, E>, parts: &[&str]) -> E {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    for part in parts {
        assert!(message.contains(part), "no {part:?} in {message:?}");
    }
    error
}
