//! `mcplane diff` and `accept`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::Client;
use crate::options::{Options, ServerName};
use crate::output::{self, Json, escape_invisible, items, text};
use crate::terminal;

#[derive(clap::Args)]
pub struct Accept {
    /// The server's name.
    server: String,
    /// Do not ask for confirmation.
    #[arg(short, long)]
    yes: bool,
    /// Accept without asking, but only what `mcplane diff` showed under this digest.
    #[arg(long)]
    digest: Option<String>,
}

pub async fn read(client: &Client, server: &str) -> Result<Json> {
    let request = client.get(&["servers", server, "definitions"]).without_timeout().send();
    terminal::with_progress(|| format!("Waiting for {server}."), request).await
}

/// Describes the changes. It is empty if there are none.
pub fn changes(server: &str, definitions: &Value) -> String {
    let show = |change: &Value| {
        let what =
            change.get("tool").map_or("instructions".into(), |tool| format!("tool {}", escape_invisible(&text(tool))));
        format!("{server}: {} {what}\n{}\n", text(&change["change"]), output::indented(&text(&change["diff"])))
    };
    items(&definitions["changes"]).iter().map(show).collect()
}

pub async fn diff(ServerName { server }: ServerName, options: &Options) -> Result<()> {
    options.output.show(&read(&options.client()?, &server).await?, |definitions| match changes(&server, definitions) {
        none if none.is_empty() => format!("The definitions of {server} are as pinned."),
        changes => format!("{changes}Digest: {}", text(&definitions["digest"])),
    })
}

pub async fn accept(Accept { server, yes, digest }: Accept, options: &Options) -> Result<()> {
    let client = options.client()?;
    let current = client.server(&server).await?;
    let is_locked = current.value()["spec"]["pinning"].get("tools").is_some();
    ensure!(!is_locked, "the digests of {server} are in its manifest; update them with `mcplane lock -f FILE`");
    let definitions = read(&client, &server).await?.value();
    let changes = changes(&server, &definitions);
    if changes.is_empty() {
        return options.output.show(&current, |_| format!("The definitions of {server} are as pinned."));
    }
    output::note(&changes);
    terminal::confirm("Accept these changes?", yes || digest.is_some())?;
    let body = json!({"digest": digest.unwrap_or_else(|| text(&definitions["digest"]))});
    let accepted = client.post(&["servers", &server, "definitions"]).json(&body).send().await?;
    options.output.show(&accepted, |_| format!("The definitions of {server} are accepted."))
}
