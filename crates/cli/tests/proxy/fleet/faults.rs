//! Lost replies, crashes and full disks lock no host out.

use std::fs;

use super::*;

#[test]
fn a_lost_reply_does_not_waste_a_one_time_token() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    // The key is written just before the request is sent.
    let directory = fleet.site.path("hosts/web");
    fleet.route.lock().unwrap().cut = Box::new(move || {
        let mut entries = fs::read_dir(&directory).unwrap().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with(".joining"))
    });
    assert_contains(&fleet.enroll("web", "").failure(), &["cannot reach the CA"]);
    assert_contains(&fleet.site.run("ca tokens --dir ca").success(), &["spent"]);

    fleet.set_down(false);
    fleet.enroll("web", "").success();
    let records = fleet.site.run("ca list --dir ca").success();
    assert_eq!(records.matches("CN=web").count(), 1, "{records}");
}

#[test]
fn a_host_that_can_no_longer_renew_joins_again_with_a_new_token() {
    let fleet = Fleet::new("");
    fleet.join("web");
    let revoke = "ca revoke --dir ca --cert hosts/web/tls.crt";
    fleet.site.run(revoke).success();
    let before = fleet.certificate("web");
    let refused = fleet.enroll("web", "").failure();
    assert_contains(&refused, &["revoked", "spent"]);
    assert_eq!(fleet.certificate("web"), before);

    fleet.token("web", "");
    fleet.enroll("web", "").success();
    assert_ne!(fleet.certificate("web").spki(), before.spki());
}

#[test]
fn a_new_certificate_that_peers_would_refuse_is_not_saved() {
    let fleet = Fleet::new("");
    fleet.join("web");
    let before = fleet.certificate("web");
    // The host learns of this only once it has accepted the service.
    let revoke = "ca revoke --dir root --cert ca/ca.crt";
    fleet.site.run(revoke).success();
    let service = serve(&fleet.site, "ca", "--crl root/ca.crl");
    fleet.lead_to(&service.address);

    assert_contains(&fleet.enroll("web", "--force").failure(), &["revoked"]);
    service.log("certificate issued", "CN=web");
    assert_eq!(fleet.certificate("web"), before);
}

#[test]
fn processes_that_share_a_directory_spend_one_token() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    let line = format!("enroll {}", fleet.host("web"));
    for racer in [(); 4].map(|()| Process::spawn(fleet.site.weftls(&line))) {
        racer.finish().success();
    }
    let records = fleet.site.run("ca list --dir ca").success();
    assert_eq!(records.matches("CN=web").count(), 1, "{records}");
}

#[test]
fn a_directory_that_is_damaged_or_from_a_later_version_is_left_as_it_is() {
    let fleet = Fleet::new("");
    fleet.join("web");
    let key = fleet.site.read("hosts/web/tls.key");
    for (file, contents, cause) in [
        ("tls.crt", "", "tls.crt"),
        ("current/state.json", r#"{"version": 2}"#, "version 2"),
    ] {
        fleet.site.write(&format!("hosts/web/{file}"), contents);
        assert_contains(&fleet.enroll("web", "").failure(), &[cause]);
        assert_eq!(fleet.site.read("hosts/web/tls.key"), key);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_crash_at_any_step_locks_nobody_out() {
    interrupt_each(&["/^rename", "/^unlink"], "signal=KILL");
}

#[test]
#[ignore = "needs strace"]
fn a_full_disk_at_any_step_locks_nobody_out() {
    interrupt_each(&["/^symlink", "/^link", "fsync"], "error=ENOSPC");
}

/// Has strace inject `fault` at each of these system calls in turn, while joining and renewing.
fn interrupt_each(calls: &[&str], fault: &str) {
    let fleet = Fleet::new("");
    for call in calls {
        for step in 1.. {
            let interrupt = |flags: &str| {
                let line = format!("-f -o trace -e {call} -e inject={call}:{fault}:when={step}");
                let mut strace = fleet.site.command("strace", &line);
                let enroll = format!("enroll {} {flags}", fleet.host("web"));
                strace.arg(env!("CARGO_BIN_EXE_weftls"));
                strace.args(enroll.split_whitespace());
                let killed = Process::spawn(strace).finish().code.is_none();
                killed || fleet.site.read("trace").contains("INJECTED")
            };
            let _ = fs::remove_dir_all(fleet.site.path("hosts"));
            fleet.token("web", "");
            let while_joining = interrupt("");
            if fleet.site.path("hosts/web/tls.key").exists() {
                fleet.certificate("web");
            }
            fleet.enroll("web", "").success();

            let while_renewing = interrupt("--force");
            fleet.certificate("web");
            fleet.enroll("web", "--force").success();
            if !while_joining && !while_renewing {
                assert!(step > 1, "{call} was never interrupted");
                break;
            }
        }
    }
}
