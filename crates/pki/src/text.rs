//! Values as they appear in messages.

use std::time::Duration;

use rustls_pki_types::UnixTime;

/// A stranger's text, [escaped](crate::escape()) and cut short.
pub fn escape(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => crate::escape(&text[..end]) + "...",
        None => crate::escape(text),
    }
}

/// RFC 3339, in UTC.
pub fn time(time: UnixTime) -> String {
    match der::DateTime::from_unix_duration(Duration::from_secs(time.as_secs())) {
        Ok(date) => date.to_string(),
        Err(_) => format!("{} s after 1970", time.as_secs()),
    }
}

/// A serial number as OpenSSL prints it: upper-case hex without the sign byte.
pub fn serial(integer: &[u8]) -> String {
    hex::encode_upper(match integer {
        [0, rest @ ..] if !rest.is_empty() => rest,
        _ => integer,
    })
}

/// The dotted form of an OID's contents. Arcs may be as wide as a UUID.
pub(crate) fn oid(contents: &[u8]) -> String {
    let mut arcs = Vec::new();
    for digits in contents.split_inclusive(|byte| byte & 0x80 == 0).take(32) {
        let arc = digits.iter().fold(0u128, |arc, byte| {
            arc.saturating_mul(128) | u128::from(byte & 0x7f)
        });
        if arcs.is_empty() {
            let first = (arc / 40).min(2);
            arcs.push(format!("{first}.{}", arc - 40 * first));
        } else {
            arcs.push(arc.to_string());
        }
    }
    arcs.join(".")
}

const MAX_CHARS: usize = 512;
