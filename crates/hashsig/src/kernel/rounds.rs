//! The SHA-256 and SHA-512 compression functions, over vectors with one message in each lane.
//!
//! Everything here is inlined into a kernel's `#[target_feature]` functions. That is why it uses
//! plain loops: a closure would be compiled without those features.

#![allow(clippy::needless_range_loop)]

/// Operations on every lane of a vector.
pub(super) trait Arithmetic: Copy {
    type Word: Word;
    type Vector: Copy;

    fn splat(self, word: Self::Word) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_left(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: u32) -> Self::Vector;

    #[inline(always)]
    fn rotate_right(self, a: Self::Vector, bits: u32) -> Self::Vector {
        let rest = 8 * size_of::<Self::Word>() as u32 - bits;
        self.xor(self.shift_right(a, bits), self.shift_left(a, rest))
    }
}

/// What SHA-256 and SHA-512 differ in (FIPS 180-4, sections 4.1 and 4.2).
pub(super) trait Word: Copy + 'static {
    const K: &'static [Self];
    /// The rotations in the two upper-case sigma functions.
    const SUMS: [[u32; 3]; 2];
    /// The two rotations and the shift in the two lower-case ones.
    const SIGMAS: [[u32; 3]; 2];
}

impl Word for u32 {
    const K: &'static [u32] = &K256;
    const SUMS: [[u32; 3]; 2] = [[2, 13, 22], [6, 11, 25]];
    const SIGMAS: [[u32; 3]; 2] = [[7, 18, 3], [17, 19, 10]];
}

impl Word for u64 {
    const K: &'static [u64] = &K512;
    const SUMS: [[u32; 3]; 2] = [[28, 34, 39], [14, 18, 41]];
    const SIGMAS: [[u32; 3]; 2] = [[1, 8, 7], [19, 61, 6]];
}

/// FIPS 180-4, sections 6.2.2 and 6.4.2.
#[inline(always)]
pub(super) fn compress<V: Arithmetic>(v: V, state: &mut [V::Vector; 8], block: &[V::Vector; 16]) {
    let mut working = *state;
    let mut w = *block;
    macro_rules! unrolled {
        ($extend:literal, $k:expr) => {
            unrolled!($extend, $k, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
        };
        ($extend:literal, $k:expr, $($t:literal)*) => {$(
            if $extend {
                w[$t] = extend(v, &w, $t);
            }
            working = round(v, working, v.add(w[$t], v.splat($k[$t])));
        )*};
    }
    unrolled!(false, V::Word::K);
    for k in &V::Word::K.as_chunks::<16>().0[1..] {
        unrolled!(true, k);
    }
    for i in 0..8 {
        state[i] = v.add(state[i], working[i]);
    }
}

#[inline(always)]
pub(super) fn splat_all<V: Arithmetic, const N: usize>(
    v: V,
    words: &[V::Word; N],
) -> [V::Vector; N] {
    let mut vectors = [v.splat(words[0]); N];
    for i in 1..N {
        vectors[i] = v.splat(words[i]);
    }
    vectors
}

#[inline(always)]
fn round<V: Arithmetic>(
    v: V,
    [a, b, c, d, e, f, g, h]: [V::Vector; 8],
    scheduled: V::Vector,
) -> [V::Vector; 8] {
    let choice = v.xor(g, v.and(e, v.xor(f, g)));
    let majority = v.xor(b, v.and(v.xor(a, b), v.xor(b, c)));
    let t1 = v.add(v.add(v.add(h, scheduled), choice), sum(v, e, 1));
    let t2 = v.add(sum(v, a, 0), majority);
    [v.add(t1, t2), a, b, c, v.add(d, t1), e, f, g]
}

/// The word that replaces `w[t]` in a window over the message schedule.
#[inline(always)]
fn extend<V: Arithmetic>(v: V, w: &[V::Vector; 16], t: usize) -> V::Vector {
    let mixed = v.add(sigma(v, w[(t + 1) % 16], 0), sigma(v, w[(t + 14) % 16], 1));
    v.add(v.add(w[t], w[(t + 9) % 16]), mixed)
}

#[inline(always)]
fn sum<V: Arithmetic>(v: V, x: V::Vector, which: usize) -> V::Vector {
    let [a, b, c] = V::Word::SUMS[which];
    let two = v.xor(v.rotate_right(x, a), v.rotate_right(x, b));
    v.xor(two, v.rotate_right(x, c))
}

#[inline(always)]
fn sigma<V: Arithmetic>(v: V, x: V::Vector, which: usize) -> V::Vector {
    let [a, b, c] = V::Word::SIGMAS[which];
    let two = v.xor(v.rotate_right(x, a), v.rotate_right(x, b));
    v.xor(two, v.shift_right(x, c))
}

/// Both lists are the leading bits of the fractions of the same cube roots.
pub(super) const K256: [u32; 64] = {
    let mut k = [0; 64];
    let mut t = 0;
    while t < 64 {
        k[t] = (K512[t] >> 32) as u32;
        t += 1;
    }
    k
};

#[rustfmt::skip]
const K512: [u64; 80] = [
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
];
