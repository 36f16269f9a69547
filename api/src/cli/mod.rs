//! The command line: `serve`, and the commands that talk to an instance through its REST API.

mod client;
mod output;
mod target;
mod terminal;
mod tools;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::client::{Client, Refusal};
use self::output::{Closed, Format};
use self::target::Whereabouts;
use crate::problem::Code;
use crate::serve;

const EXIT_NEEDS_APPROVAL: u8 = 3;
/// What a shell reports for a program that SIGPIPE ended.
const EXIT_CLOSED_PIPE: u8 = 141;

/// A control plane and gateway for MCP servers.
#[derive(Parser)]
#[command(name = "mcplane", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway and the servers that are declared.
    Serve(serve::Arguments),
    /// List the tools that you may call.
    Tools(With<tools::Arguments>),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
}

// What every client command takes.
#[derive(clap::Args)]
struct Options {
    /// How to print the result.
    #[arg(short, long, value_name = "FORMAT", default_value = "table", global = true)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

#[derive(clap::Args)]
struct With<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    options: Options,
}

impl Options {
    fn client(&self) -> Result<Client> {
        Client::new(self.whereabouts.resolve()?)
    }
}

impl<A: clap::Args> With<A> {
    fn run(self, command: impl AsyncFnOnce(A, &Options) -> Result<()>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(command(self.arguments, &self.options))
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "mcplane", &mut script);
    output::say(&String::from_utf8_lossy(&script))
}

pub fn run() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Tools(command) => command.run(tools::run),
        Command::Completions { shell } => completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Closed>() => EXIT_CLOSED_PIPE.into(),
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            Refusal::of(&error, Code::PermissionRequest).map_or(ExitCode::FAILURE, |_| EXIT_NEEDS_APPROVAL.into())
        }
    }
}
