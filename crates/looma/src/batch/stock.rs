//! The unspent keys of a batch, and the spending of one.

use std::sync::Arc;
use std::time::Duration;
use std::vec;

use weftls_os::{SecretBytes, taint};

use super::{Batch, Draft};
use crate::signature::{Notes, one_time_fields};
use crate::wots::{self, Digits, key_address};

/// A batch, and the only counter of its keys.
pub(crate) struct Stock {
    pub(crate) batch: Arc<Batch>,
    next: u16,
    /// The keys from `next` on that were laid out as the batch was made.
    laid_out: vec::IntoIter<SecretBytes>,
    pub(crate) renew_at: Duration,
}

impl Stock {
    pub(crate) fn new(batch: Arc<Batch>, laid_out: Vec<SecretBytes>, renew_at: Duration) -> Self {
        Self {
            batch,
            next: 0,
            laid_out: laid_out.into_iter(),
            renew_at,
        }
    }

    /// There must be one left.
    pub(crate) fn next_key(&mut self) -> Key {
        let index = self.next;
        self.next += 1;
        Key {
            batch: self.batch.clone(),
            index,
            laid_out: self.laid_out.next(),
        }
    }

    pub(crate) fn keys_left(&self) -> usize {
        self.batch.keys() - usize::from(self.next)
    }

    pub(crate) fn ready_keys(&self) -> usize {
        self.laid_out.len()
    }
}

/// The right to sign once. It is made only by [`Stock::next_key`], and signing consumes it.
pub(crate) struct Key {
    batch: Arc<Batch>,
    index: u16,
    /// Every chain value, once the background thread has laid them out.
    pub(crate) laid_out: Option<SecretBytes>,
}

impl Key {
    pub(crate) fn batch(&self) -> &Batch {
        &self.batch
    }

    pub(crate) fn index(&self) -> u16 {
        self.index
    }

    /// Spends the key. If it was laid out, its buffer comes back wiped.
    pub(crate) fn sign(
        mut self,
        notes: &Notes,
        omit_endorsement: bool,
        message: &[u8],
    ) -> (Vec<u8>, Option<SecretBytes>) {
        let mut laid_out = self.laid_out.take();
        // Another core wrote the key, so it is not in this one's cache. The first half is fetched
        // during the copying below, and the second during the hashing.
        let mut halves = laid_out
            .as_deref_mut()
            .map(|bytes| bytes.split_at_mut(bytes.len() / 2));
        halves
            .iter_mut()
            .for_each(|(first, _)| weftls_os::prefetch(first));
        let (batch, index) = (self.batch(), self.index());
        let Draft {
            secret,
            hasher,
            tree,
            ..
        } = &batch.keys;
        let header = &batch.endorsement.header;
        let (set, n) = (header.set, header.set.n());
        let id = batch.endorsement.batch_id();
        let (endorsement, bound) = match omit_endorsement {
            true => (&[][..], id.as_bytes()),
            false => (batch.endorsement.as_bytes(), &batch.endorsement_digest),
        };

        let values_len = (1 + set.chains() + usize::from(header.height)) * n;
        let rest = id.as_bytes().len() + values_len + endorsement.len();
        let mut out = one_time_fields(!omit_endorsement, notes, header.height, index, rest);
        let fields_len = out.len();
        out.extend_from_slice(id.as_bytes());
        let values_at = out.len();
        out.resize(values_at + values_len, 0);
        out.extend_from_slice(endorsement);
        let (head, values) = out[..values_at + values_len].split_at_mut(values_at);
        let (nonce, values) = values.split_at_mut(n);
        let (chains, path) = values.split_at_mut(set.chains() * n);
        halves
            .iter_mut()
            .for_each(|(_, second)| weftls_os::prefetch(second));

        match &laid_out {
            Some(laid_out) => nonce.copy_from_slice(&laid_out[..n]),
            None => batch.keys.nonce_secret(index, nonce),
        }
        wots::secret_into_nonce(set, nonce, &head[..fields_len], bound, message);
        taint::public(nonce);
        let digits = Digits::of(set, nonce, &head[..fields_len], bound, message);
        match &mut laid_out {
            Some(laid_out) => {
                let (ready_path, rows) = laid_out[n..].split_at(path.len());
                path.copy_from_slice(ready_path);
                digits.select(rows, chains);
                laid_out.wipe();
            }
            None => {
                tree.path(index.into(), path);
                hasher.wots_sign(key_address(index), secret, digits.as_slice(), chains);
            }
        }
        taint::public(chains);
        (out, laid_out)
    }
}
