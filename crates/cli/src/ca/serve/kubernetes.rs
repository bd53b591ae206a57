//! The flags that let a cluster's service accounts join. None has a default that names a cluster.

use std::path::PathBuf;

use clap::ArgGroup;
use weftls_ca::kubernetes::{Cluster, Error, Settings, Source};

use crate::values::usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes", group(ArgGroup::new(CLUSTER).requires("kubernetes_trust_domain")))]
pub(super) struct KubernetesArgs {
    /// Let service accounts join whose tokens this API server accepts, such as https://kubernetes.default.svc
    #[arg(long, value_name = "URL", group = CLUSTER)]
    kubernetes_api: Option<String>,
    /// For a cluster that is out of reach, its public keys: a file, or an https:// URL. A deleted pod's token then works until it expires
    #[arg(long, value_name = "FILE|URL", group = CLUSTER, requires = "kubernetes_issuer")]
    kubernetes_jwks: Option<String>,
    /// The "iss" that tokens must have; it is never contacted [default: what the API server says]
    #[arg(long, value_name = "URL", requires = CLUSTER)]
    kubernetes_issuer: Option<String>,
    /// An account gets the URI spiffe://DOMAIN/ns/NAMESPACE/sa/NAME
    #[arg(long, value_name = "DOMAIN", requires = CLUSTER)]
    kubernetes_trust_domain: Option<String>,
    /// It also gets this DNS name, such as {account}.{namespace}.svc (repeatable)
    #[arg(long, value_name = "TEMPLATE", requires = CLUSTER)]
    kubernetes_dns: Vec<String>,
    /// The "aud" that tokens must have
    #[arg(long, default_value = "weftls", value_name = "NAME", requires = CLUSTER)]
    kubernetes_audience: String,
    /// Admit only this namespace (repeatable) [default: all]
    #[arg(long, value_name = "NAME", requires = CLUSTER)]
    kubernetes_namespace: Vec<String>,
    /// The roots for the API server, or for the keys' URL [default: the system's]
    #[arg(long, value_name = "FILE", requires = CLUSTER)]
    kubernetes_cacert: Option<PathBuf>,
    /// The CA's own bearer token for it
    #[arg(long, value_name = "FILE", requires = CLUSTER)]
    kubernetes_token_file: Option<PathBuf>,
}

impl KubernetesArgs {
    /// No pod gets one of `own_names`, which are the service's DNS names.
    pub(super) fn cluster(&self, own_names: Vec<String>) -> anyhow::Result<Option<Cluster>> {
        let mut source = match (&self.kubernetes_api, &self.kubernetes_jwks) {
            (Some(url), _) => Source::api_server(url).map_err(usage)?,
            (_, Some(url)) if url.contains("://") => Source::url(url).map_err(usage)?,
            (_, Some(path)) => Source::file(path),
            (None, None) => return Ok(None),
        };
        source = self.kubernetes_cacert.iter().fold(source, Source::roots);
        source = (self.kubernetes_token_file.iter()).fold(source, Source::token_file);
        let settings = Settings {
            source,
            issuer: self.kubernetes_issuer.clone(),
            audience: self.kubernetes_audience.clone(),
            trust_domain: self.kubernetes_trust_domain.clone().unwrap_or_default(),
            namespaces: self.kubernetes_namespace.clone(),
            dns_templates: self.kubernetes_dns.clone(),
            reserved_names: own_names,
        };
        match Cluster::new(settings) {
            Err(wrong @ Error::Setting(_)) => Err(usage(wrong)),
            made => Ok(Some(made?)),
        }
    }
}

const CLUSTER: &str = "kubernetes_cluster";
