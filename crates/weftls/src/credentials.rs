//! What an endpoint presents and trusts: everything that a reload replaces.

use std::path::Path;
use std::sync::Arc;

use weftls_looma::Instance;
use weftls_pki::{Algorithm, Identity, Trust};

use crate::error::Error;
use crate::policy::{Looma, Policy, Require};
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
    /// Only the very first signs with Looma.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identities.push(identity);
        self
    }
}

/// Credentials that have been checked against the policy and are ready for handshakes.
pub(crate) struct Loaded {
    pub(crate) trust: Trust,
    /// In order of preference.
    pub(crate) presenters: Vec<Presenter>,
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
        let Credentials { trust, identities } = credentials;
        let mut presenters = Vec::from_iter(
            usable(identities, policy)?
                .into_iter()
                .map(|identity| Presenter::new(identity, options)),
        );
        if let Some(first) = presenters
            .first_mut()
            .filter(|_| policy.looma != Looma::Off)
        {
            first.start_looma(
                options,
                instance,
                previous.and_then(|it| it.presenters.first()),
            )?;
        }
        Ok(Self { trust, presenters })
    }
}

/// The identities that the policy lets us present, post-quantum ones first.
fn usable(mut identities: Vec<Identity>, policy: &Policy) -> Result<Vec<Identity>, Error> {
    identities.sort_by_key(|identity| !identity.is_post_quantum());
    let Some(best) = identities.first().map(Identity::algorithm) else {
        return Ok(identities);
    };
    identities.retain(|identity| {
        policy.allowed()(identity.algorithm())
            && identity
                .leaf()
                .signature_algorithm()
                .is_none_or(policy.allowed())
            && (policy.require < Require::Pq || identity.is_post_quantum())
    });
    match policy.profile {
        _ if !identities.is_empty() => Ok(identities),
        Some(profile) => Err(Error::Conflict(format!(
            "profile {profile} needs a chain that is {} throughout, and this {best} certificate's is not",
            Algorithm::MlDsa87
        ))),
        None => Err(Error::ClassicalIdentity(best)),
    }
}
