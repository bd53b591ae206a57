//! A CA for tests, with a store in memory and a clock of its own.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use weftls_ca::CaDirectory;
use weftls_ca::directory::{
    Applicant, Change, Clock, Lock, Options, Refusal, Session, Store, Terms,
};
use weftls_pki::file::Existing;
use weftls_pki::{Certificate, Error, ErrorKind, PrivateKey, Reason, online};

use super::*;

/// Keeps each change by itself, as the directory does, and can die between two.
#[derive(Debug, Default)]
struct Fragile(Mutex<State>);

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    entries: BTreeMap<(String, String), Vec<u8>>,
    /// Entries that arrive just before the next revocation gets its lock.
    late: BTreeMap<(String, String), Vec<u8>>,
    writes_left: Option<usize>,
    has_crashed: bool,
}

impl Store for Fragile {
    fn begin(&self, _: &str, lock: Lock) -> Result<Box<dyn Session + '_>, Error> {
        if lock == Lock::Revoke {
            let State { entries, late, .. } = &mut *self.0.lock().unwrap();
            entries.append(late);
        }
        Ok(Box::new(self))
    }
}

impl Session for &Fragile {
    fn read(&self, folder: &str, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let key = (folder.into(), name.into());
        Ok(self.0.lock().unwrap().entries.get(&key).cloned())
    }

    fn stamp(&self, folder: &str, name: &str) -> Result<Option<String>, Error> {
        Ok((self.read(folder, name)?).map(|bytes| hex::encode(online::sha256(&bytes))))
    }

    fn names(&self, folder: &str) -> Result<Vec<String>, Error> {
        let state = self.0.lock().unwrap();
        let keys = state.entries.keys().filter(|key| key.0 == folder);
        Ok(keys.map(|key| key.1.clone()).collect())
    }

    fn place(&self, folder: &str, name: &str) -> String {
        format!("{folder}/{name}")
    }

    fn commit(self: Box<Self>, changes: Vec<Change>) -> Result<(), Error> {
        let mut state = self.0.lock().unwrap();
        for change in changes {
            if state.writes_left == Some(0) {
                state.has_crashed = true;
                return Err(Error::new(ErrorKind::Invalid, "crash"));
            }
            state.writes_left = state.writes_left.map(|left| left - 1);
            let key = (change.folder.into(), change.name);
            match change.contents {
                Some(contents) => state.entries.insert(key, contents),
                None => state.entries.remove(&key),
            };
        }
        Ok(())
    }
}

/// A root in the folder `ca`, and a store that it has not used yet.
pub(crate) struct Site {
    scratch: tempfile::TempDir,
    store: Arc<Fragile>,
    /// How many seconds the CA's clock is ahead of the system's.
    ahead: Arc<AtomicI64>,
    /// What the last heartbeat returned, while the service runs.
    served: Cell<Option<Duration>>,
}

impl Site {
    pub(crate) fn new() -> Self {
        let (scratch, store) = (tempfile::tempdir().unwrap(), Arc::default());
        // A CA cannot issue for a time before its own start.
        let root = quick("root").valid_between(from_now(-9 * DAY), from_now(900 * DAY));
        CaDirectory::create(scratch.path().join("ca"), &root).unwrap();
        Self {
            scratch,
            store,
            ahead: Arc::default(),
            served: Cell::default(),
        }
    }

    pub(crate) fn now(&self) -> UnixTime {
        from_now(self.ahead.load(Ordering::Relaxed))
    }

    pub(crate) fn step_clock(&self, seconds: i64) {
        self.ahead.fetch_add(seconds, Ordering::Relaxed);
    }

    /// Lets time pass with the service running.
    pub(crate) fn serve(&self, hours: u32) {
        let (ca, hour) = (self.ca(), Duration::from_secs(HOUR as u64));
        let beat = |served| ca.heartbeat(served, Duration::from_secs(60)).unwrap();
        let mut served = beat(self.served.get());
        for _ in 0..hours {
            self.step_clock(HOUR);
            served = beat(Some(served + hour));
        }
        self.served.set(Some(served));
    }

    /// Lets time pass with the service stopped.
    pub(crate) fn outage(&self, seconds: i64) {
        self.served.set(None);
        self.step_clock(seconds);
    }

    pub(crate) fn backup(&self) -> State {
        self.store.0.lock().unwrap().clone()
    }

    pub(crate) fn restore(&self, backup: &State) {
        self.served.set(None);
        self.store.0.lock().unwrap().clone_from(backup);
    }

    pub(crate) fn put(&self, name: &str, contents: &str) {
        let entries = &mut self.store.0.lock().unwrap().entries;
        entries.insert((String::new(), name.into()), contents.into());
    }

    pub(crate) fn get(&self, name: &str) -> String {
        let entries = &self.store.0.lock().unwrap().entries;
        String::from_utf8(entries[&(String::new(), name.into())].clone()).unwrap()
    }

    /// The list of the CA's own key.
    pub(crate) fn list(&self) -> online::RevocationList {
        self.ca().published().unwrap().lists.swap_remove(0)
    }

    /// What a peer that has the CA's lists says of `certificate`, expiry aside.
    pub(crate) fn judge(&self, certificate: &Certificate) -> Result<VerifiedChain, ChainError> {
        let published = self.ca().published().unwrap();
        let roots = published
            .current
            .certificates()
            .iter()
            .map(Certificate::to_pem);
        let pem: String = roots
            .chain(published.lists.iter().map(|list| list.to_pem()))
            .collect();
        let trust = Trust::from_bytes("served", pem.as_bytes())
            .unwrap()
            .require_crl(true);
        trust.verify(
            certificate.der(),
            &[],
            Usage::Client,
            certificate.not_after(),
            |_| true,
        )
    }

    pub(crate) fn join_as(&self, name: &str) -> Result<Certificate, Refusal> {
        self.join_with_grace(name, Duration::ZERO)
    }

    pub(crate) fn join_with_grace(
        &self,
        name: &str,
        grace: Duration,
    ) -> Result<Certificate, Refusal> {
        let (key, hour) = (key(), Duration::from_secs(HOUR as u64));
        let hash = online::sha256(key.public_key().spki());
        self.ca().add_token(&hash, &quick(name), hour, 1, grace)?;
        self.ask(&Applicant::Token(hash), &key)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.store = Some(self.store.clone());
        let ahead = self.ahead.clone();
        options.clock = Clock::new(move || from_now(ahead.load(Ordering::Relaxed)));
        options
    }

    pub(crate) fn open(&self, name: &str) -> Result<CaDirectory, Error> {
        CaDirectory::open_with(self.path(name), self.options())
    }

    pub(crate) fn ca(&self) -> CaDirectory {
        self.open("ca").unwrap()
    }

    /// The CA with its records in its own folder.
    pub(crate) fn in_files(&self) -> CaDirectory {
        CaDirectory::open(self.path("ca")).unwrap()
    }

    /// Runs `operation` with only so many writes left, and says whether it wanted more.
    pub(crate) fn crashes_after(&self, writes: usize, operation: impl FnOnce()) -> bool {
        self.store.0.lock().unwrap().writes_left = Some(writes);
        operation();
        let mut state = self.store.0.lock().unwrap();
        state.writes_left = None;
        state.has_crashed
    }

    /// As if `certificate` were recorded while the next revocation waits for its lock.
    pub(crate) fn delay_record(&self, certificate: &Certificate) {
        let mut state = self.store.0.lock().unwrap();
        let name = ("issued".to_owned(), certificate.serial() + ".crt");
        let record = state.entries.remove(&name).unwrap();
        state.late.insert(name, record);
    }

    pub(crate) fn issue(&self, ca: &CaDirectory, name: &str) -> Certificate {
        ca.issue(&quick(name), self.path(name), Existing::Refuse)
            .unwrap()
    }

    pub(crate) fn ask(
        &self,
        applicant: &Applicant,
        key: &PrivateKey,
    ) -> Result<Certificate, Refusal> {
        let request = online::nameless_request(key).unwrap();
        let mut terms = Terms::default();
        terms.renew_unenrolled = true;
        let enrolled = self.ca().enrol(applicant, &request, &terms, |_| true)?;
        Ok(enrolled.certificate)
    }

    pub(crate) fn join(&self) -> Certificate {
        self.join_as("web").unwrap()
    }

    pub(crate) fn join_as_pod(&self) -> Certificate {
        let applicant = Applicant::vouched(Request::new("web"));
        self.ask(&applicant, &key()).unwrap()
    }

    pub(crate) fn renew(&self, old: &Certificate) -> Result<Certificate, Refusal> {
        self.ask(&Applicant::Holder(old.clone()), &key())
    }

    pub(crate) fn renew_for(&self, old: &Certificate, lifetime: i64) -> Certificate {
        let request = online::nameless_request(&key()).unwrap();
        let (applicant, mut terms) = (Applicant::Holder(old.clone()), Terms::default());
        terms.lifetime = Duration::from_secs(lifetime as u64);
        let enrolled = self.ca().enrol(&applicant, &request, &terms, |_| true);
        enrolled.unwrap().certificate
    }

    pub(crate) fn is_listed(&self, certificate: &Certificate) -> bool {
        (self.ca().published().unwrap().revoked).contains(&certificate.serial())
    }
}

pub(crate) fn key() -> PrivateKey {
    PrivateKey::generate(Algorithm::Ed25519).unwrap()
}

pub(crate) fn quick(name: &str) -> Request {
    Request::new(name).algorithm(Algorithm::Ed25519)
}

pub(crate) fn revoke(ca: &CaDirectory, certificate: &Certificate, reason: Reason) {
    ca.revoke(std::slice::from_ref(certificate), reason)
        .unwrap();
}
