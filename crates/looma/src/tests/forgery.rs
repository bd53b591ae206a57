//! What a verifier must refuse.

use std::sync::atomic::Ordering::SeqCst;

use super::support::{SCHEME, START};
use super::*;
use crate::batch::{Batch, Draft};
use crate::endorsement::Header;
use crate::inventory::Inventory;

/// Changes a bit of every byte, and every bit of the fields at either end, where the structure is.
fn assert_every_change_is_refused(verifier: &Node, signer: &Node, signature: &[u8], proof: Proof) {
    let before = verifier.stats();
    let mut changed = signature.to_vec();
    for at in 0..signature.len() {
        let near_an_end = at < KIND + 100 || signature.len() - at < 200;
        for bit in (0..8).filter(|bit| near_an_end || *bit == at % 8) {
            changed[at] ^= 1 << bit;
            let outcome = verifier.verify(signer, &changed);
            assert!(outcome.is_err(), "byte {at}, bit {bit}");
            changed[at] ^= 1 << bit;
        }
        assert!(
            verifier.verify(signer, &signature[..at]).is_err(),
            "cut at {at}"
        );
    }
    changed.push(0);
    assert!(verifier.verify(signer, &changed).is_err());
    for message in [&b"a transcripT"[..], b"a transcript\0", b""] {
        let verify = |peer: &Peer<'_>| verifier.instance.verify(peer, message, signature);
        assert!(matches!(
            signer.key.as_peer(signer.options.set, verify),
            Err(Error::BadSignature)
        ));
    }
    assert_eq!(verifier.stats(), before, "a refusal left a trace");
    assert!(verifier.instance.accepts_looma());
    assert_eq!(verifier.verify(signer, signature).unwrap(), proof);
}

#[test]
fn any_change_to_any_kind_of_signature_is_refused() {
    for set in SETS {
        let [signer, verifier] =
            [1, 2].map(|name| Node::with(name, Mode::Hybrid, small(set), Limits::DEFAULT));
        // From here on the signer's signatures carry a receipt.
        signer.verify(&verifier, &verifier.sign(None)).unwrap();
        let sign = || signer.sign(Some(verifier.id()));

        let first = sign();
        assert_eq!(first[KIND..][..2], [1, 1]);
        assert_every_change_is_refused(&verifier, &signer, &first, Proof::Endorsed);
        assert_every_change_is_refused(&verifier, &signer, &sign(), Proof::Held);

        handshake(&signer, &verifier);
        let bare = sign();
        assert_eq!(bare[KIND..][..2], [2, 1]);
        assert_every_change_is_refused(&verifier, &signer, &bare, Proof::Held);

        signer.instance.discard_keys();
        let by_owner = sign();
        assert_eq!(by_owner[KIND..][..2], [3, 1]);
        assert_every_change_is_refused(&verifier, &signer, &by_owner, Proof::Owner);
    }
}

#[test]
fn any_change_to_a_preamble_or_its_removal_is_refused() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    meet(&signer, &verifier);
    let one_time = signer.sign_for(&verifier);
    verifier.clock.set_error(600);
    for (signature, proof) in [
        (one_time, Proof::Held),
        (signer.sign_for(&verifier), Proof::Owner),
    ] {
        verifier.clock.set_error(0);
        assert!(verifier.verify(&signer, &signature[48..]).is_err());
        assert_every_change_is_refused(&verifier, &signer, &signature, proof);
    }
}

#[test]
fn an_endorsement_cannot_be_stripped_or_swapped_for_its_twin() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    verifier.verify(&signer, &signer.sign(None)).unwrap();
    let signature = signer.sign(None);

    let mut stripped =
        signature[..signature.len() - signer.endorsement().as_bytes().len()].to_vec();
    stripped[KIND] = 2;
    let mut twin = signature.clone();
    twin[signature.len() - 32..].reverse();
    for changed in [stripped, twin] {
        assert!(matches!(
            verifier.verify(&signer, &changed),
            Err(Error::BadSignature)
        ));
    }
}

#[test]
fn a_remembered_path_vouches_only_for_its_own_place_and_values() {
    let memo = crate::memo::Memo::new();
    let [batch, same_slot] =
        [0, 1].map(|byte| BatchId::from_bytes(std::array::from_fn(|i| i as u8 * byte)));
    memo.remember_path(&batch, 1, b"node", b"path");
    assert!(memo.leads_to_root(&batch, 1, b"node", b"path"));
    assert!(!memo.leads_to_root(&same_slot, 1, b"node", b"path"));
    assert!(!memo.leads_to_root(&batch, 0, b"node", b"path"));
    assert!(!memo.leads_to_root(&batch, 1, b"nodE", b"path"));
    assert!(!memo.leads_to_root(&batch, 1, b"node", b"patH"));
}

#[test]
fn a_second_use_of_any_key_is_refused() {
    let signer = Node::with(
        1,
        Mode::Dual,
        SignerOptions::new(ParameterSet::Compact),
        Limits::DEFAULT,
    );
    let verifier = Node::new(2, Mode::Dual);
    let signatures: Vec<_> = (0..1024).map(|_| signer.sign(None)).collect();
    for signature in &signatures {
        verifier.verify(&signer, signature).unwrap();
    }
    for (expected, signature) in (0..).zip(&signatures) {
        let outcome = verifier.verify(&signer, signature);
        assert!(matches!(outcome, Err(Error::KeyReused { index }) if index == expected));
    }
    let stats = verifier.stats();
    assert_eq!(
        (
            stats.verified_endorsed,
            stats.verified_held,
            stats.reuses_refused
        ),
        (1, 1023, 1024)
    );
    assert_eq!(signer.key.checks.load(SeqCst), 1);
}

/// The copy is verified while the endorsement of the first is being checked, as another thread might.
#[test]
fn of_two_copies_that_race_to_open_a_batch_one_is_refused() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    let signature = signer.sign(None);
    let overtaken = |_: u16, _: &[u8], _: &[u8]| verifier.verify(&signer, &signature).is_ok();
    let peer = Peer::new(signer.key.owner(), signer.options.set, 128, &overtaken);
    let outcome = verifier.instance.verify(&peer, MESSAGE, &signature);
    assert!(matches!(outcome, Err(Error::KeyReused { index: 0 })));
}

#[test]
fn a_batch_counts_only_for_its_owner() {
    let [signer, other, verifier] = [1, 2, 3].map(|name| Node::new(name, Mode::Hybrid));
    // Unknown, then held, then receipted.
    for _ in 0..3 {
        let signature = signer.sign(Some(verifier.id()));
        assert!(matches!(
            verifier.verify(&other, &signature),
            Err(Error::WrongOwner)
        ));
        verifier.verify(&signer, &signature).unwrap();
        signer
            .verify(&verifier, &verifier.sign(Some(signer.id())))
            .unwrap();
    }
    signer.instance.discard_keys();
    assert!(matches!(
        verifier.verify(&other, &signer.sign(None)),
        Err(Error::BadSignature)
    ));
}

#[test]
fn the_compact_set_is_refused_under_a_stronger_key() {
    let verifier = Node::new(2, Mode::Dual);
    for set in SETS {
        let signer = Node::with(1, Mode::Dual, small(set), Limits::DEFAULT);
        let peer = Peer::new(signer.key.owner(), set, 129, &|_, _, _| true);
        let endorsed = signer.endorsement().verify(&peer, signer.clock.wall());
        let one_time = verifier.instance.verify(&peer, MESSAGE, &signer.sign(None));
        signer.instance.discard_keys();
        let by_owner = verifier.instance.verify(&peer, MESSAGE, &signer.sign(None));
        for outcome in [endorsed, one_time.map(drop), by_owner.map(drop)] {
            match set {
                ParameterSet::Compact => {
                    assert!(matches!(outcome, Err(Error::SetTooWeak { strength: 129 })))
                }
                ParameterSet::Full => outcome.unwrap(),
            }
        }
    }
}

#[test]
fn the_negotiated_set_is_binding() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    let endorsement = signer.endorsement();
    signer.instance.discard_keys();
    let by_owner = signer.sign(None);
    signer.key.as_peer(ParameterSet::Full, |peer| {
        assert!(matches!(
            endorsement.verify(peer, signer.clock.wall()),
            Err(Error::WrongSet)
        ));
        assert!(matches!(
            verifier.instance.verify(peer, MESSAGE, &by_owner),
            Err(Error::WrongSet)
        ));
        let mut renamed = by_owner.clone();
        renamed[1..3].copy_from_slice(&ParameterSet::Full.code_point().to_be_bytes());
        assert!(matches!(
            verifier.instance.verify(peer, MESSAGE, &renamed),
            Err(Error::BadSignature)
        ));
    });
}

#[test]
fn the_callers_policy_decides_and_a_held_batch_names_its_scheme() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    let strict = Peer::new(
        signer.key.owner(),
        ParameterSet::Compact,
        128,
        &|_, _, _| false,
    );
    let verify = || {
        verifier
            .instance
            .verify(&strict, MESSAGE, &signer.sign(None))
    };
    assert!(matches!(
        verify(),
        Err(Error::BadEndorsement { scheme: SCHEME })
    ));
    verifier.verify(&signer, &signer.sign(None)).unwrap();
    assert_eq!(verify().unwrap().scheme(), SCHEME);
}

#[test]
fn skew_is_allowed_to_the_second() {
    for (error, passes) in [(-301, false), (-300, true), (899, true), (900, false)] {
        for held in [false, true] {
            let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
            if held {
                verifier.verify(&signer, &signer.sign(None)).unwrap();
            }
            verifier.clock.set_error(error);
            assert_eq!(verifier.verify(&signer, &signer.sign(None)).is_ok(), passes);
            assert_eq!(verifier.instance.accepts_looma(), passes);
        }
    }
}

#[test]
fn a_refusal_for_skew_names_the_times_and_pauses_looma_for_a_minute() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    verifier.clock.advance(60 * MINUTE);

    // An old endorsement alone, which anyone can replay, pauses nothing.
    let (elsewhere, _) = signer
        .signer
        .sign_for(b"another transcript", &Recipient::default())
        .unwrap();
    assert!(matches!(
        verifier.verify(&signer, &elsewhere),
        Err(Error::BadSignature)
    ));
    assert!(verifier.instance.accepts_looma());

    assert_eq!(
        verifier
            .verify(&signer, &signer.sign(None))
            .unwrap_err()
            .to_string(),
        "the Looma batch is valid from 2027-01-15T07:55:00Z to 2027-01-15T08:15:00Z, \
         but the time here is 2027-01-15T09:00:00Z: check both clocks"
    );
    assert_eq!(verifier.stats().held_batches, 0);
    verifier.clock.advance(Duration::from_secs(59));
    assert!(!verifier.instance.accepts_looma());
    verifier.clock.advance(Duration::from_secs(1));
    assert!(verifier.instance.accepts_looma());
}

/// A sound signature, by an owner who will endorse whatever `edit` makes of a header.
pub(super) fn sign_under(
    signer: &Node,
    receipts: &Receipts,
    edit: impl FnOnce(&mut Header),
) -> Vec<u8> {
    let mut header = signer.endorsement().header;
    let draft = Draft::generate(header.set, header.height, &mut []).unwrap();
    (header.seed, header.root) = (draft.seed(), draft.root());
    edit(&mut header);
    let endorsement = Endorsement::sign(&header, &*signer.key).unwrap();
    let mut inventory = Inventory::new(signer.options.reserve());
    inventory.add_batch(
        Arc::new(Batch::new(draft, endorsement, 0, 10 * MINUTE)),
        Vec::new(),
        false,
    );
    let notes = notes(header.set, *receipts);
    inventory.take(None).unwrap().sign(&notes, false, MESSAGE).0
}

#[test]
fn a_batch_that_lives_too_long_is_refused() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    let lasting = |seconds: u64| {
        let edit = |header: &mut Header| header.validity.not_after = START - 300 + seconds;
        verifier.verify(&signer, &sign_under(&signer, &Receipts::default(), edit))
    };
    lasting(1200).unwrap();
    assert!(matches!(
        lasting(1201),
        Err(Error::ValidityTooLong { seconds: 1201 })
    ));
    assert!(verifier.instance.accepts_looma());
}

#[test]
fn a_header_cannot_name_an_owner_who_did_not_sign_it() {
    let [thief, victim, verifier] = [1, 2, 3].map(|name| Node::new(name, Mode::Dual));
    let signature = sign_under(&thief, &Receipts::default(), |header| {
        header.owner = victim.key.owner()
    });
    assert!(matches!(
        verifier.verify(&thief, &signature),
        Err(Error::WrongOwner)
    ));
    assert!(matches!(
        verifier.verify(&victim, &signature),
        Err(Error::BadEndorsement { .. })
    ));
}

#[test]
fn random_and_spliced_bytes_are_refused_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for set in SETS {
        let [signer, verifier] =
            [1, 2].map(|name| Node::with(name, Mode::Hybrid, small(set), Limits::DEFAULT));
        let mut samples = vec![Vec::new(), signer.endorsement().as_bytes().to_vec()];
        samples.extend((0..2).map(|_| handshake(&verifier, &signer)[0].clone()));
        signer.instance.discard_keys();
        samples.push(signer.sign(Some(verifier.id())));

        for _ in 0..4000 {
            let sample = &samples[rng.usize(..samples.len())];
            let mut bytes = sample.clone();
            let reach = if rng.bool() {
                bytes.len().min(KIND + 120)
            } else {
                bytes.len()
            };
            let start = rng.usize(..=reach);
            let noise: Vec<u8> = (0..rng.usize(..40))
                .map(|_| [0, 1, 255, rng.u8(..)][rng.usize(..4)])
                .collect();
            let removed = if rng.bool() {
                noise.len()
            } else {
                rng.usize(..40)
            };
            bytes.splice(start..bytes.len().min(start + removed), noise);
            if bytes == *sample {
                continue;
            }
            let refusal = verifier.verify(&signer, &bytes).unwrap_err();
            assert!(
                !matches!(refusal, Error::KeyReused { .. }),
                "a changed signature verified"
            );
            if let Ok(endorsement) = Endorsement::parse(&bytes) {
                assert!(endorsement.not_before() < endorsement.not_after());
                let verify = |peer: &Peer<'_>| endorsement.verify(peer, verifier.clock.wall());
                assert!(
                    !signer
                        .key
                        .as_peer(set, verify)
                        .unwrap_err()
                        .to_string()
                        .is_empty()
                );
            }
        }
    }
}
