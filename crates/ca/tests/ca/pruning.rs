//! What pruning has to keep, and what it has to remember of the rest.

use weftls_ca::directory::{Applicant, Bar, Terms};
use weftls_pki::{PrivateKey, Reason};

use super::site::*;
use super::*;

const WEEK: Duration = Duration::from_secs(7 * DAY as u64);

/// The time served before a record was made must not count toward its end.
#[test]
fn a_clock_that_creeps_ahead_deletes_nothing_of_a_ca_that_has_served_for_long() {
    let site = Site::new();
    site.serve(72);
    let backup = site.backup();
    let lost = site.join();
    site.restore(&backup);
    let (ca, day) = (site.ca(), Duration::from_secs(DAY as u64));
    ca.recover(WEEK).unwrap();
    ca.witness(&lost, &Terms::default()).unwrap();

    (ca.add_token(&[1; 32], &quick("web"), day, 2, Duration::ZERO)).unwrap();
    let joined = site.ask(&Applicant::Token([1; 32]), &key()).unwrap();
    site.renew(&joined).unwrap();
    ca.renew(site.write("web.crt", joined.to_pem()), None)
        .unwrap();
    let service = ca.service_identity(&quick("ca"), day).unwrap();
    ca.record_service(service.leaf()).unwrap();

    for _ in 0..6 {
        site.step_clock(10 * HOUR);
        site.serve(1);
    }
    assert_eq!(ca.prune_enrolled().unwrap(), Default::default());
    site.serve(44);
    let pruned = ca.prune_enrolled().unwrap();
    assert_eq!((pruned.records, pruned.tokens), (5, 1));
}

#[test]
fn a_clock_that_is_behind_deletes_no_token_that_it_shows_as_valid() {
    let site = Site::new();
    site.serve(0);
    site.join();
    site.step_clock(-3 * HOUR);
    site.serve(2);
    assert_eq!(site.ca().prune_enrolled().unwrap().tokens, 0);
}

#[test]
fn the_service_prunes_nothing_that_was_issued_to_a_file() {
    let site = Site::new();
    site.issue(&site.ca(), "web");
    site.serve(50);
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 0);
}

#[test]
fn a_long_outage_holds_up_the_pruning_of_older_records_alone_and_for_a_week() {
    let site = Site::new();
    site.serve(0);
    site.join();
    site.outage(DAY);
    site.serve(1);
    site.join();
    site.outage(HOUR);
    site.serve(50);
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 1);
    site.serve(5 * 24);
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 1);
}

/// No service has run, so only the pruning itself can tell.
#[test]
fn what_was_pruned_is_not_adopted_when_the_clock_goes_back() {
    let site = Site::new();
    site.ca().recover(WEEK).unwrap();
    let prune_at = |ahead: i64| {
        site.step_clock(ahead);
        let pruned = site.ca().prune(None, true).unwrap().records;
        site.step_clock(-ahead);
        pruned
    };
    let first = site.join();
    let longer = site.renew_for(&first, 2 * DAY);
    assert_eq!(prune_at(3 * DAY), 2);
    let later = site.join();
    assert_eq!(prune_at(3 * DAY), 1);
    for pruned in [&first, &longer, &later] {
        refused(site.renew(pruned), &["not enrolled"]);
    }
}

#[test]
fn every_later_list_says_what_was_pruned_and_no_host_brings_that_back() {
    let site = Site::new();
    let old = site.join();
    revoke(&site.ca(), &old, Reason::Superseded);
    let before = site.list();
    let backup = site.backup();
    site.ca().bar(&Bar::Name("other".into())).unwrap();
    let with_news = site.list();
    site.restore(&backup);

    site.step_clock(2 * DAY);
    assert_eq!(site.ca().prune(None, true).unwrap().records, 1);
    site.ca().refresh_crl(None).unwrap();
    assert!(site.list().supersedes(&before));
    assert!(site.ca().merge_list(&site.join(), &with_news).unwrap());
    assert!(!site.is_listed(&old));
}

#[test]
fn a_revocation_stays_an_hour_past_the_expiry_and_until_its_own_date() {
    for (revoked_at, kept_at) in [(0, DAY + HOUR / 2), (3 * DAY, 2 * DAY)] {
        let site = Site::new();
        let leaf = site.join();
        site.step_clock(revoked_at);
        revoke(&site.ca(), &leaf, Reason::Unspecified);
        site.step_clock(kept_at - revoked_at);
        site.ca().prune(None, true).unwrap();
        assert!(site.is_listed(&leaf));
        site.step_clock(2 * DAY);
        site.ca().prune(None, true).unwrap();
        assert!(!site.is_listed(&leaf));
    }
}

#[test]
fn a_key_stays_revoked_after_pruning_unless_it_was_only_superseded() {
    use Reason::{KeyCompromise, Superseded};
    for reasons in [&[Superseded][..], &[Superseded, KeyCompromise]] {
        let site = Site::new();
        let leaf = site.issue(&site.ca(), "web");
        for reason in reasons {
            revoke(&site.ca(), &leaf, *reason);
        }
        site.step_clock(2 * DAY);
        assert_eq!(site.ca().prune(None, true).unwrap().records, 1);
        let key = PrivateKey::from_file(site.path("web/tls.key")).unwrap();
        let certified = site.ask(&Applicant::vouched(quick("web")), &key);
        assert_eq!(certified.is_ok(), reasons == [Superseded]);
    }
}

#[test]
fn a_token_that_goes_takes_nothing_from_another() {
    let site = Site::new();
    let (ca, token, keys) = (site.ca(), Applicant::Token([1; 32]), [key(), key()]);
    (ca.add_token(&[1; 32], &quick("web"), WEEK, 2, Duration::ZERO)).unwrap();
    let bought = keys.each_ref().map(|key| site.ask(&token, key).unwrap());
    site.join();
    site.step_clock(2 * HOUR);
    assert_eq!(ca.prune(None, true).unwrap().tokens, 1);
    assert_eq!(ca.tokens().unwrap().len(), 1);
    assert_eq!(site.ask(&token, &keys[0]).unwrap(), bought[0]);

    // Nor does a spent token hand out what has expired.
    site.step_clock(DAY);
    refused(site.ask(&token, &keys[1]), &["spent"]);
}
