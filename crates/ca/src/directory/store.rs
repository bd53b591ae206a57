//! What a CA asks of the place that keeps its records: named entries in folders, and locks.

use std::fmt::Debug;

use weftls_pki::Error;

/// Keeps the records of one or more CAs. Every call may block.
pub trait Store: Debug + Send + Sync {
    /// Waits for `lock` on the records of the CA with this id. A holder that dies releases it.
    fn begin(&self, ca: &str, lock: Lock) -> Result<Box<dyn Session + '_>, Error>;
}

/// Whom a session keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Nobody. It only reads, and never waits.
    None,
    /// Revokers, so that no certificate slips past a revocation.
    Issue,
    /// Revokers, and others that change a token.
    Spend,
    /// Everyone who writes. While it waits, no new session gets ahead of it.
    Revoke,
}

/// The entries of one CA, under a lock. Dropping it changes nothing.
pub trait Session {
    /// The contents of an entry, if it exists.
    fn read(&self, folder: &str, name: &str) -> Result<Option<Vec<u8>>, Error>;

    /// Those of `names` that exist. The inner error is for one entry that cannot be read.
    fn read_many(&self, folder: &str, names: &[String]) -> Result<Vec<Found>, Error> {
        let read = |name: &String| Some((name.clone(), self.read(folder, name).transpose()?));
        Ok(names.iter().filter_map(read).collect())
    }

    /// Text that changes whenever the entry does, and is cheap to get however large that is.
    fn stamp(&self, folder: &str, name: &str) -> Result<Option<String>, Error>;

    /// The names in a folder, in no particular order.
    fn names(&self, folder: &str) -> Result<Vec<String>, Error>;

    /// How messages refer to an entry.
    fn place(&self, folder: &str, name: &str) -> String;

    /// Makes `changes` last, and releases the lock.
    ///
    /// A full disk changes nothing. A crash may leave only the first few, so callers put first
    /// whatever is safe alone.
    fn commit(self: Box<Self>, changes: Vec<Change>) -> Result<(), Error>;
}

pub(super) type Found = (String, Result<Vec<u8>, Error>);

/// Writes or removes one entry.
#[derive(Debug)]
#[non_exhaustive]
pub struct Change {
    /// Empty for the top.
    pub folder: &'static str,
    /// The entry's name in it.
    pub name: String,
    /// None removes it.
    pub contents: Option<Vec<u8>>,
}

impl Change {
    pub(super) fn put(
        folder: &'static str,
        name: impl Into<String>,
        contents: impl Into<Vec<u8>>,
    ) -> Self {
        Self {
            contents: Some(contents.into()),
            ..Self::remove(folder, name)
        }
    }

    pub(super) fn remove(folder: &'static str, name: impl Into<String>) -> Self {
        Self {
            folder,
            name: name.into(),
            contents: None,
        }
    }
}

/// Every entry of a folder that is small enough to hold in memory.
pub(super) fn read_folder(session: &dyn Session, folder: &str) -> Result<Vec<Found>, Error> {
    let mut found = session.read_many(folder, &session.names(folder)?)?;
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

/// How many entries are read or written at a time where there may be very many.
pub(super) const BATCH: usize = 512;

pub(super) const TOP: &str = "";
pub(super) const ISSUED: &str = "issued";
pub(super) const REVOKED: &str = "revoked";
pub(super) const REVOKED_KEYS: &str = "revoked-keys";
pub(super) const REVOKED_BY: &str = "revoked-by";
pub(super) const BARS: &str = "bars";
pub(super) const TOKENS: &str = "tokens";
pub(super) const SPENT: &str = "spent";
pub(super) const ISSUERS: &str = "issuers";
pub(super) const ROOTS: &str = "roots";
pub(super) const LINKS: &str = "links";
pub(super) const FOLDERS: [&str; 10] = [
    REVOKED_BY,
    ISSUED,
    REVOKED,
    REVOKED_KEYS,
    BARS,
    TOKENS,
    SPENT,
    ISSUERS,
    ROOTS,
    LINKS,
];

/// At the top: the revocation lists.
pub(super) const LISTS: &str = "ca.crl";
/// At the top: the CA's own record of what those revoke.
pub(super) const REVOCATIONS: &str = "revocations";
/// At the top: the format's version. A shared store gets it last, when it is complete.
pub(super) const FORMAT: &str = "version";
/// At the top: how long the service has run.
pub(super) const UPTIME: &str = "uptime";
/// At the top: the most seconds after expiry for which a service has allowed renewal.
pub(super) const GRACE: &str = "grace";
