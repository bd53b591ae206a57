//! Wiping what a computation leaves on the stack.

/// Runs `work`, then overwrites the `DEPTH` bytes of stack below the caller's frame. That removes
/// the copies that moves and spills leave behind, if `work` went no deeper.
#[inline]
pub fn wiping_stack<const DEPTH: usize, T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let output = in_own_frame(work);
    zeroize::zeroize_stack::<DEPTH>();
    output
}
