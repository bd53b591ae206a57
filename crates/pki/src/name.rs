//! Distinguished names.

use std::fmt;

use stringprep::x520prep;

use crate::asn1::{self, Element, OID, Reader, SEQUENCE, SET, UTF8_STRING};
use crate::{Error, text};

/// A DER Name, with its outer SEQUENCE. `==` compares the bytes, as webpki does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name<'a>(pub(crate) &'a [u8]);

impl<'a> Name<'a> {
    /// The text of every attribute of one type.
    pub(crate) fn values(self, wanted: &'static [u8]) -> impl Iterator<Item = String> {
        self.attributes()
            .filter(move |(id, _)| *id == wanted)
            .filter_map(|(_, value)| decode(value))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == [SEQUENCE, 0]
    }

    /// A form in which names are equal if RFC 5280, section 7.1, says that they match: whatever
    /// their string types, case and spacing. A name starts with the form of each name above it.
    pub(crate) fn canonical(self) -> Vec<u8> {
        let canonical = || {
            let (mut sets, mut all) = (Reader::sequence(self.0)?, Vec::new());
            while !sets.is_empty() {
                let (mut set, mut attributes) = (sets.enter(SET)?, Vec::new());
                while !set.is_empty() {
                    let mut attribute = set.enter(SEQUENCE)?;
                    let (id, value) = (attribute.element(OID)?, attribute.any()?);
                    let value = match decode(value) {
                        Some(text) => asn1::encode(UTF8_STRING, &[fold(&text).as_bytes()]),
                        None => value.encoded.to_vec(),
                    };
                    attributes.push([id.encoded, &value].concat());
                }
                attributes.sort();
                all.extend(asn1::encode(SET, &[&attributes.concat()]));
            }
            Some(all)
        };
        // A malformed name matches only itself.
        canonical().unwrap_or_else(|| self.0.to_vec())
    }

    /// Checks the subject of a request. Whoever signs it sees it printed, so that must show every
    /// attribute that an access rule could match.
    pub(crate) fn check_plain(self) -> Result<(), Error> {
        let refuse = |cause: &str| Error::invalid(format!("the subject {cause}"));
        let count = self.count().ok_or_else(|| refuse("is malformed"))?;
        if count > MAX_PRINTED_ATTRIBUTES {
            return Err(refuse(&format!(
                "has {count} attributes; the limit is {MAX_PRINTED_ATTRIBUTES}"
            )));
        }
        if self.values(COMMON_NAME).count() > 1 {
            return Err(refuse("has more than one common name"));
        }
        for (id, value) in self.attributes() {
            if matches!(id, COMMON_NAME | ORGANIZATIONAL_UNIT) {
                check_value(&decode(value).ok_or_else(|| refuse("has a name that is not text"))?)?;
            }
        }
        Ok(())
    }

    /// The number of attributes, if it is well-formed to its end.
    fn count(self) -> Option<usize> {
        let (mut sets, mut count) = (Reader::sequence(self.0)?, 0);
        while !sets.is_empty() {
            let mut set = sets.enter(SET).filter(|set| !set.is_empty())?;
            while !set.is_empty() {
                let mut attribute = set.enter(SEQUENCE)?;
                attribute.contents(OID)?;
                attribute.any()?;
                attribute.end()?;
                count += 1;
            }
        }
        Some(count)
    }

    /// Types and values, up to the first that is malformed.
    fn attributes(self) -> impl Iterator<Item = (&'a [u8], Element<'a>)> {
        let mut sets = Reader::sequence(self.0).unwrap_or(Reader(&[]));
        let mut set = Reader(&[]);
        std::iter::from_fn(move || {
            if set.is_empty() {
                set = sets.enter(SET)?;
            }
            let mut attribute = set.enter(SEQUENCE)?;
            Some((attribute.contents(OID)?, attribute.any()?))
        })
    }
}

/// In the order of the encoding, and safe to print.
impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (id, value)) in self.attributes().enumerate() {
            match index {
                0 => {}
                MAX_PRINTED_ATTRIBUTES => return f.write_str(", ..."),
                _ => f.write_str(", ")?,
            }
            match id {
                COMMON_NAME => f.write_str("CN"),
                [0x55, 4, 6] => f.write_str("C"),
                [0x55, 4, 7] => f.write_str("L"),
                [0x55, 4, 8] => f.write_str("ST"),
                [0x55, 4, 10] => f.write_str("O"),
                ORGANIZATIONAL_UNIT => f.write_str("OU"),
                _ => f.write_str(&text::oid(id)),
            }?;
            let value = decode(value).unwrap_or_else(|| format!("#{}", hex::encode(value.encoded)));
            // As in RFC 4514, so that a value cannot pass for several attributes.
            let quoted = value
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace(',', r"\,");
            write!(f, "={}", text::escape(&quoted))?;
        }
        Ok(())
    }
}

/// What a new certificate's common name and organizational units must be.
pub(crate) fn check_value(value: &str) -> Result<(), Error> {
    if value.trim().is_empty() || value.len() > 253 || value.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "\"{}\" is not a name of 1 to 253 bytes without control characters",
            text::escape(value)
        )));
    }
    Ok(())
}

pub(crate) fn encode(organizational_units: &[String], common_name: &str) -> Vec<u8> {
    let units = organizational_units.iter().map(String::as_str);
    let sets: Vec<u8> = (units.map(|unit| (ORGANIZATIONAL_UNIT, unit)))
        .chain([(COMMON_NAME, common_name)])
        .flat_map(|(id, value)| {
            let value = asn1::encode(UTF8_STRING, &[value.as_bytes()]);
            let attribute = asn1::sequence(&[&asn1::encode(OID, &[id]), &value]);
            asn1::encode(SET, &[&attribute])
        })
        .collect();
    asn1::sequence(&[&sets])
}

/// The string preparation of RFC 4518.
fn fold(text: &str) -> String {
    // The crate either folds case or normalises. Text with characters newer than Unicode 3.2
    // cannot be prepared, but can still be compared.
    let prepared = x520prep(text, true).and_then(|it| Ok(x520prep(&it, false)?.into_owned()));
    let prepared = prepared.unwrap_or_else(|_| text.to_lowercase());
    Vec::from_iter(prepared.split_whitespace()).join(" ")
}

fn decode(value: Element<'_>) -> Option<String> {
    const PRINTABLE_STRING: u8 = 0x13;
    const TELETEX_STRING: u8 = 0x14;
    const IA5_STRING: u8 = 0x16;
    const VISIBLE_STRING: u8 = 0x1a;
    const UNIVERSAL_STRING: u8 = 0x1c;
    const BMP_STRING: u8 = 0x1e;

    match value.tag {
        UTF8_STRING | PRINTABLE_STRING | IA5_STRING | VISIBLE_STRING => {
            String::from_utf8(value.contents.into()).ok()
        }
        // Latin-1 in practice.
        TELETEX_STRING => Some(value.contents.iter().copied().map(char::from).collect()),
        UNIVERSAL_STRING => match value.contents.as_chunks() {
            (units, []) => (units
                .iter()
                .map(|unit| char::from_u32(u32::from_be_bytes(*unit))))
            .collect(),
            _ => None,
        },
        BMP_STRING => match value.contents.as_chunks() {
            (units, []) => char::decode_utf16(units.iter().copied().map(u16::from_be_bytes))
                .map(Result::ok)
                .collect(),
            _ => None,
        },
        _ => None,
    }
}

pub(crate) const COMMON_NAME: &[u8] = &[0x55, 4, 3];
pub(crate) const ORGANIZATIONAL_UNIT: &[u8] = &[0x55, 4, 11];
pub(crate) const EMAIL_ADDRESS: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];
const MAX_PRINTED_ATTRIBUTES: usize = 16;
