//! A client's configuration. It names the client's own token file or login, so it holds no secret itself.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use mcplane_crds::digest;
use serde_json::json;

use super::login::{Login, Settings};
use super::{Arguments, autostart, flags};
use crate::client::{Client, Code, Refusal};
use crate::commands::Options;
use crate::files;
use crate::local::data_dir;
use crate::output::{self, Format, Json, text};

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
    autostart::ensure_running(whereabouts).await?;
    let directory = whereabouts.directory()?;
    // A client starts its servers with an environment of its own, so nothing is left to a variable.
    let mut args = vec!["connect".into(), "--data-dir".into(), directory.display().to_string()];
    let token_file = token_file(app, arguments, options).await?;
    args.extend(flags([
        ("--url", whereabouts.url()?.map(String::from)),
        ("--toolset", arguments.toolset.clone()),
        ("--names", Some(arguments.names.clone()).filter(|names| names != "short")),
        ("--token-file", token_file.as_ref().map(|file| file.display().to_string())),
    ]));
    let profile = arguments.settings.profile.clone().or_else(|| Some(<&str>::from(app).into()));
    let settings = Settings { profile, ..arguments.settings.clone() };
    if let Some(login) = Login::of(whereabouts, &settings)?.filter(|_| token_file.is_none()) {
        login.discover().await?;
        args.extend(settings.words());
        output::note(&format!("The client will open a browser for you to log in. To do that now, {}.", login.advice()));
    }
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

/// The token from last time, if it is still good. Nothing for a user of another instance who cannot issue one.
async fn token_file(app: App, arguments: &Arguments, options: &Options) -> Result<Option<PathBuf>> {
    let (whereabouts, name) = (&options.whereabouts, <&str>::from(app));
    let purpose = digest(&(whereabouts.url()?.map(String::from), &arguments.toolset));
    let file = whereabouts.directory()?.join(data_dir::CLIENTS_DIR).join(format!("{name}-{}.token", &purpose[..8]));
    if file.exists() {
        match Client::new(whereabouts.for_agent(Some(&file))?)?.get(&["whoami"]).send().await {
            Err(error) if Refusal::of(&error, Code::Unauthenticated).is_some() => {}
            outcome => return outcome.map(|_| Some(file)),
        }
    }
    let needs_login = whereabouts.needs_login()?.is_some();
    let client = match options.client() {
        Err(_) if needs_login => return Ok(None),
        client => client?,
    };
    let issued = match client.post(&["tokens"]).json(&json!({"name": name, "toolset": arguments.toolset})).send().await
    {
        Err(error) if needs_login && Refusal::is_among(&error, &[Code::Forbidden, Code::Unauthenticated]) => {
            return Ok(None);
        }
        issued => issued?.value(),
    };
    files::keep_secret(&file, &text(&issued["token"]))?;
    output::note(&format!("Issued the token {} for {name}. `mcplane token revoke` ends it.", text(&issued["id"])));
    Ok(Some(file))
}
