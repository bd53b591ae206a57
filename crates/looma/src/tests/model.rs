//! A small fleet in which everything happens at once, from a seed.
//!
//! Three things must hold throughout: every signature verifies at the instance that named itself,
//! that instance holds every chain that is left out, and no one-time key appears twice.

use std::collections::HashSet;
use std::time::SystemTime;

use fastrand::Rng;

use super::*;
use crate::chains::ChainLimits;

const RECEIPTS: usize = 10;
const CHAINS: usize = 4;
const LIMITS: Limits = Limits {
    total: [4, 3, RECEIPTS as u32],
    per_owner: [3, 2, 6],
    chains: ChainLimits {
        bytes: CHAINS * 33,
        per_owner: 2,
        peers: 4,
    },
};

#[test]
fn no_signer_omits_an_endorsement_or_a_chain_that_its_verifier_lacks() {
    let mut seen = Seen::default();
    for seed in 0..6 {
        let mut fleet = Fleet::new(seed, &mut seen);
        (0..4000).for_each(|_| fleet.step());
    }
    let Seen {
        bare,
        endorsed,
        by_owner,
        skewed,
        impostors,
        full_tables,
        groups,
        chains_omitted,
        full_of_chains,
        clocks_apart,
    } = seen;
    let counts = [
        bare,
        endorsed,
        by_owner,
        skewed,
        impostors,
        full_tables,
        groups,
        chains_omitted,
        full_of_chains,
        clocks_apart,
    ];
    assert!(
        counts.iter().all(|count| *count >= 20),
        "some case hardly arose: {counts:?}"
    );
}

#[derive(Default)]
struct Seen {
    bare: u32,
    endorsed: u32,
    by_owner: u32,
    skewed: u32,
    impostors: u32,
    full_tables: u32,
    groups: u32,
    chains_omitted: u32,
    full_of_chains: u32,
    clocks_apart: u32,
}

struct Fleet<'a> {
    seed: u64,
    rng: Rng,
    nodes: Vec<Node>,
    /// How far each node's wall clock is wrong.
    errors: Vec<i64>,
    /// Each node's certificate, of several for each key.
    renewals: Vec<u8>,
    elapsed: Duration,
    in_flight: Vec<Handshake>,
    spent: HashSet<(BatchId, u16)>,
    seen: &'a mut Seen,
}

/// Each step signs or verifies, and any number of other events may come between two steps.
struct Handshake {
    signer: Side,
    verifier: Side,
    signature: Option<Vec<u8>>,
    is_second_form: bool,
    omits_chain: bool,
    is_second_flight: bool,
    started: Duration,
}

struct Side {
    node: usize,
    /// As they were when the connection was opened.
    key: Arc<TestKey>,
    chain: Vec<u8>,
    clock: Option<SystemTime>,
    claim: InstanceId,
    is_impostor: bool,
}

impl<'a> Fleet<'a> {
    fn new(seed: u64, seen: &'a mut Seen) -> Self {
        let options = small(ParameterSet::Compact);
        // The first three are replicas of one owner.
        let nodes = [1, 1, 1, 2, 3].map(|name| Node::with(name, Mode::Hybrid, options, LIMITS));
        Self {
            seed,
            rng: Rng::with_seed(seed),
            errors: vec![0; nodes.len()],
            renewals: vec![0; nodes.len()],
            nodes: nodes.into(),
            elapsed: Duration::ZERO,
            in_flight: Vec::new(),
            spent: HashSet::new(),
            seen,
        }
    }

    fn step(&mut self) {
        let index = self.rng.usize(..self.nodes.len());
        match self.rng.u32(..1000) {
            0..2 => self.restart(index),
            2..5 => self.reload(index),
            5..7 => self.nodes[index].instance.discard_keys(),
            7..13 => {
                let error = [100, -100, 850, 5000, -5000][self.rng.usize(..5)];
                self.errors[index] = if self.rng.u8(..3) == 0 { error } else { 0 };
                self.nodes[index].clock.set_error(self.errors[index]);
            }
            13..40 => self.pass_time(),
            40..50 => drop(self.in_flight.pop()),
            50..80 => self.preload(index),
            80..180 => self.nodes[index].refill(),
            180..340 => self.connect(index),
            _ => self.continue_a_handshake(),
        }
        let stats = self.nodes[index].stats();
        assert!(stats.preloaded_batches <= 4 && stats.receipted_batches <= RECEIPTS);
        assert!(stats.held_batches - stats.receipted_batches <= 3);
        self.seen.full_tables += u32::from(stats.receipted_batches == RECEIPTS);
        assert!(stats.held_chains <= CHAINS);
        self.seen.full_of_chains += u32::from(stats.held_chains == CHAINS);
        self.seen.groups += u32::from(stats.groups > 0);
    }

    fn restart(&mut self, index: usize) {
        self.in_flight
            .retain(|each| each.signer.node != index && each.verifier.node != index);
        let Node {
            clock,
            key,
            options,
            ..
        } = &self.nodes[index];
        let instance = Instance::with_limits(Mode::Hybrid, clock.clone(), LIMITS);
        self.nodes[index] = Node::unstocked(instance, clock.clone(), key.clone(), *options);
    }

    fn reload(&mut self, index: usize) {
        let key = TestKey::new(self.rng.u32(1..=3));
        let is_rotation = key.owner() != self.nodes[index].key.owner();
        // The old signer is gone here, but a signature that is owed to this node must still verify.
        let needs_old_signer = |each: &Handshake| {
            (each.signer.node == index && each.signature.is_none())
                || (each.verifier.node == index && !each.is_second_flight)
        };
        self.in_flight
            .retain(|each| !(is_rotation && needs_old_signer(each)));
        self.nodes[index].reload(key);
        self.renewals[index] = self.rng.u8(..3);
    }

    fn pass_time(&mut self) {
        let time = Duration::from_secs(match self.rng.u8(..12) {
            0 => self.rng.u64(3_600..90_000),
            _ => [1, 5, 30, 30, 200][self.rng.usize(..5)],
        });
        self.elapsed += time;
        self.nodes.iter().for_each(|node| node.clock.advance(time));
        self.in_flight
            .retain(|each| self.elapsed - each.started <= 2 * MINUTE);
    }

    fn preload(&mut self, index: usize) {
        let signer = &self.nodes[self.rng.usize(..self.nodes.len())];
        for endorsement in signer.instance.live_endorsements() {
            match self.nodes[index].preload(signer, &endorsement) {
                Ok(_) | Err(Error::OutsideValidity { .. }) => {}
                Err(error) => panic!("seed {}: {error}", self.seed),
            }
        }
    }

    fn connect(&mut self, client: usize) {
        let server = (client + self.rng.usize(1..self.nodes.len())) % self.nodes.len();
        let [verifier, signer] = [client, server].map(|node| {
            let named = if self.rng.u8(..10) == 0 {
                self.rng.usize(..self.nodes.len())
            } else {
                node
            };
            Side {
                node,
                key: self.nodes[node].key.clone(),
                chain: [self.nodes[node].chain(), vec![self.renewals[node]]].concat(),
                clock: stated_clock(clock_code_points(self.nodes[node].clock.wall())),
                claim: self.nodes[named].id(),
                is_impostor: named != node,
            }
        });
        let started = self.elapsed;
        self.in_flight.push(Handshake {
            signer,
            verifier,
            signature: None,
            is_second_form: self.rng.u8(..4) > 0,
            omits_chain: false,
            is_second_flight: false,
            started,
        });
    }

    fn continue_a_handshake(&mut self) {
        let Some(which) = self.rng.choice(0..self.in_flight.len()) else {
            return;
        };
        let mut handshake = self.in_flight.swap_remove(which);
        match handshake.signature.take() {
            None => {
                let signature = self.sign(&mut handshake);
                assert!(
                    key_of(&signature).is_none_or(|key| self.spent.insert(key)),
                    "seed {}",
                    self.seed
                );
                handshake.signature = Some(signature);
            }
            Some(signature) => {
                if !self.verify(&handshake, &signature) || handshake.is_second_flight {
                    return;
                }
                std::mem::swap(&mut handshake.signer, &mut handshake.verifier);
                handshake.is_second_flight = true;
            }
        }
        self.in_flight.push(handshake);
    }

    fn sign(&mut self, handshake: &mut Handshake) -> Vec<u8> {
        let (node, verifier) = (&self.nodes[handshake.signer.node], &handshake.verifier);
        if !handshake.is_second_form {
            return node.sign(Some(verifier.claim));
        }
        let chain = ChainId::of(&handshake.signer.chain);
        handshake.omits_chain = node.instance.omit_chain(&chain, &[verifier.claim]);
        let agree = clocks_agree(node.clock.wall(), verifier.clock.unwrap());
        self.seen.clocks_apart += u32::from(!agree);
        let recipient = Recipient::default()
            .instance(Some(verifier.claim))
            .clock(verifier.clock)
            .signs_too(true);
        node.signer.sign_for(MESSAGE, &recipient).unwrap().0
    }

    fn verify(&mut self, handshake: &Handshake, signature: &[u8]) -> bool {
        let Handshake {
            signer, verifier, ..
        } = handshake;
        let node = &self.nodes[verifier.node];
        if handshake.omits_chain {
            match node.instance.held_chain(&ChainId::of(&signer.chain)) {
                Some(held) => assert_eq!(*held, signer.chain),
                None if verifier.is_impostor => {
                    self.seen.impostors += 1;
                    return false;
                }
                None => panic!("seed {}: a chain is not held", self.seed),
            }
            self.seen.chains_omitted += 1;
        }
        let verify = |peer: &Peer<'_>| {
            let peer = peer.with_chain(&signer.chain, node.clock.wall() + DAY);
            node.instance.verify(&peer, MESSAGE, signature)
        };
        let outcome = signer.key.as_peer(ParameterSet::Compact, verify);
        *match &outcome {
            Ok(_) if is_bare(signature) => &mut self.seen.bare,
            Ok(verified) if verified.proof() == Proof::Owner => &mut self.seen.by_owner,
            Ok(_) => &mut self.seen.endorsed,
            Err(Error::UnknownBatch) if verifier.is_impostor => &mut self.seen.impostors,
            Err(Error::OutsideValidity { not_before, .. })
                if self.is_skewed(verifier.node, *not_before, handshake.started) =>
            {
                &mut self.seen.skewed
            }
            Err(error) => panic!("seed {}: {error}", self.seed),
        } += 1;
        outcome.is_ok()
    }

    /// Whether the verifier's clock disagrees with any clock under which a signer could have used
    /// this batch during the handshake.
    fn is_skewed(&self, verifier: usize, not_before: u64, started: Duration) -> bool {
        let now = (support::START + self.elapsed.as_secs()) as i64 + self.errors[verifier];
        let in_use = not_before as i64 + 300
            ..not_before as i64 + 900 + (self.elapsed - started).as_secs() as i64;
        !in_use.contains(&now)
    }
}
