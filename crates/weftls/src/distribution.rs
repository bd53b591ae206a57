//! What a service that distributes Looma batches needs of an endpoint.
//!
//! Applications use the `weftls-keydist` crate instead of this module.

use std::sync::Weak;
use std::time::SystemTime;

use rustls::pki_types::{CertificateDer, UnixTime};
pub use weftls_looma::Endorsement;
use weftls_looma::Peer;
use weftls_pki::Usage;

use crate::endpoint::Endpoint;
pub use crate::subscribers::Subscriber;

mod service;

/// A batch's endorsement, and the certificate chain of the key that made it.
#[derive(Clone, Debug)]
pub struct Record {
    endorsement: Endorsement,
    chain: Vec<CertificateDer<'static>>,
}

impl Record {
    /// Joins the two, leaf first, and checks nothing.
    pub fn new(endorsement: Endorsement, chain: Vec<CertificateDer<'static>>) -> Self {
        Self { endorsement, chain }
    }

    /// The endorsement.
    pub fn endorsement(&self) -> &Endorsement {
        &self.endorsement
    }

    /// The chain, leaf first.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.chain
    }
}

/// Why a record does not count.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RecordError(String);

#[doc(hidden)]
impl Endpoint {
    /// The records of the batches that this endpoint may still sign with.
    pub fn live_records(&self) -> Vec<Record> {
        let loaded = self.shared.loaded.load();
        let Some(presenter) = loaded.presenters.first() else {
            return Vec::new();
        };
        let endorsements = self.shared.instance.live_endorsements().into_iter();
        endorsements
            .filter(|endorsement| presenter.looma_owner() == Some(&endorsement.owner_id()))
            .map(|endorsement| Record::new(endorsement, presenter.identity.chain().to_vec()))
            .collect()
    }

    /// Checks a record's chain and endorsement, under this endpoint's roots and policy.
    pub fn check_record(&self, record: &Record) -> Result<(), RecordError> {
        self.with_owner(record, |peer| {
            record.endorsement.verify(peer, SystemTime::now())
        })
    }

    /// Checks a record and holds its batch, so that no handshake has to. False if it was not needed.
    pub fn preload(&self, record: &Record) -> Result<bool, RecordError> {
        self.with_owner(record, |peer| {
            self.shared.instance.preload(peer, &record.endorsement)
        })
    }

    /// Keeps `subscriber` informed for as long as it lives.
    pub fn subscribe(&self, subscriber: Weak<dyn Subscriber>) {
        self.shared.subscribers.add(subscriber.clone());
        (self.shared.instance).on_new_batch(move |_| {
            subscriber
                .upgrade()
                .inspect(|subscriber| subscriber.records_changed())
                .is_some()
        });
    }

    fn with_owner<T>(
        &self,
        record: &Record,
        work: impl FnOnce(&Peer<'_>) -> Result<T, weftls_looma::Error>,
    ) -> Result<T, RecordError> {
        let refuse = |reason: &dyn std::fmt::Display| RecordError(reason.to_string());
        let (leaf, rest) = record
            .chain
            .split_first()
            .ok_or_else(|| refuse(&"the chain is empty"))?;
        let verify = |usage| self.shared.verify_path(leaf, rest, usage, UnixTime::now());
        verify(Usage::Server)
            .or_else(|_| verify(Usage::Client))
            .map_err(|error| refuse(&error))?;
        (self.shared)
            .as_looma_peer(leaf, None, record.endorsement.set(), work)
            .map_err(|verdict| RecordError(verdict.refusal.reason))
    }
}
