//! A certificate authority on disk.

mod records;

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls_pki_types::UnixTime;
use zeroize::Zeroizing;

pub use records::Record;
use records::Records;

use crate::authority::CRL_LIFETIME;
use crate::crl::{Crl, Reason, Revocation};
use crate::csr::Csr;
use crate::file::{self, Access, Existing, Staged};
use crate::identity::presentable;
use crate::template::Template;
use crate::{
    Algorithm, Authority, Certificate, Error, ErrorKind, PrivateKey, PublicKey, Request, Usage, pem,
};

/// An [`Authority`] in a directory, with a record of what it has issued and revoked.
///
/// Any number of processes may use one directory at once. A certificate is recorded before it is
/// handed out, so whatever is in use can be revoked.
#[derive(Debug)]
pub struct CaDirectory {
    path: PathBuf,
    authority: Authority,
    records: Records,
}

impl CaDirectory {
    /// Makes a root in `path`, which must not hold a CA already.
    pub fn create(path: impl AsRef<Path>, request: &Request) -> Result<Self, Error> {
        let path = path.as_ref();
        check_vacant(path)?;
        let created = Self::new(path, Authority::new_root(request)?);
        file::commit_all(created.stage_self()?)?;
        Ok(created)
    }

    /// Opens a CA. A directory with only `ca.crt` and `ca.key`, from any tool, is one too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let marker = path.join("version");
        if marker.exists() && file::to_text(&file::read(&marker)?).trim() != VERSION {
            let cause =
                format!("this release reads only \"{VERSION}\"; a newer one may have written it");
            return Err(Error::unsupported(cause).at(marker.display()));
        }
        let authority = Authority::from_files(&path.join("ca.crt"), &path.join("ca.key"), None)?;
        Ok(Self::new(path, authority))
    }

    /// The CA's own certificate.
    pub fn certificate(&self) -> &Certificate {
        self.authority.certificate()
    }

    /// Makes an intermediate in `out`, which from then on works without this directory.
    pub fn intermediate(&self, request: &Request, out: impl AsRef<Path>) -> Result<Self, Error> {
        let out = out.as_ref();
        check_vacant(out)?;
        let _lock = self.lock(File::lock_shared)?;
        let created = Self::new(out, self.authority.intermediate(request)?);
        self.hand_out(created.certificate(), created.stage_self()?)?;
        Ok(created)
    }

    /// Makes a key and a leaf, and writes them as [`Authority::export`] does.
    pub fn issue(
        &self,
        request: &Request,
        out: impl AsRef<Path>,
        existing: Existing,
    ) -> Result<Certificate, Error> {
        let template = Template::leaf(request)?;
        let key = PrivateKey::generate(request.algorithm)?;
        let _lock = self.lock(File::lock_shared)?;
        let chain = self.certify_leaf(&template, key.public_key())?;
        let staged = self
            .authority
            .stage(&to_pem(&chain), Some(&key), out.as_ref(), existing)?;
        self.hand_out(&chain[0], staged)
    }

    /// Makes a leaf for the key in a signing request, and writes `tls.crt` and `ca.crt` in `out`.
    ///
    /// With `names`, the request supplies only the key. Without, it gets the subject and the names
    /// that it asks for. If a `tls.crt` that is replaced holds the private key, that stays in it.
    pub fn sign(
        &self,
        csr: impl AsRef<Path>,
        names: Option<&Request>,
        lifetime: Option<Duration>,
        out: impl AsRef<Path>,
        existing: Existing,
    ) -> Result<Certificate, Error> {
        let in_csr = |error: Error| error.at(csr.as_ref().display());
        let der = Csr::read_file(csr.as_ref())?;
        let csr = Csr::parse(&der).map_err(in_csr)?;
        let key = csr.proven_key().map_err(in_csr)?;
        key.check_usual_encoding().map_err(in_csr)?;
        let template = match (names, lifetime) {
            (Some(names), Some(lifetime)) => Template::leaf(&names.clone().valid_for(lifetime))?,
            (Some(names), None) => Template::leaf(names)?,
            (None, _) => csr.template(lifetime.into()).map_err(in_csr)?,
        };
        let _lock = self.lock(File::lock_shared)?;
        self.check_key_in_good_standing(key, &self.published()?)
            .map_err(in_csr)?;
        let chain = self.certify_leaf(&template, key)?;
        let path = out.as_ref().join("tls.crt");
        let old = match existing == Existing::Replace && path.is_file() {
            true => file::read(&path)?,
            false => Zeroizing::default(),
        };
        let contents = keeping_key(&path.display().to_string(), &old, &chain)?;
        let staged = self
            .authority
            .stage(&contents, None, out.as_ref(), existing)?;
        self.hand_out(&chain[0], staged)
    }

    /// Replaces a file that holds a certificate of this CA with one for the same key and names, by
    /// default for as long as the longest that they have had.
    ///
    /// One rename makes the change, so a reader never sees a key and a certificate that differ.
    pub fn renew(
        &self,
        path: impl AsRef<Path>,
        lifetime: Option<Duration>,
    ) -> Result<Certificate, Error> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let contents = file::read(path)?;
        let old_chain = Certificate::chain_in(&name, &contents)?;
        let (old, key) = (old_chain[0].fields(), old_chain[0].public_key());

        let _lock = self.lock(File::lock_shared)?;
        let published = self.published()?;
        self.check_own(&old_chain[0])
            .and_then(|()| self.check_key_in_good_standing(key, &published))
            .map_err(|error| error.at(&name))?;
        if published
            .iter()
            .any(|crl| crl.revoked.contains_key(old.serial))
        {
            return Err(Error::invalid("the certificate was revoked").at(&name));
        }
        // The last one alone may have been cut short by its issuer's expiry.
        let span = match lifetime {
            Some(lifetime) => lifetime,
            None => self.records.longest_span(&old_chain[0])?,
        };
        let template = Template::renewal(&old, lifetime.into(), span);
        let mut chain = match (old.is_self_signed(), old.extensions.is_ca) {
            (true, _) => vec![template.sign(key, &self.authority.key, &[])?],
            (false, true) => self.authority.certify(&template, key)?,
            (false, false) => self.certify_leaf(&template, key)?,
        };

        // Whatever else the file was good for, it still is.
        let had_root = old_chain[1..]
            .iter()
            .any(|above| above.fields().is_self_signed());
        if had_root && !chain.contains(self.authority.root()) {
            chain.push(self.authority.root().clone());
        }
        let renewed = keeping_key(&name, &contents, &chain)?;
        let staged = Staged::new(path, renewed.as_bytes(), Access::Public, Existing::Replace)?;
        self.hand_out(&chain[0], vec![staged])
    }

    /// Revokes certificates of this CA, signs a new `ca.crl`, and returns all that it covered.
    ///
    /// Unless the reason is [`Reason::Superseded`], that includes every unexpired certificate for
    /// the same keys, since renewal leaves several; and those keys are never certified again.
    pub fn revoke(
        &self,
        certificates: &[Certificate],
        reason: Reason,
    ) -> Result<Vec<Certificate>, Error> {
        for certificate in certificates {
            self.check_own(certificate)?;
            if certificate.public_key() == self.certificate().public_key() {
                return Err(Error::invalid(
                    "a root cannot be revoked; remove it from the peers' bundles",
                ));
            }
        }
        let _lock = self.lock(File::lock)?;
        let time = UnixTime::now();
        let mut covered = certificates.to_vec();
        if reason != Reason::Superseded {
            let keys: HashSet<&[u8]> = certificates.iter().map(Certificate::spki).collect();
            for sibling in self.records.certificates()? {
                let sibling = sibling?;
                if keys.contains(sibling.spki())
                    && sibling.not_after() >= time
                    && !covered.contains(&sibling)
                {
                    covered.push(sibling);
                }
            }
        }
        for certificate in &covered {
            self.records.revoke(
                certificate,
                Revocation {
                    time,
                    reason: reason as u8,
                },
            )?;
        }
        self.stage_crl(CRL_LIFETIME)?.commit()?;
        Ok(covered)
    }

    /// Signs a new `ca.crl`, due to be replaced after `lifetime` or else 30 days.
    pub fn refresh_crl(&self, lifetime: Option<Duration>) -> Result<(), Error> {
        let _lock = self.lock(File::lock)?;
        self.stage_crl(lifetime.unwrap_or(CRL_LIFETIME))?.commit()
    }

    /// Every certificate that this directory has issued, in no particular order.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record, Error>>, Error> {
        self.records.all()
    }

    fn new(path: &Path, authority: Authority) -> Self {
        Self {
            path: path.to_owned(),
            authority,
            records: Records::new(path),
        }
    }

    /// The key goes first: of two processes that make a CA in one place, one fails on it.
    fn stage_self(&self) -> Result<Vec<Staged>, Error> {
        file::create_directory(&self.path)?;
        let stage = |name: &str, contents: &str, access| {
            Staged::new(
                &self.path.join(name),
                contents.as_bytes(),
                access,
                Existing::Refuse,
            )
        };
        let mut staged = vec![
            stage("ca.key", &self.authority.key.to_pem(), Access::Secret)?,
            stage("ca.crt", &to_pem(&self.authority.chain), Access::Public)?,
            stage("version", &format!("{VERSION}\n"), Access::Public)?,
            self.stage_crl(CRL_LIFETIME)?,
        ];
        if self.authority.key.algorithm() == Algorithm::Lula {
            // Signing fills it as it goes.
            staged.push(stage("ca.key.cache", "", Access::Public)?);
        }
        Ok(staged)
    }

    fn stage_crl(&self, lifetime: Duration) -> Result<Staged, Error> {
        let path = self.path.join("ca.crl");
        let name = path.display().to_string();
        let mut revoked = self.records.revocations()?;
        // The clock keeps the number rising even if the last list is lost.
        let mut number = UnixTime::now().as_secs();
        for last in self.published()? {
            number = number.max(last.number.map_or(0, |last| last.saturating_add(1)));
            for (serial, revocation) in last.revoked {
                revoked.entry(serial).or_insert(revocation);
            }
        }
        let crl = self.authority.sign_crl(number, lifetime, &revoked)?;
        file::check_size(&name, crl.len())?;
        Staged::new(&path, crl.as_bytes(), Access::Public, Existing::Replace)
    }

    /// The lists in `ca.crl`. They may know of revocations that the records do not: another tool's,
    /// or those that a partial restore forgot.
    fn published(&self) -> Result<Vec<Crl>, Error> {
        let path = self.path.join("ca.crl");
        if !path.exists() {
            return Ok(Vec::new());
        }
        let name = path.display().to_string();
        let parse = |block: &pem::Block| {
            let crl = Crl::from_der(&block.der).map_err(|error| error.at(block.place(&name)))?;
            if crl.is_signed_by(&self.certificate().fields()) {
                return Ok(crl);
            }
            let cause = format!(
                "the list from \"{}\" was not signed by this CA; move it to a file of its own",
                crl.issuer()
            );
            Err(Error::invalid(cause).at(block.place(&name)))
        };
        pem::parse(&name, &file::read(&path)?)?
            .iter()
            .map(parse)
            .collect()
    }

    /// Signs a leaf and verifies it as a peer would, which catches a constraint on a CA from
    /// another tool.
    fn certify_leaf(
        &self,
        template: &Template,
        key: PublicKey<'_>,
    ) -> Result<Vec<Certificate>, Error> {
        let chain = presentable(self.authority.certify(template, key)?)?;
        let intermediates: Vec<_> = chain[1..].iter().map(|above| above.der().clone()).collect();
        let (trust, now) = (
            self.authority.trust(),
            UnixTime::now().min(chain[0].not_after()),
        );
        let verify = |usage| trust.verify(chain[0].der(), &intermediates, usage, now, |_| true);
        match verify(Usage::Server).or_else(|_| verify(Usage::Client)) {
            Ok(_) => Ok(chain),
            Err(why) => Err(Error::invalid(format!(
                "peers would refuse the new certificate: {why}"
            ))),
        }
    }

    fn hand_out(
        &self,
        certificate: &Certificate,
        files: Vec<Staged>,
    ) -> Result<Certificate, Error> {
        file::check_distinct(&files)?;
        self.records.add(certificate)?;
        file::commit_all(files)?;
        Ok(certificate.clone())
    }

    fn check_own(&self, certificate: &Certificate) -> Result<(), Error> {
        let (cert, own) = (certificate.fields(), self.certificate());
        if cert.looks_issued_by(&own.fields()) && own.public_key().has_signed(&cert.signed) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the certificate {} was not signed by the CA in {}; its issuer is \"{}\"",
            cert.label(),
            self.path.display(),
            cert.issuer
        )))
    }

    fn check_key_in_good_standing(
        &self,
        key: PublicKey<'_>,
        published: &[Crl],
    ) -> Result<(), Error> {
        match self.records.revoked_with_key(key, published)? {
            None => Ok(()),
            Some(serial) => Err(Error::invalid(format!(
                "the certificate with serial {serial} had this key and was revoked; make a new key"
            ))),
        }
    }

    /// Issuers share the lock and a revoker has it alone, so no renewal slips past a revocation.
    /// The system releases it when its holder dies.
    fn lock(&self, acquire: fn(&File) -> std::io::Result<()>) -> Result<File, Error> {
        let path = self.path.join("lock");
        let lock = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path);
        lock.and_then(|lock| acquire(&lock).map(|()| lock))
            .map_err(|cause| Error::io("lock", &path, cause))
    }
}

/// Comes before key generation, which can take seconds.
fn check_vacant(path: &Path) -> Result<(), Error> {
    let names = ["ca.key", "ca.crt", "version", "ca.crl", "issued", "revoked"];
    names
        .iter()
        .try_for_each(|name| file::check_absent(&path.join(name)))
}

/// What replaces the `old` contents of a certificate's file, which may be its key's only copy.
fn keeping_key(name: &str, old: &[u8], chain: &[Certificate]) -> Result<Zeroizing<String>, Error> {
    if !pem::may_hold_key(old) {
        return Ok(Zeroizing::new(to_pem(chain)));
    }
    let key = PrivateKey::from_bytes(name, old)?;
    if key.public_key() != chain[0].public_key() {
        let cause = "it holds the private key of another certificate; move that away first";
        return Err(Error::new(ErrorKind::KeyMismatch, cause).at(name));
    }
    Ok(Zeroizing::new(
        [key.to_pem().as_str(), &to_pem(chain)].concat(),
    ))
}

fn to_pem(chain: &[Certificate]) -> String {
    chain.iter().map(Certificate::to_pem).collect()
}

const VERSION: &str = "weftls-ca 1";
