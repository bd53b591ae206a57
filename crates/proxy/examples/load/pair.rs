//! Client and server processes, their certificates, and what they consume.

use std::cell::Cell;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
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
        self.pair(|role, listen, target| {
            let peer = match role {
                "server" => "--allow-cn client",
                _ => "--override-server-name server",
            };
            let line = format!(
                "{role} --listen {listen} --target {target} {peer} \
                 --cert {role}/tls.crt --key {role}/tls.key --cacert {role}/ca.crt"
            );
            let mut command = Command::new(&self.weftls);
            command.args(line.split(' ')).args(flags);
            Ok(command)
        })
    }

    /// A stunnel pair: mutual TLS 1.3 with ECDSA, X25519, weftls's cipher and no resumption.
    pub(crate) fn stunnel(&self) -> Result<Pair> {
        self.pair(|role, listen, target| {
            let name = format!("stunnel-{role}");
            self.issue(&name, &self.classical)?;
            let (client, peer) = match role {
                "server" => ("no", "stunnel-client"),
                _ => ("yes", "stunnel-server"),
            };
            let settings = format!(
                "foreground = yes\nsyslog = no\ndebug = err\n[bench]\n\
                 client = {client}\naccept = {listen}\nconnect = {target}\n\
                 cert = {name}/tls.crt\nkey = {name}/tls.key\nCAfile = {name}/ca.crt\n\
                 verifyChain = yes\ncheckHost = {peer}\nsslVersionMin = TLSv1.3\n\
                 ciphersuites = TLS_AES_128_GCM_SHA256\nsessionResume = no\n\
                 socket = l:TCP_NODELAY=1\nsocket = r:TCP_NODELAY=1\n"
            );
            let file = self.dir.path().join(format!("{name}.conf"));
            fs::write(&file, settings)?;
            let mut command = Command::new("stunnel");
            command.arg(file);
            Ok(command)
        })
    }

    fn pair(
        &self,
        command: impl Fn(&str, SocketAddr, SocketAddr) -> Result<Command>,
    ) -> Result<Pair> {
        let start = |role, target| -> Result<(Process, SocketAddr)> {
            // stunnel cannot report a port that the system chose.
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
