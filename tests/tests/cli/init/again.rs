//! An entry that is added to its client again, after it has moved.

use mcplane_tests::Upstream;
use serde_json::{Value, json};

use super::laptop::*;

fn add(laptop: &Laptop, file: &str, entry: Value) {
    let mut settings = if laptop.home.join(file).exists() { laptop.json(file) } else { json!({}) };
    settings["mcpServers"]["db"] = entry;
    laptop.write(file, settings);
}

fn keyed(upstream: &Upstream, key: &str) -> Value {
    json!({"type": "http", "url": upstream.url, "headers": {"X-Api-Key": key}})
}

async fn key_sent(laptop: &Laptop, upstream: &Upstream, file: &str, tool: &str) -> String {
    upstream.forget();
    let reply = laptop.chat(file, &laptop.home).await.call(tool, json!({})).await;
    assert_eq!(upstream.calls().len(), 1, "{reply}");
    upstream.last_header("x-api-key").unwrap()
}

#[tokio::test]
async fn it_updates_the_earlier_server_once_it_has_been_seen_to_work() {
    let upstream = Upstream::start().await;
    let laptop = Laptop::new();
    add(&laptop, CLAUDE, keyed(&upstream, "made-up-old"));
    laptop.init().await;
    add(&laptop, CLAUDE, keyed(&upstream, "made-up-new"));
    laptop.init().await.never_says("db-2");
    assert_eq!(laptop.names("servers").await, ["db"]);
    assert_eq!(key_sent(&laptop, &upstream, CLAUDE, "db__read").await, "made-up-new");

    add(&laptop, CLAUDE, json!({"command": "no-such-program"}));
    laptop.init().await.says("stays: it did not become ready").says("The program was not found: no-such-program");
    assert_eq!(key_sent(&laptop, &upstream, CLAUDE, "db__read").await, "made-up-new");

    for tag in ["first", "second"] {
        add(&laptop, CLAUDE, json!({"command": "python3", "args": [unruly()], "env": {"TAG": tag}}));
        laptop.init().await.says("moved to the server db");
        assert_eq!(laptop.names("servers").await, ["db"]);
        assert_eq!(laptop.chat(CLAUDE, &laptop.home).await.about("db").await["env"]["TAG"], tag);
    }
    laptop.run(&["delete", "server", "db"]).await.ok("");
    assert_eq!(laptop.tools(CLAUDE).await, [""; 0]);
    laptop.run(&["init", "--undo"]).await.ok("");
    assert_eq!(laptop.json(CLAUDE)["mcpServers"]["db"]["env"]["TAG"], "second");
}

#[tokio::test]
async fn a_server_that_another_client_has_is_left_to_that_one() {
    let upstream = Upstream::start().await;
    let laptop = Laptop::new();
    for file in [CLAUDE, CURSOR] {
        add(&laptop, file, keyed(&upstream, "made-up-old"));
    }
    laptop.init().await;
    add(&laptop, CLAUDE, keyed(&upstream, "made-up-new"));
    laptop.init().await.says("Claude Code now has the server db-2 in place of db");
    assert_eq!(laptop.tools(CLAUDE).await, ["db-2__read", "db-2__write"]);
    assert_eq!(key_sent(&laptop, &upstream, CLAUDE, "db-2__read").await, "made-up-new");
    assert_eq!(key_sent(&laptop, &upstream, CURSOR, "db__read").await, "made-up-old");

    add(&laptop, CURSOR, keyed(&upstream, "made-up-new"));
    laptop.init().await;
    assert_eq!(laptop.names("servers").await, ["db-2"]);
    assert_eq!(laptop.tools(CURSOR).await, ["db-2__read", "db-2__write"]);
}
