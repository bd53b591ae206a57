//! The flags that limit what a new CA may issue.

use weftls_pki::{CaLimits, NameConstraint};

#[derive(clap::Args)]
#[command(
    next_help_heading = "What it may issue (repeatable; a limit on one kind of name leaves the others free)"
)]
pub(super) struct Limits {
    /// How many levels of CAs may stand below it
    #[arg(long, value_name = "N")]
    path_length: Option<u8>,
    /// Permit only this DNS name and those below it
    #[arg(long, value_name = "DOMAIN", value_parser = NameConstraint::dns)]
    permit_dns: Vec<NameConstraint>,
    /// Permit only URIs with this host, such as a SPIFFE trust domain
    #[arg(long, value_name = "HOST", value_parser = NameConstraint::uri)]
    permit_uri: Vec<NameConstraint>,
    /// Permit only the addresses in this network, such as 10.0.0.0/8
    #[arg(long, value_name = "NETWORK", value_parser = NameConstraint::ip)]
    permit_ip: Vec<NameConstraint>,
    /// Forbid this DNS name and those below it
    #[arg(long, value_name = "DOMAIN", value_parser = NameConstraint::dns)]
    exclude_dns: Vec<NameConstraint>,
    /// Forbid URIs with this host
    #[arg(long, value_name = "HOST", value_parser = NameConstraint::uri)]
    exclude_uri: Vec<NameConstraint>,
    /// Forbid the addresses in this network
    #[arg(long, value_name = "NETWORK", value_parser = NameConstraint::ip)]
    exclude_ip: Vec<NameConstraint>,
}

impl From<Limits> for CaLimits {
    fn from(flags: Limits) -> Self {
        let permitted = [flags.permit_dns, flags.permit_uri, flags.permit_ip].concat();
        let excluded = [flags.exclude_dns, flags.exclude_uri, flags.exclude_ip].concat();
        let limits = flags
            .path_length
            .into_iter()
            .fold(Self::default(), Self::path_length);
        let limits = permitted.into_iter().fold(limits, Self::permit);
        excluded.into_iter().fold(limits, Self::exclude)
    }
}
