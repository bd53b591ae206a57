//! Timing samples, and their presentation as a table or as JSON.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

/// The result of one benchmark run.
#[derive(Default)]
pub(crate) struct Report {
    rows: Vec<Row>,
    /// Each names two rows, and gives their ratio by column.
    comparisons: Vec<(String, Vec<(&'static str, f64)>)>,
    notes: Vec<String>,
}

impl Report {
    pub(crate) fn push(&mut self, row: Row) {
        self.rows.push(row);
    }

    /// Adds a sentence about the method, shown below the table.
    pub(crate) fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    /// Divides some columns of one row by those of another, if both rows were measured.
    pub(crate) fn compare(&mut self, name: &str, baseline: &str, columns: &[&'static str]) {
        let ratio = |&column| Some((column, self.divide(self.row(name)?, baseline, column)?));
        let ratios = Vec::from_iter(columns.iter().filter_map(ratio));
        if !ratios.is_empty() {
            self.comparisons
                .push((format!("{name} / {baseline}"), ratios));
        }
    }

    pub(crate) fn to_json(&self) -> String {
        let rows: Vec<Value> = self.rows.iter().map(|row| self.row_json(row)).collect();
        let comparisons = self.comparisons.iter();
        let ratios = Value::from_iter(
            comparisons.map(|(rows, ratios)| (rows, Value::from_iter(ratios.clone()))),
        );
        json!({ "cpu": cpu_name(), "rows": rows, "ratios": ratios, "notes": self.notes })
            .to_string()
    }

    pub(crate) fn to_table(&self) -> String {
        let mut columns: Vec<&str> = Vec::new();
        for (column, _) in self.rows.iter().flat_map(|row| &row.values) {
            if !columns.contains(column) {
                columns.push(column);
            }
        }
        let ratios = match self.rows.iter().any(|row| row.baseline.is_some()) {
            true => "p50 ratio",
            false => "",
        };
        let mut cells = vec![Vec::from_iter(
            ["name"]
                .iter()
                .chain(&columns)
                .chain(&[ratios])
                .map(|text| text.to_string()),
        )];
        for row in &self.rows {
            let mut line = vec![row.name.clone()];
            line.extend(
                columns
                    .iter()
                    .map(|column| row.get(column).map(cell).unwrap_or_default()),
            );
            line.push(match self.ratio(row, "p50_us").zip(row.baseline.as_ref()) {
                Some((ratio, baseline)) => format!("{} of {baseline}", significant(ratio)),
                None => String::new(),
            });
            cells.push(line);
        }
        let mut lines = vec![cpu_name()];
        lines.extend(align(&cells));
        for (rows, ratios) in &self.comparisons {
            let each = ratios
                .iter()
                .map(|(column, ratio)| format!("{column} {}", significant(*ratio)));
            lines.push(format!("{rows}: {}", Vec::from_iter(each).join(", ")));
        }
        lines.extend(self.notes.iter().cloned());
        lines.join("\n")
    }

    fn row_json(&self, row: &Row) -> Value {
        let mut object = Map::from_iter([("name".to_owned(), json!(row.name))]);
        object.extend(
            row.values
                .iter()
                .map(|(key, value)| (key.to_string(), value.clone())),
        );
        if let Some(ratio) = self.ratio(row, "p50_us") {
            object.insert("baseline".to_owned(), json!(row.baseline));
            object.insert("p50_ratio".to_owned(), json!(ratio));
            object.insert("p99_ratio".to_owned(), json!(self.ratio(row, "p99_us")));
        }
        Value::Object(object)
    }

    fn ratio(&self, row: &Row, column: &str) -> Option<f64> {
        self.divide(row, row.baseline.as_ref()?, column)
    }

    fn divide(&self, row: &Row, baseline: &str, column: &str) -> Option<f64> {
        Some(row.get(column)?.as_f64()? / self.row(baseline)?.get(column)?.as_f64()?)
    }

    fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }
}

/// One measured variant.
pub(crate) struct Row {
    name: String,
    baseline: Option<String>,
    values: Vec<(&'static str, Value)>,
}

impl Row {
    /// A row with the median and 99th percentile of `samples`.
    pub(crate) fn new(name: impl Into<String>, samples: &Samples) -> Self {
        Self::untimed(name)
            .with("p50_us", samples.quantile_us(0.5))
            .with("p99_us", samples.quantile_us(0.99))
    }

    pub(crate) fn untimed(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            baseline: None,
            values: Vec::new(),
        }
    }

    /// Adds a column.
    pub(crate) fn with(mut self, column: &'static str, value: impl Into<Value>) -> Self {
        self.values.push((column, value.into()));
        self
    }

    /// Names the row that this one is divided by.
    pub(crate) fn against(mut self, baseline: impl Into<String>) -> Self {
        self.baseline = Some(baseline.into());
        self
    }

    fn get(&self, column: &str) -> Option<&Value> {
        self.values
            .iter()
            .find(|(key, _)| *key == column)
            .map(|(_, value)| value)
    }
}

/// Every timing of one variant, kept exactly.
#[derive(Clone, Default)]
pub(crate) struct Samples {
    micros: Vec<f64>,
}

impl Samples {
    /// Runs `work` once and records how long it took.
    pub(crate) fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let output = std::hint::black_box(work());
        self.record(start.elapsed());
        output
    }

    pub(crate) fn record(&mut self, elapsed: Duration) {
        self.record_each(elapsed, 1);
    }

    /// Records the mean of `operations` that are too short to time one by one.
    pub(crate) fn record_each(&mut self, elapsed: Duration, operations: usize) {
        self.micros
            .push(elapsed.as_nanos() as f64 / 1e3 / operations as f64);
    }

    pub(crate) fn count(&self) -> usize {
        self.micros.len()
    }

    /// The nearest-rank quantile; not a number when there are no samples.
    pub(crate) fn quantile_us(&self, quantile: f64) -> f64 {
        let mut sorted = self.micros.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (quantile * sorted.len() as f64).ceil() as usize;
        sorted
            .get(rank.saturating_sub(1))
            .copied()
            .unwrap_or(f64::NAN)
    }
}

/// Pads cells into columns: text at both ends to the left, figures to the right.
fn align(cells: &[Vec<String>]) -> impl Iterator<Item = String> {
    let width = |column: usize| {
        cells
            .iter()
            .map(|line| line[column].len())
            .max()
            .unwrap_or(0)
    };
    cells.iter().map(move |line| {
        let padded = line.iter().enumerate().map(|(column, text)| {
            match column == 0 || column == line.len() - 1 {
                true => format!("{text:<0$}", width(column)),
                false => format!("{text:>0$}", width(column)),
            }
        });
        Vec::from_iter(padded).join("  ").trim_end().to_owned()
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        _ => value
            .as_f64()
            .filter(|_| value.is_f64())
            .map_or_else(|| value.to_string(), significant),
    }
}

/// At least three significant digits, and never an exponent.
fn significant(figure: f64) -> String {
    let decimals = match figure.is_normal() {
        true => (2.0 - figure.abs().log10().floor()).clamp(0.0, 6.0),
        false => 0.0,
    };
    format!("{figure:.0$}", decimals as usize)
}

fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    info.lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or(std::env::consts::ARCH, |(_, name)| name.trim())
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(micros: impl IntoIterator<Item = u64>) -> Samples {
        let mut samples = Samples::default();
        micros
            .into_iter()
            .for_each(|each| samples.record(Duration::from_micros(each)));
        samples
    }

    #[test]
    fn quantiles_use_the_nearest_rank() {
        let samples = samples((1..=200).rev());
        assert_eq!(samples.quantile_us(0.5), 100.0);
        assert_eq!(samples.quantile_us(0.99), 198.0);
        assert_eq!(samples.quantile_us(1.0), 200.0);
    }

    #[test]
    fn ratios_appear_in_both_forms() {
        let mut report = Report::default();
        report.push(
            Row::new("fast", &samples([25]))
                .with("bytes", 7)
                .against("slow"),
        );
        report.push(Row::new("slow", &samples([100])));
        report.compare("slow", "fast", &["p99_us", "bytes"]);
        report.compare("slow", "absent", &["p99_us"]);
        let json: Value = serde_json::from_str(&report.to_json()).unwrap();
        assert_eq!(json["ratios"], json!({"slow / fast": {"p99_us": 4.0}}));
        assert!(report.to_table().ends_with("\nslow / fast: p99_us 4.00"));
        assert_eq!(json["rows"][0]["p50_ratio"], 0.25);
        assert_eq!(json["rows"][0]["bytes"], 7);
        assert!(
            report
                .to_table()
                .contains("fast    25.0    25.0      7  0.250 of slow")
        );
    }
}
