//! What we decide as a handshake goes by. `entry::hooks` says how we come to hear of these moments.

use std::time::SystemTime;

use weftls_looma::{IN_BAND_SIGNAL, clocks_agree, stated_clock};

use crate::key::Key;
use crate::level::LEVELS;
use crate::provider::Provider;
use crate::sys::abi::Selection;
use crate::sys::connection::{Connection, Flag, Step};
use crate::verifying::{Expected, Role, clock_is_in_doubt};

/// libssl is writing our list of signature schemes. Should the signal be on it?
pub(crate) fn lists_signal(provider: &Provider, connection: &mut Connection<'_>) -> bool {
    let lists = provider.verifies_looma() && clocks_seem_to_agree(connection);
    connection.set_flag(Flag::ListedSignal, lists) && lists
}

/// libssl has a new list of the peer's schemes. A connection can be used again for another peer, so
/// whatever was decided for the last one is void.
pub(crate) fn withdraw_permit(connection: &Connection<'_>) {
    if connection.flag(Flag::ReplacedKey)
        && let Some(key) = Key::of(connection)
    {
        key.take_permit();
    }
}

/// libssl is writing our certificate. Every callback of the host's has had its say, so the
/// certificate and its key are final, and all that is left to choose is how that key signs.
pub(crate) fn choose_how_to_sign(
    provider: &Provider,
    connection: &mut Connection<'_>,
) -> Option<()> {
    let settings = &provider.settings;
    let concerns_us = settings.looma_signing
        && connection.step() == Step::WritingCertificate
        && LEVELS.iter().any(|level| connection.own_key_is(level.name));
    let key = concerns_us.then(|| Key::of(connection))?;
    let key = key.filter(|key| key.has(Selection::KEY_PAIR))?;
    // It may be a twin that was made for another handshake.
    key.take_permit();

    let may_use_looma = connection.peers_schemes().any(|it| it == IN_BAND_SIGNAL)
        && !connection.own_certificate()?.has_extension(NO_LOOMA)
        && clocks_seem_to_agree(connection);
    let permit = may_use_looma
        .then(|| key.ask_for_permit(settings.looma_after))
        .flatten();
    // A key's first use gets a twin even with no permit. A twin signs plainly with the host's own key,
    // so a process that signs only once, such as a child of PostgreSQL, is spared a slow import.
    let needs_twin = key.is_first_use() || permit.is_some();
    (needs_twin && connection.set_flag(Flag::ReplacedKey, true))
        .then(|| key.give_twin_to(connection, permit))?
}

/// libssl has accepted the scheme of the peer's signature, and verifies that signature next.
pub(crate) fn expect_signature(connection: &Connection<'_>) -> Option<()> {
    let signer = match connection.step() {
        Step::ReadingServersSignature => Role::Server,
        Step::ReadingClientsSignature => Role::Client,
        _ => return None,
    };
    let certificate = connection.peers_certificate()?;
    let objection = match connection.flag(Flag::ListedSignal) {
        false => Some("we did not offer to verify Looma"),
        true if certificate.has_extension(NO_LOOMA) => Some("its certificate forbids Looma"),
        true => None,
    };
    let public = certificate.public_key()?;
    Expected {
        signer,
        public,
        objection,
    }
    .announce();
    Some(())
}

/// weftls states its clock among its schemes. Another provider cannot, and a client lists its own
/// schemes before it has seen the server's.
fn clocks_seem_to_agree(connection: &Connection<'_>) -> bool {
    match stated_clock(connection.peers_schemes()) {
        Some(theirs) => clocks_agree(SystemTime::now(), theirs),
        None => !clock_is_in_doubt(),
    }
}

/// The extension by which a certificate forbids Looma:
/// 1.2.840.113556.1.8000.2554.13744.25245.25865.17817.43401.2048139.10106916.3.
const NO_LOOMA: &[u8] = &[
    0x2a, 0x86, 0x48, 0x86, 0xf7, 0x14, 0x01, 0xbe, 0x40, 0x93, 0x7a, 0xeb, 0x30, 0x81, 0xc5, 0x1d,
    0x81, 0xca, 0x09, 0x81, 0x8b, 0x19, 0x82, 0xd3, 0x09, 0xfd, 0x81, 0x0b, 0x84, 0xe8, 0xf0, 0x24,
    0x03,
];
