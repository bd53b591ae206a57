//! Rules on the names in a peer's certificate.

use std::net::IpAddr;
use std::str::FromStr;

use weftls::pki::Certificate;

/// A name that admits the peer whose verified certificate carries it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Rule {
    /// The subject's common name, exactly.
    CommonName(String),
    /// One of the subject's organisational units, exactly.
    OrganizationalUnit(String),
    /// A DNS name, in any case. A `*` on either side stands only for itself.
    Dns(String),
    /// An IP address.
    Ip(IpAddr),
    /// A URI. A SPIFFE ID matches only in a certificate that follows the X.509-SVID rules.
    Uri(UriPattern),
}

impl Rule {
    /// Whether `peer`, as a handshake gave it, carries this name.
    pub(crate) fn matches(&self, peer: &Certificate) -> bool {
        match self {
            Self::CommonName(name) => peer.common_name() == Some(name),
            Self::OrganizationalUnit(name) => peer.organizational_units().contains(name),
            Self::Dns(name) => {
                let name = name.strip_suffix('.').unwrap_or(name);
                let names = peer.dns_names();
                names.iter().any(|own| own.eq_ignore_ascii_case(name))
            }
            Self::Ip(address) => peer.ip_addresses().contains(address),
            Self::Uri(pattern) => peer.identifying_uris().any(|uri| pattern.matches(uri)),
        }
    }
}

/// A URI in which a segment may be `*`, for any one segment, or `**`, for one or more.
#[derive(Clone, Debug, PartialEq)]
pub struct UriPattern(String);

impl UriPattern {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    fn matches(&self, uri: &str) -> bool {
        let segments: Vec<&str> = uri.split('/').collect();
        // `reached[n]`: the pattern so far matches exactly the first `n` segments.
        let mut reached = vec![false; segments.len() + 1];
        reached[0] = true;
        for part in self.0.split('/') {
            let mut next = vec![false; reached.len()];
            for (n, segment) in segments.iter().enumerate() {
                next[n + 1] = match part {
                    "*" => reached[n] && is_ordinary(segment),
                    "**" => (reached[n] || next[n]) && is_ordinary(segment),
                    literal => reached[n] && literal == *segment,
                };
            }
            reached = next;
        }
        reached[segments.len()]
    }
}

impl FromStr for UriPattern {
    type Err = InvalidPattern;

    fn from_str(text: &str) -> Result<Self, InvalidPattern> {
        let partial = |part: &str| part.contains('*') && !matches!(part, "*" | "**");
        if text.split('/').any(partial) {
            return Err(InvalidPattern(
                "* and ** must be whole segments, as in /ns/*/sa",
            ));
        }
        if !text.contains(':') {
            return Err(InvalidPattern(
                "a URI starts with a scheme, as in spiffe://",
            ));
        }
        Ok(Self(text.into()))
    }
}

/// Why some text is not a [`UriPattern`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPattern(&'static str);

/// A wildcard must not cover anything that changes what the rest of the URI means.
fn is_ordinary(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..") && !segment.contains(['?', '#'])
}

#[cfg(test)]
mod tests {
    use weftls::pki::{Algorithm, Authority, Request};

    use super::*;

    #[test]
    fn each_rule_looks_at_its_own_field_only() {
        let request = Request::new("cn")
            .common_name_only()
            .organizational_unit("ou");
        let request = request.dns("dns").ip([10, 0, 0, 1]).uri("spiffe://td/uri");
        let ca = Authority::generate("root", Algorithm::MlDsa44).unwrap();
        let peer = ca.issue(&request).unwrap();
        let admits = |rule: Rule| rule.matches(peer.leaf());
        let kinds = [Rule::CommonName, Rule::OrganizationalUnit, Rule::Dns];
        for (kind, own) in kinds.into_iter().zip(["cn", "ou", "dns"]) {
            for name in ["cn", "ou", "dns", "root", "c", ""] {
                assert_eq!(admits(kind(name.into())), name == own, "{name} as {own}");
            }
        }
        assert!(admits(Rule::Dns("DNS.".into())));
        assert_eq!(
            [1, 2].map(|n| admits(Rule::Ip([10, 0, 0, n].into()))),
            [true, false]
        );
        let uri = |pattern: &str| admits(Rule::Uri(pattern.parse().unwrap()));
        assert_eq!(["spiffe://td/*", "spiffe://td"].map(uri), [true, false]);
    }

    #[test]
    fn wildcards_cover_whole_ordinary_segments() {
        for (pattern, uri, expected) in [
            ("spiffe://td/a", "spiffe://td/a", true),
            ("spiffe://td/a", "spiffe://td/ab", false),
            ("spiffe://td/a", "spiffe://td/a/b", false),
            ("spiffe://td/*", "spiffe://td/a", true),
            ("spiffe://td/*", "spiffe://td/a/b", false),
            ("spiffe://td/*", "spiffe://td/", false),
            ("spiffe://*/a", "spiffe://other/a", true),
            ("spiffe://td/**", "spiffe://td/a/b/c", true),
            ("spiffe://td/**", "spiffe://td", false),
            ("spiffe://td/**", "spiffe://td.example/a", false),
            ("spiffe://td/**/z", "spiffe://td/a/z/z", true),
            ("spiffe://td/a/**", "spiffe://td/a/../admin", false),
            ("spiffe://td/*/admin", "spiffe://td/guest?/admin", false),
        ] {
            let matched = pattern.parse::<UriPattern>().unwrap().matches(uri);
            assert_eq!(matched, expected, "{pattern} on {uri}");
        }
        for pattern in ["spiffe://td/web-*", "spiffe://td/***", "web", ""] {
            assert!(pattern.parse::<UriPattern>().is_err(), "{pattern}");
        }
    }

    #[test]
    fn matching_agrees_with_backtracking() {
        fn backtrack(pattern: &[&str], uri: &[&str]) -> bool {
            match (pattern, uri) {
                ([], _) | (_, []) => pattern.is_empty() && uri.is_empty(),
                (["*" | "**", ..], ["" | "..", ..]) => false,
                (["*", rest @ ..], [_, tail @ ..]) => backtrack(rest, tail),
                (["**", rest @ ..], [_, tail @ ..]) => {
                    backtrack(rest, tail) || backtrack(pattern, tail)
                }
                ([part, rest @ ..], [head, tail @ ..]) => part == head && backtrack(rest, tail),
            }
        }

        let mut rng = fastrand::Rng::with_seed(2);
        let mut draw = |parts: [&'static str; 4]| -> Vec<&str> {
            let path = (0..rng.usize(..5)).map(|_| parts[rng.usize(..4)]);
            ["s:"].into_iter().chain(path).collect()
        };
        for _ in 0..5000 {
            let (pattern, uri) = (draw(["a", "b", "*", "**"]), draw(["a", "b", "", ".."]));
            let parsed: UriPattern = pattern.join("/").parse().unwrap();
            assert_eq!(parsed.matches(&uri.join("/")), backtrack(&pattern, &uri));
        }
    }
}
