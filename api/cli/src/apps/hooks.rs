//! What makes each client run `mcplane hook`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::{App, home};

const TIMEOUT_SECONDS: u64 = 10;
const OPENCODE_PLUGIN: &str = include_str!("opencode-plugin.mjs");

pub struct HookSetup {
    pub file: PathBuf,
    pub content: HookContent,
    /// What the user has to do before the client runs the hook.
    pub next_step: Option<&'static str>,
}

pub enum HookContent {
    /// The file is JSON, and also holds the user's own settings.
    Entries {
        /// Members that the top level must have.
        required: Vec<(&'static str, Value)>,
        /// Each entry is one item of the array at `hooks.EVENT`.
        entries: Vec<(&'static str, Value)>,
    },
    /// The whole file is mcplane's.
    Whole(String),
}

/// `command` is the hook's program and arguments. Returns `None` for a client that has no hooks.
pub fn setup(app: App, command: &[String]) -> Result<Option<HookSetup>> {
    // Clients block the prompt if a hook exits with 2, as an older mcplane would after a downgrade.
    let line = shell_words::join(command) + " || true";
    let directory = app.settings_directory()?;
    let handler = |timeout: u64| json!({"type": "command", "command": line, "timeout": timeout});
    let grouped = |timeout: u64, events: &[(&'static str, Option<&str>)]| {
        let group = |matcher: Option<&str>| match matcher {
            Some(matcher) => json!({"matcher": matcher, "hooks": [handler(timeout)]}),
            None => json!({"hooks": [handler(timeout)]}),
        };
        let entries = events.iter().map(|(event, matcher)| (*event, group(*matcher))).collect();
        HookContent::Entries { required: Vec::new(), entries }
    };
    let (file, content) = match app {
        App::ClaudeDesktop => return Ok(None),
        App::ClaudeCode => {
            // A command that fails has still shown its output to the model. A subagent can outlive its chat, so
            // the hook hears of its start, its calls and its end.
            let events = [
                ("SessionStart", None),
                ("UserPromptSubmit", None),
                ("SubagentStart", None),
                ("SubagentStop", None),
                ("PreToolUse", Some("mcp__mcplane__.*|CronCreate|ScheduleWakeup")),
                ("PostToolUse", Some("Read|Grep|Bash|Monitor")),
                ("PostToolUseFailure", Some("Bash")),
            ];
            (directory.join("settings.json"), grouped(TIMEOUT_SECONDS, &events))
        }
        App::Codex => {
            // The model sees the output of a command that is still running, before `PostToolUse`.
            let events = [
                ("SessionStart", None),
                ("UserPromptSubmit", None),
                ("PreToolUse", Some("Bash")),
                ("PostToolUse", Some("Bash")),
            ];
            (directory.join("hooks.json"), grouped(TIMEOUT_SECONDS, &events))
        }
        App::Gemini => {
            let readers = "^(read_file|read_many_files|grep_search|search_file_content|run_shell_command)$";
            let events = [("SessionStart", None), ("BeforeAgent", None), ("AfterTool", Some(readers))];
            (directory.join("settings.json"), grouped(TIMEOUT_SECONDS * 1000, &events))
        }
        App::Cursor => {
            let events = ["beforeSubmitPrompt", "postToolUse", "afterShellExecution"];
            let entries = events.map(|event| (event, json!({"command": line, "timeout": TIMEOUT_SECONDS}))).into();
            (directory.join("hooks.json"), HookContent::Entries { required: vec![("version", json!(1))], entries })
        }
        App::Vscode => {
            let handlers = [handler(TIMEOUT_SECONDS)];
            let hooks = json!({"hooks": {"UserPromptSubmit": handlers, "PostToolUse": handlers}});
            (home()?.join(".copilot/hooks/mcplane.json"), HookContent::Whole(format!("{hooks:#}\n")))
        }
        App::Opencode => {
            let plugin = OPENCODE_PLUGIN.replacen(r#"["mcplane", "hook", "opencode"]"#, &json!(command).to_string(), 1);
            (directory.join("plugins/mcplane.js"), HookContent::Whole(plugin))
        }
    };
    let review = "Codex runs a new hook only once you have trusted it. It asks at its next start, or type /hooks.";
    Ok(Some(HookSetup { file, content, next_step: (app == App::Codex).then_some(review) }))
}
