//! The packet format of the PSP Architecture Specification, from the PSP header to the trailer.
//!
//! ```text
//! next header | extension length | R R crypt offset | S D version V 1 | SPI (4) | IV (8)
//! extensions | payload | ICV (16)
//! ```

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::device::Association;
use crate::error::PacketError;
use crate::version::Version;

/// A packet that has been opened.
#[derive(Debug)]
pub struct Packet<'a> {
    next_header: u8,
    iv: u64,
    payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The SPI in a sealed packet, which says whose [`Opener`](crate::Opener) to give it to.
    pub fn peek_spi(packet: &[u8]) -> Option<u32> {
        Some(u32::from_be_bytes(*packet.get(4..)?.first_chunk()?))
    }

    /// The IP protocol number of the payload.
    pub fn next_header(&self) -> u8 {
        self.next_header
    }

    /// The packet's IV. A [`Sealer`](crate::Sealer) counts from 1, so a gap shows a loss.
    pub fn iv(&self) -> u64 {
        self.iv
    }

    /// What the sender sealed.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }
}

/// One association's key, ready for use.
#[derive(Debug)]
pub(crate) struct Cipher {
    pub(crate) spi: u32,
    version: Version,
    key: LessSafeKey,
}

impl Cipher {
    pub(crate) fn new(association: &Association) -> Self {
        let algorithm = match association.version() {
            Version::AesGcm128 => &AES_128_GCM,
            Version::AesGcm256 => &AES_256_GCM,
        };
        let key = UnboundKey::new(algorithm, association.key());
        Self {
            spi: association.spi(),
            version: association.version(),
            key: LessSafeKey::new(key.expect("an association's key has the right length")),
        }
    }

    /// Encrypts the whole payload. The caller never repeats `iv`.
    pub(crate) fn seal(&self, next_header: u8, iv: u64, payload: &[u8]) -> Vec<u8> {
        let mut packet = Vec::with_capacity(OVERHEAD + payload.len());
        packet.extend([next_header, 1, 0, self.version.code() << 2 | ALWAYS_SET]);
        packet.extend(self.spi.to_be_bytes());
        packet.extend(iv.to_be_bytes());
        packet.extend(payload);
        self.encrypt(&mut packet, HEADER_LEN);
        packet
    }

    fn encrypt(&self, packet: &mut Vec<u8>, clear_len: usize) {
        let (clear, secret) = packet.split_at_mut(clear_len);
        let icv = (self.key)
            .seal_in_place_separate_tag(nonce(clear), Aad::from(&*clear), secret)
            .expect("a datagram is within GCM's limit");
        packet.extend(icv.as_ref());
    }

    /// Decrypts in place. Other senders' cleartext prefixes and header extensions are accepted.
    pub(crate) fn open<'a>(&self, packet: &'a mut [u8]) -> Result<Packet<'a>, PacketError> {
        let (Some(&header), Some(end)) = (
            packet.first_chunk::<HEADER_LEN>(),
            packet.len().checked_sub(ICV_LEN),
        ) else {
            return Err(PacketError::Malformed);
        };
        let [
            next_header,
            extension,
            crypt_offset,
            flags,
            a,
            b,
            c,
            d,
            iv @ ..,
        ] = header;
        let payload_start = 8 + 8 * usize::from(extension);
        let clear_len = HEADER_LEN + 4 * usize::from(crypt_offset & 0x3f);
        let cookie_len = if flags & HAS_COOKIE == 0 { 0 } else { 8 };
        let fits = (HEADER_LEN + cookie_len..=end).contains(&payload_start) && clear_len <= end;
        if !fits || flags & ALWAYS_SET == 0 {
            return Err(PacketError::Malformed);
        }
        let spi = u32::from_be_bytes([a, b, c, d]);
        if spi != self.spi {
            return Err(PacketError::UnknownSpi(spi));
        }
        if flags >> 2 & 15 != self.version.code() {
            return Err(PacketError::NotAuthentic);
        }
        let (clear, secret) = packet.split_at_mut(clear_len);
        (self.key)
            .open_in_place(nonce(clear), Aad::from(&*clear), secret)
            .map_err(|_| PacketError::NotAuthentic)?;
        if flags & DROP != 0 {
            return Err(PacketError::Dropped);
        }
        Ok(Packet {
            next_header,
            iv: u64::from_be_bytes(iv),
            payload: &packet[payload_start..end],
        })
    }
}

/// The SPI and then the IV.
fn nonce(header: &[u8]) -> Nonce {
    Nonce::assume_unique_for_key(std::array::from_fn(|i| header[4 + i]))
}

const HEADER_LEN: usize = 16;
const ICV_LEN: usize = 16;
pub(crate) const OVERHEAD: usize = HEADER_LEN + ICV_LEN;

const DROP: u8 = 0x40;
const HAS_COOKIE: u8 = 0x02;
const ALWAYS_SET: u8 = 0x01;

#[cfg(test)]
mod tests {
    use aws_lc_rs::digest::{SHA256, digest};

    use super::*;
    use crate::software::tests::sample;

    /// The digests are of what `psp_encrypt` from google/psp (commit 8ec5a3d) makes of these
    /// payloads in transport mode, under its sample master keys and SPI 9a345678.
    #[test]
    fn sealed_packets_equal_those_of_the_reference() {
        for (version, expected) in [
            (
                Version::AesGcm128,
                "d88863e10ff6cb45cd3e90c94d05b261d2ea6657f4adce9b4c6cf4cc1b850288",
            ),
            (
                Version::AesGcm256,
                "4d4aad273b9e591e5b328183c8eee77921367a68ca181a528c316db3f9420345",
            ),
        ] {
            let cipher = Cipher::new(&sample(version, SPI));
            let packets = payloads().map(|(iv, payload)| cipher.seal(UDP, iv, &payload));
            assert_eq!(sha256(Vec::from_iter(packets).concat()), expected);
        }
    }

    #[test]
    fn the_references_cleartext_prefixes_and_cookies_open() {
        let cipher = Cipher::new(&sample(Version::AesGcm128, SPI));
        for (crypt_offset, cookie, expected) in [
            (
                1,
                false,
                "b79e3e765a5bccbf96d3dab16ad0342896dcbb6d02417f82157336940f9073b0",
            ),
            (
                0,
                true,
                "691001d81597e6277efa63c6fe5523d9901792db1691aeed78b7b395e2c5ef8c",
            ),
            (
                3,
                true,
                "c3ad60bca12045a17e3f0bc927ac2c01c19617ba308bacba1c6c186f8e9de04a",
            ),
        ] {
            let mut packets = Vec::new();
            for (iv, payload) in payloads() {
                let flags = if cookie { HAS_COOKIE } else { 0 };
                let mut packet = foreign(&cipher, crypt_offset, flags, iv, &payload);
                packets.extend(&packet);
                let opened = cipher.open(&mut packet).unwrap();
                assert_eq!((opened.next_header(), opened.iv()), (UDP, iv));
                assert_eq!(opened.payload(), payload);
            }
            assert_eq!(sha256(packets), expected);
        }
    }

    /// aws-lc-rs is then given a tag and no ciphertext.
    #[test]
    fn a_packet_that_is_all_cleartext_is_still_authenticated() {
        let cipher = Cipher::new(&sample(Version::AesGcm128, SPI));
        let mut packet = foreign(&cipher, 2, 0, 1, b"in clear");
        assert_eq!(&packet[HEADER_LEN..][..8], b"in clear");
        assert!(cipher.open(&mut packet.clone()).is_ok());
        packet[HEADER_LEN] ^= 1;
        let refusal = cipher.open(&mut packet).unwrap_err();
        assert_eq!(refusal, PacketError::NotAuthentic);
    }

    /// aws-lc-rs decrypts before it checks, and the buffer is the caller's.
    #[test]
    fn a_refused_packet_leaves_no_plaintext_behind() {
        let cipher = Cipher::new(&sample(Version::AesGcm128, SPI));
        let mut packet = cipher.seal(UDP, 1, b"a secret");
        *packet.last_mut().unwrap() ^= 1;
        cipher.open(&mut packet).unwrap_err();
        assert_ne!(&packet[HEADER_LEN..][..8], b"a secret");
    }

    #[test]
    fn a_packet_marked_for_dropping_is_not_delivered() {
        let cipher = Cipher::new(&sample(Version::AesGcm128, SPI));
        let mut packet = foreign(&cipher, 0, 0x80 | DROP, 1, b"sample");
        assert_eq!(cipher.open(&mut packet).unwrap_err(), PacketError::Dropped);
    }

    #[test]
    fn every_flipped_bit_and_every_truncation_is_refused() {
        for version in [Version::AesGcm128, Version::AesGcm256] {
            let cipher = Cipher::new(&sample(version, SPI));
            let packet = cipher.seal(UDP, 1, &[7; 300]);
            assert!(cipher.open(&mut packet.clone()).is_ok());
            for bit in 0..packet.len() * 8 {
                let mut altered = packet.clone();
                altered[bit / 8] ^= 1 << (bit % 8);
                assert!(cipher.open(&mut altered).is_err(), "bit {bit}");
            }
            for length in 0..packet.len() {
                assert!(cipher.open(&mut packet[..length].to_vec()).is_err());
            }
        }
    }

    #[test]
    fn random_headers_under_the_right_spi_are_refused() {
        let cipher = Cipher::new(&sample(Version::AesGcm128, SPI));
        let mut random = fastrand::Rng::with_seed(1000);
        for _ in 0..20_000 {
            let mut packet = vec![0; random.usize(8..320)];
            random.fill(&mut packet);
            packet[1] %= 40;
            packet[3] &= 0xc3;
            packet[4..8].copy_from_slice(&SPI.to_be_bytes());
            assert!(cipher.open(&mut packet).is_err());
        }
    }

    /// A packet with options that we never send.
    fn foreign(cipher: &Cipher, crypt_offset: u8, flags: u8, iv: u64, payload: &[u8]) -> Vec<u8> {
        let cookie: &[u8] = if flags & HAS_COOKIE == 0 {
            &[]
        } else {
            &[0; 8]
        };
        let first = [UDP, 1 + cookie.len() as u8 / 8, crypt_offset, flags | 1];
        let mut packet = [
            &first,
            &SPI.to_be_bytes(),
            &iv.to_be_bytes()[..],
            cookie,
            payload,
        ]
        .concat();
        cipher.encrypt(&mut packet, HEADER_LEN + 4 * usize::from(crypt_offset));
        packet
    }

    fn payloads() -> impl Iterator<Item = (u64, Vec<u8>)> {
        (1..=100).map(|iv| (iv, Vec::from_iter((0..iv * 13).map(|i| (i * iv) as u8))))
    }

    fn sha256(bytes: Vec<u8>) -> String {
        hex::encode(digest(&SHA256, &bytes))
    }

    const SPI: u32 = 0x9a34_5678;
    const UDP: u8 = 17;
}
