//! The commands that a gateway can do without, which come with the feature `tools`.
//!
//! Without the feature they are still compiled, but nothing calls them, so the linker drops them.

use anyhow::Result;

#[cfg(feature = "tools")]
pub(crate) type Tool<Args> = Args;

#[cfg(feature = "tools")]
pub(crate) fn run<Args>(args: Args, command: impl FnOnce(Args) -> Result<()>) -> Result<()> {
    command(args)
}

#[cfg(not(feature = "tools"))]
#[derive(clap::Args)]
#[group(skip)]
#[command(hide = true)]
pub(crate) struct Tool<Args> {
    #[command(flatten)]
    _ignored: crate::left_out::Args,
    #[arg(skip)]
    _args: std::marker::PhantomData<Args>,
}

#[cfg(not(feature = "tools"))]
pub(crate) fn run<Args>(_: Tool<Args>, _: impl FnOnce(Args) -> Result<()>) -> Result<()> {
    let words = std::env::args_os().skip(1);
    let words: Vec<_> = words.map(|word| word.display().to_string()).collect();
    // No flag can come before a command, and only `lula` is left out in part.
    let command = words[..if words[0] == "lula" { 2 } else { 1 }].join(" ");
    Err(crate::left_out::error(&command, "tools"))
}
