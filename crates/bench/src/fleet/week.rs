//! `weftls bench week`: seven certificate lifetimes of a fleet, with all that can happen in them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use weftls::{Endpoint, Looma};
use weftls_enroll::client::{Builder, Client, Renewal};
use weftls_os::sync::lock;

use super::site::{Service, Site, in_parallel, patiently, raise_file_limit};
use crate::console::note;
use crate::report::{Report, Row};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many hosts there are, besides a pair of proxies
    #[arg(long, default_value_t = 500, value_name = "N", value_parser = clap::value_parser!(u16).range(3..=5000))]
    identities: u16,
    /// How many seconds a certificate, and so a day, lasts
    #[arg(long, default_value_t = 9, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(5..=60))]
    day: u16,
    /// Have the two replicas share this PostgreSQL database, and not the CA's directory
    #[arg(long, value_name = "URL")]
    store: Option<String>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        // The hosts say why they could not renew.
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        let _ = warnings.with_writer(std::io::stderr).try_init();
        raise_file_limit()?;
        let week = Week::start(self.identities.into(), self.day.into(), self.store)?;
        let (requests, events) = thread::scope(|scope| {
            let traffic = scope.spawn(|| {
                let requests = week.runtime.block_on(week.send_requests());
                week.over.store(true, Ordering::Relaxed);
                requests
            });
            let events = week.live();
            week.over.store(true, Ordering::Relaxed);
            (traffic.join(), events)
        });
        let requests = requests.unwrap_or_else(|cause| std::panic::resume_unwind(cause))?;
        let refusals = events?;
        for host in &week.hosts[1..] {
            let issuer = host
                .client
                .identity()
                .map(|identity| identity.leaf().issuer());
            ensure!(
                issuer.as_deref() == Some("CN=issuer-3"),
                "{} is behind",
                host.name
            );
        }

        let mut report = Report::default();
        let row = Row::untimed("week").with("identities", self.identities);
        let row = row.with("seconds", week.started.elapsed().as_secs());
        report.push(
            row.with("requests", requests)
                .with("refused_the_revoked", refusals),
        );
        report.note("No request failed but the revoked host's. One that did would have ended the run with an error.");
        Ok(report)
    }
}

struct Week {
    /// The first is the one that gets revoked.
    hosts: Vec<Host>,
    /// A server proxy and a client proxy.
    proxies: [Service; 2],
    replicas: Arc<Mutex<Vec<Service>>>,
    revoked: AtomicBool,
    over: AtomicBool,
    day: Duration,
    started: Instant,
    runtime: Runtime,
    site: Site,
}

impl Week {
    fn start(identities: usize, day: u64, store: Option<String>) -> anyhow::Result<Self> {
        let (site, runtime, day) = (Site::new(store)?, Runtime::new()?, Duration::from_secs(day));
        let replicas = Arc::new(Mutex::new(vec![replica(&site, day)?, replica(&site, day)?]));
        let (front, echo) = (listen(&runtime)?, listen(&runtime)?);
        let (ca, backend) = (front.local_addr()?.to_string(), echo.local_addr()?);
        runtime.spawn(balance(front, replicas.clone()));
        runtime.spawn(async move {
            while let Ok((stream, _)) = echo.accept().await {
                let (mut from, mut to) = stream.into_split();
                tokio::spawn(async move { copy(&mut from, &mut to).await });
            }
        });

        let proxy = |name: &str, line: String| {
            site.token(name)?;
            let interval = fetch_interval(day).as_millis();
            site.start(&format!(
                "{line} --ca {ca} --identity {name} --token-file {name}.token --timed-reload {interval}ms"
            ))
        };
        let server = proxy("orders", format!("server --allow-all --target {backend}"))?;
        let line = format!(
            "client --override-server-name orders --target {}",
            server.address
        );
        let proxies = [server, proxy("billing", line)?];

        let hosts = in_parallel(JOINERS, |first| {
            let names = (first..identities)
                .step_by(JOINERS)
                .map(|index| format!("host-{index}"));
            let join = |name: String| {
                let builder = site.host(&name, &ca)?.interval(fetch_interval(day));
                Host::join(name, builder)
            };
            names.map(join).collect::<anyhow::Result<Vec<_>>>()
        })?;
        Ok(Self {
            hosts: hosts.into_iter().flatten().collect(),
            proxies,
            replicas,
            revoked: AtomicBool::new(false),
            over: AtomicBool::new(false),
            day,
            started: Instant::now(),
            runtime,
            site,
        })
    }

    /// Does what the operator does. Returns how many hosts were seen to refuse the revoked one.
    fn live(&self) -> anyhow::Result<usize> {
        let site = &self.site;
        let replicas = || lock(&self.replicas);
        // The CA itself says when a root has had its notice, and when an old key can go.
        let when_allowed = |line: &str| patiently(|| site.run(line));
        let retire = || {
            thread::sleep(self.day + Duration::from_secs(1));
            when_allowed("ca retire --dir ca")
        };
        let notice = 2 * fetch_interval(self.day);

        self.at_day(1, "a replica is killed")?;
        replicas()[0].kill();

        self.at_day(2, "it returns, and the intermediate rotates")?;
        let returned = replica(site, self.day)?;
        replicas()[0] = returned;
        site.run("ca intermediate --dir root --name issuer-2 --out issuer-2")?;
        site.run("ca rotate --dir ca --to issuer-2")?;
        retire()?;

        self.at_day(3, "the root rotates")?;
        site.run("ca init --dir root-2 --name root-2")?;
        site.run("ca link --dir root --root root-2/ca.crt --out link.crt")?;
        site.run("ca announce --dir ca --link link.crt")?;
        site.run("ca intermediate --dir root-2 --name issuer-3 --out issuer-3")?;
        let seconds = notice.as_secs() + 1;
        when_allowed(&format!(
            "ca rotate --dir ca --to issuer-3 --notice {seconds}s"
        ))?;
        retire()?;

        self.at_day(6, "a host is revoked")?;
        let (victim, others) = self.hosts.split_first().context("there are no hosts")?;
        // So that it is the revocation that stops it, and not its expiry.
        victim.client.renew()?;
        self.revoked.store(true, Ordering::SeqCst);
        site.run(&format!("ca revoke --dir ca --name {}", victim.name))?;
        thread::sleep(notice);
        for host in others {
            match self.runtime.block_on(victim.call(host)) {
                Err(error) if error.to_string().contains("revoked") => {}
                outcome => bail!("{} missed the revocation: {outcome:?}", host.name),
            }
        }

        self.at_day(7, "the week is over")?;
        Ok(others.len())
    }

    fn at_day(&self, day: u32, event: &str) -> anyhow::Result<()> {
        ensure!(!self.over.load(Ordering::Relaxed), "a request has failed");
        thread::sleep((self.day * day).saturating_sub(self.started.elapsed()));
        let seconds = self.started.elapsed().as_secs();
        note(format_args!("{seconds:3} s: {event}"));
        Ok(())
    }

    /// Has each host in turn call another, and counts the calls. It ends at the first failure.
    async fn send_requests(&self) -> anyhow::Result<usize> {
        let mut requests = 0;
        for (turn, caller) in self.hosts.iter().cycle().enumerate() {
            if self.over.load(Ordering::Relaxed) {
                break;
            }
            let callee = &self.hosts[fastrand::usize(..self.hosts.len())];
            let mut outcome = caller.call(callee).await;
            let has_victim = [caller, callee]
                .iter()
                .any(|host| host.name == self.hosts[0].name);
            if has_victim && self.revoked.load(Ordering::SeqCst) {
                continue;
            }
            if turn % 10 == 0 {
                outcome = outcome.and(self.call_through_proxies().await);
                requests += 1;
            }
            let (seconds, from, to) =
                (self.started.elapsed().as_secs(), &caller.name, &callee.name);
            outcome.with_context(|| format!("after {seconds} s, the turn of {from} and {to}"))?;
            requests += 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(requests)
    }

    async fn call_through_proxies(&self) -> anyhow::Result<()> {
        let exchange = async {
            let mut stream = TcpStream::connect(&self.proxies[1].address).await?;
            stream.write_u8(7).await?;
            stream.shutdown().await?;
            stream.read_u8().await
        };
        let answer = tokio::time::timeout(self.day, exchange).await?;
        ensure!(
            answer.context("the proxies failed")? == 7,
            "the echo is wrong"
        );
        Ok(())
    }
}

struct Host {
    name: String,
    client: Client,
    endpoint: Endpoint,
    _renewal: Renewal,
}

impl Host {
    fn join(name: String, builder: Builder) -> anyhow::Result<Self> {
        let client = builder.start()?;
        // Looma is off, because preparing one-time keys for 500 hosts would take the whole machine.
        let endpoint = Endpoint::builder(client.credentials()?).looma(Looma::Off);
        let endpoint = endpoint.build()?;
        Ok(Self {
            _renewal: client.keep_fresh(&endpoint)?,
            name,
            client,
            endpoint,
        })
    }

    /// A mutual handshake in memory, which both sides have to accept.
    async fn call(&self, callee: &Self) -> anyhow::Result<()> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting = self.endpoint.connect(callee.name.clone().try_into()?, near);
        match tokio::join!(callee.endpoint.accept(far), connecting) {
            (Ok(_), Ok(_)) => Ok(()),
            (accepted, connected) => {
                let causes = [accepted.err(), connected.err()].into_iter().flatten();
                bail!(
                    causes
                        .map(|cause| cause.to_string())
                        .collect::<Vec<_>>()
                        .join("; ")
                )
            }
        }
    }
}

fn replica(site: &Site, day: Duration) -> anyhow::Result<Service> {
    site.serve(&format!("--valid-for {}s", day.as_secs()))
}

fn fetch_interval(day: Duration) -> Duration {
    day / 4
}

fn listen(runtime: &Runtime) -> std::io::Result<TcpListener> {
    runtime.block_on(TcpListener::bind("127.0.0.1:0"))
}

/// A load balancer, which tries the other replica if one refuses the connection.
async fn balance(front: TcpListener, replicas: Arc<Mutex<Vec<Service>>>) {
    while let Ok((mut near, _)) = front.accept().await {
        let replicas = lock(&replicas);
        let first = fastrand::usize(..2);
        let order = [first, 1 - first].map(|index| replicas[index].address.clone());
        tokio::spawn(async move {
            let mut far = match TcpStream::connect(&order[0]).await {
                Ok(far) => far,
                Err(_) => TcpStream::connect(&order[1]).await?,
            };
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            copy_bidirectional(&mut near, &mut far).await
        });
    }
}

const JOINERS: usize = 4;
