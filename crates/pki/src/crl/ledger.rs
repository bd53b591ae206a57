//! What a list of a weftls CA says beyond serial numbers.
//!
//! A CA that was restored from a backup does not know all that it has issued. So its lists also
//! name enrolments and names. Nothing here is ever removed, and nothing depends on a date, so two
//! ledgers merge in any order to the same result.
//!
//! ```text
//! Ledger ::= SEQUENCE {
//!     prunedThrough INTEGER,              -- seconds since 1970
//!     enrolments    SEQUENCE OF INTEGER,  -- the serial number of each one's first certificate
//!     bars          SEQUENCE OF SEQUENCE {
//!         name    UTF8String,             -- "name COMMON-NAME", "uri URI" or "pod UID"
//!         id      OCTET STRING (SIZE (8)),
//!         revokes [0] IMPLICIT NULL OPTIONAL,
//!         lifted  [1] IMPLICIT NULL OPTIONAL } }
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::mark::Mark;
use crate::Certificate;
use crate::asn1::{self, INTEGER, OCTET_STRING, Reader, SEQUENCE, UTF8_STRING, implicit};
use crate::name::{COMMON_NAME, Name};
use crate::x509::{AltNames, Cert, SERVICE_PURPOSE};

/// The enrolments and names that a CA has revoked or barred.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// A serial number that was revoked by this time may have been pruned. A later one has not.
    pub pruned_through: u64,
    /// Each by the serial number of its first certificate.
    pub enrolments: BTreeSet<Vec<u8>>,
    /// Each time that a name was barred.
    pub bars: BTreeMap<(String, BarId), Barred>,
}

/// Random, so that a restored CA never uses one twice.
pub(super) type BarId = [u8; 8];

/// What a bar does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Barred {
    /// Whether it revokes the certificates with that name, except those whose mark has its id.
    pub revokes: bool,
    /// Whether the name may join again. This is only for the CA.
    pub lifted: bool,
}

impl Ledger {
    /// Reads the value of the extension.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let mut fields = Reader::sequence(der)?;
        let mut ledger = Self {
            pruned_through: der::Decode::from_der(fields.element(INTEGER)?.encoded).ok()?,
            ..Self::default()
        };
        let mut enrolments = fields.enter(SEQUENCE)?;
        while !enrolments.is_empty() {
            let serial = enrolments.contents(INTEGER)?;
            ledger.enrolments.insert(serial.to_vec());
        }
        let mut bars = fields.enter(SEQUENCE)?;
        while !bars.is_empty() {
            let mut bar = bars.enter(SEQUENCE)?;
            let name = str::from_utf8(bar.contents(UTF8_STRING)?).ok()?;
            let id = bar.contents(OCTET_STRING)?.try_into().ok()?;
            let [revokes, lifted] = [0, 1].map(|tag| bar.element(implicit(tag)).is_some());
            (ledger.bars).insert((name.to_owned(), id), Barred { revokes, lifted });
        }
        Some(ledger)
    }

    /// The value of the extension.
    pub fn to_der(&self) -> Vec<u8> {
        let enrolments: Vec<u8> = (self.enrolments.iter())
            .flat_map(|serial| asn1::encode(INTEGER, &[serial]))
            .collect();
        let flag = |tag, is_set: bool| match is_set {
            true => asn1::encode(implicit(tag), &[]),
            false => Vec::new(),
        };
        let bars = self.bars.iter().flat_map(|((name, id), barred)| {
            asn1::sequence(&[
                &asn1::encode(UTF8_STRING, &[name.as_bytes()]),
                &asn1::encode(OCTET_STRING, &[id]),
                &flag(0, barred.revokes),
                &flag(1, barred.lifted),
            ])
        });
        asn1::sequence(&[
            &asn1::integer(self.pruned_through),
            &asn1::sequence(&[&enrolments]),
            &asn1::sequence(&[&bars.collect::<Vec<u8>>()]),
        ])
    }

    /// Whether it has every enrolment, bar and lift that `other` has.
    pub fn includes(&self, other: &Self) -> bool {
        let has = |(key, theirs): (_, &Barred)| {
            (self.bars.get(key)).is_some_and(|ours: &Barred| ours.lifted || !theirs.lifted)
        };
        self.enrolments.is_superset(&other.enrolments) && other.bars.iter().all(has)
    }

    /// Takes in the enrolments, bars and lifts of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.enrolments.extend(other.enrolments.iter().cloned());
        for (key, theirs) in &other.bars {
            self.bars.entry(key.clone()).or_insert(*theirs).lifted |= theirs.lifted;
        }
    }

    /// With what a certificate from this ledger's CA was revoked, if it was: "enrolment" or "name".
    pub fn cause(&self, certificate: &Certificate) -> Option<&'static str> {
        self.revokes(&certificate.fields())
    }

    pub(crate) fn revokes(&self, cert: &Cert<'_>) -> Option<&'static str> {
        if self.enrolments.is_empty() && self.bars.is_empty() || cert.extensions.is_ca {
            return None;
        }
        let mark = Mark::read(cert).unwrap_or_default();
        if (self.enrolments).contains(mark.enrolment.as_deref().unwrap_or(cert.serial)) {
            return Some("enrolment");
        }
        if self.bars.is_empty() || is_service(cert) {
            return None;
        }
        let names = AltNames::parse(cert.extensions.alt_names).unwrap_or_default();
        let revocations = self.revocations_of(cert.subject, &names.uris, &mark);
        (!revocations.is_subset(&mark.postdates)).then_some("name")
    }

    /// The ids of the bars that have revoked one of these names, or the pod in `mark`.
    pub(crate) fn revocations_of(
        &self,
        subject: Name<'_>,
        uris: &[String],
        mark: &Mark,
    ) -> BTreeSet<BarId> {
        let common_name = subject.values(COMMON_NAME).last();
        (common_name.iter().map(|name| format!("name {name}")))
            .chain(uris.iter().map(|uri| format!("uri {uri}")))
            .chain(mark.pod.iter().map(|uid| format!("pod {uid}")))
            .flat_map(|name| self.bars.range((name.clone(), [0; 8])..=(name, [0xff; 8])))
            .filter_map(|((_, id), barred)| barred.revokes.then_some(*id))
            .collect()
    }
}

/// The service signs its own certificate even when it cannot read the bars, and has no token.
fn is_service(cert: &Cert<'_>) -> bool {
    let mut purposes = Reader(cert.extensions.purposes.unwrap_or_default());
    std::iter::from_fn(|| purposes.contents(asn1::OID)).any(|id| id == SERVICE_PURPOSE)
}

pub(super) const LEDGER: &[u8] = &super::private_oid(5);
