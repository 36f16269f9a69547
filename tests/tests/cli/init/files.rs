//! What happens to the clients' files, and `--undo`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use mcplane_tests::shell::{Running, in_terminal};
use mcplane_tests::{Upstream, test_data};
use serde_json::json;

use super::laptop::*;

const SECRET: &str = "made-up-marker-secret";

/// A file for each client, as someone on Windows would have saved it.
fn saved_files(url: &str) -> Vec<(&'static str, String)> {
    let json = |section: &str, fields: &str| {
        format!(
            "// top\n{{\n\t\"zeta\": 1e3,\n\t\"{section}\": {{\n\t\t// above\n\t\t\"db\": {{ // inside\n\t\t\t{fields}\"{url}\",\n\
             \t\t\t\"headers\": {{\"X-Api-Key\": \"{SECRET}\"}},\n\t\t}}, // beside\n\t}},\n\t\"alpha\": \"\\u00e9\"\n}}\n"
        )
    };
    let toml = format!(
        "# top\nzeta = 1e3\n\n# above\n[mcp_servers.db] # inside\nurl = '{url}' # beside\n\n[mcp_servers.db.http_headers]\n\
         X-Api-Key = '{SECRET}'\n\n[other]\nalpha = \"\\u00e9\"\n"
    );
    let common = json("mcpServers", r#""type": "http", "url": "#);
    let files = [
        (CLAUDE, common.clone()),
        (DESKTOP, common.clone()),
        (CURSOR, common),
        (CODEX, toml),
        (GEMINI, json("mcpServers", r#""httpUrl": "#)),
        (OPENCODE, json("mcp", r#""type": "remote", "url": "#)),
        (VSCODE, json("servers", r#""url": "#)),
    ];
    files.map(|(file, text)| (file, format!("\u{feff}{}", text.replace('\n', "\r\n")))).into()
}

#[tokio::test]
async fn all_seven_clients_move_in_and_out_and_lose_no_byte() {
    let upstream = Upstream::start().await;
    let laptop = Laptop::new();
    let files = saved_files(&upstream.url);
    files.iter().for_each(|(file, text)| laptop.write(file, text));
    let real = laptop.home.join("dotfiles.toml");
    fs::rename(laptop.home.join(CODEX), &real).unwrap();
    symlink(&real, laptop.home.join(CODEX)).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();

    laptop.run(&["init", "--dry-run"]).await.ok("vscode db - moves:").never_says(SECRET);
    laptop.run(&["init", "--dry-run", "-o", "yaml"]).await.ok("db").never_says(SECRET);
    assert!(!laptop.data.exists() && upstream.received().is_empty());
    laptop.init().await.says("--undo").never_says(SECRET);
    assert_eq!(laptop.names("servers").await, ["db"]);
    for (file, _) in &files {
        let text = laptop.read(file);
        let mut rest = text.as_str();
        for kept in ["\u{feff}", " top\r\n", "1e3", " above\r\n", " inside\r\n", " beside\r\n", r#""\u00e9""#] {
            rest = rest.split_once(kept).unwrap_or_else(|| panic!("{kept:?} is lost or has moved: {text}")).1;
        }
        assert!(!text.contains(SECRET) && !text.replace("\r\n", "").contains('\n'), "{text:?}");
        let reply = laptop.chat(file, &laptop.home).await.call("db__read", json!({"from": file})).await;
        assert_eq!(upstream.calls().last().map(|call| &call["arguments"]["from"]), Some(&json!(file)), "{reply}");
        assert_eq!(upstream.last_header("x-api-key").unwrap(), SECRET);
    }
    assert!(laptop.home.join(CODEX).is_symlink());
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
    let hooks = [CLAUDE_SETTINGS, ".codex/hooks.json", ".cursor/hooks.json", ".copilot/hooks/mcplane.json"];
    assert!(hooks.iter().chain(&[GEMINI]).all(|file| laptop.read(file).contains("mcplane hook ")));

    let state =
        async || (Vec::from_iter(files.iter().map(|(file, _)| laptop.read(file))), laptop.names("tokens").await);
    let first = state().await;
    laptop.init().await.says("No client's file was changed");
    assert_eq!(state().await, first);

    let token = laptop.api("clients/codex-init.token");
    laptop.run(&["init", "--undo", "codex"]).await.ok("Codex has its own entries again");
    token.get("/v1/whoami").await.refused(401, "unauthenticated");
    assert_eq!(laptop.tools(GEMINI).await, ["db__read", "db__write"]);
    laptop.run(&["init", "--undo"]).await.ok("");
    files.iter().for_each(|(file, text)| assert_eq!(&laptop.read(file), text));
    assert!(hooks.iter().all(|file| !laptop.home.join(file).exists()));
    for folder in [".claude", ".copilot", ".gemini/policies", ".config/opencode/plugins"] {
        assert!(!laptop.home.join(folder).exists(), "{folder}");
    }
    // The instance has stopped, so the test starts it to look inside.
    let serving = Running::start(&mut laptop.piped(&["serve"]));
    serving.sees("is listening").await;
    for kind in ["servers", "policies", "toolsets", "secrets"] {
        assert_eq!(laptop.names(kind).await, [""; 0]);
    }
    assert_eq!(laptop.names("tokens").await, ["admin.token", "agent.token"]);
    laptop.run(&["init", "--undo"]).await.ok("nothing to undo");
}

#[tokio::test]
async fn undo_keeps_what_was_written_since() {
    let upstream = Upstream::start().await;
    let laptop = Laptop::new();
    let entry = json!({"type": "http", "url": upstream.url});
    laptop.write(CLAUDE, json!({"starts": 1, "mcpServers": {"db": entry, "notes": stdio_entry()}}));
    laptop.write(CLAUDE_SETTINGS, json!({"permissions": {"allow": ["mcp__db"]}}));
    laptop.write(CODEX, format!("[mcp_servers.db]\nurl = '{}'\n", upstream.url));
    laptop.init().await;

    let mut state = laptop.json(CLAUDE);
    state["starts"] = 2.into();
    state["mcpServers"]["notes"] = json!({"command": "newer"});
    laptop.write(CLAUDE, state);
    let mut settings = laptop.json(CLAUDE_SETTINGS);
    let own_hook = json!({"hooks": [{"type": "command", "command": "mine"}]});
    settings["hooks"]["SessionStart"].as_array_mut().unwrap().push(own_hook.clone());
    laptop.write(CLAUDE_SETTINGS, settings);
    let added = "\n[mcp_servers.mcplane.tools.db__read]\napproval_mode = 'approve'\n\n[tui] # mine\n";
    laptop.write(CODEX, laptop.read(CODEX) + added);

    laptop.stop_instance().await;
    laptop.run(&["init", "--undo"]).await.ok("has a new mcpServers.notes, which stays");
    assert_eq!(laptop.json(CLAUDE), json!({"starts": 2, "mcpServers": {"db": entry, "notes": {"command": "newer"}}}));
    let expected = json!({"permissions": {"allow": ["mcp__db"]}, "hooks": {"SessionStart": [own_hook]}});
    assert_eq!(laptop.json(CLAUDE_SETTINGS), expected);
    assert_eq!(laptop.read(CODEX), format!("[tui] # mine\n\n[mcp_servers.db]\nurl = \"{}\"\n", upstream.url));
}

#[tokio::test]
async fn it_asks_once_and_on_an_existing_instance_needs_a_terminal_or_an_admin() {
    let laptop = Laptop::new();
    laptop.run(&["init"]).await.fails("no client was found").says("Gemini CLI").says("guide-laptop.md");
    laptop.write(CLAUDE, json!({}));
    laptop.run(&["init"]).await.ok("No MCP server was found in the settings of Claude Code.").says("mcplane search");
    let before = json!({"mcpServers": {"notes": stdio_entry()}});
    laptop.write(CLAUDE, &before);
    laptop.write(GEMINI, &before);
    laptop.run(&["init"]).await.fails("give --yes");
    let at_terminal = async |answer: &str| {
        let mut run = Running::start(&mut laptop.prepare(in_terminal(), &["init", "gemini"]));
        run.answers("[y/N]", answer).await.finish().await.says("unruly.py")
    };
    at_terminal("n").await.fails("Nothing was changed.").never_says("error");
    assert!(!laptop.data.exists());

    laptop.run(&["init", "--yes", "claude-code"]).await.ok("Restart Claude Code.");
    let agent = laptop.api("agent.token").token;
    for words in [&["init", "--yes"][..], &["init", "--undo"]] {
        Running::start(&mut laptop.piped(words)).finish().await.fails("at a terminal");
        Running::start(laptop.piped(words).env("MCPLANE_TOKEN", &agent)).finish().await.fails("at a terminal");
    }
    assert_eq!(laptop.json(GEMINI), before);
    assert!(laptop.json(CLAUDE)["mcpServers"]["notes"].is_null());
    at_terminal("y").await.ok("Restart Gemini CLI.");
    Running::start(&mut laptop.piped(&["init", "--yes"])).finish().await.ok("Nothing was started or changed");
    Running::start(&mut laptop.piped(&["init", "--yes", "codex"])).finish().await.fails("at a terminal");
}

#[tokio::test]
async fn the_advice_for_a_port_that_is_taken_can_be_followed() {
    let laptop = Laptop::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = [format!("--listen={}", taken.local_addr().unwrap())];
    laptop.write(".local/share/mcplane/last-start.json", json!({"arguments": arguments, "usesPostgres": false}));
    let words = ["init", "--yes", "codex"];
    Running::start(laptop.command(&words).env_remove("MCPLANE_LISTEN")).finish().await.fails("set MCPLANE_LISTEN");
    laptop.run(&words).await.ok("Restart Codex");
}

#[tokio::test]
async fn a_file_that_cannot_be_changed_is_left_and_the_other_clients_go_on() {
    let laptop = Laptop::new();
    let servers = json!({"mcpServers": {"notes": stdio_entry()}}).to_string();
    let inline = format!("mcp_servers = {{ notes = {{ command = 'python3', args = ['{}'] }} }}", unruly());
    let foreign =
        json!({"mcpServers": {"notes": stdio_entry(), "mcplane": {"url": "http://127.0.0.1:1/mcp/toolsets/a"}}});
    let left = [
        (CURSOR, format!("{{\"key\": \"{SECRET}\" \"b\": 1}}")),
        (DESKTOP, servers.clone()),
        (CODEX, inline),
        (GEMINI, foreign.to_string()),
    ];
    left.iter().for_each(|(file, text)| laptop.write(file, text));
    fs::set_permissions(laptop.home.join(DESKTOP), fs::Permissions::from_mode(0o444)).unwrap();
    laptop.write(CLAUDE, servers);
    let outcome = laptop.run(&["init", "--yes"]).await.fails("Restart Claude Code.").never_says(SECRET);
    outcome.says("line 1, column").says("is read-only").says("inline table").says("another instance, toolset");
    left.iter().for_each(|(file, text)| assert_eq!(&laptop.read(file), text));
    assert!(laptop.tools(CLAUDE).await.contains(&"notes__about".into()));
}

#[tokio::test]
#[cfg_attr(not(has_test_data), ignore = "needs MCPLANE_TEST_DATA")]
async fn each_entry_of_real_files_moves_or_has_a_reason() {
    let mut count = 0;
    for file in fs::read_dir(test_data("client-configs")).unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        let clients = [("claude-code", CLAUDE), ("claude-desktop", DESKTOP), ("cursor", CURSOR), ("vscode", VSCODE)];
        let (client, place) = clients.into_iter().find(|(client, _)| name.starts_with(client)).unwrap();
        let laptop = Laptop::new();
        laptop.write(place, fs::read_to_string(file.path()).unwrap());
        for row in laptop.run(&["init", client, "--dry-run", "-o", "json"]).await.json()["items"].as_array().unwrap() {
            assert_ne!(row["runs"].is_string(), row["reason"].is_string(), "{name}: {row}");
            count += 1;
        }
    }
    assert!(count > 20, "{count}");
}
