//! `weftls kem` and `weftls bench kem`, run as a user would.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use weftls_hqc::{DecapsulationKey, Level, Params, Revision};

#[test]
fn both_parties_print_the_same_secret() {
    for (algorithm, public_len, ciphertext_len) in [
        ("hqc-1", 2241, 4433),
        ("hqc-3", 4514, 8978),
        ("hqc-5", 7237, 14421),
    ] {
        for (revision, other) in [
            ("", "--revision 2026-02"),
            ("--revision 2026-02", "--revision 5.1"),
        ] {
            let folder = Folder::new();
            let scheme = format!("--algorithm {algorithm} {revision}");
            assert_eq!(
                folder.ok(&format!("kem keygen {scheme} --key key --pub pub")),
                ""
            );
            let sent = folder.ok(&format!("kem encaps {scheme} --pub pub --out ct"));
            assert_eq!(hex::decode(sent.trim_end()).unwrap().len(), 32);
            assert_eq!(
                folder.ok(&format!("kem decaps {scheme} --key key --in ct")),
                sent
            );
            assert_ne!(
                folder.ok(&format!(
                    "kem decaps --algorithm {algorithm} {other} --key key --in ct"
                )),
                sent
            );

            let lens = ["key", "pub", "ct"].map(|name| folder.read(name).len());
            assert_eq!(lens, [32, public_len, ciphertext_len]);
            let mode = fs::metadata(folder.0.path().join("key"))
                .unwrap()
                .permissions()
                .mode();
            assert_eq!(mode & 0o777, 0o600);
        }
    }
}

/// The first key of the HQC team's response file, and its answer to a ciphertext of zeros.
#[test]
fn a_stored_seed_gives_the_known_rejection_secret() {
    let folder = Folder::new();
    let seed = "7c9935a0b07694aa0c6d10e4db6b1add2fd81a25ccb148032dcd739936737f2d";
    folder.write("key", hex::decode(seed).unwrap());
    folder.write("ct", [0; 4433]);
    assert_eq!(
        folder.ok("kem decaps --algorithm hqc-1 --key key --in ct"),
        "99bf71a90b53e16944e550ceec445d7fac16597c489035cff32ba9e6016ebf8f\n"
    );
}

#[test]
fn the_long_private_key_of_the_older_revision_is_read_and_checked() {
    let key = DecapsulationKey::from_seed(Params::new(Level::Hqc1, Revision::V2026_02), &[7; 32]);
    let (ciphertext, secret) = key.encapsulation_key().encapsulate().unwrap();
    let mut long = [key.encapsulation_key().as_bytes(), &[0; 48], key.seed()].concat();
    let folder = Folder::new();
    folder.write("key", &long);
    folder.write("ct", ciphertext);
    let decaps = "kem decaps --algorithm hqc-1 --revision 2026-02 --key key --in ct";
    assert_eq!(folder.ok(decaps).trim_end(), hex::encode(secret.as_bytes()));
    folder.fails(
        "kem decaps --algorithm hqc-1 --key key --in ct",
        1,
        "32 raw bytes",
    );
    long[100] ^= 1;
    folder.write("key", &long);
    folder.fails(decaps, 1, "does not come from its seed");
}

#[test]
fn nothing_is_overwritten_and_no_half_pair_is_left() {
    let folder = Folder::new();
    folder.ok("kem keygen --algorithm hqc-1 --key key --pub pub");
    let before = [folder.read("key"), folder.read("pub")];
    for command in [
        "keygen --key key --pub new",
        "keygen --key new --pub pub",
        "keygen --key new --pub ./new",
        "encaps --pub pub --out key",
    ] {
        folder.fails(&format!("kem {command} --algorithm hqc-1"), 1, "exists");
    }
    folder.fails(
        "kem keygen --algorithm hqc-1 --key new --pub new",
        2,
        "same file",
    );
    assert_eq!([folder.read("key"), folder.read("pub")], before);
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 2);
}

#[test]
fn bad_input_is_named() {
    let folder = Folder::new();
    folder.ok("kem keygen --algorithm hqc-1 --key key --pub pub");
    folder.write("empty", []);
    folder.write("ones", [255; 2241]);
    for (command, status, cause) in [
        (
            "encaps --algorithm hqc-3 --pub pub --out ct",
            1,
            "2241 bytes, not 4514",
        ),
        ("encaps --algorithm hqc-1 --pub ones --out ct", 1, "padding"),
        (
            "encaps --algorithm hqc-1 --pub absent --out ct",
            1,
            "absent",
        ),
        (
            "decaps --algorithm hqc-1 --key key --in empty",
            1,
            "0 bytes, not 4433",
        ),
        (
            "decaps --algorithm hqc-1 --key pub --in empty",
            1,
            "has 2241",
        ),
        (
            "decaps --algorithm hqc-1 --key empty --in empty",
            1,
            "has 0",
        ),
        ("keygen --algorithm hqc-2 --key a --pub b", 2, "hqc-3"),
        (
            "keygen --algorithm hqc-1 --revision 5.0 --key a --pub b",
            2,
            "2026-02",
        ),
    ] {
        folder.fails(&format!("kem {command}"), status, cause);
    }
}

#[test]
fn the_benchmark_has_its_rows_and_obeys_the_cap() {
    let folder = Folder::new();
    let mut command = folder.command("bench kem --json --rounds 1 --no-handshakes");
    let output = command.env("WEFTLS_BACKEND", "portable").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = report["rows"].as_array().unwrap();
    assert!(report["notes"][0].as_str().unwrap().contains("on portable"));
    assert_eq!(rows.len(), 3 * (5 + 3));
    for name in [
        "hqc-1-keygen",
        "hqc-3-encaps",
        "hqc-5-decaps",
        "hqc-5-decaps-seed",
        "ml-kem-768-encaps",
    ] {
        let row = rows.iter().find(|row| row["name"] == name).expect(name);
        assert!(row["p50_us"].is_f64());
    }
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weftls"));
        command
            .args(line.split_whitespace())
            .current_dir(self.0.path());
        command
    }

    fn ok(&self, line: &str) -> String {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(line).output().unwrap();
        assert!(
            status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&stderr)
        );
        String::from_utf8(stdout).unwrap()
    }

    fn fails(&self, line: &str, code: i32, cause: &str) {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert_eq!(
            (status.code(), stdout.len()),
            (Some(code), 0),
            "{line}: {stderr}"
        );
        assert!(stderr.contains(cause), "{line}: {stderr}");
    }
}
