//! Words that several commands print.

use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::UnixTime;
use weftls_pki::Certificate;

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
