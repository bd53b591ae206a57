//! Makes batches and signs at both one-time tiers, for Valgrind to watch.
//!
//! The crate marks each batch's secret as unknown, and unmarks only leaves and what a signature
//! reveals. Memcheck then reports any branch or address that depends on the rest. With the argument
//! `control`, this program branches on a marked byte, to show that such a branch is reported.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use weftls_looma::{
    Instance, Mode, OwnerId, OwnerKey, ParameterSet, Peer, Recipient, Signer, SignerOptions,
};

struct StandIn;

impl OwnerKey for StandIn {
    fn scheme(&self) -> u16 {
        0
    }

    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(Vec::new())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().any(|argument| argument == "control") {
        let mut byte = [1];
        weftls_os::taint::secret(&mut byte);
        if black_box(byte)[0] == 1 {
            println!("branched on a secret");
        }
        return Ok(());
    }

    for set in [ParameterSet::Compact, ParameterSet::Full] {
        let (instance, owner) = (Instance::new(Mode::Dual), OwnerId::from_spki(b""));
        let peer = Peer::new(owner, set, 128, &|_, _, _| true);
        let options = SignerOptions::new(set).batch_height(4);
        while instance.stats().signed_ready == 0 || instance.stats().signed_seed == 0 {
            let signer = Signer::start(instance.clone(), owner, Arc::new(StandIn), options)?;
            // At this pace, the later batches are laid out as they are made.
            for _ in 0..6 {
                assert!(signer.wait_ready(Duration::from_secs(60)));
                let burst: Vec<_> = (0..16)
                    .map(|_| signer.sign_for(b"message", &Recipient::default()))
                    .collect();
                for signed in burst {
                    instance.verify(&peer, b"message", &signed?.0)?;
                }
            }
        }
    }
    Ok(())
}
