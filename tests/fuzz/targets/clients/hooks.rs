//! The events that a client gives to `mcplane hook`.

use std::fs;
use std::sync::LazyLock;

use mcplane_cli::commands::hook::Event;
use mcplane_destinations::{OwnReads, typed_hosts};
use mcplane_fuzz::{browser_host, could_leave_folder};
use serde_json::{Value, json};
use tempfile::TempDir;

static PROJECT: LazyLock<TempDir> = LazyLock::new(|| {
    let project = TempDir::new().unwrap();
    fs::write(project.path().join(".env"), "").unwrap();
    project
});

fn credential_file(event: &Value) -> Option<String> {
    let reads = OwnReads { directory: PROJECT.path().into(), home: PROJECT.path().into() };
    Event::parse(&event.to_string()).unwrap().credential_file(&reads)
}

pub fn event(text: &str) {
    let Ok(event) = Event::parse(text) else { return };
    let fields: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap();
    assert!(!event.chat.is_empty() && event.folder.is_absolute());
    let typed = event.typed();
    let prompt = fields["prompt"].as_str().unwrap_or_default();
    assert!(prompt.replace('\r', "").starts_with(&typed.replace('\r', "")), "the user did not type {typed}");
    assert!(typed.is_empty() || event.subagent.is_none(), "a subagent's prompt passes for the user's");
    assert!(!typed.lines().any(|line| line.trim_start().starts_with('<')), "a client's own text passes for the user's");
    if !could_leave_folder(&fields.to_string()) {
        credential_file(&fields);
    }
}

/// Whatever comes before it, a read of `.env` is noticed.
pub fn reads(text: &str) {
    if could_leave_folder(text) {
        return;
    }
    let after_tool = |tool, input, output| {
        json!({"hook_event_name": "PostToolUse", "session_id": "a", "tool_name": tool, "tool_input": input,
            "tool_response": output})
    };
    for event in [
        after_tool("Bash", json!({"command": format!("{text}\ncat .env")}), json!("")),
        after_tool("Grep", json!({"path": text}), json!(format!("{text}\n.env:1:A=b"))),
        json!({"hook_event_name": "UserPromptSubmit", "session_id": "a", "prompt": format!("{text} @.env")}),
    ] {
        assert!(credential_file(&event).is_some(), "{event}");
    }
}

/// A typed link allows its own host and no other.
pub fn typed(text: &str) {
    let hosts = typed_hosts(text);
    if let Some(expected) = browser_host(text).filter(|_| !text.contains(char::is_whitespace)) {
        assert!(hosts.iter().all(|host| host.value == expected), "{hosts:?} for {expected}");
    }
}
