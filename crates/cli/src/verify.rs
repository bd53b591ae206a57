//! `weftls verify`.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, anyhow, bail};
use clap::{ArgGroup, ValueEnum};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use weftls_pki::{Algorithm, Certificate, Identity, Trust, Usage, VerifiedChain};

use crate::console::print;
use crate::trust::TrustArgs;
use crate::wording::{names, note, rfc3339};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("chain").required(true)))]
pub(crate) struct Args {
    /// A leaf or a CA's certificate, with its intermediates, in any order
    #[arg(group = "chain")]
    file: Option<PathBuf>,
    /// The same as FILE, spelled as the proxies spell it
    #[arg(long, value_name = "FILE", group = "chain")]
    cert: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
    /// Check that this key belongs to the leaf
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Check that the leaf is for this DNS name or IP address
    #[arg(long, value_parser = server_name)]
    name: Option<ServerName<'static>>,
    /// The role that the leaf must be fit for [default: server with --name, else either]
    #[arg(long, value_enum)]
    usage: Option<Role>,
    /// With "pq", every key and signature on the path must be post-quantum
    #[arg(long, value_enum, default_value = "any")]
    require: Require,
    /// Judge at this time, such as 2030-01-31T12:00:00Z, instead of now
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<UnixTime>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Server,
    Client,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Require {
    Any,
    /// Asks nothing of certificates.
    #[value(hide = true)]
    PqKex,
    Pq,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let path: &Path = self
            .file
            .as_ref()
            .or(self.cert.as_ref())
            .context("no chain was given")?;
        let chain = Certificate::chain_from_file(path)?;
        if let Some(key) = &self.key {
            Identity::from_files(path, key)?;
        }
        let trust = self.trust.files()?.read_trust()?;
        let verdict = self.judge(&chain, &trust);
        // Only now is it known which revocation lists belong to the chain's intermediates.
        trust.warnings().iter().for_each(|warning| note(warning));
        let verdict = verdict.with_context(|| path.display().to_string())?;
        print(format!("{}: {verdict}\n", path.display()))
    }

    fn judge(&self, chain: &[Certificate], trust: &Trust) -> anyhow::Result<String> {
        let leaf = &chain[0];
        // A root is never sent in a handshake.
        let above = chain[1..].iter().filter(|above| !above.is_self_signed());
        let intermediates: Vec<_> = above.map(|above| above.der().clone()).collect();
        // These flags ask about an endpoint, which a CA's certificate cannot identify.
        let is_endpoint = self.name.is_some() || self.usage.is_some();
        let is_ca = leaf.is_ca() && !is_endpoint;
        let now = self.at.unwrap_or_else(UnixTime::now);
        let allowed =
            |algorithm: Algorithm| self.require != Require::Pq || algorithm.is_post_quantum();
        let verify = |usage| match is_ca {
            true => trust.verify_ca(leaf.der(), &intermediates, usage, now, allowed),
            false => trust.verify(leaf.der(), &intermediates, usage, now, allowed),
        };

        let (server, client) = (verify(Usage::Server), verify(Usage::Client));
        let roles = match (server.is_ok(), client.is_ok()) {
            (true, true) => "a server or a client",
            (true, false) => "a server",
            (false, _) => "a client",
        };
        let wanted = self.usage.or(self.name.as_ref().map(|_| Role::Server));
        let verified = match (wanted, server) {
            (Some(Role::Client), _) => client,
            (None, Err(refusal)) if refusal.is_wrong_usage() => client,
            (_, server) => server,
        }
        .map_err(|refusal| match refusal.disallowed_algorithm() {
            Some(_) => anyhow!("{refusal} by --require pq"),
            None => refusal.into(),
        })?;

        if !is_ca {
            Identity::check_chain(chain)?;
        }
        if let Some(name) = &self.name {
            check_name(leaf, &verified, name)?;
        }
        if let Some(caveat) = verified.peer(leaf.der())?.caveat().filter(|_| !is_ca) {
            note(&format!("for access rules, {caveat}"));
        }
        let roles = match is_ca {
            true => format!("a CA, not as an endpoint, and can certify {roles}"),
            false => roles.to_owned(),
        };
        let strength = match verified.is_post_quantum() {
            true => "post-quantum",
            false => "not post-quantum",
        };
        let revocation = match (verified.is_revocation_checked(), trust.crl_count()) {
            (true, _) => "it is not revoked",
            (false, 0) => "revocation was not checked, because no list was given",
            (false, _) => "revocation was not checked for the whole chain",
        };
        Ok(format!(
            "\"{}\" is valid as {roles} until {}, and its chain is {strength}; {revocation}",
            leaf.subject(),
            rfc3339(verified.not_after()),
        ))
    }
}

fn check_name(
    leaf: &Certificate,
    verified: &VerifiedChain,
    name: &ServerName<'_>,
) -> anyhow::Result<()> {
    if !verified.vouches_for_hosts() {
        bail!("the root is a partner's, which vouches for a SPIFFE ID and for no host name");
    }
    if rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf.der())?, name).is_ok() {
        return Ok(());
    }
    let (subject, name) = (leaf.subject(), name.to_str());
    if let Some(cause) = leaf.misplaced_address() {
        bail!(
            "\"{subject}\" is not for {name}, but for {}: {cause}",
            names(leaf)
        );
    }
    match names(leaf).as_str() {
        "" => bail!(
            "the certificate \"{subject}\" is not for {name}: it has no alternative names, and a common name does not count"
        ),
        names => bail!("the certificate \"{subject}\" is not for {name}, but for {names}"),
    }
}

fn server_name(text: &str) -> anyhow::Result<ServerName<'static>> {
    ServerName::try_from(text.to_owned())
        .map_err(|_| anyhow!("expected a DNS name or an IP address"))
}

fn time(text: &str) -> anyhow::Result<UnixTime> {
    let midnight = |_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00"));
    let time = humantime::parse_rfc3339_weak(text).or_else(midnight);
    let time = time
        .map_err(|_| anyhow!("expected a date or a time in UTC, such as 2030-01-31T12:00:00Z"))?;
    Ok(UnixTime::since_unix_epoch(time.duration_since(UNIX_EPOCH)?))
}
