//! Receipts and verifier groups.

use super::forgery::sign_under;
use super::*;

#[test]
fn endorsements_stop_once_receipts_have_crossed() {
    let [client, server] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    let bare = || handshake(&client, &server).map(|signature| is_bare(&signature));
    assert_eq!(
        [bare(), bare(), bare()],
        [[false, false], [true, true], [true, true]]
    );
    assert_eq!(server.stats().endorsements_omitted, 2);
    assert!(!is_bare(&server.sign(None)));
}

#[test]
fn one_dual_side_keeps_both_dual() {
    let (dual, hybrid) = (Node::new(1, Mode::Dual), Node::new(2, Mode::Hybrid));
    for _ in 0..3 {
        assert_eq!(
            handshake(&dual, &hybrid).map(|signature| signature[KIND]),
            [1, 1]
        );
    }
    assert_eq!(dual.stats().receipted_batches, 0);
}

#[test]
fn an_owner_signature_carries_receipts_too() {
    let [client, server] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    client.instance.discard_keys();
    assert_eq!(
        handshake(&client, &server).map(|signature| signature[KIND]),
        [1, 3]
    );
    assert_eq!(
        handshake(&client, &server).map(|signature| signature[KIND]),
        [2, 3]
    );
}

#[test]
fn a_replica_is_not_bound_by_its_twins_receipts() {
    let [client, replica, server] = [1, 1, 2].map(|name| Node::new(name, Mode::Hybrid));
    handshake(&client, &server);
    assert!(!is_bare(&server.sign(Some(replica.id()))));
    // Claiming the twin's id harms only the claimant.
    let outcome = replica.verify(&server, &server.sign(Some(client.id())));
    assert!(matches!(outcome, Err(Error::UnknownBatch)));
}

#[test]
fn nobody_can_leave_a_receipt_in_anothers_name() {
    let [forger, victim, server] = [1, 2, 3].map(|name| Node::new(name, Mode::Hybrid));
    let mut receipts = Receipts::default();
    receipts.push(server.endorsement().batch_id());
    let signature = sign_under(&forger, &receipts, |header| {
        header.nonce = victim.endorsement().header.nonce
    });
    server.verify(&forger, &signature).unwrap();
    assert!(!is_bare(&handshake(&victim, &server)[0]));
}

#[test]
fn a_claimed_id_that_has_never_signed_changes_nothing() {
    let [mut server, stranger] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    server.preload(&stranger, &stranger.endorsement()).unwrap();
    for round in 0..64 {
        let claim = if round % 2 == 0 {
            stranger.id()
        } else {
            InstanceId::from_bytes([round; 32])
        };
        assert_eq!(server.sign(Some(claim))[KIND..][..2], [1, 0]);
        server.refill();
    }
    let stats = server.stats();
    assert_eq!((stats.receipted_batches, stats.groups), (0, 0));
}

#[test]
fn a_full_table_gives_no_receipt_and_breaks_none() {
    let limits = Limits {
        total: [2, 2, 2],
        per_owner: [1, 1, 1],
        ..Limits::DEFAULT
    };
    let mut server = Node::with(
        0,
        Mode::Hybrid,
        SignerOptions::new(ParameterSet::Compact).batch_height(7),
        limits,
    );
    let clients = [1, 1, 2, 3, 4, 5, 6].map(|name| Node::new(name, Mode::Hybrid));
    let mut bare = Vec::new();
    for client in &clients {
        handshake(client, &server);
        bare.push(is_bare(&handshake(client, &server)[1]));
    }
    assert_eq!(bare, [true, false, true, false, false, false, false]);
    for (client, bare) in clients.iter().zip(bare) {
        assert_eq!(is_bare(&handshake(client, &server)[1]), bare);
    }
    assert_eq!(server.stats().held_batches, 4);

    server.clock.advance(20 * MINUTE);
    server.refill();
    assert_eq!(server.stats().held_batches, 0);
}

#[test]
fn a_receipted_batch_goes_only_when_both_clocks_say_so() {
    let [client, server] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    handshake(&client, &server);
    client.clock.set_error(3600);
    client.clock.advance(20 * MINUTE - Duration::from_secs(30));
    assert_eq!(client.stats().receipted_batches, 1);
    client.clock.set_error(-3600);
    client.clock.advance(MINUTE);
    assert_eq!(client.stats().receipted_batches, 1);
    client.clock.set_error(0);
    client.clock.advance(MINUTE);
    assert_eq!(client.stats().receipted_batches, 0);
}

#[test]
fn a_busy_peer_gets_batches_of_its_own_until_it_falls_quiet() {
    let options = SignerOptions::new(ParameterSet::Compact).batch_height(6);
    let mut nodes = [1, 2, 3].map(|name| Node::with(name, Mode::Hybrid, options, Limits::DEFAULT));
    // Returns the groups of the server's batches: that for the busy peer, and that for the quiet one.
    let round = |nodes: &mut [Node; 3]| {
        let groups = [[1; 15].as_slice(), &[2]].map(|clients| {
            let mut group = 0;
            for &client in clients {
                let live = nodes[0].instance.live_endorsements();
                let (batch, _) = key_of(&handshake(&nodes[client], &nodes[0])[0]).unwrap();
                group = live
                    .iter()
                    .find(|live| live.batch_id() == batch)
                    .unwrap()
                    .header
                    .group;
                nodes.iter_mut().for_each(Node::refill);
            }
            group
        });
        nodes
            .iter()
            .for_each(|node| node.clock.advance(Duration::from_millis(200)));
        groups
    };
    nodes[0].instance.on_new_batch(|_| true);
    for _ in 0..4 {
        assert_eq!(round(&mut nodes), [0, 0]);
    }
    assert_eq!(nodes[0].stats().groups, 1);
    // Its first batch waits until it has had time to be published.
    assert_eq!(round(&mut nodes), [0, 0]);
    let own = [nodes[1].id().group(), 0];
    for _ in 0..10 {
        assert_eq!(round(&mut nodes), own);
    }

    let [server, busy, quiet] = &mut nodes;
    for _ in 0..16 {
        server.sign(Some(busy.id()));
        server.refill();
    }
    while server.stats().signed_owner == 0 {
        server.sign(Some(busy.id()));
    }
    assert_eq!(
        server.stats().keys_left,
        0,
        "an empty group uses the shared batch"
    );
    server.refill();
    let live = server.instance.live_endorsements();
    let for_busy = live.iter().find(|live| live.header.group != 0).unwrap();
    assert!(!quiet.preload(server, for_busy).unwrap());
    assert!(busy.preload(server, for_busy).unwrap());

    server.clock.advance(10 * MINUTE);
    server.refill();
    assert_eq!(server.stats().groups, 0);
}

#[test]
fn an_only_peer_or_a_slow_one_stays_on_the_shared_batch() {
    for (pause, alone) in [(Duration::ZERO, true), (Duration::from_secs(20), false)] {
        let [mut server, client] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
        server.verify(&client, &client.sign(None)).unwrap();
        for round in 0..64 {
            server.sign(Some(client.id()).filter(|_| alone || round % 2 == 0));
            server.clock.advance(pause);
            server.refill();
            assert_eq!(server.stats().groups, 0);
        }
    }
}
