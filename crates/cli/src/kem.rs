//! `weftls kem`: HQC on files of raw bytes.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Subcommand, ValueEnum};
use weftls_hqc::{DecapsulationKey, EncapsulationKey, Level, Params, Revision, SharedSecret};
use weftls_pki::file;
use zeroize::Zeroizing;

use crate::values::usage;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a key pair. HQC's standard is not published yet
    Keygen(Keygen),
    /// Make a secret for a public key: write its ciphertext, and print it in hex
    Encaps(Encaps),
    /// Print the secret in a ciphertext. A damaged one gives another secret, not an error
    Decaps(Decaps),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Keygen(args) => args.run(),
            Command::Encaps(args) => args.run(),
            Command::Decaps(args) => args.run(),
        }
    }
}

#[derive(clap::Args)]
struct Keygen {
    #[command(flatten)]
    scheme: Scheme,
    /// The private key to write; it must not exist
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The public key to write; it must not exist
    #[arg(long = "pub", value_name = "FILE")]
    public: PathBuf,
}

impl Keygen {
    fn run(self) -> anyhow::Result<()> {
        if self.key == self.public {
            return Err(usage("--key and --pub are the same file"));
        }
        let (seed, public) = DecapsulationKey::generate_encoded(self.scheme.params())?;
        file::create_secret(&self.key, &seed[..])?;
        file::create(&self.public, public).inspect_err(|_| {
            // Half a pair is of no use, and would be in the way of the next attempt.
            let _ = std::fs::remove_file(&self.key);
        })?;
        Ok(())
    }
}

#[derive(clap::Args)]
struct Encaps {
    #[command(flatten)]
    scheme: Scheme,
    /// The recipient's public key
    #[arg(long = "pub", value_name = "FILE")]
    public: PathBuf,
    /// The ciphertext to write; it must not exist
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Encaps {
    fn run(self) -> anyhow::Result<()> {
        let bytes = file::read(&self.public)?;
        let key = EncapsulationKey::from_bytes(self.scheme.params(), &bytes)
            .with_context(|| self.scheme.misfit(&self.public))?;
        let (ciphertext, secret) = key.encapsulate()?;
        file::create(&self.out, ciphertext)?;
        print(&secret)
    }
}

#[derive(clap::Args)]
struct Decaps {
    #[command(flatten)]
    scheme: Scheme,
    /// The private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The ciphertext
    #[arg(long = "in", value_name = "FILE")]
    input: PathBuf,
}

impl Decaps {
    fn run(self) -> anyhow::Result<()> {
        let key = parse_private_key(self.scheme.params(), &file::read(&self.key)?)
            .with_context(|| self.scheme.misfit(&self.key))?;
        let secret = key
            .decapsulate(&file::read(&self.input)?)
            .with_context(|| self.scheme.misfit(&self.input))?;
        print(&secret)
    }
}

#[derive(clap::Args)]
struct Scheme {
    /// The security level. The files do not record it
    #[arg(long, ignore_case = true)]
    algorithm: AlgorithmName,
    /// The revision of HQC. The files do not record it, and a mismatch gives another secret
    #[arg(long, default_value = "5.1")]
    revision: RevisionName,
}

#[derive(Clone, Copy, ValueEnum)]
enum AlgorithmName {
    #[value(name = "hqc-1")]
    Hqc1,
    #[value(name = "hqc-3")]
    Hqc3,
    #[value(name = "hqc-5")]
    Hqc5,
}

#[derive(Clone, Copy, ValueEnum)]
enum RevisionName {
    #[value(name = "5.1")]
    V5_1,
    #[value(name = "2026-02")]
    V2026_02,
}

impl Scheme {
    fn params(&self) -> Params {
        let level = match self.algorithm {
            AlgorithmName::Hqc1 => Level::Hqc1,
            AlgorithmName::Hqc3 => Level::Hqc3,
            AlgorithmName::Hqc5 => Level::Hqc5,
        };
        let revision = match self.revision {
            RevisionName::V5_1 => Revision::V5_1,
            RevisionName::V2026_02 => Revision::V2026_02,
        };
        Params::new(level, revision)
    }

    fn misfit(&self, path: &Path) -> String {
        let params = self.params();
        format!(
            "cannot use {} with {}, revision {}",
            path.display(),
            params.level(),
            params.revision()
        )
    }
}

/// Takes a seed, or the long key of liboqs: the public key, `seed_dk`, `sigma` and the seed.
fn parse_private_key(params: Params, bytes: &[u8]) -> anyhow::Result<DecapsulationKey> {
    let long = params.revision() == Revision::V2026_02 && [2321, 4602, 7333].contains(&bytes.len());
    let Some((front, seed)) = bytes
        .split_last_chunk()
        .filter(|(front, _)| front.is_empty() || long)
    else {
        bail!(
            "a private key is 32 raw bytes, but this file has {}",
            bytes.len()
        );
    };
    let key = DecapsulationKey::from_seed(params, seed);
    ensure!(
        !long || front.starts_with(key.encapsulation_key().as_bytes()),
        "the public key in this file does not come from its seed"
    );
    Ok(key)
}

fn print(secret: &SharedSecret) -> anyhow::Result<()> {
    // The hex digits are computed, because looking them up would make an address depend on the secret.
    let digit = |nibble: u8| nibble + b'0' + (39 & ((9 - nibble as i8) >> 7) as u8);
    let mut line = Zeroizing::new([b'\n'; 65]);
    for (pair, byte) in line.as_chunks_mut().0.iter_mut().zip(secret.as_bytes()) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
    crate::console::print(line.as_slice())
}
