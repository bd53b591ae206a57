//! Keys that take long to sign: the application's own, and the hash-based ones.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use weftls::pki::{Algorithm, Identity};
use weftls::rustls::pki_types::SubjectPublicKeyInfoDer;
use weftls::rustls::sign::{Signer, SigningKey};
use weftls::rustls::{Error, SignatureAlgorithm, SignatureScheme};
use weftls::{Auth, Endpoint, Group, Looma};

use crate::support::*;

/// Stands for an HSM: counts its signatures, and can hang or fail.
#[derive(Clone, Debug)]
struct Device {
    key: Arc<dyn SigningKey>,
    requests: Arc<AtomicUsize>,
    gate: Arc<RwLock<()>>,
    broken: Arc<AtomicBool>,
}

impl SigningKey for Device {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered
            .contains(&self.scheme())
            .then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.key.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.key.algorithm()
    }
}

impl Signer for Device {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.requests.fetch_add(1, SeqCst);
        drop(self.gate.read());
        match self.broken.load(SeqCst) {
            true => Err(Error::General("the device is unplugged".into())),
            false => self
                .key
                .choose_scheme(&[self.scheme()])
                .unwrap()
                .sign(message),
        }
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ML_DSA_44
    }
}

fn device_server(pki: &Pki, looma: Looma) -> (Device, Side) {
    let identity = pki.identity("server");
    let device = Device {
        key: identity.signing_key(),
        requests: Arc::default(),
        gate: Arc::default(),
        broken: Arc::default(),
    };
    let identity = Identity::new(identity.chain().to_vec(), Arc::new(device.clone())).unwrap();
    (
        device,
        Side::new(
            Endpoint::builder(pki.credentials(&identity))
                .slow_key(true)
                .looma(looma),
        ),
    )
}

fn one_worker() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .build()
        .unwrap()
}

#[test]
fn a_device_signs_batches_and_not_handshakes() {
    let pki = Pki::new();
    let ((device, server), client) = (
        device_server(&pki, Looma::Dual),
        pki.side("client", |builder| builder),
    );
    for _ in 0..100 {
        assert_eq!(connect(&client, &server).auths(), LOOMA);
    }
    eventually(|| server.endpoint.stats().keys_left > 3 * 1024);
    eventually(|| device.requests.load(SeqCst) as u64 == server.endpoint.stats().batches_made);
}

#[test]
fn a_dry_reserve_makes_the_handshake_wait_and_leaves_the_worker_free() {
    let (pki, runtime) = (Pki::new(), one_worker());
    let ((device, server), client) = (
        device_server(&pki, Looma::Dual),
        pki.side("client", |builder| builder),
    );
    let hung = device.gate.write().unwrap();
    server.endpoint.discard_keys();
    let (started, running) = std::sync::mpsc::channel();
    let waiting = runtime.spawn(async move {
        started.send(()).unwrap();
        connect(&client, &server).auths()
    });
    running.recv().unwrap();
    let other_task = runtime.spawn(async {});
    eventually(|| other_task.is_finished());
    assert!(!waiting.is_finished());
    drop(hung);
    assert_eq!(runtime.block_on(waiting).unwrap(), (Auth::Looma, ML_DSA.1));
}

#[test]
fn a_dry_reserve_and_a_failing_device_refuse_with_the_cause_and_then_recover() {
    let pki = Pki::new();
    let ((device, server), client) = (
        device_server(&pki, Looma::Dual),
        pki.side("client", |builder| builder),
    );
    device.broken.store(true, SeqCst);
    assert_eq!(connect(&client, &server).auths(), LOOMA);
    server.endpoint.discard_keys();
    connect(&client, &server).server_refuses("the device is unplugged");
    device.broken.store(false, SeqCst);
    eventually(|| connect(&client, &server).auths() == LOOMA);
}

#[test]
fn past_32_waiting_signatures_the_next_is_refused_at_once() {
    let (pki, runtime) = (Pki::new(), one_worker());
    let ((device, server), client) = (
        device_server(&pki, Looma::Off),
        pki.side("client", |builder| builder),
    );
    let spawn = || {
        let (client, server) = (client.clone(), server.clone());
        runtime.spawn(async move { connect(&client, &server) })
    };
    let hung = device.gate.write().unwrap();
    let waiting: Vec<_> = (0..32).map(|_| spawn()).collect();
    eventually(|| device.requests.load(SeqCst) == 32);
    runtime
        .block_on(spawn())
        .unwrap()
        .server_refuses("already making 32 signatures");
    drop(hung);
    for task in waiting.into_iter().chain(std::iter::once_with(spawn)) {
        assert_eq!(runtime.block_on(task).unwrap().auths(), ML_DSA);
    }
}

#[test]
fn a_thread_that_cannot_be_handed_over_never_waits_for_the_device() {
    let pki = Pki::new();
    let ((device, server), client) = (
        device_server(&pki, Looma::Off),
        pki.side("client", |builder| builder),
    );
    let attempt = || async { connect(&client, &server) };
    let single = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    single.block_on(attempt()).server_refuses("single-threaded");
    tokio::task::LocalSet::new()
        .block_on(&one_worker(), attempt())
        .server_refuses("single-threaded");
    assert_eq!(device.requests.load(SeqCst), 0);
    assert_eq!(connect(&client, &server).auths(), ML_DSA);
}

#[test]
fn hash_based_keys_sign_with_looma_and_without_and_need_no_lattice() {
    for algorithm in [Algorithm::Lula, Algorithm::SlhDsaSha2_128f] {
        let pki = Pki::of(algorithm);
        let credentials = pki.credentials(&pki.identity("server"));
        for (looma, auth) in [
            (Looma::Dual, Auth::Looma),
            (Looma::Off, Auth::Key(algorithm)),
        ] {
            let side = Side::new(
                Endpoint::builder(credentials.clone())
                    .groups([Group::X25519_HQC1])
                    .looma(looma),
            );
            let outcome = connect(&side, &side);
            assert_eq!(outcome.auths(), (auth, auth));
            assert!(outcome.client.unwrap().is_post_quantum());
        }
    }
}
