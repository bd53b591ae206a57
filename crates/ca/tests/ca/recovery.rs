//! A CA that has been restored from a backup.

use weftls_ca::directory::{Applicant, Bar, Selection, Terms};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Certificate, Reason};

use super::site::*;
use super::*;

const WEEK: Duration = Duration::from_secs(7 * DAY as u64);

fn named(name: &str) -> Bar {
    Bar::Name(name.into())
}

fn revoke_name(site: &Site, name: &str) {
    let selection = Selection::Named(named(name));
    (site.ca().revoke_selected(&selection, Reason::KeyCompromise)).unwrap();
}

fn join<const N: usize>(site: &Site, names: [&str; N]) -> [Certificate; N] {
    names.map(|name| site.join_as(name).unwrap())
}

#[test]
fn a_list_that_is_handed_back_brings_back_revocations_bars_and_lifts() {
    let site = Site::new();
    let [host, thief, old] = join(&site, ["host", "thief", "old"]);
    site.ca().bar(&named("forgiven")).unwrap();
    let backup = site.backup();
    let unknown = site.renew(&thief).unwrap();
    revoke(&site.ca(), &unknown, Reason::KeyCompromise);
    revoke(&site.ca(), &old, Reason::Superseded);
    site.ca().bar(&named("Barred")).unwrap();
    site.ca().lift(&named("forgiven")).unwrap();
    let held = site.list();

    site.restore(&backup);
    let meanwhile = site.renew(&thief).unwrap();
    site.step_clock(60);
    site.ca().refresh_crl(None).unwrap();
    assert!(site.list().number() > held.number() && !site.list().supersedes(&held));

    assert!(site.ca().merge_list(&host, &held).unwrap());
    assert!(site.list().supersedes(&held));
    assert!(!site.ca().merge_list(&host, &held).unwrap());
    for revoked in [&thief, &unknown, &meanwhile, &old] {
        assert!(site.is_listed(revoked));
        refused(site.renew(revoked), &["revoked"]);
    }
    assert_eq!(site.ca().bars().unwrap(), [named("barred")]);
    site.judge(&site.renew(&host).unwrap()).unwrap();
}

#[test]
fn what_a_superseded_certificate_got_from_a_restored_ca_is_revoked() {
    for clock_error in [0, -3 * DAY, 3 * DAY] {
        let site = Site::new();
        site.serve(0);
        let [old] = join(&site, ["host"]);
        let (host, backup) = (site.renew(&old).unwrap(), site.backup());
        site.serve(1);
        site.step_clock(clock_error);
        revoke(&site.ca(), &old, Reason::Superseded);
        site.step_clock(-clock_error);
        let held = site.list();

        site.outage(HOUR);
        site.restore(&backup);
        if clock_error != 0 {
            site.ca().recover(WEEK).unwrap();
        }
        site.serve(0);
        let first = site.renew(&old).unwrap();
        let (second, host) = (site.renew(&first).unwrap(), site.renew(&host).unwrap());
        site.ca().merge_list(&host, &held).unwrap();
        for unearned in [&old, &first, &second] {
            refused(site.judge(unearned), &["revoked"]);
            refused(site.renew(unearned), &["revoked"]);
        }
        site.judge(&site.renew(&host).unwrap()).unwrap();
    }
}

#[test]
fn a_lost_key_that_the_restored_ca_saw_expire_is_not_adopted_when_the_clock_goes_back() {
    let site = Site::new();
    site.serve(0);
    let backup = site.backup();
    let [discarded] = join(&site, ["discarded"]);
    site.outage(10 * HOUR);
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    site.serve(15);
    for (step, cause) in [(-3 * DAY, "not enrolled"), (3 * DAY, "too long ago")] {
        site.step_clock(step);
        site.serve(1);
        refused(site.renew(&discarded), &[cause]);
    }
}

#[test]
fn a_list_with_nothing_but_a_higher_number_is_overtaken() {
    let site = Site::new();
    let ([host], backup) = (join(&site, ["host"]), site.backup());
    site.step_clock(30 * DAY);
    site.ca().refresh_crl(None).unwrap();
    let held = site.list();
    site.step_clock(-30 * DAY);
    site.restore(&backup);
    assert!(site.ca().merge_list(&host, &held).unwrap());
    assert!(site.list().supersedes(&held));
}

#[test]
fn only_the_present_keys_list_is_merged_and_only_from_a_host_in_good_standing() {
    let (site, other) = (Site::new(), Site::new());
    let [host, thief] = join(&site, ["host", "thief"]);
    revoke_name(&site, "thief");
    let merge = |holder, list: &RevocationList| site.ca().merge_list(holder, list);
    let stranger = other.join();
    refused(merge(&stranger, &site.list()), &["not from this CA"]);
    refused(merge(&thief, &site.list()), &["revoked"]);
    refused(merge(&host, &other.list()), &["present key"]);

    let backup = site.backup();
    site.step_clock(1 << 39);
    site.ca().refresh_crl(None).unwrap();
    let greedy = site.list();
    site.step_clock(-1 << 39);
    site.restore(&backup);
    refused(merge(&host, &greedy), &["too high"]);

    let of_old_key = site.list();
    let next = site.path("next");
    site.ca().intermediate(&quick("next"), &next).unwrap();
    site.ca().rotate(&next, Duration::ZERO).unwrap();
    refused(merge(&host, &of_old_key), &["present key"]);
}

#[test]
fn what_was_pruned_is_told_from_what_was_lost() {
    let site = Site::new();
    site.serve(0);
    let [old] = join(&site, ["old"]);
    revoke(&site.ca(), &old, Reason::Superseded);
    let before = site.list();
    site.serve(50);
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 1);
    assert!(!site.is_listed(&old) && site.list().supersedes(&before));

    // Even if the clock dates it before the one that was pruned.
    let ([late], backup) = (join(&site, ["late"]), site.backup());
    site.step_clock(-5 * DAY);
    revoke(&site.ca(), &late, Reason::Superseded);
    site.step_clock(5 * DAY + 60);
    let held = site.list();
    site.restore(&backup);
    site.ca().refresh_crl(None).unwrap();
    assert!(!site.list().supersedes(&held));
}

#[test]
fn lost_certificates_are_adopted_only_for_a_time_and_stay_flagged() {
    let site = Site::new();
    let ([first], backup) = (join(&site, ["renewed"]), site.backup());
    let renewed = site.renew(&first).unwrap();
    let [joined, tardy] = join(&site, ["joined", "tardy"]);
    let (pod, in_file) = (site.join_as_pod(), site.issue(&site.ca(), "file"));
    site.restore(&backup);
    refused(site.renew(&renewed), &["weftls ca recover"]);

    site.ca().recover(Duration::from_secs(7200)).unwrap();
    site.serve(1);
    let next = [&renewed, &joined].map(|old| site.renew(old).unwrap());
    let forged = Site::new().join_as("joined").unwrap();
    for unfit in [&pod, &in_file, &forged] {
        refused(site.renew(unfit), &["not enrolled"]);
    }
    site.serve(2);
    refused(site.renew(&tardy), &["weftls ca recover"]);

    let last = site.renew(&next[1]).unwrap();
    let [proper] = join(&site, ["proper"]);
    (site
        .ca()
        .revoke_selected(&Selection::Adopted, Reason::KeyCompromise))
    .unwrap();
    assert!(
        [&last, &first]
            .iter()
            .all(|revoked| site.is_listed(revoked))
    );
    site.judge(&proper).unwrap();
}

#[test]
fn a_certificate_of_a_key_that_was_replaced_at_once_is_not_adopted() {
    let site = Site::new();
    site.serve(0);
    let backup = site.backup();
    let [lost] = join(&site, ["lost"]);
    let next = site.path("next");
    site.ca().intermediate(&quick("next"), &next).unwrap();
    site.restore(&backup);
    site.ca().rotate(&next, Duration::ZERO).unwrap();
    site.ca().recover(WEEK).unwrap();
    refused(site.renew(&lost), &["not enrolled"]);
}

/// To the CA, a certificate that it has lost looks like one that a thief of its key has forged.
#[test]
fn a_key_that_was_replaced_with_notice_counts_for_one_lifetime_unless_it_is_revoked() {
    let site = Site::new();
    site.serve(0);
    let next = site.path("next");
    site.ca().intermediate(&quick("next"), &next).unwrap();
    site.ca().rotate(&next, Duration::MAX).unwrap();
    let backup = site.backup();
    site.step_clock(DAY);
    let [early, late] = join(&site, ["early", "late"]);
    site.step_clock(-DAY);
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    site.serve(24);

    let mut once_revoked = Terms::default();
    once_revoked.notice = false;
    let request = online::nameless_request(&key()).unwrap();
    let applicant = Applicant::Holder(early.clone());
    let enrolled = (site.ca()).enrol(&applicant, &request, &once_revoked, |_| true);
    refused(enrolled, &["not enrolled"]);
    site.renew(&early).unwrap();
    site.serve(1);
    refused(site.renew(&late), &["not enrolled"]);
}

#[test]
fn a_clock_that_is_behind_revives_no_key_whether_or_not_it_was_pruned() {
    for (hours, cause) in [(25, "too long ago"), (49, "not enrolled")] {
        let site = Site::new();
        site.ca().recover(WEEK).unwrap();
        site.serve(0);
        let [discarded] = join(&site, ["discarded"]);
        site.serve(hours);
        site.ca().prune_enrolled().unwrap();
        for (step, cause) in [(-3 * DAY, cause), (3 * DAY, "too long ago")] {
            site.step_clock(step);
            site.serve(0);
            refused(site.renew(&discarded), &[cause]);
        }
    }
}

#[test]
fn hosts_whose_clocks_went_back_with_the_cas_have_time_to_renew() {
    let site = Site::new();
    site.serve(0);
    let [host] = join(&site, ["host"]);
    site.serve(17);
    site.step_clock(-17 * HOUR);
    site.serve(18);
    site.renew(&host).unwrap();
    site.serve(2);
    refused(site.renew(&host), &["too long ago"]);
}

#[test]
fn a_certificate_that_is_revoked_or_has_expired_gets_no_record() {
    let site = Site::new();
    site.serve(0);
    let backup = site.backup();
    let [revoked, expired, good] = join(&site, ["revoked", "expired", "good"]);
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    revoke_name(&site, "revoked");
    let records_after = |holder| {
        site.ca().witness(holder, &Terms::default()).unwrap();
        site.ca().records().unwrap().count()
    };
    assert_eq!([&revoked, &good].map(records_after), [0, 1]);
    site.serve(25);
    assert_eq!(records_after(&expired), 1);
}

#[test]
fn a_replica_that_missed_a_rotation_believes_its_own_key_no_more() {
    let site = Site::new();
    let (stale, next) = (site.ca(), site.path("next"));
    stale.intermediate(&quick("next"), &next).unwrap();
    let ([host], backup) = (join(&site, ["host"]), site.backup());
    let [forged] = join(&site, ["forged"]);
    revoke_name(&site, "host");
    let forged_list = site.list();
    site.restore(&backup);
    site.ca().rotate(&next, Duration::ZERO).unwrap();
    site.ca().recover(WEEK).unwrap();

    refused(stale.merge_list(&host, &forged_list), &["present key"]);
    stale.witness(&forged, &Terms::default()).unwrap();
    refused(site.renew(&forged), &["not enrolled"]);
}

#[test]
fn a_certificate_whose_name_is_revoked_and_lifted_while_it_is_signed_is_withheld() {
    let site = Site::new();
    site.join_as_pod();
    let meanwhile = |_: &str| {
        revoke_name(&site, "web");
        site.ca().lift(&named("web")).is_ok()
    };
    let request = online::nameless_request(&key()).unwrap();
    let applicant = Applicant::vouched(Request::new("web"));
    let enrolled = (site.ca()).enrol(&applicant, &request, &Terms::default(), meanwhile);
    refused(enrolled, &["revoked meanwhile"]);
}

#[test]
fn a_lost_certificate_undoes_no_renewal_that_an_earlier_outage_excused() {
    for steps in [&[][..], &[-3 * DAY, 3 * DAY + HOUR]] {
        let site = Site::new();
        site.serve(0);
        let [host] = join(&site, ["host"]);
        site.outage(DAY + HOUR);
        site.serve(0);
        let host = site.renew(&host).unwrap();
        site.serve(1);
        let backup = site.backup();
        let [lost] = join(&site, ["lost"]);
        site.restore(&backup);
        for step in steps {
            site.step_clock(*step);
            site.serve(0);
        }
        site.ca().witness(&lost, &Terms::default()).unwrap();
        site.judge(&host).unwrap();
    }
}

#[test]
fn a_revoked_name_or_enrolment_shuts_out_certificates_that_are_not_on_record() {
    let site = Site::new();
    let (known, backup) = (join(&site, ["by-name", "by-serial"]), site.backup());
    let lost = known.clone().map(|old| site.renew(&old).unwrap());
    let [newcomer, innocent] = join(&site, ["newcomer", "innocent"]);
    site.restore(&backup);

    revoke_name(&site, "by-name");
    revoke(&site.ca(), &known[1], Reason::Unspecified);
    refused(site.judge(&lost[0]), &["revoked with its name"]);
    refused(site.judge(&lost[1]), &["revoked with its enrolment"]);

    let unknown = Selection::Named(named("newcomer"));
    refused(
        site.ca().revoke_selected(&unknown, Reason::Unspecified),
        &["ca recover"],
    );
    site.ca().witness(&innocent, &Terms::default()).unwrap();
    revoke_name(&site, "newcomer");
    refused(site.judge(&newcomer), &["revoked with its name"]);
    site.judge(&innocent).unwrap();

    site.ca().recover(WEEK).unwrap();
    for revoked in lost.iter().chain([&newcomer]) {
        refused(site.renew(revoked), &["revoked"]);
    }
}

#[test]
fn a_lift_spares_only_what_comes_after_it() {
    let site = Site::new();
    let ([first], backup) = (join(&site, ["web"]), site.backup());
    // A date would make this one look newer than the lift.
    site.step_clock(HOUR);
    let lost = site.renew(&first).unwrap();
    site.step_clock(-HOUR);
    site.restore(&backup);
    revoke_name(&site, "web");
    site.judge(&site.issue(&site.ca(), "web")).unwrap();
    site.judge(&site.ca().renew(site.path("web/tls.crt"), None).unwrap())
        .unwrap();

    let barred = site.backup();
    site.ca().lift(&named("web")).unwrap();
    let [second] = join(&site, ["web"]);
    site.judge(&site.renew(&second).unwrap()).unwrap();
    refused(site.judge(&lost), &["revoked"]);

    site.restore(&barred);
    revoke_name(&site, "web");
    refused(site.judge(&second), &["revoked"]);
}

/// An open connection is judged by the certificate that it began with.
#[test]
fn a_revocation_reaches_a_certificate_that_has_expired_and_been_pruned() {
    let site = Site::new();
    site.serve(0);
    let [first] = join(&site, ["web"]);
    let mut last = site.renew(&first).unwrap();
    let second = last.clone();
    for _ in 0..4 {
        site.serve(16);
        last = site.renew(&last).unwrap();
    }
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 2);
    revoke(&site.ca(), &last, Reason::Unspecified);
    for gone in [&first, &second] {
        refused(site.judge(gone), &["revoked with its enrolment"]);
    }
}

#[test]
fn a_key_that_expired_after_the_backup_keeps_nothing_that_the_restore_gave_it() {
    let site = Site::new();
    site.serve(0);
    let ([discarded, mut host], backup) = (join(&site, ["discarded", "host"]), site.backup());
    for _ in 0..3 {
        site.serve(16);
        host = site.renew(&host).unwrap();
    }
    site.outage(2 * DAY);
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    site.serve(0);
    let unearned = site.renew(&site.renew(&discarded).unwrap()).unwrap();

    site.judge(&site.renew(&host).unwrap()).unwrap();
    refused(site.judge(&unearned), &["revoked"]);
    refused(site.renew(&unearned), &["revoked"]);
    refused(site.renew(&discarded), &["too long ago"]);
}

#[test]
fn a_shared_store_keeps_the_first_format_until_it_is_upgraded() {
    let site = Site::new();
    site.ca();
    site.put("version", "weftls-ca 1\n");
    let ([old], backup) = (join(&site, ["web"]), site.backup());
    let lost = site.renew(&old).unwrap();
    site.restore(&backup);
    revoke_name(&site, "web");
    assert!(!site.ca().is_upgraded().unwrap() && site.is_listed(&old));
    site.judge(&lost).unwrap();

    assert!(site.ca().upgrade().unwrap() && !site.ca().upgrade().unwrap());
    revoke_name(&site, "web");
    refused(site.judge(&lost), &["revoked with its name"]);
}

#[test]
fn a_list_proves_until_when_the_ca_served_and_an_older_certificate_does_not_undo_that() {
    let site = Site::new();
    site.serve(0);
    let [discarded] = join(&site, ["discarded"]);
    site.serve(10);
    let ([host], backup) = (join(&site, ["host"]), site.backup());
    site.serve(1);
    let [lost] = join(&site, ["lost"]);
    // Just after the first has expired.
    site.serve(13);
    site.step_clock(120);
    site.ca().refresh_crl(None).unwrap();
    let held = site.list();

    site.outage(DAY);
    site.restore(&backup);
    site.serve(0);
    let [unearned, host] = [&discarded, &host].map(|old| site.renew(old).unwrap());
    assert!(site.ca().merge_list(&host, &held).unwrap());
    refused(site.judge(&unearned), &["revoked"]);
    site.judge(&host).unwrap();

    site.ca().witness(&lost, &Terms::default()).unwrap();
    refused(site.renew(&discarded), &["too long ago"]);
}

#[test]
fn a_renewal_stays_later_than_a_revocation_of_its_name_that_the_ca_has_lost() {
    let site = Site::new();
    let (_, backup) = (join(&site, ["web"]), site.backup());
    revoke_name(&site, "web");
    site.ca().lift(&named("web")).unwrap();
    let ([second], held) = (join(&site, ["web"]), site.list());

    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    let renewed = site.renew(&second).unwrap();
    site.ca().merge_list(&renewed, &held).unwrap();
    site.judge(&renewed).unwrap();
}

#[test]
fn what_stems_from_an_adoption_is_found_after_the_adopted_record_has_gone() {
    let site = Site::new();
    site.serve(0);
    let backup = site.backup();
    let [mut host] = join(&site, ["host"]);
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    for _ in 0..4 {
        site.serve(17);
        host = site.renew(&host).unwrap();
    }
    assert_eq!(site.ca().prune_enrolled().unwrap().records, 2);

    let [proper] = join(&site, ["proper"]);
    for record in site.ca().records().unwrap().map(Result::unwrap) {
        assert_eq!(record.is_adopted(), *record.certificate() != proper);
    }
    let ca = site.ca();
    (ca.revoke_selected(&Selection::Adopted, Reason::KeyCompromise)).unwrap();
    refused(site.renew(&host), &["revoked"]);
}

#[test]
fn a_ca_below_hands_back_no_list() {
    let site = Site::new();
    let below = site.ca().intermediate(&quick("below"), site.path("below"));
    let merged = (site.ca()).merge_list(below.unwrap().certificate(), &site.list());
    refused(merged, &["not from this CA"]);
}

#[test]
fn a_week_after_a_restore_an_unknown_name_is_a_mistake_again() {
    let site = Site::new();
    site.serve(0);
    site.ca().recover(WEEK).unwrap();
    revoke_name(&site, "lost");
    site.serve(7 * 24 + 1);
    let slip = Selection::Named(named("slip"));
    let revoked = site.ca().revoke_selected(&slip, Reason::Unspecified);
    refused(revoked, &["no record of"]);
}

#[test]
fn a_certificate_with_no_record_takes_its_enrolment_down() {
    let site = Site::new();
    let ([first], backup) = (join(&site, ["web"]), site.backup());
    let [stolen, sibling] = [(); 2].map(|()| site.renew(&first).unwrap());
    site.restore(&backup);
    revoke(&site.ca(), &stolen, Reason::KeyCompromise);
    assert!(site.is_listed(&first));
    refused(site.judge(&sibling), &["revoked with its enrolment"]);
}
