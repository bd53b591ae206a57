//! Finding a path from a certificate to an anchor. webpki searches, and `rules` has the last word.

use std::cell::Cell;
use std::iter;

use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use super::bundle::{Bundle, Member};
use super::cache::Verifiers;
use super::stand_in::{OfOriginal, StandIns};
use super::{ChainError, MAX_INTERMEDIATES, Usage, VerifiedChain};
use crate::x509::Cert;

/// The certificates from which one path is to be built.
pub(super) struct Search<'a> {
    verifiers: &'a Verifiers,
    bundle: &'a Bundle,
    /// The certificate in question, those that came with it, and the links that it may need.
    certs: Vec<Cert<'a>>,
    /// The anchors that may have issued one of them.
    anchors: Vec<&'a Member>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        verifiers: &'a Verifiers,
        bundle: &'a Bundle,
        first: Cert<'a>,
        intermediates: &'a [CertificateDer<'a>],
    ) -> Result<Self, ChainError> {
        // Path building takes time factorial in this number.
        if intermediates.len() > MAX_INTERMEDIATES {
            return Err(ChainError::too_long(intermediates.len()));
        }
        let mut search = Self {
            verifiers,
            bundle,
            certs: vec![first],
            anchors: Vec::new(),
        };
        // One that cannot be read is on no path, and may not be needed.
        let readable = intermediates.iter().filter_map(|der| Cert::parse(der).ok());
        readable.for_each(|cert| search.add(cert));
        search.gather();
        search.demote_anchors();
        Ok(search)
    }

    /// Gives `judge` each path that webpki accepts, from the first certificate to the anchor,
    /// until it accepts one too. With `is_ca`, the first certificate is a CA's.
    pub(super) fn run(
        &self,
        is_ca: bool,
        usage: Usage,
        now: UnixTime,
        judge: impl Fn(&[Cert<'_>]) -> Result<VerifiedChain, ChainError>,
    ) -> Result<VerifiedChain, ChainError> {
        let explain = |cause| ChainError::explain(cause, self.bundle, &self.certs, usage);
        let mut stand_ins = StandIns::default();
        let first = match is_ca {
            true => stand_ins.for_ca(&self.certs[0]),
            false => self.certs[0].der.into(),
        };
        let rest = Vec::from_iter(self.certs[1..].iter().map(|it| stand_ins.for_issuer(it)));
        let anchors = Vec::from_iter(self.anchors.iter().map(|it| it.anchor_ref()));

        let (mut verifiers, stand_ins) = (self.verifiers.list(), &stand_ins);
        let wrapped: Vec<OfOriginal<'_>>;
        if !stand_ins.is_empty() {
            let wrap = |&inner| OfOriginal { inner, stand_ins };
            wrapped = verifiers.iter().map(wrap).collect();
            verifiers = Vec::from_iter(
                (wrapped.iter()).map(|it| it as &dyn SignatureVerificationAlgorithm),
            );
        }

        let judge_originals = |path: &VerifiedPath<'_>| {
            let shown: Vec<_> = iter::once(path.end_entity().der())
                .chain(path.intermediate_certificates().map(webpki::Cert::der))
                .collect();
            let mut certs = Vec::with_capacity(shown.len() + 1);
            for der in &shown {
                let cert = Cert::parse(der).map_err(ChainError::unreadable)?;
                certs.push(*stand_ins.original(cert.signed.body).unwrap_or(&cert));
            }
            // By address, since a renewed root makes an anchor equal to the old one's.
            let index = (anchors
                .iter()
                .position(|it| std::ptr::eq(it, path.anchor())))
            .expect("webpki returns one of the anchors that it was given");
            certs.push(self.anchors[index].certificate.fields());
            judge(&certs)
        };
        // webpki's callback cannot return our reason for refusing a path, so it is kept here.
        let verdict = Cell::new(None);
        let keep_verdict = |path: &VerifiedPath<'_>| {
            let result = judge_originals(path);
            let accepted = result.is_ok();
            verdict.set(Some(result));
            accepted.then_some(()).ok_or(webpki::Error::UnknownIssuer)
        };
        let first = EndEntityCert::try_from(&first).map_err(explain)?;
        let built = first.verify_for_usage(
            &verifiers,
            &anchors,
            &rest,
            now,
            match usage {
                Usage::Server => KeyUsage::server_auth(),
                Usage::Client => KeyUsage::client_auth(),
            },
            None,
            Some(&keep_verdict),
        );
        match (built, verdict.take()) {
            (Ok(_), Some(Ok(chain))) => Ok(chain),
            (_, Some(Err(refusal))) => Err(refusal),
            (built, _) => Err(explain(built.err().unwrap_or(webpki::Error::UnknownIssuer))),
        }
    }

    /// Whether the first certificate is an anchor itself.
    pub(super) fn starts_at_anchor(&self) -> bool {
        let is_first = |it: &Member| **it.certificate.der() == *self.certs[0].der;
        let is_demoted = || self.has_anchor_above(&self.certs[0]);
        self.bundle.anchors.iter().any(is_first) && !is_demoted()
    }

    fn add(&mut self, cert: Cert<'a>) {
        if !self.certs.iter().any(|known| known.der == cert.der) {
            self.certs.push(cert);
        }
    }

    /// Takes from the bundle whatever has the name of an issuer that is wanted.
    fn gather(&mut self) {
        let mut next = 0;
        while let Some(issuer) = self.certs.get(next).map(|cert| cert.issuer.0) {
            if !self.certs[..next].iter().any(|it| it.issuer.0 == issuer) {
                let (bundle, is_named) = (self.bundle, |it: &&Member| it.subject == issuer);
                self.anchors.extend(bundle.anchors.iter().filter(is_named));
                for link in bundle.links.iter().filter(is_named) {
                    self.add(link.certificate.fields());
                }
            }
            next += 1;
        }
    }

    /// An intermediate is an anchor only for want of its issuer. If the peer's chain supplies the
    /// way from it to another anchor, then it is a link like any other.
    fn demote_anchors(&mut self) {
        let mut index = 0;
        while let Some(&anchor) = self.anchors.get(index) {
            let has_issuer_here = || self.certs.iter().any(|it| it.subject.0 == anchor.issuer);
            if !anchor.is_self_signed && has_issuer_here() {
                let cert = anchor.certificate.fields();
                if self.has_anchor_above(&cert) {
                    self.anchors.remove(index);
                    self.add(cert);
                    continue;
                }
            }
            index += 1;
        }
    }

    /// Whether signatures lead down to `cert` from an anchor that has another key.
    ///
    /// Going downwards, no signature is verified under a key that a stranger chose.
    fn has_anchor_above(&self, cert: &Cert<'a>) -> bool {
        let mut reached = Vec::from_iter(self.anchors.iter().map(|it| it.certificate.fields()));
        reached.retain(|it| it.spki != cert.spki);
        let mut left = self.certs.clone();
        while let Some(issuer) = reached.pop() {
            let is_below = |it: &Cert<'_>| {
                it.issuer == issuer.subject && self.verifiers.has_signed(&issuer, it)
            };
            if !cert.is_self_signed() && is_below(cert) {
                return true;
            }
            reached.extend(left.extract_if(.., |it| it.may_issue() && is_below(it)));
        }
        false
    }
}
