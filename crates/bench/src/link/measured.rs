//! The results of a run.

use std::sync::Arc;
use std::time::Duration;

use super::variant::{Sample, Signer, Variant};
use crate::report::{Row, Samples};

/// Everything that was measured of one variant.
pub(super) struct Measured {
    pub(super) variant: Arc<Variant>,
    pub(super) round_trips: u64,
    pub(super) samples: Vec<Sample>,
}

impl Measured {
    pub(super) fn times(&self, time: fn(&Sample) -> Duration) -> Samples {
        let mut times = Samples::default();
        self.samples
            .iter()
            .for_each(|sample| times.record(time(sample)));
        times
    }

    pub(super) fn row(&self) -> Row {
        let variant = &self.variant;
        let median_bytes = |bytes: fn(&Sample) -> usize| {
            let mut all = Vec::from_iter(self.samples.iter().map(bytes));
            all.sort_unstable();
            all[(all.len() - 1) / 2]
        };
        let row = Row::new(variant.name(variant.signer), &self.times(|it| it.both))
            .with("client_us", self.times(|it| it.client).quantile_us(0.5))
            .with("round_trips", self.round_trips)
            .with("bytes_up", median_bytes(|it| it.bytes_up))
            .with("bytes_down", median_bytes(|it| it.bytes_down));
        match variant.signer {
            Signer::Stock => row,
            _ => row.against(variant.name(Signer::Stock)),
        }
    }
}
