//! Wrong clocks and outages.

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Selection};
use weftls_pki::{Certificate, Reason};

use super::site::*;
use super::*;

fn serving() -> (Site, Certificate) {
    let site = Site::new();
    site.serve(0);
    let host = site.join_as("host").unwrap();
    (site, host)
}

#[test]
fn a_clock_that_is_ahead_deletes_nothing() {
    for ahead in [3 * DAY, 500 * DAY] {
        let (site, host) = serving();
        let thief = site.join_as("thief").unwrap();
        revoke(&site.ca(), &thief, Reason::Superseded);
        let day = Duration::from_secs(DAY as u64);
        site.ca()
            .add_token(&[1; 32], &quick("new"), day, 1, Duration::ZERO)
            .unwrap();

        site.outage(ahead);
        assert_eq!(site.ca().prune(None, false).unwrap(), Default::default());
        site.serve(1);
        for keep in [None, Some(Duration::ZERO)] {
            assert_eq!(site.ca().prune(keep, false).unwrap().records, 0);
        }
        assert_eq!(site.ca().prune_enrolled().unwrap(), Default::default());
        site.step_clock(-ahead);
        site.serve(0);

        assert!(site.is_listed(&thief));
        site.renew(&host).unwrap();
        site.ask(&Applicant::Token([1; 32]), &key()).unwrap();
    }
}

#[test]
fn a_clock_that_gets_ahead_by_small_steps_deletes_nothing() {
    let (site, _) = serving();
    for _ in 0..6 {
        site.step_clock(10 * HOUR);
        site.serve(1);
    }
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 0);
}

#[test]
fn records_and_tokens_go_once_their_time_has_been_served() {
    let (site, _) = serving();
    site.serve(47);
    let pruned = site.ca().prune_enrolled().unwrap();
    assert_eq!((pruned.records, pruned.tokens), (0, 1));
    site.serve(2);
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 1);
}

#[test]
fn a_list_from_the_future_is_due_and_its_successor_outranks_it() {
    let site = Site::new();
    site.step_clock(3 * DAY);
    site.ca().refresh_crl(None).unwrap();
    let (early, published) = (site.list(), site.ca().published().unwrap());
    assert!(!published.needs_signing(site.now()));
    site.step_clock(-3 * DAY);
    assert!(published.needs_signing(site.now()));
    site.ca().refresh_crl(None).unwrap();
    assert!(!site.ca().published().unwrap().needs_signing(site.now()));
    assert!(site.list().supersedes(&early));
}

#[test]
fn the_service_gets_a_certificate_whatever_the_clock_says() {
    for step in [-9000 * DAY, 9000 * DAY] {
        let site = Site::new();
        site.step_clock(step);
        let hour = Duration::from_secs(3600);
        site.ca().service_identity(&quick("ca"), hour).unwrap();
    }
}

#[test]
fn a_certificate_that_expired_in_an_outage_renews_for_a_day() {
    let (site, host) = serving();
    let thief = site.join_as("thief").unwrap();
    site.serve(12);
    site.outage(3 * DAY);
    let selection = Selection::Serial(thief.serial());
    (site.ca().revoke_selected(&selection, Reason::Unspecified)).unwrap();
    site.renew(&host).unwrap();
    site.serve(23);
    assert_eq!(site.ca().prune(None, false).unwrap().records, 0);
    site.ca().prune_enrolled().unwrap();
    site.renew(&host).unwrap();
    refused(site.renew(&thief), &["revoked"]);
    site.serve(2);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn an_outage_excuses_only_up_to_its_cap() {
    let (site, host) = serving();
    site.outage(8 * DAY - HOUR);
    site.serve(0);
    site.renew(&host).unwrap();
    site.serve(2);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn a_key_that_expired_while_the_ca_served_stays_dead() {
    let (site, host) = serving();
    site.serve(2);
    site.outage(10 * HOUR);
    site.serve(13);
    refused(site.renew(&host), &["too long ago"]);
    site.outage(2 * DAY);
    site.serve(0);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn a_clock_that_was_set_and_corrected_revives_no_key() {
    for step in [-3 * DAY, 3 * DAY] {
        let (site, early) = serving();
        site.serve(20);
        let late = site.join_as("late").unwrap();
        site.serve(5);
        for step in [step, -step] {
            site.step_clock(step);
            site.serve(0);
        }
        refused(site.renew(&early), &["too long ago"]);
        site.serve(20);
        refused(site.renew(&late), &["too long ago"]);
    }
}

#[test]
fn a_clock_that_goes_back_a_second_time_revives_no_key() {
    let (site, host) = serving();
    for (step, hours) in [(-3 * DAY, 0), (3 * DAY, 3 * 24 + 12), (-3 * DAY, 0)] {
        site.step_clock(step);
        site.serve(hours);
    }
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn a_clock_that_goes_back_revives_no_key_that_the_service_saw_expire() {
    for (outage, served, back) in [(0, 23, 6), (0, 23, 72), (10, 13, 12), (10, 13, 72)] {
        let (site, dead) = serving();
        site.serve(2);
        site.outage(outage * HOUR);
        site.serve(0);
        site.serve(served - 2);
        let living = site.join_as("living").unwrap();
        site.serve(2);
        for step in [-back, back, -back, back] {
            site.step_clock(step * HOUR);
            refused(site.renew(&dead), &["too long ago"]);
            site.serve(0);
            refused(site.renew(&dead), &["too long ago"]);
            site.renew(&living).unwrap();
        }
    }
}

#[test]
fn a_key_that_expired_only_by_a_clock_that_was_ahead_renews_once_that_is_corrected() {
    for steps in [&[-10][..], &[-80, 70]] {
        let (site, host) = serving();
        site.serve(2);
        site.step_clock(10 * HOUR);
        site.serve(13);
        refused(site.renew(&host), &["too long ago"]);
        for step in steps {
            site.step_clock(step * HOUR);
            site.serve(0);
        }
        site.renew(&host).unwrap();
    }
}

#[test]
fn a_clock_that_goes_back_takes_no_credit_from_an_outage() {
    let (site, host) = serving();
    site.outage(2 * DAY);
    site.serve(1);
    for step in [-5 * DAY, 5 * DAY] {
        site.step_clock(step);
        site.serve(0);
    }
    site.renew(&host).unwrap();
}

#[test]
fn days_with_a_clock_far_out_count_as_an_outage() {
    for step in [30 * DAY, -5 * DAY] {
        let (site, host) = serving();
        for (step, hours) in [(step, 60), (-step, 1)] {
            site.step_clock(step);
            site.serve(0);
            site.serve(hours);
            site.ca().prune_enrolled().unwrap();
        }
        site.renew(&host).unwrap();
        site.serve(24);
        refused(site.renew(&host), &["too long ago"]);
    }
}

#[test]
fn replicas_do_not_count_the_same_time_twice() {
    let (site, _) = serving();
    let (ca, minute) = (site.ca(), Duration::from_secs(60));
    let start = ca.heartbeat(None, minute).unwrap();
    site.step_clock(60);
    let counts = [(); 2].map(|()| ca.heartbeat(Some(start + minute), minute).unwrap());
    assert_eq!(counts, [start + minute; 2]);
}

#[test]
fn a_new_key_issues_only_after_its_list_has_had_time_to_spread() {
    let (site, host) = serving();
    let next = site.path("next");
    site.ca().intermediate(&quick("next"), &next).unwrap();
    site.ca().rotate(&next, Duration::MAX).unwrap();
    assert_eq!(site.ca().published().unwrap().lists.len(), 2);
    let backup = site.backup();
    let during = site.renew(&host).unwrap();
    assert_eq!(during.issuer(), "CN=root");

    site.restore(&backup);
    site.ca().recover(Duration::MAX).unwrap();
    assert_eq!(site.renew(&during).unwrap().issuer(), "CN=root");
    site.serve(1);
    assert_eq!(site.renew(&during).unwrap().issuer(), "CN=next");

    // An outage does not use up the notice, and a restore does not bring it back.
    site.restore(&backup);
    assert_eq!(site.renew(&host).unwrap().issuer(), "CN=root");
    site.ca().recover(Duration::MAX).unwrap();
    assert_eq!(site.renew(&host).unwrap().issuer(), "CN=next");
}

#[test]
fn a_clock_that_is_ahead_retires_no_key() {
    let (site, _) = serving();
    let (next, link) = (site.path("next"), site.path("link.crt"));
    CaDirectory::create(&next, &quick("next")).unwrap();
    site.ca().link(&next.join("ca.crt"), &link).unwrap();
    site.ca().announce(&link).unwrap();
    site.ca().rotate(&next, Duration::ZERO).unwrap();
    site.outage(3 * DAY);
    site.serve(1);
    refused(site.ca().retire(false), &["the clock may be ahead"]);
    site.step_clock(-3 * DAY);
    site.serve(0);
    site.serve(24);
    assert_eq!(site.ca().retire(false).unwrap().len(), 1);
}
