//! Offers each of the endpoint's records to one service.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Response, StatusCode};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;
use weftls::internal::{Distribution, Record};
use weftls::rustls::pki_types::CertificateDer;
use weftls_looma::BatchId;

use super::Shared;
use super::http::{self, Connection, Failure};
use crate::wire::{self, IDLE_TIMEOUT, RECORDS_PATH};

pub(super) struct Publisher<'a> {
    shared: &'a Shared,
    address: &'a str,
    changes: watch::Receiver<()>,
    /// Open only while batches follow each other quickly.
    connection: Option<Connection<Full<Bytes>>>,
    /// The chain that `connection` and `offers` are for.
    chain: Vec<CertificateDer<'static>>,
    offers: HashMap<BatchId, Offer>,
}

enum Offer {
    Taken,
    Refused { retry_at: Instant },
}

impl<'a> Publisher<'a> {
    pub(super) fn new(shared: &'a Shared, address: &'a str) -> Self {
        Self {
            shared,
            address,
            changes: shared.own_records.subscribe(),
            connection: None,
            chain: Vec::new(),
            offers: HashMap::new(),
        }
    }

    pub(super) async fn keep_up(&mut self) -> Result<Infallible, Failure> {
        loop {
            let owed = self
                .offers
                .values()
                .any(|offer| matches!(offer, Offer::Refused { .. }));
            if self.connection.is_none() && !owed {
                self.changes.changed().await?;
            } else if timeout(IDLE_TIMEOUT / 3, self.changes.changed())
                .await
                .is_err()
            {
                self.connection = None;
            }
            self.publish_new().await?;
        }
    }

    pub(super) async fn publish_new(&mut self) -> Result<(), Failure> {
        let records = self.shared.endpoint.live_records();
        let id = |record: &Record| record.endorsement().batch_id();
        self.offers
            .retain(|batch, _| records.iter().any(|record| id(record) == *batch));
        for record in &records {
            if record.chain() != self.chain {
                // After a reload, the old connection may be another key's.
                (self.connection, self.chain) = (None, record.chain().to_vec());
                self.offers.clear();
            }
            let due = match self.offers.get(&id(record)) {
                None => true,
                Some(Offer::Refused { retry_at }) => *retry_at <= Instant::now(),
                Some(Offer::Taken) => false,
            };
            if due {
                let offer = self.offer(record).await?;
                self.offers.insert(id(record), offer);
            }
        }
        Ok(())
    }

    /// A refusal of one record is no reason to give up the subscription.
    async fn offer(&mut self, record: &Record) -> Result<Offer, Failure> {
        let error = match wire::encode_record(record) {
            Ok(bytes) => match self.post(bytes.into()).await? {
                response if response.status().is_success() => {
                    self.shared.tally.update(|stats| stats.published += 1);
                    return Ok(Offer::Taken);
                }
                response if response.status() == StatusCode::SERVICE_UNAVAILABLE => {
                    return Err(http::reason(response).await.into());
                }
                response => http::reason(response).await,
            },
            Err(error) => error.to_string(),
        };
        warn!(
            keydist = self.address,
            error, "KeyDist did not take a record"
        );
        Ok(Offer::Refused {
            retry_at: Instant::now() + RETRY_PAUSE,
        })
    }

    async fn post(&mut self, record: Bytes) -> Result<Response<Incoming>, Failure> {
        // The service may have closed a kept connection, and publishing twice is harmless.
        if let Some(kept) = &mut self.connection
            && let Ok(response) = kept.post(RECORDS_PATH, record.clone().into()).await
        {
            return Ok(response);
        }
        let fresh = Connection::open(self.shared, self.address).await?;
        self.connection
            .insert(fresh)
            .post(RECORDS_PATH, record.into())
            .await
    }
}

const RETRY_PAUSE: Duration = Duration::from_secs(10);
