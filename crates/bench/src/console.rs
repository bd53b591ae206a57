//! Progress reports. Results are returned, for the binary to print.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
