//! Latency against the offered rate, with a panel for each shape.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::curve::Curve;
use super::network::{Scheme, Shape};

pub(super) fn draw(curves: &[Curve], peers: u16) -> Result<String> {
    let all = || {
        curves
            .iter()
            .flat_map(|it| [0.5, 0.99].map(|quantile| points(it, quantile)))
            .flatten()
    };
    let limits = Limits {
        rate: 1.05 * all().map(|(rate, _)| rate).fold(1.0, f64::max),
        fastest: 0.7 * all().map(|(_, millis)| millis).fold(f64::MAX, f64::min),
        slowest: 1.5 * all().map(|(_, millis)| millis).fold(0.0, f64::max),
    };
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, (1000, 440)).into_drawing_area();
        canvas.fill(&WHITE)?;
        for (panel, shape) in canvas.split_evenly((1, 2)).iter().zip(Shape::ALL) {
            let curves = curves.iter().filter(|curve| curve.shape == shape);
            draw_panel(panel, &shape.title(peers), curves, &limits)?;
        }
        canvas.present()?;
    }
    Ok(svg)
}

/// Both panels have the same axes.
struct Limits {
    rate: f64,
    fastest: f64,
    slowest: f64,
}

fn draw_panel<'a>(
    panel: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    curves: impl Iterator<Item = &'a Curve>,
    limits: &Limits,
) -> Result<()> {
    let mut chart = ChartBuilder::on(panel)
        .caption(title, (FONT, 20))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(54)
        .build_cartesian_2d(
            0.0..limits.rate,
            (limits.fastest..limits.slowest).log_scale(),
        )?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 15))
        .x_labels(7)
        .x_label_formatter(&|rate| format!("{rate:.0}"))
        .y_label_formatter(&|millis| ((millis * 100.0).round() / 100.0).to_string())
        .x_desc("handshakes offered a second")
        .y_desc("ms: p50 solid, p99 dashed")
        .draw()?;
    for curve in curves {
        let (label, colour) = match curve.scheme {
            Scheme::Looma => ("Looma", RGBColor(0, 114, 178)),
            Scheme::MlDsa44 => ("ML-DSA-44", RGBColor(213, 94, 0)),
            Scheme::Ecdsa => ("ECDSA P-256", RGBColor(110, 110, 110)),
            Scheme::EcdsaTuned => ("ECDSA P-256, tuned", RGBColor(0, 158, 115)),
        };
        let solid = colour.filled().stroke_width(2);
        chart.draw_series(DashedLineSeries::new(
            points(curve, 0.99),
            6,
            4,
            colour.stroke_width(1),
        ))?;
        chart
            .draw_series(LineSeries::new(points(curve, 0.5), solid).point_size(2))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], solid));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 15))
        .background_style(WHITE.mix(0.85))
        .draw()?;
    Ok(())
}

/// The offered rate, and milliseconds.
fn points(curve: &Curve, quantile: f64) -> Vec<(f64, f64)> {
    let points = curve.points.iter();
    points
        .map(|(rate, it)| (f64::from(*rate), it.samples().quantile_us(quantile) / 1e3))
        .collect()
}

const FONT: &str = "sans-serif";
