//! Tokens that let their own hosts renew after expiry.

use weftls_ca::directory::MAX_TOKEN_GRACE;
use weftls_pki::{Certificate, Reason};

use super::site::*;
use super::*;

const WEEK: Duration = Duration::from_secs(7 * DAY as u64);

fn serving() -> (Site, Certificate) {
    let site = Site::new();
    site.serve(0);
    let gateway = site.join_with_grace("gateway", WEEK).unwrap();
    (site, gateway)
}

#[test]
fn the_grace_holds_for_each_renewal_of_its_own_hosts_alone() {
    let (site, mut gateway) = serving();
    let other = site.join_as("gateway").unwrap();
    site.serve(25);
    refused(site.renew(&other), &["too long ago"]);
    for _ in 0..2 {
        site.serve(6 * 24);
        site.ca().prune_enrolled().unwrap();
        site.ca().prune(Some(Duration::ZERO), true).unwrap();
        gateway = site.renew(&gateway).unwrap();
    }
    site.serve(8 * 24 + 1);
    refused(site.renew(&gateway), &["too long ago"]);
    site.serve(24);
    site.ca().prune_enrolled().unwrap();
    assert_eq!(site.ca().records().unwrap().count(), 0);
}

#[test]
fn the_grace_helps_no_revoked_key() {
    for reason in [Reason::KeyCompromise, Reason::Superseded] {
        let (site, gateway) = serving();
        revoke(&site.ca(), &gateway, reason);
        site.serve(7 * 24);
        site.ca().prune_enrolled().unwrap();
        site.ca().prune(None, false).unwrap();
        assert!(site.is_listed(&gateway));
        refused(site.renew(&gateway), &["revoked"]);
    }
}

#[test]
fn the_grace_survives_a_restore_from_before_its_token() {
    let site = Site::new();
    site.serve(0);
    let backup = site.backup();
    let gateway = site.join_with_grace("gateway", WEEK).unwrap();
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();

    // A certificate that expires later is pruned while the gateway is off.
    site.serve(1);
    site.join();
    site.serve(4 * 24);
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 1);
    let renewed = site.renew(&gateway).unwrap();
    site.serve(4 * 24);
    site.renew(&renewed).unwrap();
}

#[test]
fn the_grace_has_a_cap_and_needs_the_second_format() {
    let site = Site::new();
    let too_long = MAX_TOKEN_GRACE + Duration::from_secs(1);
    refused(site.join_with_grace("a", too_long), &["at most 30 days"]);
    site.put("version", "weftls-ca 1\n");
    refused(site.join_with_grace("a", WEEK), &["weftls ca upgrade"]);
    assert!(site.ca().tokens().unwrap().is_empty());
    site.ca().upgrade().unwrap();
    site.join_with_grace("a", MAX_TOKEN_GRACE).unwrap();
    assert_eq!(site.ca().tokens().unwrap()[0].grace, MAX_TOKEN_GRACE);
}

#[test]
fn a_grace_that_ends_in_an_outage_is_excused() {
    let (site, gateway) = serving();
    site.serve(7 * 24);
    site.outage(2 * DAY);
    site.serve(0);
    site.renew(&gateway).unwrap();
}
