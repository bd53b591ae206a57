//! `weftls ca`, `inspect` and `verify`, run as an operator runs them.

mod durability;
mod init;
mod lifecycle;
mod openssl;
mod outside;
mod records;
mod service;

#[path = "../proxy"]
mod proxy {
    #[allow(dead_code, unused_imports, reason = "only a part is used here")]
    pub(crate) mod support;
}

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use weftls_pki::Certificate;

const WEFTLS: &str = env!("CARGO_BIN_EXE_weftls");

/// A scratch directory in which commands run. Their arguments are split at spaces.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a root in `ca` and a leaf in `web`.
    fn with_ca() -> Self {
        let shell = Self::new();
        shell.ok("ca init --dir ca --name root");
        shell.ok("ca issue --dir ca --name web --out web");
        shell
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).env_remove("CACERT_PATH");
        command.env_remove("WEFTLS_CA_STORE");
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(WEFTLS)
            .args(arguments.split_whitespace())
            .output()
            .unwrap()
    }

    /// Returns standard output, then standard error.
    #[track_caller]
    fn ok(&self, arguments: &str) -> String {
        succeeded(arguments, self.run(arguments))
    }

    /// Asserts exit status 1, no output, and one line of error with all of `parts`.
    #[track_caller]
    fn fails(&self, arguments: &str, parts: &[&str]) {
        let output = self.run(arguments);
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}: {error}");
        assert!(output.stdout.is_empty(), "{arguments}");
        let lines: Vec<_> = error
            .lines()
            .filter(|line| !line.starts_with("weftls: note: "))
            .collect();
        assert_eq!(lines.len(), 1, "{arguments}: {error}");
        contains(lines[0], parts);
    }

    fn inspect(&self, file: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("inspect --json {file}"))).unwrap()
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    fn leaf(&self, file: &str) -> Certificate {
        Certificate::chain_from_file(self.path(file))
            .unwrap()
            .remove(0)
    }

    /// Every file under `directory`, with its contents.
    fn snapshot(&self, directory: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.0.path().join(directory)).unwrap() {
            let path = entry.unwrap().path();
            match path.is_dir() {
                true => files.extend(self.snapshot(path)),
                false => files.extend([(path.clone(), fs::read(path).unwrap())]),
            }
        }
        files
    }
}

#[track_caller]
fn succeeded(what: &str, output: Output) -> String {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{what}: {text}");
    text
}

#[track_caller]
fn contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}
