//! The flags that name an endpoint's credentials and policy.

use std::env;
use std::path::PathBuf;

use weftls::pki::Algorithm;
use weftls::{Builder, Endpoint, Group, Looma, ParameterSet, Profile, Require};
use weftls_proxy::{CredentialFiles, LoadError, Reloader};

use super::usage;
use crate::enroll::OnlineArgs;
use crate::trust::TrustArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Credentials")]
pub(crate) struct TlsArgs {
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

    /// What must be post-quantum: nothing (any), the key exchange (pq-kex), or certificates too (pq)
    #[arg(long, help_heading = POLICY, default_value_t, value_name = "LEVEL")]
    require: Require,
    /// cnsa2: only ML-DSA-87, ML-KEM-1024 and AES-256, and no Looma
    #[arg(long, help_heading = POLICY, value_name = "NAME")]
    profile: Option<Profile>,
    /// Key exchange groups, in order of preference [default: X25519MLKEM768 first]
    #[arg(long, help_heading = POLICY, value_delimiter = ',', value_name = "G,...")]
    groups: Vec<Group>,
    /// Sign with one-time keys: off, dual or hybrid [default: dual]
    #[arg(long, help_heading = POLICY, value_name = "MODE")]
    looma: Option<Looma>,
    /// The size of the one-time keys: compact or full [default: as strong as our key]
    #[arg(long, help_heading = POLICY, value_name = "SET", value_parser = parameter_set)]
    looma_set: Option<ParameterSet>,
    /// Pin the thread that prepares one-time keys to this core
    #[arg(long, help_heading = POLICY, value_name = "N")]
    pin_core: Option<usize>,
    /// Allow session resumption; expiry, revocation and access rules are checked again
    #[arg(long, help_heading = POLICY)]
    resumption: bool,
}

impl TlsArgs {
    /// The files to load. Without `identified`, those of our own certificates are left out.
    ///
    /// Nothing is sent. With `--ca`, a new host joins in [`CredentialFiles::prepare`].
    pub(crate) fn files(&self, identified: bool) -> anyhow::Result<CredentialFiles> {
        let has_own_files = self.cert().is_some() || self.key.is_some();
        let algorithm = self.profile.map(|_| Algorithm::MlDsa87);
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
            Some(builder) => self.trust.apply(builder.open()?.files()),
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
        if self.require == Require::Pq {
            return Err(usage(
                "--classical-cert is never used under --require pq: pass --require pq-kex or any",
            ));
        }
        Ok(files.identity(cert, self.classical_key.as_ref().unwrap_or(cert)))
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

    /// Reads `files` and builds an endpoint. `finish` adds what depends on the role.
    pub(crate) fn load(
        &self,
        files: CredentialFiles,
        finish: impl FnOnce(Builder) -> Builder,
    ) -> Result<Reloader, LoadError> {
        Reloader::new(files, |credentials| {
            finish(self.apply(Endpoint::builder(credentials))).build()
        })
    }

    fn apply(&self, builder: Builder) -> Builder {
        let mut builder = builder.require(self.require).resumption(self.resumption);
        if let Some(profile) = self.profile {
            builder = builder.profile(profile);
        }
        if !self.groups.is_empty() {
            builder = builder.groups(self.groups.clone());
        }
        if let Some(looma) = self.looma {
            builder = builder.looma(looma);
        }
        if let Some(set) = self.looma_set {
            builder = builder.looma_set(set);
        }
        if let Some(core) = self.pin_core {
            builder = builder.pin_core(core);
        }
        builder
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
    pub(crate) fn check(&self, quic: bool) -> anyhow::Result<()> {
        match quic && !self.alpn.is_empty() {
            true => Err(usage(
                "--alpn does not go with --quic: a tunnel negotiates its own protocol, \
                 and carries any other, gRPC included, without ALPN",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn apply(&self, endpoint: &Endpoint) -> Endpoint {
        endpoint.with_alpn(&self.alpn)
    }
}

fn protocol(name: &str) -> Result<String, &'static str> {
    match name.trim() {
        name if (1..=255).contains(&name.len()) => Ok(name.to_owned()),
        _ => Err("a protocol's name has 1 to 255 bytes"),
    }
}

fn parameter_set(name: &str) -> Result<ParameterSet, &'static str> {
    match name {
        "compact" => Ok(ParameterSet::Compact),
        "full" => Ok(ParameterSet::Full),
        _ => Err("expected compact or full"),
    }
}

const POLICY: &str = "Policy";
