//! Checking a signature. Nothing enters the table until all of it has verified.

use std::sync::Arc;

use crate::clock::{Now, system_time};
use crate::held::Held;
use crate::memo::Memo;
use crate::signature::{Body, Notes, OneTime, Signature, owner_message};
use crate::state::{State, count};
use crate::table::Standing;
use crate::wots::{self, Digits};
use crate::{Endorsement, Error, InstanceId, Mode, Peer, Proof, Verified};

pub(crate) fn verify(
    state: &State,
    mode: Mode,
    now: Now,
    peer: &Peer<'_>,
    message: &[u8],
    signature: &[u8],
) -> Result<Verified, Error> {
    peer.check_strength()?;
    let Signature {
        fields,
        notes: Notes { preamble, receipts },
        body,
    } = Signature::parse(signature, peer.set)?;
    let (proof, scheme, signer) = match body {
        Body::OneTime(one_time) => {
            let (proof, held) = verify_one_time(state, now, peer, fields, &one_time, message)?;
            (proof, held.scheme, held.instance)
        }
        Body::Owner {
            nonce,
            scheme,
            signature,
        } => {
            let signed = owner_message(peer.set, &peer.owner, fields, message);
            if !(peer.check)(scheme, &signed, signature) {
                return Err(Error::BadSignature);
            }
            let signer = InstanceId::derive(&peer.owner, &nonce);
            (Proof::Owner, scheme, signer)
        }
    };
    if mode == Mode::Hybrid {
        state.note_receipts(signer, receipts.iter().copied());
        if preamble.wants_receipts {
            let receipt = preamble.chain_receipt;
            (state.chains).meet(peer.owner, signer, peer.chain, receipt, now);
        }
    }
    count(match proof {
        Proof::Held => &state.counters.verified_held,
        Proof::Endorsed => &state.counters.verified_endorsed,
        Proof::Owner => &state.counters.verified_owner,
    });
    Ok(Verified {
        proof,
        scheme,
        signer_clock: system_time(preamble.clock),
        wants_receipts: preamble.wants_receipts,
        signer,
        introduction: preamble.introduction,
    })
}

fn verify_one_time(
    state: &State,
    now: Now,
    peer: &Peer<'_>,
    fields: &[u8],
    signature: &OneTime<'_>,
    message: &[u8],
) -> Result<(Proof, Arc<Held>), Error> {
    let carried = (signature.endorsement).map(|bytes| state.memo.digest(&signature.batch, bytes));
    let carried_digest = carried.as_ref().map(|(digest, _)| digest);

    // A header can have more than one valid endorsement: ECDSA signatures are malleable, say. One
    // that differs from the held one is therefore checked, not refused.
    let known = (state.table.get(&signature.batch))
        .filter(|(held, _)| carried_digest.is_none_or(|digest| *digest == held.endorsement_digest));
    let (mut held, standing) = match known {
        Some((held, standing)) => (held, Some(standing)),
        None => (Arc::new(check_endorsement(peer, signature, now)?), None),
    };
    peer.check_batch(&held.owner, held.set)?;

    let bound = carried_digest.unwrap_or(held.id.as_bytes());
    let digits = Digits::of(peer.set, signature.nonce, fields, bound, message);
    if signature.height != held.height || !reaches_root(&state.memo, &held, signature, &digits) {
        return Err(Error::BadSignature);
    }
    // The time is checked last, so that replaying an old endorsement cannot cause the pause.
    (held.validity.check(now.wall.as_secs())).inspect_err(|_| state.pause(now))?;

    let proof = standing.map_or(Proof::Endorsed, |_| Proof::Held);
    if matches!(standing, None | Some(Standing::Preloaded)) {
        held = state.table.hold(held, now);
    }
    if !held.spend(signature.index, now) {
        count(&state.counters.reuses_refused);
        return Err(Error::KeyReused {
            index: signature.index,
        });
    }
    if let (Some(bytes), Some((digest, false))) = (signature.endorsement, carried) {
        state.memo.remember_digest(&signature.batch, bytes, digest);
    }
    Ok((proof, held))
}

/// Keys are spent in order, so a peer's signatures often share the top of their paths.
fn reaches_root(memo: &Memo, held: &Held, signature: &OneTime<'_>, digits: &Digits) -> bool {
    let (hasher, index, n) = (&held.hasher, signature.index, held.set.n());
    let height = signature.height.min(SHARED_HEIGHT);
    let (low_path, top_path) = signature.path.split_at(usize::from(height) * n);
    let leaf = wots::leaf_from(hasher, signature, digits);
    let node = wots::climb(hasher, 0, index, leaf, low_path);
    if memo.leads_to_root(&held.id, index >> height, &node[..n], top_path) {
        return true;
    }
    let reaches = wots::climb(hasher, height, index, node, top_path) == held.root;
    if reaches {
        memo.remember_path(&held.id, index >> height, &node[..n], top_path);
    }
    reaches
}

fn check_endorsement(peer: &Peer<'_>, signature: &OneTime<'_>, now: Now) -> Result<Held, Error> {
    let endorsement = Endorsement::parse(signature.endorsement.ok_or(Error::UnknownBatch)?)?;
    if endorsement.batch_id() != signature.batch {
        return Err(Error::Malformed("the endorsement is of another batch"));
    }
    endorsement.authenticate(peer)?;
    Ok(Held::new(&endorsement, now))
}

/// Eight keys in a row share all of their paths above this height.
const SHARED_HEIGHT: u8 = 3;
