//! Resumption is opt-in, and never outlives the right to connect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use weftls::internal::BuilderExt;
use weftls::pki::Identity;
use weftls::rustls::pki_types::UnixTime;
use weftls::rustls::time_provider::TimeProvider;
use weftls::rustls::version::TLS13;
use weftls::rustls::{ClientConfig, HandshakeKind, ServerConfig};
use weftls::{Auth, Builder, Credentials, Endpoint};

use crate::clock::TestClock;
use crate::support::*;

const RESUMED: (Auth, Auth) = (Auth::Resumed, Auth::Resumed);

fn resuming(builder: Builder) -> Builder {
    builder.resumption(true)
}

/// Lets `peer` resume with `judge` in both roles, calls `change`, and expects `reason` in both.
fn refused_after(
    pki: &Pki,
    peer: &Identity,
    judge: Builder,
    reason: &str,
    change: impl FnOnce(&Endpoint),
) {
    let peer = Side::new(resuming(Endpoint::builder(pki.credentials(peer))));
    let judge = Side::new(resuming(judge));
    for auths in [LOOMA, RESUMED] {
        assert_eq!(connect(&peer, &judge).auths(), auths);
        assert_eq!(connect(&judge, &peer).auths(), auths);
    }
    change(&judge.endpoint);
    // The other side sees an alert, so the refusal came from a full handshake, not afterwards.
    connect(&peer, &judge).server_refuses(reason);
    connect(&judge, &peer).client_refuses(reason);
}

#[test]
fn it_takes_both_sides_consent() {
    let pki = Pki::new();
    for (client, server, second) in [
        (true, false, LOOMA),
        (false, true, LOOMA),
        (true, true, RESUMED),
    ] {
        let client = pki.side("client", |builder| builder.resumption(client));
        let server = pki.side("server", |builder| builder.resumption(server));
        assert_eq!(connect(&client, &server).auths(), LOOMA);
        for _ in 0..3 {
            let outcome = connect(&client, &server);
            assert_eq!(outcome.auths(), second);
            assert_eq!(common_name(&outcome.server), "client");
            assert!(outcome.client.unwrap().is_post_quantum());
        }
    }
}

#[test]
fn sessions_resume_with_an_intermediate_with_no_name_and_with_no_client_certificate() {
    use weftls::pki::Request;
    let pki = Pki::new();
    let issuer = pki.ca.intermediate(&Request::new("issuer")).unwrap();
    let identity = issuer
        .issue(&Request::new("server").ip([127, 0, 0, 1]))
        .unwrap();
    for client_auth in [true, false] {
        let side = Side::new(
            resuming(Endpoint::builder(pki.credentials(&identity))).client_auth(client_auth),
        );
        connect_to(&side, &side, "127.0.0.1").auths();
        assert_eq!(connect_to(&side, &side, "127.0.0.1").auths(), RESUMED);
    }
}

#[test]
fn expiry_ends_it() {
    let pki = Pki::new();
    let peer = pki.expiring("server", 5);
    refused_after(&pki, &peer, pki.builder("server"), "expired", |_| {
        eventually(|| UnixTime::now() > peer.not_after())
    });
}

#[test]
fn revocation_ends_it() {
    let pki = Pki::new();
    let peer = pki.identity("server");
    refused_after(&pki, &peer, pki.builder("server"), "revoked", |judge| {
        let crl = pki.ca.crl(&[peer.leaf()]).unwrap();
        let trust = pki
            .ca
            .trust()
            .with_crl_bytes("crl", crl.as_bytes())
            .unwrap();
        judge
            .reload(Credentials::new(trust).identity(pki.identity("server")))
            .unwrap();
    });
}

#[test]
fn removing_the_root_ends_it() {
    let pki = Pki::new();
    refused_after(
        &pki,
        &pki.identity("server"),
        pki.builder("server"),
        "issuer",
        |judge| {
            judge
                .reload(Pki::new().credentials(&pki.identity("server")))
                .unwrap();
        },
    );
}

#[test]
fn removing_the_rule_ends_it() {
    let (pki, welcome) = (Pki::new(), Arc::new(AtomicBool::new(true)));
    let rule = welcome.clone();
    let judge = pki
        .builder("server")
        .admit(move |_| rule.load(Ordering::Relaxed));
    refused_after(
        &pki,
        &pki.identity("server"),
        judge,
        "no access rule",
        |_| welcome.store(false, Ordering::Relaxed),
    );
}

#[test]
fn a_rule_removed_in_mid_handshake_is_caught_at_the_finish() {
    let (pki, welcome) = (Pki::new(), Arc::new(AtomicBool::new(true)));
    let rule = welcome.clone();
    let client =
        Side::new(resuming(pki.builder("client")).admit(move |_| rule.load(Ordering::Relaxed)));
    let server = pki.side("server", resuming);
    connect(&client, &server).auths();
    let mut near = End::client(&client, "server");
    let hello = near.exchange(&[]);
    welcome.store(false, Ordering::Relaxed);
    let outcome = Outcome::of(near, End::server(&server), hello);
    assert_eq!(outcome.server.unwrap().peer_auth(), Auth::Resumed);
    assert!(
        outcome
            .client
            .unwrap_err()
            .to_string()
            .contains("no access rule")
    );
}

#[test]
fn a_client_stops_resuming_as_its_old_certificate() {
    let pki = Pki::new();
    let (client, server) = pki.pair(resuming);
    connect(&client, &server).auths();
    client
        .endpoint
        .reload(pki.credentials(&pki.identity("renamed")))
        .unwrap();
    for auths in [LOOMA, RESUMED, RESUMED] {
        let outcome = connect(&client, &server);
        assert_eq!(
            (outcome.auths(), common_name(&outcome.server)),
            (auths, "renamed")
        );
    }
}

#[test]
fn a_ticket_from_any_replica_behind_a_name_ends_with_that_replicas_certificate() {
    let pki = Pki::new();
    let (own, revoked) = (pki.identity("client"), pki.identity("server"));
    let start = |identity| Side::new(resuming(Endpoint::builder(pki.credentials(identity))));
    let (client, replica) = (start(&own), start(&revoked));
    for server in [&pki.side("server", resuming), &replica] {
        assert_eq!(connect(&client, server).auths(), LOOMA);
    }
    assert_eq!(connect(&client, &replica).auths(), RESUMED);

    let list = pki.ca.crl(&[revoked.leaf()]).unwrap();
    let trust = pki.ca.trust().with_crl_bytes("list", list.as_bytes());
    let credentials = Credentials::new(trust.unwrap()).identity(own);
    client.endpoint.reload(credentials).unwrap();
    connect(&client, &replica).client_refuses("revoked");
}

#[test]
fn a_client_keeps_tickets_for_several_names() {
    let pki = Pki::new();
    let client = pki.side("client", resuming);
    let servers = ["orders", "billing"].map(|name| (name, pki.side(name, resuming)));
    for auths in [LOOMA, RESUMED] {
        for (name, server) in &servers {
            assert_eq!(connect_to(&client, server, name).auths(), auths);
        }
    }
}

/// A client and a server, of which only one has a clock that moves and a bound of 30 minutes.
fn bounded_pairs(pki: &Pki) -> [(Side, Side, Arc<TestClock>); 2] {
    [true, false].map(|is_server| {
        let clock = TestClock::off_by(0);
        let plain = |builder: Builder| resuming(builder).looma(weftls::Looma::Off);
        let lax = pki.side("server", plain);
        let strict = pki.side("server", |builder| {
            plain(builder)
                .max_auth_age(Duration::from_secs(30 * 60))
                .clock(clock.clone())
        });
        match is_server {
            true => (lax, strict, clock),
            false => (strict, lax, clock),
        }
    })
}

#[test]
fn resuming_again_and_again_does_not_stretch_one_signature() {
    let pki = Pki::new();
    for is_bare in [false, true] {
        for (client, server, clock) in bounded_pairs(&pki) {
            let resumed = [(); 8].map(|()| {
                clock.skip_minutes(9);
                match is_bare {
                    true => {
                        connect_bare(&client, &server).1[0].handshake_kind()
                            == Some(HandshakeKind::Resumed)
                    }
                    false => connect(&client, &server).auths() == RESUMED,
                }
            });
            assert_eq!(resumed, [false, true, true, true, false, true, true, true]);
        }
    }
}

#[tokio::test]
async fn a_ticket_that_arrives_late_is_as_old_as_its_connection() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let pki = Pki::new();
    let [_, (client, thief, clock)] = bounded_pairs(&pki);
    let open = async |server: &Side| {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting = client.endpoint.connect("server".try_into().unwrap(), near);
        let ((near, info), (mut far, _)) =
            tokio::try_join!(connecting, server.endpoint.accept(far)).unwrap();
        far.write_u8(1).await.unwrap();
        (near, far, info.peer_auth())
    };
    let (mut unread, _far, _) = open(&thief).await;
    clock.skip_minutes(31);
    open(&pki.side("server", |builder| builder.looma(weftls::Looma::Off))).await;
    unread.read_u8().await.unwrap();

    let (mut fresh, _far, auth) = open(&thief).await;
    assert_ne!(auth, Auth::Resumed);
    fresh.read_u8().await.unwrap();
    assert_eq!(open(&thief).await.2, Auth::Resumed);
}

#[test]
fn a_stalled_resumption_cannot_borrow_the_time_of_the_owners_next_handshake() {
    let pki = Pki::new();
    let [(thief, server, clock), _] = bounded_pairs(&pki);
    let owner = Side {
        client: thief.endpoint.client_config().into(),
        ..thief.clone()
    };
    connect_bare(&thief, &server);
    clock.skip_minutes(29);
    let [mut near, mut far] =
        [End::client(&thief, "server"), End::server(&server)].map(|end| end.connection);
    deliver(&mut near, &mut far);
    deliver(&mut far, &mut near);
    connect_bare(&owner, &server);
    deliver(&mut near, &mut far);
    assert!(deliver(&mut far, &mut near) > 0, "no tickets came");

    clock.skip_minutes(2);
    let kind = connect_bare(&thief, &server).1[0].handshake_kind();
    assert_eq!(kind, Some(HandshakeKind::Full));
}

#[test]
fn a_connection_is_fresh_until_its_full_handshake_is_too_old_or_its_peer_expires() {
    let pki = Pki::new();
    let [(client, server, clock), _] = bounded_pairs(&pki);
    let minutes_left = |client: &Side| {
        let seconds = connect(client, &server)
            .server
            .unwrap()
            .fresh_for()
            .as_secs();
        seconds.div_ceil(300) * 5
    };
    assert_eq!(minutes_left(&client), 30);
    clock.skip_minutes(20);
    assert_eq!(minutes_left(&client), 10);
    let expiring = Side::of(pki.credentials(&pki.expiring("client", 300)));
    assert_eq!(minutes_left(&expiring), 5);
}

#[test]
fn a_ticket_serves_once() {
    let (client, server) = Pki::new().pair(|builder| resuming(builder).looma(weftls::Looma::Off));
    connect(&client, &server).auths();
    let hello = End::client(&client, "server").exchange(&[]);
    let kinds = [(); 2].map(|()| {
        let mut far = End::server(&server);
        far.exchange(&hello);
        far.connection.handshake_kind().unwrap()
    });
    assert_eq!(kinds, [HandshakeKind::Resumed, HandshakeKind::Full]);
}

#[test]
fn a_session_outlasts_a_day_if_max_auth_age_does() {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);

    #[derive(Debug)]
    struct Days(Arc<AtomicU32>);
    impl TimeProvider for Days {
        fn current_time(&self) -> Option<UnixTime> {
            let now = Duration::from_secs(UnixTime::now().as_secs());
            let skipped = DAY * self.0.load(Ordering::Relaxed);
            Some(UnixTime::since_unix_epoch(now + skipped))
        }
    }

    let (pki, day) = (Pki::new(), Arc::new(AtomicU32::new(0)));
    let identity = pki.expiring("server", 30 * 24 * 60 * 60);
    let builder = resuming(Endpoint::builder(pki.credentials(&identity)));
    let mut side = Side::new(builder.max_auth_age(10 * DAY));
    let (provider, time) = (
        side.client.crypto_provider().clone(),
        Arc::new(Days(day.clone())),
    );
    let client = ClientConfig::builder_with_details(provider.clone(), time.clone());
    let server = ServerConfig::builder_with_details(provider, time);
    let client = client.with_protocol_versions(&[&TLS13]).unwrap();
    let server = server.with_protocol_versions(&[&TLS13]).unwrap();
    side.client = side.endpoint.configure_client(client).into();
    side.server = side.endpoint.configure_server(server).into();

    let resumed = [0, 3, 9, 11, 12].map(|today| {
        day.store(today, Ordering::Relaxed);
        connect(&side, &side).auths() == RESUMED
    });
    assert_eq!(resumed, [false, true, true, false, true]);
}
