//! `mcplane secret`, and reading a secret without showing it.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use console::Term;
use serde_json::json;

use crate::Options;
use crate::output::{self, text};
use mcplane_gateway::escape::escape_invisible;

#[derive(clap::Args)]
pub struct Arguments {
    /// The handle, or the link that the agent gave. The secret is asked for, or read from standard input.
    handle: String,
}

/// From the keyboard with no echo, or else all of standard input.
pub fn read(what: &str) -> Result<String> {
    let secret = match io::stdin().is_terminal() {
        true => Term::stderr()
            .write_str(&format!("{}: ", escape_invisible(what)))
            .and_then(|()| Term::stderr().read_secure_line()),
        false => io::read_to_string(io::stdin()),
    };
    Ok(secret.context("cannot read the secret")?.trim().to_owned())
}

pub async fn run(Arguments { handle }: Arguments, options: &Options) -> Result<()> {
    let (client, path) = (options.client()?, ["secret-handles", handle.rsplit('/').next().unwrap_or_default()]);
    let asked = client.get(&path).send().await?.value();
    ensure!(asked["filled"] != true, "this secret has been entered already");
    let facts = [
        ("Server", "server"),
        ("Entry", "entry"),
        ("Its publisher says", "description"),
        ("The secret goes to", "recipient"),
    ];
    output::note(&output::facts(facts.map(|(name, field)| (name, text(&asked[field])))));
    let filled = client.post(&path).json(&json!({"value": read(&text(&asked["key"]))?})).send().await?;
    options.output.show(&filled, |_| "Saved. Tell the agent to go on.".into())
}
