//! Secrets steer nothing around the ladder, and are not left on the stack.

use std::any::Any;
use std::hint::black_box;
use std::mem::MaybeUninit;

use weftls_os::{SecretBox, taint};

use super::*;
use crate::algorithm::PrivateKey;
use crate::backend::choose;
use crate::backend::ifma::Key;

/// CI runs this in Valgrind, which cannot run the ladder between these two functions.
#[test]
fn steer_nothing_before_or_after_the_ladder() {
    let (mut scalar, mut point) = ([7; 32], small(9));
    let expected = point;
    taint::secret(&mut scalar);
    taint::secret(&mut point);
    let input = black_box(decode(&scalar, &point));
    let mut result = affine(&input.start.map(|[_, _, x3, z3]| [x3, z3, 0, 0]));
    taint::public(&mut result);
    assert_eq!(result, expected);
}

/// CI checks that Valgrind reports this one.
#[test]
fn control_branches_on_a_bit_of_the_scalar() {
    let mut scalar = [0; 32];
    taint::secret(&mut scalar);
    assert_eq!(black_box(decode(&scalar, &[0; 32])).turns[9], 0);
}

/// CI looks for the line that this prints on the emulator.
#[test]
fn where_ifma_is_chosen_a_key_agrees_refuses_zero_and_wipes_its_stack() {
    let (chosen, point) = (choose(&crate::part::X25519), [7; 32]);
    println!("chosen: {}", chosen.name());
    let careless = bytes_left_deep_in_the_stack(|| _ = black_box(under_test()(&point, &point)));
    assert!(careless > 128);

    // The emulator has no source of random bytes that a static program can use.
    let Some(&ifma) = Ifma::detect() else {
        return;
    };
    let scalar = [9; 32];
    let key = || {
        let scalar = SecretBox::new(StaticPrivateKey::from_array(&scalar));
        Box::new(Key { ifma, scalar })
    };
    let (agreeing, mut secret) = (key(), Vec::with_capacity(32));
    let left = bytes_left_deep_in_the_stack(|| agreeing.finish(&point, &mut secret).unwrap());
    // The call that wipes leaves a few words of its own at the bottom.
    assert!(left < 128, "{left} bytes");
    assert_eq!(secret, portable::x25519(&scalar, &point));
    assert_eq!(
        key().finish(&[0; 32], &mut Vec::new()),
        Err(crate::Error::InvalidShare)
    );
}

#[test]
fn a_generated_key_is_of_the_chosen_back_end_and_refuses_zero() {
    let chosen = choose(&crate::part::X25519);
    let key = chosen.generate().unwrap().private;
    let is_ifma = (&*key as &dyn Any).is::<Key>();
    assert_eq!(is_ifma, chosen.name() == "avx512-ifma");
    assert_eq!(
        key.finish(&[0; 32], &mut Vec::new()),
        Err(crate::Error::InvalidShare)
    );
}

/// This needs no files or threads, so it runs on the emulator.
#[allow(unsafe_code)]
fn bytes_left_deep_in_the_stack(work: impl FnOnce()) -> usize {
    const DEPTH: usize = 128 << 10;
    /// The frames above those that are wiped.
    const SHALLOW: usize = 1 << 10;

    #[inline(never)]
    fn count() -> usize {
        let mut stack = MaybeUninit::<[u8; DEPTH]>::uninit();
        // SAFETY: as far as the compiler knows, the assembly has written all of the array.
        let stack = unsafe {
            std::arch::asm!("/* {} */", in(reg) stack.as_mut_ptr());
            stack.assume_init_ref()
        };
        stack[..DEPTH - SHALLOW]
            .iter()
            .filter(|byte| **byte != 0)
            .count()
    }

    zeroize::zeroize_stack::<{ 2 * DEPTH }>();
    black_box(Box::new(work) as Box<dyn FnOnce()>)();
    count()
}
