//! The long-term keys at both ends, which the caller supplies.

use std::time::SystemTime;

use crate::{Error, OwnerId, ParameterSet};

/// The long-term key of a certificate.
pub trait OwnerKey: Send + Sync {
    /// The TLS `SignatureScheme` of its signatures.
    fn scheme(&self) -> u16;

    /// Signs `message` as that scheme would sign a `CertificateVerify` input.
    ///
    /// The background thread calls this once for each batch. A [`Signer`](crate::Signer) also calls
    /// it on the signing thread, when no one-time key can be used.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>>;
}

/// What a verifier knows of the other side, from a certificate that it has already checked.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub(crate) owner: OwnerId,
    pub(crate) set: ParameterSet,
    strength: u16,
    pub(crate) check: &'a Check<'a>,
    pub(crate) chain: Option<Presented<'a>>,
}

/// The chain under which a peer has signed.
#[derive(Clone, Copy)]
pub(crate) struct Presented<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) expires: SystemTime,
}

type Check<'a> = dyn Fn(u16, &[u8], &[u8]) -> bool + 'a;

impl<'a> Peer<'a> {
    /// `set` is the negotiated one, and `strength` that of the certificate's key, in bits.
    ///
    /// `check(scheme, message, signature)` says whether the caller's policy allows the scheme and
    /// the signature is valid under the certificate's key. It is never called under a lock.
    pub fn new(owner: OwnerId, set: ParameterSet, strength: u16, check: &'a Check<'a>) -> Self {
        Self {
            owner,
            set,
            strength,
            check,
            chain: None,
        }
    }

    /// Adds the chain that the peer presented, and the time at which that expires.
    ///
    /// If its signature verifies and asks for it, an instance in hybrid mode promises to hold the
    /// chain, for [`Instance::held_chain`](crate::Instance::held_chain).
    #[must_use]
    pub fn with_chain(self, bytes: &'a [u8], expires: SystemTime) -> Self {
        let chain = Some(Presented { bytes, expires });
        Self { chain, ..self }
    }

    pub(crate) fn check_strength(&self) -> Result<(), Error> {
        let strength = self.strength;
        match self.set.n() < ParameterSet::for_strength(strength).n() {
            true => Err(Error::SetTooWeak { strength }),
            false => Ok(()),
        }
    }

    /// Refuses a batch that is not this peer's to use.
    pub(crate) fn check_batch(&self, owner: &OwnerId, set: ParameterSet) -> Result<(), Error> {
        if *owner != self.owner {
            return Err(Error::WrongOwner);
        }
        if set != self.set {
            return Err(Error::WrongSet);
        }
        self.check_strength()
    }
}

/// Signs with `key`, and appends the signature to `out` behind its length.
pub(crate) fn append_signature(
    key: &dyn OwnerKey,
    message: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let signature = key.sign(message).map_err(Error::OwnerKey)?;
    let len = u16::try_from(signature.len())
        .map_err(|_| Error::OwnerKey("its signature is over 65,535 bytes".into()))?;
    out.extend(len.to_be_bytes());
    out.extend(signature);
    Ok(())
}

/// Frames what an owner key signs as TLS 1.3 does, so that no context can pass for another.
pub(crate) fn framed(context: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut message = [&[b' '; 64], context.as_bytes(), &[0]].concat();
    parts
        .iter()
        .for_each(|part| message.extend_from_slice(part));
    message
}
