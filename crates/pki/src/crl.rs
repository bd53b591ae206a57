//! Certificate revocation lists (RFC 5280, section 5).
//!
//! webpki can check these too, but it consults only the first list with the issuer's name, and
//! passes the whole list to the signature check on every handshake.

mod ledger;
mod list;
mod mark;

use std::collections::BTreeMap;

use once_cell::race::OnceBox;
use rustls_pki_types::UnixTime;

use self::ledger::LEDGER;
pub use self::ledger::{Barred, Ledger};
pub use self::list::RevocationList;
pub use self::mark::{Mark, Origin};
use crate::algorithm::unsupported_signature;
use crate::asn1::{self, ENUMERATED, INTEGER, Reader, SEQUENCE, explicit, implicit};
use crate::name::Name;
use crate::x509::{self, AUTHORITY_KEY_ID, CRL_SIGN, Cert, Extension, Signed};
use crate::{Algorithm, Error, PublicKey, text};

/// What a revocation list says.
#[derive(Debug)]
pub struct Crl {
    der: Vec<u8>,
    issuer: Vec<u8>,
    canonical_issuer: Vec<u8>,
    authority_key_id: Option<Vec<u8>>,
    /// The value of the issuing distribution point extension, which limits what the list covers.
    scope: Option<Vec<u8>>,
    /// The CRL number.
    pub number: Option<u64>,
    /// When it starts.
    pub this_update: UnixTime,
    /// When the next is due.
    pub next_update: Option<UnixTime>,
    /// By the contents of the serial number's INTEGER.
    pub revoked: BTreeMap<Vec<u8>, Revocation>,
    /// Only the lists of a weftls CA have one.
    pub ledger: Option<Ledger>,
    /// The first keys under which the signature was checked, and whether it verified. Filling a
    /// slot never waits, so a forked child cannot hang on it.
    verdicts: [OnceBox<(Vec<u8>, bool)>; 16],
}

/// One entry of a list.
#[derive(Clone, Copy, Debug)]
pub struct Revocation {
    /// When it was revoked.
    pub time: UnixTime,
    /// A CRLReason; zero is "unspecified".
    pub reason: u8,
}

/// Why a certificate is revoked, as its entry in the revocation list will say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No reason is given.
    #[default]
    Unspecified = 0,
    /// Someone else may have the key.
    KeyCompromise = 1,
    /// Another certificate has replaced it. Its key stays in good standing.
    Superseded = 4,
    /// What it identified has been taken out of service.
    CessationOfOperation = 5,
}

impl Revocation {
    /// The reason as the command line writes it.
    pub fn reason_name(&self) -> &'static str {
        REASONS.get(usize::from(self.reason)).unwrap_or(&"unknown")
    }
}

impl Crl {
    pub(crate) fn from_der(der: &[u8]) -> Result<Self, Error> {
        let mut unknown = None;
        let crl = Self::read(der, &mut unknown)
            .ok_or_else(|| Error::invalid("the revocation list is not valid X.509"))?;
        let what = match unknown {
            None => return Ok(crl),
            Some(DELTA_INDICATOR) => "a delta revocation list".to_owned(),
            Some(CERTIFICATE_ISSUER) => "an indirect revocation list".to_owned(),
            Some(id) => format!(
                "a revocation list with the critical extension {}",
                text::oid(id)
            ),
        };
        Err(Error::unsupported(format!("{what} is not supported")))
    }

    /// Leaves in `unknown` an extension that it can neither understand nor ignore.
    fn read<'a>(der: &'a [u8], unknown: &mut Option<&'a [u8]>) -> Option<Self> {
        let mut fields = Reader::sequence(Signed::parse(der)?.body)?;
        let _version = fields.element(INTEGER);
        fields.element(SEQUENCE)?;
        let issuer = Name(fields.element(SEQUENCE)?.encoded);
        let mut crl = Self {
            der: der.to_vec(),
            issuer: issuer.0.to_vec(),
            canonical_issuer: issuer.canonical(),
            authority_key_id: None,
            scope: None,
            number: None,
            this_update: fields.time()?,
            next_update: fields.time(),
            revoked: BTreeMap::new(),
            ledger: None,
            verdicts: Default::default(),
        };

        let mut revoked = Vec::new();
        let mut entries = fields.enter(SEQUENCE).unwrap_or(Reader(&[]));
        while !entries.is_empty() {
            let mut entry = entries.enter(SEQUENCE)?;
            let (serial, time) = (entry.contents(INTEGER)?, entry.time()?);
            let mut reason = 0;
            let mut extensions = entry.enter(SEQUENCE).unwrap_or(Reader(&[]));
            while !extensions.is_empty() {
                let Extension {
                    id,
                    critical,
                    value,
                } = Extension::read(&mut extensions)?;
                match id {
                    REASON_CODE => reason = *asn1::only(ENUMERATED, value)?.first()?,
                    _ if critical || id == CERTIFICATE_ISSUER => *unknown = Some(id),
                    _ => {}
                }
            }
            revoked.push((serial.to_vec(), Revocation { time, reason }));
        }
        // Several times quicker than inserting each.
        crl.revoked = revoked.into_iter().collect();

        let mut extensions = match fields.contents(explicit(0)) {
            Some(list) => Reader::sequence(list)?,
            None => Reader(&[]),
        };
        while !extensions.is_empty() {
            let Extension {
                id,
                critical,
                value,
            } = Extension::read(&mut extensions)?;
            match id {
                AUTHORITY_KEY_ID => {
                    crl.authority_key_id = x509::authority_key_id(value).map(Vec::from)
                }
                CRL_NUMBER => crl.number = der::Decode::from_der(value).ok(),
                ISSUING_DISTRIBUTION_POINT => crl.scope = Some(value.to_vec()),
                LEDGER => crl.ledger = Some(Ledger::parse(value)?),
                _ if critical || id == DELTA_INDICATOR => *unknown = Some(id),
                _ => {}
            }
        }
        fields.end().map(|()| crl)
    }

    pub(crate) fn issuer(&self) -> Name<'_> {
        Name(&self.issuer)
    }

    pub(crate) fn signed(&self) -> Signed<'_> {
        Signed::parse(&self.der).expect("parsed in `from_der`")
    }

    /// Whether its issuer has the name whose [canonical](Name::canonical) form this is.
    pub(crate) fn names_issuer(&self, canonical: &[u8]) -> bool {
        self.canonical_issuer == canonical
    }

    /// Whether its key identifier, if it has one, could be that of `issuer`.
    pub(crate) fn has_key_id_of(&self, issuer: &Cert<'_>) -> bool {
        issuer.has_key_id(self.authority_key_id.as_deref())
    }

    /// Judged by names and key identifiers; no signature is checked.
    pub(crate) fn may_be_from_issuer_of(&self, cert: &Cert<'_>) -> bool {
        let ids = (self.authority_key_id.as_deref()).zip(cert.extensions.authority_key_id);
        self.names_issuer(&cert.issuer.canonical()) && ids.is_none_or(|(own, other)| own == other)
    }

    /// Whether `issuer` has signed it, and is allowed to.
    pub(crate) fn is_signed_by(&self, issuer: &Cert<'_>) -> bool {
        self.has_signature_of(issuer) && issuer.permits(CRL_SIGN)
    }

    /// Verifies the signature once for each key, since a list may be long.
    pub(crate) fn has_signature_of(&self, issuer: &Cert<'_>) -> bool {
        let verify =
            || PublicKey::from_spki(issuer.spki).is_ok_and(|key| key.has_signed(&self.signed()));
        let mut known = self.verdicts.iter().filter_map(OnceBox::get);
        match known.find(|(spki, _)| spki == issuer.spki) {
            Some((_, valid)) => *valid,
            None => {
                let valid = verify();
                if let Some(free) = self.verdicts.iter().find(|slot| slot.get().is_none()) {
                    let _ = free.set(Box::new((issuer.spki.to_vec(), valid)));
                }
                valid
            }
        }
    }

    /// Says why it does not count as signed by `issuer`.
    pub(crate) fn fault_under(&self, issuer: &Cert<'_>) -> String {
        let id = self.signed().algorithm;
        let fault = match Algorithm::of_signature(id) {
            None => unsupported_signature(id),
            Some(_) if issuer.permits(CRL_SIGN) => "has a signature that does not verify".into(),
            Some(_) => "is from a CA whose key usage does not allow one".into(),
        };
        format!("the revocation list of {} {fault}", issuer.label())
    }

    /// Whether `cert`, from the same issuer, would be on this list had it been revoked for any
    /// reason. An issuer may split its revocations over several lists (RFC 5280, section 5.2.5).
    pub(crate) fn covers(&self, cert: &Cert<'_>) -> bool {
        let covers = |scope: &[u8]| {
            let mut fields = Reader::sequence(scope)?;
            let place = fields.contents(explicit(0));
            let mut has = |number| {
                fields
                    .contents(implicit(number))
                    .is_some_and(|it| it != [0])
            };
            let [
                only_leaves,
                only_cas,
                only_some_reasons,
                _indirect,
                only_attributes,
            ] = [1, 2, 3, 4, 5].map(&mut has);
            let other_kind = if cert.extensions.is_ca {
                only_leaves
            } else {
                only_cas
            };
            let is_here = place.is_none_or(|place| points_to(cert, place).is_some());
            Some(is_here && !other_kind && !only_some_reasons && !only_attributes)
        };
        self.scope
            .as_deref()
            .is_none_or(|it| covers(it) == Some(true))
    }
}

/// Whether one of the distribution points of `cert` shares a name with the one called `place`.
fn points_to(cert: &Cert<'_>, place: &[u8]) -> Option<()> {
    fn names(place: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut names = Reader(Reader(place).any().map_or(&[][..], |it| it.contents));
        std::iter::from_fn(move || Some(names.any()?.encoded))
    }

    let mut points = Reader::sequence(cert.extensions.distribution_points)?;
    loop {
        let own = points.enter(SEQUENCE)?.contents(explicit(0));
        if names(own.unwrap_or_default()).any(|own| names(place).any(|name| name == own)) {
            return Some(());
        }
    }
}

/// The part of a list that its issuer signs.
pub(crate) fn body(
    issuer: &Cert<'_>,
    signature_id: &[u8],
    number: u64,
    (this_update, next_update): (UnixTime, UnixTime),
    revoked: &BTreeMap<Vec<u8>, Revocation>,
    ledger: Option<&Ledger>,
) -> Vec<u8> {
    let mut entries = Vec::new();
    for (serial, revocation) in revoked {
        let extensions = match revocation.reason {
            0 => Vec::new(),
            reason => asn1::sequence(&[&x509::extension(
                REASON_CODE,
                false,
                &[ENUMERATED, 1, reason],
            )]),
        };
        let serial = asn1::encode(INTEGER, &[serial]);
        entries.extend(asn1::sequence(&[
            &serial,
            &asn1::time(revocation.time),
            &extensions,
        ]));
    }
    if !entries.is_empty() {
        entries = asn1::sequence(&[&entries]);
    }
    let extensions = asn1::sequence(&[
        &authority_key_id_extension(issuer),
        &x509::extension(CRL_NUMBER, false, &asn1::integer(number)),
        &ledger.map_or_else(Vec::new, |ledger| {
            x509::extension(LEDGER, false, &ledger.to_der())
        }),
    ]);
    asn1::sequence(&[
        &asn1::integer(1),
        &asn1::sequence(&[signature_id]),
        issuer.subject.0,
        &asn1::time(this_update),
        &asn1::time(next_update),
        &entries,
        &asn1::encode(explicit(0), &[&extensions]),
    ])
}

/// Empty if the issuer has no key identifier.
pub(crate) fn authority_key_id_extension(issuer: &Cert<'_>) -> Vec<u8> {
    issuer
        .extensions
        .subject_key_id
        .map_or_else(Vec::new, |id| {
            let value = asn1::sequence(&[&asn1::encode(implicit(0), &[id])]);
            x509::extension(AUTHORITY_KEY_ID, false, &value)
        })
}

/// An OID beside [`x509::NO_LOOMA`], in the project's arc.
const fn private_oid(last: u8) -> [u8; x509::NO_LOOMA.len()] {
    let mut oid = [0; x509::NO_LOOMA.len()];
    oid.copy_from_slice(x509::NO_LOOMA);
    oid[oid.len() - 1] = last;
    oid
}

/// By CRLReason.
pub const REASONS: [&str; 7] = [
    "unspecified",
    "key-compromise",
    "ca-compromise",
    "affiliation-changed",
    "superseded",
    "cessation-of-operation",
    "certificate-hold",
];

const CRL_NUMBER: &[u8] = &[0x55, 0x1d, 20];
const REASON_CODE: &[u8] = &[0x55, 0x1d, 21];
const DELTA_INDICATOR: &[u8] = &[0x55, 0x1d, 27];
const ISSUING_DISTRIBUTION_POINT: &[u8] = &[0x55, 0x1d, 28];
const CERTIFICATE_ISSUER: &[u8] = &[0x55, 0x1d, 29];
