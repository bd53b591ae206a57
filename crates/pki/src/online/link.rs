//! Links: certificates in which an old root or an old issuing CA names its successor.
//!
//! A root signs its intermediates too, and none of those may pass for a new root. So a link is
//! marked twice, with a purpose and with a URI, in a way that no signing request can ask for.

use std::time::Duration;

use rustls_pki_types::UnixTime;

use super::{Bundle, has_purpose, is_signed_by, key_hash};
use crate::asn1::{self, OID};
use crate::request::Validity;
use crate::template::Template;
use crate::x509::{self, AltNames, extension};
use crate::{Authority, Certificate, Error};

impl Bundle {
    /// Those of its [`roots`](Self::roots) that `trusted` vouches for: the same ones, their
    /// renewals, and whichever a chain of unexpired links leads to.
    pub fn vouched_roots(&self, trusted: &[Certificate]) -> Vec<Certificate> {
        let now = UnixTime::now();
        let in_force = |link: &Certificate| is_root_link(link) && now <= link.not_after();
        let trusted = Self::of_certificates(trusted.to_vec()).roots();
        // Only a root may vouch for a new root. An intermediate's key is online, and could otherwise
        // escape its constraints and its expiry by making one.
        let true_roots = trusted.iter().filter(|cert| cert.fields().is_self_signed());
        let signers = self.successors(true_roots.cloned().collect(), in_force);
        let is_vouched = |root: &Certificate| {
            let is_itself = |signer: &Certificate| {
                signer.spki() == root.spki() && signer.fields().subject == root.fields().subject
            };
            trusted.contains(root) || signers.iter().any(is_itself) && is_signed_by(root, root)
        };
        self.roots().into_iter().filter(is_vouched).collect()
    }

    /// Fails unless `leaf` is a CA service's own certificate and, with a `pin`, was signed by the
    /// key with that [`key_hash`] or by a successor that this bundle's links lead to.
    ///
    /// `known` holds more certificates in which to find the pinned key, such as the server's chain
    /// and the roots. The chain itself must be verified apart from this.
    pub fn check_service(
        &self,
        leaf: &Certificate,
        known: &[Certificate],
        pin: Option<&[u8; 32]>,
    ) -> Result<(), Error> {
        let label = leaf.fields().label();
        if !has_purpose(leaf, x509::SERVICE_PURPOSE) {
            let cause = format!("{label} is not a CA's service: it lacks the purpose id-kp-cmcRA");
            return Err(Error::invalid(cause));
        }
        let Some(pin) = pin else {
            return Ok(());
        };
        let pinned =
            (known.iter().chain(self.certificates())).filter(|cert| key_hash(cert) == *pin);
        let issuers = self.successors(pinned.cloned().collect(), |cert| {
            is_marked(cert, NEXT_ISSUER)
        });
        match issuers.iter().any(|issuer| is_signed_by(leaf, issuer)) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "{label} comes from \"{}\", which is not our issuing CA or its successor",
                leaf.issuer()
            ))),
        }
    }

    /// `first`, and each link that one of them has signed, and so on. A link has the name and key
    /// of the successor, so it stands for it.
    fn successors(
        &self,
        first: Vec<Certificate>,
        counts: impl Fn(&Certificate) -> bool,
    ) -> Vec<Certificate> {
        let mut links: Vec<_> = self
            .certificates()
            .iter()
            .filter(|cert| counts(cert))
            .collect();
        let (mut found, mut next) = (first, 0);
        while let Some(signer) = found.get(next).cloned() {
            let signed = links.extract_if(.., |link| is_signed_by(link, &signer));
            found.extend(signed.cloned());
            next += 1;
        }
        found
    }
}

#[doc(hidden)]
impl Authority {
    /// RFC 4210's NewWithOld: `root`'s name and key, signed by this root for as long as both last.
    pub fn link_root(&self, root: &Certificate) -> Result<Certificate, Error> {
        let left = (root.not_after().as_secs()).saturating_sub(UnixTime::now().as_secs());
        self.link(root, NEXT_ROOT, Validity::For(Duration::from_secs(left)))
    }

    /// Names `issuer` as the next issuing CA. The link is no CA, so no path can run through it.
    pub fn link_issuer(&self, issuer: &Certificate) -> Result<Certificate, Error> {
        let validity = Validity::Exactly(issuer.not_before(), issuer.not_after());
        self.link(issuer, NEXT_ISSUER, validity)
    }

    fn link(&self, to: &Certificate, uri: &str, validity: Validity) -> Result<Certificate, Error> {
        let is_ca = if uri == NEXT_ROOT { x509::TRUE } else { &[] };
        let name = AltNames {
            uris: vec![uri.to_owned()],
            ..AltNames::default()
        };
        let purpose = asn1::sequence(&[&asn1::encode(OID, &[LINK_PURPOSE])]);
        let name = asn1::sequence(&[&name.encode()]);
        let extensions = [
            extension(x509::BASIC_CONSTRAINTS, true, &asn1::sequence(&[is_ca])),
            extension(x509::EXTENDED_KEY_USAGE, false, &purpose),
            extension(x509::SUBJECT_ALT_NAME, false, &name),
        ];
        let fields = to.fields();
        let mut template = Template::new(fields.subject.0.to_vec(), extensions.concat(), validity);
        template.key_id = fields.extensions.subject_key_id.map(Vec::from);
        template.sign(to.public_key(), &self.key, &self.chain)
    }
}

pub(crate) fn is_link(certificate: &Certificate) -> bool {
    is_root_link(certificate) || is_marked(certificate, NEXT_ISSUER)
}

pub(crate) fn is_root_link(certificate: &Certificate) -> bool {
    is_marked(certificate, NEXT_ROOT) && certificate.fields().extensions.is_ca
}

fn is_marked(certificate: &Certificate, uri: &str) -> bool {
    certificate.uris() == [uri] && has_purpose(certificate, LINK_PURPOSE)
}

/// id-kp-cmcCA (RFC 6402).
const LINK_PURPOSE: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 27];
const NEXT_ROOT: &str = "urn:weftls:next-root";
const NEXT_ISSUER: &str = "urn:weftls:next-issuer";
