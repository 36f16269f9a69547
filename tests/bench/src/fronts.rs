//! The interfaces that one person uses at a time: `connect`, the command line and the console.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::client::{Call, Client, Dialect};
use crate::driver::start_upstream;
use crate::gateway::{Gateway, Programs, Servers, mcplane};
use crate::http::{self, Connection};
use crate::load::median;
use crate::stdio_client::StdioClient;
use crate::workload::Workload;

const SIZES: [usize; 2] = [100, 1000];
const CALLS: usize = 2000;
const RUNS: usize = 15;
const BROWSER_KEY: &str = "X-Console-Key: 0123456789abcdef0123456789abcdef\r\n";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
}

struct Instance<'a> {
    program: &'a Path,
    gateway: Gateway,
}

async fn median_time(runs: usize, mut work: impl AsyncFnMut() -> Result<()>) -> Result<Duration> {
    let mut seconds = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        work().await?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(Duration::from_secs_f64(median(seconds)))
}

impl Instance<'_> {
    fn file(&self, name: &str) -> Result<std::path::PathBuf> {
        Ok(self.gateway.process.as_ref().context("no process")?.file(name))
    }

    fn admin_token(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.file("data/admin.token")?)?.trim().into())
    }

    fn command(&self, words: &str) -> Result<Command> {
        let mut command = Command::new(self.program);
        command.args(words.split(' ')).env_clear().env("MCPLANE_DATA_DIR", self.file("data")?).kill_on_drop(true);
        command.env("HOME", self.file("")?);
        Ok(command)
    }

    async fn direct(&self) -> Result<Duration> {
        let mut client = Client::open(&self.gateway.endpoint, Call::Echo, Dialect::Legacy, 0).await?;
        median_time(CALLS, async || client.call().await).await
    }

    async fn through_connect(&self) -> Result<Duration> {
        let mut client = StdioClient::start(self.command("connect")?).await?;
        let call = json!({"name": format!("{}__echo", Servers::FIRST), "arguments": {"text": "marker"}});
        let refusal: Value = serde_json::from_str(&client.request("tools/call", &call).await?)?;
        let id = refusal["result"]["_meta"]["dev.mcplane/approval"]["id"].as_str().context("no consent was asked")?;
        mcplane::allow(self.gateway.endpoint.port, &format!("Authorization: Bearer {}\r\n", self.admin_token()?), id)
            .await?;
        median_time(CALLS, async || {
            let reply = client.request("tools/call", &call).await?;
            ensure!(reply.contains("marker"), "wrong reply: {reply}");
            Ok(())
        })
        .await
    }

    async fn run(&self, words: &str, expected: &str) -> Result<Duration> {
        median_time(RUNS, async || {
            let output = self.command(words)?.env("MCPLANE_TOKEN", self.admin_token()?).output().await?;
            ensure!(String::from_utf8_lossy(&output.stdout).contains(expected), "{words}: {output:?}");
            Ok(())
        })
        .await
    }

    async fn page(&self, path: &str, expected: &str) -> Result<Duration> {
        let port = self.gateway.endpoint.port;
        let mut connection = Connection::open(port).await?;
        let head = http::head("POST", port, "/login", BROWSER_KEY).replace("json", "x-www-form-urlencoded");
        let cookie = connection.exchange(&head, &format!("token={}", self.admin_token()?)).await?.cookie;
        let head =
            http::head("GET", port, path, &format!("{BROWSER_KEY}Cookie: {}\r\n", cookie.context("not signed in")?));
        median_time(RUNS, async || {
            let reply = connection.exchange(&head, "").await?;
            ensure!(
                reply.is_success() && String::from_utf8_lossy(&reply.body).contains(expected),
                "{}",
                reply.excerpt()
            );
            Ok(())
        })
        .await
    }

    async fn rows(&self) -> Result<[(&'static str, Duration); 9]> {
        Ok([
            ("A call over HTTP", self.direct().await?),
            ("A call through `connect`", self.through_connect().await?),
            ("`mcplane call`", self.run("call s0 echo text=marker --conversation bench", "marker").await?),
            ("`mcplane get servers`", self.run("get servers", "s99").await?),
            ("`mcplane tools`", self.run("tools", "mcp__s99__echo").await?),
            ("`mcplane audit`", self.run("audit", "echo").await?),
            ("The console's servers", self.page("/servers", "/servers/s0").await?),
            ("The console's playground", self.page("/playground", "echo").await?),
            ("The console's activity", self.page("/activity", "echo").await?),
        ])
    }
}

/// A Markdown table.
pub async fn run(options: &Options) -> Result<String> {
    let (program, mut columns) = (&options.programs.mcplane()?, Vec::new());
    for count in SIZES {
        let (servers, _upstream) = start_upstream(Workload::Latency).await?;
        let gateway = mcplane::start(program, &Servers { count, ..servers }).await?;
        columns.push(Instance { program, gateway }.rows().await?);
    }
    let row = |((what, few), (_, many))| format!("| {what} | {few:.1?} | {many:.1?} |\n");
    let rows: String = columns[0].into_iter().zip(columns[1]).map(row).collect();
    Ok(format!("| Median time | {} servers | {} servers |\n|---|--:|--:|\n{rows}", SIZES[0], SIZES[1]))
}

/// A Markdown table.
pub async fn activity(options: &Options) -> Result<String> {
    let program = &options.programs.mcplane()?;
    let (servers, _upstream) = start_upstream(Workload::Latency).await?;
    let instance = Instance { program, gateway: mcplane::start(program, &Servers { count: 20, ..servers }).await? };
    let mut fill = Command::new("python3");
    fill.args(["-c", include_str!("trail.py")]).arg(instance.file("data/mcplane.db")?).kill_on_drop(true);
    ensure!(fill.status().await?.success(), "cannot fill the audit trail");
    let mut table = String::from("| Activity with a million entries | Median time |\n|---|--:|\n");
    for (what, query) in [
        ("Any time", ""),
        ("A week", "hours=168"),
        ("An hour", "hours=1"),
        ("One subject", "subject=user-9"),
        ("One server and tool", "server=s9&tool=tool-3"),
        ("Refusals", "decision=deny"),
    ] {
        table += &format!("| {what} | {:.1?} |\n", instance.page(&format!("/activity?{query}"), "Who called").await?);
    }
    let nothing = instance.page("/activity?tool=none", "Nothing to show").await?;
    Ok(table + &format!("| A filter that matches nothing | {nothing:.1?} |\n"))
}
