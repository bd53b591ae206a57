//! The service's copy of the CA's public state, kept in step with the directory and the store.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use tokio::sync::watch;
use tracing::{info, warn};
use weftls::rustls::pki_types::UnixTime;
use weftls_enroll::wire;
use weftls_os::sync::lock;
use weftls_pki::online::{self, Bundle, RevocationList};
use weftls_pki::{Certificate, Error, ErrorKind, file};

use super::metrics::Metrics;
use crate::CaDirectory;
use crate::directory::Published;

/// The CA at one moment, with its replies ready to send.
pub(super) struct View {
    pub(super) ca: Arc<CaDirectory>,
    pub(super) published: Published,
    /// One set for each of the files with other CAs' lists.
    above: Vec<Vec<RevocationList>>,
    pub(super) cacerts: Document,
    pub(super) history: Document,
    pub(super) crls: Document,
}

impl View {
    fn new(ca: Arc<CaDirectory>, published: Published, above: Vec<Vec<RevocationList>>) -> Self {
        let lists = published.lists.iter().chain(above.iter().flatten());
        Self {
            cacerts: Document::new(&published.current),
            history: Document::new(&published.history),
            crls: Document::new(&Bundle::of_lists(lists.cloned().collect())),
            ca,
            published,
            above,
        }
    }

    /// Whether a CA above has revoked the issuer that was replaced last.
    pub(super) fn revokes_predecessor(&self) -> bool {
        (self.published.predecessor.iter())
            .any(|old| self.above.iter().flatten().any(|list| list.names(old)))
    }

    /// The CA above ours, if none of the lists that we hand out is from it.
    fn unlisted_issuer(&self) -> Option<&Certificate> {
        let mut lists = self.above.iter().flatten();
        (self.ca.chain().get(1)).filter(|above| !lists.any(|list| list.is_signed_by(above)))
    }

    fn expiry(&self) -> UnixTime {
        let expiries = self.ca.chain().iter().map(Certificate::not_after);
        expiries.fold(self.ca.certificate().not_after(), Ord::min)
    }
}

pub(super) struct Document {
    in_lines: Bytes,
    unbroken: Bytes,
    /// It depends on the contents alone, so replicas agree on it.
    pub(super) tag: String,
}

impl Document {
    pub(super) fn new(bundle: &Bundle) -> Self {
        let der = bundle.to_der();
        let text = wire::encode(&der);
        Self {
            tag: format!("\"{}\"", hex::encode(&online::sha256(&der)[..16])),
            unbroken: text.replace('\n', "").into(),
            in_lines: text.into(),
        }
    }

    /// OpenSSL, behind curl, needs the base64 in lines. strongSwan, which names no agent, cannot
    /// read lines.
    pub(super) fn body(&self, names_agent: bool) -> Bytes {
        match names_agent {
            true => self.in_lines.clone(),
            false => self.unbroken.clone(),
        }
    }
}

pub(super) struct Views {
    pub(super) metrics: Metrics,
    crls: Vec<PathBuf>,
    /// Also marked when reading the store starts or stops failing.
    current: watch::Sender<Arc<View>>,
    /// When the last look at the store began. It is held during one.
    looked: Arc<tokio::sync::Mutex<Instant>>,
    read_fault: Mutex<Option<String>>,
    write_fault: Mutex<Option<String>>,
    writes_in_doubt: AtomicBool,
}

impl Views {
    pub(super) fn new(
        ca: CaDirectory,
        crls: Vec<PathBuf>,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let published = ca.published()?;
        let above = crls.iter().map(read_lists).collect::<Result<_, _>>()?;
        let view = View::new(Arc::new(ca), published, above);
        view.unlisted_issuer()
            .inspect(|above| warn_of_no_list(above));
        Ok(Self {
            metrics,
            crls,
            current: watch::Sender::new(Arc::new(view)),
            looked: Arc::new(Instant::now().into()),
            read_fault: Mutex::default(),
            write_fault: Mutex::default(),
            writes_in_doubt: AtomicBool::new(true),
        })
    }

    pub(super) fn current(&self) -> Arc<View> {
        self.current.borrow().clone()
    }

    pub(super) fn changes(&self) -> watch::Receiver<Arc<View>> {
        self.current.subscribe()
    }

    /// Whether other replicas may know of changes that this one never will.
    pub(super) fn is_cut_off(&self) -> bool {
        self.current().published.is_retired || lock(&self.read_fault).is_some()
    }

    /// A view that has every change made before this call, or the last one if the store is down.
    /// Calls that wait together share one look at it, so strangers cannot multiply its load.
    pub(super) async fn latest(self: &Arc<Self>) -> Arc<View> {
        let (asked, views) = (Instant::now(), self.clone());
        let looking = async {
            let mut looked = self.looked.clone().lock_owned().await;
            if *looked <= asked {
                let look = move || views.follow_store(&mut looked);
                let _ = tokio::task::spawn_blocking(look).await;
            }
        };
        if lock(&self.read_fault).is_none() {
            let _ = tokio::time::timeout(PATIENCE, looking).await;
        }
        self.current()
    }

    /// Has a thread find out when the store hangs, since a look that never ends reports no fault.
    pub(super) fn watch(self: &Arc<Self>) {
        let views = Arc::downgrade(self);
        thread::spawn(move || {
            while views.upgrade().map(|views| views.time_a_look()).is_some() {
                thread::sleep(PATIENCE);
            }
        });
    }

    /// Catches up with everything. Returns what is wrong with a file; the store's faults are in
    /// [`fault`](Self::fault). This blocks.
    pub(super) fn update(&self) -> Result<(), Error> {
        let mut looked = self.looked.blocking_lock();
        let outcome = self.follow_store(&mut looked).and(self.follow_files());
        drop(looked);

        let view = self.current();
        if self.writes_in_doubt.swap(false, Ordering::Relaxed) || lock(&self.write_fault).is_some()
        {
            report(&self.write_fault, "write", view.ca.probe().err());
        }
        let is_up = lock(&self.read_fault).is_none() && lock(&self.write_fault).is_none();
        self.metrics.store_up.set(is_up.into());
        self.metrics
            .revoked
            .set(view.published.revoked.len() as i64);
        self.metrics.expiry.set(view.expiry().as_secs() as i64);
        outcome
    }

    /// Has the next update find out whether the store still takes records.
    pub(super) fn doubt_writes(&self) {
        self.writes_in_doubt.store(true, Ordering::Relaxed);
    }

    pub(super) fn fault(&self) -> Option<String> {
        (self.own_fault())
            .or_else(|| lock(&self.read_fault).clone())
            .or_else(|| lock(&self.write_fault).clone())
    }

    pub(super) fn own_fault(&self) -> Option<String> {
        let view = self.current();
        if view.published.is_retired {
            return Some("this replica's key has been retired".into());
        }
        (view.expiry() < UnixTime::now()).then(|| "the CA's certificate has expired".into())
    }

    fn follow_store(&self, looked: &mut Instant) -> Result<(), Error> {
        *looked = Instant::now();
        let old = self.current();
        let reopened = old.ca.reopen().map(|ca| ca.map(Arc::new));
        let ca = reopened.clone().ok().flatten().unwrap_or(old.ca.clone());
        let is_current = ca.is_current(&old.published);
        let read =
            is_current.and_then(|is_current| (!is_current).then(|| ca.published()).transpose());
        // First, or what has just been read might go out marked as stale.
        self.report_reading(read.as_ref().err().cloned());
        if let Ok(Some(published)) = read {
            let new = self.show(View::new(ca, published, old.above.clone()));
            // It reads a record for each new revocation, and nobody should wait for that.
            let _ = thread::Builder::new().spawn(move || log_changes(&old, &new));
        }
        reopened.map(drop)
    }

    fn time_a_look(&self) {
        let (looking, ended) = mpsc::channel::<()>();
        let look = move || {
            let _looking = looking;
            let _ = self.follow_store(&mut self.looked.blocking_lock());
        };
        thread::scope(|scope| {
            let _ = thread::Builder::new().spawn_scoped(scope, look);
            if ended.recv_timeout(HANG) == Err(RecvTimeoutError::Timeout) {
                let cause = format!("the store has given no answer for {HANG:?}");
                self.report_reading(Some(Error::new(ErrorKind::Invalid, cause)));
                self.metrics.store_up.set(0);
            }
        });
    }

    fn report_reading(&self, fault: Option<Error>) {
        let was_cut_off = self.is_cut_off();
        report(&self.read_fault, "read", fault);
        if self.is_cut_off() != was_cut_off {
            self.current.send_modify(|_| {});
        }
    }

    /// A file that cannot be read keeps the lists that it had.
    fn follow_files(&self) -> Result<(), Error> {
        let old = self.current();
        let (mut above, mut outcome) = (old.above.clone(), Ok(()));
        for (path, lists) in self.crls.iter().zip(&mut above) {
            match read_lists(path) {
                Ok(read) => *lists = read,
                Err(error) => outcome = Err(error),
            }
        }
        if above != old.above {
            self.show(View::new(old.ca.clone(), old.published.clone(), above));
        }
        outcome
    }

    fn show(&self, view: View) -> Arc<View> {
        let new = Arc::new(view);
        let old = self.current.send_replace(new.clone());
        if let Some(above) = new.unlisted_issuer()
            && old.unlisted_issuer() != Some(above)
        {
            warn_of_no_list(above);
        }
        new
    }
}

fn read_lists(path: &PathBuf) -> Result<Vec<RevocationList>, Error> {
    let name = path.display().to_string();
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        let cause = format!("{name}: it is read again and again, so it must be a regular file");
        return Err(Error::new(ErrorKind::Invalid, cause));
    }
    RevocationList::all_in(&name, &file::read(path)?)
}

fn warn_of_no_list(above: &Certificate) {
    warn!(
        issuer = above.subject(),
        "no --crl file has the revocation list of the CA above this one, so hosts with \
         --require-crl or nginx's ssl_crl will refuse every peer"
    );
}

fn log_changes(old: &View, new: &View) {
    let (ca, new) = (&new.ca, &new.published);
    if old.ca.certificate() != ca.certificate() {
        let (subject, serial) = (ca.certificate().subject(), ca.certificate().serial());
        info!(target: "audit", subject, serial, "issuing under a new certificate");
    }
    for serial in new.revoked.difference(&old.published.revoked) {
        let details = ca.revocation(new, serial);
        let (subject, reason, who) = (details.subject, details.reason, details.by);
        info!(target: "audit", who, subject, serial, reason, "certificate revoked");
    }
}

/// Keeps a fault, and logs it when it comes, changes or goes.
fn report(kept: &Mutex<Option<String>>, action: &str, found: Option<Error>) {
    let found = found.map(|error| error.to_string());
    match std::mem::replace(&mut *lock(kept), found.clone()) {
        before if before == found => {}
        _ if found.is_some() => warn!(error = found, "cannot {action} the store"),
        _ => info!("can {action} the store again"),
    }
}

const PATIENCE: Duration = Duration::from_secs(2);
/// A look that takes this long is a fault. PostgreSQL's own limit is lower, and tells more.
const HANG: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 15 });

#[cfg(test)]
mod tests {
    use tokio::time::timeout;
    use weftls_pki::{Algorithm, Request};

    use super::*;
    use crate::server::{Server, Settings};

    #[tokio::test]
    async fn a_store_that_hangs_is_a_fault_until_it_answers() {
        let scratch = tempfile::tempdir().unwrap();
        let names = quick("ca");
        let ca = CaDirectory::create(scratch.path(), &names).unwrap();
        let server = Server::new(ca, Settings::new(names)).unwrap();
        let (views, mut changes) = (&server.desk.views, server.desk.views.changes());
        let mut news = async || timeout(30 * PATIENCE, changes.changed()).await.unwrap();

        let endless_look = views.looked.lock().await;
        server.start(1);
        news().await.unwrap();
        assert!(views.is_cut_off() && server.fault().unwrap().contains("no answer"));
        drop(endless_look);
        news().await.unwrap();
        assert!(!views.is_cut_off() && server.fault().is_none());
    }

    fn quick(name: &str) -> Request {
        Request::new(name).algorithm(Algorithm::Ed25519)
    }

    #[test]
    fn a_ca_that_has_expired_says_so() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let root = quick("root").valid_between(at(1_600_000_000), at(1_700_000_000));
        let ca = CaDirectory::create(scratch.path(), &root).unwrap();
        let views = Views::new(ca, Vec::new(), Metrics::new()).unwrap();
        views.update().unwrap();
        assert!(views.fault().unwrap().contains("has expired"));
        assert_eq!(views.metrics.expiry.get(), 1_700_000_000);
    }

    #[test]
    fn the_gauges_follow_the_store() {
        let scratch = tempfile::tempdir().unwrap();
        let (path, out) = (scratch.path().join("ca"), scratch.path().join("web"));
        let ca = CaDirectory::create(&path, &quick("root")).unwrap();
        let leaf = ca
            .issue(&quick("web"), out, file::Existing::Refuse)
            .unwrap();
        ca.revoke(&[leaf], Default::default()).unwrap();
        let views = Views::new(ca, Vec::new(), Metrics::new()).unwrap();
        let gauges = || {
            views.update().unwrap();
            (views.metrics.store_up.get(), views.metrics.revoked.get())
        };
        assert_eq!(gauges(), (1, 1));

        std::fs::remove_dir_all(path.join("issued")).unwrap();
        std::fs::write(path.join("issued"), "").unwrap();
        views.doubt_writes();
        assert_eq!(gauges(), (0, 1));
    }

    /// Reading a pipe a second time would hang the service.
    #[test]
    fn the_lists_of_others_come_from_regular_files() {
        let scratch = tempfile::tempdir().unwrap();
        let error = read_lists(&scratch.path().to_owned()).unwrap_err();
        assert!(error.to_string().contains("again and again"));
    }
}
