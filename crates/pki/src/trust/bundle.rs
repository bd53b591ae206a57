//! The certificates of one bundle, sorted into anchors and links.
//!
//! A path ends at an anchor, and nothing above an anchor is checked. So a certificate that another
//! in the bundle has signed must not be one, or adding it would switch off its issuer's
//! constraints and revocations. It is a link instead, which completes the chains that peers send.
//!
//! An intermediate whose issuer is missing may still be under another anchor, by way of a CA that
//! was left out. That is a possible *gap*, and no peer can prove that there is none.

use rustls_pki_types::TrustAnchor;

use super::error::{ChainError, MARK_AS_ANCHOR};
use super::stand_in;
use crate::asn1::{self, SEQUENCE};
use crate::name::Name;
use crate::pem::{self, Block, Kind};
use crate::x509::Cert;
use crate::{Algorithm, Certificate, Error, ErrorKind};

#[derive(Default)]
pub(super) struct Bundle {
    /// All that can be used, in the order of the file.
    pub(super) certificates: Vec<Certificate>,
    pub(super) anchors: Vec<Member>,
    pub(super) links: Vec<Member>,
    /// The anchors that may be below a gap, by their places in `anchors`.
    gaps: Vec<usize>,
    /// The subject of each certificate that cannot be used, and why.
    pub(super) unusable: Vec<(Vec<u8>, Error)>,
    pub(super) warnings: Vec<String>,
}

/// A certificate of a bundle, with what is needed to find it quickly.
pub(super) struct Member {
    pub(super) certificate: Certificate,
    pub(super) subject: Vec<u8>,
    pub(super) canonical_subject: Vec<u8>,
    pub(super) issuer: Vec<u8>,
    pub(super) is_self_signed: bool,
    /// Whether it restricts the names, purposes or depth of what is below it.
    has_limits: bool,
    /// False for a leaf, and for an intermediate that may certify only leaves.
    may_head_cas: bool,
    /// Its name and key, and those of its name constraints that webpki supports.
    anchor: TrustAnchor<'static>,
}

impl Member {
    fn has_key_of(&self, other: &Self) -> bool {
        self.certificate.spki() == other.certificate.spki()
    }

    fn may_be_above(&self, lower: &Self) -> bool {
        let is_sibling = !self.is_self_signed && self.issuer == lower.issuer;
        self.may_head_cas && !is_sibling && !self.has_key_of(lower)
    }

    /// The anchor, with nothing copied.
    pub(super) fn anchor_ref(&self) -> TrustAnchor<'_> {
        TrustAnchor {
            subject: self.anchor.subject.as_ref().into(),
            subject_public_key_info: self.anchor.subject_public_key_info.as_ref().into(),
            name_constraints: self.anchor.name_constraints.as_deref().map(Into::into),
        }
    }
}

impl Bundle {
    pub(super) fn from_blocks(name: &str, blocks: &[Block]) -> Result<Self, Error> {
        let mut bundle = Self::default();
        for block in blocks {
            let place = block.place(name);
            match block.kind {
                Kind::Certificate => bundle.add(&place, &block.der)?,
                Kind::Crl => {}
                other => bundle
                    .warnings
                    .push(format!("{place}: {other} among the roots is not used")),
            }
        }
        if bundle.certificates.is_empty() {
            return Err(match bundle.unusable.pop() {
                Some((_, cause)) => cause.at(format_args!("{name}: no root can be used")),
                None => pem::none_found(name, "certificate", blocks),
            });
        }
        bundle.separate_links();
        bundle.find_gaps(name, blocks);
        Ok(bundle)
    }

    /// A bundle in which each of `anchors` is one.
    pub(super) fn of_anchors(anchors: &[Certificate]) -> Result<Self, Error> {
        let mut bundle = Self::default();
        for anchor in anchors {
            bundle.push(anchor.clone())?;
        }
        Ok(bundle)
    }

    /// As if the two had been one file.
    pub(super) fn join(&self, other: &Self) -> Result<Self, Error> {
        let mut bundle = Self::of_anchors(&[&self.certificates[..], &other.certificates].concat())?;
        bundle.separate_links();
        bundle.unusable = [&self.unusable[..], &other.unusable].concat();
        bundle.warnings = [&self.warnings[..], &other.warnings].concat();
        Ok(bundle)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.anchors.iter().chain(&self.links)
    }

    /// Refuses a path that ends at `anchor`, if a gap there could switch off a check.
    pub(super) fn check_for_gap(
        &self,
        anchor: &Cert<'_>,
        has_crl: impl Fn(&Member) -> bool,
    ) -> Result<(), ChainError> {
        let mut doubtful = self.gaps.iter().map(|&index| &self.anchors[index]);
        let Some(lower) = doubtful.find(|member| **member.certificate.der() == *anchor.der) else {
            return Ok(());
        };
        let mut strict = (self.anchors.iter()).filter(|ca| ca.has_limits || has_crl(ca));
        match strict.find(|ca| ca.may_be_above(lower)) {
            Some(above) => Err(ChainError::gap(anchor, &above.certificate.fields())),
            None => Ok(()),
        }
    }

    fn add(&mut self, place: &str, der: &[u8]) -> Result<(), Error> {
        let fields = Cert::parse(der).map_err(|error| error.at(place))?;
        if self.certificates.len() == MAX_ROOTS {
            let message = format!("{place}: more than the limit of {MAX_ROOTS} roots");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        // A self-signed leaf may stand for itself. It is never accepted as the issuer of another.
        let added = match fields.may_issue() || fields.is_self_signed() {
            true => Certificate::from_der(der).and_then(|root| self.push(root)),
            false => Err(Error::invalid("it is not a CA certificate")),
        };
        if let Err(cause) = added {
            let root = fields.label();
            self.warnings
                .push(format!("{place}: the root {root} is not used: {cause}"));
            self.unusable.push((fields.subject.0.to_vec(), cause));
        }
        Ok(())
    }

    fn push(&mut self, certificate: Certificate) -> Result<(), Error> {
        if self.certificates.contains(&certificate) {
            return Ok(());
        }
        let anchor = webpki::anchor_from_trusted_cert(certificate.der())
            .map_err(|cause| Error::invalid(format!("the certificate is malformed ({cause})")))?;
        let fields = certificate.fields();
        let mut anchor = anchor.to_owned();
        if let Some(supported) = stand_in::supported_constraints(&fields) {
            anchor.name_constraints = asn1::only(SEQUENCE, &supported).map(|it| it.to_vec().into());
        }
        let limits = fields.extensions;
        self.anchors.push(Member {
            has_limits: limits.name_constraints.or(limits.purposes).is_some()
                || limits.path_len.is_some(),
            may_head_cas: fields.may_issue()
                && (fields.is_self_signed() || limits.path_len != Some(0)),
            subject: fields.subject.0.to_vec(),
            canonical_subject: fields.subject.canonical(),
            issuer: fields.issuer.0.to_vec(),
            is_self_signed: fields.is_self_signed(),
            anchor,
            certificate: certificate.clone(),
        });
        self.certificates.push(certificate);
        Ok(())
    }

    fn separate_links(&mut self) {
        let members = std::mem::take(&mut self.anchors);
        let issuers_of = |member: &Member| -> Vec<usize> {
            let (cert, issuer) = (&member.certificate, Name(&member.issuer).canonical());
            let named =
                (0..members.len()).filter(|&other| members[other].canonical_subject == issuer);
            named
                .filter(|&other| is_issued_by(cert, &members[other].certificate))
                .collect()
        };
        let issuers = Vec::from_iter(members.iter().map(issuers_of));
        let above = Vec::from_iter((0..members.len()).map(|start| ancestors(start, &issuers)));
        for (index, member) in members.into_iter().enumerate() {
            // CAs that have only signed each other are all anchors, since none is the higher.
            let is_top = above[index].iter().all(|&it| above[it].contains(&index));
            match is_top {
                true => self.anchors.push(member),
                false => self.links.push(member),
            }
        }
    }

    fn find_gaps(&mut self, name: &str, blocks: &[Block]) {
        for (index, member) in self.anchors.iter().enumerate() {
            let is_its_root = |ca: &Member| ca.is_self_signed && ca.has_key_of(member);
            let marks_it = |block: &Block| {
                block.is_marked_trusted && **member.certificate.der() == **block.der
            };
            if !member.is_self_signed
                && self.anchors.iter().any(|ca| ca.may_be_above(member))
                && !self.anchors.iter().any(is_its_root)
                && !blocks.iter().any(marks_it)
            {
                let cert = member.certificate.fields();
                self.gaps.push(index);
                self.warnings.push(format!(
                    "{name}: the intermediate {} is trusted by itself only while no CA that may be \
                     above it has constraints or a CRL; add its issuer \"{}\", or {MARK_AS_ANCHOR}",
                    cert.label(),
                    cert.issuer
                ));
            }
        }
    }
}

/// Whether `issuer`, whose name matches, is another CA and has signed `certificate`.
fn is_issued_by(certificate: &Certificate, issuer: &Certificate) -> bool {
    let (cert, above) = (certificate.fields(), issuer.fields());
    if cert.spki == above.spki && cert.subject == above.subject {
        return false;
    }
    // Not every sound signature verifies here: its algorithm may be unknown, or the key too short.
    // The issuer alone would then not admit this certificate, so in doubt it is no anchor.
    let is_in_doubt = match (cert.extensions.authority_key_id).zip(above.extensions.subject_key_id)
    {
        Some((wanted, own)) => wanted == own,
        None => Algorithm::of_signature(cert.signed.algorithm).is_none(),
    };
    is_in_doubt && !cert.is_self_signed() || issuer.public_key().has_signed(&cert.signed)
}

/// Every index that is reached from `start` through `issuers`.
fn ancestors(start: usize, issuers: &[Vec<usize>]) -> Vec<usize> {
    let mut found = issuers[start].clone();
    let mut next = 0;
    while let Some(&index) = found.get(next) {
        for issuer in &issuers[index] {
            if !found.contains(issuer) {
                found.push(*issuer);
            }
        }
        next += 1;
    }
    found
}

const MAX_ROOTS: usize = 4096;
