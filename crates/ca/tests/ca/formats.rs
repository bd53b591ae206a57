//! Stores that an older or a newer release shares, and files that are not what they should be.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Bar, Selection};
use weftls_pki::Reason;

use super::site::*;
use super::*;

fn with_first_format() -> Site {
    let site = Site::new();
    site.ca();
    site.put("version", "weftls-ca 1\n");
    site.ca().refresh_crl(None).unwrap();
    site
}

#[test]
fn a_store_of_a_later_format_does_not_open() {
    let site = Site::new();
    site.ca();
    site.put("version", "weftls-ca 3\n");
    refused(site.open("ca"), &["a newer one"]);
}

/// A replica of 0.1.1 could lift a bar without telling the ledger.
#[test]
fn a_store_of_the_first_format_gathers_no_ledger() {
    let site = with_first_format();
    let (ca, leaf) = (site.ca(), site.join());
    revoke(&ca, &leaf, Reason::KeyCompromise);
    ca.bar(&Bar::Name("web".into())).unwrap();
    assert!(site.list().contents().ledger.is_none());
    assert!(!ca.published().unwrap().needs_signing(site.now()));

    // So it cannot promise to revoke a name that it has no record of.
    ca.recover(Duration::MAX).unwrap();
    let lost = Selection::Named(Bar::Name("lost".into()));
    refused(
        ca.revoke_selected(&lost, Reason::Unspecified),
        &["no record of"],
    );

    ca.upgrade().unwrap();
    assert!(ca.is_upgraded().unwrap());
    assert_eq!(site.list().contents().ledger, Some(Default::default()));
}

#[test]
fn a_list_that_is_handed_back_repeats_an_upgrade_that_a_restore_undid() {
    let site = with_first_format();
    let (host, backup) = (site.join(), site.backup());
    site.ca().upgrade().unwrap();
    site.ca().bar(&Bar::Name("other".into())).unwrap();
    let held = site.list();
    site.restore(&backup);
    site.ca().merge_list(&host, &held).unwrap();
    assert!(site.list().supersedes(&held));
    assert_eq!(site.get("version"), "weftls-ca 2\n");
}

#[test]
fn a_revocation_of_the_first_format_keeps_its_date_and_reason_until_it_is_pruned() {
    let site = Site::new();
    let mut options = site.options();
    options.store = None;
    let ca = CaDirectory::open_with(site.path("ca"), options).unwrap();
    let leaf = site.issue(&ca, "web");
    fs::create_dir(site.path("ca/revoked")).unwrap();
    let name = format!("ca/revoked/{}", hex::encode_upper(leaf.serial_bytes()));
    site.write(&name, "2020-01-01T00:00:00Z superseded\n");
    ca.refresh_crl(None).unwrap();
    let entry = ca.published().unwrap().lists[0].contents().revoked[leaf.serial_bytes()];
    assert_eq!(
        (entry.time, entry.reason_name()),
        (unix(1_577_836_800), "superseded")
    );

    site.step_clock(2 * DAY);
    ca.prune(None, true).unwrap();
    assert!(ca.published().unwrap().revoked.is_empty());
}

#[test]
fn an_unfinished_write_is_no_record_and_an_odd_file_is_not_read() {
    let site = Site::new();
    let ca = site.in_files();
    site.issue(&ca, "web");
    site.write("ca/issued/.half.crt", "-----BEGIN");
    assert_eq!(ca.records().unwrap().count(), 1);

    let record = site.write("ca/revocations", "");
    let file = fs::File::options().write(true).open(&record).unwrap();
    file.set_len((64 << 20) + 1).unwrap();
    refused(ca.refresh_crl(None), &["revocations", "64 MiB"]);
    fs::remove_file(&record).unwrap();
    fs::create_dir(&record).unwrap();
    refused(ca.refresh_crl(None), &["not a regular file"]);
}

/// Whoever can open a lock can hold up a revocation.
#[cfg(unix)]
#[test]
fn other_users_cannot_open_the_locks() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::new();
    site.in_files().recover(Duration::ZERO).unwrap();
    for name in ["lock", "lock.gate", "lock.tokens"] {
        let found = site.path("ca").join(name).metadata().unwrap();
        assert_eq!(found.permissions().mode() & 0o007, 0, "{name}");
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs root"]
fn as_root_a_command_leaves_its_locks_folders_and_keys_to_the_owner_of_the_ca() {
    use std::os::unix::fs::{MetadataExt, chown};
    const OWNER: u32 = 12345;
    let site = Site::new();
    chown(site.path("ca/ca.key"), Some(OWNER), Some(OWNER)).unwrap();
    let (ca, next) = (site.in_files(), site.path("next"));
    ca.intermediate(&quick("next"), &next).unwrap();
    ca.rotate(&next, Duration::ZERO).unwrap();
    let kept = hex::encode(weftls_pki::online::key_hash(ca.certificate()));
    for name in [
        "lock",
        "lock.gate",
        "issued",
        "ca.key",
        &format!("keys/{kept}.key"),
    ] {
        let found = site.path("ca").join(name).metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), (OWNER, OWNER), "{name}");
    }
}
