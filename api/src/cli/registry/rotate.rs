//! Replaces a server's secrets where its entry cannot be had.

use anyhow::Result;
use http::Method;
use mcplane_crds::McpServerSpec;
use mcplane_registry::credentials::bearer_token;
use serde_json::{Map, Value, json};

use crate::cli::client::Client;
use crate::cli::{output, readiness, terminal};

/// The server's spec, if it reads each of these keys from its own Secret.
pub async fn reader(client: &Client, server: &str, secrets: &Map<String, Value>) -> Option<McpServerSpec> {
    let mut found = client.get(&["servers", server]).send().await.ok()?.value();
    let spec: McpServerSpec = serde_json::from_value(found["spec"].take()).ok()?;
    let reads = |key: &String| spec.secret_references().any(|known| known.name == server && known.key == *key);
    secrets.keys().all(reads).then_some(spec)
}

pub async fn run(
    client: &Client,
    server: &str,
    spec: McpServerSpec,
    mut secrets: Map<String, Value>,
    yes: bool,
) -> Result<()> {
    if let Some(bearer) = spec.remote.as_ref().and_then(|remote| remote.bearer_token.as_ref())
        && let Some(value) = secrets.get_mut(&bearer.secret_key_ref.key)
        && let Some(token) = value.as_str().and_then(bearer_token).map(String::from)
    {
        *value = token.into();
    }
    output::note(&format!("No entry can be had for {server}, so only its secrets are replaced."));
    terminal::confirm("Go on?", yes)?;
    let body = json!({"spec": spec, "secrets": secrets});
    client.request(Method::PUT, &["servers", server]).json(&body).send().await?;
    match spec.enabled {
        true => readiness::report(client, &readiness::wait(client, &[server], None).await?).await,
        false => Ok(()),
    }
}
