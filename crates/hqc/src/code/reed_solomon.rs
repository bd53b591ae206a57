//! The shortened Reed-Solomon code, written once over any back end's field arithmetic.

use super::Symbols;
use super::field::{Field, Rows};
use crate::secret::wipe;
use crate::variant::{Level, Revision, Variant};

/// Writes the parity symbols, then the message.
#[inline(always)]
pub(crate) fn encode<F: Rows>(f: F, variant: Variant, message: &[u8], symbols: &mut Symbols) {
    let parity_len = variant.level.parity_len();
    symbols[..message.len()].copy_from_slice(message);
    let mut imported = f.store(f.import(load_at(f, symbols, 0)));
    for (half, matrix) in Tables::of(variant).parity[..parity_len.div_ceil(32)]
        .iter()
        .enumerate()
    {
        let parity = combine(f, &imported[..message.len()], matrix);
        symbols.as_chunks_mut().0[half] = f.store(f.export(parity));
    }
    symbols[parity_len..][..message.len()].copy_from_slice(message);
    wipe(&mut imported, 0);
}

/// Corrects up to `t` symbols and returns the message in the first `k` bytes.
#[inline(always)]
pub(crate) fn decode<F: Rows>(f: F, variant: Variant, symbols: &Symbols) -> [u8; 32] {
    let (level, tables) = (variant.level, Tables::of(variant));
    let (parity_len, t) = (level.parity_len(), level.parity_len() / 2);

    let mut received = [[0; 32]; 3];
    for (imported, row) in received.iter_mut().zip(symbols.as_chunks().0) {
        *imported = f.store(f.import(f.load(row)));
    }
    // The row of zeros in front makes a load at `32 - j` a product with `Y^j`.
    let mut syndromes = [[0; 32]; 3];
    for (half, matrix) in tables.syndromes[..parity_len.div_ceil(32)]
        .iter()
        .enumerate()
    {
        syndromes[1 + half] = f.store(combine(
            f,
            &received.as_flattened()[..level.symbols()],
            matrix,
        ));
    }
    let padded = syndromes.as_flattened();
    let mut locator = f.store(berlekamp_massey(f, &padded[32..][..parity_len]));

    let zero = f.splat(0);
    let (mut evaluator, mut even, mut odd) = (zero, zero, zero);
    for (j, &coefficient) in locator[..=t].iter().enumerate() {
        let coefficient = f.splat(coefficient);
        evaluator = f.add(evaluator, f.mul(coefficient, load_at(f, padded, 32 - j)));
        let term = f.mul(coefficient, f.import(f.load(&tables.roots[j])));
        match j % 2 {
            0 => even = f.add(even, term),
            _ => odd = f.add(odd, term),
        }
    }
    // Forney's formula. The locator's odd part is `q` times its derivative, so the evaluator is
    // raised by one power to match.
    let mut evaluator = f.store(evaluator);
    let numerator = combine(f, &evaluator[..t], &tables.roots[1..]);
    let errors = f.and(f.is_zero(f.add(even, odd)), f.mul(numerator, f.invert(odd)));

    wipe(&mut received, [0; 32]);
    wipe(&mut syndromes, [0; 32]);
    wipe(&mut locator, 0);
    wipe(&mut evaluator, 0);
    f.store(f.add(load_at(f, symbols, parity_len), f.export(errors)))
}

/// A multiple of the error locator, found without inversions.
#[inline(always)]
fn berlekamp_massey<F: Rows>(f: F, syndromes: &[u8]) -> F::Row {
    let masks = crate::secret::Masks::new();
    let mut first = [0; 32];
    first[0] = 0xff;
    let first = f.load(&first);
    let mut scale = f.import(f.splat(1));
    let mut locator = f.and(scale, first);
    let mut previous = locator;
    // The syndromes so far, newest first.
    let mut window = f.splat(0);
    let mut length = 0u8;
    for (i, &syndrome) in syndromes.iter().enumerate() {
        window = f.add(f.shift_up(window), f.and(f.splat(syndrome), first));
        previous = f.shift_up(previous);
        let discrepancy = f.sum(f.mul(locator, window));
        let next = f.add(f.mul(scale, locator), f.mul(discrepancy, previous));

        let nonzero = !f.store(f.is_zero(discrepancy))[0];
        let grow = nonzero & masks.less(u32::from(length) << 1, i as u32 + 1) as u8;
        length ^= grow & (length ^ (i as u8 + 1).wrapping_sub(length));
        let grow = f.splat(grow);
        previous = f.add(previous, f.and(grow, f.add(previous, locator)));
        scale = f.add(scale, f.and(grow, f.add(scale, discrepancy)));
        locator = next;
    }
    locator
}

/// The sum of the constant rows of `matrix`, each times one imported weight.
#[inline(always)]
fn combine<F: Rows>(f: F, weights: &[u8], matrix: &[[u8; 32]]) -> F::Row {
    let mut sum = f.splat(0);
    for (&weight, row) in weights.iter().zip(matrix) {
        sum = f.add(sum, f.mul(f.splat(weight), f.import(f.load(row))));
    }
    sum
}

#[inline(always)]
fn load_at<F: Rows>(f: F, bytes: &[u8], start: usize) -> F::Row {
    f.load(&bytes[start..].as_chunks().0[0])
}

/// The constant matrices of one code. Those with `2t` columns are cut into two halves.
struct Tables {
    /// Row `i` is `Y^(2t + i)` modulo the generator polynomial.
    parity: [[[u8; 32]; 32]; 2],
    /// Row `i`, column `j` is `alpha^(i (j + 1))`.
    syndromes: [[[u8; 32]; 90]; 2],
    /// Row `i`, column `j` is `q^i` for the `q = alpha^-(2t + j)` that locates message byte `j`.
    roots: [[u8; 32]; 30],
}

impl Tables {
    fn of(variant: Variant) -> &'static Self {
        const fn levels(revision: Revision) -> [Tables; 3] {
            let field = Field::of(revision);
            [
                Tables::new(field, Level::Hqc1),
                Tables::new(field, Level::Hqc3),
                Tables::new(field, Level::Hqc5),
            ]
        }
        static TABLES: [[Tables; 3]; 2] = [levels(Revision::V5_1), levels(Revision::V2026_02)];
        &TABLES[variant.revision as usize][variant.level as usize]
    }

    const fn new(field: Field, level: Level) -> Self {
        let (powers, parity_len) = (field.powers(), level.parity_len());
        let mut tables = Self {
            parity: [[[0; 32]; 32]; 2],
            syndromes: [[[0; 32]; 90]; 2],
            roots: [[0; 32]; 30],
        };

        let generator = generator_polynomial(field, parity_len);
        let mut remainder = generator;
        let mut i = 0;
        while i < level.message_len() {
            let carry = remainder[parity_len - 1];
            let mut j = parity_len;
            while j > 0 {
                j -= 1;
                tables.parity[j / 32][i][j % 32] = remainder[j];
                let below = if j == 0 { 0 } else { remainder[j - 1] };
                remainder[j] = below ^ field.mul(carry, generator[j]);
            }
            i += 1;
        }

        let mut cell = 0;
        while cell < level.symbols() * parity_len {
            let (i, j) = (cell / parity_len, cell % parity_len);
            tables.syndromes[j / 32][i][j % 32] = powers[i * (j + 1) % 255];
            cell += 1;
        }

        let mut cell = 0;
        while cell < tables.roots.len() * 32 {
            let (i, j) = (cell / 32, cell % 32);
            tables.roots[i][j] = powers[i * (255 - parity_len - j) % 255];
            cell += 1;
        }
        tables
    }
}

/// The product of `Y + alpha^i` for `i` from 1 to `degree`, lowest coefficient first.
const fn generator_polynomial(field: Field, degree: usize) -> [u8; 64] {
    let mut product = [0; 64];
    product[0] = 1;
    let (mut root, mut i) = (1, 1);
    while i <= degree {
        root = field.mul(root, field.generator);
        let mut j = i;
        while j > 0 {
            product[j] = product[j - 1] ^ field.mul(product[j], root);
            j -= 1;
        }
        product[0] = field.mul(product[0], root);
        i += 1;
    }
    product
}
