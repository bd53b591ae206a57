//! Looma signatures of every kind, with their receipts and endorsements.

#![no_main]

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use weftls_fuzz::Script;
use weftls_looma::{
    ChainId, Clock, Endorsement, Instance, Introduction, Mode, OwnerId, OwnerKey, ParameterSet,
    Peer, Recipient, Signer, SignerOptions,
};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TALKS); }, |data: &[u8]| {
    let mut script = Script(data);
    let talk = script.choose(&*TALKS);
    match script.byte() % 4 {
        0 => endorsement(talk, script),
        _ => signature(talk, script),
    }
});

/// Only the signature that was made verifies, and a refused one does not spoil it.
fn signature(talk: &Talk, mut script: Script<'_>) {
    let (verifier, peer) = (instance(), peer(talk.set, &is_signed));
    let (earlier, rest) = talk.sent.split_at(script.below(talk.sent.len()));
    for signature in earlier {
        verifier.verify(&peer, MESSAGE, signature).unwrap();
    }
    let (before, edited) = (verifier.stats(), script.edit(&rest[0]));
    // These two read signatures that nothing has verified.
    let set = ParameterSet::of_signature(&edited).unwrap_or(talk.set);
    weftls_looma::key_spent_by(&edited, set);
    if verifier.verify(&peer, MESSAGE, &edited).is_ok() {
        assert!(talk.sent.contains(&edited), "a changed signature verified");
    } else {
        let after = verifier.stats();
        assert_eq!(after.held_batches, before.held_batches);
        assert_eq!(after.held_chains, before.held_chains);
        verifier.verify(&peer, MESSAGE, &rest[0]).unwrap();
    }
}

fn endorsement(talk: &Talk, script: Script<'_>) {
    let valid = talk.endorsement.as_bytes();
    let edited = script.edit(valid);
    let Ok(parsed) = Endorsement::parse(&edited) else {
        return assert_ne!(edited, valid);
    };
    assert_eq!(parsed.as_bytes(), edited);
    assert!(parsed.not_before() < parsed.not_after());
    let honest = peer(talk.set, &is_signed);
    assert_eq!(
        parsed.verify(&honest, Stopped.wall()).is_ok(),
        edited == valid
    );

    // A certified peer can endorse any header, and name it in a signature.
    let (verifier, hostile) = (instance(), peer(talk.set, &|_, _, _| true));
    let _ = verifier.preload(&hostile, &parsed);
    let mut signature = [talk.sent[0].strip_suffix(valid).unwrap(), &edited].concat();
    signature[FIRST_BATCH_ID].copy_from_slice(parsed.batch_id().as_bytes());
    assert_eq!(
        verifier.verify(&hostile, MESSAGE, &signature).is_ok(),
        edited == valid
    );
}

static TALKS: LazyLock<[Talk; 2]> =
    LazyLock::new(|| [ParameterSet::Compact, ParameterSet::Full].map(Talk::record));

/// What one side signed in a few hybrid handshakes, and then with no one-time key.
struct Talk {
    set: ParameterSet,
    sent: Vec<Vec<u8>>,
    endorsement: Endorsement,
}

impl Talk {
    fn record(set: ParameterSet) -> Self {
        let start = |endorses| {
            let (instance, key) = (instance(), Arc::new(Key { endorses }));
            let options = SignerOptions::new(set).batch_height(5);
            let signer = Signer::start(instance.clone(), OWNER, key, options).unwrap();
            assert!(!endorses || signer.wait_ready(Duration::from_secs(600)));
            (instance, signer)
        };
        let send = |from: &Signer, to: &Instance| {
            let recipient = Recipient::default().instance(Some(to.id(&OWNER)));
            let (signature, _) = from.sign_for(MESSAGE, &recipient).unwrap();
            to.verify(&peer(set, &is_signed), MESSAGE, &signature)
                .unwrap();
            signature
        };
        let (near, far, keyless) = (start(true), start(true), start(false));
        let mut sent = Vec::new();
        for _ in 0..3 {
            sent.push(send(&near.1, &far.0));
            send(&far.1, &near.0);
        }
        send(&far.1, &keyless.0);
        sent.push(send(&keyless.1, &far.0));

        let introduce = |from: &Signer, to: &Instance| {
            let recipient = Recipient::default().instance(Some(to.id(&OWNER)));
            let recipient = recipient.introduction(Some(Introduction::new([7; 16], 1)));
            let (signature, _) = from.sign_for(MESSAGE, &recipient.signs_too(true)).unwrap();
            to.verify(&peer(set, &is_signed), MESSAGE, &signature)
                .unwrap();
            signature
        };
        let newcomer = start(true);
        for (instance, signer) in [&newcomer, &newcomer, &newcomer, &keyless] {
            sent.push(introduce(signer, &far.0));
            introduce(&far.1, instance);
        }
        assert!(
            far.0
                .omit_chain(&ChainId::of(CHAIN), &[newcomer.0.id(&OWNER)])
        );
        for kind in 1..=3 {
            assert!(
                sent[..4].iter().any(|signature| signature[KIND] == kind),
                "no signature of kind {kind}"
            );
        }
        assert!(
            sent[..4].iter().any(|signature| signature[KIND + 1] > 0),
            "no signature has a receipt"
        );
        let mut live = near.0.live_endorsements().into_iter();
        let endorsement = live
            .find(|endorsement| sent[0].ends_with(endorsement.as_bytes()))
            .unwrap();
        Self {
            set,
            sent,
            endorsement,
        }
    }
}

/// Stands in for a certificate's key, whose parser is not ours.
struct Key {
    endorses: bool,
}

impl OwnerKey for Key {
    fn scheme(&self) -> u16 {
        SCHEME
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        match self.endorses || message.ends_with(MESSAGE) {
            true => Ok(Sha256::digest(message).to_vec()),
            false => Err("no batches".into()),
        }
    }
}

fn is_signed(scheme: u16, message: &[u8], signature: &[u8]) -> bool {
    scheme == SCHEME && Sha256::digest(message)[..] == *signature
}

fn peer(set: ParameterSet, check: &dyn Fn(u16, &[u8], &[u8]) -> bool) -> Peer<'_> {
    let expires = Stopped.wall() + Duration::from_secs(86_400);
    Peer::new(OWNER, set, 128, check).with_chain(CHAIN, expires)
}

fn instance() -> Arc<Instance> {
    Instance::with_clock(Mode::Hybrid, Arc::new(Stopped))
}

struct Stopped;

impl Clock for Stopped {
    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
    }

    fn monotonic(&self) -> Duration {
        Duration::ZERO
    }
}

const OWNER: OwnerId = OwnerId::from_bytes([7; 32]);
const CHAIN: &[u8] = b"a chain";
const SCHEME: u16 = 0x0904;
const MESSAGE: &[u8] = b"transcript";
/// In the first four signatures, whose preambles have no optional part.
const KIND: usize = 16;
/// The first signature has no receipts.
const FIRST_BATCH_ID: std::ops::Range<usize> = KIND + 5..KIND + 37;
