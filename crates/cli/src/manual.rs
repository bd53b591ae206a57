//! `weftls completions` and `weftls man`: help for shells and readers, made from the arguments.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;

use crate::console::print;

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub(crate) fn run(self, mut command: Command) -> Result<()> {
        // The generator panics on a failed write, so it does not get standard output itself.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "weftls", &mut script);
        print(script)
    }
}

#[derive(clap::Args)]
pub(crate) struct ManArgs {
    /// Write a page for every command into this directory, instead of printing weftls(1)
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl ManArgs {
    pub(crate) fn run(self, command: Command) -> Result<()> {
        let Some(directory) = self.out else {
            let mut page = Vec::new();
            clap_mangen::Man::new(command).render(&mut page)?;
            return print(page);
        };
        std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(command, &directory))
            .with_context(|| format!("cannot write to {}", directory.display()))
    }
}
