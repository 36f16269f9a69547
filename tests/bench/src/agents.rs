//! Three agents in one project with five npm and PyPI servers. They go through `mcplane init`'s entry, or each starts
//! its own servers with `npx` and `uvx`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::gateway::{Programs, mcplane};
use crate::load::median;
use crate::process::{Process, inherited_variables, tree_memory_kib};
use crate::stdio_client::StdioClient;

const AGENTS: usize = 3;
const ROUNDS: usize = 5;
/// Memory is read this long after the last call, when what was started only to be listed has stopped.
const SETTLING_TIME: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
}

struct Server {
    name: &'static str,
    command: &'static str,
    /// A call that shows that the server runs.
    tool: &'static str,
    arguments: &'static str,
}

const SERVERS: [Server; 5] = [
    Server {
        name: "everything",
        command: "npx -y @modelcontextprotocol/server-everything@2026.8.31",
        tool: "echo",
        arguments: r#"{"message":"hello"}"#,
    },
    Server {
        name: "files",
        command: "npx -y @modelcontextprotocol/server-filesystem@2026.8.31 .",
        tool: "list_allowed_directories",
        arguments: "{}",
    },
    Server {
        name: "memory",
        command: "npx -y @modelcontextprotocol/server-memory@2026.8.31",
        tool: "read_graph",
        arguments: "{}",
    },
    Server {
        name: "git",
        command: "uvx mcp-server-git@2026.10.19",
        tool: "git_status",
        arguments: r#"{"repo_path":"."}"#,
    },
    Server {
        name: "time",
        command: "uvx mcp-server-time@2026.10.19",
        tool: "get_current_time",
        arguments: r#"{"timezone":"UTC"}"#,
    },
];

impl Server {
    /// What stands in a client's configuration.
    fn entry(&self) -> Value {
        let words = Vec::from_iter(self.command.split(' '));
        json!({"command": words[0], "args": words[1..]})
    }
}

/// A home folder with a project in it.
struct Home(PathBuf);

impl Home {
    fn project(&self) -> PathBuf {
        self.0.join("project")
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(inherited_variables());
        command.env("HOME", &self.0);
        command.current_dir(self.project()).stderr(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Returns once the entry's tools are listed.
    async fn open(&self, entry: &Value) -> Result<StdioClient> {
        let mut command = self.command(entry["command"].as_str().context("no command")?);
        command.args(entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str));
        let mut client = StdioClient::start(command).await?;
        let listed = client.request("tools/list", &json!({})).await?;
        ensure!(listed.contains("inputSchema"), "{entry} lists no tools: {listed}");
        Ok(client)
    }

    /// An agent starts all its servers at once.
    async fn open_own_servers(&self) -> Result<Vec<StdioClient>> {
        try_join_all(SERVERS.iter().map(async |server| self.open(&server.entry()).await)).await
    }

    /// Moves the servers of Claude Code's file into the instance. Returns the entry that replaces them.
    async fn init(&self, program: &Path, instance: &Process) -> Result<Value> {
        let file = self.0.join(".claude.json");
        let entries = Value::from_iter(SERVERS.iter().map(|server| (server.name, server.entry())));
        fs::write(&file, json!({"mcpServers": entries}).to_string())?;
        let mut init = self.command(program);
        init.args(["init", "--yes", "claude-code", "--data-dir"]).arg(instance.file("data"));
        let output = init.env("MCPLANE_TOKEN", fs::read_to_string(instance.file("data/admin.token"))?).output().await?;
        let written: Value = serde_json::from_slice(&fs::read(&file)?)?;
        let entries = written["mcpServers"].as_object().filter(|entries| entries.len() == 1);
        let entry = entries.and_then(|entries| entries.get("mcplane"));
        entry.cloned().with_context(|| format!("init did not move every server: {output:?}"))
    }
}

async fn call(client: &mut StdioClient, tool: &str, server: &Server) -> Result<()> {
    let arguments: Value = serde_json::from_str(server.arguments)?;
    let reply = client.request("tools/call", &json!({"name": tool, "arguments": arguments})).await?;
    let result = &serde_json::from_str::<Value>(&reply)?["result"];
    ensure!(result["content"].is_array() && result["isError"] != true, "{tool} failed: {reply}");
    Ok(())
}

async fn memory_mib(processes: impl Iterator<Item = u32>) -> Result<f64> {
    tokio::time::sleep(SETTLING_TIME).await;
    Ok(processes.map(tree_memory_kib).sum::<Result<u64>>()? as f64 / 1024.0)
}

async fn memory_of_own_servers(home: &Home) -> Result<f64> {
    let mut clients = Vec::new();
    for _ in 0..AGENTS {
        for (mut client, server) in home.open_own_servers().await?.into_iter().zip(&SERVERS) {
            call(&mut client, server.tool, server).await?;
            clients.push(client);
        }
    }
    let memory = memory_mib(clients.iter().map(StdioClient::process_id)).await;
    try_join_all(clients.into_iter().map(StdioClient::close)).await?;
    memory
}

async fn memory_through_mcplane(home: &Home, entry: &Value, instance: &Process) -> Result<f64> {
    let mut clients = Vec::new();
    for _ in 0..AGENTS {
        let mut client = home.open(entry).await?;
        for server in &SERVERS {
            call(&mut client, &format!("{}__{}", server.name, server.tool), server).await?;
        }
        clients.push(client);
    }
    memory_mib(clients.iter().map(StdioClient::process_id).chain([instance.id()])).await
}

/// A Markdown table.
pub async fn run(options: &Options) -> Result<String> {
    let program = options.programs.mcplane()?;
    // A project is never beneath a hidden folder, and a temporary folder is hidden by default.
    let folder = tempfile::Builder::new().prefix("mcplane-bench").tempdir()?;
    let instance = mcplane::serve_empty(&program, folder).await?;
    let home = Home(instance.file(""));
    fs::create_dir(home.project())?;
    ensure!(home.command("git").args(["init", "--quiet"]).status().await?.success(), "cannot make a repository");
    let own_memory = memory_of_own_servers(&home).await?;
    let entry = home.init(&program, &instance).await?;
    let shared_memory = memory_through_mcplane(&home, &entry, &instance).await?;

    let mut own_waits = Vec::new();
    let mut shared_waits = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let clients = home.open_own_servers().await?;
        own_waits.push(start.elapsed().as_secs_f64() * 1e3);
        try_join_all(clients.into_iter().map(StdioClient::close)).await?;
        let start = Instant::now();
        let client = home.open(&entry).await?;
        shared_waits.push(start.elapsed().as_secs_f64() * 1e3);
        client.close().await?;
    }

    let row = |what: &str, unit: &str, own: f64, shared: f64, target: f64| {
        let share = shared / own;
        let met = if share <= target { "yes" } else { "**no**" };
        format!("| {what} | {own:.0} {unit} | {shared:.0} {unit} | {share:.3} | at most {target:.2} | {met} |\n")
    };
    Ok(format!(
        "| Workload | Own servers | Through mcplane | Share | Target | Met |\n|---|--:|--:|--:|---|---|\n{}{}",
        row("Memory of three agents' servers", "MiB", own_memory, shared_memory, 1.0 / 3.0),
        row("A new agent's wait for its tools", "ms", median(own_waits), median(shared_waits), 0.1),
    ))
}
