//! The results of a run.

use super::drive::Outcome;
use super::network::{Scheme, Shape};
use crate::report::Row;

/// One scheme in one shape.
pub(super) struct Curve {
    pub(super) scheme: Scheme,
    pub(super) shape: Shape,
    pub(super) peak: Outcome,
    /// By offered rate.
    pub(super) points: Vec<(u32, Outcome)>,
}

impl Curve {
    pub(super) fn row(&self, rate: &dyn std::fmt::Display, outcome: &Outcome) -> Row {
        let name = row_name(self.scheme, self.shape, rate);
        let mut row = Row::new(name, &outcome.samples())
            .with("per_second", outcome.per_second())
            .with("cpu_us", outcome.cpu_us());
        let signatures: u64 = outcome.tiers.iter().sum();
        if signatures > 0 {
            for (tier, count) in ["ready", "seed", "owner"].into_iter().zip(outcome.tiers) {
                row = row.with(tier, count as f64 / signatures as f64);
            }
        }
        row
    }
}

pub(super) fn row_name(scheme: Scheme, shape: Shape, rate: &dyn std::fmt::Display) -> String {
    match shape {
        Shape::FanIn => format!("{}-{rate}", scheme.name()),
        Shape::FanOut => format!("{}-fan-out-{rate}", scheme.name()),
    }
}
