//! The names by which subscribers choose records.
//!
//! Names only route. A record counts for the key that signed it, whichever name brought it.

use sha2::{Digest, Sha256};
use weftls::pki::Certificate;
use weftls_looma::OwnerId;

/// A name in the form in which it is compared and kept: of one size, and never a peer's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Topic(pub(crate) [u8; 16]);

impl Topic {
    pub(crate) fn of(name: &str) -> Self {
        let name = name.trim();
        let digest = Sha256::digest(name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase());
        Self(std::array::from_fn(|i| digest[i]))
    }

    /// Every topic under which this certificate's records go out.
    pub(crate) fn all_of(leaf: &Certificate) -> Vec<Self> {
        let names = names(leaf)
            .take(MAX_CERTIFICATE_NAMES)
            .chain([key_name(leaf)]);
        let mut topics: Vec<_> = names.map(|name| Self::of(&name)).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }
}

/// The one name to follow for a peer that has been met. It also covers the peer's replicas.
pub(crate) fn best_name(leaf: &Certificate) -> String {
    names(leaf).next().unwrap_or_else(|| key_name(leaf))
}

/// Whether `name` fits on a line of a subscription.
pub(crate) fn is_valid(name: &str) -> bool {
    !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)
}

/// The most telling first: a SPIFFE ID names a workload, where many may share an address.
fn names(leaf: &Certificate) -> impl Iterator<Item = String> {
    let alternative = leaf.uris().iter().chain(leaf.dns_names()).cloned();
    alternative
        .chain(leaf.common_name().map(str::to_owned))
        .chain(leaf.ip_addresses().iter().map(ToString::to_string))
        .filter(|name| is_valid(name))
}

fn key_name(leaf: &Certificate) -> String {
    format!("key:{}", OwnerId::from_spki(leaf.spki()))
}

/// The longest SPIFFE ID.
pub(crate) const MAX_NAME_BYTES: usize = 2048;
/// In one subscription, and so in one client.
pub(crate) const MAX_NAMES: usize = 16_384;
const MAX_CERTIFICATE_NAMES: usize = 128;
