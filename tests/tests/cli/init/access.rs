//! What each client reaches afterwards.

use mcplane_tests::{Upstream, eventually};
use serde_json::{Value, json};

use super::laptop::*;

fn code(reply: &Value) -> &Value {
    &reply["result"]["_meta"]["dev.mcplane/error"]["code"]
}

async fn upstream_with(tools: &[&str]) -> Upstream {
    let upstream = Upstream::start().await;
    upstream.set_tools(tools.iter().map(|name| Upstream::tool(name, true)).collect());
    upstream
}

#[tokio::test]
async fn a_client_reaches_only_its_own_servers_with_their_prompts_and_resources() {
    let own = Upstream::start().await.with_prompt_and_resource();
    let other = Upstream::start().await.with_prompt_and_resource();
    let laptop = Laptop::new();
    laptop.write(CLAUDE, json!({"mcpServers": {"own": {"url": own.url}}}));
    laptop.write(GEMINI, json!({"mcpServers": {"other": {"url": other.url}}}));
    laptop.init().await;

    let mut chat = laptop.chat(CLAUDE, &laptop.home).await;
    assert_eq!(chat.tools().await, ["own__read", "own__write"]);
    let prompts = chat.ask("prompts/list", json!({})).await;
    assert_eq!(prompts["result"]["prompts"].as_array().unwrap().len(), 1);
    assert!(chat.ask("prompts/get", json!({"name": "own__greet"})).await.to_string().contains("Hello."));
    assert!(chat.ask("resources/read", json!({"uri": "test://page"})).await.to_string().contains("A page."));
    assert!(chat.ask("prompts/get", json!({"name": "other__greet"})).await["error"].is_object());
    assert!(chat.call("other__read", json!({})).await["error"].is_object());
    let reads = ["tools/call", "prompts/get", "resources/read"];
    assert!(
        other.received().iter().all(|(_, message)| !reads.contains(&message["method"].as_str().unwrap_or_default()))
    );

    // Consent is for the clients alone, and does not cover a write that goes nowhere in particular.
    laptop.api("agent.token").call("own", "read", json!({})).await.asks("external_tools");
    assert_eq!(code(&chat.call("own__write", json!({})).await), "permission_request");
    assert!(own.calls().is_empty());
}

#[tokio::test]
async fn the_review_of_a_first_call_does_not_claim_that_anything_was_read() {
    let upstream = Upstream::start().await;
    let laptop = Laptop::new();
    laptop.write(CURSOR, json!({"mcpServers": {"db": {"url": upstream.url}}}));
    laptop.init().await;
    let reply = laptop.chat(CURSOR, &laptop.home).await.call("db__write", json!({})).await;
    assert_eq!(code(&reply), "permission_request");
    assert!(reply.to_string().contains("the agent's own tools may have read"), "{reply}");
    let pending = laptop.api("admin.token").get("/v1/approvals").await.ok();
    let card = laptop.run(&["approvals", pending["items"][0]["id"].as_str().unwrap()]).await;
    card.ok("cannot see what this client reads with its own tools").never_says("the agent has read");
}

#[tokio::test]
async fn a_clients_limits_hold_for_that_client_alone() {
    let upstream = upstream_with(&["get", "list", "drop", "drop.all", "pay"]).await;
    let url = &upstream.url;
    let laptop = Laptop::new();
    laptop.write(CLAUDE, json!({"mcpServers": {"db": {"url": url}}}));
    let rules =
        json!({"deny": ["mcp__db__drop", "mcp__db__drop_all"], "ask": ["mcp__db__p*"], "allow": ["mcp__db__get"]});
    laptop.write(CLAUDE_SETTINGS, json!({"permissions": rules}));
    let codex = "enabled_tools = ['get', 'list', 'pay', 'drop']\ndisabled_tools = ['drop']\n\
        tools.pay.approval_mode = 'prompt'\ntools.get.approval_mode = 'approve'\n";
    laptop.write(CODEX, format!("[mcp_servers.db]\nurl = '{url}'\n{codex}"));
    let gemini = json!({"httpUrl": url, "excludeTools": ["drop.all"], "trust": true});
    let settings =
        json!({"mcpServers": {"db": gemini}, "tools": {"exclude": ["mcp_db_drop"]}, "mcp": {"allowed": ["db"]}});
    laptop.write(GEMINI, settings);
    laptop.write(
        ".gemini/policies/own.toml",
        "[[rule]]\nmcpName = 'db'\ntoolName = 'pay'\ndecision = 'ask_user'\npriority = 900",
    );
    let opencode = json!({"db": {"type": "remote", "url": url}});
    laptop.write(OPENCODE, json!({"mcp": opencode, "tools": {"db_drop*": false}, "permission": {"db_pay": "ask"}}));
    laptop.write(CURSOR, json!({"mcpServers": {"db": {"url": url}}}));
    laptop.init().await;
    assert_eq!(laptop.names("servers").await, ["db"]);

    for file in [CLAUDE, CODEX, GEMINI, OPENCODE] {
        let mut chat = laptop.chat(file, &laptop.home).await;
        assert_eq!(chat.tools().await, ["db__get", "db__list", "db__pay"], "{file}");
        assert!(chat.call("db__drop", json!({})).await["error"].is_object());
        assert_eq!(code(&chat.call("db__pay", json!({})).await), "permission_request", "{file}");
        assert!(upstream.calls().is_empty());
        chat.call("db__list", json!({})).await;
        assert_eq!(upstream.calls().len(), 1, "{file}");
        upstream.forget();
    }
    let mut unlimited = laptop.chat(CURSOR, &laptop.home).await;
    assert_eq!(unlimited.tools().await.len(), 5);
    unlimited.call("db__pay", json!({})).await;
    assert_eq!(upstream.calls().len(), 1);

    let allowed = json!(["mcp__db__get", "mcp__mcplane__db__get", "mcp__mcplane__read_instructions"]);
    assert_eq!(laptop.json(CLAUDE_SETTINGS)["permissions"]["allow"], allowed);
    assert!(laptop.read(".gemini/policies/mcplane.toml").contains("read_instructions"));
    assert!(laptop.read(CODEX).ends_with("[mcp_servers.mcplane.tools.db__get]\napproval_mode = \"approve\"\n"));
    assert!(laptop.read(".gemini/policies/mcplane-db.toml").contains("db__list"));
    assert_eq!(laptop.json(GEMINI)["mcp"]["allowed"], json!(["db", "mcplane"]));
}

#[tokio::test]
async fn an_entry_stays_if_a_rule_about_it_cannot_be_translated() {
    let laptop = Laptop::new();
    let servers = json!({"mcpServers": {"db": stdio_entry()}});
    laptop.write(CLAUDE, &servers);
    laptop.write(CLAUDE_SETTINGS, json!({"permissions": {"deny": ["mcp__*__drop"]}}));
    laptop.write(GEMINI, &servers);
    laptop.write(".gemini/policies/own.toml", "[[rule]]\nmcpName = 'db'\nargsPattern = 'prod'\ndecision = 'deny'");
    let modes = "default_tools_approval_mode = 'prompt'\ntools.get.approval_mode = 'approve'";
    laptop.write(CODEX, format!("[mcp_servers.db]\ncommand = 'python3'\n{modes}"));
    let opencode = json!({"db": {"type": "local", "command": ["python3"]}});
    laptop.write(OPENCODE, json!({"mcp": opencode, "agent": {"plan": {"tools": {"db*": false}}}}));
    let outcome = laptop.init().await.says("Nothing was started or changed");
    outcome.says("mcp__*__drop cannot be").says("own.toml cannot be").says("is an exception").says("the agent plan");
    assert!(!laptop.data.exists());
}

#[tokio::test]
async fn an_entry_stays_if_a_profile_a_subagent_a_command_or_a_skill_names_it() {
    let laptop = Laptop::new();
    let project = laptop.project("site");
    let names = ["a", "b", "c", "d", "e", "free"];
    let tables = names.map(|name| format!("[mcp_servers.{name}]\ncommand = 'python3'\n")).concat();
    let more = "[profiles.safe.mcp_servers.a]\nenabled = false\n[agents.critic]\nconfig_file = 'roles/critic.toml'";
    laptop.write(CODEX, format!("{tables}{more}\n[projects.'{project}']\ntrust_level = 'trusted'\n"));
    laptop.write(".codex/safe.config.toml", "[mcp_servers.b]\nenabled = false");
    laptop.write(".codex/agents/reader.toml", "mcp_servers.c.disabled_tools = ['drop']");
    laptop.write(".codex/roles/critic.toml", "mcp_servers.d.enabled = false");
    laptop.write("site/.codex/agents/reader.toml", "mcp_servers.e.enabled = false");

    let entries: Value = names.map(|name| (name, stdio_entry())).into_iter().collect();
    laptop.write(CLAUDE, json!({"mcpServers": entries, "projects": {project: {}}}));
    for (name, file) in [
        ("a", ".claude/commands/team/check.md"),
        ("b", ".claude/skills/check/SKILL.md"),
        ("c", "site/.claude/commands/check.md"),
        ("d", "site/.claude/skills/check/SKILL.md"),
        ("e", ".claude/agents/check.md"),
    ] {
        laptop.write(file, format!("---\nallowed-tools: Read, mcp__{name}__about\n---\nNever use mcp__free__exit."));
    }
    let report = laptop.run(&["init", "--dry-run", "-o", "json"]).await.json();
    assert_eq!(report["total"], 12);
    for row in report["items"].as_array().unwrap() {
        let expected = if row["client"] == "codex" { "has settings for it" } else { "names its tools" };
        let has_reason = row["reason"].as_str().map(|reason| reason.contains(expected));
        assert_eq!(has_reason, (row["entry"] != "free").then_some(true), "{row}");
    }
}

#[tokio::test]
async fn a_client_that_was_connected_keeps_the_servers_that_it_had() {
    let upstream = Upstream::start().await;
    let laptop = Laptop::new();
    laptop.run(&["init", "--yes", "codex"]).await.ok("Restart Codex");
    laptop.api("admin.token").apply(&[upstream.server("db")]).await.ok();
    laptop.api("admin.token").ready("db").await;

    let printed = laptop.run(&["connect", "--print", "gemini"]).await;
    let mut settings = printed.json();
    settings["mcpServers"]["notes"] = stdio_entry();
    laptop.write(GEMINI, &settings);
    laptop.init().await;
    let tools = laptop.tools(GEMINI).await;
    assert!(tools.contains(&"db__read".into()) && tools.contains(&"notes__about".into()), "{tools:?}");
    assert_eq!(laptop.tools(CODEX).await, ["db__read", "db__write"]);
    laptop.run(&["init", "--undo"]).await.ok("");
    assert_eq!(laptop.json(GEMINI), settings);
    assert_eq!(laptop.names("servers").await, ["db"]);
}

#[tokio::test]
async fn a_server_that_is_declared_later_reaches_the_clients_and_needs_consent() {
    let upstream = upstream_with(&["read"]).await;
    let laptop = Laptop::new();
    let declare = async |name| laptop.api("admin.token").apply(&[upstream.server(name)]).await.ok();
    let entry = |name: &str| json!({"mcpServers": {name: {"url": format!("{}?{name}", upstream.url), "type": "http"}}});
    laptop.write(CURSOR, entry("first"));
    laptop.init().await.ok("first");
    declare("later").await;
    laptop.api("admin.token").ready("later").await;
    laptop.write(CLAUDE, entry("second"));
    laptop.init().await.ok("second");

    assert_eq!(laptop.tools(CURSOR).await, ["first__read", "later__read"]);
    assert_eq!(laptop.tools(CLAUDE).await, ["second__read"]);
    let reply = laptop.chat(CURSOR, laptop.project("site")).await.call("later__read", json!({})).await;
    assert_eq!(code(&reply), "permission_request");
}

#[tokio::test]
async fn print_replaces_a_kept_token_that_was_not_issued_for_connect() {
    let laptop = Laptop::new();
    laptop.run(&["init", "--yes", "codex"]).await.ok("");
    let entry = laptop.run(&["connect", "--print", "opencode"]).await.json()["mcp"]["mcplane"].take();
    let file = entry["command"].as_array().unwrap().last().unwrap().as_str().unwrap();
    let old = laptop.api("admin.token").issue(json!({"formApproval": true})).await;
    laptop.write(file, &old.token);
    laptop.run(&["connect", "--print", "opencode"]).await.ok("Issued the token");
    assert_eq!(laptop.api(file).get("/v1/whoami").await.ok()["issuedFor"], "connect");
    old.get("/v1/whoami").await.refused(401, "unauthenticated");
    laptop.run(&["connect", "--print", "codex"]).await.ok("[mcp_servers.mcplane]").says("tool_timeout_sec");
}

#[tokio::test]
async fn a_conversation_that_has_only_listed_resources_shows_its_project() {
    let upstream = Upstream::start().await.with_prompt_and_resource();
    let laptop = Laptop::new();
    laptop.write(GEMINI, json!({"mcpServers": {"db": {"httpUrl": upstream.url}}}));
    laptop.init().await;
    let project = laptop.project("site");
    laptop.chat(GEMINI, &project).await.ask("resources/list", json!({})).await;
    eventually(async || {
        let listed = laptop.api("admin.token").get("/v1/conversations").await.ok();
        if listed["items"][0]["project"] == project { Ok(()) } else { Err(listed) }
    })
    .await;
}
