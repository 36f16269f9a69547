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
