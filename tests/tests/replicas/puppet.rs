//! The server of `fixtures/wire`, and a 2026-07-28 client for it.

use std::process::Stdio;

use mcplane_tests::{Api, Reply, repository, server};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// What the client says to every question.
pub const ANSWER: &str = "the-answer-of-the-user";

pub struct Puppet {
    url: String,
    _process: Child,
    _directory: TempDir,
}

impl Puppet {
    pub async fn start(settings: Value) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("settings.json"), settings.to_string()).unwrap();
        let mut node = Command::new("node");
        node.arg(repository("tests/fixtures/wire/puppet.mjs")).arg("http").arg(directory.path());
        let mut process = node.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let url = BufReader::new(process.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
        Self { url, _process: process, _directory: directory }
    }

    /// An `McpServer` for it, named `puppet`.
    pub fn server(&self) -> Value {
        server("puppet", json!({"remote": {"url": self.url}, "timeouts": {"call": "10m"}}))
    }
}

pub fn question() -> Value {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    json!({"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": schema}})
}

/// The params of a call that has the puppet run these actions.
pub fn script(actions: Value) -> Value {
    json!({"name": "run", "arguments": {"script": actions}, "_meta": {"progressToken": "mine"}})
}

pub fn request(agent: &Api, method: &str, params: &Value) -> RequestBuilder {
    let mut params = params.clone();
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
    let mut request = agent
        .request(Method::POST, "/mcp/servers/puppet")
        .header("accept", "application/json, text/event-stream")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", method);
    if let Some(name) = params["name"].as_str() {
        request = request.header("mcp-name", name);
    }
    request.json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

/// The JSON-RPC messages of a response, whether or not it is a stream.
pub fn messages(body: &str) -> Vec<Value> {
    if body.starts_with('{') {
        return vec![body.parse().unwrap()];
    }
    body.lines().filter_map(|line| line.strip_prefix("data:")).map(|data| data.parse().unwrap()).collect()
}

/// The response to one round of a call.
pub async fn call(agent: &Api, params: &Value) -> Value {
    messages(&Reply::to(request(agent, "tools/call", params)).await.text).pop().unwrap()
}

/// The params of a retry that answers only the first of the questions in `asked`.
#[track_caller]
pub fn answer_first(params: &Value, asked: &Value) -> Value {
    let Some(questions) = asked["result"]["inputRequests"].as_object() else { panic!("no question: {asked}") };
    let key = questions.keys().next().unwrap();
    let mut params = params.clone();
    params["requestState"] = asked["result"]["requestState"].clone();
    params["inputResponses"] = json!({key: {"action": "accept", "content": {"name": ANSWER}}});
    params
}
