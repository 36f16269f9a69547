//! What the sandbox and an installed package cost on a laptop, each against the same thing without them.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::client::Client;
use crate::driver::start_upstream;
use crate::gateway::mcplane::{self, Setup, Variant};
use crate::gateway::{Gateway, Programs, Servers, Transport};
use crate::load::{call_for, median};
use crate::stdio_client::StdioClient;
use crate::workload::Workload;

const PACKAGE: &str = "@modelcontextprotocol/server-memory@2026.8.31";
const PROGRAM: &str = "mcp-server-memory";
const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(600);
const MORE_SERVERS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// The folder that tests/setup/install.sh fills.
    #[arg(long, env = "MCPLANE_TEST_CACHE", value_name = "PATH")]
    cache: PathBuf,
    #[command(flatten)]
    programs: Programs,
}

pub async fn run(options: &Options) -> Result<String> {
    let program = options.programs.mcplane()?;
    let (woken, bare) = start_times(&program, &options.cache.join("node/node_modules/.bin").join(PROGRAM)).await?;
    let beside = memory_beside(&program).await?;
    let (confined, free) = cpu_per_call(&program).await?;
    let rows = [
        (
            "An npm server from no process to its first answer, against its bare entry point",
            format!("{:.2} times ({woken:.0} ms and {bare:.0} ms)", woken / bare),
            "at most 1.2 times",
            woken / bare <= 1.2,
        ),
        (
            "Memory for each npm server, beside the server itself",
            format!("{beside:.1} MiB"),
            "under 5 MiB",
            beside < 5.0,
        ),
        (
            "CPU of the gateway and the server for a stdio call, against no sandbox",
            format!("{:.2} times ({confined:.1} µs and {free:.1} µs)", confined / free),
            "at most 1.05 times",
            confined / free <= 1.05,
        ),
    ];
    let row = |(name, measured, target, is_met): &(&str, String, &str, bool)| {
        format!("| {name} | {measured} | {target} | {} |\n", if *is_met { "yes" } else { "no" })
    };
    Ok(format!(
        "| Workload | Measured | Target | Met |\n|---|---|---|---|\n{}",
        String::from_iter(rows.iter().map(row))
    ))
}

async fn with_package(program: &Path, count: usize, spec: Value) -> Result<Gateway> {
    let transport = Transport::Stdio { program: "npx".into(), args: vec!["-y".into(), PACKAGE.into()] };
    let variant = Variant { setup: Setup::StandingGrant, spec, ..Variant::default() };
    mcplane::start_with(program, &Servers { count, transport }, variant).await
}

/// In milliseconds.
async fn start_times(program: &Path, entry_point: &Path) -> Result<(f64, f64)> {
    let mut gateway = with_package(program, 1, json!({"timeouts": {"idle": "1s"}})).await?;
    let endpoint = &gateway.endpoint;
    let process = gateway.process.as_mut().context("no process")?;
    let path = format!("/v1/tools/{}read_graph/call", endpoint.tool_prefix);
    let mut woken = Vec::new();
    let mut bare = Vec::new();
    for _ in 0..ROUNDS {
        let is_asleep = async |it: &crate::process::Process| {
            ensure!(it.children_with("node")? == 0, "its process runs");
            Ok(())
        };
        process.wait_for("the server slept", is_asleep).await?;
        tokio::time::sleep(Duration::from_millis(200)).await;
        bare.push(by_hand(entry_point).await?.as_secs_f64() * 1e3);
        let start = Instant::now();
        let reply = mcplane::request("POST", endpoint.port, &path, &endpoint.headers, "{}").await?;
        woken.push(start.elapsed().as_secs_f64() * 1e3);
        ensure!(reply.is_success(), "{}", reply.excerpt());
    }
    Ok((median(woken), median(bare)))
}

/// A start, a handshake, a listing and one call, with no gateway.
async fn by_hand(entry_point: &Path) -> Result<Duration> {
    let mut command = Command::new(entry_point);
    command.stderr(Stdio::null());
    let start = Instant::now();
    let mut client = StdioClient::start(command).await?;
    for (method, params) in [("tools/list", json!({})), ("tools/call", json!({"name": "read_graph", "arguments": {}}))]
    {
        ensure!(client.request(method, &params).await?.contains("result"), "{method} failed");
    }
    let took = start.elapsed();
    client.close().await?;
    Ok(took)
}

/// In MiB. It is how mcplane grows with each further server, once it is known that each is one process.
async fn memory_beside(program: &Path) -> Result<f64> {
    let mut resident = Vec::new();
    for count in [1, 1 + MORE_SERVERS] {
        let process = with_package(program, count, json!({})).await?.process.context("no process")?;
        let children = process.children()?;
        // The one further child is the watchdog, which all servers share.
        ensure!(
            process.children_with("node")? == count && children.len() == count + 1,
            "the children are {children:?}"
        );
        resident.push(process.resident_kib()? as f64 / 1024.0);
    }
    Ok((resident[1] - resident[0]) / MORE_SERVERS as f64)
}

/// In microseconds, with the sandbox and without. The two take turns.
async fn cpu_per_call(program: &Path) -> Result<(f64, f64)> {
    let (servers, _) = start_upstream(Workload::Stdio).await?;
    let mut sides = Vec::new();
    for is_enabled in [true, false] {
        let variant = Variant { spec: json!({"stdio": {"sandbox": {"enabled": is_enabled}}}), ..Variant::default() };
        let gateway = mcplane::start_with(program, &servers, variant).await?;
        let clients = Client::all(&gateway.endpoint, Workload::Stdio).await?;
        sides.push((gateway.process.context("no process")?, clients, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (process, clients, figures) in &mut sides {
            let before = process.time_with_children()?;
            let calls = call_for(clients, ROUND).await?.len();
            figures.push((process.time_with_children()? - before).as_secs_f64() * 1e6 / calls as f64);
        }
    }
    Ok((median(sides[0].2.clone()), median(sides[1].2.clone())))
}
