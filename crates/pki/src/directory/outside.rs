//! Standing under an outside CA, or above one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls_pki_types::UnixTime;

use super::issuing::first_record;
use super::store::Lock;
use super::{CaDirectory, Options, check_vacant, to_pem};
use crate::certificate::remove_unrelated_cas;
use crate::csr::{self, Csr};
use crate::file::{self, Access, Existing, Staged};
use crate::identity::{chain_of, check_room_for_a_leaf};
use crate::template::Template;
use crate::x509::CRL_SIGN;
use crate::{Authority, CaLimits, Certificate, Error, PrivateKey, Request, Trust, Usage, pem};

impl CaDirectory {
    /// Makes a CA's key in `path`, and in `ca.csr` a request for an outside CA to sign.
    #[doc(hidden)]
    pub fn request(path: &Path, request: &Request, options: &Options) -> Result<(), Error> {
        check_vacant(path)?;
        let (subject, extensions) = (request.subject()?, request.limits.extensions(&[])?);
        let key = PrivateKey::generate(request.algorithm)?;
        let body = csr::body(&subject, key.public_key(), &extensions);
        let csr = pem::encode("CERTIFICATE REQUEST", &key.sign_x509(&body)?);
        let key = key.to_pem_under(options.passphrase.as_deref())?;

        file::create_directory(path)?;
        let stage = |name: &str, contents: &str, access| {
            Staged::new(
                &path.join(name),
                contents.as_bytes(),
                access,
                Existing::Refuse,
            )
        };
        file::commit_all(vec![
            stage("ca.key", &key, Access::Secret)?,
            stage("ca.csr", &csr, Access::Public)?,
        ])
    }

    /// Makes the key in `path` a CA, or renews that CA, with an outside CA's answer.
    ///
    /// `files` hold the answer and the certificates above it, in any order.
    #[doc(hidden)]
    pub fn install(path: &Path, files: &[PathBuf], options: Options) -> Result<Self, Error> {
        let (key_path, cert_path) = (path.join("ca.key"), path.join("ca.crt"));
        let key_name = key_path.display().to_string();
        let passphrase = options.passphrase.as_deref();
        let key = Authority::read_key(&key_path, passphrase)?;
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

        let created = Self::new(path, Authority { key, chain }, options.clone());
        let mut staged = Vec::new();
        if cert_path.exists() {
            let old = Self::load(path, options.clone())?;
            check_renews(old.certificate(), created.certificate())?;
        } else {
            staged = created.stage_companions()?;
        }
        // It goes last, since with it the directory is a CA.
        let chain = to_pem(created.chain());
        staged.push(Staged::new(
            &cert_path,
            chain.as_bytes(),
            Access::Public,
            Existing::Replace,
        )?);
        file::commit_all(staged)?;
        Self::load(path, options)
    }

    /// Makes an intermediate for the key and the subject in an outside CA's signing request, and
    /// writes its chain to the new file `out`.
    ///
    /// It gets `limits`, and any that it asks for that allow less. Unless `limits` has a path
    /// length, it may issue only leaves. It lasts five years by default.
    pub fn sign_intermediate(
        &self,
        csr: impl AsRef<Path>,
        limits: &CaLimits,
        lifetime: Option<Duration>,
        out: impl AsRef<Path>,
    ) -> Result<Certificate, Error> {
        let in_csr = |error: Error| error.at(csr.as_ref().display());
        let der = Csr::read_file(csr.as_ref())?;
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
        let chain = self.authority.certify(&template, key)?;
        check_usable(&chain)?;
        let pem = to_pem(&chain);
        let staged = Staged::new(
            out.as_ref(),
            pem.as_bytes(),
            Access::Public,
            Existing::Refuse,
        )?;
        let session = self.begin(Lock::Issue)?;
        self.check_key(&*session, key).map_err(in_csr)?;
        self.hand_out(session, &first_record(&chain[0]), vec![staged])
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

/// What a CA has issued names it by its subject and its key identifier.
fn check_renews(old: &Certificate, new: &Certificate) -> Result<(), Error> {
    let (old, new) = (old.fields(), new.fields());
    match old.subject == new.subject && old.has_key_id(new.extensions.subject_key_id) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the answer for {} does not encode the subject and key identifier as this CA's certificate for {} does, so it would not fit what has been issued",
            new.label(),
            old.label()
        ))),
    }
}
