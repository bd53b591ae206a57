//! Unit tests, because they need the tiny sets, a choice of back end, and a way to cause faults.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::Node;
use crate::digest::Position;

/// Watches and disturbs a key's computations.
#[derive(Default)]
pub(crate) struct Probe {
    /// Every value and counter that each one-time key has signed.
    signed: Mutex<HashMap<Position, Vec<(Node, u32)>>>,
    /// Corrupts the next list of leaves in this layer with at least this many bytes.
    fault: Mutex<Option<(usize, usize)>>,
}

impl Probe {
    pub(crate) fn record(&self, position: Position, node: &Node, counter: u32) {
        let mut signed = self.signed.lock().unwrap();
        signed.entry(position).or_default().push((*node, counter));
    }

    pub(crate) fn glitch(&self, first: Position, leaves: &mut [u8]) {
        let hits = |&mut (layer, len): &mut _| layer == first.layer && leaves.len() >= len;
        if self.fault.lock().unwrap().take_if(hits).is_some() {
            leaves[0] ^= 1;
        }
    }
}
