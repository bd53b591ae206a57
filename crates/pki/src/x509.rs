//! The structures of RFC 5280, borrowed from their encoding.

use std::net::IpAddr;

use rustls_pki_types::UnixTime;

use crate::asn1::{
    self, BIT_STRING, BOOLEAN, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, explicit, implicit,
};
use crate::name::Name;
use crate::{Error, text};

/// The envelope of a certificate, a request or a revocation list.
#[derive(Clone, Copy)]
pub(crate) struct Signed<'a> {
    pub(crate) body: &'a [u8],
    /// The contents of the AlgorithmIdentifier.
    pub(crate) algorithm: &'a [u8],
    pub(crate) signature: &'a [u8],
}

impl<'a> Signed<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let mut fields = Reader::sequence(der)?;
        let signed = Self {
            body: fields.element(SEQUENCE)?.encoded,
            algorithm: fields.contents(SEQUENCE)?,
            signature: fields.bits()?,
        };
        fields.end().map(|()| signed)
    }
}

/// A certificate of any algorithm.
#[derive(Clone, Copy)]
pub(crate) struct Cert<'a> {
    pub(crate) der: &'a [u8],
    pub(crate) signed: Signed<'a>,
    pub(crate) is_v1: bool,
    pub(crate) serial: &'a [u8],
    pub(crate) issuer: Name<'a>,
    pub(crate) not_before: UnixTime,
    pub(crate) not_after: UnixTime,
    pub(crate) subject: Name<'a>,
    pub(crate) spki: &'a [u8],
    pub(crate) extensions: Extensions<'a>,
}

impl<'a> Cert<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Result<Self, Error> {
        Self::read(der).ok_or_else(malformed)
    }

    fn read(der: &'a [u8]) -> Option<Self> {
        let signed = Signed::parse(der)?;
        let mut fields = Reader::sequence(signed.body)?;
        let is_v1 = fields.element(explicit(0)).is_none();
        let serial = fields.contents(INTEGER)?;
        fields.element(SEQUENCE)?;
        let issuer = Name(fields.element(SEQUENCE)?.encoded);
        let mut validity = fields.enter(SEQUENCE)?;
        let subject = Name(fields.element(SEQUENCE)?.encoded);
        let spki = fields.element(SEQUENCE)?.encoded;
        let _unique_ids = (fields.element(implicit(1)), fields.element(implicit(2)));
        let extensions = match fields.contents(explicit(3)) {
            Some(list) => Extensions::parse(list)?,
            None => Extensions::default(),
        };
        fields.end()?;
        Some(Self {
            der,
            signed,
            is_v1,
            serial,
            issuer,
            not_before: validity.time()?,
            not_after: validity.time()?,
            subject,
            spki,
            extensions,
        })
    }

    /// How messages refer to it: by its subject, or by its first name if the subject is empty.
    pub(crate) fn label(&self) -> String {
        let mut label = self.subject.to_string();
        if label.is_empty()
            && let Some(names) = AltNames::parse(self.extensions.alt_names)
            && let Some(name) = names.uris.first().or(names.dns.first())
        {
            label = text::escape(name);
        }
        format!("\"{label}\"")
    }

    /// Judged by names and key identifiers; no signature is checked.
    pub(crate) fn looks_issued_by(&self, issuer: &Cert<'_>) -> bool {
        issuer.subject == self.issuer && issuer.has_key_id(self.extensions.authority_key_id)
    }

    /// Whether an authority key identifier could mean this certificate. An absent one could.
    pub(crate) fn has_key_id(&self, key_id: Option<&[u8]>) -> bool {
        let ids = key_id.zip(self.extensions.subject_key_id);
        ids.is_none_or(|(wanted, own)| wanted == own)
    }

    pub(crate) fn is_self_signed(&self) -> bool {
        self.looks_issued_by(self)
    }

    /// Version 1 roots have no way to say that they are CAs.
    pub(crate) fn may_issue(&self) -> bool {
        let is_ca = self.extensions.is_ca || self.is_v1 && self.is_self_signed();
        is_ca && self.permits(KEY_CERT_SIGN)
    }

    pub(crate) fn permits(&self, usage: u8) -> bool {
        self.extensions.key_usage.is_none_or(|set| set & usage != 0)
    }
}

/// Goes straight to a certificate's SubjectPublicKeyInfo.
pub(crate) fn spki(certificate: &[u8]) -> Option<&[u8]> {
    let mut fields = Reader::sequence(certificate)?.enter(SEQUENCE)?;
    fields.element(explicit(0));
    // Serial number, signature algorithm, issuer, validity, subject.
    for tag in [INTEGER, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE] {
        fields.element(tag)?;
    }
    Some(fields.element(SEQUENCE)?.encoded)
}

pub(crate) fn malformed() -> Error {
    Error::invalid("the certificate is not valid X.509")
}

/// The extensions that this crate reads. webpki judges the rest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extensions<'a> {
    /// Consecutive Extensions.
    pub(crate) all: &'a [u8],
    pub(crate) is_ca: bool,
    pub(crate) path_len: Option<u8>,
    /// The first eight bits.
    pub(crate) key_usage: Option<u8>,
    /// Consecutive OIDs.
    pub(crate) purposes: Option<&'a [u8]>,
    /// Consecutive GeneralNames.
    pub(crate) alt_names: &'a [u8],
    /// The value of the extension.
    pub(crate) name_constraints: Option<&'a [u8]>,
    /// The value of the extension.
    pub(crate) distribution_points: &'a [u8],
    pub(crate) subject_key_id: Option<&'a [u8]>,
    pub(crate) authority_key_id: Option<&'a [u8]>,
    pub(crate) no_looma: bool,
}

impl<'a> Extensions<'a> {
    pub(crate) fn parse(list: &'a [u8]) -> Option<Self> {
        let mut list = Reader::sequence(list)?;
        let mut found = Self {
            all: list.0,
            ..Self::default()
        };
        while !list.is_empty() {
            let Extension { id, value, .. } = Extension::read(&mut list)?;
            match id {
                BASIC_CONSTRAINTS => {
                    let mut fields = Reader::sequence(value)?;
                    found.is_ca = fields.flag();
                    found.path_len = fields.contents(INTEGER).map(|length| match length {
                        [length] => *length,
                        _ => u8::MAX,
                    });
                }
                KEY_USAGE => {
                    let bits = asn1::only(BIT_STRING, value)?;
                    found.key_usage = Some(bits.get(1).copied().unwrap_or(0));
                }
                EXTENDED_KEY_USAGE => found.purposes = Some(asn1::only(SEQUENCE, value)?),
                SUBJECT_ALT_NAME => found.alt_names = asn1::only(SEQUENCE, value)?,
                NAME_CONSTRAINTS => found.name_constraints = Some(value),
                DISTRIBUTION_POINTS => found.distribution_points = value,
                SUBJECT_KEY_ID => found.subject_key_id = asn1::only(OCTET_STRING, value),
                NO_LOOMA => found.no_looma = true,
                AUTHORITY_KEY_ID => found.authority_key_id = authority_key_id(value),
                _ => {}
            }
        }
        Some(found)
    }
}

pub(crate) fn authority_key_id(value: &[u8]) -> Option<&[u8]> {
    Reader::sequence(value)?.contents(implicit(0))
}

pub(crate) struct Extension<'a> {
    pub(crate) id: &'a [u8],
    pub(crate) critical: bool,
    pub(crate) value: &'a [u8],
}

impl<'a> Extension<'a> {
    pub(crate) fn read(list: &mut Reader<'a>) -> Option<Self> {
        let mut fields = list.enter(SEQUENCE)?;
        let extension = Self {
            id: fields.contents(OID)?,
            critical: fields.flag(),
            value: fields.contents(OCTET_STRING)?,
        };
        fields.end().map(|()| extension)
    }
}

pub(crate) fn extension(id: &[u8], critical: bool, value: &[u8]) -> Vec<u8> {
    let critical = if critical { TRUE } else { &[] };
    let value = asn1::encode(OCTET_STRING, &[value]);
    asn1::sequence(&[&asn1::encode(OID, &[id]), critical, &value])
}

/// The extension for some of the first eight key usages.
pub(crate) fn key_usage(bits: u8) -> Vec<u8> {
    let unused = bits.trailing_zeros() as u8;
    extension(KEY_USAGE, true, &[BIT_STRING, 2, unused, bits])
}

/// The subject alternative names that access rules can match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AltNames {
    pub(crate) dns: Vec<String>,
    pub(crate) ips: Vec<IpAddr>,
    pub(crate) uris: Vec<String>,
    /// How many there are of other kinds, such as e-mail addresses.
    pub(crate) others: usize,
}

impl AltNames {
    pub(crate) fn parse(names: &[u8]) -> Option<Self> {
        let mut found = Self::default();
        let mut names = Reader(names);
        while !names.is_empty() {
            let name = names.any()?;
            let text = || String::from_utf8(name.contents.to_vec()).ok();
            match name.tag {
                DNS_NAME => found.dns.push(text()?),
                URI => found.uris.push(text()?),
                IP_ADDRESS => found.ips.push(match <[u8; 4]>::try_from(name.contents) {
                    Ok(v4) => v4.into(),
                    Err(_) => <[u8; 16]>::try_from(name.contents).ok()?.into(),
                }),
                _ => found.others += 1,
            }
        }
        Some(found)
    }

    /// Consecutive GeneralNames.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let dns = self.dns.iter().map(|name| (DNS_NAME, name.clone().into()));
        let ips = self.ips.iter().map(|address| match address {
            IpAddr::V4(v4) => (IP_ADDRESS, v4.octets().to_vec()),
            IpAddr::V6(v6) => (IP_ADDRESS, v6.octets().to_vec()),
        });
        let uris = self.uris.iter().map(|uri| (URI, uri.clone().into()));
        dns.chain(ips)
            .chain(uris)
            .flat_map(|(tag, name): (u8, Vec<u8>)| asn1::encode(tag, &[&name]))
            .collect()
    }
}

pub(crate) const TRUE: &[u8] = &[BOOLEAN, 1, 0xff];

pub(crate) const SUBJECT_KEY_ID: &[u8] = &[0x55, 0x1d, 14];
pub(crate) const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
pub(crate) const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 17];
pub(crate) const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
pub(crate) const NAME_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 30];
const DISTRIBUTION_POINTS: &[u8] = &[0x55, 0x1d, 31];
pub(crate) const AUTHORITY_KEY_ID: &[u8] = &[0x55, 0x1d, 35];
pub(crate) const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 0x1d, 37];

pub(crate) const ANY_PURPOSE: &[u8] = &[0x55, 0x1d, 37, 0];
/// 1.2.840.113556.1.8000.2554.13744.25245.25865.17817.43401.2048139.10106916.3: the project's UUID
/// in pieces, under the arc that Microsoft keeps open for that. Go cannot parse a certificate with
/// the UUID as a single arc.
pub(crate) const NO_LOOMA: &[u8] = &[
    0x2a, 0x86, 0x48, 0x86, 0xf7, 0x14, 0x01, 0xbe, 0x40, 0x93, 0x7a, 0xeb, 0x30, 0x81, 0xc5, 0x1d,
    0x81, 0xca, 0x09, 0x81, 0x8b, 0x19, 0x82, 0xd3, 0x09, 0xfd, 0x81, 0x0b, 0x84, 0xe8, 0xf0, 0x24,
    0x03,
];

pub(crate) const SERVER_AUTH: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 1];
pub(crate) const CLIENT_AUTH: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 2];
/// id-kp-cmcRA (RFC 6402), which only the service's own certificate gets.
pub(crate) const SERVICE_PURPOSE: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 28];

pub(crate) const DIGITAL_SIGNATURE: u8 = 0x80;
pub(crate) const KEY_CERT_SIGN: u8 = 0x04;
pub(crate) const CRL_SIGN: u8 = 0x02;

// The tags of a GeneralName.
pub(crate) const EMAIL: u8 = implicit(1);
pub(crate) const DNS_NAME: u8 = implicit(2);
pub(crate) const DIRECTORY_NAME: u8 = explicit(4);
pub(crate) const URI: u8 = implicit(6);
pub(crate) const IP_ADDRESS: u8 = implicit(7);
