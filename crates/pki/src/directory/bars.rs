//! Names that may neither join nor renew at the online CA.

use std::fmt;

use super::CaDirectory;
use super::store::{self, BARS, Change, Lock, Session};
use crate::{Error, online, text};

/// A barred name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bar {
    /// A common name, in any case.
    Name(String),
    /// A URI among the alternative names.
    Uri(String),
}

impl Bar {
    pub(super) fn put(&self) -> Change {
        Change::put(BARS, self.entry_name(), self.line() + "\n")
    }

    pub(super) fn is_set(&self, session: &dyn Session) -> Result<bool, Error> {
        Ok(session.stamp(BARS, &self.entry_name())?.is_some())
    }

    fn line(&self) -> String {
        match self {
            Self::Name(name) => format!("name {}", name.to_lowercase()),
            Self::Uri(uri) => format!("uri {uri}"),
        }
    }

    fn entry_name(&self) -> String {
        hex::encode(online::sha256(self.line().as_bytes()))
    }
}

impl fmt::Display for Bar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "the name \"{}\"", text::escape(name)),
            Self::Uri(uri) => write!(f, "the URI \"{}\"", text::escape(uri)),
        }
    }
}

#[doc(hidden)]
impl CaDirectory {
    /// Sets a bar. Certificates that have been issued stay good.
    pub fn bar(&self, bar: &Bar) -> Result<(), Error> {
        self.begin(Lock::Revoke)?.commit(vec![bar.put()])
    }

    /// Lifts a bar. What was revoked stays revoked.
    pub fn lift(&self, bar: &Bar) -> Result<(), Error> {
        let session = self.begin(Lock::Revoke)?;
        if !bar.is_set(&*session)? {
            return Err(Error::invalid(format!("{bar} is not barred")));
        }
        session.commit(vec![Change::remove(BARS, bar.entry_name())])
    }

    /// Every bar.
    pub fn bars(&self) -> Result<Vec<Bar>, Error> {
        let session = self.begin(Lock::None)?;
        let mut bars = Vec::new();
        for (name, bytes) in store::read_folder(&*session, BARS)? {
            let bytes = bytes.unwrap_or_default();
            let line = String::from_utf8_lossy(&bytes);
            match line.trim_end_matches(['\r', '\n']).split_once(' ') {
                Some(("name", name)) => bars.push(Bar::Name(name.to_owned())),
                Some(("uri", uri)) => bars.push(Bar::Uri(uri.to_owned())),
                _ => self.note(format_args!("{} is damaged", session.place(BARS, &name))),
            }
        }
        bars.sort_by_key(Bar::line);
        Ok(bars)
    }
}
