//! Stands in for a command whose feature is off, so that it says so whatever its arguments are.

use std::env;
use std::ffi::OsString;

use anyhow::{Error, Result, anyhow};

#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    override_help = "This command was left out of this build."
)]
pub(crate) struct Args {
    #[arg(allow_hyphen_values = true, hide = true)]
    _ignored: Vec<OsString>,
}

impl Args {
    #[allow(dead_code, reason = "`tools` may be the only feature that is off")]
    pub(crate) fn run<T>(self) -> Result<T> {
        // No flag can come before the command, and each feature has the name of its command.
        let command = env::args_os().nth(1).unwrap_or_default();
        let command = command.to_string_lossy();
        Err(error(&command, &command))
    }
}

pub(crate) fn error(command: &str, feature: &str) -> Error {
    anyhow!(
        "the command `{command}` was left out of this build: build it with `--features {feature}`"
    )
}
