//! Keeps the signature schemes of a first ClientHello, which a second one has to repeat.
//!
//! rustls asks the verifier anew, and does not say for which connection. Inside a `Handshake` we
//! know. Outside one, only the key shares belong to the connection, so they hold the list. rustls
//! reads their groups just before it answers a HelloRetryRequest that has no cookie, and it reads
//! their public keys after the schemes of any hello.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};

use rustls::SignatureScheme;

/// A key share's hold on its connection's list.
pub(crate) struct FirstHello(Arc<List>);

type List = OnceLock<Vec<SignatureScheme>>;

impl FirstHello {
    /// That of the hello which this thread is writing, or else a new one.
    pub(crate) fn for_new_share() -> Self {
        let hello = Self(WRITING.with_borrow(Weak::upgrade).unwrap_or_default());
        hello.enter();
        hello
    }

    /// Marks this as the connection for which the thread may be about to write a hello.
    pub(crate) fn enter(&self) {
        WRITING.set(Arc::downgrade(&self.0));
    }

    pub(crate) fn leave() {
        WRITING.take();
    }

    pub(crate) fn keep(schemes: &[SignatureScheme]) {
        if let Some(list) = WRITING.with_borrow(Weak::upgrade) {
            list.get_or_init(|| schemes.to_vec());
        }
    }

    /// What this thread's connection has listed before, if that is known.
    pub(crate) fn schemes() -> Option<Vec<SignatureScheme>> {
        WRITING.with_borrow(Weak::upgrade)?.get().cloned()
    }
}

thread_local! {
    static WRITING: RefCell<Weak<List>> = const { RefCell::new(Weak::new()) };
}
