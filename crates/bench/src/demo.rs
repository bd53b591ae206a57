//! `weftls demo`: real requests through five services, under each kind of handshake in turn.

use std::time::Instant;

use anyhow::Result;
use weftls::{Credentials, Endpoint, Group};
use weftls_pki::{Algorithm, Authority, Request};

use self::chain::{Chain, SERVICES, Tls, USER};
use self::fleet::Fleet;
use crate::background::wait_for_background;
use crate::console::note;
use crate::report::Samples;
use crate::stock;

mod chain;
mod fleet;

/// Send requests through five services on loopback and compare handshakes
#[derive(clap::Args)]
pub struct Args {
    /// Requests to send through each chain
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
}

impl Args {
    /// Runs the demo, and returns its report.
    pub fn run(self) -> Result<String> {
        // Every key here is thrown away, so a copy could do no harm.
        weftls::clones::declare_never_cloned();
        // One thread serves every hop, so the figures hold no waiting for a sleeping core.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let text = runtime.block_on(self.compare())?;
        Ok(format!("{text}\n{NEXT_STEPS}"))
    }

    async fn compare(self) -> Result<String> {
        note("Making throwaway CAs and starting five services under each...");
        let (looma, fleet) = Fleet::start().await?;
        let mut chains = [
            ("Looma, ML-DSA-44, X25519MLKEM768", looma),
            (
                "stock ML-DSA-44, X25519MLKEM768",
                plain(Algorithm::MlDsa44, Group::X25519MLKEM768).await?,
            ),
            (
                "stock ECDSA P-256, X25519",
                plain(Algorithm::EcdsaP256, Group::X25519).await?,
            ),
            ("lattice-free: Looma, LULA, HQC", lattice_free().await?),
        ]
        .map(|(name, chain)| (name, chain, Samples::default()));
        wait_for_background();

        note(format_args!(
            "Sending {} requests through each chain, in turns...",
            self.requests
        ));
        let route = chains[0].1.request().await?;
        for _ in 0..self.requests {
            for (_, chain, samples) in &mut chains {
                let start = Instant::now();
                chain.request().await?;
                samples.record(start.elapsed());
            }
        }

        let mut lines = vec![
            format!("\n{route}\n"),
            "Time for one HTTP request, with a new mutual TLS handshake at each of the five hops:\n".into(),
            format!("{:34}{:>10}{:>10}{:>16}", "", "p50", "p99", "p50 to ECDSA"),
        ];
        let classical = chains[2].2.quantile_us(0.5);
        for (name, _, samples) in &chains {
            let [p50, p99] = [0.5, 0.99].map(|quantile| samples.quantile_us(quantile));
            lines.push(format!(
                "{name:34}{:7.2} ms{:7.2} ms{:16.2}",
                p50 / 1e3,
                p99 / 1e3,
                p50 / classical
            ));
        }
        lines.push(fleet.summary());
        if cfg!(debug_assertions) {
            lines.push("This is a debug build: add --release for figures worth comparing.".into());
        }
        Ok(lines.join("\n") + "\n")
    }
}

async fn plain(algorithm: Algorithm, group: Group) -> Result<Chain> {
    let ca = Authority::generate("demo root", algorithm)?;
    Chain::start(|name| {
        let identity = ca.issue(&Request::new(name).algorithm(algorithm))?;
        Ok(Tls::new(
            stock::server_config(&identity, Some(&ca.trust()), group)?,
            stock::client_config(Some(&identity), &ca.trust(), group)?,
        ))
    })
    .await
}

/// The services share one certificate, because a LULA key takes a while to make.
async fn lattice_free() -> Result<Chain> {
    let ca = Authority::generate("demo root", Algorithm::Lula)?;
    let request = SERVICES
        .iter()
        .fold(Request::new(USER), |request, name| request.dns(*name));
    let identity = ca.issue(&request.algorithm(Algorithm::Lula))?;
    let credentials = Credentials::new(ca.trust()).identity(identity);
    let endpoint = Endpoint::builder(credentials)
        .groups([Group::X25519_HQC1])
        .build()?;
    Chain::start(|_| Ok(Tls::new(endpoint.server_config(), endpoint.client_config()))).await
}

const NEXT_STEPS: &str = "\
To put your own service, say on port 8080, behind weftls:

  weftls ca init  --dir ca
  weftls ca issue --dir ca --name orders  --out orders
  weftls ca issue --dir ca --name billing --out billing
  weftls server --listen 127.0.0.1:8443 --target 127.0.0.1:8080 --allow-cn billing \\
    --cert orders/tls.crt --key orders/tls.key --cacert orders/ca.crt &
  weftls client --listen 127.0.0.1:9080 --target 127.0.0.1:8443 --override-server-name orders \\
    --cert billing/tls.crt --key billing/tls.key --cacert billing/ca.crt &
  curl http://127.0.0.1:9080/

From a checkout, `cargo install --locked --path crates/cli` puts weftls on your PATH.
The certificates last 24 hours: see --valid-for and `weftls ca renew`.
";
