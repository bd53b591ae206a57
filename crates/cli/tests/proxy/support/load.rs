//! Callers that keep an echo service busy, none of whose connections may fail.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use super::{echo, eventually};

pub(crate) struct Load {
    callers: Vec<JoinHandle<()>>,
    served: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
}

impl Load {
    pub(crate) fn start(address: &str) -> Self {
        let (served, stopped) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let caller = |_| {
            let (address, served, stopped) = (address.to_owned(), served.clone(), stopped.clone());
            thread::spawn(move || {
                while !stopped.load(SeqCst) {
                    assert_eq!(echo(&address, b"load").unwrap(), b"load");
                    served.fetch_add(1, SeqCst);
                }
            })
        };
        Self {
            callers: (0..3).map(caller).collect(),
            served,
            stopped,
        }
    }

    /// Waits until some more connections have been served.
    #[track_caller]
    pub(crate) fn goes_on(&self) {
        let before = self.served.load(SeqCst);
        eventually("more connections", || {
            assert!(
                !self.callers.iter().any(JoinHandle::is_finished),
                "one failed"
            );
            self.served.load(SeqCst) > before + 10
        });
    }

    pub(crate) fn finish(mut self) {
        self.goes_on();
        self.stopped.store(true, SeqCst);
        self.callers
            .drain(..)
            .for_each(|caller| caller.join().unwrap());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
    }
}
