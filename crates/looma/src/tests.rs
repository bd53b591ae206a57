//! Tests that run the background work by hand, on a clock that they move.

mod chains;
mod clocks;
mod forgery;
mod format;
mod hybrid;
mod interleavings;
mod model;
mod pool;
mod preload;
mod support;

use std::sync::Arc;
use std::time::Duration;

use self::support::{TestClock, TestKey};
use crate::options::Config;
use crate::signature::{Notes, Preamble, Receipts};
use crate::table::Limits;
use crate::worker::Worker;
use crate::*;

const SETS: [ParameterSet; 2] = [ParameterSet::Compact, ParameterSet::Full];
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MESSAGE: &[u8] = b"a transcript";
/// Where a signature has its kind, if its preamble has no receipt. The count of receipts follows.
const KIND: usize = 16;

/// An endpoint whose background thread is [`Node::refill`].
struct Node {
    instance: Arc<Instance>,
    clock: Arc<TestClock>,
    key: Arc<TestKey>,
    options: SignerOptions,
    signer: Signer,
    worker: Worker,
}

impl Node {
    /// Stocked with batches of 16 compact keys.
    fn new(name: u32, mode: Mode) -> Self {
        Self::with(name, mode, small(ParameterSet::Compact), Limits::DEFAULT)
    }

    fn with(name: u32, mode: Mode, options: SignerOptions, limits: Limits) -> Self {
        let clock = TestClock::new();
        let instance = Instance::with_limits(mode, clock.clone(), limits);
        let mut node = Self::unstocked(instance, clock, TestKey::new(name), options);
        node.refill();
        node
    }

    fn unstocked(
        instance: Arc<Instance>,
        clock: Arc<TestClock>,
        key: Arc<TestKey>,
        options: SignerOptions,
    ) -> Self {
        let (signer, worker) = Signer::without_thread(Config {
            instance: instance.clone(),
            owner: key.owner(),
            key: key.clone(),
            options,
        });
        Self {
            instance,
            clock,
            key,
            options,
            signer,
            worker,
        }
    }

    /// Replaces the signer and keeps the instance.
    fn reload(&mut self, key: Arc<TestKey>) {
        *self = Self::unstocked(self.instance.clone(), self.clock.clone(), key, self.options);
    }

    fn refill(&mut self) {
        while self.worker.step() {}
    }

    /// The same, even if it has been idle.
    fn restock(&mut self) {
        self.signer.wait_ready(Duration::ZERO);
        self.refill();
    }

    fn id(&self) -> InstanceId {
        self.instance.id(&self.key.owner())
    }

    fn stats(&self) -> Stats {
        self.instance.stats()
    }

    fn sign(&self, peer: Option<InstanceId>) -> Vec<u8> {
        let recipient = Recipient::default().instance(peer);
        self.signer.sign_for(MESSAGE, &recipient).unwrap().0
    }

    /// Signs for a verifier that has stated its id and its clock, and asks it to hold our chain.
    fn sign_for(&self, verifier: &Node) -> Vec<u8> {
        let recipient = Recipient::default()
            .instance(Some(verifier.id()))
            .clock(stated_clock(clock_code_points(verifier.clock.wall())))
            .signs_too(true);
        self.signer.sign_for(MESSAGE, &recipient).unwrap().0
    }

    fn tier(&self) -> Tier {
        self.signer
            .sign_for(MESSAGE, &Recipient::default())
            .unwrap()
            .1
    }

    fn verify(&self, signer: &Node, signature: &[u8]) -> Result<Proof, Error> {
        let verify = |peer: &Peer<'_>| self.instance.verify(peer, MESSAGE, signature);
        signer
            .key
            .as_peer(signer.options.set, verify)
            .map(|verified| verified.proof())
    }

    /// Verifies a signature that came with a chain, which lasts a year.
    fn verify_chain(
        &self,
        signer: &Node,
        signature: &[u8],
        chain: &[u8],
    ) -> Result<Verified, Error> {
        let expires = self.clock.wall() + 365 * DAY;
        signer.key.as_peer(signer.options.set, |peer| {
            let peer = peer.with_chain(chain, expires);
            self.instance.verify(&peer, MESSAGE, signature)
        })
    }

    fn chain(&self) -> Vec<u8> {
        self.key.owner().as_bytes().to_vec()
    }

    fn preload(&self, signer: &Node, endorsement: &Endorsement) -> Result<bool, Error> {
        signer.key.as_peer(signer.options.set, |peer| {
            self.instance.preload(peer, endorsement)
        })
    }

    /// The newest of its live batches.
    fn endorsement(&self) -> Endorsement {
        self.instance.live_endorsements().pop().unwrap()
    }
}

fn small(set: ParameterSet) -> SignerOptions {
    SignerOptions::new(set).batch_height(4)
}

fn notes(set: ParameterSet, receipts: Receipts) -> Notes {
    let preamble = Preamble {
        set,
        clock: support::START,
        wants_receipts: false,
        chain_receipt: None,
        introduction: None,
    };
    Notes { preamble, receipts }
}

/// Both signatures of a mutual handshake, the server's first. Panics unless both verify.
fn handshake(client: &Node, server: &Node) -> [Vec<u8>; 2] {
    [(server, client), (client, server)].map(|(signer, verifier)| {
        let signature = signer.sign(Some(verifier.id()));
        verifier.verify(signer, &signature).unwrap();
        signature
    })
}

/// A mutual handshake with chains. Says whether the server and the client left their chains out,
/// and panics if either did so wrongly.
fn meet(client: &Node, server: &Node) -> [bool; 2] {
    [(server, client), (client, server)].map(|(signer, verifier)| {
        let (chain, id) = (signer.chain(), ChainId::of(&signer.chain()));
        let omitted = signer.instance.omit_chain(&id, &[verifier.id()]);
        assert!(!omitted || *verifier.instance.held_chain(&id).unwrap() == chain);
        let signature = signer.sign_for(verifier);
        verifier.verify_chain(signer, &signature, &chain).unwrap();
        omitted
    })
}

/// The batch and index of the key that made a compact signature.
fn key_of(signature: &[u8]) -> Option<(BatchId, u16)> {
    key_spent_by(signature, ParameterSet::Compact)
}

fn is_bare(signature: &[u8]) -> bool {
    let parsed = signature::Signature::parse(signature, ParameterSet::Compact).unwrap();
    matches!(parsed.body, signature::Body::OneTime(one_time) if one_time.endorsement.is_none())
}
