//! The names in a pod's certificate. Whoever can create an account chooses its name, so that name
//! alone must never match a rule, or a name of another namespace.

use tracing::warn;
use weftls::rustls::pki_types::DnsName;
use weftls_pki::{Request, online};

use super::Error;

#[derive(Debug)]
pub(super) struct Naming {
    trust_domain: String,
    templates: Vec<String>,
    /// The CA's own DNS names, which may start with `*.`.
    reserved: Vec<String>,
}

impl Naming {
    pub(super) fn new(
        trust_domain: String,
        templates: Vec<String>,
        reserved: Vec<String>,
    ) -> Result<Self, Error> {
        if !is_name(&trust_domain) {
            return Err(Error::Setting(format!(
                "{trust_domain:?} is not a trust domain in lower case, such as example.org"
            )));
        }
        let suffixes: Vec<_> =
            (templates.iter().map(|template| suffix(template))).collect::<Result<_, _>>()?;
        for (long, template) in suffixes.iter().zip(&templates) {
            // With `.example` beside `.svc.example`, the namespace `svc` would get everyone's names.
            if let Some(short) =
                (suffixes.iter()).find(|short| long != *short && long.ends_with(*short))
            {
                return Err(Error::Setting(format!(
                    "a namespace could claim the names of {template:?} through the template that \
                     ends in {short:?}"
                )));
            }
        }
        Ok(Self {
            trust_domain,
            templates,
            reserved,
        })
    }

    pub(super) fn request(&self, account: &Account<'_>) -> Request {
        let Account {
            namespace, name, ..
        } = account;
        let uri = format!("spiffe://{}/ns/{namespace}/sa/{name}", self.trust_domain);
        let request = Request::new(account.common_name())
            .common_name_only()
            .uri(uri);
        let hosts = (self.templates.iter()).map(|template| fill(template, namespace, name));
        let is_allowed = |host: &String| {
            let cause = match DnsName::try_from(host.as_str()) {
                Err(_) => "it is not a valid one",
                Ok(_) if self.is_reserved(host) => "it is the CA's",
                Ok(_) => return true,
            };
            warn!(host, cause, "leaving a DNS name out of a pod's certificate");
            false
        };
        hosts.filter(is_allowed).fold(request, Request::dns)
    }

    fn is_reserved(&self, host: &str) -> bool {
        let parent = host.split_once('.').map_or("", |(_, parent)| parent);
        self.reserved
            .iter()
            .any(|own| match own.strip_prefix("*.") {
                Some(own_parent) => own_parent.eq_ignore_ascii_case(parent),
                None => own.eq_ignore_ascii_case(host),
            })
    }
}

pub(super) struct Account<'a> {
    /// `system:serviceaccount:NAMESPACE:NAME`.
    subject: &'a str,
    pub(super) namespace: &'a str,
    name: &'a str,
}

impl<'a> Account<'a> {
    pub(super) fn parse(subject: &'a str) -> Option<Self> {
        let account = subject.strip_prefix("system:serviceaccount:")?;
        let (namespace, name) = account.split_once(':')?;
        (is_name(namespace) && !namespace.contains('.') && is_name(name)).then_some(Self {
            subject,
            namespace,
            name,
        })
    }

    /// The subject, or its start and its hash if it is longer than RFC 5280 allows. No account has
    /// a `~`, so none can be named after another's short form.
    fn common_name(&self) -> String {
        if self.subject.len() <= 64 {
            return self.subject.to_owned();
        }
        let hash = online::sha256(self.subject.as_bytes());
        format!("{}~{}", &self.subject[..31], hex::encode(&hash[..16]))
    }
}

/// Whether `text` can be one part of a SPIFFE ID. Kubernetes allows no other names.
pub(super) fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-._".contains(c))
}

/// What follows `{namespace}` in a template. It is fixed, so each name tells its namespace.
fn suffix(template: &str) -> Result<&str, Error> {
    let wrong = |cause: &str| Err(Error::Setting(format!("the template {template:?} {cause}")));
    let is_label = |(before, after): &(&str, &str)| {
        (before.is_empty() || before.ends_with('.')) && after.starts_with('.')
    };
    let Some((_, suffix)) = template.rsplit_once("{namespace}").filter(is_label) else {
        return wrong("needs {namespace} as a whole label, as in {account}.{namespace}.svc");
    };
    let example = fill(template, "a", "a");
    if suffix.contains("{account}") {
        wrong("needs {account} to the left of {namespace}")
    } else if !is_name(&example) || example.ends_with('.') || DnsName::try_from(example).is_err() {
        wrong("does not make a DNS name in lower case")
    } else {
        Ok(suffix)
    }
}

fn fill(template: &str, namespace: &str, account: &str) -> String {
    (template.replace("{namespace}", namespace)).replace("{account}", account)
}
