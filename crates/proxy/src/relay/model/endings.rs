//! Endings that two weftls proxies never show each other, and the exact timeouts.

use std::io::ErrorKind;
use std::iter::repeat;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::client::TlsStream;

use super::rig::{self, Running, Tunnel};
use super::tcp::Tcp;
use super::udp::Udp;
use super::{DATA, RULES};
use crate::Socket;
use crate::relay::{Cut, Ended, Rules};

#[tokio::test(start_paused = true)]
async fn bytes_before_an_unclean_end_wait_for_their_reader_and_a_reset_follows() {
    let mut scene = Scene::new(PATIENT).await;
    scene.send(&DATA[..250_000]).await;
    drop(scene.client);
    sleep(Duration::from_secs(50)).await;
    let (received, end) = read_all(&mut scene.backend).await;
    assert!(received == DATA[..250_000] && end == Some(ErrorKind::ConnectionReset));
    assert_eq!(scene.relay.await.unwrap().0.unwrap(), Ended::Unclean);
}

#[tokio::test(start_paused = true)]
async fn an_allowed_unclean_end_is_a_half_close() {
    let mut scene = Scene::new(LENIENT).await;
    scene.send(b"question").await;
    scene.network.shutdown().await.unwrap();
    let question = read_all(&mut scene.backend).await;
    assert_eq!(question, (b"question".into(), None));
    scene.backend.write_all(b"answer").await.unwrap();
    scene.backend.shutdown().await.unwrap();
    assert_eq!(read_all(&mut scene.client).await, (b"answer".into(), None));
    assert_eq!(scene.relay.await.unwrap().0.unwrap(), Ended::Unclean);
}

#[tokio::test(start_paused = true)]
async fn an_end_inside_a_record_is_never_allowed() {
    for partial in [&[23][..], &[23, 3, 3, 0, 30], &[23, 3, 3, 0, 30, 1]] {
        let mut scene = Scene::new(LENIENT).await;
        scene.send(b"whole").await;
        scene.network.write_all(partial).await.unwrap();
        scene.network.shutdown().await.unwrap();
        let expected = (b"whole".into(), Some(ErrorKind::ConnectionReset));
        assert_eq!(read_all(&mut scene.backend).await, expected);
        let cut = scene.relay.await.unwrap().0.unwrap_err();
        assert!(cut.to_string().contains("inside a TLS record"), "{cut}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_only_a_look_or_a_write_saw_is_no_unclean_end() {
    for backend_writes in [false, true] {
        let mut scene = Scene::new(LENIENT).await;
        // Enough that the relay is stuck in a write, with more left to read.
        scene.send(&DATA[..300_000]).await;
        sleep(Duration::from_millis(100)).await;
        scene.network.reset();
        if backend_writes {
            scene.backend.write_all(b"x").await.unwrap();
        }
        sleep(Duration::from_secs(2)).await;
        let (_, end) = read_all(&mut scene.backend).await;
        assert_eq!(end, Some(ErrorKind::ConnectionReset));
        let ended = scene.relay.await.unwrap().0;
        assert!(matches!(ended, Err(Cut::Encrypted(_))), "{ended:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_a_hang_up_only_after_our_whole_answer_and_our_end() {
    for (length, backend_closes, is_cut) in
        [(6, true, false), (6, false, true), (150_000, true, true)]
    {
        let mut scene = Scene::new(PATIENT).await;
        scene.backend.write_all(&DATA[..length]).await.unwrap();
        if backend_closes {
            scene.backend.shutdown().await.unwrap();
        }
        sleep(Duration::from_millis(100)).await;
        scene.network.reset();
        let ended = scene.relay.await.unwrap().0.ok();
        assert_eq!(ended, (!is_cut).then_some(Ended::Unclean));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_behind_a_stalled_reader_frees_the_slot_in_five_seconds() {
    let mut scene = Scene::new(PATIENT).await;
    scene.send(&DATA[..300_000]).await;
    sleep(Duration::from_secs(600)).await;
    scene.network.reset();
    assert!((5..=7).contains(&seconds_until_cut(scene.relay).await));
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_vanishes_with_bytes_unacknowledged_is_given_a_minute() {
    let mut scene = Scene::new(PATIENT).await;
    sleep(Duration::from_secs(600)).await;
    scene.network.unplug();
    scene.backend.write_all(b"hello?").await.unwrap();
    assert!((60..=63).contains(&seconds_until_cut(scene.relay).await));
}

#[tokio::test(start_paused = true)]
async fn silence_after_a_half_close_is_allowed_the_close_timeout() {
    let mut scene = Scene::new(PATIENT).await;
    sleep(Duration::from_secs(600)).await;
    scene.client.shutdown().await.unwrap();
    assert!((60..=62).contains(&seconds_until_cut(scene.relay).await));
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_drains_for_hundreds_of_close_timeouts_is_answered() {
    for answers in [true, false] {
        // All of it fits into the server's kernel, where the client's proxy cannot see it move.
        let [client, server] = rig::tls_pair(Tcp::pair(400_000)).await;
        let (mut caller, relay) = rig::start(client, 20_000, RULES);
        let (mut backend, _) = rig::start(server, 500, RULES);
        caller.write_all(&DATA[..300_000]).await.unwrap();
        caller.shutdown().await.unwrap();
        for expected in DATA[..300_000].chunks(500) {
            sleep(RULES.close_timeout / 2).await;
            let mut piece = [0; 500];
            backend.read_exact(&mut piece).await.unwrap();
            assert_eq!(piece, expected);
        }
        if answers {
            backend.write_all(b"stored").await.unwrap();
            backend.shutdown().await.unwrap();
            assert_eq!(read_all(&mut caller).await, (b"stored".into(), None));
        } else {
            // The client's proxy runs no timer, and is reset by the server's.
            assert!((3..=7).contains(&seconds_until_cut(relay).await));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_half_closed_reader_outlasts_the_far_timeout_but_not_an_early_reset() {
    for backend_resets in [false, true] {
        let [client, server] = rig::tls_pair(Tcp::pair(400_000)).await;
        let (mut caller, relay) = rig::start(client, 20_000, RULES);
        let (mut backend, _) = rig::start(server, 20_000, RULES);
        caller.shutdown().await.unwrap();
        backend.write_all(&DATA[..300_000]).await.unwrap();
        if backend_resets {
            backend.reset();
        }
        sleep(100 * RULES.close_timeout).await;
        assert_eq!(relay.is_finished(), backend_resets);
        let (received, end) = read_all(&mut caller).await;
        assert_eq!(received == DATA[..300_000], !backend_resets);
        assert_eq!(end, Some(ErrorKind::ConnectionReset));
    }
}

#[tokio::test(start_paused = true)]
async fn a_half_closed_client_is_sent_nothing_while_its_bytes_wait() {
    let mut scene = Scene::new(RULES).await;
    let before = scene.client.get_ref().0.records().bytes();
    scene.send(&DATA[..100_000]).await;
    scene.client.shutdown().await.unwrap();
    let read = timeout(100 * RULES.close_timeout, scene.client.read_u8()).await;
    assert!(read.is_err(), "{read:?}");
    assert_eq!(scene.client.get_ref().0.records().bytes(), before);
}

#[tokio::test(start_paused = true)]
async fn dripping_an_unfinished_record_gains_no_time_whoever_does_it() {
    for is_proxy in [false, true] {
        let mut scene = Scene::with_client(RULES, is_proxy).await;
        scene.backend.shutdown().await.unwrap();
        let dripping = async {
            for byte in [23, 3, 3, 0x40, 0].into_iter().chain(repeat(0)) {
                let _ = scene.network.write_u8(byte).await;
                sleep(RULES.close_timeout / 8).await;
            }
        };
        tokio::select! {
            seconds = seconds_until_cut(scene.relay) => assert!((4..=5).contains(&seconds)),
            () = dripping => unreachable!(),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_proxy_is_left_to_time_its_own_silence() {
    for is_proxy in [false, true] {
        let mut scene = Scene::with_client(RULES, is_proxy).await;
        scene.backend.shutdown().await.unwrap();
        sleep(100 * RULES.close_timeout).await;
        assert_eq!(scene.relay.is_finished(), !is_proxy);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_tunnel_lives_on_the_shorter_keep_alive_of_its_ends() {
    let long = Some(Duration::from_secs(600));
    for (keep_alives, expected) in [([long; 2], 5..=14), ([long, None], 340..=360)] {
        let tunnel = Tunnel::with_keep_alives(Udp::pair(0, u32::MAX), keep_alives).await;
        sleep(Duration::from_secs(5)).await;
        let before = tunnel.pings();
        sleep(Duration::from_secs(3600)).await;
        let pings = tunnel.pings() - before;
        assert!(expected.contains(&pings), "{pings}");
        tunnel.open().await;
    }
}

#[tokio::test(start_paused = true)]
async fn small_packets_for_a_stalled_reader_leave_the_tunnel_alone() {
    let tunnel = Tunnel::new(Udp::pair(0, u32::MAX)).await;
    let open = async || {
        tunnel
            .open()
            .await
            .map(|leg| rig::start(leg, 1000, RULES).0)
    };
    let ([mut feed, _stalled], [mut caller, mut backend]) = (open().await, open().await);
    // quinn keeps the large packets as they are, and so cannot merge the small ones between.
    let feeding = async {
        for size in [600, 50, 50].repeat(2000) {
            feed.write_all(&DATA[..size]).await.unwrap();
            sleep(Duration::from_millis(1)).await;
        }
    };
    let fed = timeout(Duration::from_secs(60), feeding).await;
    assert!(fed.is_err(), "the feed was not held back");
    caller.write_u8(7).await.unwrap();
    assert_eq!(backend.read_u8().await.unwrap(), 7);
}

/// An ordinary TLS client, a server's relay and its backend.
struct Scene {
    client: TlsStream<Socket>,
    /// The client's socket, beneath TLS.
    network: Tcp,
    relay: Running,
    backend: Tcp,
}

impl Scene {
    async fn new(rules: Rules) -> Self {
        Self::with_client(rules, false).await
    }

    async fn with_client(rules: Rules, is_proxy: bool) -> Self {
        let pair = Tcp::pair(100_000);
        let network = pair[0].clone();
        let (client, _, server) = rig::tls(pair, is_proxy).await;
        let (backend, relay) = rig::start(server, 20_000, rules);
        Self {
            client,
            network,
            relay,
            backend,
        }
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.client.write_all(bytes).await.unwrap();
        self.client.flush().await.unwrap();
    }
}

/// The bytes, and the error after them if there is one.
async fn read_all(stream: &mut (impl AsyncReadExt + Unpin)) -> (Vec<u8>, Option<ErrorKind>) {
    let mut bytes = Vec::new();
    let end = stream.read_to_end(&mut bytes).await;
    (bytes, end.err().map(|error| error.kind()))
}

async fn seconds_until_cut(relay: Running) -> u64 {
    let started = Instant::now();
    let (ended, at) = relay.await.unwrap();
    ended.unwrap_err();
    (at - started).as_secs()
}

const PATIENT: Rules = Rules {
    close_timeout: Duration::from_secs(60),
    allow_unclean_close: false,
};
const LENIENT: Rules = Rules {
    allow_unclean_close: true,
    ..PATIENT
};
