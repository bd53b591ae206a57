//! Tests that run the background work by hand, on a clock that they move.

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
use crate::signature::{Body, Signature};
use crate::signer::Config;
use crate::table::Limits;
use crate::worker::Worker;
use crate::*;

const SETS: [ParameterSet; 2] = [ParameterSet::Compact, ParameterSet::Full];
const MINUTE: Duration = Duration::from_secs(60);
const MESSAGE: &[u8] = b"a transcript";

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

    fn id(&self) -> InstanceId {
        self.instance.id(&self.key.owner())
    }

    fn stats(&self) -> Stats {
        self.instance.stats()
    }

    fn sign(&self, peer: Option<InstanceId>) -> Vec<u8> {
        self.signer.sign(MESSAGE, peer.as_ref()).unwrap().0
    }

    fn tier(&self) -> Tier {
        self.signer.sign(MESSAGE, None).unwrap().1
    }

    fn verify(&self, signer: &Node, signature: &[u8]) -> Result<Proof, Error> {
        let verify = |peer: &Peer<'_>| self.instance.verify(peer, MESSAGE, signature);
        signer
            .key
            .as_peer(signer.options.set, verify)
            .map(|verified| verified.proof())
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

/// Both signatures of a mutual handshake, the server's first. Panics unless both verify.
fn handshake(client: &Node, server: &Node) -> [Vec<u8>; 2] {
    [(server, client), (client, server)].map(|(signer, verifier)| {
        let signature = signer.sign(Some(verifier.id()));
        verifier.verify(signer, &signature).unwrap();
        signature
    })
}

/// The batch and index of the key that made a compact signature.
fn key_of(signature: &[u8]) -> Option<(BatchId, u16)> {
    match Signature::parse(signature, ParameterSet::Compact)
        .unwrap()
        .body
    {
        Body::OneTime(one_time) => Some((one_time.batch, one_time.index)),
        Body::Owner { .. } => None,
    }
}

fn is_bare(signature: &[u8]) -> bool {
    signature[0] == 2
}
