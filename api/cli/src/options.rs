//! The options and arguments that several commands take.

use anyhow::{Context, Result};

use crate::client::{Client, InstanceOptions};
use crate::output::Format;
use crate::terminal;

// The options of every client command.
#[derive(clap::Args)]
pub struct Options {
    /// How to print the result.
    #[arg(short, long, value_name = "FORMAT", default_value = "table", global = true)]
    pub output: Format,
    #[command(flatten)]
    pub instance: InstanceOptions,
}

#[derive(clap::Args)]
pub struct Nested<S: clap::Subcommand> {
    #[command(subcommand)]
    pub action: S,
}

#[derive(clap::Args)]
pub struct ServerName {
    /// The server's name.
    pub server: String,
}

impl Options {
    pub fn client(&self) -> Result<Client> {
        Client::new(self.instance.target(terminal::is_interactive())?)
    }
}

/// Splits the values of `--set`. An error does not quote the argument, which may be a secret.
pub fn assignments(given: &[String]) -> Result<Vec<(&str, &str)>> {
    given.iter().map(|pair| pair.split_once('=').context("--set takes KEY=VALUE")).collect()
}
