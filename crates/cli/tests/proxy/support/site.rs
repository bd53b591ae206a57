//! A scratch folder with a CA, in which commands run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use weftls::pki::{Algorithm, Authority, Identity, Request};
use weftls::rustls::pki_types::UnixTime;

use super::{Backend, Finished, Process, Proxy};

pub(crate) struct Site {
    dir: TempDir,
    pub(crate) ca: Authority,
}

impl Site {
    /// An ML-DSA-44 CA, with the identities `server` and `client` in folders of those names.
    pub(crate) fn new() -> Self {
        Self::with(Algorithm::MlDsa44)
    }

    pub(crate) fn with(algorithm: Algorithm) -> Self {
        let site = Self {
            dir: tempfile::tempdir().unwrap(),
            ca: Authority::generate("test root", algorithm).unwrap(),
        };
        for name in ["server", "client"] {
            site.issue(name, &named(name).algorithm(algorithm));
        }
        site
    }

    /// Writes `tls.crt`, `tls.key` and `ca.crt` to `folder`, replacing what is there.
    pub(crate) fn issue(&self, folder: &str, request: &Request) -> Identity {
        self.issue_under(&self.ca, folder, request)
    }

    /// The same under another CA. `ca.crt` is still this site's root.
    pub(crate) fn issue_under(&self, ca: &Authority, folder: &str, request: &Request) -> Identity {
        let identity = ca.issue(request).unwrap();
        let key = identity.private_key().unwrap().to_pem();
        self.write(&format!("{folder}/tls.crt"), identity.chain_pem());
        self.write(&format!("{folder}/tls.key"), key.as_bytes());
        self.write(&format!("{folder}/ca.crt"), self.ca.root().to_pem());
        identity
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Any program, to be run in this folder.
    pub(crate) fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(line.split_whitespace())
            .current_dir(self.dir());
        for inherited in ["CERT_PATH", "KEY_PATH", "CACERT_PATH", "NOTIFY_SOCKET"] {
            command.env_remove(inherited);
        }
        command
    }

    pub(crate) fn weftls(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_weftls"), line)
    }

    /// A shell script in which `$0` is the path of `weftls`.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh", "-c");
        command.args([script, env!("CARGO_BIN_EXE_weftls")]);
        command
    }

    /// Runs `weftls` to its end.
    pub(crate) fn run(&self, line: &str) -> Finished {
        Process::spawn(self.weftls(line)).finish()
    }

    /// Starts a long-running `weftls` command on a free port, with status and JSON logs.
    pub(crate) fn start(&self, line: &str) -> Proxy {
        Proxy::start(self.weftls(&format!("{line} {}", Proxy::FLAGS)))
    }

    /// A server proxy with the identity `server`. `flags` must hold an access rule.
    pub(crate) fn server(&self, backend: &Backend, flags: &str) -> Proxy {
        let (target, identity) = (backend.address(), identity("server"));
        self.start(&format!("server --target {target} {identity} {flags}"))
    }

    /// A client proxy with the identity `client`.
    pub(crate) fn client(&self, target: &str, flags: &str) -> Proxy {
        let identity = identity("client");
        self.start(&format!("client --target {target} {identity} {flags}"))
    }

    /// A server that admits `client`, and that client, both with `flags`.
    pub(crate) fn pair(&self, backend: &Backend, flags: &str) -> (Proxy, Proxy) {
        let server = self.server(backend, &format!("--allow-cn client {flags}"));
        let client = self.client(&server.address, flags);
        (server, client)
    }

    /// Probes as the identity in `folder`. The error is what `probe` printed.
    pub(crate) fn probe(&self, target: &str, folder: &str, flags: &str) -> Result<Value, String> {
        let identity = identity(folder);
        let probe = self.run(&format!("probe {target} --json {identity} {flags}"));
        match probe.code {
            Some(0) => Ok(serde_json::from_str(&probe.stdout).unwrap()),
            Some(1) => Err(probe.stderr),
            _ => panic!("{probe:?}"),
        }
    }
}

/// The flags for the identity in `folder`.
pub(crate) fn identity(folder: &str) -> String {
    format!("--cert {folder}/tls.crt --key {folder}/tls.key --cacert {folder}/ca.crt")
}

/// A certificate for `name` that is also good for 127.0.0.1.
pub(crate) fn named(name: &str) -> Request {
    Request::new(name).ip([127, 0, 0, 1])
}

pub(crate) fn ecdsa(name: &str) -> Request {
    named(name).algorithm(Algorithm::EcdsaP256)
}

pub(crate) fn at(seconds_from_now: i64) -> UnixTime {
    let seconds = UnixTime::now()
        .as_secs()
        .saturating_add_signed(seconds_from_now);
    UnixTime::since_unix_epoch(Duration::from_secs(seconds))
}
