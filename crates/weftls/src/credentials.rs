//! What an endpoint presents and trusts: everything that a reload replaces.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use weftls_looma::Instance;
use weftls_pki::{Algorithm, Identity, Trust};

use crate::error::Error;
use crate::policy::{Looma, Policy};
use crate::signing::{Presenter, SigningOptions};

/// The roots and revocation lists to trust, and the certificates to present.
#[derive(Clone, Debug)]
#[must_use]
pub struct Credentials {
    trust: Trust,
    identities: Vec<Identity>,
}

impl Credentials {
    /// Credentials with no identity yet, which is enough for a client in server-only TLS.
    pub fn new(trust: Trust) -> Self {
        Self {
            trust,
            identities: Vec::new(),
        }
    }

    /// Reads a certificate chain, its key and a bundle of roots.
    pub fn from_files(
        cert: impl AsRef<Path>,
        key: impl AsRef<Path>,
        roots: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        let identity = Identity::from_files(cert.as_ref(), key.as_ref())?;
        Ok(Self::new(Trust::from_file(roots.as_ref())?).identity(identity))
    }

    /// Adds a certificate to present.
    ///
    /// A peer gets the first one that it can verify, post-quantum ones before classical ones.
    /// Only the very first signs with Looma, unless it forbids that.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identities.push(self.trust.classify(identity));
        self
    }

    /// The roots and revocation lists.
    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// The certificates to present, in the order in which they were added.
    pub fn identities(&self) -> &[Identity] {
        &self.identities
    }
}

/// Credentials that have been checked against the policy and are ready for handshakes.
pub(crate) struct Loaded {
    pub(crate) trust: Trust,
    /// In order of preference. Views differ in which of them they may present.
    pub(crate) presenters: Vec<Presenter>,
    /// Counts the reloads that have changed our own chains.
    pub(crate) generation: u64,
}

impl Loaded {
    /// Keeps the one-time keys of `previous` if the long-term key has not changed.
    pub(crate) fn new(
        credentials: Credentials,
        policy: &Policy,
        options: &SigningOptions,
        instance: &Arc<Instance>,
        previous: Option<&Self>,
    ) -> Result<Self, Error> {
        let Credentials {
            trust,
            mut identities,
        } = credentials;
        identities
            .sort_by_key(|identity| (!policy.may_present(identity), !identity.is_post_quantum()));
        let mut presenters: Vec<_> = identities
            .into_iter()
            .map(|identity| Presenter::new(identity, options))
            .collect();
        check_presentable(&presenters, policy)?;
        if let Some(first) = presenters
            .first_mut()
            .filter(|first| policy.looma != Looma::Off && !first.identity.leaf().forbids_looma())
        {
            first.start_looma(
                options,
                instance,
                previous.and_then(|previous| previous.presenters.first()),
            )?;
        }
        let generation = previous.map_or(0, |previous| {
            let is_same = chains(&previous.presenters).eq(chains(&presenters));
            previous.generation + u64::from(!is_same)
        });
        Ok(Self {
            trust,
            presenters,
            generation,
        })
    }
}

fn chains(presenters: &[Presenter]) -> impl Iterator<Item = &[CertificateDer<'static>]> {
    presenters
        .iter()
        .map(|presenter| presenter.identity.chain())
}

/// Fails if there are identities, and the policy lets us present none of them.
pub(crate) fn check_presentable(presenters: &[Presenter], policy: &Policy) -> Result<(), Error> {
    let Some(best) = presenters.first().map(|first| first.identity.algorithm()) else {
        return Ok(());
    };
    match policy.profile {
        _ if policy.anonymous => Ok(()),
        _ if presenters
            .iter()
            .any(|own| policy.may_present(&own.identity)) =>
        {
            Ok(())
        }
        Some(profile) => Err(Error::Conflict(format!(
            "profile {profile} needs a chain that is {} throughout, and this {best} certificate's is not",
            Algorithm::MlDsa87
        ))),
        None => Err(Error::ClassicalIdentity(best)),
    }
}
