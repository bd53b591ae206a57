//! The groups of `weftls-kex`, as rustls wants them.

use std::fmt;
use std::str::FromStr;

use rustls::client::{KeyShareSelection, KeyShareSelector};
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{NamedGroup, PeerMisbehaved, ProtocolVersion};
pub(crate) use weftls_kex::discard_prepared;

use crate::addressee::Addressee;
use crate::error::{Error, find_by_name};
use crate::first_hello::FirstHello;
use crate::token::client::Draft;

#[cfg(test)]
mod tests;

/// A TLS 1.3 key exchange group. It parses from its name, in either case, and displays as it.
///
/// HQC is not standardised yet. Groups on its version 5.1 use private code points, and those whose
/// names end in `-oqs` use revision 2026-02 and the code points of oqs-provider.
#[derive(Clone, Copy)]
pub struct Group(&'static KxGroup);

macro_rules! groups {
    ($($constant:ident)+) => {
        impl Group {
            $(
                #[doc = concat!("See [`weftls_kex::Group::", stringify!($constant), "`] for its name and code point.")]
                pub const $constant: Self = Self(&KxGroup(weftls_kex::Group::$constant));
            )+

            /// Every group.
            pub const ALL: &[Self] = &[$(Self::$constant),+];
        }
    };
}

groups! {
    X25519MLKEM768 SECP256R1MLKEM768 SECP384R1MLKEM1024 MLKEM768 MLKEM1024
    X25519 SECP256R1 SECP384R1
    HQC1 HQC3 HQC5 X25519_HQC1 P384_HQC3 P521_HQC5 X25519_MLKEM768_HQC1
    HQC1_OQS P256_HQC1_OQS X25519_HQC1_OQS HQC3_OQS P384_HQC3_OQS HQC5_OQS P521_HQC5_OQS
}

impl Group {
    /// The defaults, before the policy has thinned them.
    pub(crate) const STANDARD: &[Self] = Self::ALL.split_at(weftls_kex::Group::STANDARD.len()).0;

    pub(crate) fn from_named(group: NamedGroup) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|known| known.0.name() == group)
    }

    /// The group's name.
    pub fn name(self) -> &'static str {
        self.0.0.name()
    }

    /// Whether some part of it is believed to resist a quantum computer.
    pub fn is_post_quantum(self) -> bool {
        self.0.0.is_post_quantum()
    }

    /// The group as an entry for the `kx_groups` of a rustls `CryptoProvider`.
    ///
    /// Its key pairs are made in the background wherever an endpoint's are. Hybrid mode leaves
    /// nothing out of a handshake unless both sides have their groups from here.
    pub fn kx_group(self) -> &'static dyn SupportedKxGroup {
        self.0
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.0.0.code() == other.0.0.code()
    }
}

impl Eq for Group {}

impl FromStr for Group {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        find_by_name("group", name, Self::ALL)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

struct KxGroup(weftls_kex::Group);

impl SupportedKxGroup for KxGroup {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        let offer = self.0.offer().map_err(to_rustls)?;
        Draft::add_share(self.name(), offer.share());
        Ok(Box::new(Offer(offer, FirstHello::for_new_share())))
    }

    fn start_and_complete(&self, offer: &[u8]) -> Result<CompletedKeyExchange, rustls::Error> {
        if let Some(client) = Addressee::of_this_hello() {
            client.recognise(offer);
        }
        let (answer, secret) = self.0.answer(offer).map_err(to_rustls)?;
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: answer,
            secret: SharedSecret::from(&secret[..]),
        })
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.0.code().into()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

impl fmt::Debug for KxGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct Offer(weftls_kex::Offer, FirstHello);

impl ActiveKeyExchange for Offer {
    fn complete(self: Box<Self>, answer: &[u8]) -> Result<SharedSecret, rustls::Error> {
        let secret = self.0.finish(answer).map_err(to_rustls)?;
        Ok(SharedSecret::from(&secret[..]))
    }

    fn pub_key(&self) -> &[u8] {
        FirstHello::leave();
        self.0.share()
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        self.1.enter();
        self.0.group().code().into()
    }
}

/// Chooses the shares in a ClientHello. rustls's own choice takes HQC for classical.
#[derive(Debug)]
pub(crate) struct ShareSelector;

impl KeyShareSelector for ShareSelector {
    fn select_key_shares(
        &self,
        hint: Option<usize>,
        supported: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        let is_classical = |index: &usize| {
            Group::from_named(supported[*index].name()).is_none_or(|group| !group.is_post_quantum())
        };
        match hint.or_else(|| (0..supported.len()).find(is_classical)) {
            // A server that was classical last time must get the chance to have been upgraded.
            Some(index) if is_classical(&index) => KeyShareSelection::new().with(0).with(index),
            chosen => KeyShareSelection::new().with(chosen.unwrap_or(0)),
        }
    }
}

fn to_rustls(error: weftls_kex::Error) -> rustls::Error {
    match error {
        weftls_kex::Error::InvalidShare => PeerMisbehaved::InvalidKeyShare.into(),
        weftls_kex::Error::Randomness => rustls::Error::FailedToGetRandomBytes,
        other => rustls::Error::General(other.to_string()),
    }
}
