//! Published npm and PyPI servers, used through the official clients.

use std::fs;
use std::process::Command;

use mcplane_tests::{Instance, Sdk, server, standing_grant};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::scene::*;

const SERVERS: [&str; 5] = ["everything", "filesystem", "memory", "time", "git"];

fn npm(name: &str, mut stdio: Value) -> Value {
    stdio["npm"] = json!({"package": format!("@modelcontextprotocol/server-{name}"), "version": "2026.8.31"});
    server(name, json!({"stdio": stdio}))
}

fn pypi(name: &str) -> Value {
    server(name, json!({"stdio": {"pypi": {"package": format!("mcp-server-{name}"), "version": "2026.10.19"}}}))
}

#[tokio::test]
async fn five_servers_serve_every_client_from_one_process_each_and_end_with_mcplane() {
    let scratch = tempfile::tempdir().unwrap();
    let (directory, memory) = (scratch.path(), scratch.path().join("memory.jsonl"));
    assert!(Command::new("git").args(["init", "--quiet"]).arg(directory).status().unwrap().success());
    fs::write(directory.join("note.txt"), "from the disk").unwrap();
    fs::write(&memory, r#"{"type":"entity","name":"Remembered","entityType":"thing","observations":[]}"#).unwrap();
    let mut instance = Instance::start(&[
        npm("everything", json!({})),
        npm("filesystem", json!({"args": [directory]})),
        npm("memory", json!({"env": [{"name": "MEMORY_FILE_PATH", "value": memory}]})),
        pypi("time"),
        pypi("git"),
        standing_grant(&SERVERS),
    ])
    .await;
    for name in SERVERS {
        assert!(instance.admin.ready(name).await["status"]["toolCount"].as_u64() > Some(1));
    }
    let processes = descendants(&instance);
    for name in SERVERS {
        let runs_it = |(_, command): &&(i64, String)| command.contains(&format!("bin/mcp-server-{name}"));
        assert_eq!(processes.iter().filter(runs_it).count(), 1, "{name} in {processes:#?}");
    }

    let calls = [
        ("mcp__everything__echo", json!({"message": "there"}), "Echo: there"),
        ("mcp__filesystem__read_text_file", json!({"path": directory.join("note.txt")}), "from the disk"),
        ("mcp__memory__read_graph", json!({}), "Remembered"),
        ("mcp__time__get_current_time", json!({"timezone": "Asia/Tokyo"}), "+09:00"),
        ("mcp__git__git_status", json!({"repo_path": directory}), "note.txt"),
    ];
    let steps =
        calls.iter().map(|(name, arguments, _)| message("tools/call", json!({"name": name, "arguments": arguments})));
    let steps: Vec<_> = [json!({"method": "tools/list"})].into_iter().chain(steps).collect();
    let headers = json!({"Authorization": format!("Bearer {}", instance.agent.token)});
    let job = |era| json!({"url": format!("{}/mcp", instance.url), "headers": headers, "era": era, "steps": steps});
    let clients = [
        (Sdk::Python, "legacy"),
        (Sdk::Python, "modern"),
        (Sdk::TypeScriptV1, "legacy"),
        (Sdk::TypeScriptV2, "modern"),
    ];
    for report in futures::future::join_all(clients.map(|(sdk, era)| sdk.run(job(era)))).await {
        let listed = report["steps"][0]["result"]["tools"].as_array().unwrap();
        for ((name, _, expected), step) in calls.iter().zip(&report["steps"].as_array().unwrap()[1..]) {
            assert!(listed.iter().any(|tool| tool["name"] == *name), "{name} is not listed");
            let text = step["result"]["content"][0]["text"].as_str().unwrap_or_default();
            assert!(text.contains(expected) && step["result"]["isError"] != true, "{name}: {step}");
        }
    }

    // The git server keeps helpers of its own.
    let servers =
        |all: &[(i64, String)]| all.iter().filter(|(_, line)| line.contains("server-")).cloned().collect::<Vec<_>>();
    assert_eq!(servers(&descendants(&instance)), servers(&processes));
    instance.stop(Signal::KILL).await;
    for (pid, _) in processes {
        ended(pid).await;
    }
}
