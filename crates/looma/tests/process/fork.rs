use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::*;

/// Runs `work` in a forked child, and returns what it returned. `None` if it panicked or hung.
fn in_child(work: impl FnOnce() -> Vec<u8>) -> Option<Vec<u8>> {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the child runs only `work`, the code under test, and leaves without unwinding.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        // SAFETY: neither call touches memory. The alarm ends a child that is deadlocked.
        unsafe {
            libc::alarm(100);
            let outcome = catch_unwind(AssertUnwindSafe(|| writer.write_all(&work()).unwrap()));
            libc::_exit(outcome.is_err().into());
        }
    }
    drop(writer);
    let (mut output, mut status) = (Vec::new(), 0);
    reader.read_to_end(&mut output).unwrap();
    // SAFETY: the call writes only to `status`.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    (status == 0).then_some(output)
}

#[test]
fn a_child_has_its_own_id_and_keys_and_keeps_the_table() {
    let (instance, key, peer_key) = (
        Instance::new(Mode::Hybrid),
        TestKey::new(1),
        TestKey::new(2),
    );
    let (signer, peer) = (
        start(&instance, &key, 6),
        start(&Instance::new(Mode::Dual), &peer_key, 6),
    );
    let [first, second] =
        [(); 2].map(|()| peer.sign_for(MESSAGE, &Recipient::default()).unwrap().0);
    verify(&instance, &peer_key, &first);
    let (id, generation) = (instance.id(&key.owner()), instance.generation());

    let verifier = Instance::new(Mode::Dual);
    for _ in 0..2 {
        let signature = in_child(|| {
            assert!(instance.live_endorsements().is_empty());
            assert_ne!(instance.id(&key.owner()), id);
            assert!(instance.generation() > generation);
            assert_eq!(verify(&instance, &peer_key, &second), Proof::Held);
            assert!(signer.wait_ready(MINUTE));
            signer.sign_for(MESSAGE, &Recipient::default()).unwrap().0
        });
        // Each child's batch is new to the verifier, as is the parent's below.
        assert_eq!(
            verify(&verifier, &key, &signature.unwrap()),
            Proof::Endorsed
        );
    }
    assert_eq!(
        verify(
            &verifier,
            &key,
            &signer.sign_for(MESSAGE, &Recipient::default()).unwrap().0
        ),
        Proof::Endorsed
    );
    assert_eq!(
        (instance.id(&key.owner()), instance.generation()),
        (id, generation)
    );
}

#[test]
fn a_child_is_safe_whatever_the_parents_threads_were_doing() {
    let (instance, key) = (Instance::new(Mode::Hybrid), TestKey::new(1));
    let signer = start(&instance, &key, 5);
    // Signing to itself takes every lock, and the one table notices any key that signs twice.
    let exercise = || {
        let id = instance.id(&key.owner());
        let (signature, _) = signer
            .sign_for(MESSAGE, &Recipient::default().instance(Some(id)))
            .unwrap();
        verify(&instance, &key, &signature);
        instance.stats();
    };
    let done = AtomicBool::new(false);
    let outcomes: Vec<_> = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    exercise()
                }
            });
        }
        let fork = |_| {
            in_child(|| {
                let (first, _) = signer.sign_for(MESSAGE, &Recipient::default()).unwrap();
                exercise();
                instance.discard_keys();
                first
            })
        };
        let outcomes = (0..40).map_while(fork).collect();
        done.store(true, SeqCst);
        outcomes
    });
    assert_eq!(outcomes.len(), 40);
    for signature in outcomes {
        assert_ne!(verify(&instance, &key, &signature), Proof::Held);
    }
}

#[test]
fn a_child_can_drop_what_it_inherited() {
    let instance = Instance::new(Mode::Dual);
    let signer = start(&instance, &TestKey::new(1), 4);
    let dropped = in_child(|| {
        drop((signer, instance));
        Vec::new()
    });
    assert!(dropped.is_some());
}
