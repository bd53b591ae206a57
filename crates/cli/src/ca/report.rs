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
    let rows = Vec::from_iter(rows.map(|row| format!("\n  {row}")));
    weftls_pki::escape_json(&format!("[{}\n]\n", rows.join(",")))
}
