//! Settings that are well formed, and yet can never work.
//!
//! `--check` fails on them. A process only warns, since the rest of the route may be in use.

use std::net::IpAddr;

use weftls::rustls::pki_types::DnsName;
use weftls_pki::escape;

use crate::access::Rule;
use crate::address::Address;
use crate::config::{Role, Route};
use crate::reload::CredentialFiles;

/// The first such setting of `route`, in a sentence.
pub(crate) fn flaw(route: &Route, credentials: &CredentialFiles) -> Option<String> {
    let mut rules = route.policy.rules.iter().flatten();
    (rules.find_map(|rule| rule_flaw(rule, credentials))).or_else(|| target_flaw(route))
}

fn rule_flaw(rule: &Rule, credentials: &CredentialFiles) -> Option<String> {
    let (text, cause) = match rule {
        Rule::Dns(name) if name.parse::<IpAddr>().is_ok() => (
            &**name,
            "it is an IP address, which needs an -ip rule and not a -dns one",
        ),
        Rule::Dns(name) if DnsName::try_from(name.trim_start_matches("*.")).is_err() => {
            (&**name, "it is not a DNS name")
        }
        Rule::Uri(pattern) => (
            pattern.as_str(),
            spiffe_flaw(pattern.as_str(), credentials)?,
        ),
        _ => return None,
    };
    let text = escape(text);
    Some(format!(
        "no valid certificate matches the rule \"{text:.200}\": {cause}"
    ))
}

/// By section 2 of the SPIFFE ID standard.
fn spiffe_flaw(pattern: &str, credentials: &CredentialFiles) -> Option<&'static str> {
    let (scheme, _) = pattern.split_once(':')?;
    if !scheme.eq_ignore_ascii_case("spiffe") {
        return None;
    }
    let Some(id) = pattern.strip_prefix("spiffe://") else {
        return Some("a SPIFFE ID starts with spiffe://");
    };
    // A pattern has a star only as a whole segment.
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-._*".contains(&byte);
    let (domain, path) = id.split_once('/').unzip();
    let domain = domain.unwrap_or(id);
    let mut segments = path.into_iter().flat_map(|path| path.split('/'));
    if domain.is_empty()
        || !domain
            .bytes()
            .all(|byte| is_legal(byte) && !byte.is_ascii_uppercase())
    {
        Some("a trust domain has only lower-case letters, digits, '.', '-' and '_'")
    } else if path.is_none() && domain != "**" {
        Some("a workload's SPIFFE ID has a path; add /** for all of a trust domain")
    } else if segments
        .clone()
        .any(|segment| matches!(segment, "" | "." | ".."))
    {
        Some("a SPIFFE ID has no empty segment, no . or .. and no / at its end")
    } else if !segments.all(|segment| segment.bytes().all(is_legal)) {
        Some("a SPIFFE ID's path has only letters, digits, '.', '-' and '_'")
    } else if !domain.contains('*') && !credentials.vouch_for(domain) {
        Some("its trust domain is neither the --trust-domain nor that of a --trust-bundle")
    } else {
        None
    }
}

fn target_flaw(route: &Route) -> Option<String> {
    // Each target, and whether it is reached over the transport that the route listens on.
    let targets: Vec<(&Address, bool)> = match &route.role {
        Role::Server(backends) | Role::QuicServer(backends) => {
            let is_tcp = matches!(route.role, Role::Server(_));
            backends
                .iter()
                .map(|backend| (&backend.address, is_tcp))
                .collect()
        }
        Role::Client(servers) | Role::ExposedClient(servers) => servers
            .iter()
            .map(|server| (&server.address, !server.quic))
            .collect(),
    };
    targets.into_iter().find_map(|(target, shares_transport)| {
        let cause = match target.port() {
            Some(0) => "nothing listens on port 0",
            _ if shares_transport && *target == route.listen => "that is where the route listens",
            _ => return None,
        };
        Some(format!("the target {target} can never work: {cause}"))
    })
}
