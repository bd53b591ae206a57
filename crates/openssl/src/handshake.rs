//! What we decide as a handshake goes by. `entry::hooks` says how we come to hear of these moments.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use weftls_looma::{IN_BAND_SIGNAL, clock_code_points, clocks_agree, hello_agrees, stated_clock};
use weftls_os::ForkLocal;

use crate::key::Key;
use crate::level::LEVELS;
use crate::provider::Provider;
use crate::sys::abi::Selection;
use crate::sys::connection::{Connection, Flag, Step};
use crate::verifying::{Expected, Role, clock_is_in_doubt};

/// libssl is writing our list of signature schemes. Should the signal be on it?
pub(crate) fn lists_signal(provider: &Provider, connection: &mut Connection<'_>) -> bool {
    let lists = match peers_clock_agrees(connection) {
        Some(agrees) => agrees,
        // A second ClientHello has to repeat the first.
        None if connection.flag(Flag::HasDecided) => connection.flag(Flag::ListedSignal),
        // Only a refused batch would show that the clocks differ, and a process that ends after
        // one connection could never learn from that.
        None => {
            calm_handshakes().load(Relaxed) >= provider.settings.looma_after && !clock_is_in_doubt()
        }
    };
    let lists = lists && provider.verifies_looma();
    connection.set_flag(Flag::HasDecided, true)
        && connection.set_flag(Flag::ListedSignal, lists)
        && lists
}

/// Signature schemes that cancel the signal: they state a clock in 1972, so the peer signs plainly.
///
/// We never let them be listed. But a host's own security callback that allows everything lists
/// them along with the signal, and under it we would not hear of the peer's signature.
pub(crate) fn veto() -> impl Iterator<Item = u16> {
    // libssl lists a scheme only once, so the digits all differ.
    clock_code_points(SystemTime::UNIX_EPOCH + Duration::from_secs(60 * 0x012_3456))
}

/// libssl has a new list of the peer's schemes. A connection can be used again for another peer, so
/// whatever was decided for the last one is void.
pub(crate) fn withdraw_permit(connection: &Connection<'_>) -> Option<()> {
    let key = (connection.flag(Flag::ReplacedKey)).then(|| Key::of(connection))??;
    key.take_permit().map(drop)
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
    if !connection.claim_own_key() {
        return None;
    }

    let may_use_looma = connection
        .peers_schemes()
        .any(|code| code == IN_BAND_SIGNAL)
        && !connection.own_certificate()?.has_extension(NO_LOOMA)
        && peers_clock_agrees(connection).unwrap_or_else(|| !clock_is_in_doubt());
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
pub(crate) fn expect_signature(connection: &mut Connection<'_>) -> Option<()> {
    let signer = match connection.step() {
        Step::ReadingServersSignature => Role::Server,
        Step::ReadingClientsSignature => Role::Client,
        _ => return None,
    };
    connection.set_flag(Flag::HasDecided, false);
    match peers_clock_agrees(connection) {
        Some(false) if signer == Role::Server => calm_handshakes().store(0, Relaxed),
        _ => {
            let _ = calm_handshakes().fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
        }
    }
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
fn peers_clock_agrees(connection: &Connection<'_>) -> Option<bool> {
    let theirs = stated_clock(connection.peers_schemes())?;
    let agrees = match connection.is_server() {
        true => hello_agrees,
        false => clocks_agree,
    };
    Some(agrees(SystemTime::now(), theirs))
}

/// How many peers have signed for this process since a server last stated a clock that is off.
fn calm_handshakes() -> &'static AtomicU32 {
    static COUNT: ForkLocal<AtomicU32> = ForkLocal::empty();
    COUNT.get_or_make(|_| AtomicU32::new(0))
}

/// The extension by which a certificate forbids Looma:
/// 1.2.840.113556.1.8000.2554.13744.25245.25865.17817.43401.2048139.10106916.3.
const NO_LOOMA: &[u8] = &[
    0x2a, 0x86, 0x48, 0x86, 0xf7, 0x14, 0x01, 0xbe, 0x40, 0x93, 0x7a, 0xeb, 0x30, 0x81, 0xc5, 0x1d,
    0x81, 0xca, 0x09, 0x81, 0x8b, 0x19, 0x82, 0xd3, 0x09, 0xfd, 0x81, 0x0b, 0x84, 0xe8, 0xf0, 0x24,
    0x03,
];
