//! Borrowed walking and plain building of DER. Times and integers are the `der` crate's.
//!
//! OIDs stay bytes: the typed X.509 crates hold an arc in 32 or 64 bits, and the OIDs of LULA and
//! FN-DSA contain a UUID.

use std::time::Duration;

use der::asn1::{GeneralizedTime, UtcTime};
use der::{DateTime, Decode, Encode, Length};
use rustls_pki_types::UnixTime;

/// A cursor over consecutive elements. Every method gives `None` for malformed input.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    pub(crate) tag: u8,
    pub(crate) contents: &'a [u8],
    /// Tag, length and contents.
    pub(crate) encoded: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Enters the SEQUENCE that is the whole of `der`.
    pub(crate) fn sequence(der: &'a [u8]) -> Option<Self> {
        only(SEQUENCE, der).map(Self)
    }

    pub(crate) fn any(&mut self) -> Option<Element<'a>> {
        // Only the shortest form of a length is DER. Four bytes would exceed the limit on files.
        let (tag, start, length): (u8, usize, [u8; 4]) = match *self.0 {
            [tag, a @ 0..=0x7f, ..] => (tag, 2, [0, 0, 0, a]),
            [tag, 0x81, a @ 0x80..=0xff, ..] => (tag, 3, [0, 0, 0, a]),
            [tag, 0x82, a @ 1..=0xff, b, ..] => (tag, 4, [0, 0, a, b]),
            [tag, 0x83, a @ 1..=0xff, b, c, ..] => (tag, 5, [0, a, b, c]),
            _ => return None,
        };
        let length = u32::from_be_bytes(length) as usize;
        let (encoded, rest) = self.0.split_at_checked(start + length)?;
        self.0 = rest;
        Some(Element {
            tag,
            contents: &encoded[start..],
            encoded,
        })
    }

    /// Takes the next element if it has this tag, and otherwise stays put.
    pub(crate) fn element(&mut self, tag: u8) -> Option<Element<'a>> {
        (self.peek()? == tag).then(|| self.any())?
    }

    pub(crate) fn contents(&mut self, tag: u8) -> Option<&'a [u8]> {
        Some(self.element(tag)?.contents)
    }

    pub(crate) fn enter(&mut self, tag: u8) -> Option<Self> {
        self.contents(tag).map(Self)
    }

    /// A BIT STRING of whole bytes.
    pub(crate) fn bits(&mut self) -> Option<&'a [u8]> {
        self.contents(BIT_STRING)?.strip_prefix(&[0])
    }

    /// A BOOLEAN that defaults to false.
    pub(crate) fn flag(&mut self) -> bool {
        self.contents(BOOLEAN).is_some_and(|value| value != [0])
    }

    pub(crate) fn time(&mut self) -> Option<UnixTime> {
        let since_epoch = match self.element(UTC_TIME) {
            Some(time) => UtcTime::from_der(time.encoded).ok()?.to_unix_duration(),
            None => GeneralizedTime::from_der(self.element(GENERALIZED_TIME)?.encoded)
                .ok()?
                .to_unix_duration(),
        };
        Some(UnixTime::since_unix_epoch(since_epoch))
    }

    pub(crate) fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn end(&self) -> Option<()> {
        self.is_empty().then_some(())
    }
}

/// The contents of the one element that is the whole of `der`.
pub(crate) fn only(tag: u8, der: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader(der);
    let contents = reader.contents(tag)?;
    reader.end().map(|()| contents)
}

/// Encodes one element. It allocates once, so wiping the result leaves no copy of a secret.
pub(crate) fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut encoded = Vec::with_capacity(length + 6);
    encoded.push(tag);
    Length::try_from(length)
        .and_then(|length| length.encode_to_vec(&mut encoded))
        .expect("inputs are bounded far below 4 GiB");
    for part in parts {
        encoded.extend_from_slice(part);
    }
    encoded
}

pub(crate) fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    encode(SEQUENCE, parts)
}

pub(crate) fn bits(bytes: &[u8]) -> Vec<u8> {
    encode(BIT_STRING, &[&[0], bytes])
}

pub(crate) fn integer(value: u64) -> Vec<u8> {
    value.to_der().expect("every u64 has an encoding")
}

/// RFC 5280, 4.1.2.5: UTCTime through 2049, and the end of 9999 for "never".
pub(crate) fn time(time: UnixTime) -> Vec<u8> {
    let date = DateTime::from_unix_duration(Duration::from_secs(time.as_secs()))
        .unwrap_or(DateTime::INFINITY);
    match UtcTime::from_date_time(date) {
        Ok(utc) => utc.to_der(),
        Err(_) => GeneralizedTime::from_date_time(date).to_der(),
    }
    .expect("every date has an encoding")
}

pub(crate) const fn explicit(number: u8) -> u8 {
    0xa0 | number
}

pub(crate) const fn implicit(number: u8) -> u8 {
    0x80 | number
}

pub(crate) const BOOLEAN: u8 = 0x01;
pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BIT_STRING: u8 = 0x03;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const OID: u8 = 0x06;
pub(crate) const ENUMERATED: u8 = 0x0a;
pub(crate) const UTF8_STRING: u8 = 0x0c;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_agree_with_the_der_crate() {
        for length in [0, 1, 127, 128, 255, 256, 65_535, 65_536, 1 << 20] {
            let encoded = encode(OCTET_STRING, &[&vec![0; length]]);
            assert_eq!(only(OCTET_STRING, &encoded).map(<[u8]>::len), Some(length));
            assert_eq!(only(OCTET_STRING, &encoded[..encoded.len() - 1]), None);
        }
    }

    #[test]
    fn padded_and_indefinite_lengths_are_refused() {
        for length in [&[0x80][..], &[0x81, 1], &[0x82, 0, 1], &[0x83, 0, 0, 1]] {
            let element = [&[SEQUENCE], length, &[0; 200]].concat();
            assert!(Reader(&element).any().is_none(), "{length:?}");
        }
    }
}
