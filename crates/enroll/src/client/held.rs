//! What a host holds, and the rules by which news from the CA may change it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use weftls::rustls::pki_types::UnixTime;
use weftls::{Credentials, Endpoint};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Certificate, Identity, Trust, Usage};
use zeroize::Zeroizing;

use super::{Error, schedule};

#[derive(Clone)]
pub(super) struct Held {
    /// Always with its private key.
    pub(super) identity: Identity,
    pub(super) received: SystemTime,
    /// The [`online::key_hash`] of the CA that issued the certificate.
    pub(super) issuer: [u8; 32],
    pub(super) trusted: Trusted,
}

impl Held {
    /// The time that was left on receipt.
    pub(super) fn life(&self) -> Duration {
        let end = UNIX_EPOCH + Duration::from_secs(self.identity.not_after().as_secs());
        end.duration_since(self.received).unwrap_or_default()
    }

    pub(super) fn renew_at(&self) -> SystemTime {
        // Taken from the certificate, so that every process and every run agrees on it.
        let [jitter, ..] = online::sha256(self.identity.leaf().der());
        self.received + schedule::renewal_age(self.life(), f64::from(jitter) / 255.0)
    }

    /// Whether it is time, or peers would refuse the certificate, as when its root has gone.
    pub(super) fn needs_renewal(&self) -> bool {
        self.renew_at() <= SystemTime::now() || self.verify(UnixTime::now()).is_err()
    }

    pub(super) fn verify(&self, now: UnixTime) -> Result<(), Error> {
        let chain = self.identity.chain();
        let trust = &self.trusted.trust;
        let verified = trust.verify(&chain[0], &chain[1..], Usage::Client, now, |_| true);
        verified.map(drop).map_err(Error::untrusted)
    }

    pub(super) fn credentials(&self) -> Credentials {
        Credentials::new(self.trusted.trust.clone()).identity(self.identity.clone())
    }

    pub(super) fn apply_to(&self, endpoint: &Endpoint) -> Result<(), Error> {
        endpoint.reload(self.credentials()).map_err(Error::local)
    }

    pub(super) fn key_pem(&self) -> Zeroizing<Vec<u8>> {
        let pem = self.identity.private_key().map(|key| key.to_pem());
        Zeroizing::new(pem.unwrap_or_default().as_bytes().to_vec())
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        let Trusted { roots, lists, .. } = &other.trusted;
        self.identity.chain() == other.identity.chain() && self.trusted.is(roots, lists)
    }
}

/// Roots and revocation lists that are known to load.
#[derive(Clone)]
pub(super) struct Trusted {
    pub(super) roots: Vec<Certificate>,
    pub(super) lists: Vec<RevocationList>,
    pub(super) trust: Trust,
}

impl Trusted {
    /// Reuses `known` if it is the same, as it nearly always is. A long list is slow to check.
    pub(super) fn new(
        roots: Vec<Certificate>,
        lists: Vec<RevocationList>,
        known: Option<&Self>,
    ) -> Result<Self, Error> {
        if let Some(known) = known.filter(|known| known.is(&roots, &lists)) {
            return Ok(known.clone());
        }
        let pem = roots.iter().map(Certificate::to_pem);
        let pem = String::from_iter(pem.chain(lists.iter().map(RevocationList::to_pem)));
        Ok(Self {
            trust: Trust::from_bytes("the CA's roots and lists", pem.as_bytes())?,
            roots,
            lists,
        })
    }

    pub(super) fn roots_pem(&self) -> String {
        self.roots.iter().map(Certificate::to_pem).collect()
    }

    pub(super) fn lists_pem(&self) -> String {
        self.lists.iter().map(RevocationList::to_pem).collect()
    }

    fn is(&self, roots: &[Certificate], lists: &[RevocationList]) -> bool {
        self.roots == roots && self.lists == lists
    }
}

/// The lists to hold next, and a warning for each served one that was left out.
///
/// A list has to be signed by one of `issuers`, and replaces only an older one from the same key.
pub(super) fn merge_lists(
    held: Option<&Held>,
    served: &[RevocationList],
    issuers: &[Certificate],
) -> (Vec<RevocationList>, Vec<String>) {
    let issuer_of = |list: &RevocationList| issuers.iter().find(|it| list.is_signed_by(it));
    // Certificates of a retired issuer may still be valid, so its last list is kept for two lifetimes.
    let now = UnixTime::now().as_secs();
    let recently = 2 * held.map_or(0, |it| it.life().as_secs());
    let matters = |list: &&RevocationList| {
        let (_, signed_at) = list.number();
        issuer_of(list).is_some() || now.abs_diff(signed_at) <= recently
    };
    let held = held.into_iter().flat_map(|held| &held.trusted.lists);
    let mut lists = Vec::from_iter(held.filter(matters).cloned());
    let mut warnings = Vec::new();
    for list in served {
        let Some(issuer) = issuer_of(list) else {
            warnings.push("none of the CA's certificates has signed one of its lists".into());
            continue;
        };
        match lists.iter().position(|old| old.is_signed_by(issuer)) {
            None if lists.len() < MAX_LISTS => lists.push(list.clone()),
            // When full, replace a retired key's list, so that a stolen old key cannot keep new ones out.
            None => match lists.iter().position(|old| issuer_of(old).is_none()) {
                Some(orphan) => lists[orphan] = list.clone(),
                None => warnings.push(format!("there are more than {MAX_LISTS} revocation lists")),
            },
            Some(old) if lists[old].number() < list.number() => lists[old] = list.clone(),
            Some(old) if lists[old].number() == list.number() => {}
            Some(_) => warnings.push(format!(
                "the CA's revocation list for \"{}\" is older than ours",
                issuer.subject()
            )),
        }
    }
    (lists, warnings)
}

const MAX_LISTS: usize = 256;

#[cfg(test)]
mod tests {
    use weftls_pki::{Algorithm, Authority, Request};

    use super::*;

    #[test]
    fn lists_of_vanished_issuers_stay_but_make_room() {
        let authority = |name: usize| Authority::generate(&name.to_string(), Algorithm::Ed25519);
        let list = |ca: &Authority| {
            let pem = ca.crl(&[]).unwrap();
            RevocationList::all_in("list", pem.as_bytes()).unwrap()
        };
        let ca = authority(MAX_LISTS).unwrap();
        let orphans = (0..MAX_LISTS).flat_map(|name| list(&authority(name).unwrap()));
        let roots = vec![ca.root().clone()];
        let held = Held {
            identity: ca.issue(&Request::new("host")).unwrap(),
            received: SystemTime::now(),
            issuer: online::key_hash(ca.root()),
            trusted: Trusted::new(roots.clone(), orphans.collect(), None).unwrap(),
        };
        let served = list(&ca);
        let (lists, warnings) = merge_lists(Some(&held), &served, &roots);
        assert_eq!((lists.len(), warnings.len()), (MAX_LISTS, 0));
        assert!(lists.contains(&served[0]));
    }
}
