//! `mcplane tools`.

use anyhow::Result;

use super::Options;
use super::output::{Column, clipped, text};

const DESCRIPTION_CHARS: usize = 80;
const COLUMNS: &[Column] = &[
    ("NAME", |tool| text(&tool["name"])),
    ("READ-ONLY", |tool| text(&tool["readOnly"])),
    ("DESCRIPTION", |tool| clipped(&text(&tool["description"]), DESCRIPTION_CHARS)),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this server's tools.
    server: Option<String>,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    let client = options.client()?;
    let tools = client.get(&["tools"]).query(&[("server", &arguments.server)]).all().await?;
    options.output.list(tools, COLUMNS, "There are no tools.")
}
