//! The SQL store. It keeps records and knows no rules: what a call may do is decided by its users, inside a
//! [`Transaction`].

mod accounts;
mod approvals;
mod audit;
mod conversations;
mod database;
mod feed;
mod grants;
mod pins;
mod records;
mod registry;
mod schema;
mod seal;
mod tickets;
mod time;
mod transfer;
mod undeclared;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use sqlx::{Any, AnyConnection, AnyPool, query, query_scalar};

pub use self::accounts::Account;
pub use self::approvals::{Approval, ApprovalKind, ApprovalState, Scope};
pub use self::audit::{AuditEntry, AuditFilter, Decision, Details, Event};
use self::conversations::MAX_TAINTED;
pub use self::conversations::{CARRIED, ConversationFilter, ConversationState, Taint};
pub use self::database::Location;
use self::database::Pools;
pub use self::feed::Topic;
pub use self::grants::Grant;
use self::seal::Seal;
pub use self::undeclared::ServerRecords;

/// The setting that is sealed only to tell whether the key is the right one.
const KEY_CHECK: &str = "key-check";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed")]
    Database(#[from] sqlx::Error),
    #[error("the database has a schema that this version cannot use")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("a newer release of mcplane has written the database (schema {0}): run that release, or restore a backup")]
    Newer(i64),
    #[error("migration {0} is not the one that made this database: a released migration must not be edited")]
    Edited(i64),
    #[error("the subject has {MAX_TAINTED} tainted conversations, which is the limit")]
    TooManyConversations,
    #[error("the database was written with another key: restore the master.key that belongs to it")]
    WrongKey,
    #[error("the file is damaged, or is no SQLite database: restore it from a backup")]
    Damaged,
    #[error("the database URL must have the form postgres://user:password@host/database")]
    BadUrl,
    #[error("more than its user and password has changed, which takes a restart")]
    Moved,
    #[error("the PostgreSQL database already holds an instance's data")]
    NotEmpty,
    #[error("a stored record cannot be read")]
    Corrupt(#[from] serde_json::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    writer: AnyPool,
    appender: AnyPool,
    reader: AnyPool,
    /// Whether other processes may be using the database.
    pub is_shared: bool,
    seal: Seal,
    epoch: AtomicU64,
}

/// Changes are durable once [`commit`](Self::commit) returns, and undone if it is dropped first.
pub struct Transaction<'a> {
    store: &'a Store,
    inner: sqlx::Transaction<'static, Any>,
    revokes: bool,
}

/// An open [`Transaction`], in a form that can be kept and passed between tasks.
pub struct Parked {
    inner: sqlx::Transaction<'static, Any>,
    revokes: bool,
}

impl Store {
    /// Brings the schema up to date. A wrong key is refused before that, so it changes nothing.
    pub async fn open(location: Location<'_>, key: &[u8; 32]) -> Result<Self> {
        let Pools { writer, appender, reader } = database::connect(location).await?;
        let (seal, is_shared) = (Seal::new(key), matches!(location, Location::Url(_)));
        let verify = |check: Option<String>| check.map_or(Ok(()), |sealed| seal.open::<()>(KEY_CHECK, &sealed));
        verify(key_check(&writer, location).await?)?;
        schema::migrate(&writer, location).await?;
        let insert = query("INSERT INTO settings VALUES ($1, $2) ON CONFLICT DO NOTHING").bind(KEY_CHECK);
        insert.bind(seal.close(KEY_CHECK, &())?).execute(&writer).await?;
        // Another gateway may have come first.
        verify(key_check(&writer, location).await?)?;
        Ok(Self { writer, appender, reader, is_shared, seal, epoch: AtomicU64::new(0) })
    }

    /// Whether the database has been opened with some key, and so opens with no new one.
    pub async fn has_key(location: Location<'_>) -> Result<bool> {
        Ok(key_check(&database::connect(location).await?.writer, location).await?.is_some())
    }

    pub async fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction { store: self, inner: self.writer.begin_with(self.opening()).await?, revokes: false })
    }

    /// A transaction that runs alone among those for this subject, on every replica.
    pub async fn begin_for(&self, subject: &str) -> Result<Transaction<'_>> {
        let mut transaction = self.begin().await?;
        if self.is_shared {
            let lock = query("SELECT 1 FROM pg_advisory_xact_lock(hashtextextended($1, 0))");
            lock.bind(subject).execute(transaction.connection()).await?;
        }
        Ok(transaction)
    }

    pub fn resume(&self, Parked { inner, revokes }: Parked) -> Transaction<'_> {
        Transaction { store: self, inner, revokes }
    }

    /// On SQLite every transaction runs alone.
    fn opening(&self) -> &'static str {
        if self.is_shared { "BEGIN" } else { "BEGIN IMMEDIATE" }
    }

    pub fn advance_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    /// Changes whenever a grant or a taint is removed. What a transaction reads of them after reading this
    /// holds while this stays the same.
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
        self.inner.commit().await?;
        if self.revokes {
            self.store.advance_epoch();
        }
        Ok(())
    }

    pub fn park(self) -> Parked {
        Parked { inner: self.inner, revokes: self.revokes }
    }

    /// The epoch advances now too, since the commit can go through after whoever waited for it has gone.
    async fn note_revocation(&mut self) -> Result<()> {
        self.revokes = true;
        self.store.advance_epoch();
        self.announce(Topic::Revocations).await.map(drop)
    }

    fn connection(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }
}

async fn key_check(pool: &AnyPool, location: Location<'_>) -> Result<Option<String>> {
    let table = match location {
        Location::File(_) => "SELECT 1 FROM sqlite_schema WHERE name = 'settings'",
        Location::Url(_) => "SELECT 1 WHERE to_regclass('settings') IS NOT NULL",
    };
    if query(table).fetch_optional(pool).await?.is_none() {
        return Ok(None);
    }
    Ok(query_scalar("SELECT value FROM settings WHERE name = $1").bind(KEY_CHECK).fetch_optional(pool).await?)
}

/// The values of an `INSERT` of several rows. PostgreSQL needs them numbered, and SQLite is slow to bind many that are.
fn placeholders(rows: usize, columns: usize, numbered: bool) -> String {
    let one = |number| if numbered { format!("${number}") } else { "?".into() };
    let row = |row| (1..=columns).map(|column| one(row * columns + column)).collect::<Vec<_>>().join(",");
    format!("({})", (0..rows).map(row).collect::<Vec<_>>().join("),("))
}
