//! Name constraints (RFC 5280, section 4.2.1.10).

use std::fmt;
use std::net::IpAddr;
use std::sync::OnceLock;

use rustls_pki_types::DnsName;

use crate::asn1::{self, Reader, SEQUENCE, explicit};
use crate::name::{EMAIL_ADDRESS, Name};
use crate::x509::{Cert, DIRECTORY_NAME, DNS_NAME, EMAIL, IP_ADDRESS, URI};
use crate::{Error, text};

/// Some names that a new CA may or may not certify, for its [`CaLimits`](crate::CaLimits).
#[derive(Clone, Debug)]
pub struct NameConstraint(pub(crate) GeneralName);

impl NameConstraint {
    /// A DNS name and all below it, such as `example.org`. With a leading dot, only those below.
    pub fn dns(domain: &str) -> Result<Self, Error> {
        Self::of_domain(DNS_NAME, domain)
    }

    /// URIs with exactly this host, such as a SPIFFE trust domain. With a leading dot, those whose
    /// hosts are below it.
    pub fn uri(host: &str) -> Result<Self, Error> {
        Self::of_domain(URI, host)
    }

    /// A network such as `10.0.0.0/8`, or one address.
    pub fn ip(network: &str) -> Result<Self, Error> {
        let parse = || {
            let (address, prefix) = network.split_once('/').unzip();
            let address = match address.unwrap_or(network).parse().ok()? {
                IpAddr::V4(v4) => v4.octets().to_vec(),
                IpAddr::V6(v6) => v6.octets().to_vec(),
            };
            let bits = 8 * address.len();
            let prefix = prefix.map_or(Some(bits), |prefix| prefix.parse().ok())?;
            let mask_of =
                |index: usize| (0xff00_u16 >> prefix.saturating_sub(8 * index).min(8)) as u8;
            let mask = Vec::from_iter((0..address.len()).map(mask_of));
            let is_network = address
                .iter()
                .zip(&mask)
                .all(|(byte, mask)| byte & !mask == 0);
            (prefix <= bits && is_network).then(|| [address, mask].concat())
        };
        let base = parse().ok_or_else(|| refuse(network, "a network, such as 10.0.0.0/8"))?;
        Ok(Self(GeneralName::new(IP_ADDRESS, base)))
    }

    fn of_domain(tag: u8, domain: &str) -> Result<Self, Error> {
        let name = domain.strip_prefix('.').unwrap_or(domain);
        match !name.ends_with('.') && DnsName::try_from(name).is_ok() {
            true => Ok(Self(GeneralName::new(tag, domain))),
            false => Err(refuse(
                domain,
                "a bare domain, such as example.org or .example.org, with no scheme and no *",
            )),
        }
    }
}

/// The names that a CA may certify, and those that it may not.
///
/// Each kind of name stands apart: permitting some DNS names says nothing about URIs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Constraints {
    pub(crate) permitted: Vec<GeneralName>,
    pub(crate) excluded: Vec<GeneralName>,
}

impl Constraints {
    /// Reads the value of the extension.
    pub(crate) fn parse(value: &[u8]) -> Option<Self> {
        let mut fields = Reader::sequence(value)?;
        let mut subtrees = |number| {
            let mut list = fields.enter(explicit(number)).unwrap_or(Reader(&[]));
            let mut bases = Vec::new();
            while !list.is_empty() {
                let mut subtree = list.enter(SEQUENCE)?;
                let base = subtree.any()?;
                // RFC 5280 forbids the minimum and maximum that could follow.
                subtree.end()?;
                bases.push(GeneralName::new(base.tag, base.contents));
            }
            Some(bases)
        };
        let (permitted, excluded) = (subtrees(0)?, subtrees(1)?);
        fields.end().map(|()| Self {
            permitted,
            excluded,
        })
    }

    /// The value of the extension.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let subtrees = |number, bases: &[GeneralName]| {
            let subtree = |base: &GeneralName| asn1::sequence(&[&base.encode()]);
            let list: Vec<u8> = bases.iter().flat_map(subtree).collect();
            match list.is_empty() {
                true => list,
                false => asn1::encode(explicit(number), &[&list]),
            }
        };
        asn1::sequence(&[&subtrees(0, &self.permitted), &subtrees(1, &self.excluded)])
    }

    pub(crate) fn len(&self) -> usize {
        self.permitted.len() + self.excluded.len()
    }

    /// Checks the subject and the alternative names of a certificate below the CA.
    ///
    /// The error completes the sentence "the certificate has ...".
    pub(crate) fn check_certificate(&self, cert: &Cert<'_>) -> Result<(), String> {
        let mut names = Vec::new();
        let mut alt_names = Reader(cert.extensions.alt_names);
        while !alt_names.is_empty() {
            let name = alt_names.any().ok_or("a malformed name")?;
            names.push(GeneralName::new(name.tag, name.contents));
        }
        if !cert.subject.is_empty() {
            names.push(GeneralName::new(DIRECTORY_NAME, cert.subject.0));
        }
        let addresses = cert.subject.values(EMAIL_ADDRESS);
        names.extend(addresses.map(|address| GeneralName::new(EMAIL, address)));

        if names.len() * self.len() > MAX_COMPARISONS {
            return Err(format!("too many names ({}) to compare", names.len()));
        }
        names.iter().try_for_each(|name| self.check(name))
    }

    /// Whether the CA could have certified `common_name` as the kind of name that it looks like.
    pub(crate) fn allow_common_name(&self, common_name: &str) -> bool {
        let name = match common_name.parse() {
            Ok(IpAddr::V4(address)) => GeneralName::new(IP_ADDRESS, address.octets()),
            Ok(IpAddr::V6(address)) => GeneralName::new(IP_ADDRESS, address.octets()),
            Err(_) if common_name.contains("://") => GeneralName::new(URI, common_name),
            Err(_) if common_name.contains('@') => GeneralName::new(EMAIL, common_name),
            // A person or a title, of which no constraint speaks.
            Err(_) if common_name.trim().contains(' ') => return true,
            Err(_) => GeneralName::new(DNS_NAME, common_name),
        };
        self.check(&name).is_ok()
    }

    fn check(&self, name: &GeneralName) -> Result<(), String> {
        let is_same_kind = |base: &&GeneralName| base.tag == name.tag;
        let contains = |base: &GeneralName| {
            base.contains(name).ok_or_else(|| match name.tag {
                DNS_NAME | IP_ADDRESS | URI | EMAIL | DIRECTORY_NAME => {
                    format!("the name {name}, which cannot be compared with the constraint {base}")
                }
                _ => format!("{name}, and constraints on that kind of name are not supported"),
            })
        };
        for base in self.excluded.iter().filter(is_same_kind) {
            if contains(base)? {
                return Err(format!("the name {name}, and {base} is excluded"));
            }
        }
        let mut permitted = self.permitted.iter().filter(is_same_kind).peekable();
        let Some(first) = permitted.peek().copied() else {
            return Ok(());
        };
        if permitted.any(|base| base.contains(name) == Some(true)) {
            return Ok(());
        }
        contains(first)?;
        Err(format!(
            "the name {name}, which is outside the permitted names, such as {first}"
        ))
    }
}

/// A name of any kind, or the base of a constraint on that kind.
#[derive(Clone, Debug)]
pub(crate) struct GeneralName {
    pub(crate) tag: u8,
    contents: Vec<u8>,
    /// For a directory name, the form in which it is compared. That is slow to make, so it
    /// waits for a comparison, which a stranger's certificate never reaches.
    canonical: OnceLock<Vec<u8>>,
}

impl GeneralName {
    pub(crate) fn new(tag: u8, contents: impl Into<Vec<u8>>) -> Self {
        Self {
            tag,
            contents: contents.into(),
            canonical: OnceLock::new(),
        }
    }

    fn canonical(&self) -> &[u8] {
        (self.canonical).get_or_init(|| Name(&self.contents).canonical())
    }

    fn encode(&self) -> Vec<u8> {
        asn1::encode(self.tag, &[&self.contents])
    }

    /// Whether `name`, of the same kind, lies within this base. `None` if there is no telling.
    fn contains(&self, name: &Self) -> Option<bool> {
        let texts = || str::from_utf8(&self.contents).ok().zip(name.as_text());
        match self.tag {
            DNS_NAME => {
                let (base, name) = texts()?;
                Some(host_is_within(name, base)? || host_is_within(name, &format!(".{base}"))?)
            }
            URI => {
                let (base, uri) = texts()?;
                host_is_within(host_of(uri)?, base)
            }
            EMAIL => {
                let (base, address) = texts()?;
                let (mailbox, host) = address.split_once('@')?;
                match base.split_once('@') {
                    Some((only, base)) => Some(host_is_within(host, base)? && mailbox == only),
                    None => host_is_within(host, base),
                }
            }
            IP_ADDRESS => {
                let (network, mask) = self.contents.split_at(self.contents.len() / 2);
                let mut bytes = name.contents.iter().zip(network).zip(mask);
                let agrees = bytes.all(|((own, network), mask)| (own ^ network) & mask == 0);
                Some(name.contents.len() == network.len() && agrees)
            }
            DIRECTORY_NAME => Some(name.canonical().starts_with(self.canonical())),
            _ => None,
        }
    }

    fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.contents).ok()
    }
}

/// As OpenSSL's configuration spells it, and safe to print.
impl fmt::Display for GeneralName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |bytes: &[u8]| match <[u8; 4]>::try_from(bytes) {
            Ok(v4) => Some(IpAddr::from(v4)),
            Err(_) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
        };
        let text = text::escape(&String::from_utf8_lossy(&self.contents));
        match self.tag {
            DNS_NAME => write!(f, "DNS:{text}"),
            URI => write!(f, "URI:{text}"),
            EMAIL => write!(f, "email:{text}"),
            DIRECTORY_NAME => write!(f, "\"{}\"", Name(&self.contents)),
            IP_ADDRESS => {
                let (network, mask) = self.contents.split_at(self.contents.len() / 2);
                let prefix: u32 = mask.iter().map(|byte| byte.count_ones()).sum();
                match (address(&self.contents), address(network)) {
                    (Some(address), _) => write!(f, "IP:{address}"),
                    (None, Some(network)) => write!(f, "IP:{network}/{prefix}"),
                    (None, None) => f.write_str("a malformed IP address"),
                }
            }
            tag => f.write_str(match tag & 0x1f {
                0 => "an otherName",
                3 => "an x400Address",
                5 => "an ediPartyName",
                8 => "a registeredID",
                _ => "a name of an unknown kind",
            }),
        }
    }
}

/// `.example.org` stands for the hosts below that domain, and `example.org` for that one host.
fn host_is_within(host: &str, base: &str) -> Option<bool> {
    let plain = |name: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.*".contains(c);
        let name = name.trim_end_matches('.');
        name.chars()
            .all(is_plain)
            .then(|| name.to_ascii_lowercase())
    };
    let (host, base) = (plain(host)?, plain(base)?);
    Some(base.is_empty() || host == base || base.starts_with('.') && host.ends_with(&base))
}

/// The domain name in a URI. One that has none, such as a URN, can meet no constraint on URIs.
fn host_of(uri: &str) -> Option<&str> {
    let rest = uri.split_once(':')?.1.strip_prefix("//")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    // Parsers disagree on whether a backslash ends the authority.
    if authority.contains('\\') {
        return None;
    }
    let host = authority.rsplit('@').next()?.split(':').next()?;
    (!host.is_empty() && host.parse::<IpAddr>().is_err()).then_some(host)
}

fn refuse(value: &str, wanted: &str) -> Error {
    Error::invalid(format!("\"{}\" is not {wanted}", text::escape(value)))
}

/// Between the names of one certificate and the constraints of one CA. webpki has the same limit.
const MAX_COMPARISONS: usize = 250_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_has_its_own_way_of_matching() {
        for (tag, base, name, expected) in [
            (DNS_NAME, "example.org", "EXAMPLE.org", Some(true)),
            (DNS_NAME, "example.org", "a.b.example.org.", Some(true)),
            (DNS_NAME, "example.org", "badexample.org", Some(false)),
            (DNS_NAME, ".example.org", "example.org", Some(false)),
            (DNS_NAME, ".example.org", "*.example.org", Some(true)),
            (DNS_NAME, "", "anything", Some(true)),
            (DNS_NAME, "example.org", "a\0.example.org", None),
            (URI, "shop", "spiffe://shop/a", Some(true)),
            (URI, "shop", "https://me:pw@SHOP:443?x", Some(true)),
            (URI, "shop", "spiffe://a.shop/a", Some(false)),
            (URI, ".shop", "spiffe://a.shop/a", Some(true)),
            (URI, ".shop", "spiffe://shop/a", Some(false)),
            (URI, "shop", "spiffe://shop@bank/a", Some(false)),
            (URI, "shop", "spiffe://bank/@shop", Some(false)),
            (URI, "shop", "spiffe://bank#@shop", Some(false)),
            (URI, "shop", "https://bank\\@shop", None),
            (URI, "shop", "spiffe://%73hop/a", None),
            (URI, "shop", "urn:x://shop", None),
            (URI, "shop", "https://10.0.0.1/", None),
            (URI, "shop", "https://[::1]/", None),
            (URI, "spiffe://shop", "spiffe://shop/a", None),
            (EMAIL, "shop", "me@Shop", Some(true)),
            (EMAIL, "shop", "me@a.shop", Some(false)),
            (EMAIL, ".shop", "me@a.shop", Some(true)),
            (EMAIL, "me@shop", "me@SHOP", Some(true)),
            (EMAIL, "me@shop", "Me@shop", Some(false)),
            (EMAIL, "shop", "me@bank@shop", None),
        ] {
            let found = GeneralName::new(tag, base).contains(&GeneralName::new(tag, name));
            assert_eq!(found, expected, "{name} in {base}");
        }
    }
}
