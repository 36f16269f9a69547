//! `mcplane secret`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::options::Options;
use crate::output::{self, text};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The handle, or the link that the agent gave. The secret is asked for, or read from standard input.
    handle: String,
}

pub async fn run(Arguments { handle }: Arguments, options: &Options) -> Result<()> {
    let client = options.client()?;
    let path = ["secret-handles", handle.rsplit('/').next().unwrap_or_default()];
    let request = client.get(&path).send().await?.value();
    ensure!(request["filled"] != true, "this secret has been entered already");
    let fields = [
        ("Server", "server"),
        ("Entry", "entry"),
        ("Its publisher says", "description"),
        ("The secret goes to", "recipient"),
    ];
    output::note(&output::key_values(fields.map(|(name, field)| (name, text(&request[field])))));
    let value = terminal::read_secret(&text(&request["key"]))?;
    let filled = client.post(&path).json(&json!({"value": value})).send().await?;
    options.output.show(&filled, |_| "Saved. Tell the agent to go on.".into())
}
