//! These tests run on IFMA if the processor has it, and else on plain integers.
//!
//! CI runs them on an emulator too. That gets the instruction ADOX wrong, and so cannot run
//! graviola. Results are therefore pinned by digest, and the tests named `graviola` confirm the pins.

use aws_lc_rs::digest::{Context, SHA256, digest};
use graviola::key_agreement::x25519::{PublicKey, StaticPrivateKey};

use super::*;

mod intervals;
mod portable;
mod secrets;
mod timing;

type Bytes = [u8; 32];
type Function = Box<dyn Fn(&Bytes, &Bytes) -> Bytes>;

/// CI looks for the line that this prints.
fn under_test() -> Function {
    let Some(&ifma) = Ifma::detect() else {
        return Box::new(portable::x25519);
    };
    println!("X25519 on IFMA");
    Box::new(move |scalar, point| x25519(ifma, scalar, point))
}

/// graviola where it runs, and else aws-lc. Both refuse to give a result of zero.
fn reference(scalar: &Bytes, point: &Bytes) -> Bytes {
    if crate::backend::graviola::is_supported() {
        let key = StaticPrivateKey::from_array(scalar);
        let shared = key.diffie_hellman(&PublicKey::from_array(point));
        return shared.map_or([0; 32], |shared| shared.0);
    }
    use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
    let key = PrivateKey::from_private_key(&X25519, scalar).unwrap();
    let point = UnparsedPublicKey::new(&X25519, point);
    agree(&key, point, (), |shared| Ok(shared.try_into().unwrap())).unwrap_or([0; 32])
}

fn bytes(text: &str) -> Bytes {
    hex::decode(text).unwrap().try_into().unwrap()
}

fn small(number: u8) -> Bytes {
    std::array::from_fn(|i| if i == 0 { number } else { 0 })
}

/// The prime, which is 2^255 - 19, plus `offset`.
fn near_the_prime(offset: i8) -> Bytes {
    let mut bytes = [0xff; 32];
    (bytes[0], bytes[31]) = (0xed_u8.checked_add_signed(offset).unwrap(), 0x7f);
    bytes
}

fn random_bytes(random: &mut fastrand::Rng) -> Bytes {
    let mut bytes = [0; 32];
    random.fill(&mut bytes);
    bytes
}

#[test]
fn the_two_examples_of_rfc_7748() {
    let examples = [
        [
            "a546e36bf0527c9d3b16154b82465edd62144c0ac1fc5a18506a2244ba449ac4",
            "e6db6867583030db3594c1a424b15f7c726624ec26b3353b10a903a6d0ab1c4c",
            "c3da55379de9c6908e94ea4df28d084f32eccf03491c71f754b4075577a28552",
        ],
        [
            "4b66e9d4d1b4673c5ad22691957d6af5c11b6421e0ea01d42ca4169e7918ba0d",
            "e5210f12786811d3f4b7959d0538ae2c31dbe7106fc03c3efc4cd549c715a493",
            "95cbde9476e8907d7aade45cb4b873f88b595a68799fa152e6f8f7647aac7957",
        ],
    ];
    for [scalar, point, expected] in examples.map(|example| example.map(bytes)) {
        assert_eq!(under_test()(&scalar, &point), expected);
    }
}

fn iterate(x25519: &Function, times: usize) -> String {
    let nine = small(9);
    let (k, _) = (0..times).fold((nine, nine), |(k, u), _| (x25519(&k, &u), k));
    hex::encode(k)
}

#[test]
fn the_iterations_of_rfc_7748() {
    let once = "422c8e7a6227d7bca1350b3e2bb7279f7897b87bb6854b783c60e80311ae3079";
    let thousand = "684cf59ba83309552800ef566f2f4d3c1c3887c49360e3875f2eb94d99532c51";
    assert_eq!(
        [1, 1000].map(|times| iterate(&under_test(), times)),
        [once, thousand]
    );
}

#[test]
#[ignore = "takes minutes"]
fn on_request_the_million_iterations_of_rfc_7748() {
    let million = "7c3911e0ab2586fd864497297e575e6f3bc601c0883c30df5f4dd2d24f665424";
    assert_eq!(iterate(&under_test(), 1_000_000), million);
}

/// Each point as it is, and with the top bit set.
fn both_encodings(points: impl IntoIterator<Item = Bytes>) -> Vec<Bytes> {
    let both = |point: Bytes| {
        let mut other = point;
        other[31] |= 0x80;
        [point, other]
    };
    points.into_iter().flat_map(both).collect()
}

#[test]
fn every_point_of_small_order_gives_zero() {
    let order_eight = [
        "e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
        "5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
    ];
    let others = [0, 1]
        .map(small)
        .into_iter()
        .chain([-1, 0, 1].map(near_the_prime));
    let points = both_encodings(others.chain(order_eight.map(bytes)));
    let (x25519, mut random) = (under_test(), fastrand::Rng::with_seed(1));
    for point in &points {
        assert_eq!(x25519(&random_bytes(&mut random), point), [0; 32]);
    }
}

/// Pairs of a scalar and a point.
fn edge_inputs() -> Vec<[Bytes; 2]> {
    // Of these, 2, 3, 5, 12 and 14 are on the twist.
    let smallest = (2..19).map(small);
    let around_the_prime = (2..19).flat_map(|offset| [offset, -offset].map(near_the_prime));
    // Every choice of empty and full limbs.
    let full_limbs = (1..32).map(|full| {
        let mut point = [0; 32];
        for bit in (0..255).filter(|bit| full >> (bit / 51) & 1 == 1) {
            point[bit / 8] |= 1 << (bit % 8);
        }
        point
    });
    let points = both_encodings(smallest.chain(around_the_prime).chain(full_limbs));
    // These scalars swap never, or at every step.
    let scalars = [[0; 32], [0xff; 32], [0x55; 32], [0xaa; 32]];
    let with_each_scalar = |point| scalars.map(|scalar| [scalar, point]);
    points.into_iter().flat_map(with_each_scalar).collect()
}

/// About half of all points are on the twist, and half have the top bit set.
fn arbitrary_inputs() -> Vec<[Bytes; 2]> {
    let hash = |number: u32| {
        digest(&SHA256, &number.to_le_bytes())
            .as_ref()
            .try_into()
            .unwrap()
    };
    (0..300)
        .map(|case| [2 * case, 2 * case + 1].map(hash))
        .collect()
}

fn assert_pinned_results(x25519: impl Fn(&Bytes, &Bytes) -> Bytes) {
    let digests = [edge_inputs(), arbitrary_inputs()].map(|inputs| {
        let mut results = Context::new(&SHA256);
        for [scalar, point] in &inputs {
            results.update(&x25519(scalar, point));
        }
        hex::encode(results.finish())
    });
    let pinned = [
        "8d1e6aa458c20799bea5cc9542041d3d97bdef1b2c55931f98eeec848e460e91",
        "93e5ad2087c4c04af14d61398f62e14d5d7237c3de7c4c7cfd5f11728c0c94c0",
    ];
    assert_eq!(digests, pinned);
}

#[test]
fn edge_and_arbitrary_inputs_give_the_pinned_results() {
    assert_pinned_results(under_test());
}

#[test]
fn graviola_gives_the_pinned_results() {
    assert_pinned_results(reference);
}

#[test]
#[ignore = "takes minutes"]
fn on_request_graviola_agrees_on_two_million_random_inputs() {
    let (x25519, mut random) = (under_test(), fastrand::Rng::new());
    for _ in 0..2_000_000 {
        let [scalar, point] = [(); 2].map(|()| random_bytes(&mut random));
        let expected = reference(&scalar, &point);
        assert_eq!(
            x25519(&scalar, &point),
            expected,
            "{scalar:02x?}, {point:02x?}"
        );
    }
}
