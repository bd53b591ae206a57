//! What we decide as a handshake goes by. `entry::hooks` says how we come to hear of these moments.

use std::time::SystemTime;

use weftls_looma::{IN_BAND_SIGNAL, clocks_agree, stated_clock};

use crate::key::Key;
use crate::level::LEVELS;
use crate::provider::Provider;
use crate::sys::connection::{Connection, Flag, Step};
use crate::verifying::{Expected, Role, clock_is_in_doubt};

/// libssl is writing our list of signature schemes. Should the signal be on it?
pub(crate) fn lists_signal(connection: &mut Connection<'_>) -> bool {
    clocks_seem_to_agree(connection) && connection.set_flag(Flag::ListedSignal, true)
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
    if !provider.settings.looma_signing || connection.step() != Step::WritingCertificate {
        return None;
    }
    withdraw_permit(connection);
    let peer_verifies = connection.peers_schemes().any(|it| it == IN_BAND_SIGNAL);
    let is_possible = peer_verifies
        && LEVELS.iter().any(|level| connection.own_key_is(level.name))
        && !connection.own_certificate()?.has_extension(NO_LOOMA)
        && clocks_seem_to_agree(connection);
    let key = is_possible.then(|| Key::of(connection))??;
    let permit = key.ask_for_permit(&provider.settings)?;
    (connection.set_flag(Flag::ReplacedKey, true)).then(|| key.give_to(connection, permit))
}

/// libssl has accepted the scheme of the peer's signature, and verifies that signature next.
pub(crate) fn expect_signature(connection: &Connection<'_>) -> Option<()> {
    let signer = match connection.step() {
        Step::ReadingServersSignature => Role::Server,
        Step::ReadingClientsSignature => Role::Client,
        _ => return None,
    };
    let objection = match connection.peers_certificate() {
        _ if !connection.flag(Flag::ListedSignal) => Some("we did not offer to verify Looma"),
        None => Some("Looma needs a certificate"),
        Some(it) if it.has_extension(NO_LOOMA) => Some("its certificate forbids Looma"),
        Some(_) => None,
    };
    Expected { signer, objection }.announce();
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
