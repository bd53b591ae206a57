//! What an enrolled certificate says of its holder. A token, a rule or the previous certificate
//! fixes that, and a request never does.

use std::collections::BTreeSet;
use std::time::Duration;

use super::bars::{self, Bar};
use super::store::Session;
use crate::asn1::{self, OID, Reader};
use crate::crl::{BarId, Ledger, Mark};
use crate::csr::Csr;
use crate::name::{COMMON_NAME, Name, ORGANIZATIONAL_UNIT};
use crate::online::SERVICE_PURPOSE;
use crate::request::Validity;
use crate::template::Template;
use crate::x509::{self, AltNames, Extension, Extensions};
use crate::{Certificate, Error, Request, text};

#[derive(Clone, Debug)]
pub(super) struct Names {
    pub(super) subject: Vec<u8>,
    /// Consecutive Extensions, without the key identifiers.
    pub(super) extensions: Vec<u8>,
}

impl Names {
    pub(super) fn of_request(request: &Request) -> Result<Self, Error> {
        Ok(Self::of_template(&Template::leaf(request)?))
    }

    pub(super) fn of_certificate(old: &Certificate) -> Self {
        let template = Template::renewal(&old.fields(), Validity::Default, Duration::ZERO);
        Self::of_template(&template)
    }

    /// With the purposes of the service's own certificate, which is a server's only.
    pub(super) fn for_service(mut self) -> Self {
        let purposes = [x509::SERVER_AUTH, SERVICE_PURPOSE].map(|id| asn1::encode(OID, &[id]));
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

    pub(super) fn template(&self, lifetime: Duration) -> Template {
        let (subject, extensions) = (self.subject.clone(), self.extensions.clone());
        Template::new(subject, extensions, Validity::For(lifetime))
    }

    pub(super) fn alt_names(&self) -> AltNames {
        let list = asn1::sequence(&[&self.extensions]);
        let names = Extensions::parse(&list).and_then(|all| AltNames::parse(all.alt_names));
        names.unwrap_or_default()
    }

    /// Why these names may not be certified, if one is barred.
    pub(super) fn objection(&self, session: &dyn Session) -> Result<Option<String>, Error> {
        let names = Name(&self.subject).values(COMMON_NAME).map(Bar::Name);
        bars::objection(
            names.chain(self.alt_names().uris.into_iter().map(Bar::Uri)),
            session,
        )
    }

    /// The first thing that `csr` asks for and would not get. Parts of a subject that no access
    /// rule reads, such as a country, are left out of the certificate without complaint.
    pub(super) fn excess(&self, csr: &Csr<'_>) -> Option<String> {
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

    /// The bars that have revoked one of these names.
    pub(super) fn revocations(&self, ledger: &Ledger, mark: &Mark) -> BTreeSet<BarId> {
        ledger.revocations_of(Name(&self.subject), &self.alt_names().uris, mark)
    }

    pub(super) fn of_template(template: &Template) -> Self {
        Self {
            subject: template.subject.clone(),
            extensions: template.extensions.clone(),
        }
    }
}
