//! `weftls inspect`.

use std::fmt::Write;
use std::path::PathBuf;

use serde_json::{Map, Value};
use weftls_pki::{Description, file};

use crate::console::{print, print_json};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// PEM or DER. No secret is printed
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print an array with an object for each item
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let mut items = Vec::new();
        for path in &self.files {
            let name = path.display().to_string();
            let described = weftls_pki::describe(&name, &file::read(path)?)?;
            items.extend(described.into_iter().map(|item| (name.clone(), item)));
        }
        if self.json {
            let objects: Value = items.iter().map(|(name, item)| json(name, item)).collect();
            return print_json(format_args!("{objects:#}"));
        }
        let mut report = String::new();
        for (name, item) in &items {
            writeln!(report, "{name}: {}", item.kind())?;
            let listed = item.lists().flat_map(|(field, values)| {
                values.iter().map(move |value| (field, value.as_str()))
            });
            for (field, value) in item.fields().chain(listed) {
                writeln!(report, "  {:13} {value}", field.replace('_', " "))?;
            }
        }
        print(report)
    }
}

fn json(name: &str, item: &Description) -> Value {
    let single = [("file", name), ("kind", item.kind())]
        .into_iter()
        .chain(item.fields());
    let mut object: Map<String, Value> = single
        .map(|(field, value)| (field.into(), value.into()))
        .collect();
    object.extend(
        item.lists()
            .map(|(field, values)| (field.into(), values.into())),
    );
    object.into()
}
