//! Connections through a small fleet in hybrid mode, with one disturbance in each round.
//!
//! Replicas share a key, and a process comes back from SIGKILL with the key that it had, since
//! that is where a one-time key could repeat.

use std::net::SocketAddr;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use self::callers::{Callers, Lane};
use self::ledger::Ledger;
use self::node::{Node, Site};
use crate::median;

mod callers;
mod ledger;
mod node;

/// Blocks, so it needs a thread beside the runtime's.
pub(crate) fn run(
    weftls: &Path,
    backend: SocketAddr,
    count: u64,
    rounds: u64,
    limit: Option<Duration>,
) -> Result<()> {
    let (started, mut fleet) = (Instant::now(), Fleet::start(weftls, backend)?);
    let mut memory = Vec::new();
    for (round, event) in (1..=rounds).zip(EVENTS.into_iter().cycle()) {
        (fleet.round(event, count * round / rounds))
            .with_context(|| format!("round {round}, {event:?}"))?;
        let lasting = [SERVER, CLIENT, HOST].map(|n| fleet.proxies[n].process.resident_kib());
        let [server, client, host] = lasting;
        let resident = [server?, client?, host?];
        memory.push(resident);
        if round % rounds.div_ceil(10) == 0 {
            eprintln!("{:8} connections: {}", fleet.done(), describe(resident));
        }
        if round >= MIN_ROUNDS && limit.is_some_and(|limit| started.elapsed() >= limit) {
            break;
        }
    }
    let (rounds, seconds) = (memory.len(), started.elapsed().as_secs());
    println!(
        "{} connections in {rounds} rounds and {seconds} s",
        fleet.done()
    );
    fleet.conclude()?;
    check_flat(&memory)
}

#[derive(Clone, Copy, Debug)]
enum Event {
    RenewCertificates,
    KillClient,
    KillKeyDist,
    DiscardKeys,
    StartKeyDist,
    KillServer,
    ReplaceKeys,
    EditRoutes,
    HangServer,
}

const EVENTS: [Event; 9] = [
    Event::RenewCertificates,
    Event::KillClient,
    Event::KillKeyDist,
    Event::DiscardKeys,
    Event::StartKeyDist,
    Event::KillServer,
    Event::ReplaceKeys,
    Event::EditRoutes,
    Event::HangServer,
];
/// One pass through the events for each quarter of the run.
pub(crate) const MIN_ROUNDS: u64 = 4 * EVENTS.len() as u64;

struct Fleet {
    keydist: Node,
    proxies: [Node; 6],
    /// Between lasting proxies, from the mortal client, to the mortal server, and from the host
    /// with many routes to both servers.
    lanes: [Lane; 4],
    edits: usize,
    ledger: Ledger,
    site: Site,
}

const SERVER: usize = 0;
const CLIENT: usize = 1;
const MORTAL_CLIENT: usize = 2;
const MORTAL_SERVER: usize = 3;
const HOST: usize = 5;
const BALANCED_LANE: usize = 3;

impl Fleet {
    fn start(weftls: &Path, backend: SocketAddr) -> Result<Self> {
        let site = Site::new(weftls)?;
        let keydist = Node::start(&site, "keydist", "")?;
        let proxy = |role, peer, target: SocketAddr| {
            let looma = format!("--looma hybrid --keydist {}", keydist.listen);
            Node::start(&site, role, &format!("--target {target} {peer} {looma}"))
        };
        let server = || proxy("server", "--allow-cn client", backend);
        let client = |to: &Node| proxy("client", "--override-server-name server", to.listen);
        let (lasting, mortal) = (server()?, server()?);
        let [first, second, third] = [client(&lasting)?, client(&lasting)?, client(&mortal)?];
        let host = Node::start_host(&site, [lasting.listen, mortal.listen])?;
        Ok(Self {
            keydist,
            lanes: [&first, &second, &third, &host].map(|client| Lane::new(client.listen)),
            proxies: [lasting, first, second, mortal, third, host],
            edits: 0,
            ledger: Ledger::default(),
            site,
        })
    }

    /// Makes connections until there have been `goal` in all, with `event` halfway.
    fn round(&mut self, event: Event, goal: u64) -> Result<()> {
        let (callers, halfway) = (Callers::start(&self.lanes), self.done().midpoint(goal));
        callers.wait_for(|| self.done() >= halfway)?;
        self.disturb(event, &callers)?;
        let marks = self.lanes.each_ref().map(Lane::done);
        let recovered = || (self.lanes.iter().zip(marks)).all(|(lane, mark)| lane.done() > mark);
        callers.wait_for(|| self.done() >= goal && recovered())?;
        callers.stop()?;
        let ledger = &mut self.ledger;
        (self.proxies.iter_mut()).try_for_each(|proxy| proxy.balance(ledger))
    }

    fn disturb(&mut self, event: Event, callers: &Callers) -> Result<()> {
        match event {
            Event::RenewCertificates => self.reload(Site::renew),
            Event::ReplaceKeys => self.reload(Site::issue),
            Event::DiscardKeys => {
                (self.proxies.iter()).try_for_each(|proxy| proxy.process.signal(Signal::USR2))
            }
            Event::KillKeyDist => self.keydist.kill(&mut self.ledger),
            Event::StartKeyDist => self.keydist.restart(&self.site),
            Event::KillClient => self.lanes[1].outage(|| {
                self.proxies[MORTAL_CLIENT].kill(&mut self.ledger)?;
                self.proxies[MORTAL_CLIENT].restart(&self.site)
            }),
            // The host may lose what the replica held as it died, but nothing while it is dead.
            Event::KillServer => self.lanes[2].outage(|| {
                let (lane, server) = (&self.lanes[BALANCED_LANE], &mut self.proxies[MORTAL_SERVER]);
                lane.outage(|| server.kill(&mut self.ledger))?;
                goes_on(lane, callers)?;
                server.restart(&self.site)
            }),
            Event::HangServer => {
                let server = &self.proxies[MORTAL_SERVER].process;
                server.signal(Signal::STOP)?;
                goes_on(&self.lanes[BALANCED_LANE], callers)?;
                server.signal(Signal::CONT)
            }
            Event::EditRoutes => {
                self.edits += 1;
                let replicas = [SERVER, MORTAL_SERVER].map(|n| self.proxies[n].listen);
                (self.site).write_routes(self.proxies[HOST].listen, replicas, self.edits)?;
                self.proxies[HOST].reload()
            }
        }
    }

    fn reload(&self, change: impl Fn(&Site, &str) -> Result<()>) -> Result<()> {
        change(&self.site, "server")?;
        change(&self.site, "client")?;
        self.proxies.iter().try_for_each(Node::reload)
    }

    fn done(&self) -> u64 {
        self.lanes.iter().map(Lane::done).sum()
    }

    fn conclude(&mut self) -> Result<()> {
        self.keydist.kill(&mut self.ledger)?;
        let (keys, batches) = (self.ledger.keys(), self.ledger.batches());
        let cut: u64 = self.lanes.iter().map(Lane::cut).sum();
        println!("{keys} one-time keys from {batches} batches; none repeated");
        println!("{cut} other attempts failed, each through a proxy that was killed");

        let (balanced, edits) = (self.lanes[BALANCED_LANE].done(), self.edits);
        println!(
            "{balanced} connections were spread over replicas, amid {edits} edits of the routes"
        );

        // A fleet that had quietly fallen back to something else would prove nothing.
        ensure!(keys >= 8 * batches, "the logs do not name batches");
        for (role, proxy) in [("server", SERVER), ("client", CLIENT)] {
            let metrics = self.proxies[proxy].metrics()?;
            let one_time = metrics.one_time_signatures()?;
            let owner = metrics.get("looma_signatures_total{tier=\"owner\"}")?;
            let omitted = metrics.get("looma_endorsements_omitted_total")?;
            let preloaded = metrics.get(PRELOADED)?;
            let lost = metrics.get("keydist_client_disconnections_total")?;
            println!(
                "lasting {role}: {one_time} one-time signatures ({omitted} with no endorsement), \
                 {owner} by its certificate's key, {preloaded} batches preloaded, KeyDist lost {lost} times"
            );
            ensure!(
                one_time + owner >= self.lanes[0].done(),
                "some connections had no full handshake"
            );
            ensure!(
                one_time > owner && omitted > 0,
                "hybrid Looma was not in use"
            );
            ensure!(preloaded > 0 && lost > 0, "KeyDist was not in use");
        }
        Ok(())
    }
}

/// Waits for some more connections on `lane`.
fn goes_on(lane: &Lane, callers: &Callers) -> Result<()> {
    let before = lane.done();
    callers.wait_for(|| lane.done() > before + 20)
}

fn describe(resident: [f64; 3]) -> String {
    let [server, client, host] = resident.map(|kib| kib / 1024.0);
    format!("server {server:.1} MiB, client {client:.1} MiB, host {host:.1} MiB resident")
}

/// Compares the last quarter with the second. In the first, pools and tables fill.
fn check_flat(memory: &[[f64; 3]]) -> Result<()> {
    let quarter = memory.len() / 4;
    let typical =
        |samples: &[[f64; 3]]| [0, 1, 2].map(|n| median(samples.iter().map(|it| it[n]).collect()));
    let early = typical(&memory[quarter..2 * quarter]);
    let late = typical(&memory[memory.len() - quarter..]);
    println!("second quarter: {}", describe(early));
    println!("last quarter:   {}", describe(late));
    ensure!(
        (0..3).all(|n| late[n] - early[n] <= MAX_GROWTH_KIB),
        "memory grew"
    );
    Ok(())
}

/// Polls until `condition` holds, for long enough to suit a loaded machine.
fn wait_for(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !condition()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

const PRELOADED: &str = "keydist_client_received_total{result=\"preloaded\"}";
const PATIENCE: Duration = Duration::from_secs(300);
const MAX_GROWTH_KIB: f64 = 4096.0;
