//! Words that several commands print.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::UnixTime;
use weftls_pki::Certificate;

pub(super) fn wrote(directory: &Path, files: &[&str]) -> String {
    let paths: Vec<String> = files
        .iter()
        .map(|file| directory.join(file).display().to_string())
        .collect();
    format!("wrote {}\n", paths.join(", "))
}

/// A certificate's alternative names, safe to print.
pub(crate) fn names(certificate: &Certificate) -> String {
    let escape = |name: &String| weftls_pki::escape(name);
    let names: Vec<String> = (certificate.dns_names().iter().map(escape))
        .chain(certificate.ip_addresses().iter().map(ToString::to_string))
        .chain(certificate.uris().iter().map(escape))
        .collect();
    names.join(", ")
}

pub(crate) fn rfc3339(time: UnixTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}

pub(crate) fn note(text: &str) {
    crate::console::note(format_args!("weftls: note: {text}"));
}

/// An array with one object on each line.
pub(super) fn json_array(rows: impl Iterator<Item = impl std::fmt::Display>) -> String {
    let rows = Vec::from_iter(rows.map(|row| format!("\n  {row}")));
    weftls_pki::escape_json(&format!("[{}\n]\n", rows.join(",")))
}
