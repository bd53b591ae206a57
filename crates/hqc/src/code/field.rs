//! GF(256), 32 elements at a time.

use crate::Revision;

/// One revision's field, for tables that the compiler builds. Not constant-time.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    /// The modulus without its leading term.
    modulus: u8,
    pub(crate) generator: u8,
}

impl Field {
    pub(crate) const fn of(revision: Revision) -> Self {
        match revision {
            Revision::V5_1 => Self {
                modulus: 0x1b,
                generator: 3,
            },
            Revision::V2026_02 => Self {
                modulus: 0x1d,
                generator: 2,
            },
        }
    }

    pub(crate) const fn mul(self, mut a: u8, mut b: u8) -> u8 {
        let mut product = 0;
        while b != 0 {
            product ^= a * (b & 1);
            a = (a << 1) ^ (self.modulus * (a >> 7));
            b >>= 1;
        }
        product
    }

    /// Every power of the generator.
    pub(crate) const fn powers(self) -> [u8; 255] {
        let mut powers = [1; 255];
        let mut i = 1;
        while i < 255 {
            powers[i] = self.mul(powers[i - 1], self.generator);
            i += 1;
        }
        powers
    }
}

/// Constant-time arithmetic on rows of 32 elements, in a representation of the back end's choice.
/// Every representation adds by XOR and writes zero as zero.
pub(crate) trait Rows: Copy {
    type Row: Copy;

    fn load(self, bytes: &[u8; 32]) -> Self::Row;
    fn store(self, row: Self::Row) -> [u8; 32];
    fn splat(self, byte: u8) -> Self::Row;
    /// Converts from the revision's representation.
    fn import(self, row: Self::Row) -> Self::Row;
    /// Converts to the revision's representation.
    fn export(self, row: Self::Row) -> Self::Row;
    fn add(self, a: Self::Row, b: Self::Row) -> Self::Row;
    fn and(self, a: Self::Row, b: Self::Row) -> Self::Row;
    fn mul(self, a: Self::Row, b: Self::Row) -> Self::Row;
    /// All ones in each byte that is zero.
    fn is_zero(self, row: Self::Row) -> Self::Row;
    /// The sum of all elements, in every place.
    fn sum(self, row: Self::Row) -> Self::Row;
    /// Moves each element up one place, and zero into the first.
    fn shift_up(self, row: Self::Row) -> Self::Row;

    /// Raises to the power 254, which leaves zero alone.
    #[inline(always)]
    fn invert(self, row: Self::Row) -> Self::Row {
        let mut square = self.mul(row, row);
        let mut product = square;
        for _ in 0..6 {
            square = self.mul(square, square);
            product = self.mul(product, square);
        }
        product
    }
}

/// Eight elements to a word, multiplied by shifting and adding.
#[derive(Clone, Copy)]
pub(crate) struct PackedRows {
    modulus: u64,
    /// The low bit of each byte, hidden from the optimiser so that masks stay masks.
    ones: u64,
}

impl PackedRows {
    pub(crate) fn new(revision: Revision) -> Self {
        let ones = u64::from_le_bytes([1; 8]);
        Self {
            modulus: ones * u64::from(Field::of(revision).modulus),
            ones: std::hint::black_box(ones),
        }
    }

    /// Copies the low bit of each byte to the whole byte.
    #[inline(always)]
    fn spread(self, word: u64) -> u64 {
        let bits = word & self.ones;
        (bits << 8).wrapping_sub(bits)
    }
}

impl Rows for PackedRows {
    type Row = [u64; 4];

    fn load(self, bytes: &[u8; 32]) -> [u64; 4] {
        std::array::from_fn(|i| u64::from_le_bytes(bytes.as_chunks().0[i]))
    }

    fn store(self, row: [u64; 4]) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(row.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    fn splat(self, byte: u8) -> [u64; 4] {
        [u64::from_le_bytes([byte; 8]); 4]
    }

    fn import(self, row: [u64; 4]) -> [u64; 4] {
        row
    }

    fn export(self, row: [u64; 4]) -> [u64; 4] {
        row
    }

    fn add(self, a: [u64; 4], b: [u64; 4]) -> [u64; 4] {
        std::array::from_fn(|i| a[i] ^ b[i])
    }

    fn and(self, a: [u64; 4], b: [u64; 4]) -> [u64; 4] {
        std::array::from_fn(|i| a[i] & b[i])
    }

    fn mul(self, mut a: [u64; 4], b: [u64; 4]) -> [u64; 4] {
        let mut product = [0; 4];
        for bit in 0..8 {
            for i in 0..4 {
                product[i] ^= a[i] & self.spread(b[i] >> bit);
                a[i] = ((a[i] << 1) & !self.ones) ^ (self.modulus & self.spread(a[i] >> 7));
            }
        }
        product
    }

    fn is_zero(self, row: [u64; 4]) -> [u64; 4] {
        row.map(|word| !self.spread([4, 2, 1].iter().fold(word, |any, by| any | (any >> by))))
    }

    fn sum(self, row: [u64; 4]) -> [u64; 4] {
        let word = row[0] ^ row[1] ^ row[2] ^ row[3];
        [[32, 16, 8]
            .iter()
            .fold(word, |sum, by| sum ^ sum.rotate_left(*by)); 4]
    }

    fn shift_up(self, row: [u64; 4]) -> [u64; 4] {
        let below = [0, row[0], row[1], row[2]];
        std::array::from_fn(|i| (row[i] << 8) | (below[i] >> 56))
    }
}
