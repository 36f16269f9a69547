//! Connecting to SQLite or PostgreSQL. Every other module has one SQL text for both.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::MigrateError;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, ConnectOptions, Connection, Executor};

use crate::{Error, Result, Store};

/// How long to wait for a connection, or for another writer.
const PATIENCE: Duration = Duration::from_secs(5);
/// A replica that stalls while it holds a lock must not stall the others.
const POSTGRES_LIMITS: &str = "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '5s'; \
    SET statement_timeout = '60s'; SET default_transaction_isolation = 'read committed'";
/// SQLSTATEs: a failed connection, too many connections, a lock that is held, a start or a shutdown.
const PASSING_STATES: [&str; 4] = ["08", "53300", "55P03", "57"];
/// `SQLITE_CORRUPT` and `SQLITE_NOTADB`.
const DAMAGE_CODES: [&str; 2] = ["11", "26"];

#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// A SQLite file, for one process.
    File(&'a Path),
    /// A PostgreSQL URL, for any number.
    Url(&'a str),
}

pub struct Pools {
    pub writer: AnyPool,
    /// For the audit trail. On SQLite it can lose its last moments to a power cut, and so need not wait for the disk.
    pub appender: AnyPool,
    pub reader: AnyPool,
}

/// SQLite goes on writing to a file that has been deleted or replaced, and all that it then stores is lost.
struct Original {
    path: PathBuf,
    inode: u64,
}

impl Original {
    fn open(path: &Path) -> sqlx::Result<Self> {
        // Closing a descriptor drops the process's locks on the file, so one that exists is not opened here.
        if !path.exists() {
            std::fs::File::create_new(path)?;
        }
        Ok(Self { path: path.into(), inode: path.metadata()?.ino() })
    }

    fn check(&self) -> sqlx::Result<()> {
        let is_there = self.path.metadata().is_ok_and(|file| file.ino() == self.inode);
        let lost = || format!("{} has been removed or replaced: put it back, or restart", self.path.display());
        is_there.then_some(()).ok_or_else(|| std::io::Error::other(lost()).into())
    }
}

pub async fn connect(location: Location<'_>) -> Result<Pools> {
    sqlx::any::install_default_drivers();
    let mut original = None;
    let (options, pools) = match location {
        Location::File(path) => {
            original = Some(Arc::new(Original::open(path)?));
            let url = SqliteConnectOptions::new().filename(path).to_url_lossy();
            let writer = (1, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
            let appender = (1, "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512");
            (
                AnyConnectOptions::from_url(&url)?,
                [writer, appender, (2, "PRAGMA query_only = ON; PRAGMA cache_size = -512")],
            )
        }
        Location::Url(url) => (postgres(url)?, [8, 1, 3].map(|size| (size, POSTGRES_LIMITS))),
    };
    let options = options.disable_statement_logging();
    // A pool would try until its time is up, and then not say what failed.
    match location {
        Location::File(_) => try_file(&options).await?,
        Location::Url(_) => {
            tokio::time::timeout(PATIENCE, options.connect()).await.map_err(|_| sqlx::Error::PoolTimedOut)??;
        }
    }
    let [writer, appender, reader] = pools.map(|(size, setup)| {
        let original = original.clone();
        let check = move || original.as_deref().map_or(Ok(()), Original::check);
        let check_again = check.clone();
        AnyPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(PATIENCE)
            .test_before_acquire(matches!(location, Location::Url(_)))
            .after_connect(move |connection, _| {
                let checked = check();
                Box::pin(async move {
                    checked?;
                    connection.execute(setup).await.map(drop)
                })
            })
            .before_acquire(move |_, _| Box::pin(std::future::ready(check_again().map(|()| true))))
            .connect_lazy_with(options.clone())
    });
    Ok(Pools { writer, appender, reader })
}

async fn try_file(options: &AnyConnectOptions) -> Result<()> {
    let mut connection = options.connect().await?;
    let read = connection.execute("SELECT COUNT(*) FROM sqlite_schema").await;
    connection.close().await?;
    match read {
        Err(sqlx::Error::Database(error)) if error.code().is_some_and(|code| DAMAGE_CODES.contains(&&*code)) => {
            Err(Error::Damaged)
        }
        read => Ok(read.map(drop)?),
    }
}

fn postgres(url: &str) -> Result<AnyConnectOptions> {
    let options = AnyConnectOptions::from_str(url).ok();
    options.filter(|options| matches!(options.database_url.scheme(), "postgres" | "postgresql")).ok_or(Error::BadUrl)
}

/// All of a URL but its user and its password.
fn destination(options: &AnyConnectOptions) -> impl PartialEq {
    let url = &options.database_url;
    let settings = url.query_pairs().filter(|(name, _)| name != "user" && name != "password");
    (url.host_str(), url.port(), url.path(), Vec::from_iter(settings))
}

impl Store {
    /// Has new connections sign in as this URL says. Those that are open stay, so it must name the same database.
    pub fn change_login(&self, url: &str) -> Result<()> {
        let (options, present) = (postgres(url)?.disable_statement_logging(), self.writer.connect_options());
        if destination(&options) != destination(&present) {
            return Err(Error::Moved);
        }
        for pool in [&self.reader, &self.appender, &self.writer] {
            pool.set_connect_options(options.clone());
        }
        Ok(())
    }
}

impl Error {
    /// Whether PostgreSQL is out of reach, starting or busy, as opposed to refusing what it was asked.
    pub fn is_passing(&self) -> bool {
        let (Self::Database(error) | Self::Migration(MigrateError::Execute(error))) = self else { return false };
        match error {
            // rustls reports a certificate that it refuses as invalid data.
            sqlx::Error::Io(error) => error.kind() != ErrorKind::InvalidData,
            sqlx::Error::PoolTimedOut => true,
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| PASSING_STATES.iter().any(|state| code.starts_with(state)))
            }
            _ => false,
        }
    }
}
