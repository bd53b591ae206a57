//! Promises to hold chains: when they are made, and how long each side keeps to them.

use super::*;
use crate::chains::ChainLimits;

fn acquainted() -> [Node; 2] {
    let [client, server] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    assert_eq!(meet(&client, &server), [false; 2]);
    assert_eq!(meet(&client, &server), [true; 2]);
    [client, server]
}

fn omits(signer: &Node, verifier: &Node) -> bool {
    let chain = ChainId::of(&signer.chain());
    signer.instance.omit_chain(&chain, &[verifier.id()])
}

#[test]
fn a_promise_outlasts_the_batches_and_ends_within_a_day() {
    for (silence, omitted) in [
        (60 * MINUTE, true),
        (DAY - 11 * MINUTE, true),
        (DAY - 10 * MINUTE, false),
    ] {
        let [client, server] = acquainted();
        for node in [&client, &server] {
            node.clock.advance(silence);
        }
        assert_eq!(
            [omits(&client, &server), omits(&server, &client)],
            [omitted; 2]
        );
        meet(&client, &server);
    }
}

#[test]
fn the_holder_waits_for_both_clocks_and_the_other_side_for_either() {
    let [client, server] = acquainted();
    server.clock.set_error(2 * 86_400);
    server.clock.advance(60 * MINUTE);
    assert_eq!(server.stats().held_chains, 1);
    assert!(!omits(&server, &client));

    server.clock.set_error(-2 * 86_400);
    server.clock.advance(DAY);
    assert_eq!(server.stats().held_chains, 1);
    assert!(!omits(&server, &client));

    server.clock.set_error(0);
    server.clock.advance(60 * MINUTE);
    assert_eq!(server.stats().held_chain_bytes, 0);
}

#[test]
fn repeating_a_peers_id_does_not_extend_a_promise() {
    let [client, server] = acquainted();
    for _ in 0..25 {
        server.clock.advance(60 * MINUTE);
        server.sign_for(&client);
    }
    assert_eq!(server.stats().held_chains, 0);
}

#[test]
fn a_chain_is_left_out_only_if_every_possible_recipient_holds_it() {
    let [client, server] = acquainted();
    let (chain, stranger) = (ChainId::of(&client.chain()), Node::new(2, Mode::Hybrid));
    assert!(
        !client
            .instance
            .omit_chain(&chain, &[server.id(), stranger.id()])
    );
    assert!(!client.instance.omit_chain(&chain, &[]));
    assert!(
        !client
            .instance
            .omit_chain(&ChainId::of(b"renewed"), &[server.id()])
    );
}

#[test]
fn only_a_verified_signature_that_asks_for_it_earns_a_promise() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    let dual = Node::new(3, Mode::Dual);
    let mut forged = signer.sign_for(&verifier);
    forged[100] ^= 1;
    assert!(verifier.verify_chain(&signer, &forged, b"chain").is_err());
    for (from, to, signature) in [
        (&signer, &verifier, signer.sign(None)),
        (&dual, &verifier, dual.sign_for(&verifier)),
        (&signer, &dual, signer.sign_for(&dual)),
    ] {
        to.verify_chain(from, &signature, b"chain").unwrap();
        assert_eq!(to.stats().held_chains, 0);
    }
}

#[test]
fn endless_variants_displace_nothing_and_stay_within_the_bounds() {
    let chains = ChainLimits {
        bytes: 32 + 10 * 100,
        ..ChainLimits::DEFAULT
    };
    let limits = Limits {
        chains,
        ..Limits::DEFAULT
    };
    let server = Node::with(2, Mode::Hybrid, small(ParameterSet::Compact), limits);
    let client = Node::new(1, Mode::Hybrid);
    meet(&client, &server);
    for (name, held) in [(3, 1 + 8), (4, 1 + 10)] {
        let greedy = Node::new(name, Mode::Hybrid);
        for variant in 0..20 {
            let chain = [name as u8, variant].repeat(50);
            let signature = greedy.sign_for(&server);
            server.verify_chain(&greedy, &signature, &chain).unwrap();
        }
        assert_eq!(server.stats().held_chains, held);
    }
    assert_eq!(meet(&client, &server), [true; 2]);
}

#[test]
fn an_expired_chain_makes_room_for_its_successors() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    signer.key.as_peer(ParameterSet::Compact, |peer| {
        let peer = peer.with_chain(b"chain", verifier.clock.wall() + 5 * MINUTE);
        let signature = signer.sign_for(&verifier);
        verifier
            .instance
            .verify(&peer, MESSAGE, &signature)
            .unwrap();
    });
    for held in [1, 0] {
        verifier.clock.advance(10 * MINUTE);
        assert_eq!(verifier.stats().held_chains, held);
    }
}
