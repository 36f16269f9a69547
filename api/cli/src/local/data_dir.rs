//! The data directory. Whoever can read it controls the instance.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;
use mcplane_gateway::signer;
use mcplane_plan::keys::{self, Keys, MIN_SECRET_CHARS};
use mcplane_store::{Location, Store};
use secrecy::{ExposeSecret, SecretString};
use tempfile::TempPath;

use super::modes;
use crate::files;

/// Holds the URL of the instance. The instance keeps the file locked for as long as it listens there.
const URL_FILE: &str = "url";
pub const LOCK_FILE: &str = "lock";
/// It tells [which process](super::running) the instance is.
pub const PROCESS_FILE: &str = "process";
/// `connect` locks it while it starts the instance, and writes there the id of the process that it has started.
pub const STARTING_FILE: &str = "starting";
pub const LOG_FILE: &str = "serve.log";
pub const LAST_START_FILE: &str = "last-start.json";
/// The tokens and logins of `connect`.
pub const CLIENTS_DIR: &str = "clients";
/// What `mcplane hook` knows of each client's chats.
pub const CHATS_DIR: &str = "hooks";
/// The tokens of `mcplane login`.
pub const LOGINS_DIR: &str = "logins";
/// The record and the backups of `mcplane init`.
pub const INIT_DIR: &str = "init";
/// The working directory of an instance that `connect` starts. mcplane puts nothing in it.
pub const WORKING_DIR: &str = "workdir";
/// The copy of mcplane that clients run, if it came from `uvx` or `npx`.
pub const PROGRAM_DIR: &str = "bin";
const DATABASE: &str = "mcplane.db";
/// Marks that a database has existed. A new one in its place would have lost all taint and the claim.
const INITIALIZED_FILE: &str = "initialized";
/// All that mcplane keeps here, besides SQLite's files.
const OTHER_ENTRIES: [&str; 17] = [
    keys::KEY,
    keys::PREVIOUS_KEY,
    keys::ADMIN_TOKEN,
    keys::AGENT_TOKEN,
    URL_FILE,
    LOCK_FILE,
    PROCESS_FILE,
    STARTING_FILE,
    INITIALIZED_FILE,
    LAST_START_FILE,
    mcplane_operator::SEARCH_PATH_FILE,
    LOG_FILE,
    CLIENTS_DIR,
    CHATS_DIR,
    LOGINS_DIR,
    INIT_DIR,
    WORKING_DIR,
];
const POSTGRES_FAILED: &str = "cannot open the PostgreSQL database";
const DATABASE_RETRY: Duration = Duration::from_secs(2);

pub struct DataDir {
    pub path: PathBuf,
    database_url: Option<SecretString>,
    /// Two processes on one SQLite file would each miss what the other revokes.
    _lock: File,
}

/// Removes the URL file when it is dropped.
pub struct Announcement {
    _path: TempPath,
    _lock: File,
}

pub fn locate(given: Option<PathBuf>) -> Result<PathBuf> {
    if let Some(path) = given {
        return Ok(std::path::absolute(path)?);
    }
    let home = etcetera::choose_base_strategy().context("there is no home directory; give --data-dir")?;
    Ok(home.data_dir().join("mcplane"))
}

/// The URL of the instance that is running there. One that a killed instance left behind does not count.
pub fn announced(directory: &Path) -> Result<Option<String>> {
    let path = directory.join(URL_FILE);
    let read = File::open(&path).and_then(|file| match file.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => std::io::read_to_string(file).map(Some),
        Err(TryLockError::Error(error)) => Err(error),
    });
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn touch(path: &Path) -> Result<File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

fn store_key(key: &SecretString) -> [u8; 32] {
    signer::derive(key, "store")
}

impl DataDir {
    pub fn open(given: Option<PathBuf>, database_url: Option<String>) -> Result<Self> {
        let path = locate(given)?;
        files::create_private_directory(&path)?;
        let lock = touch(&path.join(LOCK_FILE))?;
        match lock.try_lock() {
            Ok(()) => {
                modes::tighten(&path, |name| OTHER_ENTRIES.contains(&name) || name.starts_with(DATABASE));
                Ok(Self { path, database_url: database_url.filter(|url| !url.is_empty()).map(Into::into), _lock: lock })
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another mcplane is using {}; stop it, or give another --data-dir", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn uses_postgres(&self) -> bool {
        self.database_url.is_some()
    }

    /// A database that is sealed with the `previous` key is first sealed again with `key`.
    pub async fn await_store(&self, key: &SecretString, previous: Option<SecretString>) -> Result<Store> {
        let key = store_key(key);
        let previous = previous.as_ref().map(store_key);
        ensure!(previous != Some(key), "{} must be a new key, and not the same as {}", keys::KEY, keys::PREVIOUS_KEY);
        let store = self.retry_transient(|| self.open_store(&key, previous.as_ref())).await?;
        if previous.is_some() {
            tracing::warn!("the database is sealed with {}, so remove {}", keys::KEY, keys::PREVIOUS_KEY);
        }
        Ok(store)
    }

    /// Retries while PostgreSQL is unavailable, with no time limit.
    async fn retry_transient<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let is_transient = |error: &anyhow::Error| error.downcast_ref().is_some_and(mcplane_store::Error::is_transient);
        loop {
            match attempt().await {
                Err(error) if self.uses_postgres() && is_transient(&error) => {
                    tracing::warn!("waiting for the database: {error:#}");
                    tokio::time::sleep(DATABASE_RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn open_store(&self, key: &[u8; 32], previous: Option<&[u8; 32]>) -> Result<Store> {
        let Some(url) = &self.database_url else { return self.open_file(key, previous).await };
        Store::open_rotating(Location::Url(url.expose_secret()), key, previous).await.context(POSTGRES_FAILED)
    }

    async fn open_file(&self, key: &[u8; 32], previous: Option<&[u8; 32]>) -> Result<Store> {
        let path = self.path.join(DATABASE);
        let marker = self.path.join(INITIALIZED_FILE);
        ensure!(
            self.has_data() || !marker.exists(),
            "{} is missing or empty: restore it, or delete {} to start with nothing",
            path.display(),
            marker.display()
        );
        // SQLite gives its other files the mode of this one.
        touch(&path)?;
        let store = Store::open_rotating(Location::File(&path), key, previous).await;
        let store = store.with_context(|| format!("cannot open {}", path.display()))?;
        touch(&marker)?;
        Ok(store)
    }

    fn has_data(&self) -> bool {
        fs::metadata(self.path.join(DATABASE)).is_ok_and(|database| database.len() > 0)
    }

    /// Whether no gateway has opened the database yet.
    pub async fn is_database_new(&self) -> Result<bool> {
        let Some(url) = &self.database_url else { return Ok(!self.has_data()) };
        let has_key = async || Store::has_key(Location::Url(url.expose_secret())).await.context(POSTGRES_FAILED);
        Ok(!self.retry_transient(has_key).await?)
    }

    /// Copies the SQLite database into PostgreSQL, and leaves it as it is. Returns the number of records.
    pub async fn copy_to_postgres(&self, key: &SecretString) -> Result<u64> {
        ensure!(self.has_data(), "{} holds no database", self.path.display());
        let url = self.database_url.as_ref().context("the database URL is empty")?;
        let key = store_key(key);
        // Opening a database migrates it, so a copy is opened. Its last changes may still be in the log.
        let copy = tempfile::tempdir_in(&self.path)?;
        for name in [DATABASE.to_owned(), format!("{DATABASE}-wal")] {
            if self.path.join(&name).exists() {
                fs::copy(self.path.join(&name), copy.path().join(&name))
                    .with_context(|| format!("cannot copy {name}"))?;
            }
        }
        let source = Store::open(Location::File(&copy.path().join(DATABASE)), &key).await;
        let source = source.with_context(|| format!("cannot open {}", self.path.join(DATABASE).display()))?;
        source.copy_to(url.expose_secret(), &key).await.context("cannot copy to the PostgreSQL database")
    }

    /// Reads the key, or makes one if nothing has been stored yet.
    pub async fn key(&self) -> Result<SecretString> {
        let path = self.path.join(keys::KEY);
        ensure!(
            path.exists() || (!self.has_data() && self.is_database_new().await?),
            "{} is missing, and the database cannot be read without it",
            path.display()
        );
        self.secret(keys::KEY, keys::new_key)
    }

    pub fn previous_key(&self) -> Result<Option<SecretString>> {
        self.path.join(keys::PREVIOUS_KEY).exists().then(|| self.read_secret(keys::PREVIOUS_KEY)).transpose()
    }

    /// Reads the first tokens, and replaces one whose file has been deleted.
    pub fn keys(&self, key: SecretString) -> Result<Keys> {
        let admin_token = self.secret(keys::ADMIN_TOKEN, keys::new_token)?;
        Ok(Keys { admin_token, agent_token: self.secret(keys::AGENT_TOKEN, keys::new_token)?, key })
    }

    fn secret(&self, name: &str, make: fn() -> String) -> Result<SecretString> {
        let path = self.path.join(name);
        if !fs::exists(&path).with_context(|| format!("cannot read {}", path.display()))? {
            self.write(name, &make())?;
        }
        self.read_secret(name)
    }

    fn read_secret(&self, name: &str) -> Result<SecretString> {
        let path = self.path.join(name);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            secret.len() >= MIN_SECRET_CHARS && secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "{} must hold one word of at least {MIN_SECRET_CHARS} characters",
            path.display()
        );
        Ok(secret.into())
    }

    /// Writes atomically, with mode 0600. The file is locked until the result is dropped.
    pub fn write(&self, name: &str, line: &str) -> Result<File> {
        let path = self.path.join(name);
        let written = files::replace(&path, &format!("{line}\n"), |file| Ok(file.lock()?));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn announce(&self, url: &str) -> Result<Announcement> {
        Ok(Announcement {
            _lock: self.write(URL_FILE, url)?,
            _path: TempPath::try_from_path(self.path.join(URL_FILE))?,
        })
    }
}
