//! A certificate authority whose key is in a directory.
//!
//! Its records are in a [`Store`]: the same directory, or a database. Every rule about them is
//! written once, here, in terms of that trait.

mod bars;
mod clock;
mod enrolment;
mod entry;
mod files;
mod issuing;
mod lists;
mod moving;
mod outside;
mod parallel;
mod pods;
mod pruning;
mod published;
mod records;
mod recovery;
mod revocations;
mod revoking;
mod rotation;
mod store;
mod tokens;
mod uptime;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls_pki_types::UnixTime;
use weftls_pki::file::{self, Access, Existing, Staged};
use weftls_pki::issue::{Ledger, text};
use weftls_pki::{
    Algorithm, Authority, Certificate, Error, ErrorKind, Passphrase, Request, Usage, online,
};

pub use bars::Bar;
pub use clock::Clock;
pub use enrolment::{Applicant, Enrolled, Refusal, Terms};
pub use pods::{Pod, Workload};
pub use pruning::Pruned;
pub use published::{Published, Revoked};
pub use records::Record;
pub use revoking::{Covered, Selection};
pub use store::{Change, Lock, Session, Store};
pub use tokens::{MAX_TOKEN_GRACE, TokenRecord, token_grace, token_id};
pub use uptime::MAX_OUTAGE;

use self::files::Files;
use self::lists::Lists;

/// An [`Authority`] in a directory, with a record of what it has issued and revoked.
///
/// Any number of processes may use one directory at once. A certificate is recorded before it is
/// handed out, so whatever is in use can be revoked.
#[derive(Debug)]
pub struct CaDirectory {
    path: PathBuf,
    authority: Authority,
    /// Of `ca.crt`, from before it was read.
    stamp: Option<String>,
    /// What a shared store knows it by. It outlasts a rotation.
    id: String,
    store: Arc<dyn Store>,
    options: Options,
    /// The revocations as they were last read, with the stamp of their lists.
    standing: Mutex<Option<(String, Arc<Lists>)>>,
}

/// How to open a [`CaDirectory`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Where the records are, if not in the directory.
    pub store: Option<Arc<dyn Store>>,
    /// Opens the keys that are encrypted, and encrypts those that are made for a CA.
    pub passphrase: Option<Arc<Passphrase>>,
    /// Who is at work, for the record of a revocation.
    pub operator: Option<String>,
    /// Is told what an operator should know of an operation that goes on all the same.
    pub notes: Option<fn(&str)>,
    /// What its rules take for the time.
    pub clock: Clock,
}

impl CaDirectory {
    /// Makes a root in `path`, which must not hold a CA already.
    pub fn create(path: impl AsRef<Path>, request: &Request) -> Result<Self, Error> {
        Self::create_with(path.as_ref(), request, Options::default())
    }

    /// Like [`create`](Self::create). The key is encrypted if `options` has a passphrase.
    pub fn create_with(path: &Path, request: &Request, options: Options) -> Result<Self, Error> {
        check_vacant(path)?;
        let options = Options {
            store: None,
            ..options
        };
        let mut created = Self::new(path, Authority::new_root(request)?, options);
        file::commit_all(created.stage_self()?)?;
        created.stamp = files::stamp(&path.join("ca.crt"))?;
        Ok(created)
    }

    /// Opens a CA. A directory with only `ca.crt` and `ca.key`, from any tool, is one too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, Options::default())
    }

    /// Like [`open`](Self::open). A store that is new to a CA with no records becomes its own.
    pub fn open_with(path: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let mut ca = Self::load(path.as_ref(), options)?;
        if ca.options.store.is_some() {
            ca.attach()?;
        }
        Ok(ca)
    }

    /// Opens it again if `ca.crt` has changed, as it does in a renewal or a rotation.
    pub fn reopen(&self) -> Result<Option<Self>, Error> {
        if !self.is_outdated()? {
            return Ok(None);
        }
        let mut reopened = Self::load(&self.path, self.options.clone())?;
        reopened.id.clone_from(&self.id);
        Ok(Some(reopened))
    }

    /// Says why access rules will not see some name of a `leaf` that this CA has just issued.
    pub fn caveat(&self, leaf: &Certificate) -> Option<String> {
        let above = Vec::from_iter(self.chain().iter().map(|it| it.der().clone()));
        let (trust, now) = (self.authority.trust(), self.now());
        let verified = trust.verify(leaf.der(), &above, Usage::Client, now, |_| true);
        verified.ok()?.peer(leaf.der()).ok()?.caveat()
    }

    /// The CA's own certificate.
    pub fn certificate(&self) -> &Certificate {
        self.authority.certificate()
    }

    /// That certificate, and those above it.
    pub fn chain(&self) -> &[Certificate] {
        self.authority.chain()
    }

    /// The last of those.
    pub fn root(&self) -> &Certificate {
        self.authority.root()
    }

    /// The time by its [clock](Options::clock).
    pub fn now(&self) -> UnixTime {
        self.options.clock.now()
    }

    fn new(path: &Path, authority: Authority, options: Options) -> Self {
        let own_files = || Arc::new(Files::new(path)) as Arc<dyn Store>;
        Self {
            path: path.to_owned(),
            stamp: None,
            id: key_name(authority.certificate()),
            authority,
            store: options.store.clone().unwrap_or_else(own_files),
            options,
            standing: Mutex::default(),
        }
    }

    fn load(path: &Path, options: Options) -> Result<Self, Error> {
        let (marker, id, cert) = (path.join("version"), path.join("id"), path.join("ca.crt"));
        if marker.exists() {
            is_upgraded(&file::read(&marker)?).map_err(|error| error.at(marker.display()))?;
        }
        let stamp = files::stamp(&cert)?;
        let authority = match options.authority(&cert, &path.join("ca.key")) {
            // A rotation replaces the two files one after the other, but has kept both keys.
            Err(error) if error.kind() == ErrorKind::KeyMismatch => {
                let kept = kept_key(path, &Certificate::chain_from_file(&cert)?[0]);
                options.authority(&cert, &kept).map_err(|_| error)
            }
            loaded => loaded,
        }?;
        let mut ca = Self::new(path, authority, options);
        ca.stamp = stamp;
        if id.exists() {
            ca.id = text::decode(&file::read(&id)?).trim().to_owned();
        }
        Ok(ca)
    }

    fn is_outdated(&self) -> Result<bool, Error> {
        Ok(files::stamp(&self.path.join("ca.crt"))? != self.stamp)
    }

    /// The key goes first: of two processes that make a CA in one place, one fails on it.
    fn stage_self(&self) -> Result<Vec<Staged>, Error> {
        file::create_directory(&self.path)?;
        let key = self.authority.key_pem(self.options.passphrase.as_deref())?;
        let mut staged = vec![
            self.stage_new("ca.key", &key, Access::Secret)?,
            self.stage_new("ca.crt", &to_pem(self.chain()), Access::Public)?,
        ];
        staged.extend(self.stage_companions()?);
        Ok(staged)
    }

    /// Those of the files that go with a new CA's key and certificate that are not there yet.
    fn stage_companions(&self) -> Result<Vec<Staged>, Error> {
        let (now, ledger) = (self.now(), Ledger::default());
        let list =
            (self.authority).sign_crl(now.as_secs(), now, None, &[].into(), Some(&ledger))?;
        let mut files = vec![("version", format!("{VERSION}\n")), ("ca.crl", list)];
        if self.certificate().algorithm() == Algorithm::Lula {
            // Signing fills it as it goes.
            files.push(("ca.key.cache", String::new()));
        }
        files.retain(|(name, _)| !self.path.join(name).exists());
        let stage =
            |(name, contents): &(&str, String)| self.stage_new(name, contents, Access::Public);
        files.iter().map(stage).collect()
    }

    fn stage_new(&self, name: &str, contents: &str, access: Access) -> Result<Staged, Error> {
        Staged::new(
            &self.path.join(name),
            contents.as_bytes(),
            access,
            Existing::Refuse,
        )
    }

    fn begin(&self, lock: Lock) -> Result<Box<dyn Session + '_>, Error> {
        self.store.begin(&self.id, lock)
    }

    fn note(&self, text: impl std::fmt::Display) {
        if let Some(tell) = self.options.notes {
            tell(&text.to_string());
        }
    }
}

impl Options {
    /// Every key of the CA is read through here.
    fn authority(&self, cert: &Path, key: &Path) -> Result<Authority, Error> {
        Authority::from_files(cert, key, self.passphrase.as_deref())
    }
}

/// Comes before key generation, which can take seconds.
fn check_vacant(path: &Path) -> Result<(), Error> {
    let names = ["ca.key", "ca.crt", "version", "ca.crl", "issued", "revoked"];
    names
        .iter()
        .try_for_each(|name| file::check_absent(&path.join(name)))
}

/// Whether the contents of `version` name the present format, and not the first.
fn is_upgraded(marker: &[u8]) -> Result<bool, Error> {
    match text::decode(marker).trim() {
        VERSION => Ok(true),
        VERSION_1 => Ok(false),
        _ => Err(Error::unsupported(format!(
            "this release reads only \"{VERSION_1}\" and \"{VERSION}\"; a newer one may have written it"
        ))),
    }
}

/// Where a rotation keeps the key of `issuer`. Its chain is beside it, as `.crt`.
fn kept_key(directory: &Path, issuer: &Certificate) -> PathBuf {
    directory.join("keys").join(key_name(issuer) + ".key")
}

fn key_name(certificate: &Certificate) -> String {
    hex::encode(online::key_hash(certificate))
}

fn to_pem(chain: &[Certificate]) -> String {
    chain.iter().map(Certificate::to_pem).collect()
}

const VERSION: &str = "weftls-ca 2";
const VERSION_1: &str = "weftls-ca 1";
