//! What an enrolled certificate says of its holder. A token, a rule or the previous certificate
//! fixes that, and a request never does.

use std::time::Duration;

use super::Template;
use crate::asn1::{self, OID, Reader};
use crate::csr::Csr;
use crate::name::{COMMON_NAME, Name, ORGANIZATIONAL_UNIT};
use crate::request::Validity;
use crate::x509::{self, AltNames, Extension, Extensions};
use crate::{Certificate, Error, Request, text};

/// A subject, with the extensions that go with it.
#[derive(Clone, Debug)]
pub struct Names {
    /// The encoded subject.
    pub subject: Vec<u8>,
    /// Consecutive Extensions, without the key identifiers.
    pub extensions: Vec<u8>,
}

impl Names {
    /// Those of a leaf that is made for `request`.
    pub fn of_request(request: &Request) -> Result<Self, Error> {
        Ok(Self::of_template(&Template::leaf(request)?))
    }

    /// Those that a renewal of `old` keeps.
    pub fn of_certificate(old: &Certificate) -> Self {
        let template = Template::renewal(old, None, Duration::ZERO);
        Self::of_template(&template)
    }

    /// With the purposes of the service's own certificate, which is a server's only.
    pub(super) fn for_service(mut self) -> Self {
        let purposes =
            [x509::SERVER_AUTH, x509::SERVICE_PURPOSE].map(|id| asn1::encode(OID, &[id]));
        let purposes = asn1::sequence(&[&purposes.concat()]);
        let (mut list, mut extensions) = (Reader(&self.extensions), Vec::new());
        while let Some(it) = Extension::read(&mut list) {
            extensions.extend(match it.id {
                x509::EXTENDED_KEY_USAGE => x509::extension(it.id, false, &purposes),
                _ => x509::extension(it.id, it.critical, it.value),
            });
        }
        self.extensions = extensions;
        self
    }

    /// For a certificate with these names.
    pub fn template(&self, lifetime: Duration) -> Template {
        let (subject, extensions) = (self.subject.clone(), self.extensions.clone());
        Template::new(subject, extensions, Validity::For(lifetime))
    }

    /// The subject, as text that is safe to print.
    pub fn subject_text(&self) -> String {
        Name(&self.subject).to_string()
    }

    /// The subject's common names.
    pub fn common_names(&self) -> impl Iterator<Item = String> {
        Name(&self.subject).values(COMMON_NAME)
    }

    /// The URIs.
    pub fn uris(&self) -> Vec<String> {
        self.alt_names().uris
    }

    /// The DNS names, IP addresses and URIs.
    pub fn alt_name_texts(&self) -> Vec<String> {
        let names = self.alt_names();
        let addresses = names.ips.iter().map(ToString::to_string);
        (names.dns.into_iter().chain(addresses).chain(names.uris)).collect()
    }

    fn alt_names(&self) -> AltNames {
        let list = asn1::sequence(&[&self.extensions]);
        let names = Extensions::parse(&list).and_then(|all| AltNames::parse(all.alt_names));
        names.unwrap_or_default()
    }

    /// The first thing that `csr` asks for and would not get. Parts of a subject that no access
    /// rule reads, such as a country, are left out of the certificate without complaint.
    pub fn excess(&self, csr: &Csr<'_>) -> Option<String> {
        let (granted, asked, subject) = (self.alt_names(), &csr.alt_names, Name(&self.subject));
        let is_host = |name: &String| granted.dns.iter().any(|it| it.eq_ignore_ascii_case(name));
        let is_in = |kind, name: &String| subject.values(kind).any(|it| it == *name);
        let mut names = (csr.subject.values(COMMON_NAME))
            .filter(|name| !is_in(COMMON_NAME, name) && !is_host(name))
            .chain(
                (csr.subject.values(ORGANIZATIONAL_UNIT))
                    .filter(|unit| !is_in(ORGANIZATIONAL_UNIT, unit)),
            )
            .chain(asked.dns.iter().filter(|name| !is_host(name)).cloned())
            .chain(
                (asked.ips.iter().filter(|ip| !granted.ips.contains(ip))).map(|ip| ip.to_string()),
            )
            .chain((asked.uris.iter().filter(|uri| !granted.uris.contains(uri))).cloned());
        match names.next() {
            Some(name) => Some(format!("the name \"{}\"", text::escape(&name))),
            None if asked.others > 0 => Some("a kind of name that is never granted".into()),
            None if csr.extensions.is_ca => Some("a CA certificate".into()),
            None => None,
        }
    }

    pub(super) fn of_template(template: &Template) -> Self {
        Self {
            subject: template.subject.clone(),
            extensions: template.extensions.clone(),
        }
    }
}
