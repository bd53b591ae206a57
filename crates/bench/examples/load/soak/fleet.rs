//! The processes, the paths through them, and what is done to them.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};

use super::Options;
use super::callers::{Callers, Lane};
use super::ledger::Ledger;
use super::nginx::Nginx;
use super::node::Node;
use super::site::{Routes, Site, free_port};

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    RenewCertificates,
    KillClient,
    ReloadNginx,
    KillKeyDist,
    DiscardKeys,
    StartKeyDist,
    KillServer,
    ReplaceKeys,
    KillCa,
    EditRoutes,
    KillNginxWorkers,
    HangServer,
}

pub(super) const EVENTS: [Event; 12] = [
    Event::RenewCertificates,
    Event::KillClient,
    Event::ReloadNginx,
    Event::KillKeyDist,
    Event::DiscardKeys,
    Event::StartKeyDist,
    Event::KillServer,
    Event::ReplaceKeys,
    Event::KillCa,
    Event::EditRoutes,
    Event::KillNginxWorkers,
    Event::HangServer,
];

pub(super) struct Fleet<'a> {
    ca: Node,
    keydist: Node,
    proxies: [Node; 8],
    /// The first is left alone, so that its worker lives throughout.
    nginx: [Nginx; 2],
    lanes: [Lane; 7],
    routes: Routes,
    edits: usize,
    /// The [`Self::shares`] at the last check.
    checked: Vec<Share>,
    ledger: Ledger,
    site: &'a Site,
}

const SERVER: usize = 0;
const CLIENT: usize = 1;
const MORTAL_CLIENT: usize = 2;
const MORTAL_SERVER: usize = 3;
const HOST: usize = 5;
/// The last two proxies have default settings, and certificates from the online CA.
const ENROLLED: usize = 6;
/// Each lasting proxy that meets only weftls, and a lane through it.
const PAIRED: [(usize, usize); 4] = [
    (ENROLLED, ENROLLED_LANE),
    (ENROLLED + 1, ENROLLED_LANE),
    (SERVER, KEYDIST_LANE),
    (CLIENT, KEYDIST_LANE),
];

const ENROLLED_LANE: usize = 0;
const KEYDIST_LANE: usize = 1;
const MORTAL_CLIENT_LANE: usize = 2;
const MORTAL_SERVER_LANE: usize = 3;
const BALANCED_LANE: usize = 4;
const NGINX_LANES: usize = 5;

/// Something that most handshakes should do, how many have done it, and out of how many.
type Share = (String, u64, u64);

impl<'a> Fleet<'a> {
    pub(super) fn start(site: &'a Site, options: &Options, backend: SocketAddr) -> Result<Self> {
        let nginx = [
            Nginx::start(site, options, "lasting-nginx", 1)?,
            Nginx::start(site, options, "mortal-nginx", 2)?,
        ];
        let life = options.valid_for.as_secs();
        let ca = Node::start(
            site,
            "ca",
            &format!("ca serve --dir ca --valid-for {life}s"),
        )?;
        let files =
            |role| format!("--cert {role}/tls.crt --key {role}/tls.key --cacert {role}/ca.crt");
        let keydist = Node::start(site, "keydist", &format!("keydist {}", files("keydist")))?;

        let with_keydist = |role| format!("{} --keydist {}", files(role), keydist.listen);
        let enrolled = |role| -> Result<String> {
            let token = format!("{role}.token");
            site.save(
                &mut site.weftls(&format!("ca token --dir ca --name {role}")),
                &token,
            )?;
            Ok(format!(
                "--ca {} --identity {role}.identity --token-file {token}",
                ca.listen
            ))
        };
        let server = |name, flags: String| {
            let command = format!("server --target {backend} --allow-cn client {flags}");
            Node::start(site, name, &command)
        };
        let client = |name, to: &Node, flags: String| {
            let target = to.listen;
            let command = format!("client --target {target} --override-server-name server {flags}");
            Node::start(site, name, &command)
        };
        let lasting = server("keydist-server", with_keydist("server"))?;
        let mortal = server("mortal-server", with_keydist("server"))?;
        let first = client("keydist-client", &lasting, with_keydist("client"))?;
        let second = client("mortal-client", &lasting, with_keydist("client"))?;
        let third = client("client-of-mortal", &mortal, with_keydist("client"))?;
        let joined = server("enrolled-server", enrolled("server")?)?;
        let fourth = client("enrolled-client", &joined, enrolled("client")?)?;
        let routes = Routes {
            busy: free_port()?,
            replicas: [lasting.listen, mortal.listen],
            to_nginx: [
                (free_port()?, nginx[0].listen),
                (free_port()?, nginx[1].listen),
            ],
        };
        let host = Node::start_host(site, &routes)?;
        Ok(Self {
            lanes: [
                Lane::new("between enrolled proxies", fourth.listen, 32),
                Lane::new("between lasting proxies with KeyDist", first.listen, 3),
                Lane::new("from the mortal client", second.listen, 3),
                Lane::new("to the mortal server", third.listen, 3),
                Lane::new("from the host to both replicas", host.listen, 4),
                Lane::new("to the lasting nginx", routes.to_nginx[0].0, 1).with_http(),
                Lane::new("to the mortal nginx", routes.to_nginx[1].0, 2).with_http(),
            ],
            proxies: [lasting, first, second, mortal, third, host, joined, fourth],
            ca,
            keydist,
            nginx,
            routes,
            edits: 0,
            checked: Vec::new(),
            ledger: Ledger::default(),
            site,
        })
    }

    /// The processes whose memory is watched.
    pub(super) fn lasting(&self) -> Vec<(&'static str, Pid)> {
        let proxies = [ENROLLED, ENROLLED + 1, SERVER, CLIENT, HOST].map(|n| &self.proxies[n]);
        let mut all = Vec::from(proxies.map(|it| (it.name, it.process.id())));
        all.push(("the worker of lasting-nginx", self.nginx[0].workers[0]));
        all.push(("the master of mortal-nginx", self.nginx[1].master.id()));
        all
    }

    /// Makes connections until there have been `goal` in all, with `event` halfway.
    pub(super) fn round(&mut self, event: Event, goal: u64) -> Result<()> {
        let callers = Callers::start(&self.lanes);
        let outcome = self.under_load(event, goal, &callers);
        // A failed connection says more than a wait that it has spoilt.
        callers.stop().and(outcome)?;
        for proxy in &mut self.proxies {
            proxy.balance(&mut self.ledger).context(proxy.name)?;
        }
        for n in 0..self.nginx.len() {
            let verified = self.verified_of_nginx(n)?;
            self.nginx[n].balance(&mut self.ledger, verified)?;
        }
        Ok(())
    }

    fn under_load(&mut self, event: Event, goal: u64, callers: &Callers) -> Result<()> {
        let halfway = self.done().midpoint(goal);
        callers.wait_for(|| self.done() >= halfway)?;
        self.disturb(event, callers)?;
        let marks = self.lanes.each_ref().map(Lane::done);
        let recovered = || (self.lanes.iter().zip(marks)).all(|(lane, mark)| lane.done() > mark);
        callers.wait_for(|| self.done() >= goal && recovered())
    }

    fn disturb(&mut self, event: Event, callers: &Callers) -> Result<()> {
        match event {
            Event::RenewCertificates => self.reload(Site::renew),
            Event::ReplaceKeys => self.reload(Site::issue),
            Event::DiscardKeys => {
                (self.proxies.iter()).try_for_each(|proxy| proxy.process.signal(Signal::USR2))
            }
            Event::KillKeyDist => self.keydist.kill(&mut self.ledger),
            Event::StartKeyDist => self.keydist.restart(self.site),
            Event::KillClient => self.lanes[MORTAL_CLIENT_LANE].outage(|| {
                self.proxies[MORTAL_CLIENT].kill(&mut self.ledger)?;
                self.proxies[MORTAL_CLIENT].restart(self.site)
            }),
            // The host may lose what the replica held as it died, but nothing while it is dead.
            Event::KillServer => self.lanes[MORTAL_SERVER_LANE].outage(|| {
                let (lane, server) = (&self.lanes[BALANCED_LANE], &mut self.proxies[MORTAL_SERVER]);
                lane.outage(|| server.kill(&mut self.ledger))?;
                goes_on(lane, callers)?;
                server.restart(self.site)
            }),
            Event::HangServer => {
                let server = &self.proxies[MORTAL_SERVER].process;
                server.signal(Signal::STOP)?;
                goes_on(&self.lanes[BALANCED_LANE], callers)?;
                server.signal(Signal::CONT)
            }
            Event::EditRoutes => {
                self.edits += 1;
                self.site.write_routes(&self.routes, self.edits)?;
                self.proxies[HOST].reload("ok")
            }
            // SIGHUP makes the enrolled proxies call the CA, so they do meet the outage.
            Event::KillCa => {
                self.ca.process.kill();
                (self.proxies[ENROLLED..].iter()).try_for_each(|proxy| proxy.reload("failed"))?;
                goes_on(&self.lanes[ENROLLED_LANE], callers)?;
                self.ca.restart(self.site)
            }
            Event::ReloadNginx => self.nginx[1].reload(),
            Event::KillNginxWorkers => {
                self.lanes[NGINX_LANES + 1].outage(|| self.nginx[1].kill_workers())
            }
        }
    }

    fn reload(&self, change: impl Fn(&Site, &str) -> Result<()>) -> Result<()> {
        change(self.site, "server")?;
        change(self.site, "client")?;
        (self.proxies[..ENROLLED].iter()).try_for_each(|proxy| proxy.reload("ok"))
    }

    pub(super) fn done(&self) -> u64 {
        self.lanes.iter().map(Lane::done).sum()
    }

    fn verified_of_nginx(&self, n: usize) -> Result<u64> {
        let metrics = self.proxies[HOST].metrics()?;
        metrics.looma_handshakes(&format!("nginx-{n}"))
    }

    fn shares(&self) -> Result<Vec<Share>> {
        let mut shares = Vec::new();
        for (proxy, _) in PAIRED {
            let (name, metrics) = (self.proxies[proxy].name, self.proxies[proxy].metrics()?);
            let all = metrics.get("handshake_duration_seconds_count")?;
            for (what, part) in [
                ("signed with a one-time key", metrics.one_time_signatures()?),
                (
                    "left out its chain",
                    metrics.get("looma_chains_omitted_total")?,
                ),
                (
                    "left out its endorsement",
                    metrics.get("looma_endorsements_omitted_total")?,
                ),
            ] {
                shares.push((format!("{name} {what}"), part, all));
            }
        }
        for (n, lane) in self.lanes[NGINX_LANES..].iter().enumerate() {
            let what = format!("{} signed with a one-time key", self.nginx[n].name);
            shares.push((what, self.verified_of_nginx(n)?, lane.done()));
        }
        Ok(shares)
    }

    /// A fleet that had quietly fallen back to something else would prove nothing.
    pub(super) fn check_shares_since_last_time(&mut self) -> Result<()> {
        let before = std::mem::take(&mut self.checked);
        self.checked = self.shares()?;
        for (n, (what, part, all)) in self.checked.iter().enumerate() {
            let (old_part, old_all) = before.get(n).map_or((0, 0), |it| (it.1, it.2));
            let (part, all) = (part - old_part, all - old_all);
            ensure!(2 * part > all, "{what} in only {part} of {all} handshakes");
        }
        Ok(())
    }

    /// How often each enrolled proxy has renewed its certificate.
    fn renewals(&self) -> [u64; 2] {
        [0, 1].map(|n| {
            self.proxies[ENROLLED + n]
                .log
                .certificates
                .saturating_sub(1)
        })
    }

    pub(super) fn summary(&self) -> String {
        let (done, keys, batches) = (self.done(), self.ledger.keys(), self.ledger.batches());
        let cut: u64 = self.lanes.iter().map(Lane::cut).sum();
        let renewals: u64 = self.renewals().iter().sum();
        format!(
            "{done} connections, {keys} one-time keys from {batches} batches with none repeated, \
             {renewals} renewals, {cut} attempts failed through a killed process"
        )
    }

    /// `elapsed` is the length of the run, and `life` that of an enrolled proxy's certificate.
    pub(super) fn conclude(&mut self, elapsed: Duration, life: Duration) -> Result<()> {
        self.keydist.kill(&mut self.ledger)?;
        println!("{}", self.summary());
        for lane in &self.lanes {
            let (name, done, cut) = (lane.name, lane.done(), lane.cut());
            let percent = 100 * done / self.done();
            println!("{done:9} ({percent:2}%) {name}; {cut} failed");
        }
        for (what, part, all) in self.shares()? {
            println!("{what} {part} times, for {all} connections");
        }

        ensure!(
            self.ledger.keys() >= 8 * self.ledger.batches(),
            "the logs do not name batches"
        );
        let (renewals, due) = (self.renewals(), elapsed.as_secs() / life.as_secs());
        ensure!(
            renewals.iter().all(|&count| count >= due),
            "{renewals:?} renewals in {due} lifetimes"
        );
        for (proxy, lane) in PAIRED {
            let (name, metrics) = (self.proxies[proxy].name, self.proxies[proxy].metrics()?);
            let owner = metrics.get("looma_signatures_total{tier=\"owner\"}")?;
            ensure!(
                metrics.one_time_signatures()? + owner >= self.lanes[lane].done(),
                "some connections had no full handshake"
            );
            if lane == KEYDIST_LANE {
                let preloaded = metrics.get(PRELOADED)?;
                let lost = metrics.get("keydist_client_disconnections_total")?;
                println!("{name} preloaded {preloaded} batches, and lost KeyDist {lost} times");
                ensure!(preloaded > 0 && lost > 0, "KeyDist was not in use");
            }
        }
        Ok(())
    }
}

/// Waits for some more connections on `lane`.
fn goes_on(lane: &Lane, callers: &Callers) -> Result<()> {
    let before = lane.done();
    callers.wait_for(|| lane.done() > before + 20)
}

const PRELOADED: &str = "keydist_client_received_total{result=\"preloaded\"}";
