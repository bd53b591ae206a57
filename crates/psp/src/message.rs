//! The messages of the exchange: a type byte, then fields whose lengths the type fixes.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zeroize::Zeroizing;

use crate::device::Association;
use crate::error::Error;
use crate::version::Version;

#[derive(Debug)]
pub(crate) enum Message {
    /// Send to me under this.
    Key(Association),
    /// From here on I send under this SPI of yours.
    Start(u32),
    /// Your version is not mine. A key of a version that we do not know also reads as this.
    OtherVersion,
}

impl Message {
    pub(crate) async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<Self, Error> {
        Self::parse(input).await.map_err(|error| match error {
            Error::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Error::Invalid("the peer left before its start marker")
            }
            other => other,
        })
    }

    async fn parse(input: &mut (impl AsyncRead + Unpin)) -> Result<Self, Error> {
        match input.read_u8().await? {
            KEY => {
                let Some(version) = Version::from_code(input.read_u8().await?) else {
                    return Ok(Self::OtherVersion);
                };
                let spi = input.read_u32().await?;
                let mut key = Zeroizing::new(vec![0; version.key_len()]);
                input.read_exact(&mut key).await?;
                Association::new(version, spi, &key).map(Self::Key)
            }
            START => Ok(Self::Start(input.read_u32().await?)),
            OTHER_VERSION => Ok(Self::OtherVersion),
            _ => Err(Error::Invalid("the peer sent a message of an unknown type")),
        }
    }

    pub(crate) async fn write(self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let bytes = Zeroizing::new(match &self {
            Self::Key(it) => [
                &[KEY, it.version().code()],
                &it.spi().to_be_bytes()[..],
                it.key(),
            ]
            .concat(),
            Self::Start(spi) => [&[START], &spi.to_be_bytes()[..]].concat(),
            Self::OtherVersion => vec![OTHER_VERSION],
        });
        output.write_all(&bytes).await?;
        output.flush().await
    }
}

const KEY: u8 = 1;
const START: u8 = 2;
const OTHER_VERSION: u8 = 3;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn whatever_parses_is_written_back_the_same() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut keys = 0;
        for _ in 0..5000 {
            let bytes = Vec::from_iter((0..random.usize(..48)).map(|_| random.u8(..4)));
            let mut rest = &bytes[..];
            let Ok(message @ (Message::Key(_) | Message::Start(_))) =
                Message::read(&mut rest).await
            else {
                continue;
            };
            keys += usize::from(matches!(message, Message::Key(_)));
            let mut written = Vec::new();
            message.write(&mut written).await.unwrap();
            assert_eq!([&written, rest].concat(), bytes);
        }
        assert!(keys > 100);
    }
}
