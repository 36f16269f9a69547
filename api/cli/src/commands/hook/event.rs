//! The events of the clients' hooks, in one form. The clients have copied each other's fields, but not exactly.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use mcplane_destinations::OwnReads;
use serde_json::Value;

/// A part of the name of each tool that can show a file's content.
const READING_TOOLS: [&str; 7] = ["read", "grep", "search", "bash", "shell", "terminal", "monitor"];
const PATH_ARGUMENTS: [&str; 7] = ["file_path", "filePath", "path", "paths", "dir_path", "include", "target_file"];
/// With these tools of Claude Code, the model writes a prompt for later.
const SCHEDULING_TOOLS: [&str; 2] = ["CronCreate", "ScheduleWakeup"];
/// Gemini CLI adds the files that a prompt mentions to the prompt itself, after this line.
const ATTACHED_FILES: &str = "--- Content from referenced";
const MAX_TRANSCRIPT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A chat is new, or is resumed. Compaction is neither.
    Start,
    Fork,
    Prompt,
    Other,
}

pub struct Event {
    pub chat: String,
    pub subagent: Option<String>,
    pub kind: Kind,
    pub folder: PathBuf,
    fields: Value,
}

fn first_text<'a>(value: &'a Value, pointers: &[&str]) -> Option<&'a str> {
    pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str().filter(|text| !text.is_empty()))
}

/// Every string in a value, at any depth.
fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(members) => members.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

impl Event {
    pub fn parse(input: &str) -> Result<Self> {
        let fields: Value =
            serde_json::from_str(input.trim_start_matches('\u{feff}')).context("the event is not JSON")?;
        let name = first_text(&fields, &["/hook_event_name", "/hookEventName"]).context("the event has no name")?;
        let chat = first_text(&fields, &["/conversation_id", "/session_id", "/sessionId"]);
        let kind = match (name, fields["source"].as_str()) {
            ("SessionStart", Some("startup" | "resume" | "clear")) => Kind::Start,
            ("SessionStart", Some("fork")) => Kind::Fork,
            ("UserPromptSubmit" | "BeforeAgent" | "beforeSubmitPrompt", _) => Kind::Prompt,
            _ => Kind::Other,
        };
        Ok(Self {
            chat: chat.context("the event names no chat")?.into(),
            subagent: first_text(&fields, &["/agent_id"]).map(String::from),
            kind,
            folder: std::path::absolute(first_text(&fields, &["/cwd", "/workspace_roots/0"]).unwrap_or("."))?,
            fields,
        })
    }

    fn prompt(&self) -> &str {
        if self.kind == Kind::Prompt { self.fields["prompt"].as_str().unwrap_or_default() } else { "" }
    }

    /// The part of a prompt that the user wrote. Clients also submit text of their own, such as a subagent's answer,
    /// which they put in tags.
    pub fn typed(&self) -> String {
        let is_users = matches!(self.fields["source"].as_str(), None | Some("user" | "sdk"));
        if self.subagent.is_some() || !is_users {
            return String::new();
        }
        let is_added = |line: &str| line.trim_start().starts_with('<') || line.contains(ATTACHED_FILES);
        Vec::from_iter(self.prompt().lines().take_while(|line| !is_added(line))).join("\n")
    }

    /// The tool that the client is about to call.
    pub fn tool_to_call(&self) -> Option<&str> {
        if self.fields["hook_event_name"] == "PreToolUse" { self.fields["tool_name"].as_str() } else { None }
    }

    /// A prompt that the model wants submitted later.
    pub fn scheduled(&self) -> &str {
        let is_scheduling = self.fields["tool_name"].as_str().is_some_and(|name| SCHEDULING_TOOLS.contains(&name));
        if is_scheduling { self.fields["tool_input"]["prompt"].as_str().unwrap_or_default() } else { "" }
    }

    /// The name of a file of credentials that this event shows to the model.
    pub fn credential_file(&self, reads: &OwnReads) -> Option<String> {
        let in_paths = |value: &Value| texts(value).into_iter().find_map(|path| reads.in_path(path));
        if self.kind == Kind::Prompt {
            return reads.in_mentions(self.prompt()).or_else(|| in_paths(&self.fields["attachments"]));
        }
        // Cursor's event for a command names no tool, and has the command at its top.
        let tool = self.fields["tool_name"].as_str().unwrap_or("shell").to_lowercase();
        if tool.starts_with("mcp") || !READING_TOOLS.iter().any(|part| tool.contains(part)) {
            return None;
        }
        let input = self.fields.get("tool_input").unwrap_or(&self.fields);
        let in_output = || {
            let outputs = ["tool_response", "tool_output", "output", "error"].map(|key| texts(&self.fields[key]));
            outputs.concat().into_iter().find_map(|output| reads.in_search_output(output))
        };
        if let Some(command) = input["command"].as_str() {
            return reads.in_command(command).or_else(in_output);
        }
        if !self.fields["tool_response"]["error"].is_null() {
            return None;
        }
        let named = PATH_ARGUMENTS.iter().find_map(|key| in_paths(&input[key]));
        if tool.contains("read") { named } else { named.or_else(in_output) }
    }

    /// The chat that this one was forked from. No event says that, but the transcript may.
    pub fn parent(&self) -> Option<String> {
        let transcript = File::open(self.fields["transcript_path"].as_str()?).ok()?;
        BufReader::new(transcript.take(MAX_TRANSCRIPT_BYTES)).lines().map_while(Result::ok).find_map(|line| {
            let entry = serde_json::from_str(&line).ok()?;
            first_text(&entry, &["/forkedFrom/sessionId", "/payload/forked_from_id"]).map(String::from)
        })
    }
}
