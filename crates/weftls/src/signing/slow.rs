//! Keeps a slow key's signatures off the threads that run async tasks.
//!
//! rustls signs synchronously, so the task itself has to wait. Its thread need not be a worker
//! meanwhile: tokio can hand the other tasks to a new one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

pub(super) fn off_workers(key: Arc<dyn SigningKey>) -> Arc<dyn SigningKey> {
    Arc::new(Slow {
        inner: key,
        under_way: Arc::default(),
    })
}

#[derive(Debug)]
struct Slow<T> {
    inner: T,
    under_way: Arc<AtomicUsize>,
}

impl SigningKey for Slow<Arc<dyn SigningKey>> {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(Slow {
            inner: self.inner.choose_scheme(offered)?,
            under_way: self.under_way.clone(),
        }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.inner.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.inner.algorithm()
    }
}

impl Signer for Slow<Box<dyn Signer>> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        if !in_async_runtime() {
            return self.inner.sign(message);
        }
        // Anyone who sends a ClientHello gets this far, and each signature costs a thread.
        let _place = Place::take(&self.under_way).ok_or_else(|| {
            Error::General(format!(
                "the slow key is already making {MAX_UNDER_WAY} signatures"
            ))
        })?;
        leave_worker(|| self.inner.sign(message)).unwrap_or_else(|| {
            Err(Error::General(
                "a slow key cannot sign on a single-threaded async runtime".into(),
            ))
        })
    }

    fn scheme(&self) -> SignatureScheme {
        self.inner.scheme()
    }
}

struct Place<'a>(&'a AtomicUsize);

impl<'a> Place<'a> {
    fn take(under_way: &'a AtomicUsize) -> Option<Self> {
        let place = Self(under_way);
        (under_way.fetch_add(1, Ordering::Relaxed) < MAX_UNDER_WAY).then_some(place)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(feature = "tokio")]
fn in_async_runtime() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}

/// Runs `work` once this thread's tasks have another, or returns `None` if they cannot have one.
#[cfg(feature = "tokio")]
fn leave_worker<T>(work: impl FnOnce() -> T) -> Option<T> {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use tokio::runtime::{Handle, RuntimeFlavor};

    if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return None;
    }
    // Inside a `LocalSet` tokio panics instead, and has no way to ask first.
    catch_unwind(AssertUnwindSafe(|| tokio::task::block_in_place(work))).ok()
}

#[cfg(not(feature = "tokio"))]
fn in_async_runtime() -> bool {
    false
}

#[cfg(not(feature = "tokio"))]
fn leave_worker<T>(work: impl FnOnce() -> T) -> Option<T> {
    Some(work())
}

const MAX_UNDER_WAY: usize = 32;
