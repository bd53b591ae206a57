//! Restores that come with a wrong clock, or one after another.

use weftls_ca::directory::{Applicant, Terms};
use weftls_pki::online::RevocationList;
use weftls_pki::{Certificate, Reason};

use super::site::*;
use super::*;

const WEEK: Duration = Duration::from_secs(7 * DAY as u64);

/// A host has renewed from `old`, and the backup lacks the list that supersedes that.
struct Loss {
    site: Site,
    old: Certificate,
    host: Certificate,
    held: RevocationList,
}

impl Loss {
    /// The clock is left where it was at the backup, five hours before the revocation.
    fn at(site: Site, revokers_error: i64) -> Self {
        site.serve(0);
        let old = site.join_as("host").unwrap();
        site.serve(2);
        let (host, backup) = (site.renew(&old).unwrap(), site.backup());
        site.serve(5);
        site.step_clock(revokers_error);
        revoke(&site.ca(), &old, Reason::Superseded);
        site.step_clock(-revokers_error - 5 * HOUR);
        let held = site.list();
        site.restore(&backup);
        Self {
            site,
            old,
            host,
            held,
        }
    }

    fn recover(&self) {
        self.site.ca().recover(WEEK).unwrap();
        self.site.serve(0);
    }

    /// Afterwards the host must go on, and whatever is `unearned` must not.
    fn hand_back(&self, unearned: &[Certificate]) {
        let Self { site, host, .. } = self;
        assert!(site.ca().merge_list(host, &self.held).unwrap());
        for revoked in unearned {
            refused(site.judge(revoked), &["revoked"]);
            refused(site.renew(revoked), &["revoked"]);
        }
        site.judge(&site.renew(host).unwrap()).unwrap();
    }
}

#[test]
fn a_snapshots_clock_lets_no_superseded_key_keep_a_renewal() {
    for (correction, is_repeated) in [(0, false), (6 * HOUR, false), (6 * HOUR, true)] {
        let loss = Loss::at(Site::new(), 0);
        loss.recover();
        let stolen = loss.site.renew(&loss.old).unwrap();
        loss.site.serve(1);
        loss.site.step_clock(correction);
        loss.site.serve(0);
        if is_repeated {
            loss.recover();
        }
        loss.hand_back(&[loss.site.renew(&stolen).unwrap(), stolen]);
    }
}

#[test]
fn a_snapshots_clock_costs_no_host_what_it_renewed_after_an_earlier_outage() {
    for is_announced in [false, true] {
        let site = Site::new();
        site.serve(0);
        site.outage(HOUR);
        let loss = Loss::at(site, 0);
        if is_announced {
            loss.recover();
        }
        loss.hand_back(&[]);
    }
}

#[test]
fn a_revokers_slow_clock_costs_no_host_its_renewal() {
    for is_announced in [false, true] {
        let loss = Loss::at(Site::new(), -6 * HOUR);
        loss.site.outage(6 * HOUR);
        if is_announced {
            loss.recover();
        }
        loss.site.serve(0);
        loss.hand_back(&[loss.site.renew(&loss.old).unwrap()]);
    }
}

#[test]
fn a_renewal_between_a_restore_and_its_announcement_is_superseded() {
    let loss = Loss::at(Site::new(), 0);
    loss.site.outage(6 * HOUR);
    loss.site.serve(0);
    let stolen = loss.site.renew(&loss.old).unwrap();
    loss.recover();
    loss.hand_back(&[stolen]);
}

#[test]
fn an_earlier_recovery_costs_no_host_its_renewal() {
    for is_announced in [false, true] {
        let site = Site::new();
        site.ca().recover(WEEK).unwrap();
        let loss = Loss::at(site, 0);
        loss.site.outage(6 * HOUR);
        if is_announced {
            loss.recover();
        }
        loss.site.serve(0);
        loss.hand_back(&[loss.site.renew(&loss.old).unwrap()]);
    }
}

#[test]
fn news_of_a_restore_that_comes_again_revives_no_lost_key() {
    for is_announced in [false, true] {
        let site = Site::new();
        site.serve(0);
        let backup = site.backup();
        let discarded = site.join_as("discarded").unwrap();
        site.serve(5);
        let host = site.join_as("host").unwrap();
        site.outage(5 * HOUR);
        site.restore(&backup);
        site.serve(0);
        match is_announced {
            true => site.ca().recover(WEEK).unwrap(),
            false => site.ca().witness(&host, &Terms::default()).unwrap(),
        }
        site.serve(15);
        for (step, cause) in [(-3 * DAY, "not enrolled"), (3 * DAY, "too long ago")] {
            site.step_clock(step);
            site.serve(1);
            site.ca().recover(WEEK).unwrap();
            refused(site.renew(&discarded), &[cause]);
        }
        site.renew(&host).unwrap();
    }
}

/// A CA whose clock has gone back by `days` for good.
fn set_back(days: i64) -> Site {
    let site = Site::new();
    site.step_clock(days * DAY);
    site.serve(0);
    site.step_clock(-days * DAY);
    site.serve(0);
    site
}

/// A key expires in service after the backup. `before_start` follows the restore.
fn no_expired_key_keeps_a_renewal(site: &Site, outage: i64, before_start: impl FnOnce()) {
    let expired = site.join_as("expired").unwrap();
    let backup = site.backup();
    site.serve(60);
    let later = site.join_as("later").unwrap();
    site.outage(outage);
    site.restore(&backup);
    before_start();
    site.serve(0);
    let unearned = site.renew(&expired).unwrap();
    site.ca().witness(&later, &Terms::default()).unwrap();
    refused(site.renew(&unearned), &["revoked"]);
    refused(site.renew(&expired), &["too long ago"]);
}

#[test]
fn a_restore_that_passed_for_a_correction_lets_no_expired_key_keep_a_renewal() {
    for recoveries in 0..3 {
        let site = set_back(3);
        no_expired_key_keeps_a_renewal(&site, 12 * HOUR, || {
            (0..recoveries).for_each(|_| site.ca().recover(WEEK).unwrap());
        });
    }
}

#[test]
fn a_recovery_on_a_slow_clock_lets_no_expired_key_keep_a_renewal() {
    let site = Site::new();
    site.serve(0);
    no_expired_key_keeps_a_renewal(&site, HOUR, || {
        site.step_clock(-30 * HOUR);
        site.ca().recover(WEEK).unwrap();
        site.step_clock(30 * HOUR);
    });
}

#[test]
fn a_recovery_that_passed_for_a_correction_costs_no_host_its_renewal() {
    let site = set_back(3);
    site.serve(48);
    let host = site.join_as("host").unwrap();
    site.outage(3 * DAY);
    site.ca().recover(WEEK).unwrap();
    site.serve(0);
    site.renew(&host).unwrap();
}

#[test]
fn an_earlier_recovery_does_not_age_what_a_later_restore_has_lost() {
    let site = Site::new();
    site.ca().recover(WEEK).unwrap();
    site.serve(30);
    for step in [3 * DAY, -3 * DAY] {
        site.step_clock(step);
        site.serve(0);
    }
    let backup = site.backup();
    site.serve(1);
    let lost = site.join_as("lost").unwrap();
    site.outage(HOUR);
    site.restore(&backup);
    site.ca().recover(WEEK).unwrap();
    site.serve(0);
    site.renew(&lost).unwrap();
}

#[test]
fn a_clock_that_is_behind_neither_revives_nor_extends_a_token() {
    let site = Site::new();
    site.serve(0);
    let hour = Duration::from_secs(HOUR as u64);
    for (hash, life) in [(1, hour), (2, 3 * hour)] {
        (site.ca())
            .add_token(&[hash; 32], &quick("new"), life, 9, Duration::ZERO)
            .unwrap();
    }
    let join = |hash| site.ask(&Applicant::Token([hash; 32]), &key());
    site.serve(2);
    site.step_clock(-3 * DAY);
    refused(join(1), &["expired"]);
    // The count was up to a heartbeat behind when the token was made, so it gets some slack.
    site.serve(1);
    let served = 3 * hour + Duration::from_secs(60);
    site.ca().heartbeat(Some(served), hour).unwrap();
    join(2).unwrap();
    site.serve(1);
    refused(join(2), &["expired"]);
}
