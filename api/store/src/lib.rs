//! The SQL store. It keeps records and knows no rules: what a call may do is decided by its users, inside a
//! [`Transaction`].

mod approvals;
mod audit;
mod conversations;
mod grants;
mod records;
mod seal;
mod time;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Any, AnyConnection, AnyPool, ConnectOptions, Executor, SqlStr};

pub use self::approvals::{Approval, ApprovalKind, ApprovalState, Scope};
pub use self::audit::{AuditEntry, AuditFilter, Decision, Details, Event};
pub use self::conversations::{CARRIED, Taint};
pub use self::grants::Grant;
use self::seal::Seal;

/// How long to wait for a connection, or for another writer.
const PATIENCE: Duration = Duration::from_secs(5);
const READERS: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed")]
    Database(#[from] sqlx::Error),
    #[error("the database has a schema that this version cannot use")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("the database was written with another key: restore the master.key that belongs to it")]
    WrongKey,
    #[error("a stored record cannot be read")]
    Corrupt(#[from] serde_json::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    /// One connection, so that decisions are made one at a time.
    writer: AnyPool,
    /// For the audit trail, which can lose its last moments to a power cut and so need not wait for the disk.
    appender: AnyPool,
    reader: AnyPool,
    seal: Seal,
    epoch: AtomicU64,
}

/// Changes are durable once [`commit`](Self::commit) returns, and undone if it is dropped first.
pub struct Transaction<'a> {
    store: &'a Store,
    inner: sqlx::Transaction<'static, Any>,
}

impl Store {
    /// Opens or creates a SQLite database.
    pub async fn open(path: &Path, key: &[u8; 32]) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let url = SqliteConnectOptions::new().filename(path).create_if_missing(true).to_url_lossy();
        let options = AnyConnectOptions::from_url(&url)?.disable_statement_logging();
        let pool = |size, setup: &'static str| {
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(PATIENCE)
                .test_before_acquire(false)
                .after_connect(move |connection, _| Box::pin(async move { connection.execute(setup).await.map(drop) }))
                .connect_lazy_with(options.clone())
        };
        let store = Self {
            writer: pool(1, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"),
            appender: pool(1, "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512"),
            reader: pool(READERS, "PRAGMA query_only = ON; PRAGMA cache_size = -512"),
            seal: Seal::new(key),
            epoch: AtomicU64::new(0),
        };
        migrator().run(&store.writer).await?;
        store.check_key().await?;
        Ok(store)
    }

    /// Refuses a wrong key at once, before anything is written with it.
    async fn check_key(&self) -> Result<()> {
        const NAME: &str = "key-check";
        match self.setting(NAME).await? {
            Some(sealed) => self.seal.open::<()>(NAME, &sealed),
            None => self.set(NAME, &self.seal.close(NAME, &())?).await,
        }
    }

    pub async fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction { store: self, inner: self.writer.begin_with("BEGIN IMMEDIATE").await? })
    }

    /// Changes whenever a grant or a taint is removed. What a transaction read of them holds while it stays the same.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub async fn close(&self) {
        for pool in [&self.reader, &self.appender, &self.writer] {
            pool.close().await;
        }
    }
}

impl Transaction<'_> {
    pub async fn commit(self) -> Result<()> {
        Ok(self.inner.commit().await?)
    }

    /// Called before the commit: no other transaction can run until then, and this one may be dropped during it.
    fn advance_epoch(&self) {
        self.store.epoch.fetch_add(1, SeqCst);
    }

    fn connection(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }
}

fn migrator() -> Migrator {
    let initial = SqlStr::from_static(include_str!("../migrations/0001_initial.sql"));
    Migrator::with_migrations(vec![Migration::new(1, "initial".into(), MigrationType::Simple, initial, false)])
}
