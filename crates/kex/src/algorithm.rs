//! What a back end does for one part of a group.

use std::any::Any;

use crate::Error;

pub(crate) trait Algorithm {
    /// Whose code it is.
    fn name(&self) -> &'static str;

    /// Whether its private keys stay out of core dumps, as those that wait in the pool must.
    fn may_be_prepared(&self) -> bool;

    fn generate(&self) -> Result<KeyPair, Error>;

    /// The server's side: appends its share to `answer`, and the shared secret to `secret`.
    ///
    /// The default is Diffie-Hellman. A KEM replaces it, and needs no key of its own.
    fn answer(
        &self,
        offer: &[u8],
        own_key: &dyn Fn() -> Result<KeyPair, Error>,
        answer: &mut Vec<u8>,
        secret: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let key = own_key()?;
        answer.extend_from_slice(&key.public);
        key.private.finish(offer, secret)
    }
}

/// An ephemeral key. It is not `Clone`, and using it consumes it.
pub(crate) struct KeyPair {
    pub(crate) public: Vec<u8>,
    pub(crate) private: Box<dyn PrivateKey>,
}

/// `Any` lets the tests look inside a key, to search memory for copies of it.
pub(crate) trait PrivateKey: Any + Send + Sync {
    /// Appends to `secret` what this key and the peer's share agree on.
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error>;
}
