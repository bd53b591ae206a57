//! A weftls pair against a classical HAProxy pair, with wrk or h2load as the caller.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::median;
use crate::pair::{Bench, Mode, Pair};

/// The pairs take turns, `rounds` times for each measure, and the medians are compared.
pub(crate) async fn run(
    bench: &Bench,
    haproxy: &Path,
    http: bool,
    rounds: usize,
    seconds: u32,
) -> Result<()> {
    let versions = output(Command::new(haproxy).arg("-vv")).await?;
    let is_wanted = |line: &&str| line.starts_with("HAProxy ") || line.starts_with("Running on Op");
    (versions.lines().filter(is_wanted)).for_each(|line| println!("{line}"));

    let protocol = if http { "http" } else { "tcp" };
    let ours = ("weftls", bench.weftls(&["--protocol", protocol])?);
    // Its default buffers suit small requests, and larger ones suit bulk.
    let rival = |buffer, mode| anyhow::Ok(("HAProxy", bench.haproxy(haproxy, buffer, mode)?));
    let mode = if http { Mode::Http1 } else { Mode::Tcp };
    let (small, large) = (rival(16 << 10, mode)?, rival(128 << 10, mode)?);
    let third = match http {
        true => rival(16 << 10, Mode::Http2)?,
        false => ("weftls --quic", bench.weftls(&["--quic"])?),
    };
    let plaintext = (!http).then(|| bench.haproxy(haproxy, 128 << 10, Mode::Plaintext));
    let plaintext = plaintext.transpose()?.map(|pair| ("HAProxy, no TLS", pair));
    let mut bulk = vec![&ours, &large];
    bulk.extend(plaintext.iter().flat_map(|plaintext| [&third, plaintext]));
    let grpc = http.then(|| (GRPC_CALLS, vec![&ours, &third]));
    let loads = [
        (NEW_CONNECTIONS, vec![&ours, &small]),
        (SMALL_REQUESTS, vec![&ours, &small]),
        (ONE_DOWNLOAD, bulk.clone()),
        (EIGHT_DOWNLOADS, bulk),
    ];
    for (load, pairs) in loads.into_iter().chain(grpc) {
        println!("\n{}", load.title);
        let rates = compare(&load, &pairs, rounds, seconds).await?;
        println!("  weftls / HAProxy: {:.2}", rates[0] / rates[1]);
        if let [tcp, _, quic, plaintext] = rates[..] {
            println!("  weftls / HAProxy with no TLS: {:.2}", tcp / plaintext);
            println!("  QUIC / TCP: {:.2}", quic / tcp);
        }
    }
    Ok(())
}

async fn compare(
    load: &Load,
    pairs: &[&(&str, Pair)],
    rounds: usize,
    seconds: u32,
) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); pairs.len()];
    // Counted over all rounds, so that work done between a pair's turns is charged to it.
    let cpu_before = (pairs.iter().map(|(_, pair)| pair.cpu())).collect::<Result<Vec<_>>>()?;
    for _ in 0..rounds.max(1) {
        for ((name, pair), samples) in pairs.iter().zip(&mut samples) {
            let rate = load.drive(pair.entry(), seconds).await;
            samples.push(rate.with_context(|| format!("through {name}"))?);
        }
    }
    let mut rates = Vec::new();
    for (((name, pair), samples), before) in pairs.iter().zip(samples).zip(cpu_before) {
        let total = samples.iter().sum::<f64>() * f64::from(seconds);
        let cpu = (pair.cpu()? - before).as_secs_f64() * 1e6 / total;
        let (rate, unit) = (median(samples), load.unit());
        println!("  {name:16}{rate:7.0} {unit} a second, {cpu:6.1} µs of the pair's CPU for each");
        rates.push(rate);
    }
    Ok(rates)
}

struct Load {
    title: &'static str,
    options: &'static [&'static str],
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Small,
    Bulk,
    Grpc,
}

impl Load {
    fn unit(&self) -> &'static str {
        if self.kind == Kind::Bulk {
            "MB"
        } else {
            "requests"
        }
    }

    /// Runs the caller, and returns its rate in our unit.
    async fn drive(&self, entry: SocketAddr, seconds: u32) -> Result<f64> {
        match self.kind {
            Kind::Grpc => self.h2load(entry, seconds).await,
            Kind::Small | Kind::Bulk => self.wrk(entry, seconds).await,
        }
    }

    async fn h2load(&self, entry: SocketAddr, seconds: u32) -> Result<f64> {
        let message = tempfile::NamedTempFile::new()?;
        std::fs::write(&message, crate::web::GRPC_MESSAGE)?;
        let mut h2load = Command::new("h2load");
        h2load.args(self.options).arg("-d").arg(message.path());
        let report =
            output(h2load.args([format!("-D{seconds}"), format!("http://{entry}/a/b")])).await?;
        ensure!(report.contains(" 0 failed, 0 errored"), "{report}");
        let rate = (report.split_once(" req/s,")).and_then(|(before, _)| before.rsplit(' ').next());
        Ok(rate.with_context(|| report.clone())?.parse()?)
    }

    async fn wrk(&self, entry: SocketAddr, seconds: u32) -> Result<f64> {
        let path = if self.kind == Kind::Bulk {
            "bulk"
        } else {
            "small"
        };
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", "--timeout", "60s", &format!("-d{seconds}s")]);
        let report = output(wrk.args(self.options).arg(format!("http://{entry}/{path}"))).await?;
        let has_failed = report.contains("Socket errors") || report.contains("Non-2xx");
        ensure!(!has_failed, "{report}");

        let field = |name| {
            let value = report.lines().find_map(|line| line.strip_prefix(name));
            value.map(str::trim).with_context(|| report.clone())
        };
        if self.kind == Kind::Small {
            return Ok(field("Requests/sec:")?.parse()?);
        }
        let transfer = field("Transfer/sec:")?;
        let number = transfer.trim_end_matches(char::is_alphabetic);
        let units = ["B", "KB", "MB", "GB"];
        let power = (units.iter()).position(|unit| *unit == &transfer[number.len()..]);
        let power = power.with_context(|| report.clone())?;
        Ok(number.parse::<f64>()? * 1024_f64.powi(power as i32) / 1e6)
    }
}

async fn output(command: &mut Command) -> Result<String> {
    let output = command.output().await;
    let output = output.with_context(|| format!("cannot run {:?}", command.as_std()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{:?}: {complaint}",
        command.as_std()
    );
    Ok(String::from_utf8(output.stdout)?)
}

const NEW_CONNECTIONS: Load = Load {
    title: "New connections, 32 at a time, each with one small request",
    options: &["-c32", "-H", "Connection: close"],
    kind: Kind::Small,
};
const SMALL_REQUESTS: Load = Load {
    title: "Small requests on 32 open connections",
    options: &["-c32"],
    kind: Kind::Small,
};
const ONE_DOWNLOAD: Load = Load {
    title: "Bulk, on one connection",
    options: &["-c1"],
    kind: Kind::Bulk,
};
const EIGHT_DOWNLOADS: Load = Load {
    title: "Bulk, on eight connections",
    options: &["-c8"],
    kind: Kind::Bulk,
};
const GRPC_CALLS: Load = Load {
    title: "Unary gRPC calls, 8 at a time on each of 4 connections",
    options: &[
        "-c4",
        "-m8",
        "-H",
        "content-type: application/grpc",
        "-H",
        "te: trailers",
    ],
    kind: Kind::Grpc,
};
