//! Reads what we need from rustls's encoding of a server's session.

use rustls::pki_types::CertificateDer;

/// rustls's encoding of a session, cut around the client's certificates. Each of those keeps the
/// length that stands before it.
///
/// That encoding is not public. Tests pin it, and if it ever changes, sessions stop resuming.
pub(super) struct Parts<'a> {
    pub(super) head: &'a [u8],
    /// Empty if the client has no certificate.
    pub(super) leaf: &'a [u8],
    pub(super) issuers: &'a [u8],
    pub(super) tail: &'a [u8],
}

impl<'a> Parts<'a> {
    pub(super) fn of(session: &'a [u8]) -> Option<Self> {
        let mut tail = session;
        let input = &mut tail;
        if take(input, 1)? == [1] {
            let _server_name = take_prefixed(input, 1)?;
        }
        let _version_and_suite = take(input, 4)?;
        let _secret = take_prefixed(input, 1)?;
        let _extended_master_secret = take(input, 1)?;
        let certificates = match take(input, 1)? {
            [1] => take_prefixed(input, 3)?,
            _ => &[],
        };
        let mut issuers = certificates;
        if !issuers.is_empty() {
            take_prefixed(&mut issuers, 3)?;
        }
        Some(Self {
            head: &session[..session.len() - certificates.len() - tail.len()],
            leaf: &certificates[..certificates.len() - issuers.len()],
            issuers,
            tail,
        })
    }

    pub(super) fn client_chain(&self) -> Option<Vec<CertificateDer<'a>>> {
        let mut chain = Vec::new();
        for mut certificates in [self.leaf, self.issuers] {
            while !certificates.is_empty() {
                chain.push(take_prefixed(&mut certificates, 3)?.into());
            }
        }
        Some(chain)
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    input.split_off(..length)
}

fn take_prefixed<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = take(input, width)?
        .iter()
        .fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    take(input, length)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn client_chain(session: &[u8]) -> Option<Vec<CertificateDer<'_>>> {
        let parts = Parts::of(session)?;
        let joined = [parts.head, parts.leaf, parts.issuers, parts.tail].concat();
        assert_eq!(joined, session);
        parts.client_chain()
    }

    #[test]
    fn a_chain_is_found_whole_or_not_at_all() {
        let mut random = Rng::with_seed(8446);
        for _ in 0..200 {
            let (mut session, chain) = sample(&mut random);
            for length in 0..session.len() {
                assert_eq!(client_chain(&session[..length]), None);
            }
            session.extend(bytes(&mut random, 20));
            assert_eq!(client_chain(&session), Some(chain));
        }
    }

    #[test]
    fn any_chain_found_in_arbitrary_or_mutated_bytes_is_written_there() {
        let mut random = Rng::with_seed(4648);
        let (mut chains, mut refusals) = (0, 0);
        for round in 0..20_000 {
            let mut session = match round % 2 {
                0 => bytes(&mut random, 60),
                _ => sample(&mut random).0,
            };
            for _ in 0..random.usize(1..4).min(session.len()) {
                let place = random.usize(..session.len());
                match random.u8(..3) {
                    0 => session[place] = random.u8(..),
                    1 => session.insert(place, random.u8(..3)),
                    _ => drop(session.remove(place)),
                }
            }
            match client_chain(&session) {
                None => refusals += 1,
                Some(chain) if chain.is_empty() => {}
                Some(chain) => {
                    let written = encode(&chain);
                    assert!(
                        session
                            .windows(written.len())
                            .any(|window| window == written)
                    );
                    chains += 1;
                }
            }
        }
        assert!(chains > 100 && refusals > 100, "{chains}, {refusals}");
    }

    /// A session up to the end of its chain, and that chain.
    fn sample(random: &mut Rng) -> (Vec<u8>, Vec<CertificateDer<'static>>) {
        let name = match random.bool() {
            true => [vec![1], prefixed(1, &bytes(random, 20))].concat(),
            false => vec![0],
        };
        let secret = prefixed(1, &bytes(random, 49));
        let chain: Vec<_> = (0..random.usize(..4))
            .map(|_| bytes(random, 150).into())
            .collect();
        let last = match chain.is_empty() {
            true => vec![0],
            false => encode(&chain),
        };
        let session = [name, vec![3, 4, 0x13, 1], secret, vec![0], last].concat();
        (session, chain)
    }

    fn encode(chain: &[CertificateDer<'_>]) -> Vec<u8> {
        let certificates: Vec<_> = chain
            .iter()
            .flat_map(|certificate| prefixed(3, certificate))
            .collect();
        [vec![1], prefixed(3, &certificates)].concat()
    }

    fn prefixed(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
    }

    /// Mostly small values, which pass for flags and lengths.
    fn bytes(random: &mut Rng, limit: usize) -> Vec<u8> {
        (0..random.usize(..limit))
            .map(|_| random.u8(..) >> random.u8(..8))
            .collect::<Vec<_>>()
    }
}
