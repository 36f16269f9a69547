//! Replaces a server's secrets where its entry cannot be had.

use anyhow::Result;
use http::Method;
use mcplane_crds::McpServerSpec;
use serde_json::{Map, Value, json};

use crate::client::Client;
use crate::{output, readiness, terminal};
use mcplane_gateway::admin::{own_keys, without_scheme};

/// The server's spec, if it reads each of these keys from its own Secret.
pub async fn reader(client: &Client, server: &str, secrets: &Map<String, Value>) -> Option<McpServerSpec> {
    let mut found = client.get(&["servers", server]).send().await.ok()?.value();
    let spec: McpServerSpec = serde_json::from_value(found["spec"].take()).ok()?;
    let read = own_keys(server, &spec);
    secrets.keys().all(|key| read.contains(key)).then_some(spec)
}

pub async fn run(
    client: &Client,
    server: &str,
    spec: McpServerSpec,
    mut secrets: Map<String, Value>,
    yes: bool,
) -> Result<()> {
    for (key, value) in &mut secrets {
        *value = without_scheme(&spec, key, value.as_str().unwrap_or_default()).into();
    }
    output::note(&format!("No entry can be had for {server}, so only its secrets are replaced."));
    terminal::confirm("Go on?", yes)?;
    let body = json!({"spec": spec, "secrets": secrets});
    client.request(Method::PUT, &["servers", server]).json(&body).send().await?;
    match spec.enabled {
        true => readiness::until_ready(client, &[server], None).await,
        false => Ok(()),
    }
}
