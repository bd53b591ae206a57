//! `weftls bench lula`: signing with and without a cache, on one thread.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use weftls_hashsig::Backend;
use weftls_lula::{Options, Set, Signature, SigningKey};

use super::report::{Report, Row, Samples};

/// The SLH-DSA sets to compare with, and their signature sizes. The first is the baseline.
const SLH_DSA: [(&str, usize); 2] = [("128f", 17_088), ("128s", 7_856)];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Rounds through all the rows
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Distinct messages; each needs a shard of the cache, which is built first
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    messages: u16,
    /// Also time SLH-DSA in this OpenSSL program (3.5 or later), and give ratios to it
    #[arg(long, value_name = "PROGRAM")]
    openssl: Option<PathBuf>,
    /// Also time this LULA-I key and its cache, from `weftls lula keygen --set lula-i --cache`
    #[arg(long, num_args = 2, value_names = ["KEY", "CACHE"], action = clap::ArgAction::Set)]
    lula_i: Option<Vec<PathBuf>>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let folder = tempfile::tempdir()?;
        let (key_file, cache) = (folder.path().join("key"), folder.path().join("cache"));
        let key = SigningKey::generate(Set::Q40, Options::new().cache_file(&cache))?;
        weftls_pki::file::create_secret(&key_file, key.to_pem().as_bytes())?;
        let messages = Vec::from_iter((0..self.messages).map(|number| {
            let mut bytes = [0; 32];
            bytes[..2].copy_from_slice(&number.to_be_bytes());
            (bytes, folder.path().join(number.to_string()))
        }));
        for (bytes, path) in &messages {
            fs::write(path, bytes)?;
        }

        let mut cached = vec![Cached::new(&key_file, &cache, &messages)?];
        if let Some([key_file, cache]) = self.lula_i.as_deref() {
            cached.push(Cached::new(key_file, cache, &messages)?);
            ensure!(cached[1].set() == Set::LulaI, "--lula-i needs a LULA-I key");
        }
        let (mut no_cache, mut keygen) = (Samples::default(), Samples::default());
        let mut slh_dsa: [[Samples; 3]; 2] = Default::default();
        for round in 0..usize::from(self.rounds) {
            for each in &mut cached {
                each.round(&messages)?;
            }
            let number = round % messages.len();
            let signature = no_cache.time(|| {
                SigningKey::from_bytes(Set::Q40, &key.to_bytes(), Options::new())?
                    .sign_with_context(&messages[number].0, b"")
            })?;
            ensure!(signature == cached[0].signatures[number], DIFFERENT);
            keygen.time(|| SigningKey::generate(Set::Q40, Options::new()))?;
            // Each call takes three seconds, so the baseline gets every other round, and 128s one.
            if let Some(program) = self.openssl.as_deref().filter(|_| round % 2 == 0) {
                let sets = if round == 0 { 2 } else { 1 };
                for ((name, _), samples) in SLH_DSA.iter().zip(&mut slh_dsa).take(sets) {
                    time_openssl(program, name, samples)?;
                }
            }
        }

        let mut report = Report::default();
        let mut push = |prefix: &str, operation: &str, samples: &Samples, bytes: usize| {
            let baseline = match operation {
                "verify" | "keygen" => operation,
                _ => "sign",
            };
            report.push(
                Row::new(format!("{prefix}-{operation}"), samples)
                    .with("max_us", samples.quantile_us(1.0))
                    .with("count", samples.count())
                    .with("signature_bytes", bytes)
                    .against(format!("slh-dsa-128f-{baseline}")),
            );
        };
        for each in &cached {
            let (name, bytes) = (each.set().to_string(), each.set().signature_len());
            push(&name, "sign", &each.sign, bytes);
            push(&name, "verify", &each.verify, bytes);
            push(&name, "restart", &each.restart, bytes);
            if each.set() == Set::Q40 {
                push(&name, "no-cache", &no_cache, bytes);
                push(&name, "keygen", &keygen, bytes);
            }
        }
        if self.openssl.is_some() {
            for ((name, bytes), samples) in SLH_DSA.iter().zip(&slh_dsa) {
                for (operation, samples) in ["keygen", "sign", "verify"].iter().zip(samples) {
                    push(&format!("slh-dsa-{name}"), operation, samples, *bytes);
                }
            }
            report.note("Each slh-dsa sample is the mean over a second of `openssl speed`.");
        }
        let status = key.cache_status()?;
        report.note(format!(
            "Only the shards that the {} messages touch were filled: {} of {}.",
            self.messages, status.ready, status.shards
        ));
        report.note(format!(
            "One thread on the {} back end. Signing includes verifying the result.",
            Backend::best().name()
        ));
        report
            .note("A restart is a whole `weftls lula sign` process, its files in the page cache.");
        Ok(report)
    }
}

const DIFFERENT: &str = "one message gave two different signatures";

/// A message, and a file that holds it.
type Message = ([u8; 32], PathBuf);

/// A key whose cache has the shards for all the messages.
struct Cached {
    key: SigningKey,
    key_file: PathBuf,
    cache: PathBuf,
    signatures: Vec<Signature>,
    sign: Samples,
    verify: Samples,
    restart: Samples,
}

impl Cached {
    fn new(key_file: &Path, cache: &Path, messages: &[Message]) -> anyhow::Result<Self> {
        let options = Options::new().cache_file(cache);
        let key = SigningKey::from_pem(weftls_pki::file::read(key_file)?, options)
            .with_context(|| key_file.display().to_string())?;
        let indexed = key.cache_status()?.index_ready;
        ensure!(indexed, "{}: fill this cache first", cache.display());
        let signatures = messages
            .iter()
            .map(|(message, _)| key.sign_with_context(message, b""))
            .collect::<Result<_, _>>()?;
        key.cache_error().cloned().map_or(Ok(()), Err)?;
        Ok(Self {
            key,
            key_file: key_file.to_owned(),
            cache: cache.to_owned(),
            signatures,
            sign: Samples::default(),
            verify: Samples::default(),
            restart: Samples::default(),
        })
    }

    fn set(&self) -> Set {
        self.key.verifying_key().set()
    }

    fn round(&mut self, messages: &[Message]) -> anyhow::Result<()> {
        let public = self.key.verifying_key();
        for ((message, path), expected) in messages.iter().zip(&self.signatures) {
            let signature = self
                .sign
                .time(|| self.key.sign_with_context(message, b""))?;
            ensure!(signature == *expected, DIFFERENT);
            self.verify
                .time(|| public.verify_with_context(message, b"", signature.as_ref()))?;

            let mut command = Command::new(std::env::current_exe()?);
            command.args(["lula", "sign", "--threads", "1", "--out", "-"]);
            command.arg("--key").arg(&self.key_file);
            command.arg("--cache").arg(&self.cache);
            command.arg("--in").arg(path);
            let output = self.restart.time(|| command.output())?;
            let complaint = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{}", complaint.trim());
            ensure!(output.stdout == expected.as_ref(), DIFFERENT);
        }
        Ok(())
    }
}

/// Adds one sample each for key generation, signing and verification.
fn time_openssl(program: &Path, set: &str, samples: &mut [Samples; 3]) -> anyhow::Result<()> {
    let algorithm = format!("SLH-DSA-SHA2-{set}");
    let output = Command::new(program)
        .args(["speed", "-mr", "-elapsed", "-seconds", "1", &algorithm])
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let rates = parse_rates(&String::from_utf8_lossy(&output.stdout))
        .with_context(|| format!("{} did not time {algorithm}", program.display()))?;
    for (samples, rate) in samples.iter_mut().zip(rates) {
        samples.record(Duration::try_from_secs_f64(1.0 / rate)?);
    }
    Ok(())
}

/// Reads the line `+Fn:algorithm:keys/s:signatures/s:verifications/s`.
fn parse_rates(output: &str) -> Option<[f64; 3]> {
    let line = output.lines().find_map(|line| line.strip_prefix("+F"))?;
    let rates = line.split(':').skip(2).map(|rate| rate.parse().ok());
    rates.collect::<Option<Vec<f64>>>()?.try_into().ok()
}
