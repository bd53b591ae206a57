use std::net::IpAddr;
use std::time::Duration;

use rustls_pki_types::{DnsName, UnixTime};

use crate::x509::AltNames;
use crate::{Algorithm, CaLimits, Error, name, spiffe, text};

/// What a new certificate should say. Its names are checked when it is issued.
#[derive(Clone, Debug)]
pub struct Request {
    name: String,
    pub(crate) name_is_host: bool,
    organizational_units: Vec<String>,
    pub(crate) alt_names: AltNames,
    pub(crate) algorithm: Algorithm,
    pub(crate) validity: Validity,
    pub(crate) limits: CaLimits,
    pub(crate) no_looma: bool,
    checks_spiffe_ids: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Validity {
    Default,
    For(Duration),
    Exactly(UnixTime, UnixTime),
}

impl From<Option<Duration>> for Validity {
    fn from(lifetime: Option<Duration>) -> Self {
        lifetime.map_or(Self::Default, Self::For)
    }
}

impl Request {
    /// Asks for an ML-DSA-44 certificate with the common name `name`. In a leaf that is also a DNS
    /// name or an IP address, if it has the form of one.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            name_is_host: true,
            organizational_units: Vec::new(),
            alt_names: AltNames::default(),
            algorithm: Algorithm::default(),
            validity: Validity::Default,
            limits: CaLimits::default(),
            no_looma: false,
            checks_spiffe_ids: true,
        }
    }

    /// Sets the algorithm of the new key.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.algorithm = algorithm;
        self
    }

    /// Adds a DNS name, which may start with `*.`.
    pub fn dns(mut self, name: impl Into<String>) -> Self {
        self.alt_names.dns.push(name.into());
        self
    }

    /// Adds an IP address.
    pub fn ip(mut self, address: impl Into<IpAddr>) -> Self {
        self.alt_names.ips.push(address.into());
        self
    }

    /// Adds a URI, such as a SPIFFE ID.
    pub fn uri(mut self, uri: impl Into<String>) -> Self {
        self.alt_names.uris.push(uri.into());
        self
    }

    /// Adds an organizational unit to the subject.
    pub fn organizational_unit(mut self, unit: impl Into<String>) -> Self {
        self.organizational_units.push(unit.into());
        self
    }

    /// Keeps the name out of the DNS names and IP addresses, as for a SPIFFE workload.
    pub fn common_name_only(mut self) -> Self {
        self.name_is_host = false;
        self
    }

    /// Makes a leaf [forbid Looma](crate::Certificate::forbids_looma). Renewals keep that.
    pub fn no_looma(mut self, forbid: bool) -> Self {
        self.no_looma = forbid;
        self
    }

    /// Sets how long after issue it expires, unless its issuer expires sooner. The defaults are a
    /// day for a leaf, five years for an intermediate and ten for a root. Its start is backdated
    /// by five minutes, for slow clocks.
    pub fn valid_for(mut self, lifetime: Duration) -> Self {
        self.validity = Validity::For(lifetime);
        self
    }

    /// Sets both ends of the validity exactly, with no backdating and no cap.
    pub fn valid_between(mut self, not_before: UnixTime, not_after: UnixTime) -> Self {
        self.validity = Validity::Exactly(not_before, not_after);
        self
    }

    /// Sets what a root or an intermediate may issue. A leaf issues nothing in any case.
    pub fn limits(mut self, limits: CaLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Lets malformed SPIFFE IDs through, to test those who have to refuse them.
    #[doc(hidden)]
    pub fn danger_any_spiffe_id(mut self) -> Self {
        self.checks_spiffe_ids = false;
        self
    }

    /// The common name.
    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn subject(&self) -> Result<Vec<u8>, Error> {
        for value in self.organizational_units.iter().chain([&self.name]) {
            name::check_value(value)?;
        }
        Ok(name::encode(&self.organizational_units, &self.name))
    }

    /// The alternative names of a leaf, each once.
    pub(crate) fn alt_names(&self) -> Result<AltNames, Error> {
        let mut names = self.alt_names.clone();
        match self.name.parse() {
            _ if !self.name_is_host => {}
            Ok(address) => names.ips.insert(0, address),
            Err(_) if is_dns_name(&self.name) => names.dns.insert(0, self.name.clone()),
            Err(_) => {}
        }
        if let Some(name) = names.dns.iter().find(|name| !is_dns_name(name)) {
            return Err(refuse(
                name,
                "a DNS name (ASCII labels, with no port and no final dot)",
            ));
        }
        if let Some(uri) = names.uris.iter().find(|uri| !is_uri(uri)) {
            return Err(refuse(
                uri,
                "an absolute URI, such as spiffe://example.org/billing",
            ));
        }
        remove_repeats(&mut names.dns);
        remove_repeats(&mut names.ips);
        remove_repeats(&mut names.uris);
        if self.checks_spiffe_ids {
            spiffe::check_new(&names.uris)?;
        }
        Ok(names)
    }
}

fn is_dns_name(name: &str) -> bool {
    !name.ends_with('.') && DnsName::try_from(name.strip_prefix("*.").unwrap_or(name)).is_ok()
}

fn is_uri(uri: &str) -> bool {
    uri.split_once(':').is_some_and(|(scheme, rest)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"+-.".contains(&b))
            && !rest.is_empty()
            && rest.bytes().all(|b| b.is_ascii_graphic())
    })
}

fn remove_repeats<T: Clone + Ord>(items: &mut Vec<T>) {
    let mut seen = std::collections::BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
}

fn refuse(value: &str, wanted: &str) -> Error {
    Error::invalid(format!("\"{}\" is not {wanted}", text::escape(value)))
}
