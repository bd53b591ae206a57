//! Finds the server name in a ClientHello. rustls refuses a malformed name without showing it.

/// The name in the hello that `record` starts with, as far as both have arrived. For logs only.
pub(crate) fn requested(record: &[u8]) -> Option<String> {
    const HANDSHAKE: u8 = 22;
    const SERVER_NAME: &[u8] = &[0, 0];
    // Two headers, the version and the random value.
    const FIXED_PART: usize = 5 + 4 + 2 + 32;

    let mut rest = record
        .get(FIXED_PART..)
        .filter(|_| record[0] == HANDSHAKE)?;
    // The session id, the cipher suites and the compression methods.
    for width in [1, 2, 1] {
        vector(&mut rest, width)?;
    }
    rest.split_off(..2)?;
    loop {
        let (kind, extension) = (rest.split_off(..2)?, vector(&mut rest, 2)?);
        if kind == SERVER_NAME {
            let name = vector(&mut extension.get(3..)?, 2)?;
            return Some(String::from_utf8_lossy(&name[..name.len().min(MAX_NAME)]).into());
        }
    }
}

/// Takes a field that starts with its length in `width` bytes.
fn vector<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = input.split_off(..width)?.iter();
    input.split_off(..length.fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

const MAX_NAME: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_found_once_it_is_whole() {
        let extensions = b"\xff\xff\0\x0a\0\x02ab\0\0\0\x0a\0\x08\0\0\x05a:443";
        let hello = [&[22; 43][..], b"\x01s\0\x02cs\x01\0", extensions].concat();
        assert_eq!(requested(&hello).as_deref(), Some("a:443"));
        for length in 0..hello.len() {
            assert_eq!(requested(&hello[..length]), None);
        }
    }
}
