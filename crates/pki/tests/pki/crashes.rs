//! A crash after each single write of the operations that make several.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use weftls_pki::directory::{
    Applicant, Bar, Change, Lock, Options, Refusal, Selection, Session, Store, Terms,
};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{CaDirectory, Certificate, Error, ErrorKind, PrivateKey, Reason};

use super::*;

/// Keeps each change by itself, as the directory does, and can die between two.
#[derive(Debug, Default)]
struct Fragile(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    entries: BTreeMap<(String, String), Vec<u8>>,
    writes_left: Option<usize>,
    has_crashed: bool,
}

impl Store for Fragile {
    fn begin(&self, _: &str, _: Lock) -> Result<Box<dyn Session + '_>, Error> {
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

struct Site {
    scratch: tempfile::TempDir,
    store: Arc<Fragile>,
}

impl Site {
    fn ca(&self) -> CaDirectory {
        let mut options = Options::default();
        options.store = Some(self.store.clone());
        CaDirectory::open_with(self.scratch.path().join("ca"), options).unwrap()
    }

    fn ask(&self, applicant: &Applicant, key: &PrivateKey) -> Result<Certificate, Refusal> {
        let request = online::nameless_request(key).unwrap();
        let mut terms = Terms::default();
        terms.renew_unenrolled = true;
        let enrolled = self.ca().enrol(applicant, &request, &terms, |_| true)?;
        Ok(enrolled.certificate)
    }

    fn join(&self) -> Certificate {
        let applicant = Applicant::Vouched(Request::new("web"));
        self.ask(&applicant, &key()).unwrap()
    }

    fn renew(&self, old: &Certificate) -> Result<Certificate, Refusal> {
        self.ask(&Applicant::Holder(old.clone()), &key())
    }

    fn is_listed(&self, certificate: &Certificate) -> bool {
        (self.ca().published().unwrap().revoked).contains(&certificate.serial())
    }
}

fn key() -> PrivateKey {
    PrivateKey::generate(Algorithm::Ed25519).unwrap()
}

fn quick(name: &str) -> Request {
    Request::new(name).algorithm(Algorithm::Ed25519)
}

/// Runs `operation` on a new CA with a crash after no write, after one, and so on to its end.
fn at_each_write<T>(
    prepare: impl Fn(&Site) -> T,
    operation: impl Fn(&Site, &T),
    check: impl Fn(&Site, T),
) {
    for writes in 0.. {
        let (scratch, store) = (tempfile::tempdir().unwrap(), Arc::default());
        CaDirectory::create(scratch.path().join("ca"), &quick("root")).unwrap();
        let site = Site { scratch, store };
        let prepared = prepare(&site);
        site.ca().refresh_crl(None).unwrap();
        site.store.0.lock().unwrap().writes_left = Some(writes);
        operation(&site, &prepared);
        site.store.0.lock().unwrap().writes_left = None;
        check(&site, prepared);
        if !site.store.0.lock().unwrap().has_crashed {
            return assert!(writes >= 3, "only {writes} writes");
        }
    }
}

#[test]
fn a_token_buys_one_certificate_and_its_key_gets_it() {
    let token = Applicant::Token([7; 32]);
    at_each_write(
        |site| {
            let hour = Duration::from_secs(3600);
            (site.ca().add_token(&[7; 32], &quick("web"), hour, 1)).unwrap();
            key()
        },
        |site, own| drop(site.ask(&token, own)),
        |site, own| {
            let is_spent = site.ca().tokens().unwrap()[0].used == 1;
            assert!(is_spent || site.ca().records().unwrap().count() == 0);
            if is_spent {
                refused(site.ask(&token, &key()), &["spent"]);
            }
            let certificate = site.ask(&token, &own).unwrap();
            assert_eq!(site.ask(&token, &own).unwrap(), certificate);
            assert_eq!(site.ca().records().unwrap().count(), 1);
            site.renew(&certificate).unwrap();
        },
    );
}

#[test]
fn a_revocation_is_whole_or_absent() {
    at_each_write(
        |site| {
            let first = site.join();
            [site.renew(&first).unwrap(), first]
        },
        |site, line| drop(site.ca().revoke(&line[..1], Reason::KeyCompromise)),
        |site, line| {
            let is_listed = site.is_listed(&line[0]);
            for record in site.ca().records().unwrap().map(Result::unwrap) {
                assert_eq!(record.revoked_at().is_some(), is_listed);
                assert_eq!(site.is_listed(record.certificate()), is_listed);
            }
            assert_eq!(site.renew(&line[1]).is_err(), is_listed);
        },
    );
}

#[test]
fn a_name_is_barred_before_its_certificates_are_listed() {
    let web = Selection::Named(Bar::Name("web".into()));
    at_each_write(
        Site::join,
        |site, _| drop(site.ca().revoke_selected(&web, Reason::Unspecified)),
        |site, leaf| assert!(!site.is_listed(&leaf) || site.ca().bars().unwrap().len() == 1),
    );
}

#[test]
fn pruning_brings_no_revoked_key_back() {
    at_each_write(
        |site| {
            let out = site.scratch.path().join("old");
            let request = quick("old").valid_between(from_now(-2 * DAY), from_now(-DAY));
            // A CA cannot issue for a time before its own start.
            let root = quick("root").valid_between(from_now(-3 * DAY), from_now(DAY));
            let path = site.scratch.path().join("ca");
            std::fs::remove_dir_all(&path).unwrap();
            CaDirectory::create(path, &root).unwrap();
            let existing = weftls_pki::file::Existing::Refuse;
            let old = site.ca().issue(&request, &out, existing).unwrap();
            site.ca().revoke(&[old], Reason::KeyCompromise).unwrap();
            PrivateKey::from_file(out.join("tls.key")).unwrap()
        },
        |site, _| drop(site.ca().prune(None)),
        |site, stolen| {
            let applicant = Applicant::Vouched(Request::new("other"));
            refused(site.ask(&applicant, &stolen), &["make a new key"]);
            site.ca().prune(None).unwrap();
            assert_eq!(site.ca().records().unwrap().count(), 0);
            refused(site.ask(&applicant, &stolen), &["make a new key"]);
        },
    );
}

#[test]
fn a_rotation_that_is_cut_short_can_be_run_again() {
    let rotate =
        |site: &Site| (site.ca()).rotate(&site.scratch.path().join("next"), Duration::ZERO);
    at_each_write(
        |site| {
            let next = site.scratch.path().join("next");
            site.ca().intermediate(&quick("next"), next).unwrap();
            (site.join(), site.join())
        },
        |site, _| drop(rotate(site)),
        |site, (kept, stolen)| {
            site.renew(&kept).unwrap();
            let stolen = [stolen];
            site.ca().revoke(&stolen, Reason::Unspecified).unwrap();
            rotate(site).unwrap();
            assert_eq!(site.renew(&kept).unwrap().issuer(), "CN=next");
            assert!(site.is_listed(&stolen[0]));

            let (ca, lifetime) = (site.ca(), Duration::from_secs(60));
            let published = ca.published().unwrap();
            assert_eq!(published.lists.len(), 2);
            let service = ca.service_identity(&quick("ca"), lifetime).unwrap();
            let old_pin = online::key_hash(ca.root());
            let check =
                |links: &Bundle| links.check_service(service.leaf(), ca.chain(), Some(&old_pin));
            check(&published.history).unwrap();
            refused(check(&Bundle::default()), &["not our issuing CA"]);
        },
    );
}
