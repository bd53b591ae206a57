//! What a list says beyond serial numbers, and when it may replace another.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Bar, Selection};
use weftls_pki::Reason;

use super::site::*;
use super::*;

fn web() -> Bar {
    Bar::Name("web".into())
}

#[test]
fn a_list_that_lacks_only_a_bar_or_a_lift_supersedes_none_that_has_it() {
    let site = Site::new();
    let ca = site.ca();
    for change in [CaDirectory::bar, CaDirectory::lift] {
        let backup = site.backup();
        change(&ca, &web()).unwrap();
        let (held, changed) = (site.list(), site.backup());
        site.restore(&backup);
        site.step_clock(HOUR);
        ca.refresh_crl(None).unwrap();
        assert!(site.list().number() > held.number() && !site.list().supersedes(&held));
        site.restore(&changed);
    }
    refused(ca.lift(&web()), &["is not barred"]);
}

#[test]
fn revoking_a_name_bars_it_unless_its_certificates_are_only_superseded() {
    for reason in [Reason::Superseded, Reason::KeyCompromise] {
        let site = Site::new();
        let old = site.join_as("web").unwrap();
        let named = Selection::Named(web());
        site.ca().revoke_selected(&named, reason).unwrap();
        assert!(site.is_listed(&old));
        assert_eq!(site.ca().lift(&web()).is_ok(), reason != Reason::Superseded);
    }
}

#[test]
fn the_ledger_outlasts_the_loss_of_the_list_or_of_the_record() {
    for lost in ["ca/ca.crl", "ca/revocations"] {
        let site = Site::new();
        let ca = site.in_files();
        let before = fs::read(site.path("ca/ca.crl")).unwrap();
        ca.bar(&web()).unwrap();
        let ledger = || ca.published().unwrap().lists[0].contents().ledger.clone();
        let held = ledger();
        fs::remove_file(site.path(lost)).unwrap();
        ca.refresh_crl(None).unwrap();
        assert_eq!(ledger(), held, "{lost}");

        site.write("ca/ca.crl", before);
        assert!(ca.published().unwrap().needs_signing(ca.now()));
    }
}

#[test]
fn a_revoked_name_takes_neither_the_service_nor_a_later_ca_with_it() {
    let site = Site::new();
    let (leaf, ca) = (site.join(), site.ca());
    (ca.revoke_selected(&Selection::Named(web()), Reason::Unspecified)).unwrap();
    let hour = Duration::from_secs(3600);
    let service = ca.service_identity(&quick("web"), hour).unwrap();
    let below = ca.intermediate(&quick("web"), site.path("below")).unwrap();

    let ledger = site.list().contents().ledger.clone().unwrap();
    let causes = [&leaf, service.leaf(), below.certificate()].map(|it| ledger.cause(it));
    assert_eq!(causes, [Some("name"), None, None]);
}

#[test]
fn a_revocation_keeps_its_first_date_and_reason() {
    let site = Site::new();
    let leaf = site.join();
    let entry = |reason| {
        revoke(&site.ca(), &leaf, reason);
        let entry = site.list().contents().revoked[leaf.serial_bytes()];
        (entry.time, entry.reason_name())
    };
    let before = site.now();
    let first = entry(Reason::KeyCompromise);
    assert!((before..=site.now()).contains(&first.0));
    site.step_clock(HOUR);
    assert_eq!(entry(Reason::CessationOfOperation), first);
}
