//! The flags that say which peers to accept.

use std::net::IpAddr;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use weftls::rustls::pki_types::ServerName;
use weftls_proxy::{Address, Policy, Rule, Upstream, UriPattern};

use crate::values::usage;

// One flag is required, so that nobody is admitted by oversight.
#[derive(clap::Args)]
#[group(required = true)]
#[command(next_help_heading = "Access (repeatable; any match admits)")]
pub(crate) struct AllowArgs {
    /// Admit every client whose certificate verifies
    #[arg(long, conflicts_with_all = ALLOW_RULES)]
    allow_all: bool,
    /// Admit this subject common name
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    allow_cn: Vec<String>,
    /// Admit this subject organisational unit
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    allow_ou: Vec<String>,
    /// Admit this DNS name
    #[arg(long, alias = "allow-dns-san", value_name = "NAME", value_parser = NonEmpty::new())]
    allow_dns: Vec<String>,
    /// Admit certificates for this IP address
    #[arg(long, alias = "allow-ip-san", value_name = "IP")]
    allow_ip: Vec<IpAddr>,
    /// Admit this URI; a segment may be * for any one, or ** for several
    #[arg(long, alias = "allow-uri-san", value_name = "URI", value_parser = uri)]
    allow_uri: Vec<Uri>,
    /// Admit anyone, and ask for no certificate
    #[arg(long, conflicts_with = "allow_all", conflicts_with_all = ALLOW_RULES)]
    disable_authentication: bool,
}

impl AllowArgs {
    /// The peers that these flags name exactly.
    pub(crate) fn names(&self) -> Vec<String> {
        names(
            [&self.allow_cn, &self.allow_dns],
            &self.allow_ip,
            &self.allow_uri,
        )
    }

    pub(crate) fn apply(&self, mut policy: Policy) -> Policy {
        let rules = rules(
            [&self.allow_cn, &self.allow_ou, &self.allow_dns],
            &self.allow_ip,
            &self.allow_uri,
        );
        policy.rules = (!self.allow_all && !self.disable_authentication).then_some(rules);
        policy.admit_anonymous = self.disable_authentication;
        policy
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The server's identity (--verify-* repeat; any match admits)")]
pub(crate) struct VerifyArgs {
    /// The name that the server's certificate must carry [default: the target's host]
    #[arg(long, value_name = "NAME", value_parser = server_name)]
    override_server_name: Option<ServerName<'static>>,
    /// Also demand this subject common name
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    verify_cn: Vec<String>,
    /// Also demand this subject organisational unit
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    verify_ou: Vec<String>,
    /// Also demand this DNS name
    #[arg(long, alias = "verify-dns-san", value_name = "NAME", value_parser = NonEmpty::new())]
    verify_dns: Vec<String>,
    /// Also demand this IP address
    #[arg(long, alias = "verify-ip-san", value_name = "IP")]
    verify_ip: Vec<IpAddr>,
    /// Demand this URI; used alone, it replaces the check of the server's name
    #[arg(long, alias = "verify-uri-san", value_name = "URI", value_parser = uri)]
    verify_uri: Vec<Uri>,
    /// Present no certificate
    #[arg(long)]
    disable_authentication: bool,
}

impl VerifyArgs {
    /// The names that the server at `target` is expected to have.
    pub(crate) fn names(&self, target: &Address) -> Vec<String> {
        let mut names = names(
            [&self.verify_cn, &self.verify_dns],
            &self.verify_ip,
            &self.verify_uri,
        );
        let name = self
            .override_server_name
            .as_ref()
            .map(|name| name.to_str().into());
        names.extend(name.or(target.host()).filter(|_| !self.goes_by_uri()));
        names
    }

    pub(crate) fn presents_certificate(&self) -> bool {
        !self.disable_authentication
    }

    pub(crate) fn upstream(&self, target: &Address) -> anyhow::Result<Upstream> {
        let name = match (&self.override_server_name, target.host()) {
            (Some(name), _) => name.clone(),
            (None, Some(host)) => {
                server_name(&host).map_err(|why| usage(format!("--target {target}: {why}")))?
            }
            (None, None) if self.goes_by_uri() => server_name("localhost")?,
            (None, None) => {
                return Err(usage(format!(
                    "{target} has no host name: pass --override-server-name or --verify-uri"
                )));
            }
        };
        Ok(Upstream::new(target.clone(), name))
    }

    pub(crate) fn apply(&self, mut policy: Policy) -> Policy {
        policy.rules = Some(self.rules()).filter(|rules| !rules.is_empty());
        policy.ignore_server_name = self.goes_by_uri();
        policy.anonymous = self.disable_authentication;
        policy
    }

    /// Whether URI rules replace the check of the server's name. A SPIFFE ID identifies a server by
    /// itself, but a name such as an OU does not, so any other rule keeps the check.
    fn goes_by_uri(&self) -> bool {
        self.override_server_name.is_none()
            && !self.verify_uri.is_empty()
            && self.rules().len() == self.verify_uri.len()
    }

    fn rules(&self) -> Vec<Rule> {
        rules(
            [&self.verify_cn, &self.verify_ou, &self.verify_dns],
            &self.verify_ip,
            &self.verify_uri,
        )
    }
}

fn rules([cn, ou, dns]: [&[String]; 3], ip: &[IpAddr], uri: &[Uri]) -> Vec<Rule> {
    (cn.iter().cloned().map(Rule::CommonName))
        .chain(ou.iter().cloned().map(Rule::OrganizationalUnit))
        .chain(dns.iter().cloned().map(Rule::Dns))
        .chain(ip.iter().copied().map(Rule::Ip))
        .chain(uri.iter().map(|(_, pattern)| Rule::Uri(pattern.clone())))
        .collect()
}

fn names(plain: [&[String]; 2], ip: &[IpAddr], uri: &[Uri]) -> Vec<String> {
    let exact = uri
        .iter()
        .map(|(text, _)| text)
        .filter(|text| !text.contains('*'));
    let ip = ip.iter().map(IpAddr::to_string);
    plain
        .into_iter()
        .flatten()
        .chain(exact)
        .cloned()
        .chain(ip)
        .collect()
}

/// A pattern, and the text that it was made from.
type Uri = (String, UriPattern);

fn uri(text: &str) -> anyhow::Result<Uri> {
    Ok((text.to_owned(), text.parse()?))
}

fn server_name(text: &str) -> anyhow::Result<ServerName<'static>> {
    ServerName::try_from(text.to_owned())
        .map_err(|_| anyhow::anyhow!("the name is not a DNS name or an IP address"))
}

const ALLOW_RULES: [&str; 5] = ["allow_cn", "allow_ou", "allow_dns", "allow_ip", "allow_uri"];
