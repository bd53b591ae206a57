//! Marks for Valgrind's Memcheck, which then reports every branch or address that a secret steers.
//!
//! Outside Valgrind a mark is a few idle instructions, so the code that is checked is the code that
//! ships. On CPUs other than x86-64 it is nothing.

/// Tells Memcheck to treat `bytes`, and all that is computed from them, as unknown.
#[inline]
pub fn secret(bytes: &mut [u8]) {
    request(MAKE_UNDEFINED, bytes);
}

/// Tells Memcheck that `bytes` may now be looked at.
#[inline]
pub fn public(bytes: &mut [u8]) {
    request(MAKE_DEFINED, bytes);
}

#[inline]
fn request(code: usize, bytes: &mut [u8]) {
    let arguments = [
        code,
        bytes.as_mut_ptr().expose_provenance(),
        bytes.len(),
        0,
        0,
        0,
    ];
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the rotations add up to two full turns and the exchange is of a register with itself,
    // so nothing changes but the flags. Valgrind knows the sequence, and answers in `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") 0usize => _,
            options(nostack),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = arguments;
}

/// Memcheck's requests count up from its two initials.
const MEMCHECK: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_UNDEFINED: usize = MEMCHECK + 1;
const MAKE_DEFINED: usize = MEMCHECK + 2;
