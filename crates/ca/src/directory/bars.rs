//! Names that may neither join nor renew at the online CA.

use std::collections::BTreeMap;
use std::fmt;

use weftls_pki::issue::{Barred, Ledger, Names, text};
use weftls_pki::{Error, online};

use super::CaDirectory;
use super::lists::Lists;
use super::store::{self, BARS, Change, Lock, Session};

/// A barred name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bar {
    /// A common name, in any case.
    Name(String),
    /// A URI among the alternative names.
    Uri(String),
    /// A Kubernetes pod, by its UID.
    Pod(String),
}

impl Bar {
    /// Enters it in the ledger, and returns the change that sets it.
    pub(super) fn set(&self, lists: &mut Lists, revokes: bool) -> Result<Change, Error> {
        if lists.is_upgraded {
            let mut id = [0; 8];
            weftls_os::fill_random(&mut id)
                .map_err(|_| Error::invalid("the system has no randomness"))?;
            let name = match self {
                Self::Name(name) => format!("name {name}"),
                _ => self.line(),
            };
            let lifted = false;
            lists
                .ledger
                .bars
                .insert((name, id), Barred { revokes, lifted });
        }
        Ok(self.put())
    }

    pub(super) fn is_set(&self, session: &dyn Session) -> Result<bool, Error> {
        Ok(session.stamp(BARS, &self.entry_name())?.is_some())
    }

    fn parse(line: &str) -> Option<Self> {
        match line.split_once(' ')? {
            ("name", name) => Some(Self::Name(name.to_owned())),
            ("uri", uri) => Some(Self::Uri(uri.to_owned())),
            ("pod", uid) => Some(Self::Pod(uid.to_owned())),
            _ => None,
        }
    }

    fn put(&self) -> Change {
        Change::put(BARS, self.entry_name(), self.line() + "\n")
    }

    fn line(&self) -> String {
        match self {
            Self::Name(name) => format!("name {}", name.to_lowercase()),
            Self::Uri(uri) => format!("uri {uri}"),
            Self::Pod(uid) => format!("pod {uid}"),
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
            Self::Pod(uid) => write!(f, "the pod with the UID \"{}\"", text::escape(uid)),
        }
    }
}

impl CaDirectory {
    /// Sets a bar. Certificates that have been issued stay good.
    pub fn bar(&self, bar: &Bar) -> Result<(), Error> {
        let session = self.begin(Lock::Revoke)?;
        let mut lists = self.lists(&*session)?;
        let changes = vec![bar.set(&mut lists, false)?];
        self.publish_after(session, changes, &lists)
    }

    /// Lifts a bar. What was revoked stays revoked.
    pub fn lift(&self, bar: &Bar) -> Result<(), Error> {
        let session = self.begin(Lock::Revoke)?;
        if !bar.is_set(&*session)? {
            return Err(Error::invalid(format!("{bar} is not barred")));
        }
        let mut lists = self.lists(&*session)?;
        for ((name, _), barred) in &mut lists.ledger.bars {
            barred.lifted |= Bar::parse(name).is_some_and(|other| other.line() == bar.line());
        }
        let mut changes = self.sign_lists(&lists, None)?;
        changes.push(Change::remove(BARS, bar.entry_name()));
        self.publish(session, changes)
    }

    /// Every bar.
    pub fn bars(&self) -> Result<Vec<Bar>, Error> {
        let session = self.begin(Lock::None)?;
        let mut bars = Vec::new();
        for (name, bytes) in store::read_folder(&*session, BARS)? {
            let bytes = bytes.unwrap_or_default();
            let line = String::from_utf8_lossy(&bytes);
            match Bar::parse(line.trim_end_matches(['\r', '\n'])) {
                Some(bar) => bars.push(bar),
                None => self.note(format_args!("{} is damaged", session.place(BARS, &name))),
            }
        }
        bars.sort_by_key(Bar::line);
        Ok(bars)
    }
}

/// Why nothing may be certified, if one of `bars` is set.
pub(super) fn objection(
    bars: impl Iterator<Item = Bar>,
    session: &dyn Session,
) -> Result<Option<String>, Error> {
    for bar in bars {
        if bar.is_set(session)? {
            return Ok(Some(format!(
                "{bar} is barred until `weftls ca bar --lift` lifts that"
            )));
        }
    }
    Ok(None)
}

/// The bars that would keep `names` out.
pub(super) fn on(names: &Names) -> impl Iterator<Item = Bar> {
    let uris = names.uris().into_iter().map(Bar::Uri);
    names.common_names().map(Bar::Name).chain(uris)
}

/// Merges a ledger that was handed back, and returns the changes that set and lift its bars.
pub(super) fn merge(ours: &mut Ledger, theirs: &Ledger) -> Vec<Change> {
    let before = in_force(ours);
    ours.merge(theirs);
    let after = in_force(ours);
    let set =
        (after.iter().filter(|(name, _)| !before.contains_key(*name))).map(|(_, bar)| bar.put());
    let lifted = before.keys().filter(|name| !after.contains_key(*name));
    set.chain(lifted.map(|name| Change::remove(BARS, name)))
        .collect()
}

/// The bars that have not been lifted, by the names of their entries.
fn in_force(ledger: &Ledger) -> BTreeMap<String, Bar> {
    (ledger.bars.iter().filter(|(_, barred)| !barred.lifted))
        .filter_map(|((name, _), _)| Bar::parse(name))
        .map(|bar| (bar.entry_name(), bar))
        .collect()
}
