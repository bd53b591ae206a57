//! The positions of the ones in a sparse vector, and the portable kernels that work on them.

use crate::secret::{Masks, wipe};

/// The largest weight, rounded up to whole registers.
pub(crate) const MAX_WEIGHT: usize = 160;

/// Marks an unused entry of a [`Support`]. It lies beyond every padded vector.
pub(crate) const UNUSED: u16 = u16::MAX;

/// One mask for each entry of a [`Support`].
pub(crate) type Flags = [u16; MAX_WEIGHT];

/// The positions of a vector's ones.
pub(crate) struct Support {
    pub(crate) positions: [u16; MAX_WEIGHT],
    pub(crate) weight: usize,
}

impl Support {
    pub(crate) fn unfilled(weight: usize) -> Self {
        Self {
            positions: [UNUSED; MAX_WEIGHT],
            weight,
        }
    }
}

impl Drop for Support {
    fn drop(&mut self) {
        wipe(&mut self.positions, 0);
    }
}

/// Flags each entry whose value recurs later.
pub(crate) fn find_recurrences(support: &Support, recurs: &mut Flags) {
    let (masks, positions) = (Masks::new(), &support.positions[..support.weight]);
    for (i, (flag, position)) in recurs.iter_mut().zip(positions).enumerate() {
        // Only a difference of zero borrows into the upper half.
        let borrows = positions[i + 1..].iter().fold(0, |any, later| {
            any | u32::from(later ^ position).wrapping_sub(1)
        });
        *flag = masks.bit(borrows.into(), 31) as u16;
    }
}

/// Sets the bits of `support` in a zeroed `vector`, touching every word for each of them.
pub(crate) fn scatter(support: &Support, vector: &mut [u64]) {
    const ROW: usize = 16;
    let masks = Masks::new();
    let mut pattern = [0; ROW];
    for &position in &support.positions[..support.weight] {
        let word = u32::from(position / 64);
        for (column, bits) in pattern.iter_mut().enumerate() {
            *bits = masks.equal(word % ROW as u32, column as u32) & (1 << (position % 64));
        }
        for (index, row) in vector.as_chunks_mut::<ROW>().0.iter_mut().enumerate() {
            let here = masks.equal(word / ROW as u32, index as u32);
            for (word, bits) in row.iter_mut().zip(&pattern) {
                *word |= here & bits;
            }
        }
    }
    wipe(&mut pattern, 0);
}
