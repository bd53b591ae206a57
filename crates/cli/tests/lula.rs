//! `weftls lula` and `weftls bench lula`, run as a user would.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;
use tempfile::TempDir;

const WEFTLS: &str = env!("CARGO_BIN_EXE_weftls");

/// The known answers for the seed 0, 1, ..., 47 and a message of 32 zero bytes.
const PUBLIC_KEY: &str = "202122232425262728292a2b2c2d2e2fb941bdf09f9fbadd6ea6bcc0e9a24f8c";
const SIGNATURE_SHA256: &str = "0eac221dd97b32ff077f830ec1cdd3fcf8a5ad712cefd01de6ee7666aaacac22";

/// A working folder with the files `seed`, `message`, `key`, `pub`, and a `cache` of the index.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        static FILES: OnceLock<[(&str, Vec<u8>); 5]> = OnceLock::new();
        let files = FILES.get_or_init(|| {
            let folder = Self(tempfile::tempdir().unwrap());
            folder.write("seed", Vec::from_iter(0..48));
            folder.write("message", [0; 32]);
            folder.ok("lula keygen --key key --pub pub --seed-file seed --cache cache");
            ["seed", "message", "key", "pub", "cache"].map(|name| (name, folder.read(name)))
        });
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            folder.write(name, bytes);
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(WEFTLS);
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    /// Runs the command under a shell's `ulimit` options.
    fn limited(&self, limits: &str, line: &str) -> Output {
        let script = format!("trap '' XFSZ; ulimit {limits}; exec \"$0\" {line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, WEFTLS]).current_dir(&self.0);
        shell.output().unwrap()
    }

    #[track_caller]
    fn ok(&self, line: &str) -> Vec<u8> {
        succeeded(self.command(line).output().unwrap())
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, cause: &str) {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {stderr}");
        assert!(stderr.contains(cause), "{line}: {stderr}");
        assert!(code == 2 || stderr.lines().count() == 1, "{stderr}");
        assert!(output.stdout.is_empty());
    }

    fn cache_status(&self) -> Value {
        let status = self.ok("lula status --key key --cache cache --json");
        serde_json::from_slice::<Value>(&status).unwrap()["cache"].take()
    }
}

#[track_caller]
fn succeeded(output: Output) -> Vec<u8> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {stderr}", output.status);
    output.stdout
}

#[track_caller]
fn assert_known_answer(signature: &[u8]) {
    assert_eq!(hex::encode(digest(&SHA256, signature)), SIGNATURE_SHA256);
}

/// The command signed correctly, and warned about its cache.
#[track_caller]
fn assert_signs_but_warns(output: Output, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_known_answer(&succeeded(output));
    assert!(stderr.contains("warning: cache"), "{stderr}");
    assert!(stderr.contains(cause), "{stderr}");
}

const SIGN: &str = "lula sign --key key --cache cache --in message --out -";

#[test]
fn signs_the_known_answer_and_verifies_it() {
    let folder = Folder::new();
    folder.ok("lula sign --key key --in message --out sig");
    assert_known_answer(&folder.read("sig"));
    folder.ok("lula verify --pub pub --in message --sig sig");

    assert_eq!(folder.ok("lula pubkey --key key"), folder.read("pub"));
    folder.write("raw", folder.ok("lula pubkey --key key --raw"));
    assert_eq!(hex::encode(folder.read("raw")), PUBLIC_KEY);
    folder.ok("lula verify --pub raw --set q40 --in message --sig sig");

    let c = String::from_utf8(folder.ok("lula pubkey --pub pub --c")).unwrap();
    assert!(c.starts_with("static const struct lula_key lula_public_key = {LULA_Q40, {\n"));
    assert_eq!(
        String::from_iter(c.split("0x").skip(1).map(|byte| &byte[..2])),
        PUBLIC_KEY
    );

    folder.write("short", &folder.read("sig")[..100]);
    for (arguments, code, cause) in [
        ("--pub pub --in seed --sig sig", 1, "does not match"),
        (
            "--pub pub --in message --sig sig --context x",
            1,
            "does not match",
        ),
        (
            "--pub pub --in message --sig sig --prehash",
            1,
            "does not match",
        ),
        (
            "--pub pub --in message --sig short",
            1,
            "short: the signature has 100",
        ),
        ("--pub pub --in absent --sig sig", 1, "cannot read absent"),
        (
            "--pub key --in message --sig sig",
            1,
            "key: this is a private key",
        ),
        ("--pub raw --in message --sig sig", 2, "--set is needed"),
        (
            "--pub raw --set lula-i --in message --sig sig",
            1,
            "should have 5720",
        ),
        (
            "--pub raw --set lula-i --in message --sig sig --prehash",
            1,
            "neither",
        ),
        (
            "--pub pub --set lula-i --in message --sig sig",
            1,
            "the set is q40",
        ),
        (
            "--pub raw --set tiny --in message --sig sig",
            2,
            "q40 or lula-i",
        ),
    ] {
        folder.fails(&format!("lula verify {arguments}"), code, cause);
    }
    folder.fails(&format!("{SIGN} --context {}", "x".repeat(256)), 2, "255");
}

#[test]
fn keys_are_private_fresh_and_never_overwritten() {
    let folder = Folder::new();
    folder.ok("lula keygen --key new.key --pub new.pub");
    assert_eq!(
        folder.path("new.key").metadata().unwrap().mode() & 0o777,
        0o600
    );
    assert_ne!(folder.read("new.pub"), folder.read("pub"));

    let before = ["key", "pub", "message"].map(|name| folder.read(name));
    for (line, code, cause) in [
        ("keygen --key key --pub b", 1, "key already exists"),
        ("keygen --key a --pub pub", 1, "pub already exists"),
        ("keygen --key a --pub absent/b", 1, "cannot write absent/b"),
        ("keygen --key a --pub ./a", 2, "same file"),
        (
            "keygen --key a --pub b --seed-file message",
            1,
            "this file has 32",
        ),
        ("sign --key key --in message --out ./key", 2, "same file"),
        ("sign --key key --in message --out message", 2, "same file"),
        (
            "sign --key pub --in message --out a",
            1,
            "pub: this is a public key",
        ),
        ("fill --key key --cache key", 1, "not a LULA cache"),
        ("fill --key new.key --cache cache", 1, "another key"),
        ("fill --key key --cache a --level 15", 1, "0 to 14"),
        ("status --key key --cache a", 1, "cache a: No such file"),
    ] {
        folder.fails(&format!("lula {line}"), code, cause);
        assert!(!folder.path("a").exists() && !folder.path("b").exists());
    }
    assert_eq!(
        before,
        ["key", "pub", "message"].map(|name| folder.read(name))
    );
}

#[test]
fn standard_input_signs_like_a_file() {
    let folder = Folder::new();
    let mut command = folder.command("lula sign --key key --cache cache --in - --out -");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(&[0; 32]).unwrap();
    assert_known_answer(&succeeded(child.wait_with_output().unwrap()));
    assert_eq!(folder.cache_status()["ready"], 1);
}

#[test]
#[cfg(target_os = "linux")]
fn prehashing_a_large_file_needs_under_16_mib() {
    let folder = Folder::new();
    let image = File::create(folder.path("image")).unwrap();
    image.set_len(64 << 20).unwrap();
    let sign = "lula sign --key key --in image --out sig --context v2 --threads 1";
    succeeded(folder.limited("-d 16384", &format!("{sign} --prehash")));
    let verify = "lula verify --pub pub --in image --sig sig --context v2 --prehash";
    succeeded(folder.limited("-d 16384", verify));
    assert_eq!(folder.limited("-d 16384", sign).status.code(), Some(1));

    image.set_len((64 << 20) + 1).unwrap();
    folder.fails(verify, 1, "does not match");
    image.set_len(2 << 30).unwrap();
    folder.fails(sign, 1, "needs --prehash");
}

#[test]
#[cfg(target_os = "linux")]
fn verifying_a_large_file_needs_under_16_mib_without_prehashing_too() {
    let folder = Folder::new();
    let image = File::create(folder.path("image")).unwrap();
    image.set_len((32 << 20) + 1).unwrap();
    succeeded(
        folder
            .command("lula sign --key key --in image")
            .output()
            .unwrap(),
    );
    let verify = "lula verify --pub pub --in image";
    succeeded(folder.limited("-d 16384", verify));

    image.set_len(32 << 20).unwrap();
    folder.fails(verify, 1, "does not match");
}

#[test]
fn a_fill_shares_its_file_and_resumes_after_kill_9() {
    let folder = Folder::new();
    // The limit only ends the process if this test fails before it is killed.
    let mut fill = folder.command("lula fill --key key --cache cache --threads 1 --limit 200");
    let mut fill = fill.stderr(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    while folder.read("cache").len() < 65_600 + 16_676 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    let during = folder.command(SIGN).output().unwrap();
    fill.kill().unwrap();
    assert_eq!(fill.wait().unwrap().code(), None);
    assert_known_answer(&succeeded(during));

    let ready = folder.cache_status()["ready"].as_u64().unwrap();
    assert!(ready >= 2, "one shard from each process");
    assert_known_answer(&folder.ok(SIGN));

    let mut cache = folder.read("cache");
    cache[66_000] ^= 1;
    folder.write("cache", cache);
    assert_eq!(folder.cache_status()["ready"], ready - 1);
    let report = folder.ok("lula fill --key key --cache cache --limit 2");
    let expected = format!("built 2; {} of 4096 shards are ready\n", ready + 1);
    assert_eq!(String::from_utf8(report).unwrap(), expected);
    let status = String::from_utf8(folder.ok("lula status --key key --cache cache")).unwrap();
    assert!(status.contains(PUBLIC_KEY) && status.contains(" 0 damaged"));
}

#[test]
fn a_certificate_authority_key_has_a_cache_but_signs_no_files() {
    let folder = Folder::new();
    folder.ok("ca init --dir ca --algorithm lula");
    let files = "--key ca/ca.key --cache ca/ca.key.cache";
    folder.ok(&format!("lula fill {files} --limit 1"));
    let status = folder.ok(&format!("lula status {files} --json"));
    let status: Value = serde_json::from_slice(&status).unwrap();
    assert_eq!(status["cache"]["index_ready"], true);
    assert!(status["cache"]["ready"].as_u64().unwrap() >= 1);
    let sign = "lula sign --key ca/ca.key --in message --out sig";
    folder.fails(sign, 1, "not a LULA private key file");
}

#[test]
fn a_full_disk_still_signs() {
    let folder = Folder::new();
    assert_signs_but_warns(folder.limited("-f 1", SIGN), "File too large");
    let fill = folder.limited("-f 1", "lula fill --key key --cache cache --threads 1");
    assert_eq!(fill.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&fill.stderr).contains("cache cache: File too large"));
}

#[test]
fn a_read_only_cache_still_signs() {
    let folder = Folder::new();
    let set_mode = |name, mode| {
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(mode)).unwrap();
    };
    let mut command = folder.command(SIGN);
    if rustix::process::geteuid().is_root() {
        // Permissions do not stop root, and another user may be unable to reach the binary.
        let copy = folder.path("weftls");
        succeeded(Command::new("cp").arg(WEFTLS).arg(&copy).output().unwrap());
        for name in [".", "weftls", "key", "message"] {
            set_mode(name, 0o755);
        }
        command = Command::new(copy);
        command
            .args(SIGN.split(' '))
            .current_dir(&folder.0)
            .uid(65534);
    }
    set_mode("cache", 0o444);
    assert_signs_but_warns(command.output().unwrap(), "Permission denied");
}

#[test]
fn the_benchmark_has_its_rows() {
    let rows = bench_rows("");
    let names = Vec::from_iter(rows.iter().map(|row| row["name"].as_str().unwrap()));
    let expected = [
        "q40-sign",
        "q40-verify",
        "q40-restart",
        "q40-no-cache",
        "q40-keygen",
    ];
    assert_eq!(names, expected);
    for row in rows {
        assert_eq!(
            (&row["count"], &row["signature_bytes"]),
            (&1.into(), &5688.into())
        );
        assert!(row["p50_us"].as_f64().unwrap() > 0.0);
        assert_eq!(row["max_us"], row["p99_us"]);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5 in WEFTLS_PEERS"]
fn the_benchmark_compares_with_openssl() {
    let peers = std::env::var("WEFTLS_PEERS").expect("WEFTLS_PEERS is set");
    let rows = bench_rows(&format!("{peers}/openssl"));
    assert_eq!(rows.len(), 11);
    assert_eq!(rows[0]["baseline"], "slh-dsa-128f-sign");
    assert_eq!(rows[6]["name"], "slh-dsa-128f-sign");
    let p50 = |row: usize| rows[row]["p50_us"].as_f64().unwrap();
    assert!((rows[0]["p50_ratio"].as_f64().unwrap() * p50(6) / p50(0) - 1.0).abs() < 1e-9);
}

fn bench_rows(openssl: &str) -> Vec<Value> {
    let mut command = Command::new(WEFTLS);
    command.args("bench lula --json --rounds 1 --messages 1".split(' '));
    if !openssl.is_empty() {
        command.args(["--openssl", openssl]);
    }
    let report: Value = serde_json::from_slice(&succeeded(command.output().unwrap())).unwrap();
    report["rows"].as_array().unwrap().clone()
}

#[test]
fn an_encrypted_key_signs_as_the_plain_one_does() {
    let folder = Folder::new();
    folder.write("one", "first words\r\n");
    folder.write("two", "other words");
    folder.write("stored", include_str!("fixtures/encrypted-lula.key"));
    folder.ok("lula keygen --key locked --pub pub2 --seed-file seed --passphrase-file one");
    assert!(
        folder
            .read("locked")
            .starts_with(b"-----BEGIN ENCRYPTED PRIVATE KEY-----")
    );
    folder.ok(
        "lula encrypt --key locked --passphrase-file one --new-passphrase-file two --out moved",
    );
    assert_eq!(
        folder.path("moved").metadata().unwrap().mode() & 0o777,
        0o600
    );

    let sign = "lula sign --cache cache --in message --out - --key";
    for key in [
        "moved --passphrase-file two",
        "stored --passphrase-file one",
    ] {
        assert_known_answer(&folder.ok(&format!("{sign} {key}")));
    }
    folder.fails(
        &format!("{sign} moved"),
        1,
        "is encrypted; give --passphrase-file",
    );
    folder.fails(
        &format!("{sign} moved --passphrase-file one"),
        1,
        "passphrase is wrong",
    );
    let line = "lula sign --key moved --passphrase-file two --in message --out two";
    folder.fails(line, 2, "the same file");
}

#[test]
fn many_files_are_signed_and_verified_in_one_run() {
    let folder = Folder::new();
    for name in ["a", "b", "c"] {
        folder.write(name, name);
    }
    let fails_for = |line: &str, file: &str| {
        let output = folder.command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), stderr.lines().count()),
            (Some(1), 2),
            "{stderr}"
        );
        assert!(
            stderr.contains(file) && stderr.contains("1 of 4 files failed"),
            "{stderr}"
        );
    };
    let sign = "lula sign --key key --cache cache --threads 3 --in";
    fails_for(&format!("{sign} a missing message b"), "missing");
    assert_known_answer(&folder.read("message.sig"));
    let verify = "lula verify --pub pub --in a b message";
    assert_eq!(folder.ok(verify), b"every signature is valid\n");
    folder.write("c.sig", folder.read("a.sig"));
    fails_for(&format!("{verify} c"), "c.sig");

    folder.fails(&format!("{sign} a a.sig"), 2, "the same file");
    folder.fails(
        &format!("{sign} a b --out both"),
        2,
        "--out is for one file",
    );
    folder.fails(&format!("{sign} -"), 2, "standard input needs --out");
}
