//! Metrics whose values a [`Collector`](prometheus_client::collector::Collector) reads at each scrape.

use std::fmt;

use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelValue, EncodeMetric,
};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

/// Writes a gauge. `about` is its name and its help text.
pub fn gauge(
    out: &mut DescriptorEncoder<'_>,
    about: (&str, &str),
    value: impl EncodeGaugeValue,
) -> fmt::Result {
    family::<&str, _>(out, about, [(Vec::new(), ConstGauge::new(value))])
}

/// Writes a counter.
pub fn counter(out: &mut DescriptorEncoder<'_>, about: (&str, &str), value: u64) -> fmt::Result {
    family::<&str, _>(out, about, [(Vec::new(), ConstCounter::new(value))])
}

/// Writes a counter for each value of one label.
pub fn counters<'a>(
    out: &mut DescriptorEncoder<'_>,
    about: (&str, &str),
    label: &'static str,
    counts: impl IntoIterator<Item = (&'a str, u64)>,
) -> fmt::Result {
    let sample = |(value, count)| (vec![(label, value)], ConstCounter::new(count));
    family(out, about, counts.into_iter().map(sample))
}

/// Writes a metric with a sample for each set of labels. A sample with no labels is the only one.
pub fn family<V: EncodeLabelValue, M: EncodeMetric + TypedMetric>(
    out: &mut DescriptorEncoder<'_>,
    (name, help): (&str, &str),
    samples: impl IntoIterator<Item = (Vec<(&'static str, V)>, M)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, M::TYPE)?;
    for (labels, metric) in samples {
        if labels.is_empty() {
            // An empty set would be written as `{}`.
            return metric.encode(family);
        }
        metric.encode(family.encode_family(&labels)?)?;
    }
    Ok(())
}
