//! `weftls openssl-config`: the configuration that loads the OpenSSL provider.

mod addition;
mod base;

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::console::{note, print};
use base::Base;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where libweftls_openssl.so is, on the machine that will use the configuration
    #[arg(long, value_name = "PATH")]
    module: PathBuf,
    /// Keep all that this file sets, such as /etc/ssl/openssl.cnf; otherwise its rules are lost
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Turn parts of the provider off
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    without: Vec<Part>,
    /// Make this many plain handshakes in each process before using Looma; 0 waits for one-time keys
    #[arg(long, value_name = "N", default_value_t = 3)]
    looma_after: u32,
    /// Promise that the machine is never copied while it runs, so that keys are prepared even where
    /// a restored snapshot would go unnoticed
    #[arg(long)]
    never_cloned: bool,
    /// Have the provider append a line to this file for each signature and key exchange
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    LoomaSigning,
    LoomaVerifying,
    RememberedChains,
    PreparedShares,
    Hqc,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let settings = self.settings()?;
        let base = self.base.as_deref().map(Base::read).transpose()?;
        let base = base.unwrap_or_default();
        let addition = addition::lines_to_add(&base, &settings);
        let addition =
            addition.with_context(|| self.base.unwrap_or_default().display().to_string())?;
        // An empty line ends the last line of the base, even one that asks to be continued.
        let gap = if base.text.is_empty() { "" } else { "\n\n" };
        let title = "# Loads the weftls provider. Set OPENSSL_CONF to the path of this file.";
        print([&base.text, gap.as_bytes(), title.as_bytes(), &addition].concat())
    }

    fn settings(&self) -> Result<String> {
        let (module, looma_after) = (quote(&self.module)?, self.looma_after);
        if !self.module.is_file() {
            note(format_args!(
                "weftls: warning: there is no module at {module} yet"
            ));
        }
        let switches = Part::value_variants().iter().filter_map(|part| {
            let name = part.to_possible_value()?.get_name().replace('-', "_");
            let state = if self.without.contains(part) {
                "off"
            } else {
                "on"
            };
            Some(format!("{name} = {state}\n"))
        });
        let switches: String = switches.collect();
        let never_cloned = if self.never_cloned { "on" } else { "off" };
        let log = match &self.log {
            Some(path) => format!("log = {}", quote(path)?),
            None => "# log = /tmp/weftls-openssl.log".into(),
        };
        Ok(format!(
            "\
module = {module}
activate = 1
# If the module is missing, programs run without it.
soft_load = 1
{switches}looma_after = {looma_after}
never_cloned = {never_cloned}
{log}
"
        ))
    }
}

/// A path as a value in OpenSSL's syntax. It is absolute, because each program has its own directory.
fn quote(path: &Path) -> Result<String> {
    let absolute = path::absolute(path).with_context(|| format!("cannot find {path:?}"))?;
    let text = (absolute.to_str()).with_context(|| format!("{path:?} is not valid UTF-8"))?;
    ensure!(
        !text.contains(char::is_control),
        "{path:?} has a control character"
    );
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"")
    ))
}
