//! What a verifier lists among its TLS signature schemes, beside the parameter sets.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use crate::clock::{since_1970, system_time};
use crate::params::SKEW_ALLOWANCE;

/// A TLS `SignatureScheme` that is listed and never signed under. It says: "I verify Looma
/// signatures that come under the certificate's own ML-DSA scheme."
pub const IN_BAND_SIGNAL: u16 = 0xFE2E;

/// The code points with which a verifier states its clock, so that a signer knows beforehand
/// whether its batch would be accepted.
///
/// Each is one hexadecimal digit of the minutes since 1970, highest first.
pub fn clock_code_points(now: SystemTime) -> impl Iterator<Item = u16> {
    let minutes = since_1970(now).as_secs() / 60;
    (0..CLOCK_DIGITS)
        .rev()
        .map(move |place| DIGITS.start() + (minutes >> (4 * place) & 15) as u16)
}

/// The middle of the minute that a list of signature schemes states, if it states one.
pub fn stated_clock(schemes: impl IntoIterator<Item = u16>) -> Option<SystemTime> {
    let mut digits = schemes.into_iter().filter(|scheme| DIGITS.contains(scheme));
    let minutes = (0..CLOCK_DIGITS).try_fold(0, |minutes, _| {
        Some(minutes << 4 | u64::from(digits.next()? - DIGITS.start()))
    })?;
    let is_whole = digits.next().is_none();
    is_whole.then(|| system_time(60 * minutes + 30))
}

/// Whether a verifier with one of these clocks accepts every batch that a signer with the other
/// may be using.
pub fn clocks_agree(ours: SystemTime, theirs: SystemTime) -> bool {
    since_1970(ours).abs_diff(since_1970(theirs)) <= SKEW_ALLOWANCE - MARGIN
}

/// Whether a client with this clock may state a peer's time in its hello, to hide its own.
pub fn may_borrow_clock(ours: SystemTime, theirs: SystemTime) -> bool {
    since_1970(ours).abs_diff(since_1970(theirs)) <= FURTHEST_BORROWED
}

/// As [`clocks_agree`], for a server. The time in a hello may be [borrowed](may_borrow_clock), and
/// the client's own clock may then be further from ours.
pub fn hello_agrees(ours: SystemTime, stated: SystemTime) -> bool {
    let most = SKEW_ALLOWANCE - FURTHEST_BORROWED - HELLO_MARGIN;
    since_1970(ours).abs_diff(since_1970(stated)) <= most
}

const DIGITS: RangeInclusive<u16> = 0xFE10..=0xFE1F;
/// Enough until the year 2480.
const CLOCK_DIGITS: u32 = 7;
/// Half a minute for the rounding of a stated clock, and a minute for the handshake.
const MARGIN: Duration = Duration::from_secs(90);
const FURTHEST_BORROWED: Duration = Duration::from_secs(180);
/// Half a minute for the rounding, and a quarter for the server's flight.
const HELLO_MARGIN: Duration = Duration::from_secs(45);
