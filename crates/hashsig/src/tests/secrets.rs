//! Secrets steer nothing and are not left on the stack.

use std::hint::black_box;

use weftls_os::taint;

use crate::{Address, Backend, Hasher, Kind};

type Operation = fn(&Hasher, &[u8], &mut [u8]);

const KEY: Address = Address::new(1, 2);
const CHAINS: usize = 21;
const DIGITS: [u8; CHAINS] = [
    0, 3, 1, 2, 2, 0, 3, 3, 1, 0, 2, 9, 1, 3, 0, 2, 1, 3, 3, 0, 1,
];

/// Every function that takes a secret. Each writes `CHAINS` values.
const OPERATIONS: [(&str, Operation); 6] = [
    ("prf", |hasher, secret, out| {
        hasher.prf(KEY.with_kind(Kind::WotsPrf), secret, out);
    }),
    ("fors_leaves", |hasher, secret, out| {
        hasher.fors_leaves(KEY, secret, out);
    }),
    ("chains", |hasher, secret, out| {
        for value in out.chunks_mut(secret.len()) {
            value.copy_from_slice(secret);
        }
        hasher.chains(KEY, &[0; CHAINS], &DIGITS, out);
    }),
    ("wots_sign", |hasher, secret, out| {
        hasher.wots_sign(KEY, secret, &DIGITS, out);
    }),
    ("wots_table", |hasher, secret, out| {
        hasher.wots_table(KEY, secret, 1, out);
        hasher.wots_table(KEY, secret, 2, &mut out[secret.len()..]);
    }),
    ("wots_leaves", |hasher, secret, out| {
        hasher.wots_leaves(KEY, secret, 17, 4, out);
    }),
];

fn each_operation(mut test: impl FnMut(&Hasher, &str, Operation)) {
    for backend in Backend::available() {
        for n in [16, 32] {
            let hasher = Hasher::new(&[7; 32][..n]).with_backend(backend);
            for (name, operation) in OPERATIONS {
                test(&hasher, name, operation);
            }
        }
    }
}

/// CI runs this under Valgrind, which reports any branch or address that the marked bytes steer.
#[test]
fn steer_nothing() {
    each_operation(|hasher, name, operation| {
        let mut secret = vec![9; hasher.n()];
        let [mut unmarked, mut marked] = [(); 2].map(|()| vec![0; CHAINS * hasher.n()]);
        operation(hasher, &secret, &mut unmarked);
        taint::secret(&mut secret);
        operation(hasher, &secret, &mut marked);
        taint::public(&mut marked);
        assert_eq!(marked, unmarked, "{name}");
    });
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn leave_no_trace_on_the_stack() {
    let mut leaks = Vec::new();
    each_operation(|hasher, name, operation| {
        if leaves_a_trace(hasher, operation) {
            leaks.push(format!("{name} on {hasher:?}"));
        }
    });
    assert!(leaks.is_empty(), "{leaks:#?}");

    let unwiped: Operation = |hasher, secret, out| hasher.derive(KEY, secret, out);
    let portable = Hasher::new(&[7; 16]).with_backend(Backend::capped("portable"));
    assert!(leaves_a_trace(&portable, unwiped), "the search is blind");
}

/// Whether two secrets leave different bytes in the dead part of the stack, in whatever form.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn leaves_a_trace(hasher: &Hasher, operation: Operation) -> bool {
    const DEPTH: usize = 64 << 10;

    /// Runs the operation below some padding, clear of the frames that read the stack.
    #[inline(never)]
    fn run(hasher: &Hasher, operation: Operation, secret: &[u8], out: &mut [u8]) {
        let padding = [0_u8; 512];
        black_box(&padding);
        black_box(operation)(hasher, secret, out);
        black_box(&padding);
    }

    #[inline(never)]
    #[allow(unsafe_code)]
    fn read_dead_stack(copy: &mut [u8]) {
        let mut stack = std::mem::MaybeUninit::<[u8; DEPTH]>::uninit();
        // SAFETY: as far as the compiler can tell, the assembly fills the array.
        let stack = unsafe {
            std::arch::asm!("/* {} */", in(reg) stack.as_mut_ptr());
            stack.assume_init_ref()
        };
        copy.copy_from_slice(stack);
    }

    let n = hasher.n();
    let (mut secret, mut out) = (vec![0; n], vec![0; CHAINS * n]);
    let mut stacks = vec![vec![0; DEPTH]; 3];
    // The first run settles the allocator, so that the other two see the same pointers.
    for (fill, stack) in [0x11, 0x5a, 0xc3].into_iter().zip(&mut stacks) {
        secret.fill(fill);
        zeroize::zeroize_stack::<DEPTH>();
        run(hasher, operation, &secret, &mut out);
        read_dead_stack(stack);
    }
    // A saved register may hold this loop's own state, which is smaller than any secret.
    let differences = stacks[1].iter().zip(&stacks[2]).filter(|(a, b)| a != b);
    differences.count() >= 12
}
