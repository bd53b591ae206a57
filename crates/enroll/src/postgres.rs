//! The store that replicas share: one table in PostgreSQL, and its advisory locks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::fmt;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::OnceCell;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use weftls::rustls::{ClientConfig, RootCertStore, crypto};
use weftls_pki::directory::{Change, Lock, Session, Store};
use weftls_pki::{Certificate, Error, ErrorKind, online};

/// A CA's records in PostgreSQL, for [`Options::store`](weftls_pki::directory::Options::store).
///
/// Like every store it blocks, so an async program calls the CA from a blocking thread.
pub struct Postgres {
    pool: Pool,
    has_table: OnceCell<()>,
    handle: Handle,
    /// Drives the connections. Present until it is dropped.
    runtime: Option<Runtime>,
}

impl Postgres {
    /// Prepares to connect to `postgres://USER:PASSWORD@HOST/DATABASE`. No error repeats the URL.
    ///
    /// Whoever can write to the store can make tokens. So another host is reached only over TLS,
    /// verified under `roots` or else the system's, unless the URL says `sslmode=disable`.
    pub fn new(url: &str, roots: Option<&[Certificate]>) -> Result<Self, Error> {
        // The library leaves verification to us, and so does not know these two.
        let url = (url.trim().replace("sslmode=verify-full", "sslmode=require"))
            .replace("sslmode=verify-ca", "sslmode=require");
        let invalid = |cause: String| Error::new(ErrorKind::Invalid, cause);
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(invalid("a store is postgres://USER@HOST/DATABASE".into()));
        }
        let mut config: Config = (url.parse())
            .map_err(|cause| invalid(format!("the store's URL: {}", explain(&cause))))?;
        if config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(match roots.is_none() && is_local(&config) {
                true => SslMode::Disable,
                false => SslMode::Require,
            });
        }
        let tls = tls(roots, config.get_ssl_mode()).map_err(|cause| failure(&cause))?;
        let pool = Pool::builder(Manager::new(config, tls)).max_size(MAX_CONNECTIONS);
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| failure(&cause))?;
        Ok(Self {
            pool: pool.build().map_err(|cause| failure(&cause))?,
            has_table: OnceCell::new(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    fn wait<T, E: std::error::Error>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Error> {
        let timed = async { tokio::time::timeout(limit, work).await };
        match self.handle.block_on(timed) {
            Ok(outcome) => outcome.map_err(|cause| failure(&cause)),
            Err(_) => Err(failure(&io::Error::from(io::ErrorKind::TimedOut))),
        }
    }
}

impl Store for Postgres {
    fn begin(&self, ca: &str, lock: Lock) -> Result<Box<dyn Session + '_>, Error> {
        let connecting = async {
            // The pool's own words add nothing.
            let cause = |it: PoolError| io::Error::other(explain(it.source().unwrap_or(&it)));
            self.pool.get().await.map_err(cause)
        };
        let session = Transaction {
            store: self,
            client: Some(self.wait(PATIENCE, connecting)?),
            ca: ca.to_owned(),
            is_clean: true.into(),
            is_open: (lock != Lock::None).into(),
        };
        session.run(
            PATIENCE,
            self.has_table
                .get_or_try_init(|| create_table(session.client())),
        )?;

        let [a, b, c, d, ..] = online::sha256(ca.as_bytes());
        let key = i32::from_be_bytes([a, b, c, d]) & i32::MAX;
        let shared = format!("pg_advisory_xact_lock_shared({key}, 1)");
        let (locks, idle) = match lock {
            Lock::None => return Ok(Box::new(session)),
            Lock::Issue => (shared, "10s"),
            Lock::Spend => (
                format!("pg_advisory_xact_lock({key}, 2); SELECT {shared}"),
                "10s",
            ),
            // A revoker signs under its lock, which takes some keys seconds.
            Lock::Revoke => (format!("pg_advisory_xact_lock({key}, 1)"), "2min"),
        };
        // Each statement must see what was committed while we waited. And a replica that has
        // frozen, or lost its network, must not keep its lock.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; \
             SET LOCAL idle_in_transaction_session_timeout = '{idle}'; SELECT {locks}"
        );
        session.run(LOCK_PATIENCE, session.client().batch_execute(&begin))?;
        Ok(Box::new(session))
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // The plain drop would panic in an async task.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

struct Transaction<'a> {
    store: &'a Postgres,
    /// Present until it is dropped.
    client: Option<Object>,
    ca: String,
    /// False once a statement has failed or timed out, after which the connection is not reused.
    is_clean: Cell<bool>,
    is_open: Cell<bool>,
}

impl Transaction<'_> {
    fn client(&self) -> &Object {
        self.client.as_ref().expect("only `drop` takes it")
    }

    fn run<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        (self.store.wait(limit, work)).inspect_err(|_| self.is_clean.set(false))
    }

    /// The CA's id is `$1`, and `rest` follow it.
    fn query(&self, sql: &str, rest: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        let parameters = [&[&self.ca as &(dyn ToSql + Sync)], rest].concat();
        self.run(PATIENCE, async {
            let statement = self.client().prepare_cached(sql).await?;
            self.client().query(&statement, &parameters).await
        })
    }

    fn end(&self, how: &str) -> Result<(), Error> {
        match self.is_open.replace(false) && self.is_clean.get() {
            true => self.run(PATIENCE, self.client().batch_execute(how)),
            false => Ok(()),
        }
    }
}

impl Session for Transaction<'_> {
    fn read(&self, folder: &str, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let sql = "SELECT contents FROM weftls_ca WHERE ca = $1 AND folder = $2 AND name = $3";
        Ok(first_column(&self.query(sql, &[&folder, &name])?)?.pop())
    }

    fn read_many(
        &self,
        folder: &str,
        names: &[String],
    ) -> Result<Vec<(String, Result<Vec<u8>, Error>)>, Error> {
        let sql = "SELECT name, contents FROM weftls_ca \
                   WHERE ca = $1 AND folder = $2 AND name = ANY($3)";
        let rows = self.query(sql, &[&folder, &names])?;
        let contents = rows
            .iter()
            .map(|row| row.try_get(1).map_err(|it| failure(&it)));
        Ok(first_column(&rows)?.into_iter().zip(contents).collect())
    }

    /// `xmin` is the transaction that wrote the row.
    fn stamp(&self, folder: &str, name: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT xmin::text || ' ' || octet_length(contents) FROM weftls_ca \
                   WHERE ca = $1 AND folder = $2 AND name = $3";
        Ok(first_column(&self.query(sql, &[&folder, &name])?)?.pop())
    }

    fn names(&self, folder: &str) -> Result<Vec<String>, Error> {
        let sql = "SELECT name FROM weftls_ca WHERE ca = $1 AND folder = $2 AND name NOT LIKE '.%'";
        first_column(&self.query(sql, &[&folder])?)
    }

    fn place(&self, folder: &str, name: &str) -> String {
        let path = format!("{folder}/{name}");
        weftls_pki::escape(&format!("the store's {}", path.trim_start_matches('/')))
    }

    fn commit(self: Box<Self>, changes: Vec<Change>) -> Result<(), Error> {
        // One statement may touch a row only once, and the last change to it is the one that counts.
        let by_row =
            (changes.iter()).map(|it| ((it.folder, it.name.as_str()), it.contents.as_deref()));
        let by_row = BTreeMap::from_iter(by_row);
        let (folders, names): (Vec<_>, Vec<_>) = by_row.keys().copied().unzip();
        let contents = Vec::from_iter(by_row.into_values());
        let sql = "WITH change AS (SELECT * FROM unnest($2::text[], $3::text[], $4::bytea[]) \
                       AS given (folder, name, contents)), \
                   removed AS (DELETE FROM weftls_ca WHERE ca = $1 AND (folder, name) IN \
                       (SELECT folder, name FROM change WHERE contents IS NULL)) \
                   INSERT INTO weftls_ca SELECT $1, * FROM change WHERE contents IS NOT NULL \
                   ON CONFLICT (ca, folder, name) DO UPDATE SET contents = excluded.contents";
        // A caller may have passed over a failed read. COMMIT would then roll back and not say so.
        if !self.is_clean.get() {
            return Err(failure(&io::Error::other("an earlier statement failed")));
        }
        self.query(sql, &[&folders, &names, &contents])?;
        self.end("COMMIT")
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let _ = self.end("ROLLBACK");
        if let Some(client) = self.client.take().filter(|_| !self.is_clean.get()) {
            // Closing it rolls back, and releases the locks.
            drop(Object::take(client));
        }
    }
}

/// Looks first, so that a role that may not create tables can use one that exists.
async fn create_table(client: &Object) -> Result<(), tokio_postgres::Error> {
    let sql = "DO $$ BEGIN IF to_regclass('weftls_ca') IS NULL THEN \
                   PERFORM pg_advisory_xact_lock(hashtext('weftls_ca')); \
                   CREATE TABLE IF NOT EXISTS weftls_ca (ca text, folder text, name text, \
                       contents bytea NOT NULL, PRIMARY KEY (ca, folder, name)); \
               END IF; END $$";
    client.batch_execute(sql).await
}

fn first_column<T: for<'a> tokio_postgres::types::FromSql<'a>>(
    rows: &[Row],
) -> Result<Vec<T>, Error> {
    (rows
        .iter()
        .map(|row| row.try_get(0).map_err(|cause| failure(&cause))))
    .collect()
}

fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn tls(
    roots: Option<&[Certificate]>,
    mode: SslMode,
) -> Result<MakeRustlsConnect, weftls::rustls::Error> {
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(match roots {
        _ if mode == SslMode::Disable => Vec::new(),
        Some(roots) => roots.iter().map(|root| root.der().clone()).collect(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(MakeRustlsConnect::new(
        config.with_root_certificates(trusted).with_no_client_auth(),
    ))
}

fn failure(cause: &dyn std::error::Error) -> Error {
    let message = format!("PostgreSQL: {}", explain(cause));
    Error::new(ErrorKind::Io(io::ErrorKind::Other), message)
}

/// The library's errors keep what matters in their sources.
fn explain(error: &dyn std::error::Error) -> String {
    let (mut text, mut source) = (error.to_string(), error.source());
    while let Some(cause) = source {
        if !text.contains(&cause.to_string()) {
            text = format!("{text}: {cause}");
        }
        source = cause.source();
    }
    weftls_pki::escape(&text.replace('\n', " "))
}

/// One for each of the service's workers, and some for its upkeep.
const MAX_CONNECTIONS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(10);
const LOCK_PATIENCE: Duration = Duration::from_secs(150);
