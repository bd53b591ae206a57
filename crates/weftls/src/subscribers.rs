//! Who is told of an endpoint's batches and peers.

use std::sync::{Arc, RwLock, Weak};

use rustls::pki_types::CertificateDer;
use weftls_os::sync::{read, write};

/// Is told what an endpoint does. Both calls must return at once.
pub trait Subscriber: Send + Sync {
    /// The endpoint's live records have changed.
    fn records_changed(&self);

    /// A peer with this certificate has authenticated with Looma. Called inside the handshake.
    fn met(&self, leaf: &CertificateDer<'_>);
}

#[derive(Default)]
pub(crate) struct Subscribers(RwLock<Vec<Weak<dyn Subscriber>>>);

impl Subscribers {
    pub(crate) fn add(&self, subscriber: Weak<dyn Subscriber>) {
        let mut subscribers = write(&self.0);
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(subscriber);
    }

    pub(crate) fn tell(&self, news: impl Fn(Arc<dyn Subscriber>)) {
        let subscribers = read(&self.0);
        subscribers.iter().filter_map(Weak::upgrade).for_each(news);
    }
}
