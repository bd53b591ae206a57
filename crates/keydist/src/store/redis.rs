//! The store in Valkey or Redis. Servers that share it hear of each other's records on a channel.

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ClientTlsConfig, Cmd, ConnectionAddr, ErrorKind, FromRedisValue,
    IntoConnectionInfo, ProtocolVersion, PushInfo, PushKind, RedisError, Script, TlsCertificates,
    Value,
};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::{info, warn};
use weftls::internal::stock_provider;
use weftls_looma::{BatchId, InstanceId, OwnerId};
use weftls_os::sync::lock;

use super::{
    Audience, Entry, MAX_INSTANCE_RECORDS, MAX_NAME_OWNERS, MAX_OWNER_RECORDS, StoreError,
};
use crate::Error;
use crate::names::Topic;
use crate::wire::{self, Frame};

/// How to reach Valkey, or Redis 6.2 or later.
#[must_use]
pub struct RedisOptions {
    url: String,
    tls: TlsCertificates,
}

impl RedisOptions {
    /// `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, or the same with `rediss://` for TLS.
    ///
    /// TLS uses the process's default rustls provider. If there is none when the store is made,
    /// aws-lc-rs becomes that default.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            tls: TlsCertificates {
                client_tls: None,
                root_cert: None,
            },
        }
    }

    /// Trusts these PEM certificates, instead of the system's roots.
    pub fn roots(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM chain and key to the store.
    pub fn identity(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.client_tls = Some(ClientTlsConfig {
            client_cert: chain.into(),
            client_key: key.into(),
        });
        self
    }
}

/// The URL may hold a password.
impl fmt::Debug for RedisOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisOptions").finish_non_exhaustive()
    }
}

pub(super) struct Redis {
    client: redis::Client,
    /// Channels are shared by all of a server's databases, so the name has the number in it.
    channel: String,
    put: Script,
    connection: Mutex<Result<MultiplexedConnection, String>>,
    /// A permit for each byte of [`REPLY_BUDGET`].
    replies: Arc<Semaphore>,
}

impl Redis {
    pub(super) fn new(RedisOptions { url, tls }: RedisOptions) -> Result<Self, Error> {
        let unusable = |error: RedisError| Error::Store(error.to_string());
        // Part of a password would be taken for the host, and then looked up and logged.
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        if !rest.starts_with('/')
            && (rest.split_once(['/', '?', '#'])).is_some_and(|(_, tail)| tail.contains('@'))
        {
            let cause = "in a password, write / as %2F, ? as %3F and # as %23";
            return Err(Error::Store(cause.into()));
        }
        let info = url.into_connection_info().map_err(unusable)?;
        let channel = format!("{PREFIX}:news:{}", info.redis_settings().db());
        // With RESP3 the news shares the connection, so one health check covers both.
        let settings = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP3);
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let info = info.set_redis_settings(settings).set_tcp_settings(tcp);
        let client = match info.addr() {
            ConnectionAddr::TcpTls { .. } => {
                // `redis` asks rustls for the process's default provider, and rustls panics if it
                // has two to choose from. This changes nothing once the program has chosen.
                let _ = stock_provider().install_default();
                redis::Client::build_with_tls(info, tls)
            }
            _ if tls.root_cert.is_none() && tls.client_tls.is_none() => redis::Client::open(info),
            _ => return Err(Error::Store("certificates need a rediss:// URL".into())),
        };
        Ok(Self {
            client: client.map_err(unusable)?,
            channel,
            put: Script::new(include_str!("put.lua")),
            connection: Mutex::new(Err("not connected yet".into())),
            replies: Arc::new(Semaphore::new(REPLY_BUDGET)),
        })
    }

    pub(super) async fn put(&self, entry: &Entry) -> Result<(), StoreError> {
        Ok(self.file(entry, &mut self.connection()?).await?)
    }

    async fn file(
        &self,
        entry: &Entry,
        connection: &mut MultiplexedConnection,
    ) -> Result<(), RedisError> {
        let mut call = self.put.key(&owner_keys(entry.owner));
        for topic in &entry.topics {
            call.key(name_key(*topic));
        }
        call.arg(&entry.owner.as_bytes()[..])
            .arg(label(entry))
            .arg(&entry.frame[..])
            .arg(&self.channel);
        call.arg(millis(SystemTime::now()))
            .arg(MAX_INSTANCE_RECORDS)
            .arg(MAX_OWNER_RECORDS);
        call.invoke_async(connection).await
    }

    /// Runs every command that real records need, on one that has expired and that nobody can decode.
    ///
    /// A replica, a cluster or a narrow ACL answers a ping, and still refuses every record.
    async fn rehearse(&self, connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
        let entry = Entry {
            owner: OwnerId::from_bytes([0; 32]),
            instance: InstanceId::from_bytes([0; 32]),
            batch: BatchId::from_bytes([0; 32]),
            expires: SystemTime::UNIX_EPOCH,
            topics: vec![Topic([0; 16])],
            // The script stops early at a frame that it already has.
            frame: Frame::encode(Frame::HEARTBEAT, &fastrand::u64(..).to_be_bytes()),
        };
        let [_, hash] = owner_keys(entry.owner);
        let mut others = redis::pipe();
        others.zrange(name_key(entry.topics[0]), 0, 0);
        others.cmd("HMGET").arg(&hash).arg(label(&entry));
        others.hdel(&hash, label(&entry));
        let outcome = match self.file(&entry, connection).await {
            Ok(()) => others.exec_async(connection).await,
            refused => refused,
        };
        match outcome {
            // A full store still serves what it has, and makes room as records expire.
            Err(error) if has_code(&error, "OOM") => Ok(()),
            Err(error) if !error.is_io_error() => {
                Err((ErrorKind::Client, REFUSES_RECORDS, error.to_string()).into())
            }
            other => other,
        }
    }

    pub(super) async fn owners(&self, topic: Topic) -> Result<Vec<OwnerId>, StoreError> {
        let mut newest = redis::cmd("ZRANGE");
        newest
            .arg(name_key(topic))
            .arg(-(MAX_NAME_OWNERS as i64))
            .arg(-1);
        let owners: Vec<Vec<u8>> = self.read(newest, MAX_NAME_OWNERS, ID_BYTES).await?;
        let owners = owners.into_iter().filter_map(|id| id.try_into().ok());
        Ok(owners.map(OwnerId::from_bytes).collect())
    }

    pub(super) async fn frames(&self, owner: OwnerId) -> Result<Vec<Bytes>, StoreError> {
        let [list, hash] = owner_keys(owner);
        // No MULTI: older servers put news in the middle of its reply. A record that falls between
        // the two commands is delivered as news.
        let all = Cmd::lrange(list, 0, -1);
        let mut labels: Vec<Vec<u8>> = self.read(all, MAX_OWNER_RECORDS, LABEL_BYTES).await?;
        let now = millis(SystemTime::now());
        let expiry = |label: &[u8]| str::from_utf8(label.get(64..)?).ok()?.parse::<u64>().ok();
        labels.retain(|label| expiry(label).is_some_and(|expiry| now < expiry));
        if labels.is_empty() {
            return Ok(Vec::new());
        }
        let mut live = redis::cmd("HMGET");
        live.arg(hash).arg(&labels);
        let frames: Vec<Option<Vec<u8>>> = self.read(live, labels.len(), FRAME_BYTES).await?;
        Ok(frames.into_iter().flatten().map(Bytes::from).collect())
    }

    /// Waits until there is room for a reply of up to `count` items of `bytes` each.
    async fn read<T: FromRedisValue + Send + 'static>(
        &self,
        command: Cmd,
        count: usize,
        bytes: usize,
    ) -> Result<T, StoreError> {
        let most = count.saturating_mul(bytes).min(REPLY_BUDGET);
        let room = self.replies.clone().acquire_many_owned(most as u32).await;
        let mut connection = self.connection()?;
        // In a task of its own, because the reply comes even if the caller has gone.
        let reply = tokio::spawn(async move {
            let _room = room;
            command.query_async(&mut connection).await
        });
        Ok(reply
            .await
            .map_err(|error| StoreError::Down(error.to_string()))??)
    }

    pub(super) async fn stay_connected(&self, audience: &Arc<impl Audience>) -> Infallible {
        let store = self.client.get_connection_info().addr().to_string();
        loop {
            let Err(error) = self.watch(audience, &store).await;
            let error = wire::printable(self.without_password(&error).as_bytes());
            let before = std::mem::replace(&mut *lock(&self.connection), Err(error.clone()));
            if before.err().as_ref() != Some(&error) {
                warn!(store, error, "the store is out of reach");
            }
            audience.reset(Some(error));
            sleep(CHECK_INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Connects, and then checks that the store is there, takes records and still has its data.
    async fn watch(
        &self,
        audience: &Arc<impl Audience>,
        store: &str,
    ) -> Result<Infallible, RedisError> {
        let listener = audience.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE))
            .set_push_sender(move |push| {
                announced(&push).inspect(|entry| listener.deliver(entry));
                Ok::<(), Infallible>(())
            });
        let mut connection = self
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        connection.subscribe(&self.channel).await?;
        let mut known = epoch(&mut connection).await?;
        self.rehearse(&mut connection).await?;
        *lock(&self.connection) = Ok(connection.clone());
        audience.reset(None);
        info!(store, "connected to the store");
        loop {
            sleep(CHECK_INTERVAL).await;
            self.rehearse(&mut connection).await?;
            let present = epoch(&mut connection).await?;
            if present != known {
                warn!(
                    store,
                    "the store has lost its data: clients will publish again"
                );
                audience.reset(None);
                known = present;
            }
        }
    }

    /// A server that does not know `HELLO` quotes its arguments back.
    fn without_password(&self, error: &RedisError) -> String {
        let password = self
            .client
            .get_connection_info()
            .redis_settings()
            .password();
        let mut text = error.to_string();
        // The quote may be cut short or altered, and a search for the password would then miss it.
        text.truncate(text.find(", with args").unwrap_or(text.len()));
        match password.filter(|password| !password.is_empty()) {
            Some(password) => text.replace(password, "<password>"),
            None => text,
        }
    }

    fn connection(&self) -> Result<MultiplexedConnection, StoreError> {
        lock(&self.connection).clone().map_err(StoreError::Down)
    }
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        match has_code(&error, "OOM") {
            true => Self::Full,
            false => Self::Down(error.to_string()),
        }
    }
}

/// Redis 6.2 gives every failure of a script the code `ERR`, and quotes the command's own.
fn has_code(error: &RedisError, code: &str) -> bool {
    let is_quoted = |detail: &str| detail.contains(&format!(": -{code} "));
    error.code() == Some(code) || error.detail().is_some_and(is_quoted)
}

/// A random value that lasts as long as the store's data does.
async fn epoch(connection: &mut MultiplexedConnection) -> Result<Option<Vec<u8>>, RedisError> {
    let key = format!("{PREFIX}:epoch");
    // Reading comes first, because a full store refuses every write.
    if let Some(epoch) = redis::cmd("GET").arg(&key).query_async(connection).await? {
        return Ok(Some(epoch));
    }
    redis::cmd("SETNX")
        .arg(&key)
        .arg(fastrand::u64(..))
        .exec_async(connection)
        .await?;
    redis::cmd("GET").arg(&key).query_async(connection).await
}

fn announced(push: &PushInfo) -> Option<Entry> {
    let (PushKind::Message, [_, Value::BulkString(frame)]) = (&push.kind, &push.data[..]) else {
        return None;
    };
    let bytes = frame
        .get(Frame::HEADER_BYTES..)
        .filter(|record| record.len() <= wire::MAX_RECORD_BYTES)?;
    Entry::new(&wire::decode_record(bytes).ok()?, bytes).ok()
}

/// How `put.lua` knows a record.
fn label(entry: &Entry) -> Vec<u8> {
    let expiry = millis(entry.expires).to_string();
    [
        entry.instance.as_bytes(),
        entry.batch.as_bytes(),
        expiry.as_bytes(),
    ]
    .concat()
}

fn owner_keys(owner: OwnerId) -> [String; 2] {
    ["order", "records"].map(|kind| format!("{PREFIX}:{kind}:{owner}"))
}

fn name_key(topic: Topic) -> String {
    format!("{PREFIX}:name:{}", hex::encode(topic.0))
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

const PREFIX: &str = "weftls:keydist:v1";
const REFUSES_RECORDS: &str =
    "it refuses records; it must allow writes and scripts, and not be in cluster mode";
/// By default the store drops a subscribed connection that has 32 MiB waiting, news included.
const REPLY_BUDGET: usize = 16 << 20;
const ID_BYTES: usize = 32;
const LABEL_BYTES: usize = 2 * ID_BYTES + 20;
const FRAME_BYTES: usize = Frame::HEADER_BYTES + wire::MAX_RECORD_BYTES;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Shorter than a client's own timeout, so that the client is told why the store failed.
const PATIENCE: Duration = Duration::from_secs(3);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_password_is_left_out_whole_or_cut_short() {
        let store = Redis::new(RedisOptions::new("redis://:hunter2@127.0.0.1")).unwrap();
        for (line, ending) in [
            ("ERR no HELLO 3 AUTH default hunter2", "default <password>"),
            (
                "ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'me' 'hunt'",
                "unknown command 'HELLO'",
            ),
        ] {
            let text = store.without_password(&reply(line));
            assert!(text.ends_with(ending), "{text}");
        }
    }

    #[test]
    fn a_refusal_inside_a_script_is_known_in_the_forms_of_valkey_and_of_redis_6() {
        let wrapper =
            "ERR Error running script (call to f_8dd4): @user_script:32: @user_script: 32: -";
        for prefix in ["", wrapper] {
            let full = reply(&format!("{prefix}OOM no room"));
            let replica = reply(&format!("{prefix}READONLY no writes"));
            assert!(has_code(&replica, "READONLY") && !has_code(&full, "READONLY"));
            assert!(matches!(full.into(), StoreError::Full));
            assert!(matches!(replica.into(), StoreError::Down(_)));
        }
    }

    fn reply(line: &str) -> RedisError {
        let value = redis::parse_redis_value(format!("-{line}\r\n").as_bytes());
        value.unwrap().extract_error().unwrap_err()
    }
}
