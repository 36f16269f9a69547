//! Measures what a gateway costs per call. `tests/bench/run.sh` installs the other gateways and runs this.
//!
//! The client and the upstream each run on one thread and speak HTTP by hand, so that on a small machine the gateway
//! dominates.

mod agents;
mod client;
mod control;
mod database;
mod destinations;
mod driver;
mod features;
mod fronts;
mod gateway;
mod http;
mod issuer;
mod load;
mod policy;
mod process;
mod registry;
mod report;
mod sandbox;
mod stdio_client;
mod strain;
mod upstream;
mod users;
mod workload;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Lets nginx, mcp-proxy and mcplane take turns on loopback, and prints their medians as a Markdown table.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: driver::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Be the MCP server that the gateways call.
    Upstream(upstream::Options),
    /// Measure `connect`, commands and console pages, with 100 and 1,000 servers.
    Fronts(fronts::Options),
    /// Measure three agents' memory and a new agent's wait, against servers that each starts itself.
    Agents(agents::Options),
    /// Measure the console's page Activity with a million audit entries.
    Activity(fronts::Options),
    /// Measure a registry's first sync, and search over its copy.
    Registry(registry::Options),
    /// Measure what rules add to a call, and search over 5,000 tools.
    Policy(policy::Options),
    /// Measure decisions and cached calls with PostgreSQL 2 ms away.
    Database(database::Options),
    /// Measure the sidecar, starting and waking, and the reconciler with 100 and 1,000 servers.
    Control(control::Options),
    /// Measure what the sandbox and an installed package cost.
    Sandbox(sandbox::Options),
    /// Measure 200 users against one, each with a session on each of 10 remote servers.
    Users(users::Options),
    /// Measure a server that floods its output, a burst of large results, and 10,000 tokens.
    Strain(strain::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(Command::Upstream(options)) = cli.command {
        return upstream::run(options).await;
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let run = async {
        match &cli.command {
            Some(Command::Fronts(options)) => fronts::run(options).await,
            Some(Command::Agents(options)) => agents::run(options).await,
            Some(Command::Activity(options)) => fronts::activity(options).await,
            Some(Command::Registry(options)) => registry::run(options).await,
            Some(Command::Policy(options)) => policy::run(options).await,
            Some(Command::Database(options)) => database::run(options).await,
            Some(Command::Control(options)) => control::run(options).await,
            Some(Command::Sandbox(options)) => sandbox::run(options).await,
            Some(Command::Users(options)) => users::run(options).await,
            Some(Command::Strain(options)) => strain::run(options).await,
            _ => Ok(report::markdown(&cli.options, &driver::run(&cli.options).await?)),
        }
    };
    // Dropping the run is what ends the processes that it started.
    let table = tokio::select! {
        table = run => table?,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    };
    print!("{table}");
    Ok(())
}
