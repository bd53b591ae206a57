//! What several `ca` commands print.

use std::path::Path;

pub(super) fn wrote(directory: &Path, files: &[&str]) -> String {
    let paths: Vec<String> = files
        .iter()
        .map(|file| directory.join(file).display().to_string())
        .collect();
    format!("wrote {}\n", paths.join(", "))
}

/// An array with one object on each line.
pub(super) fn json_array(rows: impl Iterator<Item = impl std::fmt::Display>) -> String {
    let mut text = String::from("[");
    for (place, row) in rows.enumerate() {
        text += if place == 0 { "\n  " } else { ",\n  " };
        text += &weftls_pki::escape_json(&row.to_string());
    }
    text + "\n]\n"
}
