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

/// Refuses to put `uris` in a new leaf if they break the SPIFFE-ID or X509-SVID specification.
///
/// Reading is more lenient, so that certificates from elsewhere keep working.
pub(crate) fn check_new(uris: &[String]) -> Result<(), Error> {
    let Some(id) = uris.iter().find(|uri| trust_domain(uri).is_some()) else {
        return Ok(());
    };
    let cause = match malformation(id) {
        Some(cause) => format!("is not a SPIFFE ID: {cause}"),
        None if uris.len() > 1 => "is a SPIFFE ID, so it has to be the only URI".into(),
        None => return Ok(()),
    };
    Err(Error::invalid(format!(
        "\"{:.300}\" {cause}",
        text::escape(id)
    )))
}

fn malformation(id: &str) -> Option<&'static str> {
    let rest = id.strip_prefix("spiffe://");
    let Some((domain, path)) = rest.and_then(|rest| rest.split_once('/')) else {
        return Some("the form is spiffe://DOMAIN/PATH");
    };
    if !is_trust_domain(domain) || domain.contains(|c: char| c.is_ascii_uppercase()) {
        Some("its domain has to be 1 to 255 lower-case letters, digits, '-', '_' or '.'")
    } else if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        Some("no part of its path may be empty, \".\" or \"..\"")
    } else if !path.chars().all(|c| c == '/' || is_plain(c)) {
        Some("its path may hold only letters, digits, '-', '_' and '.'")
    } else if id.len() > 2048 {
        Some("it is longer than 2,048 bytes")
    } else {
        None
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn is_trust_domain(domain: &str) -> bool {
    (1..=255).contains(&domain.len()) && domain.chars().all(is_plain)
}
