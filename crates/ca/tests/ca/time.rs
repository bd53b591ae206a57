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
fn a_host_whose_clock_went_back_with_the_cas_renews_once_both_are_corrected() {
    for (back, times) in [(3 * DAY, 1), (3 * DAY, 2), (8 * DAY, 1)] {
        let (site, host) = serving();
        site.serve(2);
        site.step_clock(-back);
        site.serve(0);
        let misdated = site.renew(&host).unwrap();
        site.serve(1);
        for step in [back, -back].into_iter().cycle().take(2 * times - 1) {
            site.step_clock(step);
            site.serve(0);
        }
        site.ca().prune_enrolled().unwrap();
        site.renew(&misdated).unwrap();
        site.serve(25);
        refused(site.renew(&misdated), &["too long ago"]);
    }
}

#[test]
fn a_host_that_renews_between_a_step_back_and_the_next_heartbeat_renews_again() {
    for served in [None, Some(1)] {
        let (site, host) = serving();
        site.serve(2);
        site.step_clock(-3 * DAY);
        let misdated = site.renew(&host).unwrap();
        served.inspect(|&hours| site.serve(hours));
        site.step_clock(3 * DAY);
        site.renew(&misdated).unwrap();
    }
}

#[test]
fn neither_a_restore_nor_a_much_later_outage_is_taken_for_a_correction() {
    for (served, is_restored) in [(0, true), (8 * 24, false)] {
        let site = Site::new();
        site.step_clock(30 * DAY);
        site.serve(0);
        site.step_clock(-30 * DAY);
        site.serve(served);
        let host = site.join_as("later").unwrap();
        site.outage(30 * DAY);
        site.serve(0);
        if is_restored {
            site.ca().recover(Duration::from_secs(60)).unwrap();
        }
        refused(site.renew(&host), &["too long ago"]);
    }
}

#[test]
fn a_misdated_key_gains_nothing_from_the_correction_once_it_is_dead_or_past_the_cap() {
    for (served, outage) in [(25, 0), (1, 8 * DAY)] {
        let (site, host) = serving();
        site.step_clock(-3 * DAY);
        site.serve(0);
        let misdated = site.renew(&host).unwrap();
        site.serve(served);
        site.step_clock(3 * DAY);
        site.serve(0);
        site.outage(outage);
        site.serve(0);
        refused(site.renew(&misdated), &["too long ago"]);
    }
}

#[test]
fn an_outage_as_long_as_an_old_step_back_excuses_as_any_other() {
    let site = Site::new();
    site.serve(0);
    site.step_clock(-2 * DAY);
    site.serve(0);
    site.serve(3 * 24);
    let host = site.join_as("host").unwrap();
    site.serve(2);
    site.outage(2 * DAY);
    site.serve(0);
    site.renew(&host).unwrap();
}

#[test]
fn a_clock_that_goes_back_a_second_time_revives_no_key() {
    let (site, host) = serving();
    for (step, hours) in [(-3 * DAY, 0), (3 * DAY, 4 * 24 + 6), (-3 * DAY, 0)] {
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

#[test]
fn a_clock_that_is_behind_revives_no_renewal_and_kills_none() {
    let (site, mut host) = serving();
    for _ in 0..3 {
        site.serve(16);
        host = site.renew(&host).unwrap();
    }
    // It is now before the certificate's start, so the host's clock cannot have gone back too.
    site.step_clock(-3 * DAY);
    site.serve(23);
    site.renew(&host).unwrap();
    site.serve(2);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn a_certificate_that_expires_just_after_an_outage_is_excused_too() {
    let (site, host) = serving();
    site.outage(DAY - 600);
    site.serve(2);
    site.renew(&host).unwrap();
}

#[test]
fn an_outage_excuses_a_long_life_for_only_a_day() {
    let (site, host) = serving();
    let host = site.renew_for(&host, 3 * DAY);
    site.outage(4 * DAY);
    site.serve(23);
    site.renew(&host).unwrap();
    site.serve(2);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn a_clock_that_is_behind_for_hours_and_then_corrected_revives_no_key() {
    let (site, host) = serving();
    site.serve(23);
    // Too little for hosts to refuse the service, so all of this time is served.
    site.step_clock(-10 * HOUR);
    site.serve(3);
    site.step_clock(10 * HOUR);
    site.serve(0);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn many_restarts_and_steps_neither_grow_the_record_nor_push_out_a_long_outage() {
    let (site, host) = serving();
    site.outage(2 * DAY);
    let flap = |times| {
        for _ in 0..times {
            for seconds in [1200, -600] {
                site.outage(seconds);
                site.serve(0);
            }
        }
        site.get("uptime").matches(',').count()
    };
    assert_eq!(flap(80), flap(1));
    site.renew(&host).unwrap();
}

fn rotate_with_notice(site: &Site) {
    let next = site.path("next");
    site.ca().intermediate(&quick("next"), &next).unwrap();
    site.ca().rotate(&next, Duration::MAX).unwrap();
}

#[test]
fn the_notice_lasts_a_third_of_a_short_life_and_ends_with_the_old_key() {
    let (site, host) = serving();
    rotate_with_notice(&site);
    let minute = Duration::from_secs(60);
    site.ca().heartbeat(Some(2 * minute), minute).unwrap();
    assert_eq!(site.renew_for(&host, 420).issuer(), "CN=root");
    assert_eq!(site.renew_for(&host, 300).issuer(), "CN=next");

    // Another replica may still have the key.
    assert!(site.ca().published().unwrap().predecessor.is_some());
    site.ca().retire(true).unwrap();
    assert!(site.ca().published().unwrap().predecessor.is_none());
}

#[test]
fn a_key_that_is_about_to_expire_issues_nothing_during_the_notice() {
    let site = Site::new();
    let root = site.in_files();
    let brief = quick("brief").valid_for(Duration::from_secs(540));
    root.intermediate(&brief, site.path("brief")).unwrap();
    root.intermediate(&quick("next"), site.path("next"))
        .unwrap();
    let open = || CaDirectory::open(site.path("brief")).unwrap();
    open().heartbeat(None, Duration::from_secs(60)).unwrap();
    open().rotate(&site.path("next"), Duration::MAX).unwrap();

    let request = weftls_pki::online::nameless_request(&key()).unwrap();
    let applicant = Applicant::vouched(quick("web"));
    let enrolled = open().enrol(&applicant, &request, &Default::default(), |_| true);
    assert_eq!(enrolled.unwrap().certificate.issuer(), "CN=next");
}

#[test]
fn a_key_retires_once_its_leaves_have_expired_by_the_clock_and_in_truth() {
    for (step, hours) in [(0, 25), (3 * DAY, 25), (-10 * HOUR, 35)] {
        let (site, host) = serving();
        let (next, link) = (site.path("next"), site.path("link.crt"));
        CaDirectory::create(&next, &quick("next")).unwrap();
        let ca = site.ca();
        let service = ca.service_identity(&quick("ca"), Duration::from_secs(9 * DAY as u64));
        ca.record_service(service.unwrap().leaf()).unwrap();
        ca.link(&next.join("ca.crt"), &link).unwrap();
        ca.announce(&link).unwrap();
        ca.rotate(&next, Duration::ZERO).unwrap();
        site.renew_for(&host, 9 * DAY);

        site.outage(step);
        site.serve(hours - 2);
        refused(site.ca().retire(false), &["are valid until"]);
        site.serve(2);
        assert_eq!(site.ca().retire(false).unwrap().len(), 1);
    }
}
