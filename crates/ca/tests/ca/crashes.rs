//! A crash after each single write of the operations that make several.

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Bar, Selection};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{PrivateKey, Reason};

use super::site::*;
use super::*;

/// Runs `operation` on a new CA with a crash after no write, after one, and so on to its end.
fn at_each_write<T>(
    prepare: impl Fn(&Site) -> T,
    operation: impl Fn(&Site, &T),
    check: impl Fn(&Site, T),
) {
    for writes in 0.. {
        let site = Site::new();
        let prepared = prepare(&site);
        site.ca().refresh_crl(None).unwrap();
        let has_crashed = site.crashes_after(writes, || operation(&site, &prepared));
        check(&site, prepared);
        if !has_crashed {
            return assert!(writes >= 2, "only {writes} writes");
        }
    }
}

#[test]
fn a_token_buys_one_certificate_and_its_key_gets_it() {
    let token = Applicant::Token([7; 32]);
    at_each_write(
        |site| {
            let hour = Duration::from_secs(3600);
            (site
                .ca()
                .add_token(&[7; 32], &quick("web"), hour, 1, Duration::ZERO))
            .unwrap();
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
            let out = site.path("old");
            let request = quick("old").valid_between(from_now(-2 * DAY), from_now(-DAY));
            let existing = weftls_pki::file::Existing::Refuse;
            let old = site.ca().issue(&request, &out, existing).unwrap();
            site.ca().revoke(&[old], Reason::KeyCompromise).unwrap();
            PrivateKey::from_file(out.join("tls.key")).unwrap()
        },
        |site, _| drop(site.ca().prune(None, false)),
        |site, stolen| {
            let applicant = Applicant::vouched(Request::new("other"));
            refused(site.ask(&applicant, &stolen), &["make a new key"]);
            site.ca().prune(None, false).unwrap();
            assert_eq!(site.ca().records().unwrap().count(), 0);
            refused(site.ask(&applicant, &stolen), &["make a new key"]);
        },
    );
}

#[test]
fn a_rotation_that_is_cut_short_can_be_run_again() {
    let rotate = |site: &Site| (site.ca()).rotate(&site.path("next"), Duration::ZERO);
    at_each_write(
        |site| {
            let next = site.path("next");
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

#[test]
fn a_move_to_a_store_that_is_cut_short_loses_nothing() {
    for writes in 0.. {
        let site = Site::new();
        let (files, barred) = (site.in_files(), Bar::Name("barred".into()));
        let [kept, stolen] = ["kept", "stolen"].map(|name| site.issue(&files, name));
        revoke(&files, &stolen, Reason::KeyCompromise);
        files.bar(&barred).unwrap();
        // Now only the list knows of it, as with another tool's.
        std::fs::remove_file(site.path("ca/revocations")).unwrap();
        refused(site.open("ca"), &["ca migrate"]);

        let migrate = || CaDirectory::migrate(site.path("ca"), site.options());
        let has_crashed = site.crashes_after(writes, || drop(migrate()));
        refused(files.refresh_crl(None), &["--store"]);
        if site.open("ca").is_err() {
            assert_eq!(migrate().unwrap(), 2);
        }
        refused(migrate(), &["already has"]);
        assert!(site.is_listed(&stolen));
        assert_eq!(site.ca().bars().unwrap(), [barred]);
        refused(site.renew(&stolen), &["revoked"]);
        site.renew(&kept).unwrap();
        if !has_crashed {
            return assert!(writes >= 3, "only {writes} writes");
        }
    }
}
