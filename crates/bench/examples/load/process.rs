//! A child process with a log file. It is killed when dropped.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

pub(crate) struct Process(Child, PathBuf);

impl Process {
    /// Returns once `listen` accepts connections. For QUIC only the log can tell.
    pub(crate) fn start(command: &mut Command, log: PathBuf, listen: SocketAddr) -> Result<Self> {
        // Others may append to the same file.
        let file = File::options().append(true).create_new(true).open(&log)?;
        let child = command.stderr(file).spawn();
        let mut process = Self(
            child.with_context(|| format!("cannot run {command:?}"))?,
            log.clone(),
        );
        for _ in 0..6000 {
            if process.0.try_wait()?.is_some() {
                break;
            }
            let is_quic = command.get_args().any(|argument| argument == "--quic");
            let is_ready = match is_quic {
                true => fs::read_to_string(&log)?.contains("listening"),
                false => TcpStream::connect(listen).is_ok(),
            };
            if is_ready {
                return Ok(process);
            }
            sleep(Duration::from_millis(20));
        }
        bail!("{command:?} failed: {}", fs::read_to_string(log)?)
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// The processes that it has forked.
    pub(crate) fn workers(&self) -> Result<Vec<Pid>> {
        let ids = self.read(&format!("task/{}/children", self.0.id()))?;
        let parse = |id: &str| Pid::from_raw(id.parse()?).context("malformed process id");
        ids.split_whitespace().map(parse).collect()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.id(), signal)?)
    }

    /// Sends SIGKILL, and waits for the end.
    pub(crate) fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// User and system time, with all its threads.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        let stat = self.read("stat")?;
        let (_, fields) = stat.rsplit_once(") ").context("malformed stat")?;
        let times = fields.split(' ').skip(11).take(2);
        let times = times.map(|ticks| Ok(ticks.parse::<u32>()? * CLOCK_TICK));
        times.sum()
    }

    pub(crate) fn resident_kib(&self) -> Result<f64> {
        resident_kib(self.id())
    }

    /// The name of each thread.
    pub(crate) fn threads(&self) -> Result<Vec<String>> {
        let name = |task: std::io::Result<fs::DirEntry>| {
            Ok(fs::read_to_string(task?.path().join("comm"))?.trim().into())
        };
        fs::read_dir(format!("/proc/{}/task", self.0.id()))?
            .map(name)
            .collect()
    }

    pub(crate) fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.1)?)
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.0.id()))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn resident_kib(id: Pid) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
    let (_, rest) = status.split_once("VmRSS:").context("a process has died")?;
    Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
}

/// Linux reports CPU time in these units on every common architecture.
const CLOCK_TICK: Duration = Duration::from_millis(10);
