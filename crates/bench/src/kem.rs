//! `weftls bench kem`: HQC on each back end beside ML-KEM, and a handshake in each group.

use anyhow::ensure;
use aws_lc_rs::kem::{self, ML_KEM_512, ML_KEM_768, ML_KEM_1024};
use weftls_hqc::{Backend, DecapsulationKey, EncapsulationKey, Level, Params, Revision};

use super::report::{Report, Row, Samples};

/// How many exchanges a variant runs before the next has its turn.
const TURN: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many times to go through all the KEMs
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Leave out the handshakes
    #[arg(long)]
    no_handshakes: bool,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let mut variants = variants();
        for _ in 0..self.rounds {
            for variant in &mut variants {
                (0..TURN).try_for_each(|_| variant.measure())?;
            }
        }
        let mut report = Report::default();
        variants
            .iter()
            .flat_map(Variant::rows)
            .for_each(|row| report.push(row));
        report.note(format!(
            "HQC is version 5.1, on {} unless the row names another back end.",
            Backend::best().name()
        ));
        report.note("keygen ends at the encoded keys; keygen-expanded also prepares for decaps, as TLS does.");
        report.note("encaps starts from the encoded public key, and decaps-seed from the 32-byte private key.");
        if !self.no_handshakes {
            super::handshake::group_rows()?
                .into_iter()
                .for_each(|row| report.push(row));
        }
        Ok(report)
    }
}

fn variants() -> Vec<Variant> {
    let mut variants = Vec::new();
    for (level, rival, ml_kem) in [
        (Level::Hqc1, "ml-kem-512", &ML_KEM_512),
        (Level::Hqc3, "ml-kem-768", &ML_KEM_768),
        (Level::Hqc5, "ml-kem-1024", &ML_KEM_1024),
    ] {
        for (rank, &backend) in Backend::available().iter().enumerate() {
            let kem = Kem::Hqc(Params::new(level, Revision::V5_1).with_backend(backend));
            variants.push(match rank {
                0 => Variant::new(kem, level.to_string(), Some(rival.to_owned())),
                _ => Variant::new(
                    kem,
                    format!("{level}-{}", backend.name()),
                    Some(level.to_string()),
                ),
            });
        }
        variants.push(Variant::new(Kem::MlKem(ml_kem), rival.to_owned(), None));
    }
    variants
}

#[derive(Clone, Copy)]
enum Kem {
    Hqc(Params),
    MlKem(&'static kem::Algorithm),
}

struct Variant {
    kem: Kem,
    name: String,
    baseline: Option<String>,
    keygen: Samples,
    keygen_expanded: Samples,
    encaps: Samples,
    decaps: Samples,
    decaps_seed: Samples,
    key_len: usize,
    ciphertext_len: usize,
}

impl Variant {
    fn new(kem: Kem, name: String, baseline: Option<String>) -> Self {
        let [keygen, keygen_expanded, encaps, decaps, decaps_seed] = Default::default();
        Self {
            kem,
            name,
            baseline,
            keygen,
            keygen_expanded,
            encaps,
            decaps,
            decaps_seed,
            key_len: 0,
            ciphertext_len: 0,
        }
    }

    fn measure(&mut self) -> anyhow::Result<()> {
        match self.kem {
            Kem::Hqc(params) => self.measure_hqc(params),
            Kem::MlKem(algorithm) => self.measure_ml_kem(algorithm),
        }
    }

    fn measure_hqc(&mut self, params: Params) -> anyhow::Result<()> {
        self.keygen
            .time(|| DecapsulationKey::generate_encoded(params))?;
        let key = self
            .keygen_expanded
            .time(|| DecapsulationKey::generate(params))?;
        let public = key.encapsulation_key().as_bytes();
        let (ciphertext, sent) = self
            .encaps
            .time(|| EncapsulationKey::from_bytes(params, public)?.encapsulate())?;
        let received = self.decaps.time(|| key.decapsulate(&ciphertext))?;
        let seed = *key.seed();
        (self.key_len, self.ciphertext_len) = (public.len(), ciphertext.len());
        drop(key);
        let from_seed = self
            .decaps_seed
            .time(|| DecapsulationKey::from_seed(params, &seed).decapsulate(&ciphertext))?;
        let agree = [received, from_seed]
            .iter()
            .all(|secret| secret.as_bytes() == sent.as_bytes());
        ensure!(agree, "{} gave different secrets", self.name);
        Ok(())
    }

    fn measure_ml_kem(&mut self, algorithm: &'static kem::Algorithm) -> anyhow::Result<()> {
        let key = self
            .keygen
            .time(|| kem::DecapsulationKey::generate(algorithm))?;
        let public = key.encapsulation_key()?.key_bytes()?;
        let (ciphertext, sent) = self.encaps.time(|| {
            anyhow::Ok(kem::EncapsulationKey::new(algorithm, public.as_ref())?.encapsulate()?)
        })?;
        (self.key_len, self.ciphertext_len) = (public.as_ref().len(), ciphertext.as_ref().len());
        let received = self.decaps.time(|| key.decapsulate(ciphertext))?;
        ensure!(
            received.as_ref() == sent.as_ref(),
            "{} gave different secrets",
            self.name
        );
        Ok(())
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        let operations = [
            ("keygen", &self.keygen, Some(self.key_len)),
            ("keygen-expanded", &self.keygen_expanded, None),
            ("encaps", &self.encaps, Some(self.ciphertext_len)),
            ("decaps", &self.decaps, None),
            ("decaps-seed", &self.decaps_seed, None),
        ];
        let measured = operations
            .into_iter()
            .filter(|(_, samples, _)| samples.count() > 0);
        measured.map(|(operation, samples, bytes)| {
            let mut row = Row::new(format!("{}-{operation}", self.name), samples);
            if let Some(bytes) = bytes {
                row = row.with("bytes", bytes);
            }
            match &self.baseline {
                Some(baseline) => row.against(format!("{baseline}-{operation}")),
                None => row,
            }
        })
    }
}
