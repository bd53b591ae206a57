//! GF(256) in a 256-bit register: by byte shuffles, and by GFNI.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::token::{Avx2, Avx512};
use crate::Revision;
use crate::backend::intrinsics::intrinsics;
use crate::code::field::{Field, Rows};

/// The methods that do not depend on the representation.
macro_rules! common_rows {
    () => {
        type Row = __m256i;

        intrinsics! {
            fn load(self, bytes: &[u8; 32]) -> __m256i { _mm256_loadu_si256(bytes.as_ptr().cast()) }
            fn store(self, row: __m256i) -> [u8; 32] { transmute::<__m256i, _>(row) }
            fn splat(self, byte: u8) -> __m256i { _mm256_set1_epi8(byte as i8) }
            fn add(self, a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
            fn and(self, a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
            fn is_zero(self, row: __m256i) -> __m256i { _mm256_cmpeq_epi8(row, _mm256_setzero_si256()) }
            fn sum(self, row: __m256i) -> __m256i {
                let row = self.add(row, _mm256_permute2x128_si256::<1>(row, row));
                let row = self.add(row, _mm256_alignr_epi8::<8>(row, row));
                let row = self.add(row, _mm256_alignr_epi8::<4>(row, row));
                let row = self.add(row, _mm256_alignr_epi8::<2>(row, row));
                self.add(row, _mm256_alignr_epi8::<1>(row, row))
            }
            fn shift_up(self, row: __m256i) -> __m256i {
                _mm256_alignr_epi8::<15>(row, _mm256_permute2x128_si256::<0x08>(row, row))
            }
        }
    };
}

/// An element is `a + b y`, with one nibble each for `a` and `b` in the subfield GF(16). That
/// field's logarithm and power tables fit a shuffle, which takes the same time for every index.
#[derive(Clone, Copy)]
pub(super) struct Shuffles(&'static Tower);

impl Shuffles {
    pub(super) fn new(_: Avx2, revision: Revision) -> Self {
        static TOWERS: [Tower; 2] = [
            Tower::new(Field::of(Revision::V5_1)),
            Tower::new(Field::of(Revision::V2026_02)),
        ];
        Self(&TOWERS[revision as usize])
    }

    intrinsics! {
        fn look_up(self, table: &[u8; 16], indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indices)
        }
        fn nibbles(self, row: __m256i) -> [__m256i; 2] {
            [self.and(row, self.splat(15)), self.and(_mm256_srli_epi16::<4>(row), self.splat(15))]
        }
        fn log_of_product(self, a: __m256i, b: __m256i) -> __m256i {
            let sum = _mm256_adds_epu8(self.look_up(&self.0.logs, a), self.look_up(&self.0.logs, b));
            _mm256_min_epu8(sum, _mm256_sub_epi8(sum, self.splat(15)))
        }
    }

    #[inline(always)]
    fn map(self, tables: &[[u8; 16]; 2], row: __m256i) -> __m256i {
        let [low, high] = self.nibbles(row);
        self.add(
            self.look_up(&tables[0], low),
            self.look_up(&tables[1], high),
        )
    }
}

impl Rows for Shuffles {
    common_rows!();

    #[inline(always)]
    fn import(self, row: __m256i) -> __m256i {
        self.map(&self.0.import, row)
    }

    #[inline(always)]
    fn export(self, row: __m256i) -> __m256i {
        self.map(&self.0.export, row)
    }

    #[inline(always)]
    fn mul(self, a: __m256i, b: __m256i) -> __m256i {
        let ([a0, a1], [b0, b1]) = (self.nibbles(a), self.nibbles(b));
        let low = self.look_up(&self.0.powers[0], self.log_of_product(a0, b0));
        let high = self.look_up(&self.0.powers[1], self.log_of_product(a1, b1));
        let mixed = self.log_of_product(self.add(a0, a1), self.add(b0, b1));
        self.add(self.add(low, high), self.look_up(&self.0.powers[2], mixed))
    }
}

struct Tower {
    import: [[u8; 16]; 2],
    export: [[u8; 16]; 2],
    /// Zero gets a value that keeps its top bit through `log_of_product`, and so shuffles to zero.
    logs: [u8; 16],
    /// Each power times `1 + y`, `y + y^2` and `y`: the weights of Karatsuba's three products.
    powers: [[u8; 16]; 3],
}

impl Tower {
    const fn new(field: Field) -> Self {
        // GF(16) is zero and every 17th power. Its first four powers are a basis.
        let (all, y) = (field.powers(), field.generator);
        let mut basis = [0; 8];
        let mut i = 0;
        while i < 4 {
            (basis[i], basis[4 + i]) = (all[17 * i], field.mul(all[17 * i], y));
            i += 1;
        }
        let (outward, inward) = span(basis);

        let mut tower = Self {
            import: [[0; 16]; 2],
            export: [[0; 16]; 2],
            logs: [0xc0; 16],
            powers: [[0; 16]; 3],
        };
        let mut i = 0;
        while i < 16 {
            (tower.import[0][i], tower.import[1][i]) = (inward[i], inward[i << 4]);
            (tower.export[0][i], tower.export[1][i]) = (outward[i], outward[i << 4]);
            let power = all[17 * (i % 15)];
            tower.logs[inward[power as usize] as usize] = (i % 15) as u8;
            tower.powers[0][i] = inward[field.mul(power, 1 ^ y) as usize];
            tower.powers[1][i] = inward[field.mul(power, y ^ field.mul(y, y)) as usize];
            tower.powers[2][i] = inward[field.mul(power, y) as usize];
            i += 1;
        }
        tower
    }
}

/// GFNI computes in the field of version 5.1. The older field is mapped onto it.
#[derive(Clone, Copy)]
pub(super) struct Gfni {
    import: u64,
    export: u64,
}

impl Gfni {
    pub(super) fn new(_: Avx512, revision: Revision) -> Self {
        match revision {
            Revision::V5_1 => const { Self::sending_z_to(2) },
            // 3 is a root of the older modulus in the newer field.
            Revision::V2026_02 => const { Self::sending_z_to(3) },
        }
    }

    const fn sending_z_to(root: u8) -> Self {
        let (mut images, mut preimages) = ([1; 8], [1; 8]);
        let mut i = 1;
        while i < 8 {
            images[i] = Field::of(Revision::V5_1).mul(images[i - 1], root);
            i += 1;
        }
        let inverse = span(images).1;
        while i > 0 {
            i -= 1;
            preimages[i] = inverse[1 << i];
        }
        Self {
            import: affine_matrix(images),
            export: affine_matrix(preimages),
        }
    }
}

impl Rows for Gfni {
    common_rows!();

    intrinsics! {
        fn import(self, row: __m256i) -> __m256i {
            _mm256_gf2p8affine_epi64_epi8::<0>(row, _mm256_set1_epi64x(self.import as i64))
        }
        fn export(self, row: __m256i) -> __m256i {
            _mm256_gf2p8affine_epi64_epi8::<0>(row, _mm256_set1_epi64x(self.export as i64))
        }
        fn mul(self, a: __m256i, b: __m256i) -> __m256i { _mm256_gf2p8mul_epi8(a, b) }
        fn invert(self, row: __m256i) -> __m256i {
            _mm256_gf2p8affineinv_epi64_epi8::<0>(row, _mm256_set1_epi64x(0x0102_0408_1020_4080))
        }
    }
}

/// The operand that makes GF2P8AFFINEQB send bit `j` to `images[j]`.
pub(super) const fn affine_matrix(images: [u8; 8]) -> u64 {
    let (mut matrix, mut cell) = (0, 0);
    while cell < 64 {
        let (i, j) = (cell / 8, cell % 8);
        matrix |= ((images[j] >> i) as u64 & 1) << (8 * (7 - i) + j);
        cell += 1;
    }
    matrix
}

/// The linear map that sends bit `j` to `basis[j]`, and its inverse, as tables.
const fn span(basis: [u8; 8]) -> ([u8; 256], [u8; 256]) {
    let (mut forward, mut inverse) = ([0; 256], [0; 256]);
    let mut i = 1usize;
    while i < 256 {
        forward[i] = forward[i & (i - 1)] ^ basis[i.trailing_zeros() as usize];
        inverse[forward[i] as usize] = i as u8;
        i += 1;
    }
    (forward, inverse)
}
