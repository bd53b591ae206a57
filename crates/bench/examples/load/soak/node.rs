//! One weftls process of the fleet, across its restarts.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::ledger::{Ledger, Log};
use super::site::{Routes, Site, free_port};
use super::{PATIENCE, wait_for};
use crate::process::Process;

pub(super) struct Node {
    pub(super) name: &'static str,
    pub(super) listen: SocketAddr,
    pub(super) process: Process,
    pub(super) log: Log,
    status: PathBuf,
    arguments: String,
    is_alive: bool,
}

impl Node {
    /// `command` lacks only the address, the status port, the timeout and the log level.
    pub(super) fn start(site: &Site, name: &'static str, command: &str) -> Result<Self> {
        let (listen, seconds) = (free_port()?, PATIENCE.as_secs());
        let arguments = format!(
            "{command} --listen {listen} --status unix:{name}.status \
             --connect-timeout {seconds}s --log-level trace"
        );
        Self::launch(site, name, arguments, listen)
    }

    /// A `weftls run` with a client's identity.
    pub(super) fn start_host(site: &Site, routes: &Routes) -> Result<Self> {
        site.write_routes(routes, 0)?;
        Self::launch(site, "host", "run --config routes.toml".into(), routes.busy)
    }

    fn launch(
        site: &Site,
        name: &'static str,
        arguments: String,
        listen: SocketAddr,
    ) -> Result<Self> {
        let (process, log) = site.launch(name, &mut site.weftls(&arguments), listen)?;
        let status = site.dir.path().join(format!("{name}.status"));
        Ok(Self {
            name,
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
        let mut command = site.weftls(&self.arguments);
        (self.process, self.log) = site.launch(self.name, &mut command, self.listen)?;
        self.is_alive = true;
        Ok(())
    }

    /// Sends SIGHUP, and waits for a reload with this `result`.
    pub(super) fn reload(&self, result: &str) -> Result<()> {
        let metric = format!("reloads_total{{result=\"{result}\"}}");
        let reloads = || self.metrics()?.get(&metric);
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

pub(super) struct Metrics(String);

impl Metrics {
    pub(super) fn get(&self, name: &str) -> Result<u64> {
        let prefix = format!("weftls_{name} ");
        let value = self.0.lines().find_map(|line| line.strip_prefix(&prefix));
        Ok(value
            .with_context(|| format!("no metric {name}"))?
            .parse()?)
    }

    /// The handshakes on `route` in which the peer signed with a one-time key.
    pub(super) fn looma_handshakes(&self, route: &str) -> Result<u64> {
        let route = format!("route=\"{route}\"");
        let parts = ["weftls_handshakes_total{", &route, "peer_auth=\"looma\""];
        let lines = self
            .0
            .lines()
            .filter(|line| parts.iter().all(|it| line.contains(it)));
        let values = lines.filter_map(|line| line.rsplit(' ').next());
        values.map(|value| Ok(value.parse::<u64>()?)).sum()
    }

    pub(super) fn one_time_signatures(&self) -> Result<u64> {
        let tier = |tier| self.get(&format!("looma_signatures_total{{tier=\"{tier}\"}}"));
        Ok(tier("ready")? + tier("seed")?)
    }
}
