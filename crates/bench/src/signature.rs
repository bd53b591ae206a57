//! `weftls bench signature`: Looma beside ML-DSA-44, and the hash kernels under it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{KeyPair, ML_DSA_44, ML_DSA_44_SIGNING, ParsedPublicKey, PqdsaKeyPair};
use weftls_hashsig::{Address, Backend, Hasher};
use weftls_looma::{
    Instance, Mode, OwnerId, OwnerKey, ParameterSet, Peer, Proof, Recipient, Signer, SignerOptions,
    Tier,
};

use super::report::{Report, Row, Samples};
use crate::background::settled_background_cpu;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many times to go through all the variants
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let key = Arc::new(MlDsa::generate()?);
        let mut baseline = Baseline::default();
        let mut sets = [
            Looma::start("looma", ParameterSet::Compact, &key)?,
            Looma::start("looma-full", ParameterSet::Full, &key)?,
        ];
        let mut chain_steps: Vec<_> = Backend::available()
            .map(|backend| (backend, Samples::default()))
            .collect();
        for _ in 0..self.rounds {
            for looma in &mut sets {
                looma.measure_steady(&mut baseline)?;
                looma.measure_burst()?;
            }
            for (backend, samples) in &mut chain_steps {
                measure_chain_steps(*backend, samples);
            }
        }

        let mut report = Report::default();
        sets.iter().for_each(|looma| looma.add_rows(&mut report));
        report.push(
            Row::new(BASELINE_SIGN, &baseline.sign)
                .with("bytes", ML_DSA_44_SIGNING.signature_len()),
        );
        report.push(Row::new(BASELINE_VERIFY, &baseline.verify));
        for (backend, samples) in &chain_steps {
            report.push(Row::new(format!("chain-step-{}", backend.name()), samples));
        }
        report.note(format!(
            "Each call is timed alone, in runs of {RUN}. Looma is in dual mode, on {}.",
            Backend::best().name()
        ));
        report.note("keygen is for one key, with its share of the tree and the endorsement.");
        report.note(
            "background_us is the refilling thread's CPU for each signature, keygen included.",
        );
        Ok(report)
    }
}

/// One parameter set: a signer whose thread refills it, and a verifier.
struct Looma {
    name: &'static str,
    key: Arc<MlDsa>,
    signer: Signer,
    verifier: Arc<Instance>,
    signed: u32,
    bytes: usize,
    background: Duration,
    ready: Samples,
    seed: Samples,
    verify: Samples,
    keygen: Samples,
}

impl Looma {
    fn start(name: &'static str, set: ParameterSet, key: &Arc<MlDsa>) -> anyhow::Result<Self> {
        Ok(Self {
            name,
            key: key.clone(),
            signer: stocked_signer(set, key)?,
            verifier: Instance::new(Mode::Dual),
            signed: 0,
            bytes: 0,
            background: Duration::ZERO,
            ready: Samples::default(),
            seed: Samples::default(),
            verify: Samples::default(),
            keygen: Samples::default(),
        })
    }

    /// Signs and verifies in turn with the baseline, which sets a pace that the pool can follow.
    fn measure_steady(&mut self, baseline: &mut Baseline) -> anyhow::Result<()> {
        let check = |_: u16, message: &[u8], signature: &[u8]| self.key.verify(message, signature);
        let peer = Peer::new(self.key.id, self.signer.set(), 128, &check);
        let background_before = settled_background_cpu();
        for _ in 0..RUNS_IN_A_ROUND {
            let messages = [(); RUN].map(|()| message());
            baseline.measure(&self.key, &messages)?;

            let mut signatures = Vec::with_capacity(RUN);
            for message in &messages {
                let (signed, elapsed) =
                    timed(|| self.signer.sign_for(message, &Recipient::default()));
                let (signature, tier) = signed?;
                if tier == Tier::Ready {
                    self.ready.record(elapsed);
                    self.bytes = signature.len();
                }
                self.signed += 1;
                signatures.push(signature);
            }
            for (message, signature) in messages.iter().zip(&signatures) {
                let (verified, elapsed) = timed(|| self.verifier.verify(&peer, message, signature));
                if verified?.proof() == Proof::Held {
                    self.verify.record(elapsed);
                }
            }
        }
        self.background += settled_background_cpu().saturating_sub(background_before);
        Ok(())
    }

    /// Times a new signer's first batch, and then signs faster than keys can be laid out.
    fn measure_burst(&mut self) -> anyhow::Result<()> {
        let (signer, elapsed) = timed(|| stocked_signer(self.signer.set(), &self.key));
        let signer = signer?;
        self.keygen.record_each(elapsed, BATCH_KEYS);
        for _ in 0..BATCH_KEYS / 4 {
            let message = message();
            let (signed, elapsed) = timed(|| signer.sign_for(&message, &Recipient::default()));
            if signed?.1 == Tier::Seed {
                self.seed.record(elapsed);
            }
        }
        Ok(())
    }

    fn add_rows(&self, report: &mut Report) {
        let row =
            |operation: &str, samples| Row::new(format!("{}-{operation}", self.name), samples);
        let signed = f64::from(self.signed);
        report.push(
            row("sign", &self.ready)
                .with("bytes", self.bytes)
                .with(
                    "background_us",
                    self.background.as_secs_f64() * 1e6 / signed,
                )
                .with("ready_share", self.ready.count() as f64 / signed)
                .against(BASELINE_SIGN),
        );
        report.push(row("sign-seed", &self.seed).against(BASELINE_SIGN));
        report.push(row("verify", &self.verify).against(BASELINE_VERIFY));
        report.push(row("keygen", &self.keygen));
    }
}

#[derive(Default)]
struct Baseline {
    sign: Samples,
    verify: Samples,
}

impl Baseline {
    fn measure(&mut self, key: &MlDsa, messages: &[Message; RUN]) -> anyhow::Result<()> {
        let signatures = messages.map(|message| self.sign.time(|| key.sign(&message)));
        for (message, signature) in messages.iter().zip(signatures) {
            let signature = signature.map_err(anyhow::Error::from_boxed)?;
            ensure!(
                self.verify.time(|| key.verify(message, &signature)),
                "ML-DSA refused its own signature"
            );
        }
        Ok(())
    }
}

/// The baseline, and Looma's owner key. The public key is parsed once, outside the timings.
pub(crate) struct MlDsa {
    pair: PqdsaKeyPair,
    public: ParsedPublicKey,
    pub(crate) id: OwnerId,
}

impl MlDsa {
    pub(crate) fn generate() -> anyhow::Result<Self> {
        let pair =
            PqdsaKeyPair::generate(&ML_DSA_44_SIGNING).context("cannot make an ML-DSA key")?;
        let public = ParsedPublicKey::new(&ML_DSA_44, pair.public_key())?;
        let id = OwnerId::from_spki(pair.public_key().as_ref());
        Ok(Self { pair, public, id })
    }

    pub(crate) fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.public.verify_sig(message, signature).is_ok()
    }
}

impl OwnerKey for MlDsa {
    fn scheme(&self) -> u16 {
        rustls::SignatureScheme::ML_DSA_44.into()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let mut signature = vec![0; ML_DSA_44_SIGNING.signature_len()];
        self.pair.sign(message, &mut signature)?;
        Ok(signature)
    }
}

pub(crate) fn stocked_signer(set: ParameterSet, key: &Arc<MlDsa>) -> anyhow::Result<Signer> {
    let signer = Signer::start(
        Instance::new(Mode::Dual),
        key.id,
        key.clone(),
        SignerOptions::new(set),
    )?;
    ensure!(
        signer.wait_ready(Duration::from_secs(60)),
        "no Looma batch after a minute"
    );
    Ok(signer)
}

fn measure_chain_steps(backend: Backend, samples: &mut Samples) {
    const CHAINS: usize = 64;
    const STEPS: u8 = 32;
    let hasher = Hasher::new(&[1; 16]).with_backend(backend);
    let mut values = [2; CHAINS * 16];
    for _ in 0..RUN {
        let ((), elapsed) = timed(|| {
            hasher.chains(
                Address::new(0, 0),
                &[0; CHAINS],
                &[STEPS; CHAINS],
                black_box(&mut values),
            )
        });
        samples.record_each(elapsed, CHAINS * usize::from(STEPS));
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    let output = black_box(work());
    (output, start.elapsed())
}

/// As long as the `CertificateVerify` input of a handshake that hashes with SHA-256.
type Message = [u8; 130];

pub(crate) fn message() -> Message {
    let mut message = [0; 130];
    fastrand::fill(&mut message);
    message
}

const BASELINE_SIGN: &str = "ml-dsa-44-sign";
const BASELINE_VERIFY: &str = "ml-dsa-44-verify";
const BATCH_KEYS: usize = 1024;
const RUN: usize = 8;
const RUNS_IN_A_ROUND: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_round_gives_a_figure_for_every_row() {
        let report = Args { rounds: 1 }.run().unwrap();
        let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
        let rows = json["rows"].as_array().unwrap();
        for name in [
            "looma-sign",
            "looma-verify",
            "looma-keygen",
            "looma-full-sign",
            BASELINE_SIGN,
            BASELINE_VERIFY,
            "chain-step-portable",
        ] {
            let row = rows.iter().find(|row| row["name"] == name).expect(name);
            assert!(row["p50_us"].as_f64().unwrap() > 0.0, "{name}");
        }
    }
}
