//! Files of each stored format. Every later release must still open them.

use std::fs;
use std::path::Path;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Bar, Clock, Options, Terms};
use weftls_pki::file::Existing;
use weftls_pki::{Certificate, online};

use super::*;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

fn fixtures() -> tempfile::TempDir {
    let scratch = tempfile::tempdir().unwrap();
    copy(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"),
        scratch.path(),
    );
    scratch
}

#[test]
fn a_version_1_directory_opens_with_its_records() {
    let scratch = fixtures();
    let path = scratch.path().join("ca-v1");
    let ca = CaDirectory::open(&path).unwrap();
    let mut records: Vec<_> = ca.records().unwrap().map(Result::unwrap).collect();
    records.sort_by_key(|record| record.certificate().subject());
    let [kept, stolen] = &records[..] else {
        panic!("{records:?}");
    };
    assert_eq!(kept.certificate().subject(), "CN=kept");
    assert!(kept.revoked_at().is_none() && stolen.revoked_at().is_some());

    let new = ca
        .issue(
            &Request::new("new"),
            scratch.path().join("new"),
            Existing::Refuse,
        )
        .unwrap();
    let check_all = || {
        let trust = Trust::from_file(path.join("ca.crt")).unwrap();
        let trust = trust.with_crl_file(path.join("ca.crl")).unwrap();
        let check = |leaf: &Certificate| {
            trust.verify(leaf.der(), &[], Usage::Server, UnixTime::now(), |_| true)
        };
        check(&new).unwrap();
        check(kept.certificate()).unwrap();
        refused(check(stolen.certificate()), &["revoked"]);
    };
    check_all();
    fs::remove_file(path.join("ca.crl")).unwrap();
    ca.refresh_crl(None).unwrap();
    check_all();
    assert_eq!(
        fs::read_to_string(path.join("version")).unwrap(),
        "weftls-ca 2\n"
    );
}

/// This CA was restored from a backup, so it has no record of the certificates in `ca-v2-hosts`,
/// except that of `rejoined`. Then two hosts were revoked, and `weftls ca recover` was run.
#[test]
fn a_version_2_directory_opens_with_its_ledger_and_its_recovery() {
    let (scratch, now) = (fixtures(), unix(1_798_777_300));
    let path = scratch.path().join("ca-v2");
    let mut options = Options::default();
    options.clock = Clock::new(move || now);
    let ca = CaDirectory::open_with(&path, options).unwrap();
    assert_eq!(ca.bars().unwrap(), [Bar::Name("barred".into())]);
    assert_eq!(ca.tokens().unwrap().len(), 4);

    let check_all = || {
        let trust = Trust::from_file(path.join("ca.crt")).unwrap();
        let trust = trust.with_crl_file(path.join("ca.crl")).unwrap();
        for (name, is_good) in [
            ("kept", true),
            ("rejoined", true),
            ("by-name", false),
            ("by-serial", false),
        ] {
            let file = scratch.path().join(format!("ca-v2-hosts/{name}.crt"));
            let leaf = Certificate::chain_from_file(file).unwrap().swap_remove(0);
            let admitted = trust.verify(leaf.der(), &[], Usage::Client, now, |_| true);
            let request = online::nameless_request(&site::key()).unwrap();
            let renewed = ca.enrol(
                &Applicant::Holder(leaf),
                &request,
                &Terms::default(),
                |_| true,
            );
            assert_eq!([admitted.is_ok(), renewed.is_ok()], [is_good; 2], "{name}");
        }
    };
    check_all();
    fs::remove_file(path.join("ca.crl")).unwrap();
    ca.refresh_crl(None).unwrap();
    check_all();
}
