//! The wire form of a signature, and what each kind signs.

use std::time::Duration;

use crate::clock::LAST_SECOND;
use crate::endorsement::Endorsement;
use crate::id::InstanceNonce;
use crate::owner::framed;
use crate::params::{MAX_HEIGHT, MAX_RECEIPTS};
use crate::reader::Reader;
use crate::{BatchId, ChainId, Error, Introduction, OwnerId, ParameterSet};

pub(crate) struct Signature<'a> {
    /// Everything ahead of the batch id, or of the owner's signature. It is signed as it stands.
    pub(crate) fields: &'a [u8],
    pub(crate) notes: Notes,
    pub(crate) body: Body<'a>,
}

/// What a signer tells its verifier, in every kind of signature.
#[derive(Clone, Copy)]
pub(crate) struct Notes {
    pub(crate) preamble: Preamble,
    pub(crate) receipts: Receipts,
}

#[derive(Clone, Copy)]
pub(crate) struct Preamble {
    pub(crate) set: ParameterSet,
    /// The signer's clock, in seconds since 1970.
    pub(crate) clock: u64,
    /// Whether the signer asks the verifier to hold its chain.
    pub(crate) wants_receipts: bool,
    pub(crate) chain_receipt: Option<ChainReceipt>,
    pub(crate) introduction: Option<Introduction>,
}

/// A promise to hold the verifier's chain.
#[derive(Clone, Copy)]
pub(crate) struct ChainReceipt {
    pub(crate) chain: ChainId,
    pub(crate) lasts: Duration,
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
        let preamble = Preamble::read(&mut reader)?;
        if preamble.set != set {
            return Err(Error::WrongSet);
        }
        let kind = reader.u8()?;
        if !matches!(kind, ENDORSED | BARE | OWNER) {
            return Err(Error::Malformed("unknown kind of signature"));
        }
        let receipts = Receipts::read(&mut reader)?;
        let notes = Notes { preamble, receipts };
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
                notes,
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
            notes,
            body,
        })
    }
}

impl ParameterSet {
    /// The set that a signature names. Nothing has been verified.
    pub fn of_signature(signature: &[u8]) -> Option<Self> {
        Some(Preamble::read(&mut Reader(signature)).ok()?.set)
    }

    /// The length of the longest signature, under an owner key whose own are this long.
    pub fn max_signature_len(self, owner_signature_len: usize) -> usize {
        let values = (1 + self.chains() + usize::from(MAX_HEIGHT)) * self.n();
        MAX_FIELDS_LEN + size_of::<BatchId>() + values + Endorsement::len(self, owner_signature_len)
    }
}

/// The batch and the index of the one-time key that a signature names, which are public.
pub fn key_spent_by(signature: &[u8], set: ParameterSet) -> Option<(BatchId, u16)> {
    match Signature::parse(signature, set).ok()?.body {
        Body::OneTime(one_time) => Some((one_time.batch, one_time.index)),
        Body::Owner { .. } => None,
    }
}

impl Notes {
    fn write(&self, kind: u8, out: &mut Vec<u8>) {
        self.preamble.write(out);
        out.push(kind);
        self.receipts.write(out);
    }
}

impl Preamble {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        if reader.u8()? != VERSION {
            return Err(Error::Malformed("unknown version of signature"));
        }
        let set = ParameterSet::from_code_point(reader.u16()?)
            .ok_or(Error::Malformed("unknown parameter set"))?;
        let (clock, flags) = (reader.u64()?, reader.u8()?);
        if clock > LAST_SECOND {
            return Err(Error::Malformed("impossible time"));
        }
        let chain_receipt = match u32::from_be_bytes(reader.array()?) {
            0 => None,
            seconds => Some(ChainReceipt {
                chain: ChainId::from_bytes(reader.array()?),
                lasts: Duration::from_secs(seconds.into()),
            }),
        };
        let introduction = match flags & INTRODUCES {
            0 => None,
            _ => Some(Introduction::new(
                reader.array()?,
                u32::from_be_bytes(reader.array()?),
            )),
        };
        Ok(Self {
            set,
            clock,
            wants_receipts: flags & WANTS_RECEIPTS != 0,
            chain_receipt,
            introduction,
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.extend(self.set.code_point().to_be_bytes());
        out.extend(self.clock.to_be_bytes());
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        let introduces = self.introduction.is_some();
        out.push(flag(self.wants_receipts, WANTS_RECEIPTS) | flag(introduces, INTRODUCES));
        match self.chain_receipt {
            None => out.extend([0; 4]),
            Some(ChainReceipt { chain, lasts }) => {
                out.extend((lasts.as_secs() as u32).to_be_bytes());
                out.extend(chain.as_bytes());
            }
        }
        if let Some(introduction) = &self.introduction {
            out.extend(introduction.key());
            out.extend(introduction.next().to_be_bytes());
        }
    }
}

/// Starts a one-time signature, with room for `rest` more bytes.
pub(crate) fn one_time_fields(
    endorsed: bool,
    notes: &Notes,
    height: u8,
    index: u16,
    rest: usize,
) -> Vec<u8> {
    let mut out = Vec::with_capacity(MAX_FIELDS_LEN + rest);
    notes.write(if endorsed { ENDORSED } else { BARE }, &mut out);
    out.push(height);
    out.extend_from_slice(&index.to_be_bytes());
    out
}

/// Starts a signature by the owner key.
pub(crate) fn owner_fields(notes: &Notes, nonce: &InstanceNonce, scheme: u16) -> Vec<u8> {
    let mut out = Vec::new();
    notes.write(OWNER, &mut out);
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
const VERSION: u8 = 4;
/// Flags of the preamble. The others are ignored. The lowest stays clear, because it makes
/// weftls 0.1.1 put a lasting id in its hellos.
const WANTS_RECEIPTS: u8 = 2;
const INTRODUCES: u8 = 4;
/// Of a one-time signature: the preamble, the kind, the receipts, the height and the index.
const MAX_FIELDS_LEN: usize = 68 + 2 + 32 * MAX_RECEIPTS + 3;
