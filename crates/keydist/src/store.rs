//! Where records are kept. Both stores follow the same rules, and one test suite holds them to it.
//!
//! A store files records by owner, and owners by name. An instance or an owner that is over its
//! quota loses its oldest record, since the newest are the ones that verifiers have yet to see.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use weftls::internal::Record;
use weftls::pki::{self, Certificate};
use weftls_looma::{BatchId, InstanceId, OwnerId};

use self::embedded::Embedded;
#[cfg(feature = "redis")]
pub use self::redis::RedisOptions;
use crate::names::Topic;
use crate::wire::Frame;

mod embedded;
#[cfg(feature = "redis")]
mod redis;

/// The records of a [`Server`](crate::Server). The default is embedded, with room for 384 MiB.
pub struct Store(Backend);

enum Backend {
    Embedded(Embedded),
    #[cfg(feature = "redis")]
    Redis(Box<redis::Redis>),
}

impl Store {
    /// A store in this process's memory. Clients fill it again after a restart.
    pub fn embedded(max_bytes: usize) -> Self {
        Self(Backend::Embedded(Embedded::new(max_bytes)))
    }

    /// A store in Valkey or Redis, which several servers can share. It does not connect yet.
    #[cfg(feature = "redis")]
    pub fn redis(options: RedisOptions) -> Result<Self, crate::Error> {
        Ok(Self(Backend::Redis(Box::new(redis::Redis::new(options)?))))
    }

    /// Keeps a record. If it is new, every server on this store delivers it.
    pub(crate) async fn put(
        &self,
        entry: Entry,
        audience: &impl Audience,
    ) -> Result<(), StoreError> {
        match &self.0 {
            Backend::Embedded(store) => {
                if store.put(entry.clone())? {
                    audience.deliver(&entry);
                }
                Ok(())
            }
            #[cfg(feature = "redis")]
            Backend::Redis(store) => store.put(&entry).await,
        }
    }

    /// The keys that have published under a name.
    pub(crate) async fn owners(&self, topic: Topic) -> Result<Vec<OwnerId>, StoreError> {
        match &self.0 {
            Backend::Embedded(store) => Ok(store.owners(topic)),
            #[cfg(feature = "redis")]
            Backend::Redis(store) => store.owners(topic).await,
        }
    }

    /// An owner's unexpired records, oldest first, each in its frame.
    pub(crate) async fn frames(&self, owner: OwnerId) -> Result<Vec<Bytes>, StoreError> {
        match &self.0 {
            Backend::Embedded(store) => Ok(store.frames(owner, SystemTime::now())),
            #[cfg(feature = "redis")]
            Backend::Redis(store) => store.frames(owner).await,
        }
    }

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(crate) async fn maintain(&self, audience: &Arc<impl Audience>) -> Infallible {
        match &self.0 {
            Backend::Embedded(store) => loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                store.expire(SystemTime::now());
            },
            #[cfg(feature = "redis")]
            Backend::Redis(store) => store.stay_connected(audience).await,
        }
    }

    pub(crate) fn is_embedded(&self) -> bool {
        matches!(self.0, Backend::Embedded(_))
    }

    pub(crate) fn embedded_bytes(&self) -> usize {
        match &self.0 {
            Backend::Embedded(store) => store.bytes(),
            #[cfg(feature = "redis")]
            Backend::Redis(_) => 0,
        }
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::embedded(384 << 20)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("embedded", &self.is_embedded())
            .finish_non_exhaustive()
    }
}

/// Where a store reports new records. It is a trait so that this module need not import the server's hub.
pub(crate) trait Audience: Send + Sync + 'static {
    /// A record is new. This must not wait.
    fn deliver(&self, entry: &Entry);

    /// The store has lost data or news. `store_error` says why it cannot be used, if it cannot.
    #[cfg(feature = "redis")]
    fn reset(&self, store_error: Option<String>);
}

/// A record, ready to be filed and sent.
#[derive(Clone)]
pub(crate) struct Entry {
    owner: OwnerId,
    instance: InstanceId,
    batch: BatchId,
    expires: SystemTime,
    pub(crate) topics: Vec<Topic>,
    pub(crate) frame: Bytes,
}

impl Entry {
    /// `record` is what `bytes` decode to.
    pub(crate) fn new(record: &Record, bytes: &[u8]) -> Result<Self, pki::Error> {
        let endorsement = record.endorsement();
        Ok(Self {
            owner: endorsement.owner_id(),
            instance: endorsement.instance_id(),
            batch: endorsement.batch_id(),
            expires: endorsement.not_after(),
            topics: Topic::all_of(&Certificate::from_der(&record.chain()[0])?),
            frame: Frame::encode(Frame::RECORD, bytes),
        })
    }

    /// An entry that expires `batch` seconds after 1970.
    #[cfg(test)]
    pub(crate) fn fake(owner: u8, instance: u8, batch: u8, names: &[&str]) -> Self {
        Self {
            owner: OwnerId::from_bytes([owner; 32]),
            instance: InstanceId::from_bytes([instance; 32]),
            batch: BatchId::from_bytes([batch; 32]),
            expires: SystemTime::UNIX_EPOCH + Duration::from_secs(batch.into()),
            topics: names.iter().map(|name| Topic::of(name)).collect(),
            frame: Frame::encode(Frame::RECORD, &[batch; 1000]),
        }
    }
}

#[derive(Debug)]
pub(crate) enum StoreError {
    Full,
    #[cfg(feature = "redis")]
    Down(String),
}

/// A signer's spare batches, and those of its verifier groups.
const MAX_INSTANCE_RECORDS: usize = 32;
const MAX_OWNER_RECORDS: usize = 128;
/// How many of a name's keys a new subscriber gets the stored records of.
const MAX_NAME_OWNERS: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
