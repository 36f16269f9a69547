//! The command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::serve;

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
}

pub fn run() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
