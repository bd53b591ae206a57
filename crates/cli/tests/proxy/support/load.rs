//! Callers that keep a service busy, none of whose connections may fail.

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
    /// Three callers of an echo service.
    pub(crate) fn start(address: &str) -> Self {
        let address = address.to_owned();
        let call = move || assert_eq!(echo(&address, b"load").unwrap(), b"load");
        Self::of([call.clone(), call.clone(), call])
    }

    /// Repeats each call in a thread of its own. A call fails by panicking.
    pub(crate) fn of(calls: [impl FnMut() + Send + 'static; 3]) -> Self {
        let (served, stopped) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let callers = calls.into_iter().map(|mut call| {
            let (served, stopped) = (served.clone(), stopped.clone());
            thread::spawn(move || {
                while !stopped.load(SeqCst) {
                    call();
                    served.fetch_add(1, SeqCst);
                }
            })
        });
        Self {
            callers: callers.collect(),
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
