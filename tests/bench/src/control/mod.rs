//! What it costs to keep servers running and connected: on a laptop, in a sidecar, and against a real API server.

mod cluster;
mod laptop;
mod scale;
mod sidecar;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::gateway::Programs;

/// How many servers are declared.
const SIZES: [usize; 2] = [100, 1000];

#[derive(clap::Args)]
pub struct Options {
    /// A throw-away cluster with no node. Without it, the table about Kubernetes is left out.
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The chart that is installed there.
    #[arg(long, value_name = "PATH", default_value = "charts/mcplane")]
    chart: PathBuf,
    /// For how many seconds the processes are watched at rest. Each server's health is checked every 30.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    rest: u64,
    #[command(flatten)]
    programs: Programs,
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn row(cells: &[&str], is_met: bool) -> String {
    format!("| {} | {} |\n", cells.join(" | "), if is_met { "yes" } else { "no" })
}

pub async fn run(options: &Options) -> Result<String> {
    let mcplane = options.programs.mcplane()?;
    let sidecar = options.programs.sidecar()?;
    let mut tables = String::from("| Workload | Measured | Target | Met |\n|---|---|---|---|\n");
    tables += &sidecar::rows(&sidecar, &mcplane).await.context("the sidecar")?;
    tables += &laptop::rows(&mcplane).await.context("on a laptop")?;
    if let Some(kubeconfig) = &options.kubeconfig {
        tables = tables + "\n" + &scale::table(options, kubeconfig).await.context("in a cluster")?;
    }
    Ok(tables)
}
