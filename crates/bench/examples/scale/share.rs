//! How many handshakes check an endorsement, with and without KeyDist.
//!
//! Peers call one server in random order. The server spends a batch every 1,024 handshakes, and
//! without KeyDist each peer pays for each of those batches once.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use weftls::Endpoint;
use weftls_keydist::{Client, Server, Store};

use crate::Result;
use crate::fleet::{Fleet, handshake};

pub(crate) async fn measure(peers: usize) -> Result {
    let fleet = Fleet::new();
    let keydist = Server::new(fleet.endpoint("keydist"), Store::default());
    let listening = keydist.listen("127.0.0.1:0").await?;
    for (label, address) in [("without", None), ("with", Some(listening.address()))] {
        let (checked, rate) = run(&fleet, peers, address).await?;
        let share = 100.0 * checked as f64 / HANDSHAKES as f64;
        println!(
            "{peers} peers {label} KeyDist, {rate:.0} handshakes a second: \
             {checked} of {HANDSHAKES} checked an endorsement ({share:.2}%)"
        );
    }
    Ok(())
}

async fn run(fleet: &Fleet, peers: usize, keydist: Option<SocketAddr>) -> Result<(usize, f64)> {
    let server = fleet.endpoint("server");
    let peers = Vec::from_iter((0..peers).map(|number| fleet.endpoint(&format!("peer-{number}"))));
    let mut clients = Vec::new();
    for endpoint in peers.iter().chain([&server]).filter(|_| keydist.is_some()) {
        let client = Client::attach(endpoint, keydist)?;
        assert!(client.wait_ready(Duration::from_secs(60)));
        clients.push(client);
    }
    // No name is configured: the warm-up is one handshake each, from which both sides learn.
    for peer in &peers {
        handshake(peer, &server, "server").await;
    }

    let checks =
        |peer: &Endpoint| peer.stats().verified_endorsed + server.stats().verified_endorsed;
    let (mut random, mut checked, start) = (fastrand::Rng::with_seed(1), 0, Instant::now());
    for _ in 0..HANDSHAKES {
        let peer = &peers[random.usize(..peers.len())];
        let before = checks(peer);
        handshake(peer, &server, "server").await;
        checked += usize::from(checks(peer) > before);
    }
    let by_owner: u64 = peers
        .iter()
        .chain([&server])
        .map(|it| it.stats().verified_owner)
        .sum();
    eprintln!("{by_owner} signatures were by a long-term key");
    Ok((checked, HANDSHAKES as f64 / start.elapsed().as_secs_f64()))
}

const HANDSHAKES: usize = 20_480;
