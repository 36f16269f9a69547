//! Which servers are declared, and which entries stay.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use mcplane_tests::Upstream;
use mcplane_tests::shell::Running;
use serde_json::{Value, json};

use super::laptop::*;

fn with(mut entry: Value, field: &str, value: Value) -> Value {
    entry[field] = value;
    entry
}

#[tokio::test]
async fn an_entry_that_would_not_work_stays_with_its_reason() {
    let upstream = Upstream::start().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let locked = format!("http://{}/mcp", listener.local_addr().unwrap());
    let refuse = axum::Router::new().fallback(async || axum::http::StatusCode::UNAUTHORIZED);
    tokio::spawn(async { axum::serve(listener, refuse).await });
    let remote = json!({"type": "http", "url": upstream.url});
    let staying = [
        ("absent", json!({"command": "no-such-program"}), "The program was not found: no-such-program"),
        ("crashes", json!({"command": "sh", "args": ["-c", "echo last words >&2"]}), "The process exited with code 0"),
        ("locked", json!({"type": "http", "url": locked}), "the client's own login"),
        ("oauth", with(remote.clone(), "oauth", json!({"clientId": "a"})), "own OAuth login"),
        ("helper", with(remote, "headersHelper", json!("get-key")), "nothing like its headersHelper"),
        ("off", with(stdio_entry(), "disabled", json!(true)), "switched off"),
        ("unset", with(stdio_entry(), "env", json!({"API_KEY": "${UNSET}"})), "UNSET has no value"),
        ("acme", stdio_entry(), "may read ACME_TOKEN"),
        ("guarded", stdio_entry(), "settings.json names its tools"),
        ("itself", json!({"command": "/bin/mcplane", "args": ["connect"]}), "mcplane itself"),
    ];
    let laptop = Laptop::new();
    let entries: Value = staying.iter().map(|(name, entry, _)| (*name, entry.clone())).collect();
    laptop.write(CLAUDE, json!({"mcpServers": with(entries.clone(), "notes", stdio_entry())}));
    laptop
        .write(CLAUDE_SETTINGS, json!({"hooks": {"PreToolUse": [{"matcher": "mcp__(notes2|guard).*", "hooks": []}]}}));
    let mut init = laptop.command(&["init", "--yes", "-o", "json"]);
    let report = Running::start(init.env("ACME_TOKEN", "made-up")).finish().await.says("last words").json();
    for (name, _, reason) in staying {
        let row = report["items"].as_array().unwrap().iter().find(|row| row["entry"] == name).unwrap();
        assert!(row["reason"].as_str().unwrap_or_default().contains(reason), "{row}");
    }
    let mut left = laptop.json(CLAUDE)["mcpServers"].take();
    assert!(left.as_object_mut().unwrap().remove("mcplane").is_some());
    assert_eq!(left, entries);
    assert_eq!(laptop.names("servers").await, ["notes"]);
}

#[tokio::test]
async fn equal_servers_are_declared_once_and_different_ones_never_merged() {
    let laptop = Laptop::new();
    let folder = laptop.project("reports");
    let keyed = |key: &str| with(stdio_entry(), "env", json!({"API_KEY": key, "PLAIN": "${HOME}"}));
    let rooted = json!({"command": "python3", "args": [unruly(), folder]});
    laptop.write(
        CLAUDE,
        json!({"mcpServers": {"notes": keyed("made-up-first"), "time": stdio_entry(), "files": rooted}}),
    );
    laptop.write(GEMINI, json!({"mcpServers": {"notes": keyed("made-up-second"), "clock": stdio_entry()}}));
    laptop
        .init()
        .await
        .says("gemini clock - moved to the server time")
        .says("gemini notes - moved to the server notes-2");

    let table =
        |name: &str, more: &str| format!("[mcp_servers.{name}]\ncommand = 'python3'\nargs = ['{}'{more}]\n", unruly());
    let slow = table("time", "") + "tool_timeout_sec = 172800\n";
    let literal = table("own", "") + "env = { PLAIN = '${HOME}' }\n";
    laptop.write(CODEX, slow + &table("files", &format!(", '{folder}'")) + &literal);
    laptop.init().await.says("codex time - moved to the server time");
    assert_eq!(laptop.names("servers").await, ["files", "files-2", "notes", "notes-2", "own", "time"]);
    assert!(laptop.spec("files").await["clientFeatures"].is_null());
    assert_eq!(laptop.spec("files-2").await["clientFeatures"], json!(["Elicitation", "Apps"]));
    assert_eq!(laptop.spec("notes").await["timeouts"]["call"], "30m");
    assert_eq!(laptop.spec("time").await["timeouts"]["call"], "48h");
    assert!(laptop.read(CODEX).contains("tool_timeout_sec = 174600"), "{}", laptop.read(CODEX));
    assert_eq!(laptop.chat(CODEX, &folder).await.about("own").await["env"]["PLAIN"], "${HOME}");
    assert_eq!(laptop.chat(GEMINI, &folder).await.about("notes-2").await["env"]["PLAIN"], json!(laptop.home));
}

#[tokio::test]
async fn after_a_reboot_a_client_with_a_short_path_gets_working_servers() {
    let laptop = Laptop::new();
    // It is slower to start than a listing waits.
    laptop.write("tools/notes-server", format!("#!/bin/sh\nsleep 4\nexec python3 '{}'\n", unruly()));
    fs::set_permissions(laptop.home.join("tools/notes-server"), fs::Permissions::from_mode(0o755)).unwrap();
    let shell_link = laptop.home.join("this-shell");
    std::os::unix::fs::symlink(laptop.home.join("tools"), &shell_link).unwrap();
    laptop.write(DESKTOP, json!({"mcpServers": {"notes": {"command": "notes-server"}}}));
    let path = format!("{}:{}", shell_link.display(), std::env::var("PATH").unwrap());
    Running::start(laptop.command(&["init", "--yes"]).env("PATH", path)).finish().await.ok("moved to");
    assert_eq!(laptop.spec("notes").await["stdio"], json!({"command": ["notes-server"]}));
    fs::remove_file(shell_link).unwrap();

    for _ in 0..2 {
        laptop.stop_instance().await;
        let mut chat = Chat::start(laptop.entry(DESKTOP).env("PATH", "/nowhere").current_dir("/")).await;
        assert!(chat.tools().await.contains(&"notes__about".into()));
        let directory = fs::read_link(format!("/proc/{}/cwd", chat.about("notes").await["pid"])).unwrap();
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0, "{directory:?}");
    }
}

#[tokio::test]
async fn more_tools_than_a_client_takes_get_a_warning() {
    let upstream = Upstream::start().await;
    upstream.set_tools((0..41).map(|index| Upstream::tool(&format!("tool{index}"), true)).collect());
    let laptop = Laptop::new();
    laptop.write(CURSOR, json!({"mcpServers": {"db": {"url": upstream.url}}}));
    laptop.write(VSCODE, json!({"servers": {"db": {"url": upstream.url}}}));
    laptop.init().await.says("Cursor gets 41 tools").never_says("VS Code gets");
}
