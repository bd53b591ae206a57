//! Spreading the work on many entries over threads.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::{panic, thread};

/// What `work` makes of each of `items`, in their order, on all processors.
pub(super) fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    static PROCESSORS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));
    match items.len() {
        ..=LEAST_SHARE => items.iter().map(work).collect(),
        count => map_in_shares(items, count.div_ceil(*PROCESSORS).max(LEAST_SHARE), work),
    }
}

/// The same, with a thread for every `share` items.
pub(super) fn map_in_shares<T: Sync, U: Send>(
    items: &[T],
    share: usize,
    work: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    let run = |share: &[T]| share.iter().map(&work).collect::<Vec<_>>();
    let mut shares = items.chunks(share);
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let spawn = |share| {
            (
                share,
                thread::Builder::new().spawn_scoped(scope, move || run(share)),
            )
        };
        let others: Vec<_> = shares.map(spawn).collect();
        let mut results = run(own);
        for (share, thread) in others {
            results.extend(match thread {
                Ok(thread) => (thread.join()).unwrap_or_else(|cause| panic::resume_unwind(cause)),
                Err(_) => run(share),
            });
        }
        results
    })
}

/// Fewer are not worth a thread.
const LEAST_SHARE: usize = 64;

#[cfg(test)]
mod tests {
    #[test]
    fn every_result_comes_back_in_order() {
        for count in [0, 1, 64, 65, 129, 1001] {
            let items: Vec<_> = (0..count).collect();
            let doubled: Vec<_> = items.iter().map(|item| 2 * item).collect();
            assert_eq!(super::map(&items, |item| 2 * item), doubled);
        }
    }
}
