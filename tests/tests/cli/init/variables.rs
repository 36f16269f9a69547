//! The variables that a server got from its client's environment.

use mcplane_tests::shell::Running;
use serde_json::json;

use super::laptop::*;

fn laptop_with_equal_entries() -> Laptop {
    let laptop = Laptop::new();
    laptop.write(CLAUDE, json!({"mcpServers": {"notes": stdio_entry()}}));
    laptop.write(GEMINI, json!({"mcpServers": {"notes": stdio_entry()}}));
    laptop.write(CODEX, format!("[mcp_servers.notes]\ncommand = 'python3'\nargs = ['{}']\n", unruly()));
    laptop
}

#[tokio::test]
async fn those_that_choose_an_account_are_kept_for_the_clients_that_passed_them_on() {
    let laptop = laptop_with_equal_entries();
    let own = json!({"command": "python3", "args": [unruly()], "env": {"AWS_PROFILE": "own"}});
    laptop.write(CURSOR, json!({"mcpServers": {"own": own}}));
    let mut init = laptop.command(&["init", "--yes"]);
    init.envs([("AWS_PROFILE", "staging"), ("PGDATABASE", "a$$b"), ("NODE_OPTIONS", "--trace-warnings")]);
    Running::start(&mut init).finish().await.ok("whatever you set later: AWS_PROFILE, PGDATABASE.");
    assert_eq!(laptop.names("servers").await, ["notes", "notes-2", "own"]);

    laptop.stop_instance().await;
    let environment = async |file, server| laptop.chat(file, &laptop.home).await.about(server).await["env"].take();
    for file in [CLAUDE, GEMINI] {
        let given = environment(file, "notes").await;
        assert_eq!([&given["AWS_PROFILE"], &given["PGDATABASE"]], ["staging", "a$$b"]);
        assert!(given["NODE_OPTIONS"].is_null());
    }
    assert!(environment(CODEX, "notes-2").await["AWS_PROFILE"].is_null());
    assert_eq!(environment(CURSOR, "own").await["AWS_PROFILE"], "own");
}

#[tokio::test]
async fn a_known_local_server_needs_none_and_one_with_a_credential_is_not_written_down() {
    let laptop = Laptop::new();
    let time = json!({"command": "uvx", "args": ["mcp-server-time"]});
    laptop.write(CLAUDE, json!({"mcpServers": {"notes": stdio_entry(), "time": time}}));
    let mut init = laptop.command(&["init", "--dry-run"]);
    init.env("AWS_ENDPOINT_URL", "http://ann:made-up@127.0.0.1:1");
    let outcome = Running::start(&mut init).finish().await.ok("time - moves:").never_says("made-up");
    outcome.says("notes - stays: it may read AWS_ENDPOINT_URL");
}

#[tokio::test]
async fn the_display_follows_the_session_and_splits_no_server() {
    let laptop = laptop_with_equal_entries();
    Running::start(laptop.command(&["init", "--yes"]).env("DISPLAY", ":71")).finish().await.ok("use the display");
    assert_eq!(laptop.names("servers").await, ["notes"]);
    assert_eq!(laptop.chat(CLAUDE, &laptop.home).await.about("notes").await["env"]["DISPLAY"], ":71");
    assert!(laptop.read(CODEX).contains(r#"env_vars = ["DISPLAY""#), "{}", laptop.read(CODEX));

    laptop.stop_instance().await;
    let mut chat = Chat::start(laptop.entry(CLAUDE).env("WAYLAND_DISPLAY", "wayland-made-up")).await;
    let given = chat.about("notes").await["env"].take();
    assert_eq!(given["WAYLAND_DISPLAY"], "wayland-made-up");
    assert!(given["DISPLAY"].is_null());
}
