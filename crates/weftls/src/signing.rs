//! Signs a handshake: with Looma if the peer offers it, and else with the certificate's key.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{OtherError, SignatureAlgorithm, SignatureScheme};
use weftls_looma::{Instance, InstanceId, OwnerId, ParameterSet, SignerOptions, Tier};
use weftls_pki::{Algorithm, Identity};

use self::owner::Owner;
use crate::error::{Error, Refusal};
use crate::handshake::{Auth, note};

#[cfg(feature = "tokio")]
mod audit;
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
            peer: None,
        };
        Self {
            certified: certify(&identity, key.clone()),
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
            .and_then(|it| it.key.pool.as_ref())
            .filter(|pool| pool.id == id)
        {
            Some(pool) => {
                pool.owner.replace(self.key.long_term.clone());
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
        let owner = Arc::new(Owner::new(self.key.long_term.clone(), algorithm)?);
        let options = SignerOptions::new(set)
            .slow_owner(is_slow(&self.identity, options))
            .pin_core(options.pin_core);
        let signer = weftls_looma::Signer::start(instance.clone(), id, owner.clone(), options)?;
        // If the time runs out, handshakes use the certificate's key until the batch is there.
        signer.wait_ready(FIRST_BATCH_TIMEOUT);
        Ok(Pool { id, signer, owner })
    }

    pub(crate) fn looma_owner(&self) -> Option<&OwnerId> {
        self.key.pool.as_ref().map(|pool| &pool.id)
    }

    pub(crate) fn is_verifiable_with(&self, offered: &[SignatureScheme]) -> bool {
        self.key
            .algorithm
            .tls_schemes()
            .iter()
            .any(|scheme| offered.contains(scheme))
    }

    /// The key for a handshake with a peer that claims to be this instance.
    pub(crate) fn certified_key(&self, peer: Option<InstanceId>) -> Arc<CertifiedKey> {
        match peer {
            None => self.certified.clone(),
            Some(_) => certify(
                &self.identity,
                HandshakeKey {
                    peer,
                    ..self.key.clone()
                },
            ),
        }
    }
}

#[derive(Debug)]
struct Pool {
    id: OwnerId,
    signer: weftls_looma::Signer,
    owner: Arc<Owner>,
}

#[derive(Clone, Debug)]
struct HandshakeKey {
    long_term: Arc<dyn SigningKey>,
    algorithm: Algorithm,
    classical: bool,
    pool: Option<Arc<Pool>>,
    peer: Option<InstanceId>,
}

impl SigningKey for HandshakeKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        // The peer has to check the endorsement, so Looma needs the key's own scheme too.
        let usable = |pool: &&Arc<Pool>| {
            offered.contains(&pool.signer.set().code_point().into())
                && offered.contains(&pool.owner.tls_scheme())
        };
        let means = match self.pool.as_ref().filter(usable) {
            Some(pool) => Means::Looma(pool.clone(), self.peer),
            None => Means::Key(self.long_term.choose_scheme(offered)?),
        };
        Some(Box::new(HandshakeSigner {
            means,
            algorithm: self.algorithm,
            classical: self.classical,
        }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.long_term.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.long_term.algorithm()
    }
}

/// Holds no one-time key: rustls may choose a scheme and then never sign.
#[derive(Debug)]
struct HandshakeSigner {
    means: Means,
    algorithm: Algorithm,
    classical: bool,
}

#[derive(Debug)]
enum Means {
    Looma(Arc<Pool>, Option<InstanceId>),
    Key(Box<dyn Signer>),
}

impl Signer for HandshakeSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let (signature, tier) = match &self.means {
            Means::Key(signer) => (signer.sign(message)?, Tier::Owner),
            Means::Looma(pool, peer) => {
                pool.signer.sign(message, peer.as_ref()).map_err(|error| {
                    note(|facts| facts.refusal = Some(Refusal::because(&error)));
                    OtherError(Arc::new(error))
                })?
            }
        };
        #[cfg(feature = "tokio")]
        if tier != Tier::Owner {
            audit::key_spent(&signature);
        }
        note(|facts| {
            facts.own_is_classical = self.classical;
            facts.own_auth = match tier {
                Tier::Ready | Tier::Seed => Auth::Looma,
                Tier::Owner => Auth::Key(self.algorithm),
            };
        });
        Ok(signature)
    }

    fn scheme(&self) -> SignatureScheme {
        match &self.means {
            Means::Looma(pool, _) => pool.signer.set().code_point().into(),
            Means::Key(signer) => signer.scheme(),
        }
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
