//! `mcplane hook`: a client runs it at a chat's events, and it tells the instance what MCP does not.
//!
//! Clients show a hook's output to the model, and some take a failure for a refusal. So it succeeds, and prints
//! nothing but the answer that a rule under a tool's old name calls for.

mod event;
mod placement;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcplane_destinations::{OwnReads, typed_hosts};
use mcplane_gateway::hook_reports::HookReport;
use tokio::time::timeout;

pub use self::event::Event;
use self::placement::Placement;
use super::connect::autostart;
use super::init::old_rules;
use crate::apps::App;
use crate::chats::Chats;
use crate::client::{Client, InstanceOptions};
use crate::options::Options;
use crate::{files, output};

const MAX_EVENT_BYTES: usize = 64 << 20;
/// This is less than the time that clients are told to wait for the hook.
const REPORT_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub struct Arguments {
    /// The client that writes an event to the standard input.
    client: App,
    /// A file that holds a token which was issued for the hook.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    ensure!(!std::io::stdin().is_terminal(), "a client runs this command, once `mcplane init` has set it up");
    if let Err(error) = handle(&arguments, &options.instance).await {
        output::note(&format!("mcplane hook: {error:#}"));
    }
    Ok(())
}

async fn handle(arguments: &Arguments, instance: &InstanceOptions) -> Result<()> {
    let event = Event::parse(&files::read_text(std::io::stdin(), MAX_EVENT_BYTES).context("cannot read the event")?)?;
    if let Err(error) = apply_old_rules(arguments.client, &event, instance) {
        output::note(&format!("mcplane hook: {error:#}"));
    }
    let chats = Chats::of_client(arguments.client, &instance.directory()?);
    for host in typed_hosts(event.scheduled()) {
        chats.records.add_scheduled(&host.value)?;
    }
    let placement = Placement::of(&event, &chats);
    let reads = OwnReads { directory: event.folder.clone(), home: etcetera::home_dir().unwrap_or_default() };
    let hosts = typed_hosts(&event.typed()).into_iter().map(|host| host.value);
    let report = HookReport {
        typed_hosts: hosts.filter(|host| !chats.records.is_scheduled(host)).collect(),
        credential_file: event.credential_file(&reads),
        continues: placement.continues.clone(),
        client: arguments.client.name().into(),
        folder: event.folder.to_str().map(String::from),
    };
    let sent = timeout(REPORT_TIMEOUT, send(arguments, instance, &placement.conversation, &report)).await;
    let sent = sent.context("the instance did not answer in time").flatten();
    if sent.is_ok() || placement.continues.is_empty() {
        placement.remember(&event, &chats)?;
    }
    sent
}

fn apply_old_rules(client: App, event: &Event, instance: &InstanceOptions) -> Result<()> {
    let (App::ClaudeCode, Some(tool)) = (client, event.tool_to_call()) else { return Ok(()) };
    // The event's folder follows the agent's `cd`, and the settings do not.
    let project = std::env::var_os("CLAUDE_PROJECT_DIR").map_or_else(|| event.folder.clone(), PathBuf::from);
    match old_rules::answer(&instance.directory()?, &project, tool)? {
        Some(answer) => output::print(&answer.to_string()),
        None => Ok(()),
    }
}

async fn send(
    arguments: &Arguments,
    instance: &InstanceOptions,
    conversation: &str,
    report: &HookReport,
) -> Result<()> {
    // Most events have nothing to report, and so need no instance.
    if !report.has_news() {
        return Ok(());
    }
    autostart::ensure_running_for_client(instance, arguments.token_file.as_deref()).await?;
    let client = Client::new(instance.for_agent(arguments.token_file.as_deref())?)?;
    client.post(&["conversations", conversation, "reports"]).json(report).send().await.map(drop)
}
