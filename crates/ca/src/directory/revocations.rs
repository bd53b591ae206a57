//! The CA's own record of its revocations, from which a lost list is rebuilt.
//!
//! It is one entry, so that a revocation takes two writes however much it covers. The first line is
//! `ledger` and that in hex. Each of the others has a serial number, the time in seconds since 1970,
//! a CRLReason, and the start of the key's hash unless that is unknown or spared.
//!
//! Format 1 had an entry in the folder `revoked` for each certificate, and those still count.

use std::fmt::{Arguments, Write};
use std::time::{Duration, UNIX_EPOCH};

use rustls_pki_types::UnixTime;
use weftls_pki::issue::{Ledger, REASONS, Revocation, text};
use weftls_pki::{Error, Reason, online};

use super::entry::Entry;
use super::lists::{Lists, spares_key};
use super::records;
use super::store::{BATCH, Change, REVOCATIONS, REVOKED, Session, TOP};

/// The start of the SHA-256 of a key.
pub(super) type KeyId = [u8; 16];

pub(super) fn key_id(spki: &[u8]) -> KeyId {
    let hash = online::sha256(spki);
    std::array::from_fn(|place| hash[place])
}

pub(super) fn put(lists: &Lists) -> Change {
    let mut text = format!("ledger {}\n", hex::encode(lists.ledger.to_der()));
    for (serial, Revocation { time, reason }) in &lists.revoked {
        let key = lists.keys.get(serial).map(hex::encode).unwrap_or_default();
        let (serial, time) = (hex::encode_upper(serial), time.as_secs());
        let _ = writeln!(text, "{serial} {time} {reason} {key}");
    }
    Change::put(TOP, REVOCATIONS, text)
}

/// Adds all that is on record to `lists`. What is damaged is dated `now`.
pub(super) fn read(
    session: &dyn Session,
    lists: &mut Lists,
    now: UnixTime,
    note: &dyn Fn(Arguments<'_>),
) -> Result<(), Error> {
    let bytes = session.read(TOP, REVOCATIONS)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let damaged = (text.trim_start_matches('\u{feff}').lines())
        .filter(|line| !line.trim().is_empty() && add_line(lists, line).is_none())
        .count();
    if damaged > 0 {
        let place = session.place(TOP, REVOCATIONS);
        note(format_args!(
            "{place} has {damaged} damaged line(s), which are ignored"
        ));
    }
    read_format_1(session, lists, now, note)?;
    find_keys(session, lists)
}

fn add_line(lists: &mut Lists, line: &str) -> Option<()> {
    let mut words = line.split_ascii_whitespace();
    let serial = match words.next()? {
        "ledger" => {
            lists.add_ledger(&Ledger::parse(&hex::decode(words.next()?).ok()?)?);
            return Some(());
        }
        serial => hex::decode(serial).ok()?,
    };
    let time = UnixTime::since_unix_epoch(Duration::from_secs(words.next()?.parse().ok()?));
    let reason = words.next()?.parse().ok()?;
    lists.revoke(&serial, Revocation { time, reason });
    if let Some(key) = words.next() {
        lists.keys.insert(serial, hex::FromHex::from_hex(key).ok()?);
    }
    Some(())
}

fn read_format_1(
    session: &dyn Session,
    lists: &mut Lists,
    now: UnixTime,
    note: &dyn Fn(Arguments<'_>),
) -> Result<(), Error> {
    let mut names = session.names(REVOKED)?;
    // One whose key is known has nothing to add.
    names.retain(|name| !hex::decode(name).is_ok_and(|serial| lists.keys.contains_key(&serial)));
    for names in names.chunks(BATCH) {
        for (name, bytes) in session.read_many(REVOKED, names)? {
            let place = || session.place(REVOKED, &name);
            let Ok(serial) = hex::decode(&name) else {
                note(format_args!(
                    "{} is not named by a serial number, and is ignored",
                    place()
                ));
                continue;
            };
            if let Some(revocation) = bytes.ok().and_then(|bytes| parse_format_1(&bytes)) {
                lists.revoke(&serial, revocation);
                continue;
            }
            note(format_args!(
                "{} lacks a line such as \"2030-01-31T12:00:00Z key-compromise\", and still counts as a revocation",
                place()
            ));
            let (time, reason) = (now, Reason::Unspecified as u8);
            (lists.revoked.entry(serial)).or_insert(Revocation { time, reason });
        }
    }
    Ok(())
}

fn parse_format_1(bytes: &[u8]) -> Option<Revocation> {
    let line = text::decode(bytes);
    let (time, reason) = line.trim().split_once(' ')?;
    let since_epoch = humantime::parse_rfc3339(time)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?;
    Some(Revocation {
        time: UnixTime::since_unix_epoch(since_epoch),
        reason: REASONS.iter().position(|known| *known == reason)? as u8,
    })
}

/// Looks in the records for the keys of revocations that came from a list, or from format 1.
fn find_keys(session: &dyn Session, lists: &mut Lists) -> Result<(), Error> {
    let names: Vec<_> = (lists.revoked.iter())
        .filter(|(serial, revocation)| !spares_key(revocation) && !lists.keys.contains_key(*serial))
        .map(|(serial, _)| records::name(serial))
        .collect();
    records::visit(session, &names, |_, entry| {
        if let Ok(certificate) = entry.as_ref().map(Entry::certificate) {
            let serial = certificate.serial_bytes().to_vec();
            lists.keys.insert(serial, key_id(certificate.spki()));
        }
    })
}
