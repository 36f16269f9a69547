//! `mcplane logs`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::client::{Client, Code, has_code};
use crate::options::Options;
use crate::output::{self, Format, Json, text};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Arguments {
    /// A stdio server.
    server: String,
    /// Go on printing new lines.
    #[arg(short, long)]
    follow: bool,
    /// Begin with only this many of the last lines.
    #[arg(long, value_name = "LINES")]
    tail: Option<usize>,
}

#[derive(Deserialize)]
struct Lines {
    items: Vec<String>,
    /// An instance of 0.1.0 gives none.
    position: Option<String>,
}

async fn read(client: &Client, server: &str, after: Option<&str>) -> Result<Lines> {
    client.get(&["servers", server, "logs"]).query(&[("after", after)]).send().await?.parse()
}

pub async fn run(Arguments { server, follow, tail }: Arguments, options: &Options) -> Result<()> {
    let client = options.client()?;
    let mut seen = read(&client, &server, None).await?;
    if seen.items.is_empty() {
        let is_remote = client.server(&server).await?.value()["spec"].get("remote").is_some();
        anyhow::ensure!(!is_remote, "{server} is a remote server, and only stdio servers have a log here");
    }
    let first = output::last(&seen.items, tail.unwrap_or(usize::MAX));
    if !follow && options.output != Format::Table {
        return options.output.list(first.iter().map(Json::of).collect(), &[], "");
    }
    let print = |lines: &[String]| lines.iter().try_for_each(|line| options.output.entry(&Json::of(line), text));
    print(first)?;
    if !follow {
        return Ok(());
    }
    loop {
        let after =
            seen.position.as_deref().context("this instance is of an earlier release, and cannot be followed")?;
        tokio::time::sleep(POLL_INTERVAL).await;
        match read(&client, &server, Some(after)).await {
            // This happens while a pod is replaced.
            Err(error) if has_code(&error, &[Code::ServerUnavailable]) => {}
            Err(error) => return Err(error),
            Ok(now) => {
                print(&now.items)?;
                seen = now;
            }
        }
    }
}
