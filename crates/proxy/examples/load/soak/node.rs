//! One member of the fleet across its restarts, and the folder that all of them share.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;
use weftls::pki::file::Existing;
use weftls::pki::{CaDirectory, Request};

use super::ledger::{Ledger, Log};
use super::{PATIENCE, wait_for};
use crate::process::Process;

/// A CA, and a folder of credentials for each role.
pub(super) struct Site {
    weftls: PathBuf,
    ca: CaDirectory,
    dir: TempDir,
}

impl Site {
    pub(super) fn new(weftls: &Path) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let ca = CaDirectory::create(dir.path().join("ca"), &Request::new("soak root"))?;
        let site = Self {
            weftls: weftls.into(),
            ca,
            dir,
        };
        for role in ["keydist", "server", "client"] {
            site.issue(role)?;
        }
        Ok(site)
    }

    /// A new key and certificate.
    pub(super) fn issue(&self, role: &str) -> Result<()> {
        self.ca.issue(
            &Request::new(role),
            self.dir.path().join(role),
            Existing::Replace,
        )?;
        Ok(())
    }

    /// A new certificate for the same key, under which a proxy keeps its pool.
    pub(super) fn renew(&self, role: &str) -> Result<()> {
        self.ca
            .renew(self.dir.path().join(role).join("tls.crt"), None)?;
        Ok(())
    }

    /// Each `edit` changes the rule and the targets of the busy route, and which others exist.
    pub(super) fn write_routes(
        &self,
        listen: SocketAddr,
        mut replicas: [SocketAddr; 2],
        edit: usize,
    ) -> Result<()> {
        replicas.rotate_left(edit % 2);
        let ([first, second], seconds) = (replicas, PATIENCE.as_secs());
        let mut text = format!(
            "cert = 'client/tls.crt'\nkey = 'client/tls.key'\ncacert = 'client/ca.crt'\n\
             status = 'unix:host.status'\nconnect-timeout = '{seconds}s'\nlog-level = 'trace'\n\
             override-server-name = 'server'\ndisconnect-revoked = true\n\
             [client.busy]\nlisten = '{listen}'\ntarget = ['{first}', '{second}']\n\
             verify-cn = ['server', 'edit-{edit}']\n"
        );
        for n in edit..edit + 3 {
            text += &format!("[client.c{n}]\nlisten = 'unix:c{n}.sock'\ntarget = '{first}'\n");
            text += &format!(
                "[server.s{n}]\nlisten = 'unix:s{n}.sock'\ntarget = 'unix:c{n}.sock'\nallow-all = true\n"
            );
        }
        Ok(std::fs::write(self.dir.path().join("routes.toml"), text)?)
    }

    fn launch(&self, arguments: &str, listen: SocketAddr) -> Result<(Process, Log)> {
        let log = self.dir.path().join(format!("{}.log", listen.port()));
        let mut command = Command::new(&self.weftls);
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.dir);
        Ok((
            Process::start(&mut command, log.clone(), listen)?,
            Log::open(&log)?,
        ))
    }
}

pub(super) struct Node {
    pub(super) listen: SocketAddr,
    pub(super) process: Process,
    log: Log,
    status: PathBuf,
    arguments: String,
    is_alive: bool,
}

impl Node {
    pub(super) fn start(site: &Site, role: &str, flags: &str) -> Result<Self> {
        let listen = free_port()?;
        let (status, seconds) = (format!("{}.status", listen.port()), PATIENCE.as_secs());
        let arguments = format!(
            "{role} --listen {listen} {flags} --status unix:{status} \
             --cert {role}/tls.crt --key {role}/tls.key --cacert {role}/ca.crt \
             --connect-timeout {seconds}s --log-level trace"
        );
        Self::launch(site, arguments, listen, &status)
    }

    /// A `weftls run` with a client's identity, one of whose routes is spread over `replicas`.
    pub(super) fn start_host(site: &Site, replicas: [SocketAddr; 2]) -> Result<Self> {
        let listen = free_port()?;
        site.write_routes(listen, replicas, 0)?;
        Self::launch(
            site,
            "run --config routes.toml".into(),
            listen,
            "host.status",
        )
    }

    fn launch(site: &Site, arguments: String, listen: SocketAddr, status: &str) -> Result<Self> {
        let (process, log) = site.launch(&arguments, listen)?;
        let status = site.dir.path().join(status);
        Ok(Self {
            listen,
            process,
            log,
            status,
            arguments,
            is_alive: true,
        })
    }

    /// Its log must hold the key of every handshake that it had finished a moment before.
    pub(super) fn kill(&mut self, ledger: &mut Ledger) -> Result<()> {
        if std::mem::take(&mut self.is_alive) {
            // The count of signatures alone would not do: it rises just before a key is logged.
            let finished = self.metrics()?.get("handshake_duration_seconds_count")?;
            let later = self.metrics()?;
            let by_owner = later.get("looma_signatures_total{tier=\"owner\"}")?;
            let counted = (later.one_time_signatures()?).min(finished.saturating_sub(by_owner));
            self.process.kill();
            let logged = self.log.read_into(ledger)?;
            ensure!(
                logged >= counted,
                "{counted} signatures, and only {logged} keys logged"
            );
        }
        Ok(())
    }

    pub(super) fn restart(&mut self, site: &Site) -> Result<()> {
        (self.process, self.log) = site.launch(&self.arguments, self.listen)?;
        self.is_alive = true;
        Ok(())
    }

    pub(super) fn reload(&self) -> Result<()> {
        let reloads = || self.metrics()?.get("reloads_total{result=\"ok\"}");
        let before = reloads()?;
        self.process.signal(Signal::HUP)?;
        wait_for("a reload", || Ok(reloads()? > before))
    }

    /// Enters its keys, which must be as many as its signatures.
    pub(super) fn balance(&mut self, ledger: &mut Ledger) -> Result<()> {
        // A handshake with KeyDist can come between the two readings.
        wait_for("as many keys logged as signatures counted", || {
            Ok(self.log.read_into(ledger)? == self.metrics()?.one_time_signatures()?)
        })
    }

    pub(super) fn metrics(&self) -> Result<Metrics> {
        let (mut stream, mut text) = (UnixStream::connect(&self.status)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /_metrics/prometheus HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut text)?;
        let metrics = Metrics(text);
        ensure!(
            metrics.get("looma_reuses_refused_total")? == 0,
            "a verifier saw a key twice"
        );
        Ok(metrics)
    }
}

/// Outgoing connections come from 127.0.0.1, so none takes this port during an outage.
fn free_port() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.2:0")?.local_addr()?)
}

pub(super) struct Metrics(String);

impl Metrics {
    pub(super) fn get(&self, name: &str) -> Result<u64> {
        let prefix = format!("weftls_{name} ");
        let value = self.0.lines().find_map(|line| line.strip_prefix(&prefix));
        Ok(value
            .with_context(|| format!("no metric {name}"))?
            .parse()?)
    }

    pub(super) fn one_time_signatures(&self) -> Result<u64> {
        let tier = |tier| self.get(&format!("looma_signatures_total{{tier=\"{tier}\"}}"));
        Ok(tier("ready")? + tier("seed")?)
    }
}
