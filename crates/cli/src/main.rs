//! The `weftls` binary: arguments and output.

#![forbid(unsafe_code)]
// These panic on a closed stream, and hang on a blocked one. Use `console`.
#![warn(clippy::print_stdout, clippy::print_stderr)]

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
#[cfg(feature = "bench")]
use weftls_bench as bench;
#[cfg(feature = "demo")]
use weftls_bench::demo;

#[cfg(not(feature = "bench"))]
use self::left_out as bench;
#[cfg(not(feature = "ca"))]
use self::left_out as ca;
#[cfg(not(feature = "demo"))]
use self::left_out as demo;
#[cfg(not(feature = "keydist"))]
use self::left_out as keydist;
use self::tools::Tool;

#[cfg(feature = "ca")]
mod ca;
mod console;
mod enroll;
mod inspect;
mod kem;
#[cfg(feature = "keydist")]
mod keydist;
#[cfg(not(all(
    feature = "bench",
    feature = "ca",
    feature = "demo",
    feature = "keydist",
    feature = "tools"
)))]
mod left_out;
mod logging;
mod lula;
mod manual;
mod openssl_config;
mod passwords;
mod probe;
mod proxy;
mod tools;
mod trust;
mod values;
mod verify;
mod wording;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Post-quantum mutual TLS: a proxy, a CA, a key service and a file signer
#[derive(Parser)]
#[command(name = "weftls", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Building the arguments of every command would take a third of a short run.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Send requests through five services on loopback and compare handshakes
    #[command(hide = cfg!(not(feature = "demo")))]
    Demo(demo::Args),
    /// Run a certificate authority
    #[command(hide = cfg!(not(feature = "ca")))]
    Ca(ca::Args),
    /// Get a certificate from `weftls ca serve`, and renew it, for any other program
    Enroll(enroll::Args),
    /// Accept TLS and forward plaintext to a service
    Server(proxy::ServerArgs),
    /// Accept plaintext and forward it over TLS
    Client(proxy::ClientArgs),
    /// Run many server and client routes from one file
    Run(proxy::RunArgs),
    /// Connect once and report what was negotiated
    Probe(probe::Args),
    /// Distribute Looma batch records across a fleet
    #[command(hide = cfg!(not(feature = "keydist")))]
    Keydist(keydist::Args),
    /// Describe a key, certificate, chain, request or revocation list
    #[command(hide = cfg!(not(feature = "tools")))]
    Inspect(Tool<inspect::Args>),
    /// Check a certificate chain and say why it fails
    #[command(hide = cfg!(not(feature = "tools")))]
    Verify(Tool<verify::Args>),
    /// Encapsulate and decapsulate secrets with HQC
    #[command(hide = cfg!(not(feature = "tools")))]
    Kem(Tool<kem::Args>),
    /// Sign and verify files with LULA
    Lula(lula::Args),
    /// Print an openssl.cnf that loads the OpenSSL provider
    #[command(hide = cfg!(not(feature = "tools")))]
    OpensslConfig(Tool<openssl_config::Args>),
    /// Measure this build on this machine
    #[command(hide = cfg!(not(feature = "bench")))]
    Bench(bench::Args),
    /// Print a completion script for a shell
    #[command(hide = cfg!(not(feature = "tools")))]
    Completions(Tool<manual::CompletionsArgs>),
    /// Print or write the manual pages
    #[command(hide = cfg!(not(feature = "tools")))]
    Man(Tool<manual::ManArgs>),
}

fn main() -> ExitCode {
    let Err(error) = run() else {
        return ExitCode::SUCCESS;
    };
    match error.downcast::<clap::Error>() {
        // Help and the version, which clap also reports this way.
        Ok(text) if !text.use_stderr() => {
            let _ = text.print();
            ExitCode::SUCCESS
        }
        Ok(usage) => {
            console::unless_stalled(move || usage.print());
            ExitCode::from(2)
        }
        Err(error) => {
            console::note(passwords::hide(&format!("weftls: {error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args_os().collect();
    passwords::refuse_misplaced(&arguments)?;
    let parsed = Cli::try_parse_from(arguments).map_err(passwords::hide_pieces)?;
    match parsed.command {
        Command::Demo(args) => args.run().and_then(|report: String| console::print(report)),
        Command::Ca(args) => args.run(),
        Command::Enroll(args) => args.run(),
        Command::Server(args) => args.run(),
        Command::Client(args) => args.run(),
        Command::Run(args) => args.run(),
        Command::Probe(args) => args.run(),
        Command::Keydist(args) => args.run(),
        Command::Inspect(args) => tools::run(args, inspect::Args::run),
        Command::Verify(args) => tools::run(args, verify::Args::run),
        Command::Kem(args) => tools::run(args, kem::Args::run),
        Command::Lula(args) => args.run(),
        Command::OpensslConfig(args) => tools::run(args, openssl_config::Args::run),
        Command::Bench(args) => args.run().and_then(|report: String| console::print(report)),
        Command::Completions(args) => tools::run(args, |args| args.run(Cli::command())),
        Command::Man(args) => tools::run(args, |args| args.run(Cli::command())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arguments are added late, so a doc comment on their struct replaces the command's own.
    #[test]
    fn each_command_describes_itself_as_its_parent_lists_it() {
        let mut commands = vec![Cli::command()];
        while let Some(listed) = commands.pop() {
            let mut built = listed.clone();
            built.build();
            assert_eq!(built.get_about(), listed.get_about());
            commands.extend(listed.get_subcommands().cloned());
        }
    }
}
