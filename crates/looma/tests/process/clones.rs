use super::process::{go_blind, passes_in_child, pose_as_restored};
use super::*;

#[test]
fn a_restored_process_withholds_its_signature_and_starts_afresh() {
    assert!(passes_in_child(|| {
        let (instance, key) = (Instance::new(Mode::Hybrid), TestKey::new(1));
        let (signer, verifier) = (start(&instance, &key, 6), Instance::new(Mode::Dual));
        let proof = || {
            let (signature, _) = signer.sign_for(MESSAGE, &Recipient::default()).unwrap();
            verify(&verifier, &key, &signature)
        };
        assert_eq!([proof(), proof()], [Proof::Endorsed, Proof::Held]);
        let id = instance.id(&key.owner());

        pose_as_restored();
        assert_eq!(proof(), Proof::Owner);
        assert_ne!(instance.id(&key.owner()), id);
        assert!(signer.wait_ready(MINUTE));
        assert_eq!(proof(), Proof::Endorsed);
    }));
}

#[test]
fn where_a_copy_would_go_unnoticed_no_key_is_made_and_no_receipt_given() {
    for is_blind in [false, true] {
        assert!(passes_in_child(|| {
            let (peer, peer_key) = (Instance::new(Mode::Hybrid), TestKey::new(1));
            let signed = start(&peer, &peer_key, 6).sign_for(MESSAGE, &Recipient::default());
            let peers_id = peer.id(&peer_key.owner());
            if is_blind {
                go_blind();
            }
            let (instance, key) = (Instance::new(Mode::Hybrid), TestKey::new(2));
            assert_eq!(instance.is_unique(), !is_blind);
            let options = SignerOptions::new(SET).batch_height(6);
            let signer =
                Signer::start(instance.clone(), key.owner(), key.clone(), options).unwrap();
            assert_eq!(signer.wait_ready(MINUTE), !is_blind);
            assert_eq!(
                verify(&instance, &peer_key, &signed.unwrap().0),
                Proof::Endorsed
            );

            let recipient = Recipient::default().instance(Some(peers_id));
            let (_, tier) = signer.sign_for(MESSAGE, &recipient).unwrap();
            assert_eq!(tier == Tier::Owner, is_blind);
            let stats = instance.stats();
            assert_eq!(stats.batches_made == 0, is_blind);
            assert_eq!(stats.receipted_batches == 0, is_blind);
        }));
    }
}
