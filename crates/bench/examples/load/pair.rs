//! Client and server processes, their certificates, and what they consume.

use std::cell::Cell;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use weftls::pki::{Algorithm, Authority, Request};

use crate::process::Process;

/// A scratch folder with two CAs, and a backend for pairs to forward to.
pub(crate) struct Bench {
    weftls: PathBuf,
    backend: SocketAddr,
    dir: TempDir,
    post_quantum: Authority,
    classical: Authority,
    serial: Cell<usize>,
}

impl Bench {
    pub(crate) fn new(weftls: PathBuf, backend: SocketAddr) -> Result<Self> {
        let bench = Self {
            weftls,
            backend,
            dir: tempfile::tempdir()?,
            post_quantum: Authority::generate("ML-DSA root", Algorithm::MlDsa44)?,
            classical: Authority::generate("ECDSA root", Algorithm::EcdsaP256)?,
            serial: Cell::new(0),
        };
        for role in ROLES {
            bench.issue(role, &bench.post_quantum)?;
        }
        Ok(bench)
    }

    /// A weftls pair with ML-DSA-44 certificates, and default settings but for `flags`.
    pub(crate) fn weftls(&self, flags: &[&str]) -> Result<Pair> {
        self.weftls_at(&self.weftls, flags)
    }

    /// The same with another build.
    pub(crate) fn weftls_at(&self, program: &Path, flags: &[&str]) -> Result<Pair> {
        self.pair(|role, listen, target| {
            let peer = match role {
                "server" => "--allow-cn client",
                _ => "--override-server-name server",
            };
            let line = format!(
                "{role} --listen {listen} --target {target} {peer} \
                 --cert {role}/tls.crt --key {role}/tls.key --cacert {role}/ca.crt"
            );
            let mut command = Command::new(program);
            command.args(line.split(' ')).args(flags);
            Ok(command)
        })
    }

    pub(crate) fn backend(&self) -> SocketAddr {
        self.backend
    }

    pub(crate) fn write_routes(&self, text: &str) -> Result<()> {
        Ok(fs::write(self.dir.path().join("routes.toml"), text)?)
    }

    /// Starts `weftls run`, and returns once its `last` route listens.
    pub(crate) fn run_routes(&self, last: SocketAddr) -> Result<Process> {
        let mut command = Command::new(&self.weftls);
        command.env(weftls_os::clones::NEVER_CLONED_VARIABLE, "1");
        command.args(["run", "--config", "routes.toml"]);
        self.start(command, last)
    }

    /// An HAProxy pair: mutual TLS 1.3 with ECDSA P-256, X25519 and AES-128-GCM, with no
    /// resumption and no log.
    pub(crate) fn haproxy(&self, program: &Path, buffer: usize, mode: Mode) -> Result<Pair> {
        self.pair(|role, listen, target| {
            let name = format!("haproxy-{role}-{buffer}-{mode:?}");
            self.issue(&name, &self.classical)?;
            let folder = self.dir.path().join(&name);
            fs::copy(folder.join("tls.key"), folder.join("tls.crt.key"))?;
            let tls = format!(
                "ssl crt {name}/tls.crt verify required ssl-min-ver TLSv1.3 no-tls-tickets \
                 ciphersuites TLS_AES_128_GCM_SHA256 curves X25519"
            );
            let peer = format!("haproxy-server-{buffer}-{mode:?}");
            let (accepting, dialling) = match role {
                _ if mode == Mode::Plaintext => (String::new(), String::new()),
                "server" => (format!("{tls} ca-verify-file {name}/ca.crt"), String::new()),
                _ => (
                    String::new(),
                    format!("{tls} ca-file {name}/ca.crt verifyhost {peer} no-ssl-reuse"),
                ),
            };
            let mode_settings = match mode {
                Mode::Plaintext | Mode::Tcp => "mode tcp",
                Mode::Http1 | Mode::Http2 => "mode http\n http-reuse always",
            };
            let version = if mode == Mode::Http2 { "proto h2" } else { "" };
            let settings = format!(
                "global\n maxconn 1000\n tune.bufsize {buffer}\n tune.ssl.cachesize 0\n\
                 listen bench\n {mode_settings}\n \
                 timeout connect 10s\n timeout client 60s\n timeout server 60s\n \
                 bind {listen} {accepting} {version}\n server next {target} {dialling} {version}\n"
            );
            let file = folder.join("haproxy.cfg");
            fs::write(&file, settings)?;
            let mut command = Command::new(program);
            command.args(["-db", "-f"]).arg(file);
            Ok(command)
        })
    }

    fn pair(
        &self,
        command: impl Fn(&str, SocketAddr, SocketAddr) -> Result<Command>,
    ) -> Result<Pair> {
        let start = |role, target| -> Result<(Process, SocketAddr)> {
            // HAProxy cannot report a port that the system chose.
            let listen = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            Ok((self.start(command(role, listen, target)?, listen)?, listen))
        };
        let (server, tunnel) = start("server", self.backend)?;
        let (client, entry) = start("client", tunnel)?;
        let processes = [server, client];
        Ok(Pair { processes, entry })
    }

    fn start(&self, mut command: Command, listen: SocketAddr) -> Result<Process> {
        let log = self.dir.path().join(format!("{}.log", self.next_serial()));
        Process::start(command.current_dir(&self.dir), log, listen)
    }

    fn issue(&self, name: &str, ca: &Authority) -> Result<()> {
        let request = Request::new(name).algorithm(ca.root().algorithm());
        Ok(ca.export(&ca.issue(&request)?, self.dir.path().join(name))?)
    }

    fn next_serial(&self) -> usize {
        self.serial.replace(self.serial.get() + 1)
    }
}

/// What an HAProxy pair speaks. In HTTP, it shares its connections among all callers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    /// TCP with no TLS at all, which is the limit for any pair that copies bytes.
    Plaintext,
    Tcp,
    Http1,
    Http2,
}

/// A server proxy and a client proxy.
pub(crate) struct Pair {
    processes: [Process; 2],
    entry: SocketAddr,
}

impl Pair {
    /// Where the client proxy accepts plaintext.
    pub(crate) fn entry(&self) -> SocketAddr {
        self.entry
    }

    /// User and system time of both processes, with all their threads.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        self.processes.iter().map(Process::cpu).sum()
    }

    pub(crate) fn resident_kib(&self) -> Result<[f64; 2]> {
        let [server, client] = &self.processes;
        Ok([server.resident_kib()?, client.resident_kib()?])
    }
}

const ROLES: [&str; 2] = ["server", "client"];
