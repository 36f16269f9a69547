//! What a client may reach: its toolset, its policy and its tokens.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mcplane_crds::toolset::ToolSelector;
use mcplane_crds::{McpPolicy, McpPolicySpec, McpToolset, McpToolsetSpec};
use mcplane_registry::import::limits::ToolLimits;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::record::Record;
use crate::apps::App;
use crate::client::{Client, Code, InstanceOptions, has_code};
use crate::local::data_dir;
use crate::output::{self, text};
use crate::{files, kept_token};

/// The name of the client's toolset and of its policy.
pub fn resource_name(app: App) -> String {
    format!("init-{}", app.name())
}

/// Only the client's token is in this group, so its consent and its rules hold for no other.
fn group(app: App) -> String {
    format!("init:{}", app.name())
}

pub fn connect_token_file(data: &Path, app: App) -> PathBuf {
    data.join(data_dir::CLIENTS_DIR).join(format!("{}-init.token", app.name()))
}

pub fn hook_token_file(data: &Path, app: App) -> PathBuf {
    data.join(data_dir::CLIENTS_DIR).join(format!("{}-hook.token", app.name()))
}

async fn existing<Spec: DeserializeOwned + Default>(client: &Client, kind: &str, name: &str) -> Result<Spec> {
    let all = client.get(&[kind]).all().await?;
    match all.iter().map(|item| item.value()).find(|item| output::name(item) == name) {
        Some(mut found) => Ok(serde_json::from_value(found["spec"].take())?),
        None => Ok(Spec::default()),
    }
}

/// Gives the client the `moved` servers with consent. Without consent it gets those that it has `kept`, and any that
/// no other client has, but for the `hidden`. What an admin has added stays.
pub async fn grant(
    client: &Client,
    app: App,
    moved: &[(&str, &ToolLimits)],
    kept: &[String],
    hidden: &[String],
) -> Result<()> {
    let name = resource_name(app);
    let group = group(app);
    let mut toolset: McpToolsetSpec = existing(client, "toolsets", &name).await?;
    let mut policy: McpPolicySpec = existing(client, "policies", &name).await?;
    let is_new = toolset == McpToolsetSpec::default();
    toolset.prompts_and_resources = true;
    toolset.unassigned_servers |= is_new;
    if is_new {
        toolset.tools.extend(hidden.iter().map(|server| no_tools_of(server)));
    }
    for server in kept {
        if !toolset.tools.iter().any(|known| known.server.as_ref() == Some(server)) {
            toolset.tools.push(ToolLimits::default().selector(server));
        }
    }
    for (server, limits) in moved {
        toolset.tools.retain(|selector| selector.server.as_deref() != Some(server));
        toolset.tools.push(limits.selector(server));
        if let Some(rule) = limits.review_rule(server, Some(&group)) {
            policy.rules.retain(|old| old.name != rule.name);
            policy.rules.push(rule);
        }
        if policy.standing_grants.is_empty() {
            let grant = json!({"groups": [group], "servers": [], "codingAgents": true});
            policy.standing_grants.push(serde_json::from_value(grant)?);
        }
        let consented = &mut policy.standing_grants[0].servers;
        if !consented.iter().any(|known| known == server) {
            consented.push((*server).into());
        }
    }
    apply(client, &name, toolset, policy).await
}

/// Takes a server from the client. One that `stays_named` keeps an empty place in the toolset, since a server that no
/// toolset names reaches every client.
pub async fn withdraw(client: &Client, app: App, server: &str, stays_named: bool) -> Result<()> {
    let name = resource_name(app);
    let mut toolset: McpToolsetSpec = existing(client, "toolsets", &name).await?;
    let mut policy: McpPolicySpec = existing(client, "policies", &name).await?;
    toolset.tools.retain(|selector| selector.server.as_deref() != Some(server));
    if stays_named {
        toolset.tools.push(no_tools_of(server));
    }
    policy.rules.retain(|rule| rule.servers != [server]);
    // The server that takes its place is in the grant already, so the list does not become empty.
    if let Some(grant) = policy.standing_grants.first_mut() {
        grant.servers.retain(|consented| consented != server);
    }
    apply(client, &name, toolset, policy).await
}

fn no_tools_of(server: &str) -> ToolSelector {
    ToolSelector { include: Some(Vec::new()), ..ToolLimits::default().selector(server) }
}

async fn apply(client: &Client, name: &str, toolset: McpToolsetSpec, policy: McpPolicySpec) -> Result<()> {
    let items = json!([McpToolset::new(name, toolset), McpPolicy::new(name, policy)]);
    client.post(&["apply"]).json(&json!({"apiVersion": "v1", "kind": "List", "items": items})).send().await?;
    Ok(())
}

/// Issues the client's tokens, unless those in its files are still valid.
pub async fn issue_tokens(client: &Client, instance: &InstanceOptions, app: App, record: &mut Record) -> Result<()> {
    let data = instance.directory()?;
    let connect = json!({
        "name": app.name(),
        "toolset": resource_name(app),
        "groups": [group(app)],
        "formApproval": true,
        "issuedFor": "connect",
    });
    let mut wanted = vec![(connect_token_file(&data, app), connect)];
    if app != App::ClaudeDesktop {
        let hook = json!({"name": format!("{} hook", app.name()), "role": "guest", "issuedFor": "hook"});
        wanted.push((hook_token_file(&data, app), hook));
    }
    for (file, request) in wanted {
        if kept_token::holder(instance, &file).await?.is_none() {
            let issued: Value = client.post(&["tokens"]).json(&request).send().await?.value();
            record.client(app).tokens.push(text(&issued["id"]));
            record.save()?;
            files::write_secret(&file, &text(&issued["token"]))?;
        }
    }
    Ok(())
}

/// Revokes the client's tokens, and deletes its toolset and its policy.
pub async fn take_back(client: &Client, data: &Path, app: App, tokens: &[String]) -> Result<()> {
    let name = resource_name(app);
    let tokens = tokens.iter().map(|id| ["tokens", id]);
    for path in tokens.chain([["policies", &name], ["toolsets", &name]]) {
        match client.delete(&path).send().await {
            Err(error) if !has_code(&error, &[Code::NotFound]) => return Err(error),
            _ => {}
        }
    }
    for file in [connect_token_file(data, app), hook_token_file(data, app)] {
        // A revoked token's file is harmless.
        let _ = std::fs::remove_file(file);
    }
    Ok(())
}
