//! A scratch folder with a CA, on which this binary's own commands are run.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::TempDir;
use weftls_enroll::client::{Builder, Client};
use weftls_http::Connection;

pub(super) struct Site {
    folder: TempDir,
    store: Option<String>,
}

impl Site {
    /// Makes a root in `root` and an intermediate in `ca`, whose records are in `store` if given.
    pub(super) fn new(store: Option<String>) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let site = Self { folder, store };
        site.run("ca init --dir root --name root-1")?;
        site.run("ca intermediate --dir root --name issuer-1 --out ca")?;
        Ok(site)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `weftls` with the words of `line`, and returns what it printed.
    pub(super) fn run(&self, line: &str) -> anyhow::Result<String> {
        let output = self.command(line)?.output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{line}: {}", complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts a long-running command on a free loopback port.
    pub(super) fn start(&self, line: &str) -> anyhow::Result<Service> {
        let log = self.path(&format!("{:x}.log", fastrand::u64(..)));
        let mut command = self.command(line)?;
        command.args(["--listen", "127.0.0.1:0", "--log-format", "json"]);
        let mut service = Service {
            process: command.stderr(File::create(&log)?).spawn()?,
            address: String::new(),
            status: None,
        };
        (service.address, service.status) = patiently(|| {
            let log = fs::read_to_string(&log)?;
            let mut lines = log.lines().flat_map(serde_json::from_str::<Value>);
            let text = |value: &Value| value.as_str().map(str::to_owned);
            let found =
                lines.find_map(|line| Some((text(&line["listen"])?, text(&line["status"]))));
            found.with_context(|| format!("{line} has not started: {}", log.trim()))
        })?;
        Ok(service)
    }

    pub(super) fn serve(&self, flags: &str) -> anyhow::Result<Service> {
        self.start(&format!("ca serve --dir ca --ip 127.0.0.1 {flags}"))
    }

    /// Writes a token to `NAME.token`.
    pub(super) fn token(&self, name: &str) -> anyhow::Result<PathBuf> {
        let path = self.path(&format!("{name}.token"));
        fs::write(
            &path,
            self.run(&format!("ca token --dir ca --name {name}"))?,
        )?;
        Ok(path)
    }

    /// A host that is ready to join the CA at `address`.
    pub(super) fn host(&self, name: &str, address: &str) -> anyhow::Result<Builder> {
        Ok(Client::builder(address, self.path(name)).token_file(self.token(name)?))
    }

    fn command(&self, line: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        // The operator's own settings must not lead these commands to real files or stores.
        command.env_clear().current_dir(&self.folder);
        command.env(weftls_os::clones::NEVER_CLONED_VARIABLE, "1");
        command.args(line.split_whitespace()).stdin(Stdio::null());
        if let Some(store) = self.store.as_ref().filter(|_| line.contains("--dir ca")) {
            command.args(["--store", store]);
        }
        Ok(command)
    }
}

/// A process that is killed when this is dropped.
pub(super) struct Service {
    process: Child,
    pub(super) address: String,
    status: Option<String>,
}

impl Service {
    /// The gauge `weftls_NAME`.
    pub(super) async fn metric(&self, name: &str) -> anyhow::Result<usize> {
        let status = self.status.as_ref().context("it has no status port")?;
        let mut connection = Connection::over(weftls_http::connect(status).await?).await?;
        let request = Request::get("/_metrics/prometheus").body(Bytes::new())?;
        let reply = connection.send(request, 1 << 20).await?;
        number_after(str::from_utf8(reply.body())?, &format!("\nweftls_{name} "))
    }

    /// In bytes. Only Linux tells.
    pub(super) fn peak_memory(&self) -> anyhow::Result<usize> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        Ok(number_after(&status, "VmHWM:")? << 10)
    }

    pub(super) fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

fn number_after(text: &str, label: &str) -> anyhow::Result<usize> {
    let word = (text.split_once(label)).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word
        .with_context(|| format!("no {}", label.trim()))?
        .parse()?)
}

/// Each host keeps a connection to the CA.
pub(super) fn raise_file_limit() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// Repeats `attempt` until it succeeds, for two minutes at most.
pub(super) fn patiently<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < Duration::from_secs(120) => {
                thread::sleep(Duration::from_millis(50) + started.elapsed() / 4);
            }
            outcome => return outcome,
        }
    }
}

/// Runs `work` for each number below `count`, each on a thread of its own.
pub(super) fn in_parallel<T: Send>(
    count: usize,
    work: impl Fn(usize) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || work(index)))
            .collect();
        let outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes
            .map(|outcome| outcome.unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    })
}
