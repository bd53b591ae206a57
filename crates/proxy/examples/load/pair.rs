//! Client and server processes, their certificates, and what they consume.

use std::cell::Cell;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use weftls::pki::{Algorithm, Authority, Request};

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
        let missing = format!("no {}: run `cargo build --release`", weftls.display());
        let bench = Self {
            weftls: weftls.canonicalize().context(missing)?,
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

    /// Gives both weftls proxies a new key and certificate.
    pub(crate) fn rotate(&self, pair: &Pair) -> Result<()> {
        for (role, process) in ROLES.into_iter().zip(&pair.processes) {
            self.issue(role, &self.post_quantum)?;
            kill_process(Pid::from_child(&process.child), Signal::HUP)?;
        }
        Ok(())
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
        let child = (command.current_dir(&self.dir).stderr(File::create(&log)?))
            .spawn()
            .with_context(|| format!("cannot run {command:?}"))?;
        let process = Process { child, log };
        for _ in 0..500 {
            if TcpStream::connect(listen).is_ok() {
                return Ok(process);
            }
            sleep(Duration::from_millis(20));
        }
        bail!("{command:?} failed: {}", fs::read_to_string(&process.log)?)
    }

    /// Issues into a new folder, and points the link `name` at it.
    fn issue(&self, name: &str, ca: &Authority) -> Result<()> {
        let out = self.dir.path().join(self.next_serial().to_string());
        let request = Request::new(name).algorithm(ca.root().algorithm());
        ca.export(&ca.issue(&request)?, &out)?;
        let link = self.dir.path().join("link");
        symlink(out, &link)?;
        Ok(fs::rename(link, self.dir.path().join(name))?)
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
        let mut ticks = 0;
        for process in &self.processes {
            let stat = process.read("stat")?;
            let (_, fields) = stat.rsplit_once(") ").context("malformed stat")?;
            for field in fields.split(' ').skip(11).take(2) {
                ticks += field.parse::<u32>()?;
            }
        }
        Ok(ticks * CLOCK_TICK)
    }

    pub(crate) fn resident_kib(&self) -> Result<[f64; 2]> {
        let resident = |process: &Process| -> Result<f64> {
            let status = process.read("status")?;
            let (_, rest) = status.split_once("VmRSS:").context("a proxy has died")?;
            Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
        };
        Ok([resident(&self.processes[0])?, resident(&self.processes[1])?])
    }

    pub(crate) fn count_in_logs(&self, text: &str) -> Result<usize> {
        let count = |process: &Process| Ok(fs::read_to_string(&process.log)?.matches(text).count());
        self.processes.iter().map(count).sum()
    }
}

struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!(
            "/proc/{}/{file}",
            self.child.id()
        ))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

const ROLES: [&str; 2] = ["server", "client"];
/// Linux reports CPU time in these units on every common architecture.
const CLOCK_TICK: Duration = Duration::from_millis(10);
