//! The flags that let a cluster's service accounts join. None has a default that names a cluster.

use std::path::PathBuf;

use weftls_enroll::kubernetes::{Cluster, Error, KeySource};

use crate::values::usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub(super) struct KubernetesArgs {
    /// Let service accounts join whose tokens have this "iss"; it is never contacted
    #[arg(long, value_name = "URL", requires_all = ["kubernetes_jwks", "kubernetes_trust_domain"])]
    kubernetes_issuer: Option<String>,
    /// The cluster's public keys: a file, or an https:// URL
    #[arg(long, value_name = "FILE|URL", requires = ISSUER)]
    kubernetes_jwks: Option<String>,
    /// An account gets the URI spiffe://DOMAIN/ns/NAMESPACE/sa/NAME
    #[arg(long, value_name = "DOMAIN", requires = ISSUER)]
    kubernetes_trust_domain: Option<String>,
    /// The "aud" that tokens must have
    #[arg(long, default_value = "weftls", value_name = "NAME", requires = ISSUER)]
    kubernetes_audience: String,
    /// Admit only this namespace (repeatable) [default: all]
    #[arg(long, value_name = "NAME", requires = ISSUER)]
    kubernetes_namespace: Vec<String>,
    /// The roots for the keys' URL [default: the system's]
    #[arg(long, value_name = "FILE", requires = ISSUER)]
    kubernetes_cacert: Option<PathBuf>,
    /// A bearer token for the keys' URL
    #[arg(long, value_name = "FILE", requires = ISSUER)]
    kubernetes_token_file: Option<PathBuf>,
}

impl KubernetesArgs {
    pub(super) fn cluster(&self) -> anyhow::Result<Option<Cluster>> {
        let (Some(issuer), Some(jwks), Some(domain)) = (
            &self.kubernetes_issuer,
            &self.kubernetes_jwks,
            &self.kubernetes_trust_domain,
        ) else {
            return Ok(None);
        };
        let mut keys = match jwks.contains("://") {
            true => KeySource::url(jwks).map_err(usage)?,
            false => KeySource::file(jwks),
        };
        keys = self.kubernetes_cacert.iter().fold(keys, KeySource::roots);
        keys = (self.kubernetes_token_file.iter()).fold(keys, KeySource::token_file);
        let cluster = match Cluster::new(issuer, &self.kubernetes_audience, domain, keys) {
            Err(wrong @ Error::Setting(_)) => return Err(usage(wrong)),
            made => made?,
        };
        let namespaces = self.kubernetes_namespace.iter();
        Ok(Some(namespaces.fold(cluster, Cluster::namespace)))
    }
}

const ISSUER: &str = "kubernetes_issuer";
