//! `weftls ca serve`. Each test in the suite below runs on both stores.

mod faults;
mod joining;
mod postgres;
mod recovery;
mod revoking;
mod rotation;
mod site;

use std::thread;

use weftls_enroll::wire;
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Algorithm, Identity, PrivateKey, Request, Trust, Usage};

use self::site::{Ca, Store, key, request};
use super::*;
use crate::proxy::support::eventually;

macro_rules! on_both_stores {
    ($($module:ident::$test:ident,)+) => {
        mod in_directory {
            $(#[test]
            fn $test() {
                super::$module::$test(super::Store::Directory);
            })+
        }

        mod in_postgresql {
            $(#[test]
            #[ignore = "needs the database that WEFTLS_POSTGRES names"]
            fn $test() {
                super::$module::$test(super::Store::Postgres);
            })+
        }
    };
}

on_both_stores!(
    joining::a_token_fixes_the_names_and_renewal_keeps_them,
    joining::bad_requests_are_refused_and_change_nothing,
    joining::a_token_ends_by_use_time_or_withdrawal,
    joining::replicas_that_race_on_a_token_spend_each_use_once,
    joining::only_what_was_enrolled_renews_unless_others_are_opted_in,
    revoking::revoking_one_certificate_ends_its_enrolment,
    revoking::a_revoked_name_is_barred_until_lifted,
    revoking::no_renewal_slips_past_a_revocation,
    revoking::a_revocation_outlasts_the_grace_and_pruning,
    recovery::hosts_go_on_after_a_restore,
    recovery::hosts_come_back_after_an_outage,
    rotation::the_old_key_issues_until_hosts_have_the_new_list,
    rotation::the_intermediate_rotates,
    rotation::the_root_rotates,
    faults::a_killed_service_locks_nobody_out,
);
