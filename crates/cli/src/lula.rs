//! `weftls lula`: signing and verifying files, and looking after a key's cache.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Subcommand;
use serde_json::json;
use weftls_lula::{CacheStatus, Options, Set, SigningKey, VerifyingKey};
use weftls_pki::{Passphrase, file};

use self::files::Lock;
use self::signatures::{Sign, Verify};
use crate::console::{self, print};
use crate::tools::{self, Tool};

mod files;
mod progress;
mod signatures;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a key pair. LULA is not standardised
    Keygen(Tool<Keygen>),
    /// Copy a private key under a passphrase
    Encrypt(Tool<Encrypt>),
    /// Build a key's cache ahead of time; run it again to resume or repair
    Fill(Tool<Fill>),
    /// Sign files
    Sign(Tool<Sign>),
    /// Check the signatures of files
    Verify(Verify),
    /// Describe a key, and check its cache
    Status(Tool<Status>),
    /// Print a public key as PEM, as raw bytes or as C
    Pubkey(Tool<Pubkey>),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Keygen(args) => tools::run(args, Keygen::run),
            Command::Encrypt(args) => tools::run(args, Encrypt::run),
            Command::Fill(args) => tools::run(args, Fill::run),
            Command::Sign(args) => tools::run(args, Sign::run),
            Command::Verify(args) => args.run(),
            Command::Status(args) => tools::run(args, Status::run),
            Command::Pubkey(args) => tools::run(args, Pubkey::run),
        }
    }
}

#[derive(clap::Args)]
struct Keygen {
    /// The private key to write; it must not exist
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    lock: Lock,
    /// The public key to write; it must not exist
    #[arg(long = "pub", value_name = "FILE")]
    public: PathBuf,
    /// The parameter set: q40, or lula-i, which takes minutes
    #[arg(long, default_value_t)]
    set: Set,
    /// Grow the key from these 48 raw secret bytes instead of fresh ones
    #[arg(long, value_name = "FILE")]
    seed_file: Option<PathBuf>,
    /// Start a cache with what is computed anyway; for lula-i that is all of it
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    work: Work,
}

impl Keygen {
    fn run(self) -> anyhow::Result<()> {
        let written = [
            ("--key", Some(&*self.key)),
            ("--pub", Some(&self.public)),
            ("--cache", self.cache.as_deref()),
        ];
        files::check_distinct([self.lock.flag()], written)?;
        let passphrase = self.lock.passphrase()?;
        files::check_creatable(&self.key)?;
        files::check_creatable(&self.public)?;
        let options = self.work.options(self.cache.as_deref());
        let key = match &self.seed_file {
            None => SigningKey::generate(self.set, options)?,
            Some(path) => {
                let bytes = file::read(path)?;
                let seed = bytes.as_slice().try_into().map_err(|_| {
                    let (path, len) = (path.display(), bytes.len());
                    anyhow!("{path}: a seed is 48 raw bytes, but this file has {len}")
                })?;
                SigningKey::from_seed(self.set, seed, options)?
            }
        };
        match passphrase {
            Some(passphrase) => file::create_secret(&self.key, passphrase.encrypt_lula(&key)?),
            None => file::create_secret(&self.key, key.to_pem().as_bytes()),
        }?;
        file::create(&self.public, key.verifying_key().to_pem())?;
        warn_about_cache(&key);
        Ok(())
    }
}

#[derive(clap::Args)]
struct Encrypt {
    /// The private key, which is left as it is
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    lock: Lock,
    /// The file whose first line is the passphrase of the copy
    #[arg(long, value_name = "FILE")]
    new_passphrase_file: PathBuf,
    /// The copy to write; it must not exist
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Encrypt {
    fn run(self) -> anyhow::Result<()> {
        let key = self.lock.read_key(&self.key, Options::new())?;
        let passphrase = Passphrase::from_file(&self.new_passphrase_file)?;
        Ok(file::create_secret(
            &self.out,
            passphrase.encrypt_lula(&key)?,
        )?)
    }
}

#[derive(clap::Args)]
struct Fill {
    /// A private key from `lula keygen`, or a LULA key from `ca`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    lock: Lock,
    /// The cache to create or complete
    #[arg(long, value_name = "FILE")]
    cache: PathBuf,
    /// The size of a new q40 cache, 0 to 14: 4 (the default) takes 65 MiB, and each step up halves
    /// that but signs more slowly
    #[arg(long)]
    level: Option<u8>,
    /// Stop after building this many shards
    #[arg(long, value_name = "SHARDS")]
    limit: Option<usize>,
    #[command(flatten)]
    work: Work,
}

impl Fill {
    fn run(self) -> anyhow::Result<()> {
        let mut options = self.work.options(Some(&self.cache));
        if let Some(level) = self.level {
            options = options.cache_level(level);
        }
        let key = self.lock.read_any_key(&self.key, options)?;
        let built = key.fill_at_most(self.limit.unwrap_or(usize::MAX))?;
        let CacheStatus { ready, shards, .. } = key.cache_status()?;
        print(format!(
            "built {built}; {ready} of {shards} shards are ready\n"
        ))
    }
}

#[derive(clap::Args)]
struct Status {
    /// A private key from `lula keygen`, or a LULA key from `ca`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    lock: Lock,
    /// A cache to check; it is not changed
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    fn run(self) -> anyhow::Result<()> {
        let key = self
            .lock
            .read_any_key(&self.key, Work::default().options(self.cache.as_deref()))?;
        let cache = self.cache.map(|_| key.cache_status()).transpose()?;
        let public = key.verifying_key();
        let (set, public) = (public.set(), hex::encode(public.to_bytes()));
        if self.json {
            let cache = cache.map(|cache| {
                json!({
                    "level": cache.level,
                    "full_bytes": cache.full_len,
                    "index_ready": cache.index_ready,
                    "shards": cache.shards,
                    "ready": cache.ready,
                    "damaged": cache.damaged,
                })
            });
            let status = json!({ "set": set.to_string(), "public_key": public, "cache": cache });
            return print(format!("{status}\n"));
        }
        let mut text = format!("set         {set}\npublic key  {public}\n");
        if let Some(cache) = cache {
            let CacheStatus {
                level,
                shards,
                ready,
                damaged,
                ..
            } = cache;
            let mebibytes = cache.full_len as f64 / f64::from(1 << 20);
            let index = match cache.index_ready {
                true => "ready",
                false => "missing or damaged",
            };
            text += &format!(
                "cache       level {level}, {mebibytes:.1} MiB when full\n\
                 index       {index}\n\
                 shards      {ready} of {shards} ready, {damaged} damaged\n"
            );
        }
        print(text)
    }
}

#[derive(clap::Args)]
struct Pubkey {
    /// The private key
    #[arg(long, value_name = "FILE", required_unless_present = "public")]
    key: Option<PathBuf>,
    #[command(flatten)]
    lock: Lock,
    /// A public key file, in place of the private key
    #[arg(long = "pub", value_name = "FILE", conflicts_with = "key")]
    public: Option<PathBuf>,
    /// Print the 32 raw bytes
    #[arg(long)]
    raw: bool,
    /// Print a C definition for the device verifier, lula_verify.h
    #[arg(long, conflicts_with = "raw")]
    c: bool,
}

impl Pubkey {
    fn run(self) -> anyhow::Result<()> {
        let public = match (&self.key, &self.public) {
            (Some(key), _) => self.lock.read_key(key, Options::new())?.verifying_key(),
            (_, Some(path)) => VerifyingKey::from_pem(file::read(path)?)
                .with_context(|| path.display().to_string())?,
            _ => unreachable!("clap requires one of them"),
        };
        match (self.raw, self.c) {
            (true, _) => files::write(Path::new("-"), &public.to_bytes()),
            (_, true) => print(c_definition(&public)),
            _ => print(public.to_pem()),
        }
    }
}

fn c_definition(key: &VerifyingKey) -> String {
    let set = match key.set() {
        Set::LulaI => "LULA_I",
        _ => "LULA_Q40",
    };
    let mut text = format!("static const struct lula_key lula_public_key = {{{set}, {{\n");
    for row in key.to_bytes().chunks(8) {
        let row = row
            .iter()
            .map(|byte| format!(" {byte:#04x},"))
            .collect::<String>();
        text += &format!("   {row}\n");
    }
    text + "}};\n"
}

/// How to compute.
#[derive(clap::Args, Default)]
struct Work {
    /// Compute everything twice and compare, against hardware faults
    #[arg(long)]
    compute_twice: bool,
    /// Threads that build the index, fill the cache and sign files [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Work {
    fn options(&self, cache: Option<&Path>) -> Options {
        let options = Options::new()
            .compute_twice(self.compute_twice)
            .threads(threads_or_cores(self.threads))
            .progress(progress::reporter());
        match cache {
            Some(path) => options.cache_file(path),
            None => options,
        }
    }
}

fn threads_or_cores(threads: Option<NonZeroUsize>) -> NonZeroUsize {
    threads.unwrap_or_else(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN))
}

fn warn_about_cache(key: &SigningKey) {
    if let Some(error) = key.cache_error() {
        console::note(format!("weftls: warning: {error}"));
    }
}
