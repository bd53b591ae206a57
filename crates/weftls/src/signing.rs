//! Signs a handshake: with Looma if the peer offers it, and else with the certificate's key.

use std::sync::Arc;
use std::time::Duration;

use rustls::sign::CertifiedKey;
use weftls_looma::{Instance, OwnerId, ParameterSet, SignerOptions};
use weftls_os::clones;
use weftls_pki::Identity;

use self::key::HandshakeKey;
use self::owner::{Owner, Pool};
use crate::addressee::{Addressee, Claim, OwnChain};
use crate::error::Error;
use crate::offer::Offer;

mod key;
mod owner;
mod slow;

#[derive(Clone, Copy, Default)]
pub(crate) struct SigningOptions {
    pub(crate) set: Option<ParameterSet>,
    pub(crate) pin_core: Option<usize>,
    pub(crate) slow: bool,
}

/// One identity, in the form in which rustls presents it.
pub(crate) struct Presenter {
    pub(crate) identity: Identity,
    key: HandshakeKey,
    certified: Arc<CertifiedKey>,
    chain: Arc<OwnChain>,
}

impl Presenter {
    pub(crate) fn new(identity: Identity, options: &SigningOptions) -> Self {
        let mut long_term = identity.signing_key();
        if is_slow(&identity, options) {
            long_term = slow::off_workers(long_term);
        }
        let key = HandshakeKey {
            long_term,
            algorithm: identity.algorithm(),
            classical: !identity.is_post_quantum(),
            pool: None,
            addressee: None,
            peer_signs: false,
        };
        Self {
            certified: certify(&identity, key.clone()),
            chain: Arc::new(OwnChain::new(identity.chain())),
            identity,
            key,
        }
    }

    /// Takes over the pool of `previous` if that has the same key, and else starts a new one.
    pub(crate) fn start_looma(
        &mut self,
        options: &SigningOptions,
        instance: &Arc<Instance>,
        previous: Option<&Self>,
    ) -> Result<(), Error> {
        let id = OwnerId::from_spki(self.identity.leaf().spki());
        let pool = match previous
            .and_then(|previous| previous.key.pool.as_ref())
            .filter(|pool| pool.id == id)
        {
            Some(pool) => {
                pool.owner
                    .replace(self.key.long_term.clone(), &self.identity);
                pool.clone()
            }
            None => Arc::new(self.start_pool(id, options, instance)?),
        };
        self.key.pool = Some(pool);
        self.certified = certify(&self.identity, self.key.clone());
        Ok(())
    }

    fn start_pool(
        &self,
        id: OwnerId,
        options: &SigningOptions,
        instance: &Arc<Instance>,
    ) -> Result<Pool, Error> {
        let algorithm = self.key.algorithm;
        let smallest = ParameterSet::for_strength(algorithm.security_bits());
        let set = options.set.unwrap_or(smallest);
        if set == ParameterSet::Compact && set != smallest {
            return Err(Error::Conflict(format!(
                "an {algorithm} key needs the full Looma set"
            )));
        }
        let owner = Arc::new(Owner::new(self.key.long_term.clone(), &self.identity)?);
        let options = SignerOptions::new(set)
            .slow_owner(is_slow(&self.identity, options))
            .pin_core(options.pin_core);
        let signer = weftls_looma::Signer::start(instance.clone(), id, owner.clone(), options)?;
        // If the time runs out, handshakes use the certificate's key until the batch is there.
        signer.wait_ready(FIRST_BATCH_TIMEOUT);
        if !instance.is_unique() {
            tracing::warn!(
                reason = %clones::protection(),
                "one-time keys are off, which slows handshakes: if this machine is never copied \
                 while it runs, pass --never-cloned or set {}=1",
                clones::NEVER_CLONED_VARIABLE,
            );
        }
        let instance = instance.clone();
        Ok(Pool {
            id,
            signer,
            owner,
            instance,
        })
    }

    pub(crate) fn looma_owner(&self) -> Option<&OwnerId> {
        self.key.pool.as_ref().map(|pool| &pool.id)
    }

    pub(crate) fn key(&self) -> Arc<CertifiedKey> {
        self.certified.clone()
    }

    pub(crate) fn key_without_looma(&self) -> Arc<CertifiedKey> {
        let key = HandshakeKey {
            pool: None,
            ..self.key.clone()
        };
        certify(&self.identity, key)
    }

    /// The peer that has made `offer` and `claim`.
    pub(crate) fn addressee(&self, offer: Offer<'_>, claim: Claim) -> Arc<Addressee> {
        let gets_looma = self.key.pool.is_some() && offer.is_from_weftls();
        Arc::new(Addressee::new(claim, gets_looma, self.chain.clone()))
    }

    /// The key for one handshake in hybrid mode.
    pub(crate) fn key_for(&self, addressee: Arc<Addressee>, peer_signs: bool) -> Arc<CertifiedKey> {
        let key = HandshakeKey {
            addressee: Some(addressee),
            peer_signs,
            ..self.key.clone()
        };
        certify(&self.identity, key)
    }
}

fn certify(identity: &Identity, key: HandshakeKey) -> Arc<CertifiedKey> {
    Arc::new(CertifiedKey::new(identity.chain().to_vec(), Arc::new(key)))
}

fn is_slow(identity: &Identity, options: &SigningOptions) -> bool {
    options.slow || identity.algorithm().signs_slowly()
}

/// Several times what the slowest built-in key needs on a gateway's processor.
const FIRST_BATCH_TIMEOUT: Duration = Duration::from_secs(20);
