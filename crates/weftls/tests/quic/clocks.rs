//! Wrong clocks, and the age of a connection's authentication.

use std::time::Duration;

use weftls::Auth;
use weftls::internal::BuilderExt;
use weftls::pki::Algorithm;

use crate::clock::TestClock;
use crate::support::*;

#[tokio::test]
async fn either_side_may_be_ten_minutes_off_in_either_direction() {
    let ca = authority(Algorithm::MlDsa44);
    for (server, client) in [(600, 0), (-600, 0), (0, 600), (0, -600)] {
        let pair = Pair::new(
            named(&ca, "orders").clock(TestClock::off_by(server)),
            named(&ca, "billing").clock(TestClock::off_by(client)),
        );
        let (Ok(server), Ok(client)) = pair.connect().await else {
            panic!("the first connection failed");
        };
        converse(&server.0, &client.0).await;
        for (_, peer) in [server, client] {
            assert_eq!(peer.info().peer_auth(), Auth::Key(Algorithm::MlDsa44));
        }
    }
}

#[tokio::test]
async fn a_resumed_connection_is_as_old_as_its_full_handshake() {
    let clock = TestClock::off_by(0);
    let pair = Pair::alike(Algorithm::MlDsa44, |builder| {
        let builder = builder.resumption(true).clock(clock.clone());
        builder.max_auth_age(Duration::from_secs(30 * 60))
    });
    let mut all = Vec::new();
    for auth in [Auth::Looma, Auth::Resumed] {
        let (server, client) = pair.connect().await;
        let (server, client) = (server.unwrap(), client.unwrap());
        converse(&server.0, &client.0).await;
        all.extend([server.1, client.1]);
        assert_eq!(all.last().unwrap().info().peer_auth(), auth);
        all.iter().for_each(|peer| peer.recheck().unwrap());
        clock.skip_minutes(20);
    }
    for peer in all {
        let refusal = peer.recheck().unwrap_err().to_string();
        assert_eq!(refusal, "the last full handshake is over 30m old");
    }
    let (server, client) = pair.connect().await;
    for (_, peer) in [server.unwrap(), client.unwrap()] {
        assert_ne!(peer.info().peer_auth(), Auth::Resumed);
        peer.recheck().unwrap();
    }
}
