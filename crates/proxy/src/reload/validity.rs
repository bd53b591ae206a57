//! Whether loaded credentials will do, and until when.

use std::time::{Duration, SystemTime};

use tracing::warn;
use weftls::pki::{ChainError, Identity, Trust, Usage};
use weftls::rustls::pki_types::UnixTime;

use super::error::{Cause, LoadError};

/// When the parts of some credentials run out, and what is amiss with them.
#[derive(Clone, Debug)]
pub(crate) struct Dates {
    pub(crate) identities: Vec<Validity>,
    pub(crate) first_root_expiry: Option<SystemTime>,
    pub(crate) next_crl_update: Option<SystemTime>,
    /// Shares with the endpoint what its handshakes find out about revocation lists.
    pub(crate) trust: Trust,
    /// Revocation lists are required, and there is none.
    pub(super) lacks_required_crl: bool,
}

impl Dates {
    /// Fails if handshakes with these credentials would.
    pub(super) fn check(&self) -> Result<(), LoadError> {
        self.identities.iter().try_for_each(Validity::check_all)?;
        match self.lacks_required_crl {
            true => Err(Cause::NoCrl.into()),
            false => Ok(()),
        }
    }

    /// Refuses to trade a certificate that peers accept for one that they would refuse.
    ///
    /// Roots and lists that turn against the certificate in use are no reason to refuse them.
    pub(super) fn check_replacing(&self, old: &Self) -> Result<(), LoadError> {
        for (old, new) in old.identities.iter().zip(&self.identities) {
            let kept = Validity::of(&old.identity, String::new(), &self.trust, &old.usages);
            if kept.check_all().is_ok() {
                new.check_all()?;
            }
        }
        Ok(())
    }

    pub(super) fn log_warnings(&self) {
        for warning in self.trust.warnings() {
            warn!(warning, "{CHECK_TRUST}");
        }
        if self.lacks_required_crl {
            warn!(warning = Cause::NoCrl.to_string(), "{CHECK_TRUST}");
        }
        for chain in &self.identities {
            for warning in &chain.warnings {
                warn!(file = chain.file, warning, "check our certificate");
            }
            // One that is out of date is reported for as long as it is.
            if let (Ok(()), Err(error)) = (chain.check(UnixTime::now()), chain.check_all()) {
                warn!(error = error.to_string(), "peers will refuse us");
            }
        }
    }
}

/// The validity of one of our own chains.
#[derive(Clone, Debug)]
pub(crate) struct Validity {
    pub(super) file: String,
    pub(crate) algorithm: &'static str,
    pub(super) not_before: SystemTime,
    /// The end of the path that peers would build.
    pub(crate) not_after: SystemTime,
    /// Why peers would refuse it, as things stood when it was loaded.
    refusal: Option<String>,
    /// Set if our own lists revoke it, which no change of the clock undoes.
    pub(super) revocation: Option<String>,
    warnings: Vec<String>,
    identity: Identity,
    usages: Vec<Usage>,
}

impl Validity {
    pub(super) fn of(identity: &Identity, file: String, trust: &Trust, usages: &[Usage]) -> Self {
        let start = identity.leaf().not_before();
        let check_at = |time| {
            let check = |usage: Option<&Usage>| trust.check_own(identity, usage.copied(), time);
            (usages.iter().skip(1)).try_fold(check(usages.first())?, |_, usage| check(Some(usage)))
        };
        let (not_after, refusal, warnings) = match check_at(UnixTime::now().max(start)) {
            Ok(own) => (own.not_after, None, own.warnings),
            // If it was good once, that tells when it ended.
            Err(refusal) => (
                check_at(start).map_or(identity.not_after(), |own| own.not_after),
                Some(refusal.to_string()),
                Vec::new(),
            ),
        };
        let revocation = revocation(identity, trust).map(|cause| format!("{file}: {cause}"));
        Self {
            revocation,
            file,
            algorithm: identity.algorithm().name(),
            not_before: time(start),
            not_after: time(not_after),
            refusal,
            warnings,
            identity: identity.clone(),
            usages: usages.to_vec(),
        }
    }

    /// Fails if it is out of date.
    pub(super) fn check(&self, now: UnixTime) -> Result<(), LoadError> {
        // Whole seconds, as verifiers count them.
        let now = time(now);
        let (problem, limit) = match now {
            _ if now < self.not_before => ("is not valid until", self.not_before),
            _ if now > self.not_after => ("expired at", self.not_after),
            _ => return Ok(()),
        };
        // Without the present time, so that retries give the same message and it is logged once.
        let limit = humantime::format_rfc3339_seconds(limit);
        let message = format!("{}: the certificate {problem} {limit}", self.file);
        Err(Cause::Refused(message).into())
    }

    /// Fails if weftls peers would refuse it for any reason.
    fn check_all(&self) -> Result<(), LoadError> {
        match &self.refusal {
            Some(refusal) => Err(Cause::Refused(format!("{}: {refusal}", self.file)).into()),
            None => self.check(UnixTime::now()),
        }
    }
}

fn revocation(identity: &Identity, trust: &Trust) -> Option<ChainError> {
    let (leaf, chain) = (identity.leaf(), identity.chain());
    let time = UnixTime::now().max(leaf.not_before()).min(leaf.not_after());
    let verify = |usage| trust.verify(&chain[0], &chain[1..], usage, time, |_| true);
    let refusals = [Usage::Server, Usage::Client].map(|usage| verify(usage).err());
    refusals.into_iter().flatten().find(ChainError::is_revoked)
}

pub(crate) fn time(time: UnixTime) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_secs())
}

pub(super) const CHECK_TRUST: &str = "check the roots and revocation lists";
