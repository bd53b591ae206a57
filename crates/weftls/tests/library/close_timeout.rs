//! The announcement that an endpoint times its own side of a half-closed connection.

use weftls::{Auth, Builder, Endpoint, Looma};

use crate::support::*;

/// What the client and the server have heard, and whether they resumed.
async fn heard(client: &Endpoint, server: &Endpoint) -> (bool, bool, bool) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let (near, far) = tokio::io::duplex(1 << 16);
    let connecting = client.connect("server".try_into().unwrap(), near);
    let ((mut near, of_server), (mut far, of_client)) =
        tokio::try_join!(connecting, server.accept(far)).unwrap();
    // The tickets come ahead of this byte.
    far.write_u8(1).await.unwrap();
    near.read_u8().await.unwrap();
    (
        of_server.peer_has_close_timeout(),
        of_client.peer_has_close_timeout(),
        of_server.peer_auth() == Auth::Resumed,
    )
}

fn endpoint(builder: Builder, announces: bool) -> Endpoint {
    let builder = builder.resumption(true).announce_close_timeout(announces);
    builder.build().unwrap()
}

#[tokio::test]
async fn it_is_heard_in_every_mode_with_or_without_client_certificates_and_after_resuming() {
    let pki = Pki::new();
    for (mode, client_auth) in [
        (Looma::Hybrid, true),
        (Looma::Hybrid, false),
        (Looma::Off, true),
        (Looma::Off, false),
    ] {
        let start = |name, announces| {
            let builder = pki.builder(name).looma(mode).client_auth(client_auth);
            endpoint(builder, announces)
        };
        for (near, far) in [(true, true), (true, false), (false, true)] {
            let (client, server) = (start("client", near), start("server", far));
            let client_is_told = far && (near || client_auth);
            for resumes in [false, true, true] {
                let expected = (client_is_told, near, resumes);
                assert_eq!(heard(&client, &server).await, expected, "{mode}");
            }
        }
    }
}

#[tokio::test]
async fn a_ticket_does_not_speak_for_a_replica_that_announces_nothing() {
    let pki = Pki::new();
    let client = endpoint(pki.builder("client"), true);
    let [announcing, silent] = [true, false].map(|says| endpoint(pki.builder("server"), says));
    assert_eq!(heard(&client, &announcing).await, (true, true, false));
    assert_eq!(heard(&client, &silent).await, (false, true, false));
    assert_eq!(heard(&client, &silent).await, (false, true, true));
}
