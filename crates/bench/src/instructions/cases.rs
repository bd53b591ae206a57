//! The operations that are counted.

use std::hint::black_box;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::pki_types::UnixTime;
use weftls::Looma;
use weftls_hashsig::{Address, Hasher};
use weftls_hqc::{DecapsulationKey, EncapsulationKey, Level, Params, Revision};
use weftls_looma::{Instance, Mode, ParameterSet, Peer, Recipient, Tier};
use weftls_pki::{Algorithm, Authority, Request, Usage};

use crate::background::wait_for_background;
use crate::handshake::Parties;
use crate::signature::{MlDsa, message, stocked_signer};

pub(super) fn run_all() -> Result<()> {
    handshakes()?;
    chain()?;
    looma()?;
    hash_leaves()?;
    hqc()
}

fn handshakes() -> Result<()> {
    let parties = Parties::new(Algorithm::MlDsa44)?;
    for mode in [Looma::Dual, Looma::Hybrid] {
        let pair = parties.weftls(|builder| builder.looma(mode))?;
        pair.warm_up()?;
        for _ in 0..16 {
            wait_for_background();
            count(&format!("handshake-{mode}"), || pair.handshake())?;
        }
    }
    Ok(())
}

fn chain() -> Result<()> {
    let root = Authority::generate("root", Algorithm::MlDsa44)?;
    let (trust, identity) = (root.trust(), root.issue(&Request::new("leaf"))?);
    let (leaf, now) = (identity.leaf().der(), UnixTime::now());
    for _ in 0..8 {
        count("chain-remembered", || {
            Ok(trust.verify(leaf, &[], Usage::Client, now, |_| true)?)
        })?;
    }
    Ok(())
}

fn looma() -> Result<()> {
    let key = Arc::new(MlDsa::generate()?);
    let signer = stocked_signer(ParameterSet::Compact, &key)?;
    // A new signer has this many keys laid out.
    for message in [(); 8].map(|()| message()) {
        let (_, tier) = count("looma-sign", || {
            Ok(signer.sign_for(&message, &Recipient::default())?)
        })?;
        ensure!(tier == Tier::Ready, "no Looma key was ready");
    }

    let check = |_: u16, message: &[u8], signature: &[u8]| key.verify(message, signature);
    let peer = Peer::new(key.id, signer.set(), 128, &check);
    let verifier = Instance::new(Mode::Dual);
    // The digest decides how many chain steps are left, so a steady figure takes many.
    for message in [(); 256].map(|()| message()) {
        let (signature, _) = signer.sign_for(&message, &Recipient::default())?;
        count("looma-verify", || {
            Ok(verifier.verify(&peer, &message, &signature)?)
        })?;
    }
    Ok(())
}

/// Nearly all the work of making a Looma batch, and of signing with LULA.
fn hash_leaves() -> Result<()> {
    let (hasher, mut leaves) = (Hasher::new(&[1; 16]), [0; 32 * 16]);
    for (name, chains, w) in [("looma-32-leaves", 68, 4), ("lula-32-leaves", 31, 16)] {
        count(name, || {
            hasher.wots_leaves(Address::new(0, 0), &[2; 16], chains, w, &mut leaves);
            Ok(())
        })?;
    }
    Ok(())
}

fn hqc() -> Result<()> {
    for level in [Level::Hqc1, Level::Hqc3, Level::Hqc5] {
        let params = Params::new(level, Revision::V5_1);
        let generate = || DecapsulationKey::from_seed(params, &[3; 32]);
        let key = generate();
        count(&format!("{level}-keygen-expanded"), || Ok(generate()))?;
        let (ciphertext, _) = count(&format!("{level}-encaps"), || {
            let encoded = key.encapsulation_key().as_bytes();
            Ok(EncapsulationKey::from_bytes(params, encoded)?.encapsulate()?)
        })?;
        count(&format!("{level}-decaps"), || {
            Ok(key.decapsulate(&ciphertext)?)
        })?;
    }
    Ok(())
}

fn count<T>(name: &str, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    writeln!(io::stdout(), "{MARK}{name}")?;
    let mut output = None;
    counted(&mut || output = Some(work()));
    output.expect("`counted` has run the closure")
}

/// Callgrind counts while a thread is in this function, and writes a file each time it leaves.
#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // Rules out a tail call.
    black_box(());
}

pub(super) const COUNTED: &str = concat!(module_path!(), "::counted");
/// Starts the line that names each call.
pub(super) const MARK: &str = "counting ";
