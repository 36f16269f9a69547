//! What `init` has done, kept in the data directory for the next run and for `--undo`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcplane_crds::digest;
use serde::{Deserialize, Serialize};

use super::survey::Found;
use crate::apps::App;
use crate::edit::Edit;
use crate::files;
use crate::local::data_dir;

const RECORD_FILE: &str = "record.json";
const BACKUPS_DIR: &str = "backups";

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(skip)]
    directory: PathBuf,
    /// The servers that `init` has declared, by name.
    pub servers: BTreeMap<String, DeclaredServer>,
    /// By the name on the command line.
    pub clients: BTreeMap<String, ClientRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeclaredServer {
    /// Equal for two entries that mean the same server, with the same secrets.
    pub fingerprint: String,
    /// The digest of what it ran then. It is no longer `init`'s once it runs something else.
    pub program: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ClientRecord {
    pub servers: BTreeSet<String>,
    #[serde(default)]
    pub entries: Vec<MovedEntry>,
    /// The ids of its tokens.
    pub tokens: Vec<String>,
    /// Oldest first.
    pub changes: Vec<FileChange>,
}

/// An entry that the client had, and the server that it became.
#[derive(Clone, Serialize, Deserialize)]
pub struct MovedEntry {
    pub name: String,
    pub project: Option<PathBuf>,
    pub server: String,
    /// The server's own names for its tools.
    pub tools: Vec<String>,
    /// The patterns of the tools that mcplane asks about in the client's place.
    pub reviewed: Vec<String>,
}

impl MovedEntry {
    /// Whether the client has been given an entry of this name again.
    pub fn is_replaced_by(&self, found: &Found) -> bool {
        self.name == found.name() && self.project == found.project
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileChange {
    pub path: PathBuf,
    /// `None` if there was no such file.
    pub backup: Option<PathBuf>,
    /// The digest of the text that was written.
    pub written: String,
    /// Empty if the whole file is mcplane's.
    pub edits: Vec<Edit>,
    /// The folders that were made for the file, innermost first.
    #[serde(default)]
    pub new_folders: Vec<PathBuf>,
}

impl Record {
    pub fn read(data: &Path) -> Result<Self> {
        let directory = data.join(data_dir::INIT_DIR);
        let path = directory.join(RECORD_FILE);
        let record = match files::read_if_exists(&path)? {
            Some(bytes) => serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))?,
            None => Self::default(),
        };
        Ok(Self { directory, ..record })
    }

    /// Keeps other runs out until the result is dropped.
    pub fn lock(data: &Path) -> Result<File> {
        let directory = data.join(data_dir::INIT_DIR);
        files::create_private_directory(&directory)?;
        let lock = data_dir::touch(&directory.join(data_dir::LOCK_FILE))?;
        ensure!(lock.try_lock().is_ok(), "another `mcplane init` is running");
        Ok(lock)
    }

    pub fn save(&self) -> Result<()> {
        files::write_secret(&self.directory.join(RECORD_FILE), &serde_json::to_string_pretty(self)?)
    }

    pub fn has(&self, app: App) -> bool {
        self.clients.contains_key(app.name())
    }

    pub fn client(&mut self, app: App) -> &mut ClientRecord {
        self.clients.entry(app.name().into()).or_default()
    }

    pub fn entries(&self, app: App) -> &[MovedEntry] {
        self.clients.get(app.name()).map_or(&[], |client| &client.entries)
    }

    /// The server that an earlier entry of this name became.
    pub fn earlier_server(&self, app: App, found: &Found) -> Option<&str> {
        self.entries(app).iter().find(|entry| entry.is_replaced_by(found)).map(|entry| entry.server.as_str())
    }

    pub fn backups(&self) -> PathBuf {
        self.directory.join(BACKUPS_DIR)
    }

    /// Keeps a copy of a file's text. No copy is ever replaced by another text, or deleted.
    pub fn back_up(&self, app: App, path: &Path, text: &str) -> Result<PathBuf> {
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let folder = self.backups().join(format!("{}-{time}-{}", app.name(), &digest(&text)[..8]));
        files::create_private_directory(&folder)?;
        let copy = folder.join(path.file_name().context("a file has no name")?);
        files::replace(&copy, text, |_| Ok(())).with_context(|| format!("cannot write {}", copy.display()))?;
        Ok(copy)
    }
}
