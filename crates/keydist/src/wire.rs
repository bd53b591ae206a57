//! Records, and the frames in which a subscription delivers them.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::mpsc;
use weftls::internal::{Endorsement, Record};

pub(crate) fn encode_record(record: &Record) -> Result<Vec<u8>, Malformed> {
    let append = |bytes: &mut Vec<u8>, field: &[u8]| {
        let length = u16::try_from(field.len()).map_err(|_| Malformed::TooLong)?;
        bytes.extend(length.to_be_bytes());
        bytes.extend(field);
        Ok(())
    };
    let mut bytes = vec![VERSION];
    append(&mut bytes, record.endorsement().as_bytes())?;
    bytes.push(u8::try_from(record.chain().len()).map_err(|_| Malformed::TooLong)?);
    for certificate in record.chain() {
        append(&mut bytes, certificate)?;
    }
    match bytes.len() {
        ..=MAX_RECORD_BYTES => Ok(bytes),
        _ => Err(Malformed::TooLong),
    }
}

/// Checks the form alone. The chain of the result is not empty.
pub(crate) fn decode_record(mut bytes: &[u8]) -> Result<Record, Malformed> {
    let input = &mut bytes;
    let version = *input.split_off_first().ok_or(Malformed::Short("version"))?;
    if version != VERSION {
        return Err(Malformed::Version(version));
    }
    let endorsement = field(input).ok_or(Malformed::Short("endorsement"))?;
    let endorsement = Endorsement::parse(endorsement).map_err(Malformed::Endorsement)?;
    let count = *input.split_off_first().ok_or(Malformed::Short("chain"))?;
    let chain = (0..count).map(|_| Some(field(input)?.to_vec().into()));
    let chain: Vec<_> = chain
        .collect::<Option<_>>()
        .ok_or(Malformed::Short("chain"))?;
    match input.len() {
        _ if chain.is_empty() => Err(Malformed::NoChain),
        0 => Ok(Record::new(endorsement, chain)),
        extra => Err(Malformed::Trailing(extra)),
    }
}

fn field<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u16().ok()?;
    input.split_off(..usize::from(length))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("the record ends inside its {0}")]
    Short(&'static str),
    #[error("the record has version {0}, and only {VERSION} is known")]
    Version(u8),
    #[error("the record's endorsement is unreadable: {0}")]
    Endorsement(weftls_looma::Error),
    #[error("the record has no certificate")]
    NoChain,
    #[error("the record has {0} bytes after its last certificate")]
    Trailing(usize),
    #[error("the record is over the limit of {MAX_RECORD_BYTES} bytes")]
    TooLong,
}

/// One message of a subscription: a kind, a 32-bit length and that many bytes.
pub(crate) struct Frame {
    pub(crate) kind: u8,
    pub(crate) payload: Bytes,
}

impl Frame {
    pub(crate) const RECORD: u8 = 1;
    /// What the store had for the opening names has been sent.
    pub(crate) const CAUGHT_UP: u8 = 2;
    /// Why the subscription ends, as text.
    pub(crate) const CLOSING: u8 = 3;
    #[cfg(feature = "server")]
    pub(crate) const HEARTBEAT: u8 = 4;
    pub(crate) const HEADER_BYTES: usize = 5;

    #[cfg(feature = "server")]
    pub(crate) fn encode(kind: u8, payload: &[u8]) -> Bytes {
        let length = (payload.len() as u32).to_be_bytes();
        [&[kind][..], &length, payload].concat().into()
    }

    /// Removes the first frame from `buffer`, if all of it has arrived.
    pub(crate) fn take(buffer: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        let Some(&[kind, ref length @ ..]) = buffer.first_chunk::<{ Self::HEADER_BYTES }>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_RECORD_BYTES {
            return Err(Malformed::TooLong);
        }
        if buffer.len() < Self::HEADER_BYTES + length {
            return Ok(None);
        }
        buffer.advance(Self::HEADER_BYTES);
        let payload = buffer.split_to(length).freeze();
        Ok(Some(Self { kind, payload }))
    }
}

/// An HTTP body that lasts as long as its sender.
pub(crate) struct OpenBody(mpsc::Receiver<Bytes>);

impl OpenBody {
    pub(crate) fn new() -> (mpsc::Sender<Bytes>, Self) {
        let (sender, receiver) = mpsc::channel(4);
        (sender, Self(receiver))
    }
}

impl hyper::body::Body for OpenBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<hyper::body::Frame<Bytes>, Infallible>>> {
        let next = self.0.poll_recv(context);
        next.map(|bytes| Some(Ok(hyper::body::Frame::data(bytes?))))
    }
}

/// Another party's text, as one short line.
pub(crate) fn printable(text: &[u8]) -> String {
    let text = text.trim_ascii();
    let start = &text[..text.len().min(MAX_REASON_BYTES)];
    weftls_pki::escape(&String::from_utf8_lossy(start))
}

pub(crate) const RECORDS_PATH: &str = "/v1/records";
pub(crate) const SUBSCRIPTIONS_PATH: &str = "/v1/subscriptions";
/// A handshake also carries a chain and an endorsement, and rustls limits those to this size.
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 10;
pub(crate) const MAX_REASON_BYTES: usize = 512;
/// The longest that a subscription stays silent.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// How long the service keeps a connection that has no request.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const VERSION: u8 = 1;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use weftls::pki::Certificate;
    use weftls_looma::{OwnerId, Peer};

    use super::*;

    const FIXTURE: &[u8] = include_bytes!("../tests/fixtures/record-v1.bin");

    #[test]
    fn a_version_1_record_still_opens_and_verifies() {
        let record = decode_record(FIXTURE).unwrap();
        assert_eq!(encode_record(&record).unwrap(), FIXTURE);

        let leaf = Certificate::from_der(&record.chain()[0]).unwrap();
        assert_eq!(leaf.common_name(), Some("orders"));
        let check = |scheme: u16, message: &[u8], signature: &[u8]| {
            leaf.public_key()
                .verify(scheme.into(), message, signature)
                .is_ok()
        };
        let endorsement = record.endorsement();
        let owner = Peer::new(
            OwnerId::from_spki(leaf.spki()),
            endorsement.set(),
            128,
            &check,
        );
        endorsement
            .verify(&owner, endorsement.not_before())
            .unwrap();
    }

    #[test]
    fn no_prefix_of_a_record_is_a_record() {
        assert!((0..FIXTURE.len()).all(|length| decode_record(&FIXTURE[..length]).is_err()));
    }

    #[test]
    fn a_peers_text_cannot_forge_a_log_line() {
        assert_eq!(
            printable(b"it's\n\x1b[2J\xff\r\n"),
            "it's\\n\\u{1b}[2J\u{fffd}"
        );
        assert_eq!(printable(&[b'a'; 9999]).len(), MAX_REASON_BYTES);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_record_has_one_encoding(
            edits in prop::collection::vec((prop_oneof![0..140usize, 2540..2560usize], any::<u8>()), 1..4),
        ) {
            let mut bytes = FIXTURE.to_vec();
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            if let Ok(record) = decode_record(&bytes) {
                prop_assert_eq!(encode_record(&record).unwrap(), bytes);
            }
        }

        #[test]
        fn frames_survive_any_chunking(
            sent in prop::collection::vec((any::<u8>(), prop::collection::vec(any::<u8>(), 0..40)), 0..8),
            chunk in 1..64usize,
        ) {
            let mut stream = Vec::new();
            for (kind, payload) in &sent {
                stream.extend([*kind, 0, 0, 0, payload.len() as u8]);
                stream.extend(payload);
            }
            let (mut buffer, mut received) = (BytesMut::new(), Vec::new());
            for piece in stream.chunks(chunk) {
                buffer.extend(piece);
                while let Some(frame) = Frame::take(&mut buffer).unwrap() {
                    received.push((frame.kind, frame.payload.to_vec()));
                }
            }
            prop_assert_eq!(received, sent);
        }
    }
}
