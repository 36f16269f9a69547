//! `mcplane connect`: a stdio MCP server in front of a gateway, for clients that only spawn commands.
//!
//! [`relay`] carries messages between the client and the [`uplink`], which finds the gateway or has [`local`] start it.

mod config;
mod local;
mod relay;
mod uplink;

use std::path::PathBuf;

use anyhow::Result;

use super::Options;

#[derive(clap::Args)]
pub struct Arguments {
    /// Serve only this toolset.
    #[arg(long)]
    toolset: Option<String>,
    /// How tools are named. Most clients add a prefix of their own, which leaves no room for the full names.
    #[arg(long, value_parser = ["short", "full"], default_value = "short")]
    names: String,
    /// A file that holds the token. [default: the local agent's, or for another instance that of `mcplane login`]
    #[arg(long, value_name = "FILE", conflicts_with = "print")]
    token_file: Option<PathBuf>,
    /// Issue a token for this client, print its configuration, and end.
    #[arg(long, value_name = "CLIENT")]
    print: Option<config::App>,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    match arguments.print {
        Some(app) => config::print(app, &arguments, options).await,
        None => relay::run(uplink::Uplink::open(arguments, options.whereabouts.clone()).await?).await,
    }
}
