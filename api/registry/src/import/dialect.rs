//! How the clients' files differ, and what a client does where its file says nothing.

use std::path::Path;
use std::time::Duration;

use mcplane_crds::server::Timeouts;
use serde_json::Value;

use super::entry::{Entry, MILLISECOND, SECOND, duration};
use super::{ImportContext, codex, gemini, opencode};

/// Claude Code's limit for a call that reports progress. It also stands for clients that have none.
const LONGEST_CALL: Duration = Duration::from_hours(28);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// That of Claude Code, Cursor and VS Code.
    Common,
    ClaudeDesktop,
    Codex,
    Gemini,
    Opencode,
}

impl Dialect {
    pub fn of(path: &Path, file: &Value) -> Self {
        let has_entry = |section: &str, test: &dyn Fn(&Value) -> bool| {
            file[section].as_object().is_some_and(|entries| entries.values().any(test))
        };
        let is_geminis = |entry: &Value| {
            ["httpUrl", "includeTools", "excludeTools", "trust"].iter().any(|field| entry.get(field).is_some())
        };
        if file["mcp_servers"].is_object() {
            Self::Codex
        } else if has_entry("mcp", &|entry| entry["type"] == "local" || entry["type"] == "remote") {
            Self::Opencode
        } else if path.ends_with(".gemini/settings.json") || has_entry("mcpServers", &is_geminis) {
            Self::Gemini
        } else if path.ends_with("claude_desktop_config.json") {
            Self::ClaudeDesktop
        } else {
            Self::Common
        }
    }

    /// Whether the client tells its servers which folder it works in.
    pub fn gives_roots(self) -> bool {
        !matches!(self, Self::ClaudeDesktop | Self::Codex)
    }

    pub(super) fn translate(
        self,
        file: &Value,
        name: &str,
        given: &Value,
        context: &dyn ImportContext,
    ) -> Result<Entry, String> {
        let mut entry = Entry::new(given)?;
        match self {
            Self::Codex => codex::translate(&mut entry, context)?,
            Self::Gemini => gemini::translate(&mut entry, file, name, context)?,
            Self::Opencode => opencode::translate(&mut entry, file, name)?,
            // Claude Code ignores a timeout of less than a second, which is how other clients' seconds read.
            Self::Common | Self::ClaudeDesktop => {
                entry.call_timeout = duration(&entry.take("timeout"), MILLISECOND).filter(|limit| *limit >= SECOND);
            }
        }
        Ok(entry)
    }

    /// How long the client lets a call stay silent, unless an entry says otherwise.
    fn default_call_timeout(self) -> Duration {
        match self {
            Self::Common | Self::ClaudeDesktop => Duration::from_mins(30),
            Self::Codex => Duration::from_mins(5),
            Self::Gemini => Duration::from_mins(10),
            Self::Opencode => Duration::from_mins(1),
        }
    }

    /// How long the client lets a call go on that reports progress, unless an entry says otherwise.
    pub fn longest_call(self) -> Duration {
        if matches!(self, Self::Codex | Self::Gemini) { Duration::from_mins(10) } else { LONGEST_CALL }
    }

    pub(super) fn timeouts(self, entry: &Entry) -> Timeouts {
        let usual = Timeouts::default();
        let call = entry.call_timeout.unwrap_or(self.default_call_timeout());
        let startup = entry.startup_timeout.unwrap_or_default().max(usual.startup.get());
        Timeouts { call: call.into(), max: self.longest_call().max(call).into(), startup: startup.into(), ..usual }
    }
}
