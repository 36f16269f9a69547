//! What several subjects set up in the same way.

use std::fs;

pub use mcplane_tests::sqlite::{execute, lock_database};
use mcplane_tests::{Api, Instance, Reply, Upstream, eventually, repository, resource, server};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

pub const CONSENT: &str = "external_tools";
pub const REVIEW: &str = "write_review";

/// An instance with the untrusted server `web` and the trusted server `notes`.
pub struct Scene {
    pub instance: Instance,
    pub web: Upstream,
    pub notes: Upstream,
}

impl Scene {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(more: &[Value]) -> Self {
        let (web, notes) = (Upstream::start().await, Upstream::start().await);
        let servers = [web.server("web"), with(notes.server("notes"), "trust", json!("Trusted"))];
        Self { instance: Instance::start(&[&servers, more].concat()).await, web, notes }
    }

    /// The first agent, in a conversation in which both servers are allowed and `web` has been read.
    pub async fn tainted(&self, id: &str) -> Api {
        let agent = self.instance.agent.in_conversation(id);
        consent(&self.instance, &agent, "notes").await;
        consent(&self.instance, &agent, "web").await;
        read(&agent, "web").await.ok();
        agent
    }
}

/// The resource with one field of its spec set.
pub fn with(mut resource: Value, field: &str, value: Value) -> Value {
    resource["spec"][field] = value;
    resource
}

pub fn settings(spec: Value) -> Value {
    resource("McpInstance", "default", spec)
}

pub fn reference(secret: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": secret, "key": key}})
}

/// The server of `fixtures/unruly.py`. `stdio` adds to its spec.
pub fn unruly(name: &str, mut stdio: Value) -> Value {
    stdio["command"] = json!(["python3", repository("tests/fixtures/unruly.py")]);
    server(name, json!({"stdio": stdio}))
}

/// The `pid` and `env` of an unruly server.
pub async fn about(agent: &Api, server: &str) -> Value {
    agent.call(server, "about", json!({})).await.ok()["result"]["structuredContent"].take()
}

pub async fn read(agent: &Api, server: &str) -> Reply {
    agent.call(server, "read", json!({})).await
}

pub async fn write(agent: &Api, server: &str, text: &str) -> Reply {
    agent.call(server, "write", json!({"text": text})).await
}

/// Gets the server allowed in the agent's conversation. Nothing is sent to it.
pub async fn consent(instance: &Instance, agent: &Api, server: &str) {
    instance.admin.allow(&read(agent, server).await.asks(CONSENT)).await;
}

/// `choice` is `deny` or a scope.
pub async fn decide(person: &Api, approval: &str, choice: &str) -> Reply {
    let body =
        if choice == "deny" { json!({"decision": "deny"}) } else { json!({"decision": "allow", "scope": choice}) };
    person.post(&format!("/v1/approvals/{approval}"), body).await
}

pub async fn claim(instance: &Instance) -> Value {
    instance.admin.post("/v1/instance/claim", json!({"ownerSubject": "owner"})).await.ok()
}

pub async fn items(api: &Api, path: &str) -> Vec<Value> {
    api.get(path).await.ok()["items"].as_array().unwrap().clone()
}

/// One field of each item of a list.
pub async fn column(api: &Api, path: &str, field: &str) -> Vec<String> {
    items(api, path).await.iter().map(|item| item[field].as_str().unwrap_or_default().to_owned()).collect()
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(async || holds().await.then_some(()).ok_or(what)).await;
}

pub fn message(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

/// A legacy request with no session, from a client that cannot be asked anything.
pub async fn rpc(agent: &Api, path: &str, method: &str, params: Value) -> Value {
    Reply::to(posting(agent, path).json(&message(method, params))).await.ok()
}

pub fn posting(agent: &Api, path: &str) -> RequestBuilder {
    agent.request(Method::POST, path).header("accept", "application/json")
}

/// A response that stays open, and what has come of it so far.
pub struct Stream {
    response: reqwest::Response,
    pub text: String,
}

impl Stream {
    pub async fn open(request: RequestBuilder) -> Self {
        Self { response: request.send().await.unwrap().error_for_status().unwrap(), text: String::new() }
    }

    /// Reads until a whole event holds `wanted`, and returns its data.
    pub async fn event_with(&mut self, wanted: &str) -> Value {
        loop {
            let whole = self.text.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(wanted));
            if let Some(data) = whole.filter_map(|line| line.strip_prefix("data:")).next() {
                return serde_json::from_str(data).unwrap();
            }
            let chunk = self.response.chunk().await.unwrap();
            let chunk = chunk.unwrap_or_else(|| panic!("the stream ended without {wanted}: {}", self.text));
            self.text += &String::from_utf8_lossy(&chunk);
        }
    }
}

pub async fn events(api: &Api) -> Stream {
    Stream::open(api.request(Method::GET, "/v1/events")).await
}

/// The parent of a process that has not ended.
fn parent_of(pid: i64) -> Option<i64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.next())?.parse().ok()
}

pub async fn ended(pid: i64) {
    until(&format!("process {pid} ends"), async || parent_of(pid).is_none()).await;
}

/// The id and command line of every process.
pub fn processes() -> impl Iterator<Item = (i64, String)> {
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter_map(|pid| Some((pid, fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?.replace('\0', " "))))
}

/// Those under the instance.
pub fn descendants(instance: &Instance) -> Vec<(i64, String)> {
    let root = i64::from(instance.pid().as_raw_nonzero().get());
    let is_under = |pid: i64| std::iter::successors(parent_of(pid), |pid| parent_of(*pid)).any(|pid| pid == root);
    processes().filter(|(pid, _)| is_under(*pid)).collect()
}

/// One of the figures in KiB that the kernel keeps of the instance's memory, such as `RssAnon`.
pub fn memory(instance: &Instance, figure: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", instance.pid().as_raw_nonzero())).unwrap();
    status.split_once(&format!("{figure}:")).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// How long a test runs, which an environment variable can raise.
pub fn amount(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| text.parse().expect(variable))
}
