//! `X-Forwarded-Client-Cert`, which tells a backend who called.

use std::fmt::Write;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use weftls::pki::Certificate;

pub(super) const HEADER: HeaderName = HeaderName::from_static("x-forwarded-client-cert");

/// The header's value in Envoy's format. It has only the names that an access rule could match.
pub(super) fn describe(peer: &Certificate) -> HeaderValue {
    // RFC 4514 writes the last attribute first.
    let units = peer.organizational_units().iter().rev();
    let attributes: Vec<_> = (peer.common_name().map(|name| ("CN", name)).into_iter())
        .chain(units.map(|unit| ("OU", unit.as_str())))
        .map(|(kind, value)| format!("{kind}={}", attribute(value)))
        .collect();
    let hash = hex::encode(Sha256::digest(peer.der()));
    let mut text = format!("Hash={hash};Subject=\"{}\"", attributes.join(","));
    let uris = peer.identifying_uris().map(|uri| ("URI", uri));
    for (key, name) in uris.chain(peer.dns_names().iter().map(|name| ("DNS", name.as_str()))) {
        let name = escape(name, '%', |_, byte| {
            byte.is_ascii_graphic() && !b"\"\\".contains(&byte)
        });
        let quote = if name.contains([',', ';', '=']) {
            "\""
        } else {
            ""
        };
        let _ = write!(text, ";{key}={quote}{name}{quote}");
    }
    HeaderValue::try_from(text).expect("only printable ASCII is left")
}

/// Removes whatever a backend could take for our header, or for those of RFC 9440.
pub(super) fn remove_claims(headers: &mut HeaderMap) {
    let claims: Vec<_> = headers
        .keys()
        .filter(|name| is_claim(name))
        .cloned()
        .collect();
    for name in claims {
        headers.remove(name);
    }
}

/// CGI and its heirs turn `-`, and sometimes all other punctuation, into `_`.
fn is_claim(name: &HeaderName) -> bool {
    let merged = |byte: u8| {
        if byte.is_ascii_alphanumeric() {
            byte
        } else {
            b'-'
        }
    };
    let name = name.as_str();
    [HEADER.as_str(), "client-cert", "client-cert-chain"]
        .iter()
        .any(|claim| name.len() == claim.len() && name.bytes().map(merged).eq(claim.bytes()))
}

/// Uses RFC 4514's hex escapes alone, so that even a parser that splits at every separator, with no
/// regard for quotes, finds none inside a value.
fn attribute(value: &str) -> String {
    escape(value, '\\', |place, byte| match byte {
        b' ' => place != 0 && place != value.len() - 1,
        b'#' => place != 0,
        _ => byte.is_ascii_graphic() && !b"\"+,;<=>\\".contains(&byte),
    })
}

fn escape(text: &str, mark: char, is_plain: impl Fn(usize, u8) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (place, byte) in text.bytes().enumerate() {
        let _ = match is_plain(place, byte) {
            true => escaped.write_char(byte.into()),
            false => write!(escaped, "{mark}{byte:02X}"),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use weftls::pki::{Algorithm, Authority, Request};

    use super::*;

    /// What follows the hash.
    fn names(request: Request) -> String {
        let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
        let peer = ca.issue(&request).unwrap();
        let hash = hex::encode(Sha256::digest(peer.leaf().der()));
        let value = describe(peer.leaf());
        let rest = value
            .to_str()
            .unwrap()
            .strip_prefix(&format!("Hash={hash};"));
        rest.unwrap().to_owned()
    }

    #[test]
    fn it_has_the_names_that_count() {
        let billing = || Request::new("billing").uri("spiffe://shop/billing");
        assert_eq!(
            names(billing().organizational_unit("payments")),
            r#"Subject="CN=billing,OU=payments";URI=spiffe://shop/billing;DNS=billing"#
        );
        // Beside another URI, a SPIFFE ID admits nobody.
        assert_eq!(
            names(billing().uri("urn:a;b=c").danger_any_spiffe_id()),
            r#"Subject="CN=billing";URI="urn:a;b=c";DNS=billing"#
        );
    }

    #[test]
    fn a_name_cannot_add_a_field() {
        assert_eq!(
            names(Request::new(r#"#é";URI=x,CN=y\"#).common_name_only()),
            r#"Subject="CN=\23\C3\A9\22\3BURI\3Dx\2CCN\3Dy\5C""#
        );
        assert_eq!(attribute(" a b\r\n "), r"\20a b\0D\0A\20");
    }

    #[test]
    fn every_spelling_of_a_claim_is_removed() {
        let names = [
            "X-Forwarded-Client-Cert",
            "x_forwarded_client_cert",
            "X.Forwarded-Client_CERT",
            "client~cert",
            "Client_Cert_Chain",
            "client-certs",
        ];
        let header = |name: &str| (name.parse().unwrap(), HeaderValue::from_static("forged"));
        let mut headers: HeaderMap = names.into_iter().chain(names).map(header).collect();
        remove_claims(&mut headers);
        assert!(headers.keys().eq(["client-certs"]));
    }
}
