//! What several subjects set up in the same way.

use std::process::Output;

use mcplane_tests::{Api, Instance, Reply, Upstream, binary, resource, standing_grant};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

pub const CONSENT: &str = "external_tools";
pub const REVIEW: &str = "write_review";

/// An instance with the untrusted server `web` and the trusted server `db`.
pub struct Scene {
    pub instance: Instance,
    pub web: Upstream,
    pub db: Upstream,
}

impl Scene {
    /// `more` is applied through the API, so that a test can change it.
    pub async fn unconsented(more: &[Value]) -> Self {
        let (web, db) = (Upstream::start().await.with_prompt_and_resource(), Upstream::start().await);
        let instance = Instance::start(&[]).await;
        let mut trusted = db.server("db");
        trusted["spec"]["trust"] = "Trusted".into();
        instance.admin.apply(&[&[web.server("web"), trusted], more].concat()).await.ok();
        tokio::join!(instance.admin.ready("web"), instance.admin.ready("db"));
        Self { instance, web, db }
    }

    pub async fn with(more: &[Value]) -> Self {
        Self::unconsented(&[&[standing_grant(&["web", "db"])], more].concat()).await
    }

    pub async fn apply(&self, resource: Value) {
        self.instance.admin.apply(&[resource]).await.ok();
    }

    pub async fn last_call(&self) -> Value {
        self.instance.admin.get("/v1/audit?event=call&limit=1").await.ok()["items"][0].take()
    }

    pub async fn pending(&self) -> Value {
        self.instance.admin.get("/v1/approvals").await.ok()["items"].take()
    }
}

pub fn rule(name: &str, when: &str, action: &str) -> Value {
    json!({"name": name, "when": when, "action": action})
}

pub fn rules(rules: &[Value]) -> Value {
    resource("McpPolicy", "guard", json!({"rules": rules}))
}

pub fn toolset(name: &str, spec: Value) -> Value {
    resource("McpToolset", name, spec)
}

/// Makes the instance one of many users.
pub fn claim() -> Value {
    resource("McpInstance", "default", json!({"ownerSubject": "owner", "privateDestinations": ["127.0.0.1"]}))
}

pub async fn rpc(api: &Api, path: &str, method: &str, params: Value) -> Reply {
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    Reply::to(api.request(Method::POST, path).header("accept", "application/json").json(&message)).await
}

/// The whole JSON-RPC response.
pub async fn call(api: &Api, path: &str, name: &str, arguments: Value) -> Value {
    rpc(api, path, "tools/call", json!({"name": name, "arguments": arguments})).await.ok()
}

pub async fn listed(api: &Api, path: &str) -> Vec<String> {
    names(&rpc(api, path, "tools/list", json!({})).await.ok()["result"]["tools"])
}

pub fn names(tools: &Value) -> Vec<String> {
    tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

pub fn text(response: &Value) -> &str {
    response["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {response}"))
}

pub fn mcplane(data: &std::path::Path) -> Command {
    let mut command = Command::new(binary("mcplane"));
    command.env("MCPLANE_DATA_DIR", data).env_remove("MCPLANE_URL").env_remove("MCPLANE_TOKEN").kill_on_drop(true);
    command
}

/// What a command that succeeds prints.
pub async fn as_admin(instance: &Instance, words: &[&str]) -> String {
    let mut command = mcplane(&instance.path("data"));
    command.args(words).current_dir(instance.path("")).env("MCPLANE_TOKEN", &instance.admin.token);
    let Output { status, stdout, stderr } = command.output().await.unwrap();
    assert!(status.success(), "{words:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}
