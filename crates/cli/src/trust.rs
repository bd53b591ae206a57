//! The flags that say whom to trust, which every command that checks chains takes.

use std::path::PathBuf;

use weftls_proxy::CredentialFiles;

use crate::values::usage;

#[derive(clap::Args)]
pub(crate) struct TrustArgs {
    /// The roots to trust; the system's are never used
    #[arg(long, env = "CACERT_PATH", value_name = "FILE")]
    pub(crate) cacert: Option<PathBuf>,
    /// More roots to trust, beside those of --cacert or of the CA; it may be empty; repeatable
    #[arg(long, value_name = "FILE")]
    extra_cacert: Vec<PathBuf>,
    /// A file of certificate revocation lists; repeatable
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Refuse a chain unless each of its issuers has a revocation list
    #[arg(long)]
    require_crl: bool,
    /// Let the --cacert roots vouch for SPIFFE IDs only in this trust domain
    #[arg(long, value_name = "DOMAIN")]
    trust_domain: Option<String>,
    /// A partner's roots, which vouch only for SPIFFE IDs in its trust domain; repeatable
    #[arg(long, value_name = "DOMAIN=FILE", value_parser = trust_bundle)]
    trust_bundle: Vec<(String, PathBuf)>,
}

impl TrustArgs {
    pub(crate) fn files(&self) -> anyhow::Result<CredentialFiles> {
        match &self.cacert {
            Some(roots) => Ok(self.apply(CredentialFiles::new(roots))),
            None => Err(usage("--cacert FILE (or CACERT_PATH) is required")),
        }
    }

    /// Adds all but the roots.
    pub(crate) fn apply(&self, files: CredentialFiles) -> CredentialFiles {
        let mut files = files.require_crl(self.require_crl);
        files = self
            .extra_cacert
            .iter()
            .fold(files, CredentialFiles::extra_roots);
        files = self.crl.iter().fold(files, CredentialFiles::crl);
        files = self
            .trust_domain
            .iter()
            .fold(files, CredentialFiles::trust_domain);
        for (domain, path) in &self.trust_bundle {
            files = files.trust_bundle(domain, path);
        }
        files
    }
}

fn trust_bundle(text: &str) -> Result<(String, PathBuf), &'static str> {
    match text.split_once('=') {
        Some((domain, path)) if !domain.is_empty() && !path.is_empty() => {
            Ok((domain.to_owned(), path.into()))
        }
        _ => Err("expected DOMAIN=FILE, such as partner.example=partner.crt"),
    }
}
