use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rustls_pki_types::UnixTime;

use crate::asn1::{self, BIT_STRING, INTEGER, OCTET_STRING, OID, explicit};
use crate::crl::{self, Revocation};
use crate::file::{self, Access, Existing, Staged};
use crate::request::Validity;
use crate::x509::{self, Cert, extension};
use crate::{
    Algorithm, Certificate, Error, Identity, PrivateKey, PublicKey, Request, Trust, pem, text,
};

/// A certificate authority in memory: a root, or an intermediate under one. It keeps no records.
#[derive(Clone, Debug)]
pub struct Authority {
    key: PrivateKey,
    /// From its own certificate up to the root.
    chain: Vec<Certificate>,
}

impl Authority {
    /// Makes a root with a new key, valid for ten years.
    pub fn generate(name: &str, algorithm: Algorithm) -> Result<Self, Error> {
        Self::new_root(&Request::new(name).algorithm(algorithm))
    }

    /// Makes a root with the subject, algorithm and validity of `request`.
    pub fn new_root(request: &Request) -> Result<Self, Error> {
        let template = Template::authority(request, None, 10 * YEAR)?;
        let key = PrivateKey::generate(request.algorithm)?;
        let chain = vec![template.sign(key.public_key(), &key, &[])?];
        Ok(Self { key, chain })
    }

    /// Makes an intermediate under this authority, with a new key.
    pub fn intermediate(&self, request: &Request) -> Result<Self, Error> {
        let template = Template::authority(request, self.path_len_below()?, 5 * YEAR)?;
        if self
            .chain
            .iter()
            .any(|above| above.fields().subject.0 == template.subject)
        {
            return Err(Error::invalid(
                "an intermediate needs a name that no CA above it has",
            ));
        }
        let key = PrivateKey::generate(request.algorithm)?;
        let chain = self.certify(&template, key.public_key())?;
        Ok(Self { key, chain })
    }

    /// Makes a key, and a certificate for it that serves as both client and server.
    pub fn issue(&self, request: &Request) -> Result<Identity, Error> {
        let template = Template::leaf(request)?;
        let key = PrivateKey::generate(request.algorithm)?;
        let chain = self.certify(&template, key.public_key())?;
        Identity::assemble(chain, key.signing_key(), Some(key))
    }

    /// Signs a revocation list, as PEM, that names `revoked` and is due to be replaced in a week.
    pub fn crl(&self, revoked: &[&Certificate]) -> Result<String, Error> {
        let revocation = Revocation {
            time: UnixTime::now(),
            reason: 0,
        };
        let entry = |cert: &&Certificate| (cert.fields().serial.to_vec(), revocation);
        let number = revocation.time.as_secs();
        self.sign_crl(number, 7 * DAY, &revoked.iter().map(entry).collect())
    }

    /// This authority's own certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.chain[0]
    }

    /// The root above it, or its own certificate if it is one.
    pub fn root(&self) -> &Certificate {
        &self.chain[self.chain.len() - 1]
    }

    /// Trust in that root alone, with an empty signature cache.
    pub fn trust(&self) -> Trust {
        Trust::of_root(self.root()).expect("the root was made or checked by this crate")
    }

    /// Writes `identity` and the root to `tls.crt`, `tls.key` and `ca.crt` in `directory`, which is
    /// created if need be. An existing `tls.crt` or `tls.key` is an error. An existing `ca.crt`
    /// stays, and must hold the root.
    pub fn export(&self, identity: &Identity, directory: impl AsRef<Path>) -> Result<(), Error> {
        let key = identity.private_key();
        let key = key.ok_or_else(|| Error::invalid("the identity's key cannot be exported"))?;
        let staged = self.stage(
            &identity.chain_pem(),
            Some(key),
            directory.as_ref(),
            Existing::Refuse,
        )?;
        staged.into_iter().try_for_each(Staged::commit)
    }

    /// Prepares an endpoint's files, the key first.
    pub(crate) fn stage(
        &self,
        chain: &str,
        key: Option<&PrivateKey>,
        directory: &Path,
        existing: Existing,
    ) -> Result<Vec<Staged>, Error> {
        file::create_directory(directory)?;
        let stage = |name: &str, contents: &str, access, existing| {
            Staged::new(&directory.join(name), contents.as_bytes(), access, existing)
        };
        let mut staged = Vec::new();
        if let Some(key) = key {
            staged.push(stage("tls.key", &key.to_pem(), Access::Secret, existing)?);
        }
        staged.push(stage("tls.crt", chain, Access::Public, existing)?);

        // During a migration the bundle holds other roots too, and replacing it would drop them.
        let bundle = directory.join("ca.crt");
        if !bundle.exists() {
            staged.push(stage(
                "ca.crt",
                &self.root().to_pem(),
                Access::Public,
                Existing::Replace,
            )?);
        } else if !Trust::from_file(&bundle)?.roots().contains(self.root()) {
            let root = self.root().fields().label();
            let cause =
                format!("it lacks this CA's root {root}; append the root to it, or remove it");
            return Err(Error::invalid(cause).at(bundle.display()));
        }
        Ok(staged)
    }

    /// Returns the new certificate, followed by this authority's chain.
    pub(crate) fn certify(
        &self,
        template: &Template,
        key: PublicKey<'_>,
    ) -> Result<Vec<Certificate>, Error> {
        let certificate = template.sign(key, &self.key, &self.chain)?;
        Ok([&[certificate], self.chain.as_slice()].concat())
    }

    pub(crate) fn sign_crl(
        &self,
        number: u64,
        lifetime: Duration,
        revoked: &BTreeMap<Vec<u8>, Revocation>,
    ) -> Result<String, Error> {
        let (_, id) = self.key.algorithm().x509_scheme();
        let body = crl::body(
            &self.certificate().fields(),
            &id,
            number,
            from_now(lifetime)?,
            revoked,
        );
        Ok(pem::encode("X509 CRL", &self.key.sign_x509(&body)?))
    }

    /// The path length constraint that a new intermediate inherits.
    fn path_len_below(&self) -> Result<Option<u8>, Error> {
        let limits = self.chain.iter().zip(1..).filter_map(|(above, depth)| {
            Some(above.fields().extensions.path_len?.checked_sub(depth))
        });
        let exhausted =
            || Error::invalid("a path length constraint forbids an intermediate under this CA");
        limits
            .min()
            .map(|left| left.ok_or_else(exhausted))
            .transpose()
    }
}

/// Everything in a certificate but its key and its issuer.
pub(crate) struct Template {
    subject: Vec<u8>,
    extensions: Vec<u8>,
    validity: Validity,
    default_lifetime: Duration,
}

impl Template {
    pub(crate) fn leaf(request: &Request) -> Result<Self, Error> {
        let alt_names = request.alt_names()?.encode();
        Ok(Self::leaf_named(
            request.subject()?,
            &alt_names,
            request.validity,
        ))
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
        Self {
            subject,
            extensions,
            validity,
            default_lifetime: DAY,
        }
    }

    fn authority(
        request: &Request,
        path_len: Option<u8>,
        default_lifetime: Duration,
    ) -> Result<Self, Error> {
        let path_len = path_len.map_or_else(Vec::new, |length| asn1::integer(length.into()));
        let extensions = [
            extension(
                x509::BASIC_CONSTRAINTS,
                true,
                &asn1::sequence(&[x509::TRUE, &path_len]),
            ),
            key_usage(x509::KEY_CERT_SIGN | x509::CRL_SIGN),
        ];
        Ok(Self {
            subject: request.subject()?,
            extensions: extensions.concat(),
            validity: request.validity,
            default_lifetime,
        })
    }

    /// `issuers` is the signer's chain, and empty for a root.
    fn sign(
        &self,
        key: PublicKey<'_>,
        signer: &PrivateKey,
        issuers: &[Certificate],
    ) -> Result<Certificate, Error> {
        let issuer: Option<Cert<'_>> = issuers.first().map(Certificate::fields);
        let (not_before, not_after) = self.period(issuers)?;
        let key_id = asn1::encode(OCTET_STRING, &[&key.identifier()]);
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
        let (not_before, mut not_after) = match self.validity {
            Validity::Exactly(start, end) if start <= end => return Ok((start, end)),
            Validity::Exactly(..) => {
                return Err(Error::invalid("the validity ends before it begins"));
            }
            Validity::For(lifetime) => from_now(lifetime)?,
            Validity::Default => from_now(self.default_lifetime)?,
        };
        let now = UnixTime::now();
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
fn from_now(lifetime: Duration) -> Result<(UnixTime, UnixTime), Error> {
    if lifetime.as_secs() == 0 {
        return Err(Error::invalid("a lifetime must be at least a second"));
    }
    let now = Duration::from_secs(UnixTime::now().as_secs());
    Ok((
        UnixTime::since_unix_epoch(now.saturating_sub(BACKDATING)),
        UnixTime::since_unix_epoch(now.saturating_add(lifetime)),
    ))
}

/// 126 random bits, so issuers need no shared counter.
fn random_serial() -> Result<Vec<u8>, Error> {
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial)
        .map_err(|_| Error::invalid("the system has no randomness"))?;
    // Positive, and with no leading zero.
    serial[0] = serial[0] & 0x3f | 0x40;
    Ok(asn1::encode(INTEGER, &[&serial]))
}

fn key_usage(bits: u8) -> Vec<u8> {
    let unused = bits.trailing_zeros() as u8;
    extension(x509::KEY_USAGE, true, &[BIT_STRING, 2, unused, bits])
}

pub(crate) const BACKDATING: Duration = Duration::from_secs(5 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Of 365.25 days.
const YEAR: Duration = Duration::from_secs(31_557_600);
