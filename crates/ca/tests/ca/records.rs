//! What a CA's records forbid, and that none is forgotten too early.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Bar, Selection, Terms};
use weftls_pki::file::Existing;
use weftls_pki::{Certificate, PrivateKey, Reason, online};

use super::site::*;
use super::*;

/// Issued to the folder `name`, and expired two days ago.
fn expired(site: &Site, name: &str) -> Certificate {
    let request = quick(name).valid_between(from_now(-3 * DAY), from_now(-2 * DAY));
    site.ca()
        .issue(&request, site.path(name), Existing::Refuse)
        .unwrap()
}

#[test]
fn a_superseded_certificate_renews_neither_in_a_file_nor_online() {
    let site = Site::new();
    let old = site.issue(&site.ca(), "web");
    revoke(&site.ca(), &old, Reason::Superseded);
    refused(
        site.ca().renew(site.path("web/tls.crt"), None),
        &["was revoked"],
    );
    refused(site.renew(&old), &["has been revoked"]);

    let key = PrivateKey::from_file(site.path("web/tls.key")).unwrap();
    let applicant = Applicant::vouched(quick("web"));
    revoke(&site.ca(), &old, Reason::KeyCompromise);
    revoke(&site.ca(), &old, Reason::Superseded);
    refused(site.ask(&applicant, &key), &["make a new key"]);
}

#[test]
fn a_revocation_covers_a_renewal_that_was_just_ahead_of_it() {
    let site = Site::new();
    let (ca, old) = (site.ca(), site.join());
    let new = site.renew(&old).unwrap();
    site.delay_record(&new);
    revoke(&ca, &old, Reason::KeyCompromise);
    let copy = fs::read(site.path("ca/ca.crl")).unwrap();
    assert!(site.is_listed(&new));
    assert_eq!(copy, ca.published().unwrap().lists[0].to_pem().as_bytes());
}

/// Renewals wait while a revocation writes.
#[test]
fn a_revocation_takes_three_writes_however_much_it_covers() {
    let site = Site::new();
    let joined = [(); 20].map(|()| site.join_as("web").unwrap());
    let web = Selection::Named(Bar::Name("web".into()));
    let revoke = || drop(site.ca().revoke_selected(&web, Reason::KeyCompromise));
    assert!(!site.crashes_after(3, revoke));
    assert!(joined.iter().all(|leaf| site.is_listed(leaf)));
}

#[test]
fn a_certificate_with_no_record_takes_its_key_down_too() {
    let site = Site::new();
    let ca = site.in_files();
    let old = site.issue(&ca, "web");
    let new = ca.renew(site.path("web/tls.crt"), None).unwrap();
    fs::remove_file(site.path(&format!("ca/issued/{}.crt", old.serial()))).unwrap();
    let covered = ca.revoke(std::slice::from_ref(&old), Reason::KeyCompromise);
    assert_eq!(covered.unwrap(), [old, new]);
    assert_eq!(ca.records().unwrap().count(), 2);
}

/// No list names it, because it had expired by then.
#[test]
fn an_expired_certificate_for_a_revoked_key_gets_no_grace() {
    let site = Site::new();
    let (ca, old) = (site.ca(), expired(&site, "web"));
    let new = ca.renew(site.path("web/tls.crt"), None).unwrap();
    revoke(&ca, &new, Reason::KeyCompromise);
    assert!(!site.is_listed(&old));
    let mut terms = Terms::default();
    (terms.grace, terms.renew_unenrolled) = (Duration::MAX, true);
    let request = online::nameless_request(&key()).unwrap();
    let renewed = ca.enrol(&Applicant::Holder(old), &request, &terms, |_| true);
    refused(renewed, &["make a new key"]);
}

#[test]
fn a_renamed_record_is_revoked_with_its_key() {
    let site = Site::new();
    let ca = site.in_files();
    let old = site.issue(&ca, "web");
    let record = site.path(&format!("ca/issued/{}.crt", old.serial()));
    fs::rename(record, site.path("ca/issued/web.crt")).unwrap();
    (ca.revoke_selected(&Selection::Serial(old.serial()), Reason::KeyCompromise)).unwrap();
    refused(
        ca.renew(site.path("web/tls.crt"), None),
        &["make a new key"],
    );
}

/// Hosts take a list only if its number is higher, and two may be signed in one second.
#[test]
fn each_list_has_a_higher_number_than_the_last() {
    let site = Site::new();
    let ca = site.ca();
    let numbers = [(); 3].map(|()| {
        ca.refresh_crl(None).unwrap();
        ca.published().unwrap().lists[0].number().0.unwrap()
    });
    assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
}

#[test]
fn pruning_spares_what_was_issued_to_files_or_may_still_renew() {
    let site = Site::new();
    let (ca, old) = (site.ca(), expired(&site, "web"));
    revoke(&ca, &old, Reason::Unspecified);
    assert_eq!(ca.prune_enrolled().unwrap().records, 0);
    for days in [3, 1] {
        ca.keep_for(Duration::from_secs(days * DAY as u64)).unwrap();
        assert_eq!(ca.prune(None, false).unwrap().records, 0);
    }
    assert!(site.is_listed(&old));
    assert_eq!(ca.prune(Some(Duration::ZERO), false).unwrap().records, 1);
    ca.refresh_crl(None).unwrap();
    assert!(!site.is_listed(&old));
}

#[test]
fn a_list_from_before_a_revocation_is_due_at_once() {
    let site = Site::new();
    let (ca, list) = (site.in_files(), fs::read(site.path("ca/ca.crl")).unwrap());
    revoke(&ca, &site.issue(&ca, "web"), Reason::Unspecified);
    assert!(!ca.published().unwrap().needs_signing(ca.now()));
    site.write("ca/ca.crl", list);
    assert!(ca.published().unwrap().needs_signing(ca.now()));
}

#[cfg(unix)]
#[test]
fn a_folder_that_cannot_be_read_does_not_count_as_empty() {
    let site = Site::new();
    let ca = site.in_files();
    site.issue(&ca, "web");
    site.write("ca/revoked-keys", "");
    refused(ca.renew(site.path("web/tls.crt"), None), &["revoked-keys"]);
    site.write("ca/revoked", "");
    refused(ca.refresh_crl(None), &["cannot read", "revoked"]);
}

#[test]
fn a_store_is_not_used_with_a_directory_that_knows_more() {
    let site = Site::new();
    let leaf = site.issue(&site.in_files(), "web");
    CaDirectory::migrate(site.path("ca"), site.options()).unwrap();
    let elsewhere = Site::new().options();
    refused(
        CaDirectory::open_with(site.path("ca"), elsewhere.clone()),
        &["not to this one"],
    );
    refused(
        CaDirectory::migrate(site.path("ca"), elsewhere),
        &["not to this one"],
    );

    // As when a copy of the directory has gone on working by itself.
    let work_alone = |work: &dyn Fn(&CaDirectory)| {
        fs::remove_file(site.path("ca/moved")).unwrap();
        work(&site.in_files());
        site.open("ca")
    };
    work_alone(&|_| ()).unwrap();
    let works: [&dyn Fn(&CaDirectory); 3] = [
        &|ca| drop(site.issue(ca, "db")),
        &|ca| revoke(ca, &leaf, Reason::Superseded),
        &|ca| revoke(ca, &leaf, Reason::KeyCompromise),
    ];
    for work in works {
        refused(work_alone(work), &["the store lacks"]);
        CaDirectory::migrate(site.path("ca"), site.options()).unwrap();
    }
    assert!(site.is_listed(&leaf));
}
