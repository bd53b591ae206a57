//! Certificates and revocation lists as EST carries them: CMS SignedData with no signer
//! (RFC 5272, section 4.1).

use super::is_signed_by;
use crate::asn1::{self, INTEGER, OID, Reader, SEQUENCE, SET, explicit};
use crate::certificate::MAX_INTERMEDIATES;
use crate::crl::RevocationList;
use crate::{Certificate, Error, ErrorKind};

/// A set of certificates and revocation lists. Nothing in it has been verified.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    certificates: Vec<Certificate>,
    lists: Vec<RevocationList>,
}

impl Bundle {
    /// Holds each of `certificates` once, in their order.
    pub fn of_certificates(certificates: impl IntoIterator<Item = Certificate>) -> Self {
        let mut bundle = Self::default();
        for certificate in certificates {
            if !bundle.certificates.contains(&certificate) {
                bundle.certificates.push(certificate);
            }
        }
        bundle
    }

    /// Holds `lists`.
    pub fn of_lists(lists: Vec<RevocationList>) -> Self {
        let certificates = Vec::new();
        Self {
            certificates,
            lists,
        }
    }

    /// Parses a certs-only or crls-only message.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let (certificates, lists) = split(der)
            .ok_or_else(|| Error::invalid("it is not a PKCS#7 set of certificates or lists"))?;
        if certificates.len().max(lists.len()) > MAX_ITEMS {
            let cause = format!("it holds more than {MAX_ITEMS} certificates or lists");
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        Ok(Self {
            certificates: (certificates.into_iter().map(Certificate::from_der))
                .collect::<Result<_, _>>()?,
            lists: (lists.into_iter().map(RevocationList::from_der)).collect::<Result<_, _>>()?,
        })
    }

    /// The message, which does not keep the order of the items.
    pub fn to_der(&self) -> Vec<u8> {
        let set = |number, mut items: Vec<&[u8]>| {
            // DER orders a SET OF by the encodings (X.690, section 11.6).
            items.sort_unstable();
            match items.is_empty() {
                true => Vec::new(),
                false => asn1::encode(explicit(number), &items),
            }
        };
        let certificates = self.certificates.iter().map(|cert| cert.der().as_ref());
        let signed_data = asn1::sequence(&[
            &asn1::integer(1),
            &asn1::encode(SET, &[]),
            &asn1::sequence(&[&asn1::encode(OID, &[DATA])]),
            &set(0, certificates.collect()),
            &set(1, self.lists.iter().map(|list| &list.der[..]).collect()),
            &asn1::encode(SET, &[]),
        ]);
        asn1::sequence(&[
            &asn1::encode(OID, &[SIGNED_DATA]),
            &asn1::encode(explicit(0), &[&signed_data]),
        ])
    }

    /// All of its certificates.
    pub fn certificates(&self) -> &[Certificate] {
        &self.certificates
    }

    /// All of its revocation lists.
    pub fn lists(&self) -> &[RevocationList] {
        &self.lists
    }

    /// The CAs at the top of its chains: those that no certificate in it has issued. That is a
    /// self-signed root, or an intermediate that is kept without its root.
    pub fn roots(&self) -> Vec<Certificate> {
        let is_top = |ca: &&Certificate| {
            let issued = |above: &Certificate| ca.fields().looks_issued_by(&above.fields());
            ca.fields().is_self_signed() || !self.certificates.iter().any(issued)
        };
        self.authorities().filter(is_top).cloned().collect()
    }

    /// What the holder of `leaf` presents: it, and the intermediates above it.
    pub fn chain_of(&self, leaf: &Certificate) -> Result<Vec<Certificate>, Error> {
        let issuer_of = |below: &Certificate| {
            (self.authorities().filter(|ca| is_signed_by(below, ca)))
                .max_by_key(|ca| ca.not_after())
        };
        let mut above = Some(issuer_of(leaf).ok_or_else(|| {
            Error::invalid(format!("the issuer \"{}\" is unknown", leaf.issuer()))
        })?);
        let mut chain = vec![leaf.clone()];
        while let Some(ca) = above.filter(|ca| !ca.fields().is_self_signed())
            && chain.len() <= MAX_INTERMEDIATES
        {
            chain.push(ca.clone());
            above = issuer_of(ca);
        }
        Ok(chain)
    }

    /// Its CA certificates, apart from links.
    pub(super) fn authorities(&self) -> impl Iterator<Item = &Certificate> {
        (self.certificates.iter())
            .filter(|cert| cert.fields().may_issue() && !super::link::is_link(cert))
    }
}

type Items<'a> = Vec<&'a [u8]>;

/// The encodings of the certificates and of the lists.
fn split(der: &[u8]) -> Option<(Items<'_>, Items<'_>)> {
    let mut content = Reader::sequence(der)?;
    content.contents(OID).filter(|id| *id == SIGNED_DATA)?;
    let mut fields = Reader::sequence(content.contents(explicit(0))?)?;
    // Version, digest algorithms, content.
    for tag in [INTEGER, SET, SEQUENCE] {
        fields.element(tag)?;
    }
    let mut set = |number| {
        let (mut set, mut items) = (
            fields.enter(explicit(number)).unwrap_or(Reader(&[])),
            vec![],
        );
        while !set.is_empty() && items.len() <= MAX_ITEMS {
            items.push(set.element(SEQUENCE)?.encoded);
        }
        Some(items)
    };
    let found = (set(0)?, set(1)?);
    fields.element(SET)?;
    fields.end().and(content.end()).map(|()| found)
}

/// A rotation adds up to three certificates, so this is a monthly one for twenty years.
const MAX_ITEMS: usize = 768;
const DATA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 7, 1];
const SIGNED_DATA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 7, 2];
