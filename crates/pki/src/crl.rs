//! Certificate revocation lists (RFC 5280, section 5).
//!
//! webpki can check these too, but it consults only the first list with the issuer's name, and
//! passes the whole list to the signature check on every handshake.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rustls_pki_types::UnixTime;

use crate::asn1::{self, ENUMERATED, INTEGER, Reader, SEQUENCE, explicit, implicit};
use crate::name::Name;
use crate::x509::{self, AUTHORITY_KEY_ID, CRL_SIGN, Cert, Extension, Signed};
use crate::{Error, PublicKey, text};

pub(crate) struct Crl {
    der: Vec<u8>,
    issuer: Vec<u8>,
    authority_key_id: Option<Vec<u8>>,
    pub(crate) number: Option<u64>,
    pub(crate) this_update: UnixTime,
    pub(crate) next_update: Option<UnixTime>,
    /// By the contents of the serial number's INTEGER.
    pub(crate) revoked: BTreeMap<Vec<u8>, Revocation>,
    /// The SubjectPublicKeyInfo under which the signature has verified.
    signer: OnceLock<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Revocation {
    pub(crate) time: UnixTime,
    /// A CRLReason; zero is "unspecified".
    pub(crate) reason: u8,
}

/// Why a certificate is revoked, as its entry in the revocation list will say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No reason is given.
    #[default]
    Unspecified = 0,
    /// Someone else may have the key.
    KeyCompromise = 1,
    /// Another certificate has replaced it. Its key stays in good standing.
    Superseded = 4,
    /// What it identified has been taken out of service.
    CessationOfOperation = 5,
}

impl Revocation {
    pub(crate) fn reason_name(&self) -> &'static str {
        REASONS.get(usize::from(self.reason)).unwrap_or(&"unknown")
    }
}

impl Crl {
    pub(crate) fn from_der(der: &[u8]) -> Result<Self, Error> {
        let mut unknown = None;
        let crl = Self::read(der, &mut unknown)
            .ok_or_else(|| Error::invalid("the revocation list is not valid X.509"))?;
        let what = match unknown {
            None => return Ok(crl),
            Some(DELTA_INDICATOR) => "a delta revocation list".to_owned(),
            Some(CERTIFICATE_ISSUER) => "an indirect revocation list".to_owned(),
            Some(id) => format!(
                "a revocation list with the critical extension {}",
                text::oid(id)
            ),
        };
        Err(Error::unsupported(format!("{what} is not supported")))
    }

    /// Leaves in `unknown` a critical extension that it does not understand.
    fn read<'a>(der: &'a [u8], unknown: &mut Option<&'a [u8]>) -> Option<Self> {
        let mut fields = Reader::sequence(Signed::parse(der)?.body)?;
        let _version = fields.element(INTEGER);
        fields.element(SEQUENCE)?;
        let mut crl = Self {
            der: der.to_vec(),
            issuer: fields.element(SEQUENCE)?.encoded.to_vec(),
            authority_key_id: None,
            number: None,
            this_update: fields.time()?,
            next_update: fields.time(),
            revoked: BTreeMap::new(),
            signer: OnceLock::new(),
        };

        let mut entries = fields.enter(SEQUENCE).unwrap_or(Reader(&[]));
        while !entries.is_empty() {
            let mut entry = entries.enter(SEQUENCE)?;
            let (serial, time) = (entry.contents(INTEGER)?, entry.time()?);
            let mut reason = 0;
            let mut extensions = entry.enter(SEQUENCE).unwrap_or(Reader(&[]));
            while !extensions.is_empty() {
                let Extension {
                    id,
                    critical,
                    value,
                } = Extension::read(&mut extensions)?;
                match id {
                    REASON_CODE => reason = *asn1::only(ENUMERATED, value)?.first()?,
                    _ if critical => *unknown = Some(id),
                    _ => {}
                }
            }
            crl.revoked
                .insert(serial.to_vec(), Revocation { time, reason });
        }

        let mut extensions = match fields.contents(explicit(0)) {
            Some(list) => Reader::sequence(list)?,
            None => Reader(&[]),
        };
        while !extensions.is_empty() {
            let Extension {
                id,
                critical,
                value,
            } = Extension::read(&mut extensions)?;
            match id {
                AUTHORITY_KEY_ID => {
                    crl.authority_key_id = x509::authority_key_id(value).map(Vec::from)
                }
                CRL_NUMBER => crl.number = der::Decode::from_der(value).ok(),
                // A list's scope only matters to those who take absence from it as proof.
                ISSUING_DISTRIBUTION_POINT => {}
                _ if critical => *unknown = Some(id),
                _ => {}
            }
        }
        fields.end().map(|()| crl)
    }

    pub(crate) fn issuer(&self) -> Name<'_> {
        Name(&self.issuer)
    }

    pub(crate) fn signed(&self) -> Signed<'_> {
        Signed::parse(&self.der).expect("parsed in `from_der`")
    }

    pub(crate) fn claims_to_be_from(&self, issuer: &Cert<'_>) -> bool {
        issuer.answers_to(self.issuer(), self.authority_key_id.as_deref())
    }

    /// The key that has been found to have signed it, if any has.
    pub(crate) fn signer(&self) -> Option<&[u8]> {
        self.signer.get().map(Vec::as_slice)
    }

    /// Verifies the signature the first time, and afterwards compares keys.
    pub(crate) fn is_signed_by(&self, issuer: &Cert<'_>) -> bool {
        if self.signer() == Some(issuer.spki) {
            return issuer.permits(CRL_SIGN);
        }
        let valid =
            PublicKey::from_spki(issuer.spki).is_ok_and(|key| key.has_signed(&self.signed()));
        if valid {
            self.signer.get_or_init(|| issuer.spki.to_vec());
        }
        valid && issuer.permits(CRL_SIGN)
    }
}

/// The part of a list that its issuer signs.
pub(crate) fn body(
    issuer: &Cert<'_>,
    signature_id: &[u8],
    number: u64,
    (this_update, next_update): (UnixTime, UnixTime),
    revoked: &BTreeMap<Vec<u8>, Revocation>,
) -> Vec<u8> {
    let mut entries = Vec::new();
    for (serial, revocation) in revoked {
        let extensions = match revocation.reason {
            0 => Vec::new(),
            reason => asn1::sequence(&[&x509::extension(
                REASON_CODE,
                false,
                &[ENUMERATED, 1, reason],
            )]),
        };
        let serial = asn1::encode(INTEGER, &[serial]);
        entries.extend(asn1::sequence(&[
            &serial,
            &asn1::time(revocation.time),
            &extensions,
        ]));
    }
    if !entries.is_empty() {
        entries = asn1::sequence(&[&entries]);
    }
    let extensions = asn1::sequence(&[
        &authority_key_id_extension(issuer),
        &x509::extension(CRL_NUMBER, false, &asn1::integer(number)),
    ]);
    asn1::sequence(&[
        &asn1::integer(1),
        &asn1::sequence(&[signature_id]),
        issuer.subject.0,
        &asn1::time(this_update),
        &asn1::time(next_update),
        &entries,
        &asn1::encode(explicit(0), &[&extensions]),
    ])
}

/// Empty if the issuer has no key identifier.
pub(crate) fn authority_key_id_extension(issuer: &Cert<'_>) -> Vec<u8> {
    issuer
        .extensions
        .subject_key_id
        .map_or_else(Vec::new, |id| {
            let value = asn1::sequence(&[&asn1::encode(implicit(0), &[id])]);
            x509::extension(AUTHORITY_KEY_ID, false, &value)
        })
}

/// By CRLReason.
pub(crate) const REASONS: [&str; 7] = [
    "unspecified",
    "key-compromise",
    "ca-compromise",
    "affiliation-changed",
    "superseded",
    "cessation-of-operation",
    "certificate-hold",
];

const CRL_NUMBER: &[u8] = &[0x55, 0x1d, 20];
const REASON_CODE: &[u8] = &[0x55, 0x1d, 21];
const DELTA_INDICATOR: &[u8] = &[0x55, 0x1d, 27];
const ISSUING_DISTRIBUTION_POINT: &[u8] = &[0x55, 0x1d, 28];
const CERTIFICATE_ISSUER: &[u8] = &[0x55, 0x1d, 29];
