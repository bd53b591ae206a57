//! Standing under an outside CA, or above one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use weftls_pki::file::{self, Access, Existing, Staged};
use weftls_pki::issue::request_for_authority;
use weftls_pki::{Authority, CaLimits, Certificate, Error, Request};

use super::issuing::first_record;
use super::store::Lock;
use super::{CaDirectory, Options, check_vacant, to_pem};

impl CaDirectory {
    /// Makes a CA's key in `path`, and in `ca.csr` a request for an outside CA to sign.
    pub fn request(path: &Path, request: &Request, options: &Options) -> Result<(), Error> {
        check_vacant(path)?;
        let (key, csr) = request_for_authority(request, options.passphrase.as_deref())?;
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
    pub fn install(path: &Path, files: &[PathBuf], options: Options) -> Result<Self, Error> {
        let (key_path, cert_path) = (path.join("ca.key"), path.join("ca.crt"));
        let authority = Authority::from_answer(&key_path, options.passphrase.as_deref(), files)?;
        let created = Self::new(path, authority, options.clone());
        let mut staged = Vec::new();
        if cert_path.exists() {
            let old = Self::load(path, options.clone())?;
            created.authority.check_renews(&old.authority)?;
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
        let chain = (self.authority).certify_authority(csr.as_ref(), limits, lifetime)?;
        let pem = to_pem(&chain);
        let staged = Staged::new(
            out.as_ref(),
            pem.as_bytes(),
            Access::Public,
            Existing::Refuse,
        )?;
        let session = self.begin(Lock::Issue)?;
        (self.check_key(&*session, chain[0].public_key()))
            .map_err(|error| error.at(csr.as_ref().display()))?;
        self.hand_out(session, &first_record(&chain[0]), vec![staged])
    }
}
