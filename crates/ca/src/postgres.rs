//! The store that replicas share: one table in PostgreSQL, and its advisory locks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use weftls_http::{describe, within};
use weftls_os::sync::lock;
use weftls_pki::{Certificate, Error, ErrorKind, online};

use self::pool::{Client, Pool};
use self::url::Url;
use crate::directory::{Change, Lock, Session, Store};

mod pool;
mod tls;
mod url;

/// A CA's records in PostgreSQL, for [`Options::store`](crate::directory::Options::store).
///
/// Like every store it blocks, so an async program calls the CA from a blocking thread.
pub struct Postgres {
    url: Arc<Url>,
    pool: Mutex<Arc<Pool>>,
    has_table: OnceCell<()>,
    handle: Handle,
    /// Drives the connections. Present until it is dropped.
    runtime: Option<Runtime>,
}

impl Postgres {
    /// Prepares to connect to `postgres://USER:PASSWORD@HOST/DATABASE`, which may have several
    /// hosts and libpq's settings. No error repeats the URL.
    ///
    /// Whoever can write to the store can make tokens. So another host is reached only over TLS,
    /// verified under `sslrootcert`, `roots` or the system's, unless the URL says `sslmode=disable`.
    pub fn new(url: &str, roots: Option<&[Certificate]>) -> Result<Self, Error> {
        let invalid = |cause| Error::new(ErrorKind::Invalid, format!("the store's URL: {cause}"));
        let url = Arc::new(Url::parse(url.trim(), roots).map_err(invalid)?);
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| failure(&cause))?;
        Ok(Self {
            pool: Mutex::new(Arc::new(Pool::new(url.clone()))),
            url,
            has_table: OnceCell::new(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    /// Has new sessions make new connections, unless `failed` has been replaced already.
    fn replace(&self, failed: &Arc<Pool>) {
        let mut pool = lock(&self.pool);
        if Arc::ptr_eq(&pool, failed) {
            *pool = Arc::new(Pool::new(self.url.clone()));
        }
    }
}

impl Store for Postgres {
    fn begin(&self, ca: &str, kind: Lock) -> Result<Box<dyn Session + '_>, Error> {
        let pool = lock(&self.pool).clone();
        let client = self.handle.block_on(within(PATIENCE, pool.get()));
        let session = Transaction {
            store: self,
            pool,
            client: Some(client.map_err(|cause| failure(&cause))?),
            ca: ca.to_owned(),
            is_clean: true.into(),
            is_open: (kind != Lock::None).into(),
        };
        session.run(
            self.has_table
                .get_or_try_init(|| create_table(session.client())),
        )?;

        let [a, b, c, d, ..] = online::sha256(ca.as_bytes());
        let key = i32::from_be_bytes([a, b, c, d]) & i32::MAX;
        let shared = format!("pg_advisory_xact_lock_shared({key}, 1)");
        let (locks, idle) = match kind {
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
             SET LOCAL idle_in_transaction_session_timeout = '{idle}'; \
             SET LOCAL lock_timeout = '3s'; SELECT {locks}; SET LOCAL lock_timeout TO DEFAULT"
        );
        // The server ends each try, since a long wait could not be told from a server that is gone.
        let deadline = Instant::now() + LOCK_PATIENCE;
        let is_busy = |error: &tokio_postgres::Error| {
            error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) && Instant::now() < deadline
        };
        let try_lock = async || match session.client().batch_execute(&begin).await {
            Err(error) if is_busy(&error) => {
                (session.client().batch_execute("ROLLBACK").await).map(|()| false)
            }
            outcome => outcome.map(|()| true),
        };
        while !session.run(try_lock())? {}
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
    pool: Arc<Pool>,
    /// Present until it is dropped.
    client: Option<Client>,
    ca: String,
    /// False once a statement has failed or timed out, after which the connection is not reused.
    is_clean: Cell<bool>,
    is_open: Cell<bool>,
}

impl Transaction<'_> {
    fn client(&self) -> &Client {
        self.client.as_ref().expect("only `drop` takes it")
    }

    fn run<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        let answer = self.store.handle.block_on(within(PATIENCE, async {
            tokio::select! {
                biased;
                answer = work => Ok(answer),
                () = self.pool.silence() => Err(io::Error::other("no answer on another connection")),
            }
        }));
        let (error, is_silent) = match answer {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(cause)) => (failure(&cause), false),
            Err(cause) => (failure(&cause), true),
        };
        self.is_clean.set(false);
        self.store.replace(&self.pool);
        if is_silent {
            self.pool.declare_silent();
        }
        Err(error)
    }

    /// The CA's id is `$1`, and `rest` follow it.
    fn query(&self, sql: &str, rest: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        let parameters = [&[&self.ca as &(dyn ToSql + Sync)], rest].concat();
        self.run(async {
            let statement = self.client().prepare_cached(sql).await?;
            self.client().query(&statement, &parameters).await
        })
    }

    fn end(&self, how: &str) -> Result<(), Error> {
        match self.is_open.replace(false) && self.is_clean.get() {
            true => self.run(self.client().batch_execute(how)),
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
            .map(|row| row.try_get(1).map_err(|cause| failure(&cause)));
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
        let by_row = (changes.iter()).map(|change| {
            (
                (change.folder, change.name.as_str()),
                change.contents.as_deref(),
            )
        });
        let by_row: BTreeMap<_, _> = by_row.collect();
        let (folders, names): (Vec<_>, Vec<_>) = by_row.keys().copied().unzip();
        let contents: Vec<_> = by_row.into_values().collect();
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
            drop(Client::take(client));
        }
    }
}

/// Looks first, so that a role that may not create tables can use one that exists.
async fn create_table(client: &Client) -> Result<(), tokio_postgres::Error> {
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

fn failure(cause: &dyn std::error::Error) -> Error {
    let cause = weftls_pki::escape(&describe(cause).replace('\n', " "));
    Error::new(
        ErrorKind::Io(io::ErrorKind::Other),
        format!("PostgreSQL: {cause}"),
    )
}

/// For a connection or a statement, and so about how long a failover goes unnoticed.
const PATIENCE: Duration = Duration::from_secs(10);
const LOCK_PATIENCE: Duration = Duration::from_secs(150);
