//! KeyDist's requests, from a client that has authenticated, and its records and frames.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::runtime::Runtime;
use tokio::time::timeout;
use weftls::internal::{Distribution, Record};
use weftls::{ConnectionInfo, Endpoint};
use weftls_fuzz::{Script, assert_printable, endpoints, runtime};
use weftls_keydist::{Server, Store};

use self::wire::{Frame, RECORDS_PATH, SUBSCRIPTIONS_PATH};

// The crate keeps these parsers private.
#[allow(dead_code, unexpected_cfgs)]
#[path = "../../../crates/keydist/src/wire.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&FLEET); }, |data: &[u8]| {
    // Batches expire, so a long run cannot keep one record.
    let Some(record) = FLEET.client.live_records().pop() else { return };
    let (valid, mut script) = (wire::encode_record(&record).unwrap(), Script(data));
    match script.byte() % 6 {
        0 => frames(&valid, script),
        1 => publish(&record, &script.edit(&valid)),
        2 => subscribe(&script.edit(NAMES.as_bytes())),
        3 => drop(serve(&script.edit(&post(RECORDS_PATH, &valid)))),
        4 => drop(serve(&script.edit(&post(SUBSCRIPTIONS_PATH, NAMES.as_bytes())))),
        _ => drop(serve(&script.edit(OPEN_SUBSCRIPTION.as_bytes()))),
    }
});

/// Frames and what is left over add up to the stream, however it is cut.
fn frames(record: &[u8], mut script: Script<'_>) {
    let encode = |kind, payload: &[u8]| {
        [&[kind], &(payload.len() as u32).to_be_bytes()[..], payload].concat()
    };
    let valid = [
        encode(Frame::RECORD, record),
        encode(Frame::CAUGHT_UP, b""),
        encode(Frame::CLOSING, b"bye"),
    ];
    let (chunk, stream) = (script.below(2000) + 1, script.edit(&valid.concat()));
    let (mut buffer, mut rebuilt) = (BytesMut::new(), Vec::new());
    for piece in stream.chunks(chunk) {
        buffer.extend_from_slice(piece);
        while let Ok(Some(frame)) = Frame::take(&mut buffer) {
            assert!(frame.payload.len() <= wire::MAX_RECORD_BYTES);
            assert_printable(wire::printable(&frame.payload));
            rebuilt.extend(encode(frame.kind, &frame.payload));
            if let Ok(record) = wire::decode_record(&frame.payload) {
                assert_eq!(wire::encode_record(&record).unwrap(), frame.payload);
            }
        }
    }
    assert_eq!([&rebuilt, &buffer[..]].concat(), stream);
}

/// A record is stored only with the endorsement and the leaf that its owner made.
fn publish(valid: &Record, body: &[u8]) {
    if serve(&post(RECORDS_PATH, body)).starts_with(b"HTTP/1.1 204") {
        let stored = wire::decode_record(body).unwrap();
        assert_eq!(
            stored.endorsement().as_bytes(),
            valid.endorsement().as_bytes()
        );
        assert_eq!(stored.chain()[0], valid.chain()[0]);
    } else {
        assert_ne!(body, wire::encode_record(valid).unwrap());
    }
}

fn subscribe(names: &[u8]) {
    match serve(&post(SUBSCRIPTIONS_PATH, names)).starts_with(b"HTTP/1.1 200") {
        true => assert!(str::from_utf8(names).is_ok_and(|text| !text.contains('\0'))),
        false => assert_ne!(names, NAMES.as_bytes()),
    }
}

fn post(path: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: keydist\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

/// What a new server answers within a second. A refusal is plain text, and never its own fault.
fn serve(request: &[u8]) -> Vec<u8> {
    let mut reply = Vec::new();
    FLEET.runtime.block_on(async {
        let server = Server::new(FLEET.server.clone(), Store::default());
        let (mut near, far) = duplex(1 << 20);
        near.write_all(request).await.unwrap();
        let talk = async {
            tokio::join!(
                server.serve(far, &FLEET.caller),
                near.read_to_end(&mut reply)
            )
        };
        let _ = timeout(Duration::from_secs(1), talk).await;
    });
    assert!(!reply.starts_with(b"HTTP/1.1 50") || reply.starts_with(b"HTTP/1.1 505"));
    if !reply.windows(12).any(|it| it == b"octet-stream") {
        assert_printable(str::from_utf8(&reply).unwrap().replace(['\r', '\n'], ""));
    }
    reply
}

struct Fleet {
    runtime: Runtime,
    server: Endpoint,
    client: Endpoint,
    caller: ConnectionInfo,
}

static FLEET: LazyLock<Fleet> = LazyLock::new(|| {
    let [server, client] = endpoints(["keydist", "orders"]).map(|it| it.build().unwrap());
    let (runtime, (near, far)) = (runtime(), duplex(1 << 16));
    let name = "keydist".try_into().unwrap();
    let handshake = async { tokio::try_join!(server.accept(far), client.connect(name, near)) };
    let ((_, caller), _) = runtime.block_on(handshake).unwrap();
    assert!(!client.live_records().is_empty());
    Fleet {
        runtime,
        server,
        client,
        caller,
    }
});

const NAMES: &str = "\u{feff}Orders.\r\n\nspiffe://example.org/billing\n10.0.0.1";
const OPEN_SUBSCRIPTION: &str = "POST /v1/subscriptions HTTP/1.1\r\nhost: keydist\r\n\
    transfer-encoding: chunked\r\n\r\n8\r\norders\n\n\r\n4\r\nbill\r\n4\r\ning\n\r\n0\r\n\r\n";
