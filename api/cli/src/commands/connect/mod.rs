//! `mcplane connect`: a stdio MCP server in front of a gateway, for clients that only spawn commands.
//!
//! [`relay`] passes messages between the client and the [`gateway`]. [`autostart`] starts a local instance that is not
//! running, and [`login`] gets a token for a remote one.

pub mod autostart;
mod config;
mod conversation;
mod gateway;
mod intake;
mod introduction;
mod login;
mod relay;
mod stdio;

use std::path::PathBuf;

use anyhow::{Context, Result};

use self::login::{Attempt, Login};
use crate::apps::App;
use crate::options::Options;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Serve only this toolset.
    #[arg(long)]
    toolset: Option<String>,
    /// How tools are named. Most clients add a prefix of their own, which leaves no room for the full names.
    #[arg(long, value_parser = ["short", "full"], default_value = "short")]
    names: String,
    /// A file that holds an agent's token. [default: the local agent's, or for another instance a login]
    #[arg(long, value_name = "FILE", conflicts_with = "print")]
    token_file: Option<PathBuf>,
    /// The client that starts this command. Its chats are then told apart, as `mcplane hook` names them.
    #[arg(long, value_name = "CLIENT", conflicts_with = "print")]
    client: Option<App>,
    /// The folder that the agent works in. [default: the working directory]
    #[arg(long, value_name = "DIR", conflicts_with = "print")]
    project: Option<PathBuf>,
    /// Issue a token for this client, print its configuration, and end.
    #[arg(long, value_name = "CLIENT")]
    print: Option<App>,
    /// Log in at the identity provider of the instance that --url names, and end.
    #[arg(long, conflicts_with_all = ["print", "token_file"])]
    login: bool,
    #[command(flatten)]
    settings: login::Settings,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    match arguments.print {
        Some(app) => config::print(app, &arguments, options).await,
        None if arguments.login => {
            let login = Login::of(&options.instance, &arguments.settings)?;
            let login = login.context("--login needs the --url of another instance, and no token")?;
            Attempt::begin(&login).await?.task.await??;
            output::print(&format!("`mcplane connect` is logged in to {}.", login.gateway))
        }
        None => relay::run(gateway::GatewayClient::open(arguments, options.instance.clone()).await?).await,
    }
}
