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
mod tests {
    use super::*;

    #[test]
    fn renewal_scales_with_the_life() {
        let day = Duration::from_secs(86_400);
        let ages = [0.0, 1.0].map(|jitter| renewal_age(day, jitter).as_secs_f64().round());
        assert_eq!(ages, [57_600.0, 61_920.0]);
        assert_eq!(renewal_age(Duration::ZERO, 0.5), LEAST_AGE);
    }
}
