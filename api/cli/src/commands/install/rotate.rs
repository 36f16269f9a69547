//! Replaces a server's secrets when its registry entry is unavailable.

use anyhow::Result;
use mcplane_crds::McpServerSpec;
use mcplane_gateway::admin::{own_keys, without_scheme};
use serde_json::{Map, Value, json};

use crate::client::Client;
use crate::{output, readiness, terminal};

type Secrets = Map<String, Value>;

/// The server's spec, if it reads each of these keys from its own Secret.
pub async fn spec_using(client: &Client, server: &str, secrets: &Secrets) -> Option<McpServerSpec> {
    let mut found = client.server(server).await.ok()?.value();
    let spec: McpServerSpec = serde_json::from_value(found["spec"].take()).ok()?;
    let read = own_keys(server, &spec);
    secrets.keys().all(|key| read.contains(key)).then_some(spec)
}

pub async fn run(client: &Client, server: &str, spec: McpServerSpec, given: &Secrets, yes: bool) -> Result<()> {
    let bare = |key: &str, value: &Value| json!(without_scheme(&spec, key, value.as_str().unwrap_or_default()));
    let secrets: Secrets = given.iter().map(|(key, value)| (key.clone(), bare(key, value))).collect();
    output::note(&format!("No entry can be had for {server}, so only its secrets are replaced."));
    terminal::confirm("Go on?", yes)?;
    client.put(&["servers", server]).json(&json!({"spec": spec, "secrets": secrets})).send().await?;
    if spec.enabled { readiness::until_ready(client, &[server], None).await } else { Ok(()) }
}
