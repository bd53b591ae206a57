//! Applying revocation lists to a path, and noticing where they do not reach.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use rustls_pki_types::UnixTime;

use super::ChainError;
use super::bundle::{Bundle, Member};
use crate::crl::Crl;
use crate::x509::Cert;
use crate::{Error, text};

#[derive(Clone, Default)]
pub(super) struct Lists {
    lists: Vec<Arc<List>>,
    /// Whether an issuer that has no list is refused.
    pub(super) required: bool,
    /// The issuers of accepted chains that have no list: their labels, by their keys.
    unlisted: Arc<RwLock<BTreeMap<Vec<u8>, String>>>,
    /// Is given a warning when an issuer joins them.
    pub(super) report: Option<fn(&str)>,
}

struct List {
    crl: Crl,
    /// The file and the line that it came from.
    place: String,
    /// Whether the CA that signed it has been seen, in a bundle or on a verified path.
    matched: AtomicBool,
}

impl Lists {
    pub(super) fn add(&mut self, crl: Crl, place: String) {
        let matched = AtomicBool::new(false);
        self.lists.push(Arc::new(List {
            crl,
            place,
            matched,
        }));
        self.unlisted = Arc::default();
    }

    /// Takes in the lists of `other`.
    pub(super) fn extend(&mut self, other: Self) {
        self.lists.extend(other.lists);
        self.unlisted = Arc::default();
    }

    /// The same lists, to refuse what they revoke but to demand and note nothing.
    pub(super) fn lenient(&self) -> Self {
        Self {
            lists: self.lists.clone(),
            ..Self::default()
        }
    }

    /// Finds the signers of new lists in `bundles`. It is an error if a list claims to be from
    /// CAs there, and none of them has signed it.
    pub(super) fn match_with(&self, bundles: &[&Bundle]) -> Result<(), Error> {
        for list in self.unmatched() {
            let members = bundles.iter().flat_map(|bundle| bundle.members());
            let named = members.filter(|it| list.crl.names_issuer(&it.canonical_subject));
            let named = Vec::from_iter(named.map(|it| it.certificate.fields()));
            if !named.iter().any(|ca| list.is_signed_by(ca))
                && let Some(ca) = named.iter().find(|ca| list.crl.has_key_id_of(ca))
            {
                return Err(Error::invalid(list.crl.fault_under(ca)).at(&list.place));
            }
        }
        Ok(())
    }

    /// Notes that `ca` is known, so that its lists no longer count as matching nobody.
    pub(super) fn introduce(&self, ca: &Cert<'_>) {
        let name = ca.subject.canonical();
        for list in self.unmatched().filter(|it| it.crl.names_issuer(&name)) {
            list.is_signed_by(ca);
        }
    }

    /// Checks a path that ends with its anchor. Returns whether lists covered all below that.
    pub(super) fn check(&self, path: &[Cert<'_>], bundle: &Bundle) -> Result<bool, ChainError> {
        if self.lists.is_empty() && !self.required {
            return Ok(false);
        }
        self.check_anchor(&path[path.len() - 1])?;
        let mut unlisted = Vec::new();
        for (cert, issuer) in path.iter().zip(&path[1..]) {
            if !self.look_up(cert, issuer, bundle)? && cert.der != issuer.der {
                unlisted.push((cert, issuer));
            }
        }
        if let Some((cert, issuer)) = unlisted.first().filter(|_| self.required) {
            return Err(ChainError::no_crl(cert, issuer));
        }
        unlisted.iter().for_each(|(_, issuer)| self.note(issuer));
        Ok(unlisted.is_empty() && path[0].der != path[path.len() - 1].der)
    }

    pub(super) fn has_list_of(&self, ca: &Member) -> bool {
        (self.lists.iter()).any(|list| list.crl.names_issuer(&ca.canonical_subject))
    }

    pub(super) fn len(&self) -> usize {
        self.lists.len()
    }

    pub(super) fn next_update(&self) -> Option<UnixTime> {
        self.lists.iter().filter_map(|it| it.crl.next_update).min()
    }

    pub(super) fn unmatched_count(&self) -> usize {
        self.unmatched().count()
    }

    pub(super) fn unlisted_count(&self) -> usize {
        self.unlisted.read().map_or(0, |unlisted| unlisted.len())
    }

    pub(super) fn warnings(&self, now: UnixTime) -> Vec<String> {
        let stale = self.lists.iter().filter_map(|list| {
            let due = text::time(list.crl.next_update.filter(|due| *due < now)?);
            let issuer = list.crl.issuer();
            Some(format!(
                "the revocation list of \"{issuer}\" was due to be replaced at {due}; it still applies"
            ))
        });
        let unmatched = self.unmatched().map(|list| {
            format!(
                "{}: the revocation list of \"{}\" matches no known CA, so it may revoke \
                 nobody; if it is an intermediate's, add that intermediate to the bundle",
                list.place,
                list.crl.issuer()
            )
        });
        let mut warnings = Vec::from_iter(stale.chain(unmatched));
        if let Ok(unlisted) = self.unlisted.read() {
            warnings.extend(unlisted.values().map(|label| no_list(label)));
        }
        warnings
    }

    /// Refuses `cert` if its issuer has revoked it. Returns whether a list would have said so.
    fn look_up(
        &self,
        cert: &Cert<'_>,
        issuer: &Cert<'_>,
        bundle: &Bundle,
    ) -> Result<bool, ChainError> {
        let name = LazyCell::new(|| issuer.subject.canonical());
        let is_named =
            |list: &&Arc<List>| list.crl.issuer() == issuer.subject || list.crl.names_issuer(&name);
        let mut covered = false;
        // The signature decides whose list it is. Key identifiers only excuse a failure.
        for list in self.lists.iter().filter(is_named) {
            if list.is_signed_by(issuer) {
                if let Some(revocation) = list.crl.revoked.get(cert.serial) {
                    return Err(ChainError::revoked(cert, revocation.time));
                }
                if let Some(what) =
                    (list.crl.ledger.as_ref()).and_then(|ledger| ledger.revokes(cert))
                {
                    return Err(ChainError::revoked_with(cert, what));
                }
                covered |= list.crl.covers(cert);
            } else if list.is_meant_for(issuer, bundle) {
                return Err(ChainError::bad_crl(list.crl.fault_under(issuer)));
            }
        }
        Ok(covered)
    }

    /// The issuer of an intermediate that is trusted by itself is unknown, so its list cannot be
    /// verified. But the operator supplied that list, and taking its word only refuses more.
    fn check_anchor(&self, anchor: &Cert<'_>) -> Result<(), ChainError> {
        for List { crl, .. } in self.lists.iter().map(|list| &**list) {
            if let Some(revocation) = crl.revoked.get(anchor.serial)
                && !anchor.is_self_signed()
                && crl.may_be_from_issuer_of(anchor)
            {
                return Err(ChainError::revoked(anchor, revocation.time));
            }
        }
        Ok(())
    }

    /// Never waits, so that a forked child cannot hang on its parent's lock. The next handshake
    /// makes up for a miss.
    fn note(&self, issuer: &Cert<'_>) {
        let is_new = |known: &BTreeMap<Vec<u8>, String>| {
            known.len() < MAX_UNLISTED && !known.contains_key(issuer.spki)
        };
        if self.unlisted.try_read().is_ok_and(|known| is_new(&known))
            && let Ok(mut known) = self.unlisted.try_write()
            && known.insert(issuer.spki.to_vec(), issuer.label()).is_none()
            && let Some(report) = self.report
        {
            drop(known);
            report(&no_list(&issuer.label()));
        }
    }

    fn unmatched(&self) -> impl Iterator<Item = &Arc<List>> {
        (self.lists.iter()).filter(|list| !list.matched.load(Ordering::Relaxed))
    }
}

impl List {
    fn is_signed_by(&self, issuer: &Cert<'_>) -> bool {
        let is_signed = self.crl.is_signed_by(issuer);
        if is_signed && !self.matched.load(Ordering::Relaxed) {
            self.matched.store(true, Ordering::Relaxed);
        }
        is_signed
    }

    /// Whether a list that does not count as signed by `issuer` is that CA's all the same.
    ///
    /// If its key made the signature, then this certificate forbids lists. Ignoring the list would
    /// let a revoked peer in by sending that certificate in place of a newer one.
    fn is_meant_for(&self, issuer: &Cert<'_>, bundle: &Bundle) -> bool {
        self.crl.has_signature_of(issuer)
            || self.crl.has_key_id_of(issuer) && !self.is_from_namesake(issuer, bundle)
    }

    /// Two CAs may share a name, and then a list with no key identifier claims to be from both.
    fn is_from_namesake(&self, issuer: &Cert<'_>, bundle: &Bundle) -> bool {
        let mut others = bundle.members().filter(|it| it.subject == issuer.subject.0);
        others.any(|other| self.crl.is_signed_by(&other.certificate.fields()))
    }
}

fn no_list(issuer: &str) -> String {
    format!(
        "revocation is not checked for the certificates that {issuer} issued: other CAs have a \
         revocation list, and it has none that covers them"
    )
}

/// Further issuers are neither counted nor reported.
const MAX_UNLISTED: usize = 256;
