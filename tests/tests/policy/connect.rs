//! `mcplane connect`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use mcplane_tests::{DEADLINE, Instance, Sdk, Started, Upstream, eventually, repository, server, standing_grant};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::scene::*;

/// A run that is spoken to by hand.
pub struct Run {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Run {
    pub fn start(data: &Path, words: &[&str]) -> Self {
        let mut child =
            mcplane(data).arg("connect").args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn write(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\r\n").as_bytes()).await.unwrap();
    }

    /// The next response. Every line on the way must be a message too.
    async fn send(&mut self, line: &str) -> Value {
        self.write(line).await;
        loop {
            let line = tokio::time::timeout(DEADLINE, self.lines.next_line()).await.unwrap().unwrap().unwrap();
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            if message.get("method").is_none() {
                return message;
            }
        }
    }

    pub async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()).await
    }

    async fn end(mut self) {
        self.child.stdin.take();
        assert!(self.child.wait().await.unwrap().success());
    }
}

#[tokio::test]
async fn the_printed_configuration_works_in_both_eras_and_each_run_is_its_own_conversation() {
    let scene = Scene::unconsented(&[]).await;
    let mut tokens = Vec::new();
    for (app, section, sdk, era) in [
        ("claude-desktop", "mcpServers", Sdk::TypeScriptV1, "legacy"),
        ("claude-code", "mcpServers", Sdk::TypeScriptV2, "modern"),
        ("vscode", "servers", Sdk::Python, "legacy"),
        ("cursor", "mcpServers", Sdk::Python, "modern"),
    ] {
        let printed = as_admin(&scene.instance, &["connect", "--print", app]).await;
        assert_eq!(as_admin(&scene.instance, &["connect", "--print", app]).await, printed);
        let entry = &serde_json::from_str::<Value>(&printed).unwrap()[section]["mcplane"];
        let args = entry["args"].as_array().unwrap();
        let file = args.iter().skip_while(|word| *word != "--token-file").nth(1).unwrap().as_str().unwrap();
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
        tokens.push(fs::read_to_string(file).unwrap());
        assert!(!printed.contains(tokens.last().unwrap().trim()));

        let job = json!({
            "command": Vec::from_iter([&entry["command"]].into_iter().chain(args)), "era": era,
            "elicitation": {"modes": ["form"], "answer": {"action": "accept", "content": {"scope": "conversation"}}},
            "steps": vec![json!({"method": "tools/call", "params": {"name": "db__read", "arguments": {"app": app}}}); 2],
        });
        let (first, second) = tokio::join!(sdk.run(job.clone()), sdk.run(job));
        for report in [first, second] {
            assert_eq!(report["protocolVersion"] == "2026-07-28", era == "modern", "{report}");
            assert_eq!(report["questions"].as_array().unwrap().len(), 1, "{report}");
            assert!(text(&report["steps"][1]).contains(app), "{report}");
        }
    }
    let listed = scene.instance.admin.get("/v1/tokens").await.ok()["items"].take();
    assert_eq!(names(&listed)[2..], ["claude-desktop", "claude-code", "vscode", "cursor"]);
}

#[tokio::test]
async fn runs_start_one_instance_with_the_files_it_last_had() {
    let upstream = Upstream::start().await;
    let policy = rules(&[rule("r", "tool == 'write'", "Deny")]);
    let mut instance = Instance::start(&[upstream.server("db"), standing_grant(&["db"]), policy]).await;
    let data = instance.path("data");
    let (started, mut run) = (Started(&data), Run::start(&data, &[]));
    assert!(run.ask("initialize", json!({"protocolVersion": "2025-11-25"})).await["result"].is_object());
    assert_eq!(run.send("not JSON").await["error"]["code"], -32700);

    instance.stop(Signal::KILL).await;
    let (mut other, tool) = (Run::start(&data, &[]), |name| json!({"name": name, "arguments": {"a": 1}}));
    let (read, write) =
        tokio::join!(run.ask("tools/call", tool("db__read")), other.ask("tools/call", tool("db__write")));
    assert!(text(&read).contains(r#"{"a":1}"#) && text(&write).contains("guard/r"), "{read} {write}");
    tokio::join!(run.end(), other.end());
    assert_eq!(started.pids().len(), 1);
}

#[tokio::test]
async fn a_failure_is_an_answer_and_a_new_token_is_picked_up() {
    let (instance, data) = (Instance::start(&[]).await, tempfile::tempdir().unwrap());
    for more in [&[][..], &["--print", "cursor"], &["--login"]] {
        let refused = mcplane(data.path()).args(["connect", "--url", &instance.url]).args(more).output().await.unwrap();
        assert!(!refused.status.success() && refused.stdout.is_empty());
        assert!(String::from_utf8_lossy(&refused.stderr).contains("names no identity provider"));
    }

    let file = data.path().join("token");
    fs::write(&file, "revoked").unwrap();
    let mut run = Run::start(data.path(), &["--url", &instance.url, "--token-file", file.to_str().unwrap()]);
    assert!(run.ask("ping", json!({})).await["error"]["message"].as_str().unwrap().contains("not known"));
    fs::write(&file, &instance.admin.token).unwrap();
    assert!(run.ask("ping", json!({})).await["error"]["message"].as_str().unwrap().contains("is a person's"));
    for api in [&instance.agent, &instance.admin.issue(json!({})).await] {
        fs::write(&file, &api.token).unwrap();
        assert_eq!(run.ask("ping", json!({})).await["result"], json!({}));
        run.ask("initialize", json!({})).await;
    }
    run.end().await;
    assert!(!data.path().join("url").exists());
}

#[tokio::test]
async fn a_modern_call_gets_its_headers_and_can_be_cancelled() {
    let upstream = Upstream::start().await;
    let schema = json!({"type": "object", "properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}}});
    upstream.set_tools(json!([{"name": "place", "inputSchema": schema, "annotations": {"readOnlyHint": true}}]));
    let instance = Instance::start(&[upstream.server("db"), standing_grant(&["db"])]).await;
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let mut run = Run::start(&instance.path("data"), &[]);
    let answer = run.ask("tools/call", json!({"name": "db__place", "arguments": {"zone": "é"}, "_meta": meta})).await;
    assert!(text(&answer).contains("é") && upstream.calls().len() == 1, "{answer}");

    let hanging = json!({"jsonrpc": "2.0", "id": "h", "method": "tools/call", "params": {"name": "db__place", "arguments": {"hang": 1}, "_meta": meta}});
    run.write(&hanging.to_string()).await;
    eventually(async || (upstream.calls().len() == 2).then_some(()).ok_or("the call has not arrived")).await;
    run.write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"h"}}"#).await;
    let outcome = async || instance.admin.get("/v1/audit?event=call").await.ok()["items"][0]["outcome"].take();
    eventually(async || (outcome().await == "cancelled").then_some(()).ok_or("it is still running")).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_stops_reading_costs_bounded_memory_and_loses_no_answer() {
    const CALLS: usize = 48;
    let puppet = tempfile::tempdir().unwrap();
    fs::write(puppet.path().join("settings.json"), "{}").unwrap();
    let command = json!(["node", repository("tests/fixtures/wire/puppet.mjs"), "stdio", puppet.path()]);
    let spec = json!({"stdio": {"command": command}, "trust": "Trusted"});
    let instance = Instance::start(&[server("big", spec), standing_grant(&["big"])]).await;
    let mut run = Run::start(&instance.path("data"), &[]);
    run.ask("ping", json!({})).await;
    let status = format!("/proc/{}/status", run.child.id().unwrap());
    let peak_mib = || {
        let status = fs::read_to_string(&status).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
    };
    let before = peak_mib();

    let reply = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"$PAD"}]}}"#;
    let answer = json!({"send": reply, "pad": 2 << 20});
    let progress =
        r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":$TOKEN,"progress":1}}"#;
    for id in 0..CALLS {
        // Progress makes the response a stream of events.
        let script = if id % 2 == 0 { json!([answer]) } else { json!([{"send": progress}, answer]) };
        let params = json!({"name": "big__run", "arguments": {"script": script}, "_meta": {"progressToken": id}});
        run.write(&json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string()).await;
    }
    eventually(async || {
        let ended = instance.admin.get("/v1/audit?server=big").await.ok()["items"].as_array().unwrap().len();
        if ended >= CALLS { Ok(()) } else { Err(ended) }
    })
    .await;
    let mut answered = 0;
    while answered < CALLS {
        let line = run.lines.next_line().await.unwrap().unwrap();
        assert!(line.len() > 2 << 20 || line.contains("notifications/progress"), "{line}");
        answered += usize::from(line.len() > 2 << 20);
    }
    assert!(peak_mib() < before + 48, "96 MiB of answers took it from {before} to {} MiB", peak_mib());
    run.end().await;
}

fn call_line(id: u32, arguments: Value) -> String {
    let params = json!({"name": "db__echo", "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string()
}

async fn with_echo() -> (Upstream, Instance) {
    let upstream = Upstream::start().await;
    upstream
        .set_tools(json!([{"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}}]));
    let instance = Instance::start(&[upstream.server("db"), standing_grant(&["db"])]).await;
    instance.admin.ready("db").await;
    (upstream, instance)
}

#[tokio::test]
async fn after_the_input_ends_a_slow_reader_gets_its_answer_and_a_call_that_hangs_gets_an_error() {
    let (_upstream, instance) = with_echo().await;
    let mut run = Run::start(&instance.path("data"), &[]);
    let long = "a".repeat(1 << 20);
    run.write(&call_line(1, json!({"text": long}))).await;
    run.write(&call_line(2, json!({"hang": 1}))).await;
    run.child.stdin.take();
    // This is longer than `connect` waits for an answer.
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    let mut next = async || serde_json::from_str::<Value>(&run.lines.next_line().await.unwrap().unwrap()).unwrap();
    assert!(text(&next().await).contains(&long));
    let error = next().await;
    assert_eq!(error["id"], 2);
    assert!(error["error"]["message"].as_str().unwrap().contains("may have taken effect"), "{error}");
    assert_eq!(run.child.wait().await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn it_ends_when_its_reader_goes_away_and_leaves_shared_pipes_blocking() {
    let (_upstream, instance) = with_echo().await;
    let (input, mut requests) = std::io::pipe().unwrap();
    let (answers, output) = std::io::pipe().unwrap();
    let mut command = mcplane(&instance.path("data"));
    let mut child =
        command.arg("connect").stdin(input.try_clone().unwrap()).stdout(output.try_clone().unwrap()).spawn().unwrap();
    drop(answers);
    std::io::Write::write_all(&mut requests, format!("{}\n", call_line(1, json!({}))).as_bytes()).unwrap();
    let status = tokio::time::timeout(DEADLINE, child.wait()).await.unwrap().unwrap();
    assert_eq!(status.code(), Some(141));
    for flags in [fcntl_getfl(&input), fcntl_getfl(&output)] {
        assert!(!flags.unwrap().contains(OFlags::NONBLOCK));
    }
}
