//! `weftls lula`: signing and verifying files, and looking after a key's cache.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use weftls_lula::{CacheStatus, Error, Options, Set, SigningKey, VerifyingKey};
use weftls_pki::file;

use self::files::Input;
use crate::console::{self, print};
use crate::values::usage;

mod files;
mod progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a key pair. LULA is not standardised
    Keygen(Keygen),
    /// Build a key's cache ahead of time; run it again to resume or repair
    Fill(Fill),
    /// Sign a file
    Sign(Sign),
    /// Check a file's signature
    Verify(Verify),
    /// Describe a key, and check its cache
    Status(Status),
    /// Print a public key as PEM, as raw bytes or as C
    Pubkey(Pubkey),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Keygen(args) => args.run(),
            Command::Fill(args) => args.run(),
            Command::Sign(args) => args.run(),
            Command::Verify(args) => args.run(),
            Command::Status(args) => args.run(),
            Command::Pubkey(args) => args.run(),
        }
    }
}

#[derive(clap::Args)]
struct Keygen {
    /// The private key to write; it must not exist
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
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
        files::check_distinct(&[
            ("--key", Some(&self.key)),
            ("--pub", Some(&self.public)),
            ("--cache", self.cache.as_deref()),
        ])?;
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
        file::create_secret(&self.key, key.to_pem().as_bytes())?;
        file::create(&self.public, key.verifying_key().to_pem())?;
        warn_about_cache(&key);
        Ok(())
    }
}

#[derive(clap::Args)]
struct Fill {
    /// A private key from `lula keygen`, or a LULA key from `ca`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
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
        let key = files::read_any_key(&self.key, options)?;
        let built = key.fill_at_most(self.limit.unwrap_or(usize::MAX))?;
        let CacheStatus { ready, shards, .. } = key.cache_status()?;
        print(format!(
            "built {built}; {ready} of {shards} shards are ready\n"
        ))
    }
}

#[derive(clap::Args)]
struct Sign {
    /// The private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The key's cache, which is created, extended and repaired as needed
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    message: Message,
    /// Where to write the raw signature; - is standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    work: Work,
}

impl Sign {
    fn run(self) -> anyhow::Result<()> {
        let written = [
            ("--out", files::named(&self.out)),
            ("--cache", self.cache.as_deref()),
        ];
        for read in [("--key", &self.key), ("--in", &self.message.input)] {
            files::check_distinct(&[(read.0, files::named(read.1)), written[0], written[1]])?;
        }
        let key = files::read_key(&self.key, self.work.options(self.cache.as_deref()))?;
        let context = self.message.context.as_bytes();
        let signature = match self.message.read(key.verifying_key().set())? {
            Input::Whole(message) => key.sign_with_context(&message, context),
            Input::Sha256(digest) => key.sign_prehashed(&digest, context),
        }?;
        warn_about_cache(&key);
        files::write(&self.out, signature.as_ref())
    }
}

#[derive(clap::Args)]
struct Verify {
    /// The public key: a file from `keygen`, or 32 raw bytes with --set
    #[arg(long = "pub", value_name = "FILE")]
    public: PathBuf,
    /// The parameter set of a raw public key: q40 or lula-i
    #[arg(long)]
    set: Option<Set>,
    #[command(flatten)]
    message: Message,
    /// The raw signature
    #[arg(long, value_name = "FILE")]
    sig: PathBuf,
}

impl Verify {
    fn run(self) -> anyhow::Result<()> {
        let key = self.read_key()?;
        let signature = file::read(&self.sig)?;
        let context = self.message.context.as_bytes();
        match self.message.read(key.set())? {
            Input::Whole(message) => key.verify_with_context(&message, context, &signature),
            Input::Sha256(digest) => key.verify_prehashed(&digest, context, &signature),
        }
        .map_err(|error| match error {
            Error::InvalidSignature => anyhow!("{error} (--prehash must be as when signing)"),
            _ => error.into(),
        })
        .with_context(|| self.sig.display().to_string())?;
        console::confirm("the signature is valid");
        Ok(())
    }

    fn read_key(&self) -> anyhow::Result<VerifyingKey> {
        let (bytes, path) = (file::read(&self.public)?, self.public.display());
        if bytes.len() == VerifyingKey::LEN {
            let Some(set) = self.set else {
                bail!(usage(format!("{path} is a raw key, so --set is needed")));
            };
            return Ok(VerifyingKey::from_bytes(set, &bytes)?);
        }
        let key = VerifyingKey::from_pem(&bytes).with_context(|| path.to_string())?;
        let (found, asked) = (key.set(), self.set.unwrap_or(key.set()));
        ensure!(found == asked, "{path}: the set is {found}, not {asked}");
        Ok(key)
    }
}

#[derive(clap::Args)]
struct Status {
    /// A private key from `lula keygen`, or a LULA key from `ca`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// A cache to check; it is not changed
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    fn run(self) -> anyhow::Result<()> {
        let key = files::read_any_key(&self.key, Work::default().options(self.cache.as_deref()))?;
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
            (Some(key), _) => files::read_key(key, Options::new())?.verifying_key(),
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
        let row = String::from_iter(row.iter().map(|byte| format!(" {byte:#04x},")));
        text += &format!("   {row}\n");
    }
    text + "}};\n"
}

/// What is signed.
#[derive(clap::Args)]
struct Message {
    /// The file; - is standard input
    #[arg(long = "in", value_name = "FILE")]
    input: PathBuf,
    /// Up to 255 bytes that say what the signature is for; signer and verifier must agree
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    #[arg(value_parser = context)]
    context: String,
    /// Sign the file's SHA-256, for any size in constant memory; signer and verifier must agree
    #[arg(long)]
    prehash: bool,
}

impl Message {
    fn read(&self, set: Set) -> anyhow::Result<Input> {
        if set == Set::LulaI && (self.prehash || !self.context.is_empty()) {
            bail!(Error::BareMessagesOnly(set));
        }
        files::read_input(&self.input, self.prehash)
    }
}

fn context(text: &str) -> Result<String, Error> {
    u8::try_from(text.len()).map_err(|_| Error::ContextTooLong(text.len()))?;
    Ok(text.to_owned())
}

/// How to compute.
#[derive(clap::Args, Default)]
struct Work {
    /// Compute everything twice and compare, against hardware faults
    #[arg(long)]
    compute_twice: bool,
    /// Threads that build the index and fill the cache [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Work {
    fn options(&self, cache: Option<&Path>) -> Options {
        let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let options = Options::new()
            .compute_twice(self.compute_twice)
            .threads(self.threads.unwrap_or_else(cores))
            .progress(progress::reporter());
        match cache {
            Some(path) => options.cache_file(path),
            None => options,
        }
    }
}

fn warn_about_cache(key: &SigningKey) {
    if let Some(error) = key.cache_error() {
        console::note(format!("weftls: warning: {error}"));
    }
}
