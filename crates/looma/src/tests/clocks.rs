//! A signer that is told its verifier's clock never sends a batch that the verifier would refuse.

use super::*;

#[test]
fn no_skew_fails_a_signature_at_any_age_of_the_batch() {
    for (age, latency) in [(0, 0), (29, 0), (599, 0), (599, 59)] {
        for error in (-1000..=1000_i64).step_by(23).chain([-86_400, 86_400]) {
            let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
            verifier.clock.set_error(error);
            for node in [&signer, &verifier] {
                node.clock.advance(Duration::from_secs(age));
            }
            let signature = signer.sign_for(&verifier);
            verifier.clock.advance(Duration::from_secs(latency));
            let verified = verifier.verify_chain(&signer, &signature, &[]).unwrap();
            assert_eq!(verified.signer_clock(), signer.clock.wall());
            match error.abs() {
                ..=180 => assert_eq!(verified.proof(), Proof::Endorsed),
                241.. => assert_eq!(verified.proof(), Proof::Owner),
                _ => {}
            }
        }
    }
}

#[test]
fn a_stated_clock_is_read_among_other_schemes_and_only_when_whole() {
    let now = TestClock::new().wall();
    let digits: Vec<_> = clock_code_points(now + Duration::from_secs(59)).collect();
    // 30,000,000 minutes.
    assert_eq!(
        digits,
        [1, 0xC, 9, 0xC, 3, 8, 0].map(|digit| 0xFE10 + digit)
    );
    let list = [&[0x0904][..], &digits, &[0xFF4C]].concat();
    assert_eq!(stated_clock(list), Some(now + MINUTE / 2));
    assert_eq!(stated_clock(digits[1..].to_vec()), None);
    assert_eq!(stated_clock(digits.repeat(2)), None);
    assert_eq!(stated_clock([]), None);
}
