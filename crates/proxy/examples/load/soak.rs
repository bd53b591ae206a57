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
use crate::{describe, median};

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
        let [server, client] = [SERVER, CLIENT].map(|n| fleet.proxies[n].process.resident_kib());
        let resident = [server?, client?];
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
}

const EVENTS: [Event; 7] = [
    Event::RenewCertificates,
    Event::KillClient,
    Event::KillKeyDist,
    Event::DiscardKeys,
    Event::StartKeyDist,
    Event::KillServer,
    Event::ReplaceKeys,
];
/// One pass through the events for each quarter of the run.
pub(crate) const MIN_ROUNDS: u64 = 4 * EVENTS.len() as u64;

struct Fleet {
    keydist: Node,
    proxies: [Node; 5],
    /// Between lasting proxies, from the mortal client, and to the mortal server.
    lanes: [Lane; 3],
    ledger: Ledger,
    site: Site,
}

const SERVER: usize = 0;
const CLIENT: usize = 1;
const MORTAL_CLIENT: usize = 2;
const MORTAL_SERVER: usize = 3;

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
        Ok(Self {
            keydist,
            lanes: [&first, &second, &third].map(|client| Lane::new(client.listen)),
            proxies: [lasting, first, second, mortal, third],
            ledger: Ledger::default(),
            site,
        })
    }

    /// Makes connections until there have been `goal` in all, with `event` halfway.
    fn round(&mut self, event: Event, goal: u64) -> Result<()> {
        let (callers, halfway) = (Callers::start(&self.lanes), self.done().midpoint(goal));
        callers.wait_for(|| self.done() >= halfway)?;
        self.disturb(event)?;
        let marks = self.lanes.each_ref().map(Lane::done);
        let recovered = || (self.lanes.iter().zip(marks)).all(|(lane, mark)| lane.done() > mark);
        callers.wait_for(|| self.done() >= goal && recovered())?;
        callers.stop()?;
        let ledger = &mut self.ledger;
        (self.proxies.iter_mut()).try_for_each(|proxy| proxy.balance(ledger))
    }

    fn disturb(&mut self, event: Event) -> Result<()> {
        match event {
            Event::RenewCertificates => self.reload(Site::renew),
            Event::ReplaceKeys => self.reload(Site::issue),
            Event::DiscardKeys => {
                (self.proxies.iter()).try_for_each(|proxy| proxy.process.signal(Signal::USR2))
            }
            Event::KillKeyDist => self.keydist.kill(&mut self.ledger),
            Event::StartKeyDist => self.keydist.restart(&self.site),
            Event::KillClient => self.bounce(MORTAL_CLIENT, 1),
            Event::KillServer => self.bounce(MORTAL_SERVER, 2),
        }
    }

    fn reload(&self, change: impl Fn(&Site, &str) -> Result<()>) -> Result<()> {
        change(&self.site, "server")?;
        change(&self.site, "client")?;
        self.proxies.iter().try_for_each(Node::reload)
    }

    fn bounce(&mut self, proxy: usize, lane: usize) -> Result<()> {
        self.lanes[lane].outage(|| {
            self.proxies[proxy].kill(&mut self.ledger)?;
            self.proxies[proxy].restart(&self.site)
        })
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

/// Compares the last quarter with the second. In the first, pools and tables fill.
fn check_flat(memory: &[[f64; 2]]) -> Result<()> {
    let quarter = memory.len() / 4;
    let typical =
        |samples: &[[f64; 2]]| [0, 1].map(|n| median(samples.iter().map(|it| it[n]).collect()));
    let early = typical(&memory[quarter..2 * quarter]);
    let late = typical(&memory[memory.len() - quarter..]);
    println!("second quarter: {}", describe(early));
    println!("last quarter:   {}", describe(late));
    ensure!(
        (0..2).all(|n| late[n] - early[n] <= MAX_GROWTH_KIB),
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
