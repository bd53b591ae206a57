//! An unmodified nginx with the OpenSSL provider, as a web server that demands a certificate.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getuid, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::ledger::{Ledger, Log};
use super::site::{Site, free_port};
use super::{Options, PATIENCE, wait_for};
use crate::process::Process;

pub(super) struct Nginx {
    pub(super) name: &'static str,
    pub(super) listen: SocketAddr,
    pub(super) master: Process,
    pub(super) workers: Vec<Pid>,
    log: Log,
    killed: u64,
}

impl Nginx {
    pub(super) fn start(
        site: &Site,
        options: &Options,
        name: &'static str,
        workers: usize,
    ) -> Result<Self> {
        let (module, peers) = (&options.module, &options.peers);
        let missing = format!(
            "no {}: run `cargo build --release -p weftls-openssl`",
            module.display()
        );
        let module = module.canonicalize().context(missing)?;
        let missing = format!("no nginx beside {}", peers.display());
        let program = peers
            .join("../sbin/nginx")
            .canonicalize()
            .context(missing)?;

        let (folder, cnf) = (site.dir.path(), format!("{name}.cnf"));
        let mut configure = site.weftls("openssl-config --module");
        configure
            .arg(module)
            .arg("--log")
            .arg(folder.join(format!("{name}.log")));
        site.save(&mut configure, &cnf)?;

        let (listen, conf) = (free_port()?, format!("{name}.conf"));
        let user = if getuid().is_root() { "user root;" } else { "" };
        let seconds = PATIENCE.as_secs();
        let unused = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let unused = String::from_iter(unused.map(|it| format!("{it}_temp_path .;")));
        let settings = format!(
            "daemon off; pid {name}.pid; error_log stderr notice; worker_processes {workers}; {user}
            events {{}}
            http {{ access_log off; {unused} server {{
                listen {listen} ssl; ssl_certificate nginx/tls.crt; ssl_certificate_key nginx/tls.key;
                ssl_client_certificate nginx/ca.crt; ssl_verify_client on; ssl_session_tickets off;
                client_header_timeout {seconds}s; lingering_close always;
                return 200 'hello $ssl_client_s_dn';
            }} }}"
        );
        site.write(&conf, settings)?;

        let mut command = Command::new(program);
        command
            .args(["-e", "stderr", "-c", &conf, "-p"])
            .arg(folder);
        command.env("OPENSSL_CONF", folder.join(cnf));
        let (master, log) = site.launch(name, &mut command, listen)?;
        let mut nginx = Self {
            name,
            listen,
            master,
            workers: Vec::new(),
            log,
            killed: 0,
        };
        nginx.wait_for_new_workers(workers)?;
        Ok(nginx)
    }

    pub(super) fn reload(&mut self) -> Result<()> {
        self.master.signal(Signal::HUP)?;
        self.wait_for_new_workers(self.workers.len())
    }

    pub(super) fn kill_workers(&mut self) -> Result<()> {
        for &worker in &self.workers {
            kill_process(worker, Signal::KILL)?;
            self.killed += 1;
        }
        self.wait_for_new_workers(self.workers.len())
    }

    fn wait_for_new_workers(&mut self, count: usize) -> Result<()> {
        let old = std::mem::take(&mut self.workers);
        wait_for("nginx's new workers", || {
            self.workers = self.master.workers()?;
            Ok(self.workers.len() == count && !self.workers.iter().any(|it| old.contains(it)))
        })
    }

    /// Enters its keys, which must be at least as many as its client has `verified`.
    pub(super) fn balance(&mut self, ledger: &mut Ledger, verified: u64) -> Result<()> {
        let logged = self.log.read_into(ledger)?;
        ensure!(
            logged >= verified,
            "nginx made {verified} one-time signatures, and logged only {logged} keys"
        );
        ensure!(self.log.deaths <= self.killed, "a worker of nginx crashed");
        Ok(())
    }
}

/// Makes one connection through the client proxy at `entry`, whose certificate nginx must name.
pub(super) async fn call(entry: SocketAddr) -> Result<()> {
    let (mut stream, mut reply) = (TcpStream::connect(entry).await?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    stream.read_to_string(&mut reply).await?;
    ensure!(reply.ends_with("hello CN=client"), "nginx said {reply:?}");
    Ok(())
}

/// SIGKILL for the master alone would leave its workers running.
impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.master.signal(Signal::TERM);
        let _ = wait_for("nginx to end", || Ok(self.master.resident_kib().is_err()));
    }
}
