//! The certificates of a CA that stands under an outside CA, or above one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls_pki_types::UnixTime;
use zeroize::Zeroizing;

use super::Template;
use crate::certificate::remove_unrelated_cas;
use crate::csr::{self, Csr};
use crate::identity::{chain_of, check_room_for_a_leaf};
use crate::x509::CRL_SIGN;
use crate::{
    Authority, CaLimits, Certificate, Error, Passphrase, PrivateKey, Request, Trust, Usage, file,
    pem,
};

/// Makes a CA's key, and a request for an outside CA to sign. Both are PEM.
pub fn request_for_authority(
    request: &Request,
    passphrase: Option<&Passphrase>,
) -> Result<(Zeroizing<String>, String), Error> {
    let (subject, extensions) = (request.subject()?, request.limits.extensions(&[])?);
    let key = PrivateKey::generate(request.algorithm)?;
    let body = csr::body(&subject, key.public_key(), &extensions);
    let csr = pem::encode("CERTIFICATE REQUEST", &key.sign_x509(&body)?);
    Ok((key.to_pem_under(passphrase)?, csr))
}

#[doc(hidden)]
impl Authority {
    /// Joins a key with an outside CA's answer, which `files` hold with the certificates above it.
    pub fn from_answer(
        key_path: &Path,
        passphrase: Option<&Passphrase>,
        files: &[PathBuf],
    ) -> Result<Self, Error> {
        let key_name = key_path.display().to_string();
        let key = Self::read_key(key_path, passphrase)?;
        let mut all = Vec::new();
        for file in files {
            all.extend(Certificate::all_in(
                &file.display().to_string(),
                &file::read(file)?,
            )?);
        }
        // A company's bundle may hold the CAs of other hierarchies.
        let mut related = all.clone();
        if let Some(own) = all.iter().find(|it| it.public_key() == key.public_key()) {
            remove_unrelated_cas(own, &mut related);
        }
        let chain = chain_of(&related, &key_name, |public| public == key.public_key())?;
        check_answer(&chain, all.len() > related.len())?;

        Ok(Self { key, chain })
    }

    /// Certifies an outside CA as the file `csr` asks, and returns its chain.
    pub fn certify_authority(
        &self,
        csr: &Path,
        limits: &CaLimits,
        lifetime: Option<Duration>,
    ) -> Result<Vec<Certificate>, Error> {
        let in_csr = |error: Error| error.at(csr.display());
        let der = Csr::read_file(csr)?;
        let csr = Csr::parse(&der).map_err(in_csr)?;
        let key = csr.key_to_certify().map_err(in_csr)?;
        csr.subject.check_plain().map_err(in_csr)?;
        if csr.subject.is_empty() {
            return Err(in_csr(Error::invalid("a CA needs a subject")));
        }
        if self.chain().iter().any(|above| above.public_key() == key) {
            return Err(in_csr(Error::invalid(
                "that is the key of this CA, or of one above it",
            )));
        }

        let limits = limits.narrowed_by(&csr.extensions).map_err(in_csr)?;
        let subject = csr.subject.0.to_vec();
        let template = Template::authority(subject, &limits, lifetime.into(), self.chain())?;
        let chain = self.certify(&template, key)?;
        check_usable(&chain)?;
        Ok(chain)
    }

    /// What a CA has issued names it by its subject and its key identifier.
    pub fn check_renews(&self, old: &Self) -> Result<(), Error> {
        let (old, new) = (old.certificate().fields(), self.certificate().fields());
        match old.subject == new.subject && old.has_key_id(new.extensions.subject_key_id) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "the answer for {} does not encode the subject and key identifier as this CA's certificate for {} does, so it would not fit what has been issued",
                new.label(),
                old.label()
            ))),
        }
    }
}

/// With `had_others`, certificates came with `chain` that are not part of it.
fn check_answer(chain: &[Certificate], had_others: bool) -> Result<(), Error> {
    let (own, top) = (chain[0].fields(), chain[chain.len() - 1].fields());
    let fault = if !own.may_issue() {
        format!(
            "{} may not sign certificates; have the request signed as a subordinate CA, with basicConstraints CA:TRUE and the key usage keyCertSign",
            own.label()
        )
    } else if !own.permits(CRL_SIGN) {
        format!(
            "{} could never revoke anything; have the request signed with the key usage cRLSign too",
            own.label()
        )
    } else if had_others && !top.is_self_signed() {
        format!(
            "the issuer \"{}\" of {} is not among the other certificates that were given",
            top.issuer,
            top.label()
        )
    } else {
        return check_usable(chain);
    };
    Err(Error::invalid(fault))
}

/// Verifies a CA's chain, which ends with what peers will trust, as they would.
fn check_usable(chain: &[Certificate]) -> Result<(), Error> {
    check_room_for_a_leaf(chain)?;
    let trust = Trust::of_root(&chain[chain.len() - 1])?;
    let sent = chain[1..].iter().filter(|above| !above.is_self_signed());
    let (sent, now) = (
        Vec::from_iter(sent.map(|it| it.der().clone())),
        UnixTime::now(),
    );
    let verify = |usage| trust.verify_ca(chain[0].der(), &sent, usage, now, |_| true);
    let verified = verify(Usage::Server).or_else(|_| verify(Usage::Client));
    verified
        .map(drop)
        .map_err(|why| Error::invalid(format!("peers would refuse what this CA issues: {why}")))
}
