//! Claude Code's rules that name a tool as it was called before, and that `init` could not see.

use std::io::Write;

use mcplane_tests::Upstream;
use serde_json::{Value, json};

use super::laptop::*;

/// Null if the hook leaves the call to Claude Code.
fn decision(laptop: &Laptop, project: &str, tool: &str) -> Value {
    let mut hook = laptop.piped(&["hook", "claude-code"]).env("CLAUDE_PROJECT_DIR", project).spawn().unwrap();
    let tool = format!("mcp__mcplane__{tool}");
    let event = json!({"hook_event_name": "PreToolUse", "session_id": "a", "cwd": laptop.home, "tool_name": tool});
    hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
    let output = hook.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    if output.stdout.is_empty() {
        return Value::Null;
    }
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(answer["hookSpecificOutput"]["hookEventName"], "PreToolUse");
    answer["hookSpecificOutput"]["permissionDecision"].clone()
}

#[tokio::test]
async fn the_hook_denies_or_asks_as_a_rule_under_the_old_name_would() {
    let upstream = Upstream::start().await;
    upstream.set_tools(["drop.all", "env", "get", "list", "pay"].map(|name| Upstream::tool(name, true)).into());
    let laptop = Laptop::new();
    laptop.write(CLAUDE, json!({"mcpServers": {"My_DB": {"type": "http", "url": upstream.url}}}));
    laptop.write(CLAUDE_SETTINGS, json!({"permissions": {"allow": ["mcp__My_DB"], "ask": ["mcp__My_DB__pay"]}}));
    laptop.init().await.says("Tools have new names");
    let tools = laptop.tools(CLAUDE).await;
    let decisions = |project: &str| Value::from_iter(tools.iter().map(|tool| decision(&laptop, project, tool)));

    // mcplane itself asks about `pay`, so the hook does not.
    let cloned = laptop.project("cloned");
    assert_eq!(decisions(&cloned), json!([null, null, null, null, null]));
    let rules = json!({"deny": ["mcp__My_DB__env", "mcp__*__drop_all", "mcp__My"], "ask": ["mcp__My_DB__e*"]});
    laptop.write("cloned/.claude/settings.json", json!({"permissions": rules}));
    laptop.write("cloned/.claude/settings.local.json", json!({"permissions": {"ask": ["mcp__My_DB__list"]}}));
    assert_eq!(decisions(&cloned), json!(["deny", "deny", null, "ask", null]));

    laptop.write(CLAUDE_SETTINGS, json!({"permissions": {"deny": ["mcp__My_DB"]}}));
    assert_eq!(decisions(&laptop.project("other")), json!(["deny", "deny", "deny", "deny", "deny"]));
    assert_eq!(decision(&laptop, &cloned, "read_instructions"), Value::Null);
}
