//! `mcplane stop`, and the instance that `init --undo` leaves.

use std::mem::ManuallyDrop;
use std::path::Path;

use mcplane_tests::Started;
use mcplane_tests::shell::Running;
use serde_json::json;

use super::laptop::*;

fn laptop_with_a_server() -> Laptop {
    let laptop = Laptop::new();
    laptop.write(CURSOR, json!({"mcpServers": {"db": stdio_entry()}}));
    laptop
}

fn is_running(laptop: &Laptop) -> bool {
    // Dropping it would kill the instance.
    !ManuallyDrop::new(Started(&laptop.data)).pids().is_empty()
}

#[tokio::test]
async fn stop_ends_the_instance_and_its_servers_until_a_client_starts_it_again() {
    let laptop = laptop_with_a_server();
    laptop.run(&["stop"]).await.ok("No instance is running");
    laptop.init().await;
    let server = laptop.chat(CURSOR, &laptop.home).await.about("db").await["pid"].take();
    laptop.run(&["stop"]).await.ok("has stopped");
    assert!(!is_running(&laptop) && !Path::new(&format!("/proc/{server}")).exists());
    laptop.run(&["stop"]).await.ok("No instance is running");

    assert!(laptop.tools(CURSOR).await.contains(&"db__about".into()));
    laptop.stop_instance().await;
    laptop.run(&["stop"]).await.ok("No instance is running");
}

#[tokio::test]
async fn undo_stops_an_instance_that_it_leaves_unused_unless_a_person_started_that() {
    let laptop = laptop_with_a_server();
    laptop.write(GEMINI, json!({"mcpServers": {"db": stdio_entry()}}));
    laptop.init().await;
    laptop.run(&["init", "--undo", "gemini"]).await.ok("").never_says("stopped");
    assert!(is_running(&laptop));
    laptop.run(&["init", "--undo"]).await.ok("The instance has stopped");
    assert!(!is_running(&laptop));

    let mut serving = Running::start(&mut laptop.piped(&["serve"]));
    serving.sees("is listening").await;
    laptop.init().await;
    laptop.run(&["init", "--undo"]).await.ok("").never_says("stopped");
    assert_eq!(laptop.names("servers").await, [""; 0]);
    laptop.run(&["stop"]).await.ok("has stopped");
    serving.finish().await.ok("");
}

#[tokio::test]
async fn a_client_that_is_still_open_after_undo_starts_no_instance() {
    let laptop = laptop_with_a_server();
    laptop.init().await;
    let mut entry = laptop.entry(CURSOR);
    let mut chat = laptop.chat(CURSOR, &laptop.home).await;
    laptop.run(&["init", "--undo"]).await.ok("The instance has stopped");

    let reply = chat.call("db__about", json!({})).await;
    assert!(reply["error"].to_string().contains("removed from mcplane"), "{reply}");
    Running::start(&mut entry).finish().await.fails("removed from mcplane");
    let token = laptop.data.join("clients/claude-code-hook.token");
    let mut hook = Running::start(&mut laptop.piped(&["hook", "claude-code", "--token-file", token.to_str().unwrap()]));
    let event =
        json!({"hook_event_name": "UserPromptSubmit", "session_id": "a", "prompt": "see http://localhost:3000"});
    hook.types(&event.to_string()).finish().await.ok("removed from mcplane");
    laptop.run(&["connect", "--token-file", "mistyped.token"]).await.fails("cannot read mistyped.token");
    assert!(!is_running(&laptop));
}

#[tokio::test]
async fn a_command_that_follows_says_when_the_instance_has_stopped() {
    let laptop = Laptop::new();
    let script = format!("echo started >&2; exec python3 {}", unruly());
    laptop.write(CURSOR, json!({"mcpServers": {"db": {"command": "sh", "args": ["-c", script]}}}));
    laptop.init().await;
    let mut logs = Running::start(&mut laptop.command(&["logs", "db", "--follow"]));
    let mut audit = Running::start(&mut laptop.command(&["audit", "--follow"]));
    logs.sees("started").await;
    audit.sees("owner").await;
    laptop.run(&["stop"]).await.ok("has stopped");
    logs.finish().await.fails("the instance has stopped");
    audit.finish().await.fails("the instance has stopped");
}
