//! `weftls openssl-config`: the configuration that loads the OpenSSL provider.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::console::{note, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where libweftls_openssl.so is, on the machine that will use the configuration
    #[arg(long, value_name = "PATH")]
    module: PathBuf,
    /// Turn parts of the provider off
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    without: Vec<Part>,
    /// Sign plainly this often in each process before making one-time keys; 0 waits for them
    #[arg(long, value_name = "N", default_value_t = 3)]
    looma_after: u32,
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
        let (module, looma_after) = (quote(&self.module)?, self.looma_after);
        if !self.module.is_file() {
            note(format_args!(
                "weftls: warning: there is no module at {module} yet"
            ));
        }
        let switches = String::from_iter(Part::value_variants().iter().filter_map(|part| {
            let name = part.to_possible_value()?.get_name().replace('-', "_");
            let state = if self.without.contains(part) {
                "off"
            } else {
                "on"
            };
            Some(format!("{name} = {state}\n"))
        }));
        let log = match &self.log {
            Some(path) => format!("log = {}", quote(path)?),
            None => "# log = /tmp/weftls-openssl.log".into(),
        };
        // The sections are named as in OpenSSL's own file, so that this can be appended to that.
        print(format!(
            "\
# Loads the weftls provider. Set OPENSSL_CONF to the path of this file.
[default]
openssl_conf = openssl_init
nodejs_conf = openssl_init

[openssl_init]
providers = provider_sect
alg_section = evp_properties

[evp_properties]
default_properties = \"?weftls.prefer=yes,?weftls.insist=yes,?weftls.shadow!=yes\"

[provider_sect]
default = default_sect
weftls = weftls_sect

[default_sect]
activate = 1

[weftls_sect]
module = {module}
activate = 1
# If the module is missing, programs run without it.
soft_load = 1
{switches}looma_after = {looma_after}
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
