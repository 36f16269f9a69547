//! The entries that belong to a project.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::laptop::*;

fn tagged(tag: &str) -> Value {
    json!({"command": "python3", "args": [unruly()], "env": {"TAG": tag}})
}

fn keep_in_git(project: &str) {
    for words in [&["init", "--quiet"][..], &["add", "--all"]] {
        assert!(Command::new("git").args(words).current_dir(project).status().unwrap().success());
    }
}

async fn servers_in(laptop: &Laptop, file: &str, project: &str) -> Vec<String> {
    let tools = laptop.chat(file, project).await.tools().await;
    tools.iter().filter_map(|tool| tool.strip_suffix("__about")).map(Into::into).collect()
}

#[tokio::test]
async fn a_projects_entry_moves_only_if_it_was_approved_and_stays_confined() {
    let laptop = Laptop::new();
    let [a, b, cloned] = ["a", "b", "cloned"].map(|name| laptop.project(name));
    let unapproved = json!({"command": "touch", "args": [laptop.home.join("ran")]});
    let shared = json!({"mcpServers": {"team": tagged("team"), "new": unapproved}}).to_string();
    laptop.write("a/.mcp.json", &shared);
    keep_in_git(&a);
    laptop.write(
        "a/.claude/settings.local.json",
        json!({"permissions": {"deny": ["mcp__team__exit"], "allow": ["mcp__all"]}}),
    );
    laptop.write("b/.mcp.json", json!({"mcpServers": {"private": tagged("private")}}));
    laptop.write("cloned/.mcp.json", json!({"mcpServers": {"own": unapproved}}));
    laptop.write("cloned/.claude/settings.json", json!({"enableAllProjectMcpServers": true}));
    let projects = json!({
        &a: {"hasTrustDialogAccepted": true, "enabledMcpjsonServers": ["team"], "mcpServers": {"db": tagged("a")}},
        &b: {"enabledMcpjsonServers": ["private"], "mcpServers": {"db": tagged("b")}},
        &cloned: {},
    });
    laptop.write(CLAUDE, json!({"mcpServers": {"all": tagged("all")}, "projects": projects}));
    laptop.init().await.says("stays: you have not approved it");

    assert!(!laptop.home.join("ran").exists());
    assert_eq!(servers_in(&laptop, CLAUDE, &a).await, ["all", "db", "team"]);
    assert_eq!(servers_in(&laptop, CLAUDE, &b).await, ["all", "db-2", "private"]);
    assert_eq!(servers_in(&laptop, CLAUDE, &cloned).await, ["all"]);
    let mut chat = laptop.chat(CLAUDE, &b).await;
    assert_eq!(chat.about("db-2").await["env"]["TAG"], "b");
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", chat.about("all").await["pid"])).unwrap(), b);
    assert!(!laptop.chat(CLAUDE, &a).await.tools().await.contains(&"team__exit".into()));
    assert_eq!(laptop.read("a/.mcp.json"), shared);
    let local = laptop.json("a/.claude/settings.local.json");
    assert_eq!(local["disabledMcpjsonServers"], json!(["team"]));
    assert_eq!(local["permissions"]["allow"], json!(["mcp__all", "mcp__mcplane__all__*"]));
    assert_eq!(laptop.json("b/.mcp.json"), json!({"mcpServers": {}}));
    laptop.init().await.says("No client's file was changed");
}

#[tokio::test]
async fn codex_and_gemini_give_up_the_entries_of_trusted_projects_that_are_not_in_git() {
    let laptop = Laptop::new();
    let [own, team, cloned] = ["own", "team", "cloned"].map(|name| laptop.project(name));
    for name in ["own", "team", "cloned"] {
        let table = format!("[mcp_servers.{name}]\ncommand = 'python3'\nargs = ['{}']\n", unruly());
        laptop.write(&format!("{name}/.codex/config.toml"), table);
        laptop.write(&format!("{name}/.gemini/settings.json"), json!({"mcpServers": {name: stdio_entry()}}));
    }
    keep_in_git(&team);
    let trust = |folder: &str, level: &str| format!("[projects.'{folder}']\ntrust_level = '{level}'\n");
    laptop.write(CODEX, trust(&own, "trusted") + &trust(&team, "trusted") + &trust(&cloned, "untrusted"));
    laptop.write(
        ".gemini/trustedFolders.json",
        json!({&own: "TRUST_FOLDER", &team: "TRUST_PARENT", &cloned: "DO_NOT_TRUST"}),
    );
    laptop.init().await.says("kept in git").says("not trusted this project in Codex").says("not trusted this folder");
    assert_eq!(laptop.names("servers").await, ["own"]);
    for file in [CODEX, GEMINI] {
        assert_eq!(servers_in(&laptop, file, &own).await, ["own"]);
        assert_eq!(servers_in(&laptop, file, &team).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_users_entry_stays_if_one_project_overrides_or_limits_it() {
    let laptop = Laptop::new();
    let project = laptop.project("a");
    laptop.write("a/.claude/settings.json", json!({"permissions": {"deny": ["mcp__limited__exit"]}}));
    let own = json!({"mcpServers": {"db": tagged("test")}, "disabledMcpServers": ["off"]});
    let at_home = json!({"mcpServers": {"homely": stdio_entry()}});
    let servers = json!({"db": tagged("production"), "off": stdio_entry(), "limited": stdio_entry()});
    laptop.write(CLAUDE, json!({"mcpServers": servers, "projects": {project: own, laptop.project(""): at_home}}));
    let outcome = laptop.init().await.says("Nothing was started or changed");
    outcome.says("overrides it").says("is switched off in").says("in that project alone").says("a home folder");
}
