//! Moving a directory's records into a shared store.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Bar};
use weftls_pki::Reason;
use weftls_pki::file::Existing;

use super::site::*;
use super::*;

fn migrate(site: &Site) {
    CaDirectory::migrate(site.path("ca"), site.options()).unwrap();
}

/// As when a copy of the directory has gone on working by itself.
fn detach(site: &Site) -> CaDirectory {
    fs::remove_file(site.path("ca/moved")).unwrap();
    site.in_files()
}

#[test]
fn a_move_takes_the_time_served_the_grace_and_revocations_that_no_list_has() {
    let site = Site::new();
    let (files, hour) = (site.in_files(), Duration::from_secs(3600));
    let stolen = site.issue(&files, "stolen");
    revoke(&files, &stolen, Reason::KeyCompromise);
    fs::remove_file(site.path("ca/ca.crl")).unwrap();
    files.heartbeat(Some(hour), hour).unwrap();
    files.keep_for(72 * hour).unwrap();

    migrate(&site);
    assert!(site.is_listed(&stolen));
    assert_eq!(site.ca().heartbeat(None, hour).unwrap(), hour);
    assert_eq!(site.get("grace"), "259200\n");
}

#[test]
fn a_second_move_undoes_nothing_in_the_store() {
    let site = Site::new();
    let (token, hour) = (Applicant::Token([1; 32]), Duration::from_secs(3600));
    let add_token = |ca: &CaDirectory, id| {
        (ca.add_token(&[id; 32], &quick("web"), hour, 1, Duration::ZERO)).unwrap();
    };
    add_token(&site.in_files(), 1);
    migrate(&site);
    site.ask(&token, &key()).unwrap();
    site.put("version", "weftls-ca 1\n");

    add_token(&detach(&site), 2);
    migrate(&site);
    refused(site.ask(&token, &key()), &["spent"]);
    site.ask(&Applicant::Token([2; 32]), &key()).unwrap();
    assert!(!site.ca().is_upgraded().unwrap());
}

#[test]
fn a_bar_or_a_revoked_key_that_the_store_lacks_keeps_a_directory_out() {
    let expired = |site: &Site, ca: &CaDirectory| {
        let request = quick("old").valid_between(from_now(-3 * DAY), from_now(-2 * DAY));
        (ca.issue(&request, site.path("old"), Existing::Replace)).unwrap()
    };
    let site = Site::new();
    let old = expired(&site, &site.in_files());
    let superseded = site.issue(&site.in_files(), "superseded");
    revoke(&site.in_files(), &superseded, Reason::Superseded);
    migrate(&site);
    expired(&site, &detach(&site));
    site.open("ca").unwrap();

    detach(&site).bar(&Bar::Name("web".into())).unwrap();
    refused(site.open("ca"), &["the store lacks"]);
    migrate(&site);

    // Only the entry that pruning leaves for the key is news.
    revoke(&site.ca(), &old, Reason::KeyCompromise);
    let files = detach(&site);
    revoke(&files, &old, Reason::KeyCompromise);
    files.prune(None, true).unwrap();
    refused(site.open("ca"), &["the store lacks"]);
}
