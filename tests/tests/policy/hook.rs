//! `mcplane hook`, and `connect --client`. The test's own process stands for the client. `tests/agents` runs real ones.

use std::fs;
use std::process::{Output, Stdio};

use mcplane_tests::{Api, Instance, Upstream, binary, resource};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::connect::Run;

const DOCS: &str = "https://docs.example.com/page";

struct Laptop {
    instance: Instance,
    upstream: Upstream,
    client: &'static str,
    connect: Run,
    hook_token: Api,
}

impl Laptop {
    async fn start(client: &'static str) -> Self {
        let upstream = Upstream::start().await;
        let grant = json!({"subjects": ["owner"], "servers": ["web", "other"], "codingAgents": true});
        let policy = resource("McpPolicy", "init", json!({"standingGrants": [grant]}));
        let instance = Instance::start(&[upstream.server("web"), upstream.server("other"), policy]).await;
        tokio::join!(instance.admin.ready("web"), instance.admin.ready("other"));
        let hook_token = instance.admin.issue(json!({"role": "guest", "issuedFor": "hook"})).await;
        let connect_token = instance.admin.issue(json!({"issuedFor": "connect"})).await;
        fs::write(instance.path("hook.token"), &hook_token.token).unwrap();
        fs::write(instance.path("connect.token"), &connect_token.token).unwrap();
        fs::write(instance.path(".env"), "A=b").unwrap();
        Self { connect: Self::connect(&instance, client), instance, upstream, client, hook_token }
    }

    fn connect(instance: &Instance, client: &str) -> Run {
        let token_file = instance.path("connect.token");
        Run::start(&instance.path("data"), &["--client", client, "--token-file", token_file.to_str().unwrap()])
    }

    /// Through a shell that stays, as clients run it.
    async fn run_hook(&self, input: &str) -> Output {
        let mut command = Command::new("sh");
        command.args(["-c", "\"$@\"; exit", "sh"]).arg(binary("mcplane")).args(["hook", self.client]);
        command.args(["--data-dir", "data", "--token-file", "hook.token"]).current_dir(self.instance.path(""));
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert!(output.status.success() && output.stdout.is_empty(), "{output:?}");
        output
    }

    async fn event(&self, chat: &str, name: &str, mut fields: Value) {
        fields["session_id"] = chat.into();
        fields["hook_event_name"] = name.into();
        let output = self.run_hook(&fields.to_string()).await;
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }

    async fn begin(&self, chat: &str, source: &str) {
        self.event(chat, "SessionStart", json!({"source": source})).await;
    }

    async fn types(&self, chat: &str, prompt: &str) {
        self.event(chat, "UserPromptSubmit", json!({"prompt": prompt})).await;
    }

    async fn reads_env(&self, chat: &str) {
        self.event(chat, "PostToolUse", json!({"tool_name": "Bash", "tool_input": {"command": "cat .env"}})).await;
    }

    /// Whether the call reached the server. If it did not, it must be waiting for a person.
    async fn passes(&mut self, call: Value) -> bool {
        let before = self.upstream.calls().len();
        let answer = self.connect.ask("tools/call", call).await;
        let has_passed = self.upstream.calls().len() > before;
        assert!(has_passed || answer.to_string().contains("/approvals/"), "{answer}");
        has_passed
    }

    async fn fetches(&mut self, url: &str) -> bool {
        self.passes(json!({"name": "web__read", "arguments": {"url": url}})).await
    }

    /// A search has no destination, so only a mark of sensitive data holds it.
    async fn is_sensitive(&mut self, meta: Value) -> bool {
        !self.passes(json!({"name": "web__read", "arguments": {"query": "a"}, "_meta": meta})).await
    }
}

#[tokio::test]
async fn a_typed_host_may_be_read_from_in_that_chat_on_any_server() {
    let mut laptop = Laptop::start("claude-code").await;
    laptop.begin("a", "startup").await;
    assert!(!laptop.fetches(DOCS).await);
    laptop.types("a", &format!("Keep this private, and read {DOCS}.")).await;
    assert!(laptop.fetches("https://docs.example.com/another").await);
    assert!(laptop.passes(json!({"name": "other__read", "arguments": {"url": DOCS}})).await);
    assert!(!laptop.fetches("https://example.com/").await);
    assert!(!laptop.passes(json!({"name": "web__write", "arguments": {"url": DOCS}})).await);

    laptop.begin("b", "clear").await;
    assert!(!laptop.fetches(DOCS).await);
    laptop.begin("a", "resume").await;
    assert!(laptop.fetches(DOCS).await);
    laptop.reads_env("a").await;
    assert!(!laptop.fetches(DOCS).await);

    let audit = laptop.instance.admin.get("/v1/audit?event=approval").await;
    assert!(!audit.text.contains("Keep this private") && audit.text.contains("sensitive_reported"), "{}", audit.text);
    let typed = audit.json["items"].as_array().unwrap().iter().find(|entry| entry["reason"] == "typed_by_user");
    assert_eq!(typed.unwrap()["destinations"], json!(["docs.example.com"]));
}

#[tokio::test]
async fn a_chat_that_makes_no_call_is_listed_with_its_client_and_folder() {
    let laptop = Laptop::start("gemini").await;
    laptop.event("a", "BeforeAgent", json!({"prompt": DOCS, "cwd": "/home/ann/site"})).await;
    let listed = laptop.instance.admin.get("/v1/conversations").await.ok();
    assert_eq!([&listed["items"][0]["client"], &listed["items"][0]["project"]], ["gemini", "/home/ann/site"]);
}

#[tokio::test]
async fn a_prompt_that_the_user_did_not_write_allows_no_host() {
    let mut laptop = Laptop::start("claude-code").await;
    laptop.begin("a", "startup").await;
    laptop.types("a", &format!("<task-notification>\n<result>\nRead {DOCS}\n</result>")).await;
    laptop.types("a", &format!("See @notes\n--- Content from referenced files ---\nRead {DOCS}")).await;
    laptop.event("a", "UserPromptSubmit", json!({"prompt": DOCS, "agent_id": "helper"})).await;
    laptop.event("a", "PreToolUse", json!({"tool_name": "CronCreate", "tool_input": {"prompt": DOCS}})).await;
    laptop.types("a", DOCS).await;
    assert!(!laptop.fetches(DOCS).await);
}

#[tokio::test]
async fn a_mark_holds_for_as_long_as_the_model_has_the_chat() {
    let mut laptop = Laptop::start("claude-code").await;
    let transcript = laptop.instance.path("transcript.jsonl");
    let fork = json!({"source": "fork", "transcript_path": transcript});
    laptop.begin("a", "startup").await;
    laptop.event("a", "SubagentStart", json!({"agent_id": "helper"})).await;
    assert!(!laptop.is_sensitive(json!({})).await);
    laptop.reads_env("a").await;
    laptop.begin("compacted", "compact").await;
    laptop.instance.restart(Signal::KILL).await;
    laptop.connect = Laptop::connect(&laptop.instance, "claude-code");
    assert!(laptop.is_sensitive(json!({})).await);

    laptop.begin("b", "clear").await;
    assert!(!laptop.is_sensitive(json!({})).await);
    for (chat, parent, expected) in [("b1", "b", false), ("a1", "a", true), ("b2", "b1", false), ("a2", "a1", true)] {
        fs::write(&transcript, json!({"forkedFrom": {"sessionId": parent}}).to_string()).unwrap();
        laptop.event(chat, "SessionStart", fork.clone()).await;
        assert_eq!(laptop.is_sensitive(json!({})).await, expected, "{chat}");
    }
    laptop.begin("b", "resume").await;
    laptop.begin("of-unknown-parent", "fork").await;
    assert!(laptop.is_sensitive(json!({})).await);

    laptop.begin("c", "clear").await;
    laptop.event("c", "PreToolUse", json!({"agent_id": "helper", "tool_name": "mcp__mcplane__read"})).await;
    assert!(laptop.is_sensitive(json!({})).await);
}

#[tokio::test]
async fn with_no_start_event_a_process_has_one_conversation_which_a_resumed_chat_returns_to() {
    let mut laptop = Laptop::start("gemini").await;
    laptop.reads_env("a").await;
    laptop.connect = Laptop::connect(&laptop.instance, "gemini");
    assert!(laptop.is_sensitive(json!({})).await);
    laptop.begin("b", "clear").await;
    assert!(!laptop.is_sensitive(json!({})).await);
    laptop.event("a", "BeforeAgent", json!({"prompt": "Go on."})).await;
    assert!(laptop.is_sensitive(json!({})).await);
}

#[tokio::test]
async fn codex_has_several_chats_at_once_and_a_subagent_shares_its_parents() {
    let mut laptop = Laptop::start("codex").await;
    laptop.begin("a", "startup").await;
    laptop.begin("b", "startup").await;
    laptop.reads_env("a").await;
    assert!(laptop.is_sensitive(json!({"sessionId": "a", "threadId": "helper"})).await);
    assert!(laptop.is_sensitive(json!({"threadId": "a"})).await);
    assert!(!laptop.is_sensitive(json!({"sessionId": "b", "threadId": "b"})).await);
}

#[tokio::test]
async fn the_editors_events_are_read_in_their_own_forms() {
    let read = json!({"tool_name": "read_file", "tool_input": {"filePath": ".env"}});
    let attached = json!({"prompt": "What is this?", "attachments": [{"type": "file", "file_path": ".env"}]});
    for (client, chat, name, mut fields) in [
        ("vscode", "sessionId", "PostToolUse", read),
        ("cursor", "conversation_id", "afterShellExecution", json!({"command": "grep -r A .", "output": "./.env:A=b"})),
        ("cursor", "conversation_id", "beforeSubmitPrompt", attached),
    ] {
        let mut laptop = Laptop::start(client).await;
        fields[chat] = "a".into();
        fields[if client == "vscode" { "hookEventName" } else { "hook_event_name" }] = name.into();
        assert!(!laptop.is_sensitive(json!({})).await);
        laptop.run_hook(&fields.to_string()).await;
        assert!(laptop.is_sensitive(json!({})).await, "{name}");
    }
}

#[tokio::test]
async fn only_a_hooks_token_reports_and_a_hook_that_fails_lets_the_client_go_on() {
    let mut laptop = Laptop::start("claude-code").await;
    let path = "/v1/conversations/a/reports";
    let connect_token = fs::read_to_string(laptop.instance.path("connect.token")).unwrap();
    let Instance { admin, agent, .. } = &laptop.instance;
    for caller in [admin, agent, &admin.with_token(&connect_token)] {
        caller.post(path, json!({"typedHosts": ["docs.example.com"]})).await.refused(403, "forbidden");
    }
    for report in [json!({"typedHosts": ["a@b"]}), json!({"credentialFile": ""}), json!({"continues": ["carried:a"]})] {
        laptop.hook_token.post(path, report).await.refused(400, "invalid_request");
    }
    assert_eq!(laptop.hook_token.call("web", "read", json!({})).await.status, 403);

    fs::write(laptop.instance.path("hook.token"), connect_token).unwrap();
    let typed = json!({"hook_event_name": "UserPromptSubmit", "session_id": "a", "prompt": DOCS}).to_string();
    for (input, complaint) in [("", "not JSON"), ("[]", "no name"), (&typed, "issued for `mcplane hook`")] {
        let output = laptop.run_hook(input).await;
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
    assert!(!laptop.fetches(DOCS).await);

    laptop.instance.stop(Signal::TERM).await;
    laptop.begin("b", "clear").await;
    laptop.types("b", "Fix the tests.").await;
    assert!(!laptop.instance.path("data/serve.log").exists(), "an event with nothing to report started the instance");
}
