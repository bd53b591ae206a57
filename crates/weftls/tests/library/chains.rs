//! Leaving chains out, with the default settings. The model test of receipts is in `weftls-looma`.

use std::sync::Arc;

use weftls::internal::BuilderExt;
use weftls::pki::{Identity, Request};
use weftls::rustls::Connection;
use weftls::rustls::client::Resumption;
use weftls::rustls::compress::CompressionCache;
use weftls::{Credentials, Endpoint, Looma};

use crate::clock::TestClock;
use crate::impostors::impostor;
use crate::linking::has_token;
use crate::support::*;

const HAVE_MET: usize = 6_300;
const WITH_PLAIN_SIGNATURES: usize = 10_000;
const WITH_ENDORSEMENTS: usize = 11_500;

fn omitted(side: &Side) -> u64 {
    side.endpoint.stats().chains_omitted
}

fn identities(pki: &Pki, with_intermediate: bool) -> [Identity; 2] {
    let intermediate = pki.ca.intermediate(&Request::new("issuer")).unwrap();
    let issuer = if with_intermediate {
        &intermediate
    } else {
        &pki.ca
    };
    ["client", "server"].map(|name| issuer.issue(&Request::new(name)).unwrap())
}

#[test]
fn the_second_handshake_is_small_and_silence_costs_only_the_signatures() {
    let pki = Pki::new();
    for (with_intermediate, is_bare) in [(false, false), (false, true), (true, false), (true, true)]
    {
        let (clock, identities) = (TestClock::off_by(0), identities(&pki, with_intermediate));
        let start =
            |identity| Side::new(Endpoint::builder(pki.credentials(identity)).clock(clock.clone()));
        let (client, server) = (start(&identities[0]), start(&identities[1]));
        let bytes = |auths| {
            if is_bare {
                let (bytes, [near, far]) = connect_bare(&client, &server);
                assert_eq!(near.peer_certificates().unwrap(), identities[1].chain());
                assert_eq!(far.peer_certificates().unwrap(), identities[0].chain());
                return bytes;
            }
            let outcome = connect(&client, &server);
            assert_eq!(outcome.auths(), auths);
            outcome.bytes
        };
        assert!(bytes(LOOMA) > 18_000);
        // Later signatures carry receipts for up to four batches.
        for minutes in [60, 11, 11, 11, 11] {
            let small = bytes(LOOMA);
            assert!(small <= HAVE_MET, "{small}");
            clock.skip_minutes(minutes);
            for _ in 0..3 {
                let after_silence = bytes(ML_DSA);
                assert!(after_silence < WITH_PLAIN_SIGNATURES, "{after_silence}");
            }
            for side in [&client, &server] {
                eventually(|| side.endpoint.stats().keys_left > 0);
            }
            let with_demand = bytes(LOOMA);
            assert!(with_demand <= WITH_ENDORSEMENTS, "{with_demand}");
        }
    }
}

#[test]
fn a_busy_pair_with_four_receipts_each_is_within_the_bound_too() {
    let (client, server) = Pki::new().pair(|builder| builder);
    connect_bare(&client, &server);
    let least = connect_bare(&client, &server).0;
    assert!(least + 2 * 3 * 32 <= HAVE_MET, "{least}");
}

#[test]
fn dual_mode_on_either_side_sends_everything() {
    let pki = Pki::new();
    let (hybrid, dual) = (
        pki.side("server", |builder| builder),
        pki.side("server", |builder| builder.looma(Looma::Dual)),
    );
    for _ in 0..3 {
        assert!(connect(&hybrid, &dual).bytes > 18_000 && connect(&dual, &hybrid).bytes > 18_000);
    }
    assert!(dual.client.cert_decompressors.is_empty() && dual.server.cert_decompressors.is_empty());
    assert_eq!(hybrid.endpoint.stats().held_chains, 0);
    assert!(!has_token(&hybrid, "server") && !has_token(&dual, "server"));
}

#[test]
fn a_chain_that_was_left_out_is_judged_afresh() {
    let pki = Pki::new();
    let identity = pki.identity("server");
    let (peer, judge) = (
        Side::of(pki.credentials(&identity)),
        pki.side("server", |builder| builder),
    );
    for _ in 0..2 {
        connect(&peer, &judge).auths();
        connect(&judge, &peer).auths();
    }
    let list = pki.ca.crl(&[identity.leaf()]).unwrap();
    let trust = pki
        .ca
        .trust()
        .with_crl_bytes("list", list.as_bytes())
        .unwrap();
    let before = omitted(&peer);
    let reloaded = Credentials::new(trust).identity(pki.identity("server"));
    // Both hellos name the judge as it was, so that the peer still has its promise.
    let (mut near, mut far) = (End::client(&peer, "server"), End::server(&judge));
    let flight = far.exchange(&near.exchange(&[]));
    let mut other = End::client(&judge, "server");
    let hello = other.exchange(&[]);
    judge.endpoint.reload(reloaded).unwrap();
    let flight = near.exchange(&flight);
    Outcome::of(near, far, flight).server_refuses("revoked");
    Outcome::of(other, End::server(&peer), hello).client_refuses("revoked");
    assert_eq!(omitted(&peer), before + 2);
}

#[test]
fn a_chain_with_a_bad_signature_is_not_held() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    let signer = crate::negotiation::signer_for(&client, &[0xFE2C, 0x0904]);
    let victim = pki.identity("victim");
    let thief = impostor(&client, &victim, signer.scheme(), move |message| {
        signer.sign(message).unwrap()
    });
    connect(&thief, &server).server_refuses("another key");
    assert_eq!(server.endpoint.stats().held_chains, 0);
}

#[test]
fn an_application_may_replace_the_session_store_or_the_compression_cache() {
    let pki = Pki::new();
    let (mut client, mut server) = pki.pair(|builder| builder);
    Arc::make_mut(&mut server.server).cert_compression_cache = CompressionCache::new(4).into();
    for _ in 0..2 {
        connect_bare(&client, &server);
    }
    assert_eq!((omitted(&client), omitted(&server)), (1, 0));

    Arc::make_mut(&mut client.client).resumption = Resumption::disabled();
    assert!(!has_token(&client, "server"));
    connect_bare(&client, &server);
    connect_bare(&pki.side("client", |builder| builder), &server);
}

/// Small records let other connections run between CertificateRequest and Finished.
#[test]
fn interleaved_bare_connections_to_changing_replicas_all_succeed() {
    let pki = Pki::new();
    let [own, shared] = identities(&pki, false);
    let start = |identity| {
        let mut side = Side::of(pki.credentials(identity));
        Arc::make_mut(&mut side.server).max_fragment_size = Some(700);
        Arc::make_mut(&mut side.client).max_fragment_size = Some(700);
        side
    };
    let client = start(&own);
    let mut servers = [start(&shared), start(&shared)];
    let mut random = fastrand::Rng::with_seed(8879);
    let mut open: Vec<([Connection; 2], [Vec<u8>; 2])> = Vec::new();
    let mut finished = 0;
    while finished < 150 {
        if open.is_empty() || open.len() < 4 && random.u8(..20) == 0 {
            let server = &mut servers[random.usize(..2)];
            match random.u8(..25) {
                0 | 1 => *server = start(&shared),
                2 => server.endpoint.discard_keys(),
                3 => client
                    .endpoint
                    .reload(pki.credentials(&pki.identity("client")))
                    .unwrap(),
                _ => {}
            }
            let ends = [End::client(&client, "server"), End::server(server)];
            open.push((ends.map(|end| end.connection), Default::default()));
        }
        let (which, from) = (random.usize(..open.len()), random.usize(..2));
        let (ends, wires) = &mut open[which];
        while ends[from].write_tls(&mut wires[from]).unwrap() > 0 {}
        let part = wires[from].len().min(random.usize(1..1500));
        if part > 0 {
            let read = ends[1 - from].read_tls(&mut &wires[from][..part]).unwrap();
            wires[from].drain(..read);
            ends[1 - from].process_new_packets().unwrap();
        }
        if ends.iter().all(|end| !end.is_handshaking()) {
            open.swap_remove(which);
            finished += 1;
        }
    }
    assert!(
        (30..150).contains(&omitted(&client)),
        "{}",
        omitted(&client)
    );
}
