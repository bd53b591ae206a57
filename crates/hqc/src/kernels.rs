//! The operations that a back end may speed up.

use crate::code::field::PackedRows;
use crate::code::{Symbols, reed_muller, reed_solomon};
use crate::keccak;
use crate::ring::software::Software;
use crate::ring::{Factor, Term, toom};
use crate::support::{self, Flags, Support};
use crate::variant::{Level, Variant};

/// The defaults are the portable kernels.
pub(crate) trait Kernels: Sync + std::panic::RefUnwindSafe {
    fn name(&self) -> &'static str;

    fn permute(&self, state: &mut [u64; 25]) {
        keccak::permute(keccak::Scalar, state);
    }

    fn permute_pair(&self, first: &mut [u64; 25], second: &mut [u64; 25]) {
        self.permute(first);
        self.permute(second);
    }

    /// The result is only for this back end's `multiply_add`.
    fn prepare(&self, level: Level, vector: &[u64]) -> Factor {
        toom::prepare(Software, level, vector)
    }

    fn multiply_add(&self, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
        toom::multiply_add(Software, level, common, terms);
    }

    fn find_recurrences(&self, support: &Support, recurs: &mut Flags) {
        support::find_recurrences(support, recurs);
    }

    fn scatter(&self, _: Level, support: &Support, vector: &mut [u64]) {
        support::scatter(support, vector);
    }

    fn decode_reed_muller(&self, variant: Variant, vector: &[u64], symbols: &mut Symbols) {
        reed_muller::decode(variant, vector, symbols);
    }

    fn encode_reed_solomon(&self, variant: Variant, message: &[u8], symbols: &mut Symbols) {
        reed_solomon::encode(PackedRows::new(variant.revision), variant, message, symbols);
    }

    fn decode_reed_solomon(&self, variant: Variant, symbols: &Symbols) -> [u8; 32] {
        reed_solomon::decode(PackedRows::new(variant.revision), variant, symbols)
    }
}

pub(crate) struct Portable;

impl Kernels for Portable {
    fn name(&self) -> &'static str {
        "portable"
    }
}
