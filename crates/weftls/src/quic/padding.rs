//! Lengthens a first ClientHello, so that the server's answer needs no second round trip.
//!
//! Until a server knows that the client's address is real, it may send only three times what it
//! has received (RFC 9000, section 8.1). A post-quantum certificate and signature exceed that.

use rustls::crypto::SupportedKxGroup;
use weftls_looma::ParameterSet;

use crate::policy::Looma;
use crate::shared::Shared;

/// The sizes of the key shares in the group that a client prefers.
#[derive(Default)]
pub(super) struct Padding {
    offer: usize,
    answer: usize,
}

impl Padding {
    /// Runs one exchange, since rustls's groups do not state their sizes.
    pub(super) fn new(groups: &[&dyn SupportedKxGroup]) -> Self {
        let measure = |group: &&dyn SupportedKxGroup| {
            let offer = group.start().ok()?;
            let answer = group.start_and_complete(offer.pub_key()).ok()?;
            Some(Self {
                offer: offer.pub_key().len(),
                answer: answer.pub_key.len(),
            })
        };
        groups.first().and_then(measure).unwrap_or_default()
    }

    /// Adds a reserved transport parameter, which every server has to ignore (section 18.1).
    pub(super) fn append(&self, shared: &Shared, parameters: &mut Vec<u8>) {
        let flight = self.answer + expected_authentication(shared) + OTHER_SERVER_BYTES;
        let datagrams = flight.div_ceil(DATAGRAM_PAYLOAD).div_ceil(3);
        // quinn fills each datagram of a first flight, so it is enough to reach into the last.
        let hello = (datagrams - 1) * DATAGRAM_PAYLOAD;
        let length = hello.saturating_sub(self.offer).min(MAX_PADDING);
        if length > 0 {
            for integer in [RESERVED_ID, length as u16] {
                parameters.extend((TWO_BYTE_INTEGER | integer).to_be_bytes());
            }
            parameters.resize(parameters.len() + length, 0);
        }
    }
}

/// Guesses the length of the server's chain and signature: like ours, or else like our root.
fn expected_authentication(shared: &Shared) -> usize {
    let loaded = shared.loaded.load();
    let (model, chain) = match (loaded.presenters.first(), loaded.trust.roots().first()) {
        (Some(own), _) => (
            own.identity.leaf(),
            own.identity.chain().iter().map(|der| der.len()).sum(),
        ),
        (None, Some(root)) => (root, root.der().len()),
        (None, None) => return 0,
    };
    // What a certificate holds beside its key is mostly a signature of the same kind.
    let signature = model.der().len().saturating_sub(model.spki().len());
    let set = ParameterSet::for_strength(model.algorithm().security_bits());
    let one_time = match shared.policy.looma {
        Looma::Off => 0,
        _ if set == ParameterSet::Compact => 1300,
        _ => 4700,
    };
    chain + signature + one_time
}

/// What a 1,200-byte datagram carries of the handshake, after headers and the tag.
const DATAGRAM_PAYLOAD: usize = 1140;
/// Extensions, the certificate request and Finished.
const OTHER_SERVER_BYTES: usize = 500;
/// Ten datagrams. A flight that needs more than this is beyond the initial window too.
const MAX_PADDING: usize = 10 * DATAGRAM_PAYLOAD;
/// Of the form 31 n + 27. quinn's own reserved id is drawn from 2^57 of them.
const RESERVED_ID: u16 = 31 * 100 + 27;
const TWO_BYTE_INTEGER: u16 = 0x4000;
