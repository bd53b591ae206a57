//! A peer with a wrong clock gets through, is named in both logs, and costs other peers nothing.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata};
use weftls::internal::BuilderExt;
use weftls::{Auth, Endpoint, Looma};

use crate::clock::TestClock;
use crate::impostors::impostor;
use crate::negotiation::signer_for;
use crate::support::*;

/// The OpenSSL provider's list, which states no clock.
const PROVIDER: [u16; 2] = [0x0904, 0xFE2E];

fn signs_with_looma(side: &Side) -> bool {
    let signature = signer_for(side, &PROVIDER).sign(b"transcript").unwrap();
    weftls::ParameterSet::of_signature(&signature).is_some()
}

#[test]
fn either_side_may_be_off_in_either_direction() {
    let pki = Pki::new();
    for (error, mode) in [
        (600, Looma::Hybrid),
        (-600, Looma::Hybrid),
        (-86_400, Looma::Dual),
    ] {
        let drifting = pki.side("server", |builder| {
            builder.looma(mode).clock(TestClock::off_by(error))
        });
        let (sound, other) = (
            pki.side("server", |builder| builder),
            pki.side("server", |builder| builder),
        );
        for (client, server) in [(&drifting, &sound), (&sound, &drifting)] {
            connect_bare(client, server);
            assert_eq!(connect(client, server).auths(), ML_DSA);
            assert_eq!(connect(&other, &sound).auths(), LOOMA);
            assert_eq!(connect(&sound, &other).auths(), LOOMA);
        }
        // Nor have peers that do not state their clocks lost anything.
        assert!(signs_with_looma(&sound));
    }
}

#[test]
fn two_minutes_cost_only_the_servers_first_signature() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder.clock(TestClock::off_by(120)));
    let server = pki.side("server", |builder| builder);
    let warnings = warnings_of(|| {
        for auths in [(LOOMA.0, ML_DSA.1), LOOMA] {
            assert_eq!(connect(&client, &server).auths(), auths);
        }
    });
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_borrowed_time_fails_no_handshake_with_a_replica_that_is_wrong_the_other_way() {
    let pki = Pki::new();
    let off_by = |name, error| pki.side(name, |builder| builder.clock(TestClock::off_by(error)));
    let sound = off_by("server", 0);
    for (slow, fast) in [(170, 170), (170, 140), (205, 100)] {
        let client = off_by("client", -slow);
        connect(&client, &sound).auths();
        assert_eq!(connect(&client, &off_by("server", fast)).auths(), ML_DSA);
    }
}

#[test]
fn both_logs_name_both_clocks_once_a_minute() {
    let pki = Pki::new();
    for client_auth in [true, false] {
        let client = pki.side("client", |builder| builder.clock(TestClock::off_by(600)));
        let server = pki.side("server", |builder| builder.client_auth(client_auth));
        let warnings = warnings_of(|| (0..3).for_each(|_| _ = connect(&client, &server).auths()));
        let [of_client, of_server] = &warnings[..] else {
            panic!("{warnings:?}");
        };
        assert!(of_client.contains("behind ours") && of_client.contains("CN=server"));
        assert!(of_server.contains("ahead of ours"));
        assert_eq!(of_server.contains("CN=client"), client_auth);
        for warning in &warnings {
            assert!(warning.contains("peer_clock=\"2") && warning.contains("own_clock=\"2"));
        }
    }
}

#[test]
fn a_peer_that_cannot_be_told_our_clock_fails_once_and_costs_only_its_own_kind() {
    let pki = Pki::new();
    let identity = pki.identity("client");
    let builder = Endpoint::builder(pki.credentials(&identity));
    let drifting = Side::new(builder.clock(TestClock::off_by(600)));
    let signer = signer_for(&drifting, &PROVIDER);
    let clockless = impostor(&drifting, &identity, signer.scheme(), move |message| {
        // On this thread, the signer would find the server's clock in the handshake.
        let signed = std::thread::scope(|scope| scope.spawn(|| signer.sign(message)).join());
        signed.unwrap().unwrap()
    });

    let clock = TestClock::off_by(0);
    let server = pki.side("server", |builder| builder.clock(clock.clone()));
    assert!(
        connect(&clockless, &server)
            .server_refuses("check both clocks")
            .is_clock_skew()
    );
    let lists_the_signal = || {
        crate::negotiation::hello_to(&server, "server")
            .0
            .contains(&0xFE2E)
    };
    assert!(!lists_the_signal());
    assert!(!signs_with_looma(&server));
    let outcome = connect(&pki.side("client", |builder| builder), &server);
    assert_eq!(outcome.auths(), (Auth::Looma, Auth::Looma));
    clock.skip_minutes(1);
    assert!(lists_the_signal());
}

/// The warnings that `work` logs on this thread, each with its fields.
pub(crate) fn warnings_of(work: impl FnOnce()) -> Vec<String> {
    #[derive(Default)]
    struct Log(Mutex<Vec<String>>);
    impl tracing::Subscriber for Log {
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            *metadata.level() == Level::WARN
        }
        fn event(&self, event: &Event<'_>) {
            let mut line = String::new();
            event.record(
                &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                    write!(line, "{field}={value:?} ").unwrap();
                },
            );
            self.0.lock().unwrap().push(line);
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }
    // With a single subscriber, tracing lets another test's thread turn a call site off for good.
    let _second = tracing::Dispatch::new(Log::default());
    let log = Arc::new(Log::default());
    tracing::subscriber::with_default(log.clone(), work);
    log.0.lock().unwrap().clone()
}
