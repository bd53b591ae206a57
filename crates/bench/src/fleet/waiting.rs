//! `weftls bench waiting`: what it costs a CA, and each host, to hear of revocations at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::header::{ETAG, HeaderValue, IF_NONE_MATCH};
use hyper::{Request, StatusCode};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use weftls::{Credentials, Endpoint, Looma};
use weftls_ca::CaDirectory;
use weftls_enroll::wire;
use weftls_http::{Connection, within};
use weftls_pki::{Algorithm, Certificate, Identity, PrivateKey, Trust};

use super::site::{Site, patiently, raise_file_limit};
use super::{fill, traffic};
use crate::console::note;
use crate::report::{Report, Row};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many hosts wait at one replica; each takes a descriptor there and one here
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    hosts: u16,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        raise_file_limit()?;
        let mut report = Report::default();
        report.push(tell(self.hosts.into())?);
        report.push(traffic::idle_day()?);
        report.note("The hosts that wait make a real host's requests, but neither check nor save the list. They share this machine with the CA.");
        report.note("told_s runs from the end of `ca revoke` until the last host has the list and has checked the roots. peak_mib is the CA's peak resident memory.");
        report.note(traffic::METHOD);
        Ok(report)
    }
}

fn tell(count: usize) -> anyhow::Result<Row> {
    note(format_args!("issuing {count} certificates"));
    let (site, runtime) = (Site::new(None)?, Runtime::new()?);
    let (ca, key) = (
        CaDirectory::open(site.path("ca"))?,
        PrivateKey::generate(Algorithm::MlDsa44)?,
    );
    let leaves = fill(&ca, count, &key, Some)?;
    let service = site.serve("--status 127.0.0.1:0")?;
    site.host("victim", &service.address)?.start()?;

    note("connecting");
    let fleet = Arc::new(Fleet {
        address: service.address.clone(),
        issuer: ca.certificate().to_pem(),
        trust: Trust::from_file(site.path("root/ca.crt"))?,
        key,
        connecting: Semaphore::new(32),
        failures: AtomicUsize::new(0),
    });
    let mut hosts = JoinSet::new();
    for leaf in leaves {
        let fleet = fleet.clone();
        let host = async move {
            let told = fleet.wait_for_news(leaf).await;
            (fleet.failures).fetch_add(told.is_err().into(), Ordering::Relaxed);
            told
        };
        hosts.spawn_on(host, runtime.handle());
    }
    let has_failed = patiently(|| {
        let waiting = runtime.block_on(service.metric("ca_waiting_hosts"))?;
        let has_failed = fleet.failures.load(Ordering::Relaxed) > 0;
        ensure!(has_failed || waiting == count, "only {waiting} hosts wait");
        Ok(has_failed)
    })?;
    if has_failed {
        let first = runtime.block_on(hosts.join_next());
        first.context("a host is missing")???;
    }

    site.run("ca revoke --dir ca --name victim")?;
    let (revoked, mut slowest) = (Instant::now(), Duration::ZERO);
    // The connections stay open until all have been told.
    let told = runtime.block_on(hosts.join_all());
    for outcome in &told {
        let (time, _) = outcome
            .as_ref()
            .map_err(|error| anyhow::anyhow!("{error:#}"))?;
        slowest = slowest.max(time.saturating_duration_since(revoked));
    }
    Ok(Row::untimed("one replica")
        .with("hosts", count)
        .with(
            "peak_mib",
            service.peak_memory()? as f64 / f64::from(1 << 20),
        )
        .with("told_s", slowest.as_secs_f64()))
}

/// What the hosts share, which includes their key.
struct Fleet {
    address: String,
    issuer: String,
    trust: Trust,
    key: PrivateKey,
    connecting: Semaphore,
    failures: AtomicUsize,
}

impl Fleet {
    /// Returns when a new list had arrived, and the connection.
    async fn wait_for_news(&self, leaf: Certificate) -> anyhow::Result<(Instant, Connection)> {
        let turn = self.connecting.acquire().await?;
        let mut connection = self.connect(leaf).await?;
        let (mut lists, mut authorities) = (None, None);
        get(&mut connection, wire::CRLS, &mut lists, 0).await?;
        get(&mut connection, wire::CACERTS, &mut authorities, 0).await?;
        drop(turn);
        let has_news = get(&mut connection, wire::CRLS, &mut lists, 285).await?;
        ensure!(
            has_news,
            "the CA has no room for a host; raise `ulimit -Hn`"
        );
        get(&mut connection, wire::CACERTS, &mut authorities, 0).await?;
        Ok((Instant::now(), connection))
    }

    async fn connect(&self, leaf: Certificate) -> anyhow::Result<Connection> {
        let (chain, key) = (leaf.to_pem() + &self.issuer, self.key.to_pem());
        let identity = Identity::from_bytes("chain", chain.as_bytes(), "key", key.as_bytes())?;
        let credentials = Credentials::new(self.trust.clone()).identity(identity);
        let endpoint = Endpoint::builder(credentials).looma(Looma::Off).build()?;
        let tcp = TcpStream::connect(&self.address).await?;
        tcp.set_nodelay(true)?;
        let (stream, _) = endpoint.connect("127.0.0.1".try_into()?, tcp).await?;
        Ok(Connection::over(stream).await?)
    }
}

/// Returns whether the document had another tag.
async fn get(
    connection: &mut Connection,
    path: &str,
    tag: &mut Option<HeaderValue>,
    wait: u64,
) -> anyhow::Result<bool> {
    let mut request = Request::get(path);
    if let Some(tag) = &tag {
        request = request.header(IF_NONE_MATCH, tag);
    }
    if wait > 0 {
        request = request.header(wire::PREFER, format!("wait={wait}"));
    }
    let sending = connection.send(request.body(Bytes::new())?, wire::MAX_LISTS_BYTES);
    let reply = within(Duration::from_secs(wait + 60), sending).await?;
    *tag = reply.headers().get(ETAG).cloned();
    Ok(reply.status() == StatusCode::OK)
}
