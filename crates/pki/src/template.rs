//! The contents of new certificates.

use std::time::Duration;

use rustls_pki_types::UnixTime;

use crate::asn1::{self, INTEGER, OCTET_STRING, OID, Reader, explicit};
use crate::name::Name;
use crate::request::Validity;
use crate::x509::{self, Cert, Extension, extension, key_usage};
use crate::{CaLimits, Certificate, Error, PrivateKey, PublicKey, Request, crl, text};

/// Everything in a certificate but its key and its issuer.
#[derive(Debug)]
pub struct Template {
    pub(crate) subject: Vec<u8>,
    pub(crate) extensions: Vec<u8>,
    /// Derived from the key unless an earlier certificate has fixed it.
    pub(crate) key_id: Option<Vec<u8>>,
    validity: Validity,
    default_lifetime: Duration,
    /// When it is issued, if not by the system's clock.
    pub now: Option<UnixTime>,
}

impl Template {
    /// A leaf with the names and validity of `request`.
    pub fn leaf(request: &Request) -> Result<Self, Error> {
        let alt_names = request.alt_names()?.encode();
        let mut leaf = Self::leaf_named(request.subject()?, &alt_names, request.validity);
        if request.no_looma {
            const NULL: &[u8] = &[5, 0];
            // Not critical, or every other TLS stack would refuse the certificate.
            leaf.extensions
                .extend(extension(x509::NO_LOOMA, false, NULL));
        }
        Ok(leaf)
    }

    pub(crate) fn leaf_named(subject: Vec<u8>, alt_names: &[u8], validity: Validity) -> Self {
        let purposes = [x509::SERVER_AUTH, x509::CLIENT_AUTH].map(|id| asn1::encode(OID, &[id]));
        let mut extensions = [
            extension(x509::BASIC_CONSTRAINTS, true, &asn1::sequence(&[])),
            key_usage(x509::DIGITAL_SIGNATURE),
            extension(
                x509::EXTENDED_KEY_USAGE,
                false,
                &asn1::sequence(&[&purposes.concat()]),
            ),
        ]
        .concat();
        if !alt_names.is_empty() {
            let critical = subject == asn1::sequence(&[]);
            extensions.extend(extension(
                x509::SUBJECT_ALT_NAME,
                critical,
                &asn1::sequence(&[alt_names]),
            ));
        }
        Self::new(subject, extensions, validity)
    }

    /// `extensions` are consecutive, and hold no key identifier.
    pub(crate) fn new(subject: Vec<u8>, extensions: Vec<u8>, validity: Validity) -> Self {
        Self {
            subject,
            extensions,
            validity,
            key_id: None,
            default_lifetime: DAY,
            now: None,
        }
    }

    /// A CA under `issuers`, or with none, a root.
    pub(crate) fn authority(
        subject: Vec<u8>,
        limits: &CaLimits,
        validity: Validity,
        issuers: &[Certificate],
    ) -> Result<Self, Error> {
        let name = Name(&subject).canonical();
        if issuers
            .iter()
            .any(|it| it.fields().subject.canonical() == name)
        {
            return Err(Error::invalid(
                "an intermediate needs a name that no CA above it has",
            ));
        }
        Ok(Self {
            default_lifetime: if issuers.is_empty() { 10 } else { 5 } * YEAR,
            ..Self::new(subject, limits.extensions(issuers)?, validity)
        })
    }

    /// A copy of `old` with a new validity. By default that is `span` long, backdating included.
    pub fn renewal(old: &Certificate, lifetime: Option<Duration>, span: Duration) -> Self {
        let (old, validity) = (old.fields(), lifetime.into());
        let mut extensions = Vec::new();
        let mut list = Reader(old.extensions.all);
        while let Some(Extension {
            id,
            critical,
            value,
        }) = Extension::read(&mut list)
        {
            if id != x509::SUBJECT_KEY_ID && id != x509::AUTHORITY_KEY_ID {
                extensions.extend(extension(id, critical, value));
            }
        }
        Self {
            subject: old.subject.0.to_vec(),
            extensions,
            key_id: old.extensions.subject_key_id.map(Vec::from),
            validity,
            now: None,
            default_lifetime: if span > BACKDATING {
                span - BACKDATING
            } else {
                span
            },
        }
    }

    /// `issuers` is the signer's chain, and empty for a root.
    pub(crate) fn sign(
        &self,
        key: PublicKey<'_>,
        signer: &PrivateKey,
        issuers: &[Certificate],
    ) -> Result<Certificate, Error> {
        let issuer: Option<Cert<'_>> = issuers.first().map(Certificate::fields);
        let (not_before, not_after) = self.period(issuers)?;
        let key_id = self.key_id.clone().unwrap_or_else(|| key.identifier());
        let key_id = asn1::encode(OCTET_STRING, &[&key_id]);
        let extensions = asn1::sequence(&[
            &self.extensions,
            &extension(x509::SUBJECT_KEY_ID, false, &key_id),
            &issuer
                .as_ref()
                .map_or_else(Vec::new, crl::authority_key_id_extension),
        ]);
        let body = asn1::sequence(&[
            &asn1::encode(explicit(0), &[&asn1::integer(2)]),
            &random_serial()?,
            &asn1::sequence(&[&signer.algorithm().x509_scheme().1]),
            issuer.map_or(&self.subject, |issuer| issuer.subject.0),
            &asn1::sequence(&[&asn1::time(not_before), &asn1::time(not_after)]),
            &self.subject,
            key.spki(),
            &asn1::encode(explicit(3), &[&extensions]),
        ]);
        Certificate::from_der(&signer.sign_x509(&body)?)
    }

    fn period(&self, issuers: &[Certificate]) -> Result<(UnixTime, UnixTime), Error> {
        let now = self.now.unwrap_or_else(UnixTime::now);
        let (not_before, mut not_after) = match self.validity {
            Validity::Exactly(start, end) if start <= end => return Ok((start, end)),
            Validity::Exactly(..) => {
                return Err(Error::invalid("the validity ends before it begins"));
            }
            Validity::For(lifetime) => starting(now, lifetime)?,
            Validity::Default => starting(now, self.default_lifetime)?,
        };
        for issuer in issuers {
            if !(issuer.not_before()..=issuer.not_after()).contains(&now) {
                return Err(Error::invalid(format!(
                    "the CA {} is valid from {} to {}, and this clock says {}",
                    issuer.fields().label(),
                    text::time(issuer.not_before()),
                    text::time(issuer.not_after()),
                    text::time(now)
                )));
            }
            not_after = not_after.min(issuer.not_after());
        }
        Ok((not_before, not_after))
    }
}

/// A period that is backdated for slow clocks.
pub(crate) fn starting(now: UnixTime, lifetime: Duration) -> Result<(UnixTime, UnixTime), Error> {
    if lifetime.as_secs() == 0 {
        return Err(Error::invalid("a lifetime must be at least a second"));
    }
    let now = Duration::from_secs(now.as_secs());
    Ok((
        UnixTime::since_unix_epoch(now.saturating_sub(BACKDATING)),
        UnixTime::since_unix_epoch(now.saturating_add(lifetime)),
    ))
}

/// 126 random bits, so issuers need no shared counter.
fn random_serial() -> Result<Vec<u8>, Error> {
    let mut serial = [0; 16];
    weftls_os::fill_random(&mut serial)
        .map_err(|_| Error::invalid("the system has no randomness"))?;
    // Positive, and with no leading zero.
    serial[0] = serial[0] & 0x3f | 0x40;
    Ok(asn1::encode(INTEGER, &[&serial]))
}

/// How long before its making a certificate or a list starts, for the sake of slow clocks.
pub const BACKDATING: Duration = Duration::from_secs(5 * 60);
/// The default lifetime of a leaf.
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Of 365.25 days.
pub(crate) const YEAR: Duration = Duration::from_secs(31_557_600);
