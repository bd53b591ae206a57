//! The flags that name an endpoint's credentials and policy.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use weftls::pki::Algorithm;
use weftls::{Group, Looma, ParameterSet, Profile, Require};
use weftls_pki::Usage;
use weftls_proxy::{Config, CredentialFiles, Policy, Signing};

use crate::enroll::OnlineArgs;
use crate::trust::TrustArgs;
use crate::values::{timeout, usage};

#[derive(clap::Args)]
pub(crate) struct TlsArgs {
    #[command(flatten)]
    pub(crate) credentials: CredentialArgs,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
    #[command(flatten)]
    signing: SigningArgs,
}

impl TlsArgs {
    /// A process with no routes yet, which presents its certificate in the role `usage`, if at all.
    pub(crate) fn config(&self, usage: Option<Usage>) -> anyhow::Result<Config> {
        if usage.is_some() {
            self.credentials.check_used(self.policy.require)?;
        }
        let files = self
            .credentials
            .files(usage.is_some(), &self.signing.signing())?;
        let mut config = Config::new(usage.into_iter().fold(files, CredentialFiles::presented_as));
        config.signing = self.signing.signing();
        config.policy = self.policy.policy();
        Ok(config)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Credentials")]
pub(crate) struct CredentialArgs {
    /// Our certificate chain, in PEM or DER [default: the file that KEYSTORE_PATH names]
    #[arg(long, alias = "keystore", env = "CERT_PATH", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key [default: the one in the --cert file]
    #[arg(long, env = "KEY_PATH", value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    online: OnlineArgs,
    /// A second chain, for peers that cannot verify the first
    #[arg(long, value_name = "FILE")]
    classical_cert: Option<PathBuf>,
    /// Its private key [default: the one in the --classical-cert file]
    #[arg(long, value_name = "FILE", requires = "classical_cert")]
    classical_key: Option<PathBuf>,
}

impl CredentialArgs {
    /// The files to load. Without `identified`, those of our own certificates are left out.
    ///
    /// Nothing is sent. With `--ca`, a new host joins when the process starts.
    pub(super) fn files(
        &self,
        identified: bool,
        signing: &Signing,
    ) -> anyhow::Result<CredentialFiles> {
        let has_own_files = self.cert().is_some() || self.key.is_some();
        let algorithm = signing.profile.map(|_| Algorithm::MlDsa87);
        let files = match self.online.builder(self.trust.cacert.as_deref(), algorithm) {
            Some(_) if has_own_files => {
                return Err(usage(
                    "--ca takes the place of --cert and --key, and of their variables",
                ));
            }
            Some(_) if !identified => {
                return Err(usage(
                    "--ca gets a certificate, which --disable-authentication would not use",
                ));
            }
            Some(builder) => {
                let source = builder.open()?.source()?;
                self.trust.apply(CredentialFiles::of_source(source))
            }
            None if !identified => return self.trust.files(),
            None => {
                let cert = self.cert();
                let cert =
                    cert.ok_or_else(|| usage("--cert FILE (or CERT_PATH), or --ca, is required"))?;
                self.trust
                    .files()?
                    .identity(&cert, self.key.as_ref().unwrap_or(&cert))
            }
        };
        let Some(cert) = &self.classical_cert else {
            return Ok(files);
        };
        Ok(files.identity(cert, self.classical_key.as_ref().unwrap_or(cert)))
    }

    /// Refuses a second certificate that the `lowest` requirement of any route would never use.
    pub(super) fn check_used(&self, lowest: Require) -> anyhow::Result<()> {
        match self.classical_cert.is_some() && lowest == Require::Pq {
            true => Err(usage(
                "--classical-cert is never used under --require pq: pass --require pq-kex or any",
            )),
            false => Ok(()),
        }
    }

    /// A warning for a certificate that was given, if [`files`](Self::files) leaves it out.
    pub(crate) fn unused_certificate(&self, identified: bool) -> Option<String> {
        let cert = self.cert().or_else(|| self.classical_cert.clone());
        let cert = cert.filter(|_| !identified)?;
        Some(format!(
            "--disable-authentication presents no certificate, so {cert:?} is not used"
        ))
    }

    /// ghostunnel has a second variable, for a file that holds both the chain and the key.
    fn cert(&self) -> Option<PathBuf> {
        let keystore = || env::var_os("KEYSTORE_PATH").filter(|path| !path.is_empty());
        self.cert.clone().or_else(|| keystore().map(PathBuf::from))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = POLICY)]
pub(super) struct PolicyArgs {
    /// What must be post-quantum: nothing (any), the key exchange (pq-kex), or certificates too (pq)
    #[arg(long, default_value_t, value_name = "LEVEL")]
    require: Require,
    /// Key exchange groups, in order of preference [default: X25519MLKEM768 first]
    #[arg(long, value_delimiter = ',', value_name = "G,...")]
    groups: Vec<Group>,
    /// Allow session resumption; expiry, revocation and access rules are checked again
    #[arg(long)]
    resumption: bool,
    /// How long resumed sessions and QUIC tunnels may rest on one full handshake [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    max_auth_age: Option<Duration>,
}

impl PolicyArgs {
    pub(super) fn policy(&self) -> Policy {
        let mut policy = Policy::default();
        policy.require = self.require;
        policy.groups = self.groups.clone();
        policy.resumption = self.resumption;
        policy.max_auth_age = self.max_auth_age;
        policy
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = POLICY)]
pub(super) struct SigningArgs {
    /// cnsa2: only ML-DSA-87, ML-KEM-1024 and AES-256, and no Looma
    #[arg(long, value_name = "NAME")]
    profile: Option<Profile>,
    /// Sign with one-time keys: off, dual or hybrid [default: hybrid]
    #[arg(long, value_name = "MODE")]
    looma: Option<Looma>,
    /// The size of the one-time keys: compact or full [default: as strong as our key]
    #[arg(long, value_name = "SET", value_parser = parameter_set)]
    looma_set: Option<ParameterSet>,
    /// Pin the thread that prepares one-time keys to this core
    #[arg(long, value_name = "N")]
    pin_core: Option<usize>,
    /// Promise that this machine is never copied while it runs, so that keys are prepared even if it gives no sign of a restore
    #[arg(long)]
    never_cloned: bool,
}

impl SigningArgs {
    pub(super) fn signing(&self) -> Signing {
        let mut signing = Signing::default();
        signing.profile = self.profile;
        signing.looma = self.looma;
        signing.looma_set = self.looma_set;
        signing.pin_core = self.pin_core;
        signing.never_cloned = self.never_cloned;
        signing
    }
}

#[derive(clap::Args)]
pub(crate) struct AlpnArgs {
    /// Application protocols to negotiate, in order of preference, such as h2 for gRPC
    #[arg(long, help_heading = POLICY, value_delimiter = ',', value_name = "PROTO,...", value_parser = protocol)]
    alpn: Vec<String>,
}

impl AlpnArgs {
    /// Refuses `--alpn` beside `--quic`.
    pub(crate) fn protocols(&self, quic: bool) -> anyhow::Result<Vec<String>> {
        match quic && !self.alpn.is_empty() {
            true => Err(usage(
                "--alpn does not go with --quic: a tunnel negotiates its own protocol, \
                 and carries any other, gRPC included, without ALPN",
            )),
            false => Ok(self.alpn.clone()),
        }
    }
}

fn protocol(name: &str) -> Result<String, &'static str> {
    match name.trim() {
        name if (1..=255).contains(&name.len()) => Ok(name.to_owned()),
        _ => Err("a protocol's name has 1 to 255 bytes"),
    }
}

fn parameter_set(name: &str) -> Result<ParameterSet, &'static str> {
    match name.to_ascii_lowercase().as_str() {
        "compact" => Ok(ParameterSet::Compact),
        "full" => Ok(ParameterSet::Full),
        _ => Err("expected compact or full"),
    }
}

const POLICY: &str = "Policy";
