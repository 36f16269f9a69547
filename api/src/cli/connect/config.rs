//! A client's configuration. It names a file that holds the client's own token, so it holds no secret itself.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use mcplane_crds::digest;
use serde_json::json;

use super::{Arguments, local};
use crate::cli::client::{Client, Json, Refusal};
use crate::cli::output::{self, Format, text};
use crate::cli::{Options, login};
use crate::problem::Code;

#[derive(Clone, Copy, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum App {
    ClaudeDesktop,
    ClaudeCode,
    Vscode,
    Cursor,
}

pub async fn print(app: App, arguments: &Arguments, options: &Options) -> Result<()> {
    let whereabouts = &options.whereabouts;
    local::ensure_running(whereabouts).await?;
    let directory = whereabouts.directory()?;
    // A client starts its servers with an environment of its own, so nothing is left to a variable.
    let mut args = vec!["connect".into(), "--data-dir".into(), directory.display().to_string()];
    let settings = [
        ("--url", whereabouts.url()?.map(String::from)),
        ("--toolset", arguments.toolset.clone()),
        ("--names", Some(arguments.names.clone()).filter(|names| names != "short")),
        ("--token-file", token_file(app, arguments, options).await?.map(|file| file.display().to_string())),
    ];
    args.extend(settings.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten());
    let mut entry = json!({"command": std::env::current_exe()?.display().to_string(), "args": args});
    let (section, file) = match app {
        App::ClaudeDesktop => ("mcpServers", "claude_desktop_config.json"),
        App::ClaudeCode => ("mcpServers", ".mcp.json"),
        App::Vscode => ("servers", ".vscode/mcp.json"),
        App::Cursor => ("mcpServers", ".cursor/mcp.json"),
    };
    if matches!(app, App::ClaudeCode | App::Vscode) {
        entry["type"] = "stdio".into();
    }
    output::note(&format!("Merge this into {file}, and restart the client."));
    Format::Json.show(&Json::of(&json!({section: {"mcplane": entry}})), text)
}

/// The token from last time, if it is still good. Nothing for a person who has logged in and may not issue tokens.
async fn token_file(app: App, arguments: &Arguments, options: &Options) -> Result<Option<PathBuf>> {
    let (whereabouts, name) = (&options.whereabouts, <&str>::from(app));
    let purpose = digest(&(whereabouts.url()?.map(String::from), &arguments.toolset));
    let file = whereabouts.directory()?.join("clients").join(format!("{name}-{}.token", &purpose[..8]));
    if file.exists() {
        match Client::new(whereabouts.for_agent(Some(&file))?)?.get(&["whoami"]).send().await {
            Err(error) if Refusal::of(&error, Code::Unauthenticated).is_some() => {}
            outcome => return outcome.map(|_| Some(file)),
        }
    }
    let (client, request) = (options.client()?, json!({"name": name, "toolset": arguments.toolset}));
    let issued = match client.post(&["tokens"]).json(&request).send().await {
        Err(error) if Refusal::of(&error, Code::Forbidden).is_some() && whereabouts.needs_login()?.is_some() => {
            output::note("Only an admin issues tokens, so the client will use your login for as long as that lasts.");
            return Ok(None);
        }
        issued => issued?.value(),
    };
    login::keep(&file, &text(&issued["token"])).with_context(|| format!("cannot write {}", file.display()))?;
    output::note(&format!("Issued the token {} for {name}. `mcplane token revoke` ends it.", text(&issued["id"])));
    Ok(Some(file))
}
