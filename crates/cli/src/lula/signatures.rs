//! `weftls lula sign` and `verify`, for one file or for many at once.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use anyhow::{Context, anyhow, bail, ensure};
use weftls_lula::{Error, Set, VerifyingKey};
use weftls_pki::file;

use super::files::{self, Input, Lock};
use super::{Work, threads_or_cores, warn_about_cache};
use crate::console;
use crate::values::usage;

#[derive(clap::Args)]
pub(super) struct Sign {
    /// The private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    lock: Lock,
    /// The key's cache, which is created, extended and repaired as needed
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    messages: Messages,
    /// Where to write one file's raw signature; - is standard output [default: FILE.sig]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    work: Work,
}

impl Sign {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let jobs = self.messages.jobs("--out", self.out.as_deref())?;
        let read = jobs.iter().map(|job| ("--in", files::named(job.input)));
        let read = read.chain([("--key", Some(&*self.key)), self.lock.flag()]);
        let signature = self.out.as_ref().map_or("a signature", |_| "--out");
        let written = jobs
            .iter()
            .map(|job| (signature, files::named(&job.signature)));
        files::check_distinct(read, written.chain([("--cache", self.cache.as_deref())]))?;

        let options = self.work.options(self.cache.as_deref());
        let key = self.lock.read_key(&self.key, options)?;
        self.messages.check_suits(key.verifying_key().set())?;
        if jobs.len() > 1 {
            // A damaged key is then reported once.
            key.prepare()?;
        }
        let context = self.messages.context.as_bytes();
        let one_large_file = Mutex::new(());
        let outcome = for_each(&jobs, self.work.threads, |job| {
            let signature = if self.messages.prehash {
                key.sign_prehashed(&Input::open(job.input)?.sha256()?, context)
            } else {
                let is_small = |found: fs::Metadata| found.is_file() && found.len() <= LARGE;
                let is_light = fs::metadata(job.input).is_ok_and(is_small);
                let _turn = (!is_light).then(|| weftls_os::sync::lock(&one_large_file));
                key.sign_with_context(&Input::open(job.input)?.whole()?, context)
            };
            files::write(&job.signature, signature?.as_ref())
        });
        warn_about_cache(&key);
        outcome
    }
}

#[derive(clap::Args)]
pub(super) struct Verify {
    /// The public key: a file from `keygen`, or 32 raw bytes with --set
    #[arg(long = "pub", value_name = "FILE")]
    public: PathBuf,
    /// The parameter set of a raw public key: q40 or lula-i
    #[arg(long)]
    set: Option<Set>,
    #[command(flatten)]
    messages: Messages,
    /// One file's raw signature [default: FILE.sig]
    #[arg(long, value_name = "FILE")]
    sig: Option<PathBuf>,
    /// How many files to check at once [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Verify {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let jobs = self.messages.jobs("--sig", self.sig.as_deref())?;
        let key = self.read_key()?;
        self.messages.check_suits(key.set())?;
        let context = self.messages.context.as_bytes();
        for_each(&jobs, self.threads, |job| {
            let (input, signature) = (Input::open(job.input)?, file::read(&job.signature)?);
            let explain = |error| {
                let error = match error {
                    Error::InvalidSignature => {
                        anyhow!("{error} (--prehash must be as when signing)")
                    }
                    _ => error.into(),
                };
                error.context(job.signature.display().to_string())
            };
            if self.messages.prehash {
                return (key.verify_prehashed(&input.sha256()?, context, &signature))
                    .map_err(explain);
            }
            let mut verification = key.verification(context, &signature).map_err(explain)?;
            input.for_each_piece(|piece| verification.update(piece))?;
            verification.finish().map_err(explain)
        })?;
        console::confirm(match jobs.len() {
            1 => "the signature is valid",
            _ => "every signature is valid",
        });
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

/// What is signed.
#[derive(clap::Args)]
struct Messages {
    /// The files; - is standard input
    #[arg(long = "in", value_name = "FILE", num_args = 1.., required = true)]
    inputs: Vec<PathBuf>,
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

struct Job<'a> {
    input: &'a Path,
    signature: PathBuf,
}

impl Messages {
    /// Pairs each file with the place of its signature, which `flag` may have named.
    fn jobs(&self, flag: &str, named: Option<&Path>) -> anyhow::Result<Vec<Job<'_>>> {
        let jobs = self.inputs.iter().map(|input| {
            let signature = match (named, files::named(input)) {
                (Some(signature), _) if self.inputs.len() == 1 => signature.into(),
                (Some(_), _) => bail!(usage(format!(
                    "{flag} is for one file; with several, each has its signature in FILE.sig"
                ))),
                (None, None) => bail!(usage(format!("standard input needs {flag}"))),
                (None, Some(path)) => {
                    let mut name = path.as_os_str().to_owned();
                    name.push(".sig");
                    name.into()
                }
            };
            Ok(Job { input, signature })
        });
        jobs.collect()
    }

    fn check_suits(&self, set: Set) -> Result<(), Error> {
        match set == Set::LulaI && (self.prehash || !self.context.is_empty()) {
            true => Err(Error::BareMessagesOnly(set)),
            false => Ok(()),
        }
    }
}

/// Does `run` for each file. A failure is reported, and stops no other file.
fn for_each(
    jobs: &[Job<'_>],
    threads: Option<NonZeroUsize>,
    run: impl Fn(&Job<'_>) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    if let [only] = jobs {
        return run(only);
    }
    let (next, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let worker = || {
        while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
            if let Err(error) = run(job) {
                failures.fetch_add(1, Relaxed);
                console::note(format_args!("weftls: {error:#}"));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads_or_cores(threads).get().min(jobs.len()) {
            // A thread that cannot start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let failures = failures.into_inner();
    ensure!(failures == 0, "{failures} of {} files failed", jobs.len());
    Ok(())
}

fn context(text: &str) -> Result<String, Error> {
    u8::try_from(text.len()).map_err(|_| Error::ContextTooLong(text.len()))?;
    Ok(text.to_owned())
}

/// Only one larger file is held in memory at a time.
const LARGE: u64 = 64 << 20;
