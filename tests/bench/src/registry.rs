//! Mirrors a made-up registry while a client calls a tool, and then searches the copy.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::client::Client;
use crate::driver::start_upstream;
use crate::gateway::{Programs, mcplane};
use crate::http::{self, Connection};
use crate::workload::Workload;

const PAGE: usize = 100;
const SEARCHES: usize = 600;
const POLL: Duration = Duration::from_millis(250);
const WORDS: &str = "data search api access manage query files web code database cloud agent analysis automation \
    documents project browser email weather calendar images finance notes postgres github slack payments maps video";
const QUERIES: [&str; 6] =
    ["postgres", "data", "github+issues", "I+need+a+tool+for+sending+emails", "weather+maps+api+search", "zzzz"];

#[derive(clap::Args)]
pub struct Options {
    /// How many entries the registry has.
    #[arg(long, default_value_t = 25_000)]
    entries: usize,
    /// How fast it may be read. The default is ten times what the official registry is sent.
    #[arg(long, default_value_t = 1500)]
    requests_per_minute: u32,
    #[command(flatten)]
    programs: Programs,
}

/// About as long as a real one. Half of its words are common, the first of those most of all, and half are rare.
fn entry(number: usize) -> Value {
    let common: Vec<_> = WORDS.split_whitespace().collect();
    let mut state = number as u64;
    let mut words = |count: usize, separator: &str| {
        let word = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let draw = (state >> 33) as usize;
            if draw.is_multiple_of(2) {
                common[draw / 2 % (1 + draw / 64 % common.len())].into()
            } else {
                format!("w{:x}", draw % 60_000)
            }
        };
        (0..count).map(word).collect::<Vec<String>>().join(separator)
    };
    let name = words(2, "-");
    let variables =
        ["API_KEY", "BASE_URL", "LOG_LEVEL"].map(|name| json!({"name": name, "description": words(20, " ")}));
    let server = json!({
        "name": format!("io.github.user{number}/{name}-mcp"), "title": words(3, " "), "description": words(14, " "), "version": "1.0.0",
        "repository": {"url": format!("https://example.com/user{number}/{name}"), "source": "github"},
        "packages": [{"registryType": "npm", "identifier": name, "version": "1.0.0", "transport": {"type": "stdio"}, "environmentVariables": variables}],
    });
    json!({"server": server, "_meta": {"io.modelcontextprotocol.registry/official": {"status": "active", "isLatest": true}}})
}

/// The pages are made beforehand, since this shares its thread with the client that is timed.
async fn serve(listener: TcpListener, pages: Vec<String>) -> Result<()> {
    loop {
        let mut connection = Connection::new(listener.accept().await?.0)?;
        while let Ok(request) = connection.receive().await {
            let cursor = request.first_line.split_once("cursor=").and_then(|(_, rest)| rest.split(' ').next());
            let page = pages.get(cursor.map_or(Ok(0), str::parse)?).context("no such page")?;
            connection.send("HTTP/1.1 200 OK\r\n", page).await?;
        }
    }
}

fn pages(entries: usize) -> Vec<String> {
    let page = |start: usize| {
        let next = (start + PAGE < entries).then(|| (start / PAGE + 1).to_string());
        json!({"servers": Value::from_iter((start..entries.min(start + PAGE)).map(entry)), "metadata": {"nextCursor": next}}).to_string()
    };
    (0..entries).step_by(PAGE).map(page).collect()
}

async fn call_for(client: &mut Client, length: Duration, times: &mut Vec<Duration>) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < length {
        let start = Instant::now();
        client.call().await?;
        times.push(start.elapsed());
    }
    Ok(())
}

pub fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    format!(
        "{:.2?} at the median, {:.2?} at the 99th percentile",
        times[times.len() / 2],
        times[times.len() * 99 / 100]
    )
}

/// A Markdown table.
pub async fn run(options: &Options) -> Result<String> {
    let (listener, pages) = (TcpListener::bind("127.0.0.1:0").await?, pages(options.entries));
    let (url, megabytes) =
        (format!("http://{}", listener.local_addr()?), pages.iter().map(String::len).sum::<usize>() >> 20);
    tokio::spawn(serve(listener, pages));
    let (servers, _upstream) = start_upstream(Workload::Latency).await?;
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    let (port, process) = (gateway.endpoint.port, gateway.process.as_ref().context("no process")?);
    let (admin, mut connection) = (mcplane::authorization(process, "data/admin.token")?, Connection::open(port).await?);
    let mut request = async |method, path: &str, body: &str| {
        let reply = connection.exchange(&http::head(method, port, path, &admin), body).await?;
        ensure!(reply.is_success(), "{}", reply.excerpt());
        Ok(serde_json::from_slice::<Value>(&reply.body)?)
    };
    let spec = json!({"registries": [{"name": "bench", "type": "Official", "url": url, "requestsPerMinute": options.requests_per_minute}]});
    let instance = json!({"apiVersion": "mcplane.dev/v1alpha1", "kind": "McpInstance", "metadata": {"name": "default"}, "spec": spec});
    request("POST", "/v1/apply", &instance.to_string()).await?;

    let mut client = Client::open(&gateway.endpoint, Workload::Latency.call(), Workload::Latency.dialect(), 0).await?;
    let (mut before, mut during) = (Vec::new(), Vec::new());
    call_for(&mut client, 4 * POLL, &mut Vec::new()).await?;
    call_for(&mut client, 16 * POLL, &mut before).await?;
    let (resting, mut peak, began) = (process.resident_kib()?, 0, Instant::now());
    let source = loop {
        let source = request("GET", "/v1/registry/servers?wait=0&limit=1", "").await?["sources"][0].take();
        peak = peak.max(process.resident_kib()?);
        if source["syncing"] != true {
            break source;
        }
        call_for(&mut client, POLL, &mut during).await?;
    };
    let took = began.elapsed();
    ensure!(source["entries"] == options.entries && !during.is_empty(), "the sync ended with {source}");

    let mut searches = Vec::new();
    for query in QUERIES.iter().cycle().take(SEARCHES) {
        let start = Instant::now();
        let found = request("GET", &format!("/v1/registry/servers?q={query}"), "").await?;
        searches.push(start.elapsed());
        ensure!((found["total"] == 0) == (*query == "zzzz"), "{query} matched {}", found["total"]);
    }
    let rows = [
        (
            format!("Search over {} entries, through REST (target: under 10 ms at the median)", options.entries),
            spread(searches),
        ),
        (
            format!("First sync of {megabytes} MiB, at {} requests a minute", options.requests_per_minute),
            format!("{took:.1?}"),
        ),
        ("Resident memory before it, and at its peak".into(), format!("{} MiB, {} MiB", resting >> 10, peak >> 10)),
        ("A tool call before it".into(), spread(before)),
        ("A tool call during it".into(), spread(during)),
    ];
    Ok(format!(
        "| Workload | mcplane |\n|---|---|\n{}",
        rows.map(|(what, figure)| format!("| {what} | {figure} |\n")).concat()
    ))
}
