//! What a host holds, and the rules by which news from the CA may change it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use weftls::Credentials;
use weftls::rustls::pki_types::{CertificateDer, UnixTime};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Certificate, Identity, Trust, Usage};
use zeroize::Zeroizing;

use super::error::Error;
use super::lists::add_list;

#[derive(Clone)]
pub(super) struct Held {
    /// Always with its private key.
    pub(super) identity: Identity,
    pub(super) received: SystemTime,
    /// The [`online::key_hash`] of the CA that issued the certificate.
    pub(super) issuer: [u8; 32],
    /// The id of the token that it joined with, if that is known.
    pub(super) token: Option<String>,
    pub(super) trusted: Trusted,
}

impl Held {
    /// The time that was left on receipt.
    pub(super) fn life(&self) -> Duration {
        let end = time(self.identity.not_after());
        end.duration_since(self.received).unwrap_or_default()
    }

    pub(super) fn renew_at(&self) -> SystemTime {
        // Taken from the certificate, so that every process and every run agrees on it.
        let [jitter, ..] = online::sha256(self.identity.leaf().der());
        self.received + renewal_age(self.life(), f64::from(jitter) / 255.0)
    }

    /// Whether it is time, or peers would refuse the certificate, as when its root has gone.
    pub(super) fn needs_renewal(&self) -> bool {
        self.renew_at() <= SystemTime::now() || self.verify(UnixTime::now()).is_err()
    }

    pub(super) fn verify(&self, now: UnixTime) -> Result<(), Error> {
        (self.trusted).verify(self.identity.chain(), Usage::Client, now)
    }

    /// Whether the certificate is within its dates.
    pub(super) fn is_current(&self) -> bool {
        (self.identity.leaf().not_before()..=self.identity.not_after()).contains(&UnixTime::now())
    }

    /// What to hold on finding `disk`, which another process has written or a backup has restored.
    ///
    /// `issuers` are the CA's certificates, as far as they are known.
    pub(super) fn combine(&self, disk: &Self, issuers: &[Certificate]) -> Result<Self, Error> {
        // Within one second, the time of receipt decides, if it is on record and not a file's.
        let age = |held: &Self| {
            let issued = held.identity.leaf().not_before();
            (issued, held.token.is_some(), held.received)
        };
        let mut issuers = issuers.to_vec();
        for held in [self, disk] {
            let above = held.identity.chain()[1..].iter();
            issuers.extend(above.flat_map(|der| Certificate::from_der(der)));
            issuers.extend_from_slice(&held.trusted.roots);
        }
        let mut lists = disk.trusted.lists.clone();
        for list in &self.trusted.lists {
            add_list(&mut lists, list, &issuers);
        }
        // Roots change only together with lists, so older lists mean older roots.
        let is_restored = lists != disk.trusted.lists;
        let roots = if is_restored { self } else { disk }.trusted.roots.clone();
        let trusted = Trusted::new(roots, lists, Some(&disk.trusted))?;
        let with = |held: &Self, trusted| Self {
            trusted,
            ..held.clone()
        };
        let (ours, theirs) = (with(self, trusted.clone()), with(disk, trusted));
        let works = |held: &Self| held.verify(UnixTime::now()).is_ok();
        Ok(match (works(&ours), works(&theirs)) {
            // Somebody has put another fleet's identity there.
            (_, false) if age(disk) > age(self) && works(disk) && !self.shares_root_with(disk) => {
                disk.clone()
            }
            (false, true) => theirs,
            (true, false) => ours,
            _ if age(disk) < age(self) => ours,
            _ => theirs,
        })
    }

    fn shares_root_with(&self, other: &Self) -> bool {
        (self.trusted.roots.iter()).any(|root| other.trusted.roots.contains(root))
    }

    pub(super) fn credentials(&self) -> Credentials {
        Credentials::new(self.trusted.trust.clone()).identity(self.identity.clone())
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
        let pem: String = pem
            .chain(lists.iter().map(RevocationList::to_pem))
            .collect();
        Ok(Self {
            trust: Trust::from_bytes("the CA's roots and lists", pem.as_bytes())?,
            roots,
            lists,
        })
    }

    /// Tells a chain that is only out of date from one that is bad.
    pub(super) fn verify(
        &self,
        chain: &[CertificateDer<'_>],
        usage: Usage,
        now: UnixTime,
    ) -> Result<(), Error> {
        let Some((leaf, above)) = chain.split_first() else {
            return Err(Error::untrusted("it has no certificate"));
        };
        let verify = |time| self.trust.verify(leaf, above, usage, time, |_| true);
        let Err(refusal) = verify(now) else {
            return Ok(());
        };
        let leaf = Certificate::from_der(leaf).map_err(Error::untrusted)?;
        let (problem, limit) = match now {
            _ if now < leaf.not_before() => ("is not valid until", leaf.not_before()),
            _ if now > leaf.not_after() => ("expired at", leaf.not_after()),
            _ => return Err(Error::untrusted(refusal)),
        };
        verify(limit).map_err(Error::untrusted)?;
        let (subject, limit) = (
            leaf.subject(),
            humantime::format_rfc3339_seconds(time(limit)),
        );
        let cause = format!(
            "the certificate \"{subject}\" {problem} {limit}; check this host's clock and the CA's"
        );
        // No clock that is right is from before the first of the roots was made.
        let made = self.roots.iter().map(Certificate::not_before).min();
        let lag = made.map_or(0, |made| made.as_secs().saturating_sub(now.as_secs()));
        Err(Error::clock(Duration::from_secs(lag), cause))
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

/// How long after receipt a certificate with `life` left is renewed. `jitter` is from 0 to 1.
fn renewal_age(life: Duration, jitter: f64) -> Duration {
    // Certificates get shorter as their issuer nears expiry. The minimum prevents a flood of renewals.
    life.mul_f64(2.0 / 3.0 + jitter / 20.0).max(LEAST_AGE)
}

pub(super) fn time(time: UnixTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.as_secs())
}

const LEAST_AGE: Duration = Duration::from_millis(500);

#[cfg(test)]
pub(super) mod tests {
    use weftls_pki::{Algorithm, Authority, Request};

    use super::super::error::Kind;
    use super::*;

    fn at(hours: i64) -> UnixTime {
        let seconds = UnixTime::now()
            .as_secs()
            .saturating_add_signed(hours * 3600);
        UnixTime::since_unix_epoch(Duration::from_secs(seconds))
    }

    fn between(name: &str, start: i64, end: i64) -> Request {
        let request = Request::new(name).algorithm(Algorithm::Ed25519);
        request.valid_between(at(start), at(end))
    }

    pub(in crate::client) fn root(name: &str) -> Authority {
        Authority::new_root(&between(name, -100, 100)).unwrap()
    }

    /// With a certificate that is valid between these hours from now, and an empty list.
    pub(in crate::client) fn host(ca: &Authority, start: i64, end: i64) -> Held {
        Held {
            identity: ca.issue(&between("host", start, end)).unwrap(),
            received: time(at(start)),
            issuer: online::key_hash(ca.certificate()),
            token: Some("token".into()),
            trusted: trusting(&[ca], 1, &[]),
        }
    }

    /// Those roots, and the list of the first.
    fn trusting(cas: &[&Authority], number: u64, revoked: &[&Held]) -> Trusted {
        let revocation = weftls_pki::issue::Revocation {
            time: at(0),
            reason: 0,
        };
        let entry = |held: &&Held| (held.identity.leaf().serial_bytes().to_vec(), revocation);
        let revoked = revoked.iter().map(entry).collect();
        let pem = cas[0]
            .sign_crl(number, at(0), None, &revoked, None)
            .unwrap();
        let lists = RevocationList::all_in("list", pem.as_bytes()).unwrap();
        Trusted::new(
            cas.iter().map(|ca| ca.root().clone()).collect(),
            lists,
            None,
        )
        .unwrap()
    }

    fn takes(ours: &Held, disk: &Held) -> bool {
        ours.combine(disk, &[]).unwrap().identity.leaf() == disk.identity.leaf()
    }

    #[test]
    fn an_identity_on_disk_is_taken_only_if_it_is_newer_and_works() {
        let (ca, other) = (root("ours"), root("other"));
        let mut ours = host(&ca, -3, 9);
        for fleet in [&ca, &other] {
            assert!(takes(&ours, &host(fleet, -2, 9)));
            assert!(!takes(&ours, &host(fleet, -4, 9)));
            assert!(!takes(&ours, &host(fleet, -2, -1)));
        }
        let revoked = host(&ca, -2, 9);
        ours.trusted = trusting(&[&ca, &other], 2, &[&revoked]);
        assert!(!takes(&ours, &revoked));
    }

    #[test]
    fn the_roots_go_with_the_newer_lists() {
        let (ca, retired) = (root("ours"), root("retired"));
        let (mut old, mut new) = (host(&ca, -1, 9), host(&ca, -2, 9));
        old.trusted = trusting(&[&ca, &retired], 1, &[]);
        new.trusted = trusting(&[&ca], 2, &[]);
        for (ours, disk) in [(&old, &new), (&new, &old)] {
            let Trusted { roots, lists, .. } = ours.combine(disk, &[]).unwrap().trusted;
            assert_eq!((&roots, &lists), (&new.trusted.roots, &new.trusted.lists));
        }
        let fewer = Trusted::new(
            new.trusted.roots,
            old.trusted.lists.clone(),
            Some(&old.trusted),
        );
        assert_eq!(fewer.unwrap().roots, ca.chain());
    }

    #[test]
    fn only_a_chain_that_is_otherwise_good_is_blamed_on_a_clock() {
        let (ca, stranger) = (root("ours"), root("stranger"));
        let (ours, mut theirs) = (host(&ca, -1, 1), host(&stranger, -1, 1));
        theirs.trusted = ours.trusted.clone();
        for hours in [-2, 2] {
            let error = ours.verify(at(hours)).unwrap_err();
            assert_eq!((error.kind, error.clock_lag), (Kind::Clock, Duration::ZERO));
            assert_eq!(theirs.verify(at(hours)).unwrap_err().kind, Kind::Untrusted);
        }
        assert!(ours.is_current() && !host(&ca, -2, -1).is_current());
    }

    #[test]
    fn a_certificate_is_renewed_late_in_its_life_or_once_peers_would_refuse_it() {
        let ca = root("ours");
        let mut young = host(&ca, -1, 9);
        assert!(!young.needs_renewal());
        assert!(host(&ca, -9, 1).needs_renewal());
        young.trusted = trusting(&[&root("other")], 1, &[]);
        assert!(young.needs_renewal());
    }

    #[test]
    fn renewal_scales_with_the_life() {
        let day = Duration::from_secs(86_400);
        let ages = [0.0, 1.0].map(|jitter| renewal_age(day, jitter).as_secs_f64().round());
        assert_eq!(ages, [57_600.0, 61_920.0]);
        assert_eq!(renewal_age(Duration::ZERO, 0.5), LEAST_AGE);
    }
}
