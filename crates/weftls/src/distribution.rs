//! What a service that distributes Looma batches needs of an endpoint.
//!
//! Applications use the `weftls-keydist` crate instead of this module.

use std::sync::Weak;
use std::time::SystemTime;

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, UnixTime};
use weftls_looma::{Endorsement, Peer};
use weftls_pki::Usage;

use crate::endpoint::Endpoint;
use crate::shared::Shared;
use crate::subscribers::Subscriber;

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

/// An endpoint's part in distributing batches.
pub trait Distribution {
    /// The records of the batches that this endpoint may still sign with.
    fn live_records(&self) -> Vec<Record>;

    /// Checks a record's chain and endorsement, under this endpoint's roots and policy.
    fn check_record(&self, record: &Record) -> Result<(), RecordError>;

    /// Checks a record and holds its batch, so that no handshake has to. False if it was not needed.
    fn preload(&self, record: &Record) -> Result<bool, RecordError>;

    /// Keeps `subscriber` informed for as long as it lives.
    fn subscribe(&self, subscriber: Weak<dyn Subscriber>);

    /// A client configuration with this endpoint's identity, roots and algorithms, but not its
    /// access rule.
    ///
    /// The server's certificate must have `uri` if one is given, and else the connection's server
    /// name. Neither side uses Looma, so the service can spend no one-time key and add no batch.
    fn service_config(&self, uri: Option<String>) -> ClientConfig;
}

impl Distribution for Endpoint {
    fn live_records(&self) -> Vec<Record> {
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

    fn check_record(&self, record: &Record) -> Result<(), RecordError> {
        with_owner(&self.shared, record, |peer| {
            record.endorsement.verify(peer, SystemTime::now())
        })
    }

    fn preload(&self, record: &Record) -> Result<bool, RecordError> {
        with_owner(&self.shared, record, |peer| {
            self.shared.instance.preload(peer, &record.endorsement)
        })
    }

    fn subscribe(&self, subscriber: Weak<dyn Subscriber>) {
        self.shared.subscribers.add(subscriber.clone());
        (self.shared.instance).on_new_batch(move |_| {
            subscriber
                .upgrade()
                .inspect(|subscriber| subscriber.records_changed())
                .is_some()
        });
    }

    fn service_config(&self, uri: Option<String>) -> ClientConfig {
        service::client_config(self, uri)
    }
}

fn with_owner<T>(
    shared: &Shared,
    record: &Record,
    work: impl FnOnce(&Peer<'_>) -> Result<T, weftls_looma::Error>,
) -> Result<T, RecordError> {
    let refuse = |reason: &dyn std::fmt::Display| RecordError(reason.to_string());
    let (leaf, rest) = record
        .chain
        .split_first()
        .ok_or_else(|| refuse(&"the chain is empty"))?;
    let verify = |usage| shared.verify_path(leaf, rest, usage, UnixTime::now());
    verify(Usage::Server)
        .or_else(|_| verify(Usage::Client))
        .map_err(|error| refuse(&error))?;
    shared
        .as_looma_peer(leaf, None, record.endorsement.set(), work)
        .map_err(|verdict| RecordError(verdict.refusal.reason))
}
