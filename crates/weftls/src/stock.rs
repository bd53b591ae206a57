//! rustls's own cryptography, for servers that are not ours and may speak only TLS 1.2.

use std::sync::LazyLock;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, CryptoProvider, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, ProtocolVersion};

/// The default provider, except that copies of a restored machine make different key shares.
pub fn stock_provider() -> CryptoProvider {
    static GROUPS: LazyLock<Vec<Stirred>> =
        LazyLock::new(|| Vec::from_iter(default_provider().kx_groups.into_iter().map(Stirred)));
    CryptoProvider {
        kx_groups: GROUPS.iter().map(|group| group as _).collect(),
        ..default_provider()
    }
}

#[derive(Debug)]
struct Stirred(&'static dyn SupportedKxGroup);

impl SupportedKxGroup for Stirred {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        stir()?;
        self.0.start()
    }

    fn start_and_complete(&self, offer: &[u8]) -> Result<CompletedKeyExchange, Error> {
        stir()?;
        self.0.start_and_complete(offer)
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        self.0.ffdhe_group()
    }

    fn name(&self) -> NamedGroup {
        self.0.name()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        self.0.usable_for_version(version)
    }
}

fn stir() -> Result<(), Error> {
    let generator = default_provider().secure_random;
    weftls_os::stir_generator(|bytes| generator.fill(bytes))
        .map_err(|_| Error::FailedToGetRandomBytes)
}
