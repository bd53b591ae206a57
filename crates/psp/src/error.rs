//! What can go wrong with keys, and with one packet.

use std::io;

use crate::version::Version;

/// Keys could not be made, exchanged or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The TLS handshake failed.
    #[error(transparent)]
    Handshake(#[from] weftls::HandshakeError),
    /// The connection or the device failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The peer broke the rules of the exchange, or an association is malformed.
    #[error("invalid PSP key exchange: {0}")]
    Invalid(&'static str),
    /// The two sides are set to different versions.
    #[error("the peer does not use our PSP version, {0:?}")]
    OtherVersion(Version),
    /// The master key has no SPI left. Rotate it.
    #[error("the master key has run out of SPIs")]
    OutOfSpis,
    /// The key has sealed as many packets as is safe. Run a new exchange.
    #[error("the key has reached its packet limit")]
    OutOfIvs,
    /// The payload would not fit in a UDP datagram.
    #[error("a payload of {0} bytes does not fit in a datagram")]
    TooLong(usize),
    /// A child of `fork` would repeat its parent's SPIs and IVs. Give it a device of its own.
    #[error("the device belongs to the parent of this process")]
    Forked,
}

/// A packet was refused. Drop it and go on: anyone can send one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PacketError {
    /// It is shorter than its own header says, or that header is not PSP's.
    #[error("the packet is truncated or is not PSP")]
    Malformed,
    /// It is for another association, or none.
    #[error("unknown SPI {0:#010x}")]
    UnknownSpi(u32),
    /// The device has rotated twice since the exchange. Run a new one.
    #[error("the packet's master key has been retired")]
    Retired,
    /// It was altered or cut short, or sealed under another key or version.
    #[error("the packet is not authentic")]
    NotAuthentic,
    /// It has been opened before, or is too old to tell.
    #[error("the packet is a replay")]
    Replayed,
    /// It is authentic, but its sender marked it to be dropped after sampling.
    #[error("the packet is marked to be dropped")]
    Dropped,
}
