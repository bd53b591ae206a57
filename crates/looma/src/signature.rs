//! The wire form of a signature, and what each kind signs.

use crate::id::InstanceNonce;
use crate::owner::framed;
use crate::params::{MAX_HEIGHT, MAX_RECEIPTS};
use crate::reader::Reader;
use crate::{BatchId, Error, OwnerId, ParameterSet};

pub(crate) struct Signature<'a> {
    /// Everything ahead of the batch id, or of the owner's signature. It is signed as it stands.
    pub(crate) fields: &'a [u8],
    pub(crate) receipts: Receipts,
    pub(crate) body: Body<'a>,
}

pub(crate) enum Body<'a> {
    OneTime(OneTime<'a>),
    Owner {
        nonce: InstanceNonce,
        scheme: u16,
        signature: &'a [u8],
    },
}

pub(crate) struct OneTime<'a> {
    pub(crate) batch: BatchId,
    pub(crate) height: u8,
    /// Less than 2 to the `height`.
    pub(crate) index: u16,
    pub(crate) nonce: &'a [u8],
    pub(crate) chains: &'a [u8],
    pub(crate) path: &'a [u8],
    pub(crate) endorsement: Option<&'a [u8]>,
}

impl<'a> Signature<'a> {
    pub(crate) fn parse(bytes: &'a [u8], set: ParameterSet) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let read_so_far = |reader: &Reader<'_>| &bytes[..bytes.len() - reader.0.len()];
        let kind = reader.u8()?;
        if !matches!(kind, ENDORSED | BARE | OWNER) {
            return Err(Error::Malformed("unknown kind of signature"));
        }
        let receipts = Receipts::read(&mut reader)?;
        if kind == OWNER {
            let (nonce, scheme) = (reader.array()?, reader.u16()?);
            let fields = read_so_far(&reader);
            let body = Body::Owner {
                nonce,
                scheme,
                signature: reader.last_vector()?,
            };
            return Ok(Self {
                fields,
                receipts,
                body,
            });
        }

        let (height, index) = (reader.u8()?, reader.u16()?);
        if height > MAX_HEIGHT || index >> height != 0 {
            return Err(Error::Malformed("key index or tree height out of range"));
        }
        let fields = read_so_far(&reader);
        let body = Body::OneTime(OneTime {
            batch: BatchId::from_bytes(reader.array()?),
            height,
            index,
            nonce: reader.take(set.n())?,
            chains: reader.take(set.chains() * set.n())?,
            path: reader.take(usize::from(height) * set.n())?,
            endorsement: match kind {
                ENDORSED => Some(reader.0),
                _ => reader.finish().map(|()| None)?,
            },
        });
        Ok(Self {
            fields,
            receipts,
            body,
        })
    }
}

/// Starts a one-time signature, with room for `rest` more bytes.
pub(crate) fn one_time_fields(
    endorsed: bool,
    receipts: &Receipts,
    height: u8,
    index: u16,
    rest: usize,
) -> Vec<u8> {
    let mut out = Vec::with_capacity(2 + 32 * receipts.len + 3 + rest);
    out.push(if endorsed { ENDORSED } else { BARE });
    receipts.write(&mut out);

    out.push(height);
    out.extend_from_slice(&index.to_be_bytes());
    out
}

/// Starts a signature by the owner key.
pub(crate) fn owner_fields(receipts: &Receipts, nonce: &InstanceNonce, scheme: u16) -> Vec<u8> {
    let mut out = vec![OWNER];
    receipts.write(&mut out);
    out.extend_from_slice(nonce);
    out.extend_from_slice(&scheme.to_be_bytes());
    out
}

/// What the owner key signs in place of a one-time key.
pub(crate) fn owner_message(
    set: ParameterSet,
    owner: &OwnerId,
    fields: &[u8],
    message: &[u8],
) -> Vec<u8> {
    let set = set.code_point().to_be_bytes();
    framed(
        "Looma, owner signature",
        &[&set, owner.as_bytes(), fields, message],
    )
}

/// Batches that a signer promises to hold.
#[derive(Clone, Copy)]
pub(crate) struct Receipts {
    ids: [BatchId; MAX_RECEIPTS],
    len: usize,
}

impl Receipts {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let len = usize::from(reader.u8()?);
        if len > MAX_RECEIPTS {
            return Err(Error::Malformed("too many receipts"));
        }
        let mut receipts = Self::default();
        for _ in 0..len {
            receipts.push(BatchId::from_bytes(reader.array()?));
        }
        Ok(receipts)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(self.len as u8);
        self.iter()
            .for_each(|id| out.extend_from_slice(id.as_bytes()));
    }

    /// There is room for [`MAX_RECEIPTS`].
    pub(crate) fn push(&mut self, id: BatchId) {
        self.ids[self.len] = id;
        self.len += 1;
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &BatchId> {
        self.ids[..self.len].iter()
    }
}

impl Default for Receipts {
    fn default() -> Self {
        Self {
            ids: [BatchId::from_bytes([0; 32]); MAX_RECEIPTS],
            len: 0,
        }
    }
}

const ENDORSED: u8 = 1;
const BARE: u8 = 2;
const OWNER: u8 = 3;
