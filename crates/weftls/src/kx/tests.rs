use rustls::crypto::aws_lc_rs::kx_group;

use super::*;

fn agree(client: &dyn SupportedKxGroup, server: &dyn SupportedKxGroup) {
    let offer = client.start().unwrap();
    assert_eq!(offer.group(), client.name());
    let answer = server.start_and_complete(offer.pub_key()).unwrap();
    let secret = offer.complete(&answer.pub_key).unwrap();
    assert_eq!(
        secret.secret_bytes(),
        answer.secret.secret_bytes(),
        "{client:?}"
    );
}

#[test]
fn every_group_is_here_and_is_found_by_its_name_and_code() {
    let inner = |groups: &[Group]| groups.iter().map(|group| group.0.0).collect::<Vec<_>>();
    assert_eq!(inner(Group::ALL), weftls_kex::Group::ALL);
    assert_eq!(inner(Group::STANDARD), weftls_kex::Group::STANDARD);
    for &group in Group::ALL {
        let by_name: Group = group.name().to_uppercase().parse().unwrap();
        let by_code = Group::from_named(group.0.name()).unwrap();
        assert_eq!([by_name.name(), by_code.name()], [group.name(); 2]);
    }
}

#[test]
fn the_stock_provider_keeps_the_groups_and_versions_of_rustls() {
    let ours = crate::stock::stock_provider().kx_groups;
    let theirs = rustls::crypto::aws_lc_rs::default_provider().kx_groups;
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in std::iter::zip(ours, theirs) {
        agree(ours, theirs);
        agree(theirs, ours);
        let allowed =
            [ours, theirs].map(|group| group.usable_for_version(ProtocolVersion::TLSv1_2));
        assert_eq!(allowed[0], allowed[1]);
    }
}

#[test]
fn standard_groups_agree_with_rustls() {
    use kx_group::*;
    let stock = [
        X25519MLKEM768,
        SECP256R1MLKEM768,
        SECP384R1MLKEM1024,
        MLKEM768,
        MLKEM1024,
        X25519,
        SECP256R1,
        SECP384R1,
    ];
    for (ours, stock) in Group::STANDARD.iter().zip(stock) {
        assert_eq!(ours.kx_group().name(), stock.name());
        agree(ours.0, stock);
        agree(stock, ours.0);
    }
}

#[test]
fn an_invalid_share_is_the_peers_fault() {
    let (group, expected) = (
        Group::X25519.0,
        Some(PeerMisbehaved::InvalidKeyShare.into()),
    );
    assert_eq!(group.start_and_complete(&[0; 32]).err(), expected);
    assert_eq!(group.start().unwrap().complete(&[]).err(), expected);
}

#[test]
fn a_classical_hint_never_displaces_the_post_quantum_share() {
    let groups = [
        Group::HQC1,
        Group::MLKEM768,
        Group::X25519,
        Group::SECP256R1,
    ]
    .map(Group::kx_group);
    let select = |hint, count| ShareSelector.select_key_shares(hint, &groups[..count]);
    let only = |index| KeyShareSelection::new().with(index);
    assert_eq!(select(None, 2), only(0));
    assert_eq!(select(None, 4), only(0).with(2));
    assert_eq!(select(Some(1), 4), only(1));
    assert_eq!(select(Some(3), 4), only(0).with(3));
}
