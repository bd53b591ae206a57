//! Draws the handshake times as bars, server-only beside mutual.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use weftls::{Group, Looma};

use super::measured::Measured;
use super::variant::Signer;

pub(super) fn draw(title: &str, results: &[Measured]) -> Result<String> {
    let mut groups = Vec::<Group>::new();
    let mut by_time = Vec::from_iter(results.iter().filter(|it| it.variant.mutual));
    by_time.sort_by(|a, b| milliseconds(a).total_cmp(&milliseconds(b)));
    let stock = by_time
        .iter()
        .filter(|it| it.variant.signer == Signer::Stock);
    groups.extend(stock.map(|it| it.variant.group));
    let longest = results.iter().map(milliseconds).fold(1.0, f64::max);

    let mut svg = String::new();
    {
        let size = (WIDTH, 130 + GROUP_HEIGHT * groups.len() as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let page = page.margin(8, 0, 0, 8).titled(title, (FONT, 20))?;
        let (left, right) = page.split_horizontally((WIDTH + LABEL_WIDTH) / 2);
        for (area, mutual) in [(left, false), (right, true)] {
            let results = Vec::from_iter(results.iter().filter(|it| it.variant.mutual == mutual));
            panel(&area, mutual, &groups, &results, longest * 1.15)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    mutual: bool,
    groups: &[Group],
    results: &[&Measured],
    longest: f64,
) -> Result<()> {
    let mut chart = ChartBuilder::on(area)
        .caption(if mutual { "mutual" } else { "server-only" }, (FONT, 17))
        .margin(8)
        .x_label_area_size(42)
        .y_label_area_size(if mutual { 0 } else { LABEL_WIDTH })
        .build_cartesian_2d(0.0..longest, groups.len() as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .y_labels(0)
        .x_labels(6)
        .max_light_lines(0)
        .x_label_formatter(&|time| format!("{time:.0}"))
        .x_desc("ms until both sides have finished")
        .label_style((FONT, 14))
        .draw()?;

    let anchored =
        |size: u32, side| TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center));
    let (left, top) = area.get_base_pixel();
    for (row, group) in groups.iter().enumerate().filter(|_| !mutual) {
        let (x, y) = chart.backend_coord(&(0.0, row as f64 + 0.5));
        area.draw_text(
            group.name(),
            &anchored(14, HPos::Right),
            (x - left - 8, y - top),
        )?;
    }

    let present =
        |(signer, _): &&(Signer, RGBColor)| results.iter().any(|it| it.variant.signer == *signer);
    let series = Vec::from_iter(COLOURS.iter().filter(present));
    let thickness = 0.84 / series.len() as f64;
    for (place, &(signer, colour)) in series.into_iter().enumerate() {
        let bars = results
            .iter()
            .filter(|it| it.variant.signer == signer)
            .filter_map(|result| {
                let row = groups
                    .iter()
                    .position(|group| *group == result.variant.group)?;
                Some((
                    milliseconds(result),
                    row as f64 + 0.08 + place as f64 * thickness,
                ))
            });
        chart.draw_series(bars.clone().map(|(time, y)| {
            Text::new(
                format!("{time:.0}"),
                (time + longest / 100.0, y + thickness / 2.0),
                anchored(12, HPos::Left),
            )
        }))?;
        chart
            .draw_series(bars.map(|(time, y)| {
                Rectangle::new([(0.0, y), (time, y + thickness)], colour.filled())
            }))?
            .label(signer.name())
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled()));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font((FONT, 14))
        .background_style(WHITE)
        .draw()?;
    Ok(())
}

fn milliseconds(result: &Measured) -> f64 {
    result.times(|it| it.both).quantile_us(0.5) / 1e3
}

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [(Signer, RGBColor); 6] = [
    (Signer::Stock, RGBColor(150, 150, 150)),
    (Signer::Weftls(Looma::Off), RGBColor(86, 180, 233)),
    (Signer::Weftls(Looma::Dual), RGBColor(230, 159, 0)),
    (Signer::Weftls(Looma::Hybrid), RGBColor(0, 114, 178)),
    (Signer::StockResumed, RGBColor(0, 0, 0)),
    (Signer::WeftlsResumed, RGBColor(0, 158, 115)),
];
const FONT: &str = "sans-serif";
const WIDTH: u32 = 960;
const LABEL_WIDTH: u32 = 160;
const GROUP_HEIGHT: u32 = 76;
