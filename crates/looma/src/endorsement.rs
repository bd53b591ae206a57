//! A batch's header, and its owner's signature on it.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::clock::{LAST_SECOND, since_1970, system_time};
use crate::id::InstanceNonce;
use crate::owner::{append_signature, framed};
use crate::params::{MAX_HEIGHT, MAX_VALIDITY};
use crate::reader::Reader;
use crate::{BatchId, Error, InstanceId, OwnerId, OwnerKey, ParameterSet, Peer};

/// An owner's signature on a batch of one-time keys. It is public, and cheap to clone.
#[derive(Clone)]
pub struct Endorsement {
    bytes: Arc<[u8]>,
    header_len: usize,
    pub(crate) header: Header,
    id: BatchId,
    scheme: u16,
}

impl Endorsement {
    /// Checks the form alone. Believe nothing in it before [`Self::verify`].
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let header = Header::read(&mut reader)?;
        let header_len = bytes.len() - reader.0.len();
        let scheme = reader.u16()?;
        reader.last_vector()?;
        Ok(Self {
            bytes: bytes.into(),
            header_len,
            header,
            id: BatchId::from_bytes(Sha256::digest(&bytes[..header_len]).into()),
            scheme,
        })
    }

    pub(crate) fn sign(header: &Header, key: &dyn OwnerKey) -> Result<Self, Error> {
        let mut bytes = header.encode();
        let message = framed(CONTEXT, &[&bytes]);
        bytes.extend(key.scheme().to_be_bytes());
        append_signature(key, &message, &mut bytes)?;
        Self::parse(&bytes)
    }

    /// The length of the wire form: the header, the scheme, a length and the signature.
    pub(crate) fn len(set: ParameterSet, owner_signature_len: usize) -> usize {
        84 + 2 * set.n() + 4 + owner_signature_len
    }

    /// Checks that `peer` endorsed this batch, and that it is valid at `now`.
    pub fn verify(&self, peer: &Peer<'_>, now: SystemTime) -> Result<(), Error> {
        self.header.validity.check(since_1970(now).as_secs())?;
        self.authenticate(peer)
    }

    /// Everything that [`Self::verify`] checks but the time.
    pub(crate) fn authenticate(&self, peer: &Peer<'_>) -> Result<(), Error> {
        peer.check_batch(&self.header.owner, self.header.set)?;
        let seconds = self.header.validity.not_after - self.header.validity.not_before;
        if seconds > MAX_VALIDITY.as_secs() {
            return Err(Error::ValidityTooLong { seconds });
        }
        let (header, rest) = self.bytes.split_at(self.header_len);
        // The scheme and the length lie between the two.
        match (peer.check)(self.scheme, &framed(CONTEXT, &[header]), &rest[4..]) {
            true => Ok(()),
            false => Err(Error::BadEndorsement {
                scheme: self.scheme,
            }),
        }
    }

    /// The wire form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The batch that is endorsed.
    pub fn batch_id(&self) -> BatchId {
        self.id
    }

    /// The key that endorses it.
    pub fn owner_id(&self) -> OwnerId {
        self.header.owner
    }

    /// The endpoint that holds the batch's keys.
    pub fn instance_id(&self) -> InstanceId {
        InstanceId::derive(&self.header.owner, &self.header.nonce)
    }

    /// The parameter set of those keys.
    pub fn set(&self) -> ParameterSet {
        self.header.set
    }

    /// The TLS `SignatureScheme` of the owner's signature.
    pub fn scheme(&self) -> u16 {
        self.scheme
    }

    /// The start of the validity.
    pub fn not_before(&self) -> SystemTime {
        system_time(self.header.validity.not_before)
    }

    /// The moment at which the batch expires.
    pub fn not_after(&self) -> SystemTime {
        system_time(self.header.validity.not_after)
    }
}

impl fmt::Debug for Endorsement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endorsement")
            .field("batch", &self.id)
            .field("owner", &self.header.owner)
            .field("validity", &self.header.validity)
            .finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) struct Header {
    pub(crate) set: ParameterSet,
    pub(crate) owner: OwnerId,
    pub(crate) nonce: InstanceNonce,
    /// How many batches the signer made before this one.
    pub(crate) epoch: u64,
    /// Zero for a batch that all verifiers share.
    pub(crate) group: u64,
    pub(crate) validity: Validity,
    pub(crate) height: u8,
    pub(crate) seed: Value,
    pub(crate) root: Value,
}

impl Header {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        if reader.u8()? != VERSION {
            return Err(Error::Malformed("unknown version"));
        }
        let set = ParameterSet::from_code_point(reader.u16()?)
            .ok_or(Error::Malformed("unknown parameter set"))?;
        let header = Self {
            set,
            owner: OwnerId::from_bytes(reader.array()?),
            nonce: reader.array()?,
            epoch: reader.u64()?,
            group: reader.u64()?,
            validity: Validity {
                not_before: reader.u64()?,
                not_after: reader.u64()?,
            },
            height: reader.u8()?,
            seed: padded(reader.take(set.n())?),
            root: padded(reader.take(set.n())?),
        };
        let Validity {
            not_before,
            not_after,
        } = header.validity;
        if not_before >= not_after || not_after > LAST_SECOND {
            return Err(Error::Malformed("impossible validity"));
        }
        if !(1..=MAX_HEIGHT).contains(&header.height) {
            return Err(Error::Malformed("tree height out of range"));
        }
        Ok(header)
    }

    fn encode(&self) -> Vec<u8> {
        [
            &[VERSION][..],
            &self.set.code_point().to_be_bytes(),
            self.owner.as_bytes(),
            &self.nonce,
            &self.epoch.to_be_bytes(),
            &self.group.to_be_bytes(),
            &self.validity.not_before.to_be_bytes(),
            &self.validity.not_after.to_be_bytes(),
            &[self.height],
            &self.seed[..self.set.n()],
            &self.root[..self.set.n()],
        ]
        .concat()
    }
}

/// Seconds since 1970. The end is not included.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Validity {
    pub(crate) not_before: u64,
    pub(crate) not_after: u64,
}

impl Validity {
    pub(crate) fn check(self, now: u64) -> Result<(), Error> {
        let Self {
            not_before,
            not_after,
        } = self;
        match (not_before..not_after).contains(&now) {
            true => Ok(()),
            false => Err(Error::OutsideValidity {
                now,
                not_before,
                not_after,
            }),
        }
    }
}

/// A hash value of either set: n bytes, then zeros.
pub(crate) type Value = [u8; 32];

pub(crate) fn padded(bytes: &[u8]) -> Value {
    let mut value = [0; 32];
    value[..bytes.len()].copy_from_slice(bytes);
    value
}

const VERSION: u8 = 1;
const CONTEXT: &str = "Looma, batch endorsement";
