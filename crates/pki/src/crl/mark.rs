//! The extension by which a certificate says where it stands in a [`Ledger`](super::Ledger).
//!
//! ```text
//! Mark ::= SEQUENCE {
//!     origin    ENUMERATED { file (0), token (1), vouched (2) },
//!     enrolment INTEGER OPTIONAL,  -- absent in the first certificate, whose serial number it is
//!     postdates SEQUENCE OF OCTET STRING (SIZE (8)),
//!     pod       UTF8String OPTIONAL,  -- the UID of a Kubernetes pod
//!     grace     INTEGER DEFAULT 0 }  -- in seconds
//! ```

use std::collections::BTreeSet;
use std::time::Duration;

use super::ledger::BarId;
use crate::Certificate;
use crate::asn1::{self, ENUMERATED, INTEGER, OCTET_STRING, Reader, SEQUENCE, UTF8_STRING};
use crate::x509::{self, Cert, Extension};

/// Where a certificate stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    /// How it began.
    pub origin: Origin,
    /// The serial number of its enrolment's first certificate, unless it is that one.
    pub enrolment: Option<Vec<u8>>,
    /// The revocations of its names that came before it, and so spare it.
    pub postdates: BTreeSet<BarId>,
    /// The UID of the Kubernetes pod that holds it.
    pub pod: Option<String>,
    /// For how long after its expiry it may renew, by the grant of its token.
    pub grace: Duration,
}

/// How the holder came by its first certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// From the operator.
    #[default]
    File = 0,
    /// With a token of the CA.
    Token = 1,
    /// On the word of a cluster.
    Vouched = 2,
}

impl Mark {
    /// One that cannot be read counts as none.
    pub fn of(certificate: &Certificate) -> Option<Self> {
        Self::read(&certificate.fields())
    }

    pub(super) fn read(cert: &Cert<'_>) -> Option<Self> {
        let mut list = Reader(cert.extensions.all);
        let found = std::iter::from_fn(|| Extension::read(&mut list)).find(|ext| ext.id == MARK)?;
        let mut fields = Reader::sequence(found.value)?;
        let origin = match fields.contents(ENUMERATED)? {
            [0] => Origin::File,
            [1] => Origin::Token,
            [2] => Origin::Vouched,
            _ => return None,
        };
        let enrolment = fields.contents(INTEGER).map(Vec::from);
        let (mut ids, mut postdates) = (fields.enter(SEQUENCE)?, BTreeSet::new());
        while !ids.is_empty() {
            postdates.insert(ids.contents(OCTET_STRING)?.try_into().ok()?);
        }
        let pod = fields
            .contents(UTF8_STRING)
            .map(str::from_utf8)
            .transpose()
            .ok()?;
        let grace = match fields.element(INTEGER) {
            Some(seconds) => der::Decode::from_der(seconds.encoded).ok()?,
            None => 0,
        };
        Some(Self {
            origin,
            enrolment,
            postdates,
            pod: pod.map(str::to_owned),
            grace: Duration::from_secs(grace),
        })
    }

    /// Consecutive `extensions` with this mark in place of any other. An empty mark is left out.
    pub(crate) fn added_to(&self, extensions: &[u8]) -> Vec<u8> {
        let mut list = Reader(extensions);
        let mut marked: Vec<u8> = std::iter::from_fn(|| Extension::read(&mut list))
            .filter(|other| other.id != MARK)
            .flat_map(|other| x509::extension(other.id, other.critical, other.value))
            .collect();
        if *self != Self::default() {
            let enrolment = (self.enrolment.as_ref()).map(|id| asn1::encode(INTEGER, &[id]));
            let ids = (self.postdates.iter()).flat_map(|id| asn1::encode(OCTET_STRING, &[id]));
            let pod = (self.pod.as_ref()).map(|uid| asn1::encode(UTF8_STRING, &[uid.as_bytes()]));
            let grace = (self.grace.as_secs() > 0).then(|| asn1::integer(self.grace.as_secs()));
            let value = asn1::sequence(&[
                &[ENUMERATED, 1, self.origin as u8],
                &enrolment.unwrap_or_default(),
                &asn1::sequence(&[&ids.collect::<Vec<u8>>()]),
                &pod.unwrap_or_default(),
                &grace.unwrap_or_default(),
            ]);
            marked.extend(x509::extension(MARK, false, &value));
        }
        marked
    }
}

const MARK: &[u8] = &super::private_oid(4);
