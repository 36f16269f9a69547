//! `mcplane claim`.

use anyhow::Result;
use serde_json::json;

use crate::options::Options;
use crate::output::{self, text};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The subject who owns the instance, such as ops@example.com.
    owner: String,
    /// Do not ask for confirmation.
    #[arg(short, long)]
    yes: bool,
    /// Only say which servers would stop.
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Arguments { owner, yes, dry_run }: Arguments, options: &Options) -> Result<()> {
    let client = options.client()?;
    let body = json!({"ownerSubject": owner});
    let claim = |dry_run| client.post(&["instance", "claim"]).query(&[("dryRun", dry_run)]).json(&body).send();
    let preview = claim(true).await?;
    let stopped = text(&preview.value()["stopped"]);
    let warning = match &*stopped {
        "" => "No stdio server is running, so none stops.".to_owned(),
        names => format!("These stdio servers will stop: {names}."),
    };
    if dry_run {
        return options.output.show(&preview, |_| warning);
    }
    output::note(&format!("A claim lets other people in, forbids stdio servers and cannot be undone.\n{warning}"));
    terminal::confirm(&format!("Claim the instance for {owner}?"), yes)?;
    options.output.show(&claim(false).await?, |claimed| {
        output::key_values([
            ("Claimed by", text(&claimed["spec"]["ownerSubject"])),
            ("Stopped", text(&claimed["stopped"])),
        ])
    })
}
