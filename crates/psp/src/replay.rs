//! A window over the newest IVs. PSP leaves replays to TCP, and datagrams have no TCP.

/// Remembers which of the last [`WINDOW`] IVs have been seen.
#[derive(Debug, Default)]
pub(crate) struct Window {
    newest: u64,
    /// Bit `iv % WINDOW` of these words.
    seen: [u64; WINDOW as usize / 64],
}

impl Window {
    /// Notes the IV of an authentic packet, and says whether it is new.
    pub(crate) fn admit(&mut self, iv: u64) -> bool {
        if self.newest.saturating_sub(iv) >= WINDOW {
            return false;
        }
        for back in 0..iv.saturating_sub(self.newest).min(WINDOW) {
            let (word, bit) = place(iv - back);
            self.seen[word] &= !bit;
        }
        self.newest = self.newest.max(iv);
        let (word, bit) = place(iv);
        let new = self.seen[word] & bit == 0;
        self.seen[word] |= bit;
        new
    }
}

fn place(iv: u64) -> (usize, u64) {
    ((iv % WINDOW / 64) as usize, 1 << (iv % 64))
}

const WINDOW: u64 = 1024;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_everything_seen() {
        let mut random = fastrand::Rng::with_seed(4303);
        for start in [0, u64::MAX - 100_000] {
            let (mut window, mut seen) = (Window::default(), BTreeSet::new());
            for _ in 0..20_000 {
                let newest = seen.last().copied().unwrap_or(start);
                let iv = match random.u8(..100) {
                    0 => newest.saturating_add(random.u64(..3 * WINDOW)),
                    1..30 => newest.saturating_add(random.u64(..4)),
                    _ => newest.saturating_sub(random.u64(..WINDOW + 50)),
                };
                let recent = seen
                    .last()
                    .is_none_or(|last| last.saturating_sub(iv) < WINDOW);
                assert_eq!(window.admit(iv), recent && seen.insert(iv), "{iv}");
            }
        }
    }
}
