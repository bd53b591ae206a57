//! Tests of what takes `unsafe` to observe: forks, restores and allocation.

mod clones;
mod counting;
mod fork;
mod memory;
#[path = "../../../os/tests/support/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "../../src/tests/support.rs"]
mod support;

use std::sync::Arc;
use std::time::Duration;

use support::TestKey;
use weftls_looma::*;

const SET: ParameterSet = ParameterSet::Compact;
const MESSAGE: &[u8] = b"a transcript";
const MINUTE: Duration = Duration::from_secs(60);

fn start(instance: &Arc<Instance>, key: &Arc<TestKey>, height: u8) -> Signer {
    let options = SignerOptions::new(SET).batch_height(height);
    let signer = Signer::start(instance.clone(), key.owner(), key.clone(), options).unwrap();
    assert!(signer.wait_ready(MINUTE));
    signer
}

fn verify(instance: &Instance, key: &TestKey, signature: &[u8]) -> Proof {
    key.as_peer(SET, |peer| instance.verify(peer, MESSAGE, signature))
        .unwrap()
        .proof()
}
