//! The rows of `bench handshake`.

use anyhow::Result;
use weftls::{Group, Looma, ParameterSet};
use weftls_pki::Algorithm::{self, EcdsaP256, FnDsa512, Lula, MlDsa44, SlhDsaSha2_128f};

use super::pair::{PQ, Pair, Parties};
use crate::stock;

pub(super) const VARIANTS: &[Variant] = &[
    row(DEFAULT, MlDsa44, defaults),
    row("looma-intermediate", MlDsa44, defaults).under_an_intermediate(),
    row("looma-first", MlDsa44, defaults).turn(Turn::FirstContact),
    row("looma-cold", MlDsa44, defaults).turn(Turn::Cold),
    row("looma-resumed", MlDsa44, Parties::weftls_resumed),
    row("looma-mlkem768", MlDsa44, |it| {
        it.weftls(|builder| builder.groups([Group::MLKEM768]))
    }),
    row("looma-dual", MlDsa44, |it| {
        it.weftls(|builder| builder.looma(Looma::Dual))
    }),
    row("looma-hybrid", MlDsa44, |it| {
        it.weftls(|builder| builder.looma(Looma::Hybrid))
    }),
    row("looma-full", MlDsa44, |it| {
        it.weftls(|builder| builder.looma_set(ParameterSet::Full))
    }),
    row(BASELINE, MlDsa44, |it| it.stock(PQ)),
    row("ml-dsa-44-stock-intermediate", MlDsa44, |it| it.stock(PQ)).under_an_intermediate(),
    row("ml-dsa-44-tuned", MlDsa44, |it| {
        it.weftls(|builder| builder.looma(Looma::Off))
    }),
    row("ecdsa-stock", EcdsaP256, |it| it.stock(Group::X25519)),
    row("ecdsa-tuned", EcdsaP256, |it| {
        it.weftls(stock::tuned_classical)
    }),
    row("resumed-stock", MlDsa44, Parties::stock_resumed),
    row("lattice-free", Lula, |it| {
        it.weftls(|builder| builder.groups([Group::X25519_HQC1]))
    }),
    row("looma-fn-dsa-512", FnDsa512, defaults),
    row("fn-dsa-512-stock", FnDsa512, Parties::nearly_stock),
    row("slh-dsa-128f-stock", SlhDsaSha2_128f, Parties::nearly_stock).turn(Turn::One),
];

pub(super) const DEFAULT: &str = "looma";
pub(super) const BASELINE: &str = "ml-dsa-44-stock";

/// Each row and its rival: the headline first, then like with like.
pub(super) const COMPARISONS: &[(&str, &str)] = &[
    (DEFAULT, BASELINE),
    (DEFAULT, "ml-dsa-44-tuned"),
    (DEFAULT, "ecdsa-stock"),
    (DEFAULT, "ecdsa-tuned"),
    (DEFAULT, "resumed-stock"),
    ("looma-intermediate", "ml-dsa-44-stock-intermediate"),
    ("looma-cold", "ecdsa-stock"),
    ("looma-resumed", "resumed-stock"),
];

pub(super) struct Variant {
    pub(super) name: &'static str,
    algorithm: Algorithm,
    intermediate: bool,
    pub(super) pair: fn(&Parties) -> Result<Pair>,
    pub(super) turn: Turn,
}

impl Variant {
    pub(super) fn parties(&self) -> Result<Parties> {
        match self.intermediate {
            true => Parties::under_an_intermediate(self.algorithm),
            false => Parties::new(self.algorithm),
        }
    }

    /// Whether its turn waits for the background threads.
    pub(super) fn sleeps(&self) -> bool {
        matches!(self.turn, Turn::FirstContact | Turn::Cold)
    }

    const fn under_an_intermediate(self) -> Self {
        Self {
            intermediate: true,
            ..self
        }
    }

    const fn turn(self, turn: Turn) -> Self {
        Self { turn, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Many,
    /// For a variant that takes tens of milliseconds.
    One,
    /// One handshake between endpoints that have never met anyone, in a busy process.
    FirstContact,
    /// The same with no prepared key shares, as in a process that has just started.
    Cold,
}

const fn row(
    name: &'static str,
    algorithm: Algorithm,
    pair: fn(&Parties) -> Result<Pair>,
) -> Variant {
    Variant {
        name,
        algorithm,
        intermediate: false,
        pair,
        turn: Turn::Many,
    }
}

fn defaults(parties: &Parties) -> Result<Pair> {
    parties.weftls(|builder| builder)
}
