//! What the hook keeps in the data directory. These are files, so they outlast a restart of the gateway.

use std::fs::{self, DirEntry, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use mcplane_crds::digest;
use serde::{Deserialize, Serialize};

use super::process::Process;
use crate::apps::App;
use crate::files;
use crate::local::data_dir;

const CHATS: &str = "chats";
const PROCESSES: &str = "processes";
const SCHEDULED_HOSTS: &str = "scheduled-hosts";
const KEPT_FOR: Duration = Duration::from_hours(24 * 365);

/// Where a chat or a subagent last ran.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct ChatRecord {
    pub conversation: String,
    pub folder: PathBuf,
}

/// One client's records.
pub struct Records(PathBuf);

impl Records {
    pub fn of(app: App, data_directory: &Path) -> Self {
        Self(data_directory.join(data_dir::CHATS_DIR).join(app.name()))
    }

    /// The conversation of the chat that a process has open.
    pub fn current(&self, process: &Process) -> Option<String> {
        let text = fs::read_to_string(self.0.join(PROCESSES).join(process.key())).ok()?;
        Some(text.trim().into())
    }

    pub fn set_current(&self, process: &Process, conversation: &str) -> Result<()> {
        files::write_secret(&self.0.join(PROCESSES).join(process.key()), conversation)
    }

    pub fn chat(&self, id: &str) -> Option<ChatRecord> {
        read_chat(&self.hashed(CHATS, id))
    }

    pub fn set_chat(&self, id: &str, record: &ChatRecord) -> Result<()> {
        let path = self.hashed(CHATS, id);
        if read_chat(&path).as_ref() == Some(record) {
            return Ok(File::open(path)?.set_modified(SystemTime::now())?);
        }
        files::write_secret(&path, &serde_json::to_string(record)?)
    }

    /// The most recently used comes first.
    pub fn all_chats(&self) -> Vec<ChatRecord> {
        let mut entries = Vec::from_iter(self.entries(CHATS));
        entries.sort_by_cached_key(age);
        entries.iter().filter_map(|entry| read_chat(&entry.path())).collect()
    }

    /// Whether the model has put this host in a prompt for later. Such a prompt arrives as if it had been typed.
    pub fn is_scheduled(&self, host: &str) -> bool {
        self.hashed(SCHEDULED_HOSTS, host).exists()
    }

    pub fn add_scheduled(&self, host: &str) -> Result<()> {
        files::write_secret(&self.hashed(SCHEDULED_HOSTS, host), host)
    }

    /// What cannot be removed now is tried again the next time.
    pub fn prune(&self) {
        let is_old = |entry: &DirEntry| age(entry) > KEPT_FOR;
        // A name that begins with a dot is a file that another hook is writing.
        let has_ended = |entry: &DirEntry| {
            entry.file_name().to_str().is_some_and(|key| !key.starts_with('.') && !Process::is_running(key))
        };
        let old = self.entries(CHATS).chain(self.entries(SCHEDULED_HOSTS)).filter(is_old);
        for entry in old.chain(self.entries(PROCESSES).filter(has_ended)) {
            let _ = fs::remove_file(entry.path());
        }
    }

    fn hashed(&self, folder: &str, key: &str) -> PathBuf {
        self.0.join(folder).join(&digest(&key)[..32])
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = DirEntry> {
        fs::read_dir(self.0.join(folder)).into_iter().flatten().flatten()
    }
}

fn read_chat(path: &Path) -> Option<ChatRecord> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn age(entry: &DirEntry) -> Duration {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
