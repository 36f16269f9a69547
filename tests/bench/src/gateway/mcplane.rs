//! mcplane as people run it: every protection is on, and there is a secret to look for in each result.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::sidecar::ONLY_REVISION;
use super::{Gateway, Servers, Transport};
use crate::client::Endpoint;
use crate::destinations::Destinations;
use crate::http::{self, Connection, Message};
use crate::issuer;
use crate::process::Process;

pub const SECRET: &str = "bench-7Qm2Xv9LkP4sWd8RtY3nHc6JbF5gZa1E";
/// Harder to look for: a short one, and two with characters that encoders escape.
const OTHER_SECRETS: [&str; 3] = [
    "hunter22",
    "q8Zr1XUtnFE/K7MdEnG0/bPxRf4CYw2aLp9vTs6u",
    "https://hooks.example.com/T0/B0?v=1&key=aZ81kdjfhQQpw03nvbXk",
];

/// How the instance differs from a fresh one on which a person has consented.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Setup {
    #[default]
    Plain,
    Postgres,
    TwoThreads,
    /// The server holds [`OTHER_SECRETS`] too.
    MoreSecrets,
    /// Claimed, and called with a token of the upstream's issuer.
    Jwt,
    /// Calls name no conversation, and need no consent.
    StandingGrant,
    /// The conversation is tainted, `send` is a write, and a person has allowed these.
    Allowed(Destinations),
}

#[derive(Default)]
pub struct Variant<'a> {
    pub setup: Setup,
    pub database_url: Option<&'a str>,
    /// What each server has besides its transport.
    pub spec: Value,
    /// More of the manifest.
    pub resources: &'a str,
}

pub async fn start(program: &Path, servers: &Servers) -> Result<Gateway> {
    start_with(program, servers, Variant::default()).await
}

pub async fn start_with(program: &Path, servers: &Servers, variant: Variant<'_>) -> Result<Gateway> {
    let Serving { mut process, port, .. } = serve(program, servers, &variant).await?;
    let admin = authorization(&process, "data/admin.token")?;
    process.wait_for("its servers were Ready", async |_| all_ready(port, &admin, servers).await).await?;
    let headers = match variant.setup {
        Setup::Jwt => format!("Authorization: Bearer {}\r\n", issuer::token(servers.only_port()?)?),
        _ => authorization(&process, "data/agent.token")?,
    };
    let mut endpoint = Endpoint { port, path: "/mcp", tool_prefix: format!("mcp__{}__", Servers::FIRST), headers };
    if variant.setup != Setup::StandingGrant {
        endpoint.headers += "X-Conversation-Id: bench\r\n";
        consent(&endpoint, &admin).await?;
    }
    if let Setup::Allowed(destinations) = variant.setup {
        destinations.create(&process)?;
        allow_destinations(&endpoint, &admin, destinations).await?;
    }
    Ok(Gateway { endpoint, process: Some(process) })
}

/// A first start, which also has to create the database, the keys and the tokens.
pub async fn time_to_ready(program: &Path, servers: &Servers) -> Result<Duration> {
    Ok(serve(program, servers, &Variant::default()).await?.took)
}

/// An instance with no manifest, as `mcplane init` finds one.
pub async fn serve_empty(program: &Path, home: TempDir) -> Result<Process> {
    let args = ["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"];
    let mut process = Process::spawn(home, program, &args)?;
    process.wait_for("/readyz succeeded", ready_port).await?;
    Ok(process)
}

struct Serving {
    process: Process,
    port: u16,
    /// From the spawn to the first success of `/readyz`.
    took: Duration,
}

async fn serve(program: &Path, servers: &Servers, variant: &Variant<'_>) -> Result<Serving> {
    let dir = tempfile::tempdir()?;
    fs::write(
        dir.path().join("servers.yaml"),
        manifest(servers, variant.spec.clone(), variant.setup) + &settings(servers, variant.setup)? + variant.resources,
    )?;
    let start = Instant::now();
    let mut args = vec!["serve", "-f", "servers.yaml", "--listen", "127.0.0.1:0", "--data-dir", "data"];
    if variant.setup == Setup::Postgres {
        args.extend(["--database-url", variant.database_url.context("give an empty database in --database-url")?]);
    }
    if variant.setup == Setup::TwoThreads {
        args.push("--threads=2");
    }
    let mut process = Process::spawn_with(dir, program, &args, &servers.environment())?;
    let port = process.wait_for("/readyz succeeded", ready_port).await?;
    Ok(Serving { process, port, took: start.elapsed() })
}

fn settings(servers: &Servers, setup: Setup) -> Result<String> {
    let (kind, spec) = match setup {
        Setup::Plain | Setup::Postgres | Setup::TwoThreads | Setup::MoreSecrets | Setup::Allowed(_) => {
            return Ok(String::new());
        }
        Setup::StandingGrant => {
            ("McpPolicy", json!({"standingGrants": [{"subjects": ["owner"], "servers": [Servers::FIRST]}]}))
        }
        Setup::Jwt => {
            let provider = json!({"issuer": issuer::url(servers.only_port()?), "audience": issuer::AUDIENCE});
            let binding = json!({"role": "writer", "subjects": [issuer::SUBJECT]});
            (
                "McpInstance",
                json!({"ownerSubject": "owner", "identityProviders": [provider], "roleBindings": [binding]}),
            )
        }
    };
    Ok(resource(kind, "default", spec))
}

/// One document of a manifest.
pub fn resource(kind: &str, name: &str, spec: Value) -> String {
    let resource =
        json!({"apiVersion": "mcplane.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    format!("---\n{resource}\n")
}

fn manifest(servers: &Servers, mut spec: Value, setup: Setup) -> String {
    let reference = json!({"secretKeyRef": {"name": "bench", "key": "token"}});
    match &servers.transport {
        remote @ (Transport::Http { .. } | Transport::Https { .. }) => {
            spec["remote"] = json!({"url": remote.url(), "bearerToken": reference});
        }
        remote @ Transport::Sidecar { .. } => {
            let revision = json!({"name": mcplane_sidecar::REVISION.as_str(), "value": ONLY_REVISION});
            spec["remote"] = json!({"url": remote.url(), "bearerToken": reference, "headers": [revision]});
        }
        Transport::Stdio { program, args } => {
            spec["stdio"]["command"] = json!([program]);
            spec["stdio"]["args"] = json!(args);
            spec["stdio"]["env"] = json!([{"name": "TOKEN", "valueFrom": reference}]);
        }
    }
    if let Setup::Allowed(destinations) = setup {
        spec["toolOverrides"] = json!([{"name": "send", "readOnly": false, "destinations": [destinations.argument()]}]);
    }
    let mut values = json!({"token": SECRET});
    if setup == Setup::MoreSecrets {
        let headers = OTHER_SECRETS.iter().enumerate().map(|(number, value)| {
            let key = format!("x-{number}");
            values[&key] = json!(value);
            json!({"name": key, "valueFrom": {"secretKeyRef": {"name": "bench", "key": key}}})
        });
        spec["remote"]["headers"] = headers.collect();
    }
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "bench", "labels": {"mcplane.dev/secret": "true"}},
        "stringData": values,
    });
    let server = |name| json!({"apiVersion": "mcplane.dev/v1alpha1", "kind": "McpServer", "metadata": {"name": name}, "spec": spec});
    std::iter::once(secret).chain(servers.names().map(server)).map(|resource| format!("---\n{resource}\n")).collect()
}

async fn ready_port(process: &Process) -> Result<u16> {
    let url = fs::read_to_string(process.file("data/url"))?;
    let port = url.trim().trim_end_matches('/').rsplit(':').next().context("no port")?.parse()?;
    let reply = request("GET", port, "/readyz", "", "").await?;
    ensure!(reply.is_success(), "{}", reply.excerpt());
    Ok(port)
}

async fn all_ready(port: u16, admin: &str, servers: &Servers) -> Result<()> {
    let reply = request("GET", port, "/v1/servers?limit=1000", admin, "").await?;
    let list: Value = serde_json::from_slice(&reply.body).with_context(|| reply.excerpt())?;
    let items = list["items"].as_array().with_context(|| reply.excerpt())?;
    ensure!(items.len() >= servers.count, "{} of {} servers are listed", items.len(), servers.count);
    for server in items {
        let mut conditions = server["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        ensure!(ready, "{} has the status {}", server["metadata"]["name"], server["status"]);
    }
    Ok(())
}

/// Insists on the refusal, so that the figures cannot come from a gateway whose consent check is off.
pub async fn consent(Endpoint { port, tool_prefix, headers, .. }: &Endpoint, admin: &str) -> Result<()> {
    let path = format!("/v1/tools/{tool_prefix}echo/call");
    let refusal = request("POST", *port, &path, headers, r#"{"arguments":{"text":"hello"}}"#).await?;
    let problem: Value = serde_json::from_slice(&refusal.body).unwrap_or_default();
    let id = problem["approval"]["id"].as_str();
    let id = id.with_context(|| format!("the first call did not ask for consent: {}", refusal.excerpt()))?;
    allow(*port, admin, id).await
}

/// Insists on a review before and on one for another destination after, so that the figures are those of a check.
async fn allow_destinations(endpoint: &Endpoint, admin: &str, destinations: Destinations) -> Result<()> {
    let Endpoint { port, tool_prefix, headers, .. } = endpoint;
    let call = async |tool: &str, arguments: Value| {
        let path = format!("/v1/tools/{tool_prefix}{tool}/call");
        request("POST", *port, &path, headers, &json!({"arguments": arguments}).to_string()).await
    };
    let review_of = async |destination: &str| {
        let refusal = call("send", json!({destinations.argument(): destination})).await?;
        let problem: Value = serde_json::from_slice(&refusal.body).unwrap_or_default();
        let id = problem["approval"]["id"].as_str().map(String::from);
        id.with_context(|| format!("a write to {destination} was not held: {}", refusal.excerpt()))
    };
    let read = call("echo", json!({"text": "This taints the conversation."})).await?;
    ensure!(read.is_success(), "cannot read: {}", read.excerpt());
    for destination in destinations.to_allow() {
        let path = format!("/v1/approvals/{}", review_of(&destination).await?);
        let reply = request("POST", *port, &path, admin, r#"{"decision":"allow","scope":"destinations"}"#).await?;
        ensure!(reply.is_success(), "cannot allow {destination}: {}", reply.excerpt());
    }
    review_of(destinations.not_allowed()).await?;
    Ok(())
}

/// Fails unless redaction and the label are at work, and the audit trail has an entry for each of the calls made.
pub async fn check_protections(gateway: &Gateway, calls: usize) -> Result<()> {
    let Endpoint { port, tool_prefix, headers, .. } = &gateway.endpoint;
    let admin = authorization(gateway.process.as_ref().context("no process")?, "data/admin.token")?;
    let reply = request("GET", *port, "/v1/audit?limit=1", &admin, "").await?;
    let newest = serde_json::from_slice::<Value>(&reply.body)?["items"][0]["id"].as_u64();
    ensure!(newest >= Some(calls as u64), "{calls} calls were made, and the audit trail ends with {}", reply.excerpt());

    let body = json!({"arguments": {"text": SECRET}}).to_string();
    for tool in ["echo", "blob"] {
        let reply = request("POST", *port, &format!("/v1/tools/{tool_prefix}{tool}/call"), headers, &body).await?;
        let text = String::from_utf8_lossy(&reply.body);
        ensure!(text.contains("<<<UNTRUSTED") && !text.contains(SECRET), "unguarded: {}", reply.excerpt());
    }
    Ok(())
}

/// A server's tools, with a new token.
pub async fn endpoint_for(port: u16, admin: &str, subject: &str, role: &str, server: &str) -> Result<Endpoint> {
    let claims = json!({"subject": subject, "role": role}).to_string();
    let reply = request("POST", port, "/v1/tokens", admin, &claims).await?;
    let issued: Value = serde_json::from_slice(&reply.body)?;
    let token = issued["token"].as_str().with_context(|| reply.excerpt())?;
    let headers = format!("Authorization: Bearer {token}\r\n");
    Ok(Endpoint { port, path: "/mcp", tool_prefix: format!("mcp__{server}__"), headers })
}

pub async fn allow(port: u16, admin: &str, id: &str) -> Result<()> {
    let reply = request("POST", port, &format!("/v1/approvals/{id}"), admin, r#"{"decision":"allow"}"#).await?;
    ensure!(reply.is_success(), "cannot give consent: {}", reply.excerpt());
    Ok(())
}

pub fn authorization(process: &Process, file: &str) -> Result<String> {
    let token = fs::read_to_string(process.file(file)).with_context(|| format!("cannot read {file}"))?;
    Ok(format!("Authorization: Bearer {}\r\n", token.trim()))
}

pub async fn request(method: &str, port: u16, path: &str, headers: &str, body: &str) -> Result<Message> {
    Connection::open(port).await?.exchange(&http::head(method, port, path, headers), body).await
}
