//! SPIFFE IDs, and the rules for a certificate that carries one (X.509-SVID).

use crate::x509::{CRL_SIGN, Cert, KEY_CERT_SIGN};
use crate::{Error, text};

/// The trust domain of a URI with the scheme `spiffe`, in lower case.
pub(crate) fn trust_domain(uri: &str) -> Option<String> {
    let (scheme, rest) = uri.split_once(':')?;
    let domain = rest.trim_start_matches('/').split('/').next()?;
    scheme
        .eq_ignore_ascii_case("spiffe")
        .then(|| domain.to_ascii_lowercase())
}

/// Reads a trust domain as an operator writes it: `example.org` or `spiffe://example.org`.
pub(crate) fn parse_trust_domain(text: &str) -> Result<String, Error> {
    let domain = text.strip_prefix("spiffe://").unwrap_or(text);
    let domain = domain.strip_suffix('/').unwrap_or(domain);
    match is_trust_domain(domain) {
        true => Ok(domain.to_ascii_lowercase()),
        false => Err(Error::invalid(format!(
            "\"{}\" is not a SPIFFE trust domain, such as example.org",
            text::escape(text)
        ))),
    }
}

/// Why a certificate with these URIs, one of them a SPIFFE ID, may not identify a workload.
pub(crate) fn fault(cert: &Cert<'_>, uris: &[String]) -> Option<&'static str> {
    let [uri] = uris else {
        return Some("it has more than one URI");
    };
    let usage = cert.extensions.key_usage.unwrap_or(0);
    if cert.extensions.is_ca || usage & (KEY_CERT_SIGN | CRL_SIGN) != 0 {
        return Some("it may sign certificates or revocation lists");
    }
    let id = (uri.split_once(':')).and_then(|(_, rest)| rest.strip_prefix("//"));
    match id.and_then(|id| id.split_once('/')) {
        Some((domain, path)) if is_trust_domain(domain) && !path.is_empty() => None,
        _ => Some("its URI is not of the form spiffe://DOMAIN/PATH"),
    }
}

fn is_trust_domain(domain: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=255).contains(&domain.len()) && domain.chars().all(is_allowed)
}
