//! The client's and the server's side of one exchange.

use std::fmt;

use zeroize::Zeroizing;

use crate::algorithm::PrivateKey;
use crate::part::Part;
use crate::{Error, Group, backend, pool};

/// What both sides agree on. It is wiped on drop.
pub type Secret = Zeroizing<Vec<u8>>;

impl Group {
    /// The client's first step. It always runs [`weftls_os::clones::check`].
    pub fn offer(self) -> Result<Offer, Error> {
        let mut offer = Offer {
            group: self,
            share: Vec::with_capacity(self.offer_len()),
            keys: Vec::with_capacity(self.parts.len()),
        };
        for key in pool::take_each(self.parts) {
            let key = key?;
            offer.share.extend_from_slice(&key.public);
            offer.keys.push(key.private);
        }
        Ok(offer)
    }

    /// The server's only step: from the client's share, its own share and the secret.
    ///
    /// It always runs [`weftls_os::clones::check`], because a server names its instance next.
    pub fn answer(self, mut offer: &[u8]) -> Result<(Vec<u8>, Secret), Error> {
        if offer.len() != self.offer_len() {
            return Err(Error::InvalidShare);
        }
        // Taking a curve's key runs the check.
        if !self.parts.iter().any(|part| matches!(part, Part::Ecdh(_))) {
            weftls_os::clones::check();
        }
        let mut answer = Vec::with_capacity(self.answer_len());
        let mut secret = self.empty_secret();
        for part in self.parts {
            let share;
            (share, offer) = offer.split_at(part.offer_len());
            backend::choose(part).answer(share, &|| pool::take(part), &mut answer, &mut secret)?;
        }
        Ok((answer, secret))
    }

    /// It has room for the whole secret, because growing would leave a copy behind.
    fn empty_secret(self) -> Secret {
        Zeroizing::new(Vec::with_capacity(self.secret_len()))
    }
}

/// A client's private keys, waiting for the server's share.
pub struct Offer {
    group: Group,
    share: Vec<u8>,
    keys: Vec<Box<dyn PrivateKey>>,
}

impl Offer {
    /// The group that it was made for.
    pub fn group(&self) -> Group {
        self.group
    }

    /// What the client sends.
    pub fn share(&self) -> &[u8] {
        &self.share
    }

    /// The client's last step: from the server's share, the secret.
    pub fn finish(self, mut answer: &[u8]) -> Result<Secret, Error> {
        if answer.len() != self.group.answer_len() {
            return Err(Error::InvalidShare);
        }
        let mut secret = self.group.empty_secret();
        for (part, key) in self.group.parts.iter().zip(self.keys) {
            let share;
            (share, answer) = answer.split_at(part.answer_len());
            key.finish(share, &mut secret)?;
        }
        Ok(secret)
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer")
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
