//! What a server takes from a ClientHello besides the choice of certificate.

use std::cell::Cell;

use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::server::ClientHello;
use rustls::{NamedGroup, ProtocolVersion};

use crate::facts::note;
use crate::kx::Group;
use crate::policy::Require;
use crate::refusal::{Refusal, lower_requirement_adds_groups};

/// Reads a hello just before rustls chooses a group for it, on the same thread.
pub(crate) fn review(hello: &ClientHello<'_>, ours: &[Group]) {
    let theirs = hello.named_groups().unwrap_or_default();
    let mut known = theirs.iter().filter_map(|named| Group::from_named(*named));
    let favourite = known.find(|group| ours.contains(group));
    P384_STANDS_BACK.set(favourite.is_some_and(|group| group != Group::SECP384R1));
    note(|facts| {
        facts.server_name = hello.server_name().map(str::to_owned);
        facts.offered_protocols =
            (hello.alpn()).map(|names| list(names.map(String::from_utf8_lossy)));
        if favourite.is_none() {
            facts.no_common_group = Some(no_common_group(theirs, ours));
        }
    });
}

/// The entry for `group` in a server's provider.
pub(crate) fn server_group(group: Group) -> &'static dyn SupportedKxGroup {
    match group == Group::SECP384R1 {
        true => &ModestP384,
        false => group.kx_group(),
    }
}

/// P-384, chosen only for a client that prefers it to every other group of ours.
///
/// rustls ranks P-384 above X25519, P-256 and HQC, and does not look at which shares have come.
/// So nearly every classical client would be made to retry, with the slowest curve.
#[derive(Debug)]
struct ModestP384;

impl SupportedKxGroup for ModestP384 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        Group::SECP384R1.kx_group().start()
    }

    fn start_and_complete(&self, offer: &[u8]) -> Result<CompletedKeyExchange, rustls::Error> {
        Group::SECP384R1.kx_group().start_and_complete(offer)
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp384r1
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3 && !P384_STANDS_BACK.get()
    }
}

fn no_common_group(theirs: &[NamedGroup], ours: &[Group]) -> Refusal {
    let name = |named: &NamedGroup| match (Group::from_named(*named), named.as_str()) {
        (Some(group), _) => group.to_string(),
        (None, Some(name)) => name.to_owned(),
        (None, None) => format!("{:#06x}", u16::from(*named)),
    };
    let is_default = |named: &NamedGroup| {
        Group::from_named(*named).is_some_and(|group| Group::STANDARD.contains(&group))
    };
    let helps = lower_requirement_adds_groups(ours) && theirs.iter().any(is_default);
    Refusal {
        unmet: helps.then_some(Require::PqKex),
        ..Refusal::because(format_args!(
            "the peer offers none of our key exchange groups: it has {}, and we have {}",
            list(theirs.iter().map(name)),
            ours.iter()
                .map(|group| group.name())
                .collect::<Vec<_>>()
                .join(", "),
        ))
    }
}

/// Joins as much of a peer's list as suits a log line.
fn list(items: impl Iterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    for item in items {
        if text.len() > MAX_LIST {
            return text + " and more";
        }
        if !text.is_empty() {
            text.push_str(", ");
        }
        text.push_str(item.as_ref());
    }
    text
}

const MAX_LIST: usize = 256;

thread_local! {
    /// Whether the hello that this thread is answering prefers another of our groups to P-384.
    static P384_STANDS_BACK: Cell<bool> = const { Cell::new(false) };
}
