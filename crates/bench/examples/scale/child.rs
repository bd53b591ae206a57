//! The party under measurement runs in a process of its own, so that its memory is its alone.

use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use weftls::Endpoint;
use weftls_keydist::{Client, Server, Store};

use crate::Result;
use crate::fleet::Fleet;

/// It exits when its standard input closes, so it cannot outlive us.
pub(crate) struct Child(process::Child);

impl Child {
    /// Starts the role `name` with a certificate of that name, and returns where it listens.
    pub(crate) fn start(
        fleet: &Fleet,
        name: &str,
        keydist: Option<SocketAddr>,
    ) -> Result<(Self, SocketAddr)> {
        let directory = tempfile::tempdir()?;
        fleet.0.export(&fleet.identity(name), directory.path())?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["child", name])
            .arg(directory.path())
            .args(keydist.map(|it| it.to_string()));
        let mut child = Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let address = child.report()?.parse()?;
        Ok((child, address))
    }

    pub(crate) fn report(&mut self) -> Result<String> {
        writeln!(self.0.stdin.as_mut().ok_or("no pipe")?)?;
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
        Ok(line.trim().to_owned())
    }

    /// The most memory that it has had resident.
    pub(crate) fn peak_mib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .ok_or("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// The time that its present threads have run.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let statistics = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += statistics
                .split(' ')
                .next()
                .unwrap_or_default()
                .parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }
}

pub(crate) async fn run_keydist(directory: &str) -> Result {
    let server = Server::new(load(directory)?, Store::default());
    let listening = server.listen("127.0.0.1:0").await?;
    answer(listening.address(), || format!("{:?}", server.stats()))
}

pub(crate) async fn run_verifier(directory: &str, keydist: &str) -> Result {
    let endpoint = load(directory)?;
    let client = Client::attach(&endpoint, [keydist])?;
    assert!(client.wait_ready(Duration::from_secs(60)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, server) = (listener.local_addr()?, endpoint.clone());
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            server.accept(tcp).await?.0.shutdown().await?;
        }
        io::Result::Ok(())
    });
    answer(address, || {
        let stats = endpoint.stats();
        let (held, preloaded) = (stats.held_batches, stats.preloaded_batches);
        format!(
            "{held} batches used, {preloaded} prefetched, {} names followed",
            client.stats().names
        )
    })
}

fn load(directory: &str) -> Result<Endpoint> {
    let file = |name| Path::new(directory).join(name);
    Ok(Endpoint::from_files(
        file("tls.crt"),
        file("tls.key"),
        file("ca.crt"),
    )?)
}

/// Answers the first line of input with the address, and each later one with a report.
fn answer(address: SocketAddr, report: impl Fn() -> String) -> Result {
    for (number, line) in io::stdin().lines().enumerate() {
        line?;
        println!(
            "{}",
            if number == 0 {
                address.to_string()
            } else {
                report()
            }
        );
    }
    Ok(())
}
