//! What a rotation refuses, and what a replica that has missed one may still do.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::Selection;
use weftls_pki::{Certificate, Error, Reason};

use super::handmade::*;
use super::site::*;
use super::*;

fn rotate(site: &Site, ca: &CaDirectory, to: &str) -> Result<Certificate, Error> {
    ca.rotate(&site.path(to), Duration::ZERO)
}

/// A folder with only the present key and certificate of the CA.
fn copy_ca(site: &Site, to: &str) {
    fs::create_dir(site.path(to)).unwrap();
    for name in ["ca.key", "ca.crt"] {
        fs::copy(site.path("ca").join(name), site.path(to).join(name)).unwrap();
    }
}

#[test]
fn a_replica_that_missed_a_rotation_drops_no_list_and_undoes_nothing() {
    let site = Site::new();
    let stale = site.ca();
    copy_ca(&site, "replica");
    let replica = site.open("replica").unwrap();
    for name in ["next", "other"] {
        stale.intermediate(&quick(name), site.path(name)).unwrap();
    }
    rotate(&site, &stale, "next").unwrap();

    replica.refresh_crl(None).unwrap();
    assert_eq!(replica.published().unwrap().lists.len(), 2);
    refused(rotate(&site, &stale, "other"), &["just changed"]);
    refused(rotate(&site, &replica, "other"), &["another rotation"]);
    refused(replica.retire(true), &["its own key has been replaced"]);
    refused(
        rotate(&site, &site.ca(), "replica"),
        &["an earlier rotation"],
    );

    site.ca().retire(true).unwrap();
    assert!(replica.published().unwrap().is_retired);
    refused(replica.refresh_crl(None), &["has been retired"]);
    assert_eq!(site.ca().published().unwrap().lists.len(), 1);
}

#[test]
fn a_successor_brings_no_records_and_the_old_root_is_not_renewed() {
    let site = Site::new();
    let ca = site.in_files();
    ca.renew(site.path("ca/ca.crt"), None).unwrap();
    copy_ca(&site, "old");
    let ca = site.in_files();
    let [used, _] =
        ["used", "next"].map(|name| ca.intermediate(&quick(name), site.path(name)).unwrap());
    let leaf = site.issue(&used, "web");
    refused(rotate(&site, &ca, "used"), &["records of its own"]);
    revoke(&used, &leaf, Reason::Unspecified);
    fs::remove_dir_all(site.path("used/issued")).unwrap();
    refused(rotate(&site, &ca, "used"), &["records of its own"]);

    rotate(&site, &ca, "next").unwrap();
    let renewed = site.in_files().renew(site.path("old/ca.crt"), None);
    refused(renewed, &["has been replaced"]);
}

#[test]
fn only_a_real_new_root_is_linked_and_only_an_announced_one_is_used() {
    let site = Site::new();
    let ca = site.ca();
    let link = |to: &str| ca.link(&site.path(to), &site.path("link.crt"));
    let root = Party::root("new", &[handmade::ca(None)]);
    for party in [
        root.forged(),
        root.issue("middle", &[handmade::ca(None)]),
        Party::root("leaf", &[only_for(CLIENTS)]),
    ] {
        site.write("given.crt", party.pem());
        refused(link("given.crt"), &["no new root"]);
    }
    refused(link("ca/ca.crt"), &["no new root"]);

    for folder in ["announced", "namesake"] {
        CaDirectory::create(site.path(folder), &quick("new")).unwrap();
    }
    link("announced/ca.crt").unwrap();
    ca.announce(&site.path("link.crt")).unwrap();
    refused(rotate(&site, &ca, "namesake"), &["does not know the root"]);
    rotate(&site, &ca, "announced").unwrap();

    // A root that was once announced is not served after its retirement.
    let last = CaDirectory::create(site.path("last"), &quick("last")).unwrap();
    let (ca, link) = (site.ca(), site.path("second-link.crt"));
    ca.link(&site.path("last/ca.crt"), &link).unwrap();
    ca.announce(&link).unwrap();
    site.join();
    rotate(&site, &ca, "last").unwrap();
    refused(site.ca().retire(false), &["are valid until"]);
    site.ca().retire(true).unwrap();
    assert_eq!(site.ca().published().unwrap().current.roots(), last.chain());
}

#[test]
fn a_root_is_not_served_once_it_has_expired() {
    let site = Site::new();
    let ca = site.in_files();
    let new = Party::root("new", &[handmade::ca(None)]);
    let link = site.path("link.crt");
    ca.link(&site.write("new.crt", new.pem()), &link).unwrap();
    let announced = ca.announce(&link).unwrap();
    assert!(ca.published().unwrap().current.roots().contains(&announced));

    // The record is aged, so that the test need not wait.
    let expired = Certificate::from_der(&new.expired(&new).der).unwrap();
    for entry in fs::read_dir(site.path("ca/roots")).unwrap() {
        let path = entry.unwrap().path();
        let record = fs::read_to_string(&path).unwrap();
        fs::write(path, record.replace(&announced.to_pem(), &expired.to_pem())).unwrap();
    }
    let published = ca.published().unwrap();
    assert_eq!(published.current.roots(), ca.chain());
    assert!(published.history.certificates().contains(&expired));
}

#[test]
fn retiring_deletes_the_old_key() {
    let site = Site::new();
    let (ca, leaf) = (site.ca(), site.issue(&site.ca(), "web"));
    let old_key = fs::read(site.path("ca/ca.key")).unwrap();
    let is_kept = || {
        let mut files = fs::read_dir(site.path("ca/keys")).unwrap();
        files.any(|file| fs::read(file.unwrap().path()).unwrap() == old_key)
    };
    let (next, link) = (site.path("next"), site.path("link.crt"));
    CaDirectory::create(&next, &quick("next")).unwrap();
    ca.link(&next.join("ca.crt"), &link).unwrap();
    ca.announce(&link).unwrap();
    rotate(&site, &ca, "next").unwrap();
    assert!(is_kept());

    site.step_clock(2 * DAY);
    site.ca().retire(false).unwrap();
    assert!(!is_kept());

    // Its root has gone with it, so peers refuse its leaves without a list.
    revoke(&site.ca(), &leaf, Reason::Unspecified);
    let ca = site.ca();
    assert!(ca.records().unwrap().all(|it| !it.unwrap().is_unlisted()));
}

#[test]
fn a_revocation_that_no_list_can_carry_says_so() {
    let site = Site::new();
    let (ca, leaf) = (site.ca(), site.join());
    ca.intermediate(&quick("next"), site.path("next")).unwrap();
    rotate(&site, &ca, "next").unwrap();
    let (ca, newer) = (site.ca(), site.join());
    ca.retire(true).unwrap();
    revoke(&ca, &newer, Reason::Unspecified);

    let selection = Selection::Serial(leaf.serial());
    let revoke = || ca.revoke_selected(&selection, Reason::Unspecified);
    refused(revoke(), &["peers still admit", "CN=root"]);
    for record in ca.records().unwrap().map(Result::unwrap) {
        assert_eq!(record.is_unlisted(), *record.certificate() == leaf);
    }
    site.step_clock(2 * DAY);
    revoke().unwrap();
}

#[test]
fn a_new_root_waits_out_its_notice_which_a_second_announcement_does_not_restart() {
    let site = Site::new();
    let (ca, next, link) = (site.ca(), site.path("next"), site.path("link.crt"));
    CaDirectory::create(&next, &quick("next")).unwrap();
    ca.link(&next.join("ca.crt"), &link).unwrap();
    let before = ca.published().unwrap();
    let root = ca.announce(&link).unwrap();
    assert!(!ca.is_current(&before).unwrap());
    let served = ca.published().unwrap().current;
    assert!(served.vouched_roots(ca.chain()).contains(&root));

    let notice = Duration::from_secs(2 * HOUR as u64);
    site.step_clock(HOUR);
    refused(ca.rotate(&next, notice), &["may not have reached everyone"]);
    site.step_clock(HOUR);
    ca.announce(&link).unwrap();
    ca.rotate(&next, notice).unwrap();
}

#[test]
fn what_is_served_is_read_again_when_a_certificate_in_it_expires() {
    let site = Site::new();
    let (ca, next, link) = (site.ca(), site.path("next"), site.path("link.crt"));
    let brief = quick("next").valid_for(Duration::from_secs(DAY as u64));
    CaDirectory::create(&next, &brief).unwrap();
    ca.link(&next.join("ca.crt"), &link).unwrap();
    ca.announce(&link).unwrap();
    for step in [2 * DAY, -2 * DAY] {
        let published = ca.published().unwrap();
        assert!(ca.is_current(&published).unwrap());
        site.step_clock(step);
        assert!(!ca.is_current(&published).unwrap());
    }
}
