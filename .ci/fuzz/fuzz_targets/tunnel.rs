//! The frames on a stream of the QUIC tunnel, from a peer that has authenticated.

#![no_main]

use std::sync::Arc;
use std::time::Duration;

use weftls_fuzz::{Script, assert_printable};

use self::quic::channel::Channel;

// The crate keeps these private.
#[allow(dead_code)]
#[path = "../../../crates/proxy/src/buffer.rs"]
mod buffer;
#[allow(dead_code, unused_imports)]
#[path = "../../../crates/proxy/src/quic"]
mod quic {
    pub(crate) mod channel;
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut script = Script(data);
    let habits: [u8; 16] = std::array::from_fn(|_| script.byte());
    let wire = script.edit(VALID);
    let (payload, ended) = receive(&wire, habits);

    let (expected, has_end) = reference(&wire);
    assert!(expected.starts_with(&payload), "bytes were made up");
    match ended {
        Some(ended) => assert_eq!((payload.len(), ended), (expected.len(), has_end)),
        None => assert_ne!(wire, VALID, "a sound stream was refused"),
    }
});

/// Feeds `wire` to a channel in pieces, amid the calls that a relay makes. Returns the payload
/// and, unless the channel refused the stream, whether it ended cleanly.
fn receive(wire: &[u8], habits: [u8; 16]) -> (Vec<u8>, Option<bool>) {
    let size = usize::from(habits[0]).pow(2) + 1;
    let mut pieces = Vec::from_iter((0..).step_by(size).zip(wire.chunks(size)));
    (pieces.chunks_mut(usize::from(habits[1]) + 1)).for_each(<[_]>::reverse);
    let (mut channel, mut payload) = (Channel::new(&Arc::default()), Vec::new());
    let mut drain = |channel: &mut Channel| {
        while let Some(chunk) = channel.take(|| Duration::from_secs(3600)) {
            payload.extend_from_slice(chunk.bytes());
        }
    };
    let mut outcome = Ok(());
    for ((offset, bytes), habit) in pieces.into_iter().zip(habits[2..].iter().cycle()) {
        outcome = channel.receive(offset, bytes);
        if outcome.is_err() {
            break;
        }
        match habit % 6 {
            0 => drain(&mut channel),
            1 => drop(channel.frame(&[7; 255][..usize::from(*habit)])),
            2 => channel.report(habit & 8 > 0, habit & 16 > 0),
            3 => _ = channel.look(),
            _ => assert_eq!(channel.window_frames().len() % 4, 0),
        }
    }
    drain(&mut channel);
    let ended = outcome.map_err(assert_printable).ok();
    (payload, ended.map(|()| channel.has_ended()))
}

/// The payload before the first end, and whether there is one, as docs/spec/tunnel.md defines them.
fn reference(wire: &[u8]) -> (Vec<u8>, bool) {
    let (mut rest, mut payload) = (wire.get(1..).unwrap_or_default(), Vec::new());
    while let Some((header, after)) = rest.split_first_chunk() {
        let length = match u32::from_be_bytes(*header) as usize {
            0 => return (payload, true),
            _ if header[0] != 0 => 0,
            length => length.min(after.len()),
        };
        payload.extend_from_slice(&after[..length]);
        rest = &after[length..];
    }
    (payload, false)
}

/// The opening byte, two frames of payload and the end.
const VALID: &[u8] = b"\0\0\0\0\x05hello\0\0\0\x06 world\0\0\0\0";
