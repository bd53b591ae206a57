//! Follows the lengths of TLS records, because rustls does not say whether a stream ended in one.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Records {
    bytes: u64,
    /// How much of the next header has passed.
    header_len: u8,
    /// The last two bytes of a header, which are its length. After it, what is left of the body.
    length: u16,
}

impl Records {
    /// How many bytes have passed.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the last of them completed a record.
    pub(crate) fn is_between(&self) -> bool {
        self.header_len == 0
    }

    pub(super) fn pass(&mut self, mut bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        while let Some((first, rest)) = bytes.split_first() {
            if self.header_len < HEADER_LEN {
                self.header_len += 1;
                self.length = self.length << 8 | u16::from(*first);
                bytes = rest;
            } else {
                let count = bytes.len().min(self.length.into());
                self.length -= count as u16;
                bytes = &bytes[count..];
            }
            if self.header_len == HEADER_LEN && self.length == 0 {
                self.header_len = 0;
            }
        }
    }
}

const HEADER_LEN: u8 = 5;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_are_found_however_the_bytes_are_split() {
        let (mut wire, mut boundaries) = (Vec::new(), Vec::new());
        for length in [1_u16, 0, 255, 256, 16_401, 3] {
            wire.extend([23, 3, 3]);
            wire.extend(length.to_be_bytes());
            wire.resize(wire.len() + usize::from(length), 0xff);
            boundaries.push(wire.len() as u64);
        }
        for piece in [1, 2, 7, 4096, wire.len()] {
            let mut records = Records::default();
            for bytes in wire.chunks(piece) {
                records.pass(bytes);
                assert_eq!(records.is_between(), boundaries.contains(&records.bytes()));
            }
        }
    }
}
