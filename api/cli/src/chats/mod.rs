//! Which conversation a client's chat has. `mcplane hook` and `mcplane connect` both go by this.

mod process;
mod records;

use std::path::Path;

use anyhow::Result;
use mcplane_crds::digest;
use mcplane_gateway::signer::random_id;

use self::process::Process;
pub use self::records::{ChatRecord, Records};
use crate::apps::App;

const MAX_PLAIN_ID_BYTES: usize = 64;

/// How a client's calls are matched with its chats.
#[derive(Clone, Copy, PartialEq)]
pub enum Matching {
    /// A process has one chat open at a time, and the hook says which.
    OpenChat,
    /// Each call names its chat.
    NamedInCall,
    /// Several chats use one connection at once, so those of a process share a conversation.
    WholeProcess,
}

/// The chats of the client that started this command.
pub struct Chats {
    app: App,
    process: Option<Process>,
    /// It is the same in each command that the process starts, so a server's restart sheds no mark.
    of_process: String,
    pub records: Records,
}

impl Chats {
    pub fn of_client(app: App, data_directory: &Path) -> Self {
        let process = Process::of_client();
        let of_process = format!("{}-{}", app.name(), process.as_ref().map_or_else(random_id, Process::key));
        Self { app, process, of_process, records: Records::of(app, data_directory) }
    }

    pub fn matching(&self) -> Matching {
        match self.app {
            App::ClaudeCode | App::Gemini => Matching::OpenChat,
            App::Codex => Matching::NamedInCall,
            App::ClaudeDesktop | App::Cursor | App::Opencode | App::Vscode => Matching::WholeProcess,
        }
    }

    /// The conversation of a call that names no chat.
    pub fn current(&self) -> String {
        let open = self.process.as_ref().and_then(|process| self.records.current(process));
        open.unwrap_or_else(|| self.of_process.clone())
    }

    pub fn open(&self, conversation: &str) -> Result<()> {
        self.process.as_ref().map_or(Ok(()), |process| self.records.set_current(process, conversation))
    }

    /// The conversation of the chat that the client knows by this id.
    pub fn named(&self, chat: &str) -> String {
        let is_plain = chat.len() <= MAX_PLAIN_ID_BYTES && chat.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
        format!("{}-{}", self.app.name(), if is_plain { chat.into() } else { digest(&chat) })
    }
}
