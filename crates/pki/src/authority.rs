use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rustls_pki_types::UnixTime;

use crate::crl::{self, Ledger, Reason, Revocation};
use crate::file::{self, Access, Existing, Staged};
use crate::identity::{chain_of, check_room_for_a_leaf};
use crate::template::{DAY, Template, starting};
use crate::x509::CRL_SIGN;
use crate::{
    Algorithm, Certificate, Error, Identity, Passphrase, PrivateKey, PublicKey, Request, Trust, pem,
};

/// A certificate authority in memory: a root, or an intermediate under one. It keeps no records.
#[derive(Clone, Debug)]
pub struct Authority {
    pub(crate) key: PrivateKey,
    /// From its own certificate up to the root.
    pub(crate) chain: Vec<Certificate>,
}

impl Authority {
    /// Makes a root with a new key, valid for ten years.
    pub fn generate(name: &str, algorithm: Algorithm) -> Result<Self, Error> {
        Self::new_root(&Request::new(name).algorithm(algorithm))
    }

    /// Makes a root with the subject, algorithm and validity of `request`.
    pub fn new_root(request: &Request) -> Result<Self, Error> {
        let template =
            Template::authority(request.subject()?, &request.limits, request.validity, &[])?;
        let key = PrivateKey::generate(request.algorithm)?;
        let chain = vec![template.sign(key.public_key(), &key, &[])?];
        Ok(Self { key, chain })
    }

    /// Makes an intermediate under this authority, with a new key.
    pub fn intermediate(&self, request: &Request) -> Result<Self, Error> {
        let (subject, limits) = (request.subject()?, &request.limits);
        let template = Template::authority(subject, limits, request.validity, &self.chain)?;
        let key = PrivateKey::generate(request.algorithm)?;
        let chain = self.certify(&template, key.public_key())?;
        check_room_for_a_leaf(&chain)?;
        Ok(Self { key, chain })
    }

    /// Makes a key, and a certificate for it that serves as both client and server.
    pub fn issue(&self, request: &Request) -> Result<Identity, Error> {
        let template = Template::leaf(request)?;
        let key = PrivateKey::generate(request.algorithm)?;
        let chain = self.certify(&template, key.public_key())?;
        Identity::assemble(chain, key.signing_key(), Some(key))
    }

    /// Signs a revocation list, as PEM, that names `revoked` and is due to be replaced in 30 days.
    pub fn crl(&self, revoked: &[&Certificate]) -> Result<String, Error> {
        let revocation = Revocation {
            time: UnixTime::now(),
            reason: Reason::Unspecified as u8,
        };
        let entry = |cert: &&Certificate| (cert.fields().serial.to_vec(), revocation);
        let number = revocation.time.as_secs();
        self.sign_crl(
            number,
            revocation.time,
            None,
            &revoked.iter().map(entry).collect(),
            None,
        )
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
        file::commit_all(staged)
    }

    /// Reads a CA's chain and key.
    #[doc(hidden)]
    pub fn from_files(
        cert: &Path,
        key: &Path,
        passphrase: Option<&Passphrase>,
    ) -> Result<Self, Error> {
        let name = cert.display().to_string();
        let all = Certificate::all_in(&name, &file::read(cert)?)?;
        let key_name = key.display().to_string();
        let key = Self::read_key(key, passphrase)?;
        let chain = chain_of(&all, &key_name, |public| public == key.public_key());
        let chain = chain.map_err(|error| error.at(&name))?;
        if !chain[0].fields().may_issue() {
            let cause = format!("{} is not a CA certificate", chain[0].fields().label());
            return Err(Error::invalid(cause).at(name));
        }
        let authority = Self { key, chain };
        Trust::of_root(authority.root()).map_err(|error| error.at(name))?;
        Ok(authority)
    }

    pub(crate) fn read_key(
        path: &Path,
        passphrase: Option<&Passphrase>,
    ) -> Result<PrivateKey, Error> {
        let (name, bytes) = (path.display().to_string(), file::read(path)?);
        let is_encrypted = |block: &pem::Block| block.kind == pem::Kind::EncryptedKey;
        if passphrase.is_none() && pem::parse(&name, &bytes)?.iter().any(is_encrypted) {
            let cause = "the CA's key is encrypted; give its passphrase with --passphrase-file";
            return Err(Error::unsupported(cause).at(name));
        }
        PrivateKey::unlock(&name, &bytes, passphrase)
    }

    /// Prepares an endpoint's files, the key first.
    #[doc(hidden)]
    pub fn stage(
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
        let stands_for_root = |held: &Certificate| {
            // Renewing a root leaves its earlier certificate good until that expires.
            held.fields().subject == self.root().fields().subject
                && held.spki() == self.root().spki()
                && held.not_after() >= UnixTime::now()
        };
        if !bundle.exists() {
            staged.push(stage(
                "ca.crt",
                &self.root().to_pem(),
                Access::Public,
                Existing::Replace,
            )?);
        } else if !Trust::from_file(&bundle)?
            .roots()
            .iter()
            .any(stands_for_root)
        {
            let root = self.root().fields().label();
            let cause =
                format!("it lacks this CA's root {root}; append the root to it, or remove it");
            return Err(Error::invalid(cause).at(bundle.display()));
        }
        Ok(staged)
    }

    /// Returns the new certificate, followed by this authority's chain.
    #[doc(hidden)]
    pub fn certify(
        &self,
        template: &Template,
        key: PublicKey<'_>,
    ) -> Result<Vec<Certificate>, Error> {
        let certificate = template.sign(key, &self.key, &self.chain)?;
        Ok([&[certificate], self.chain.as_slice()].concat())
    }

    /// Signs a list as PEM, due to be replaced after `lifetime` or else 30 days.
    #[doc(hidden)]
    pub fn sign_crl(
        &self,
        number: u64,
        now: UnixTime,
        lifetime: Option<Duration>,
        revoked: &BTreeMap<Vec<u8>, Revocation>,
        ledger: Option<&Ledger>,
    ) -> Result<String, Error> {
        if !self.certificate().fields().permits(CRL_SIGN) {
            return Err(Error::invalid(
                "the CA's key usage does not allow revocation lists",
            ));
        }
        let (_, id) = self.key.algorithm().x509_scheme();
        let body = crl::body(
            &self.certificate().fields(),
            &id,
            number,
            starting(now, lifetime.unwrap_or(CRL_LIFETIME))?,
            revoked,
            ledger,
        );
        Ok(pem::encode("X509 CRL", &self.key.sign_x509(&body)?))
    }
}

const CRL_LIFETIME: Duration = DAY.saturating_mul(30);
