//! `weftls bench` and `weftls demo`. This crate is internal to the binary, and some benchmarks run
//! the binary's other commands. The measurements that need outside programs are its examples.

#![forbid(unsafe_code)]

use clap::Subcommand;

use crate::console::note;

mod background;
mod console;
pub mod demo;
mod fleet;
mod handshake;
mod instructions;
mod kem;
mod link;
mod load;
mod lula;
mod report;
mod signature;
mod stock;

/// Measure this build on this machine
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Mutual handshakes in memory, client and server together
    Handshake(handshake::Args),
    /// Looma and ML-DSA signatures, and the hash kernels
    Signature(signature::Args),
    /// Throughput and latency over TCP as the offered rate rises
    Load(load::Args),
    /// HQC and ML-KEM, alone and in a handshake
    Kem(kem::Args),
    /// Handshakes through a relay that delays and paces
    Link(link::Args),
    /// LULA signing and verification
    Lula(lula::Args),
    /// Renewals a second at `ca serve`, with few records and with many
    Renewal(fleet::Args),
    /// A CA's memory and delay with many hosts waiting for revocations, and an idle host's bytes
    Waiting(fleet::waiting::Args),
    /// A week of a fleet in a minute, with rotations, a crash and a revocation
    Week(fleet::week::Args),
    /// Instruction counts, which show a regression on a noisy machine; needs Valgrind
    Instructions(instructions::Args),
}

impl Args {
    /// Runs the benchmark, and returns its report.
    pub fn run(self) -> anyhow::Result<String> {
        if cfg!(debug_assertions) {
            note("this is a debug build: add --release for figures worth comparing");
        }
        // Every key here is thrown away, so a copy could do no harm.
        weftls::clones::declare_never_cloned();
        let report = match self.benchmark {
            Benchmark::Handshake(args) => args.run(),
            Benchmark::Signature(args) => args.run(),
            Benchmark::Load(args) => args.run(),
            Benchmark::Kem(args) => args.run(),
            Benchmark::Link(args) => args.run(),
            Benchmark::Lula(args) => args.run(),
            Benchmark::Renewal(args) => args.run(),
            Benchmark::Waiting(args) => args.run(),
            Benchmark::Week(args) => args.run(),
            Benchmark::Instructions(args) => args.run(),
        }?;
        let text = match self.json {
            true => report.to_json(),
            false => report.to_table(),
        };
        Ok(text + "\n")
    }
}
