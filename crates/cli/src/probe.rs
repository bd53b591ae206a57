//! `weftls probe`: one connection, and a report on it.

use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use weftls_pki::Usage;
use weftls_proxy::{Address, Probe};

use crate::console;
use crate::proxy::access::VerifyArgs;
use crate::proxy::keydist::KeydistArgs;
use crate::proxy::tls::{AlpnArgs, TlsArgs};
use crate::values::{check_quic, target, timeout};
use crate::wording::{note, rfc3339};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TLS server: HOST:PORT or unix:PATH
    #[arg(value_name = "ADDR", value_parser = target)]
    address: Address,
    /// Connect over QUIC, to `weftls server --quic`
    #[arg(long)]
    quic: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long dialling and the handshake may take
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = timeout)]
    connect_timeout: Duration,
    #[command(flatten)]
    verify: VerifyArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    alpn: AlpnArgs,
    #[command(flatten)]
    keydist: KeydistArgs,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match (self.probe(), self.json) {
            (Ok(probe), false) => console::print(table(&facts(&probe)) + "\n"),
            (Ok(probe), true) => {
                let facts = facts(&probe).into_iter().chain([("ok", json!(true))]);
                console::print_json(Value::from_iter(facts))
            }
            (Err(error), false) => Err(error),
            (Err(error), true) => {
                let text = format!("{error:#}");
                let _ = console::print_json(json!({ "ok": false, "error": text.trim_end() }));
                Err(error)
            }
        }
    }

    fn probe(&self) -> anyhow::Result<Probe> {
        weftls_os::forbid_core_dumps().context("cannot turn core dumps off")?;
        let identified = self.verify.presents_certificate();
        let mut config = self.tls.config(identified.then_some(Usage::Client))?;
        if let Some(warning) = self.tls.credentials.unused_certificate(identified) {
            console::note(format_args!("weftls: {warning}"));
        }
        config.policy = self.verify.apply(config.policy);
        let protocols = self.alpn.protocols(self.quic)?;
        check_quic(self.quic, &self.address)?;
        let upstream = self.verify.upstream(&self.address)?.quic(self.quic);
        // A probe must not spend a token, nor wait for a CA.
        anyhow::ensure!(
            !config.credentials.is_joining(),
            "this host has not joined: run `weftls enroll` first"
        );
        let loaded = config.load()?;
        let keydist = self
            .keydist
            .attach(loaded.endpoint(), self.verify.names(&self.address))?;
        if keydist
            .as_ref()
            .is_some_and(|it| !it.wait_ready(KEYDIST_PATIENCE))
        {
            console::note(format_args!(
                "weftls: KeyDist is not ready after {} s: going on without it",
                KEYDIST_PATIENCE.as_secs()
            ));
        }

        // More than one thread, because a slow key may not sign on a runtime's only one.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let endpoint = loaded.endpoint().with_alpn(protocols);
        let probe = runtime.block_on(Probe::run(upstream, endpoint, self.connect_timeout));
        // A name lookup that timed out may still be running.
        runtime.shutdown_background();
        for warning in loaded.trust_warnings() {
            note(&warning);
        }
        probe.with_context(|| self.address.to_string())
    }
}

fn facts(probe: &Probe) -> Vec<(&'static str, Value)> {
    let info = &probe.info;
    let peer = info.peer();
    let suite = format!("{:?}", info.cipher_suite()).replace("TLS13_", "TLS_");
    let expiry = peer.map(|peer| rfc3339(peer.not_after()).to_string());
    vec![
        ("peer", json!(peer.and_then(|peer| peer.common_name()))),
        ("peer_dns_names", json!(peer.map(|peer| peer.dns_names()))),
        ("peer_uris", json!(peer.map(|peer| peer.uris()))),
        ("peer_expires", json!(expiry)),
        ("group", json!(info.group().to_string())),
        ("cipher_suite", json!(suite)),
        ("alpn", json!(info.alpn().map(String::from_utf8_lossy))),
        ("peer_auth", json!(info.peer_auth().to_string())),
        ("own_auth", json!(info.own_auth().to_string())),
        ("post_quantum", json!(info.is_post_quantum())),
        ("confirmed", json!(probe.confirmed)),
        ("handshake_us", json!(probe.elapsed.as_micros() as u64)),
    ]
}

fn table(facts: &[(&str, Value)]) -> String {
    let rows = facts.iter().filter_map(|(name, value)| {
        let text = plain(value);
        (!text.is_empty()).then(|| format!("{name:<16}{text}"))
    });
    rows.collect::<Vec<_>>().join("\n")
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A server chooses its own names, and they must not drive the terminal.
        Value::String(text) => weftls_pki::escape(text),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// A probe makes only one handshake, so it lets its KeyDist client catch up first.
const KEYDIST_PATIENCE: Duration = Duration::from_secs(2);
