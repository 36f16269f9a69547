//! What rules and guards add to a call, and how long a search of many tools takes. Its table has the other features too.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::Client;
use crate::driver::start_upstream;
use crate::features::{Size, app, read_more, rest_api, tasks};
use crate::gateway::{Gateway, Programs, Servers, Transport, mcplane};
use crate::http::{self, Connection, Message};
use crate::load::call_for;
use crate::registry::spread;
use crate::workload::Workload;

/// Turns are short, so that those of one round meet the same machine.
const TURN: Duration = Duration::from_millis(60);
/// Unmeasured calls, while the gateway finishes with a change of the policy.
const WARM_UP: Duration = Duration::from_millis(15);
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const SEARCHES: usize = 1200;
const SEARCHED_TOOLS: usize = 5000;
const ADDED_SERVERS: usize = 9;
/// Nearly every tool matches each, which is the most work that a search can be.
const QUERIES: [&str; 4] =
    ["look up a record", "find the rows that match this text and return their fields", "filler 37", "records"];
/// None holds for the benchmark's call, so none ends the call.
const CONDITIONS: [&str; 10] = [
    "has(arguments.env) && arguments.env == 'prod'",
    "tool == 'drop_table'",
    "tool.startsWith('delete_')",
    "caller == 'intern' && !readOnly",
    "'contractors' in groups",
    "has(arguments.amount) && arguments.amount > 1000",
    "arguments.text.matches('(?i)drop +table')",
    "size(arguments.text) > 4096",
    "has(annotations.destructiveHint) && annotations.destructiveHint",
    "tainted && !readOnly",
];

#[derive(clap::Args)]
pub struct Options {
    /// How often each set of rules has its turn.
    #[arg(long, default_value_t = 400)]
    rounds: usize,
    #[command(flatten)]
    pub programs: Programs,
}

pub async fn post(gateway: &Gateway, path: &str, headers: &str, body: Value) -> Result<Message> {
    let port = gateway.endpoint.port;
    Connection::open(port).await?.exchange(&http::head("POST", port, path, headers), &body.to_string()).await
}

pub async fn apply(gateway: &Gateway, kind: &str, spec: Value) -> Result<()> {
    apply_named(gateway, kind, "bench", spec).await
}

fn admin(gateway: &Gateway) -> Result<String> {
    mcplane::authorization(gateway.process.as_ref().context("no process")?, "data/admin.token")
}

async fn apply_named(gateway: &Gateway, kind: &str, name: &str, spec: Value) -> Result<()> {
    let resource =
        json!({"apiVersion": "mcplane.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let reply = post(gateway, "/v1/apply", &admin(gateway)?, resource).await?;
    ensure!(reply.is_success(), "{}", reply.excerpt());
    Ok(())
}

/// Returns once the server has so many tools.
pub async fn declare_server(gateway: &Gateway, name: &str, spec: Value, tools: usize) -> Result<()> {
    let deadline = Instant::now() + READY_TIMEOUT;
    apply_named(gateway, "McpServer", name, spec).await?;
    loop {
        let reply =
            mcplane::request("GET", gateway.endpoint.port, &format!("/v1/servers/{name}"), &admin(gateway)?, "")
                .await?;
        if serde_json::from_slice::<Value>(&reply.body)?["status"]["toolCount"] == tools {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "{name} is not ready: {}", reply.excerpt());
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// The median, and the range that holds the true one with 95% confidence.
fn estimate(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let (middle, reach) = (values.len() / 2, (values.len() as f64).sqrt().ceil() as usize);
    [middle, middle.saturating_sub(reach), (middle + reach).min(values.len() - 1)].map(|at| values[at])
}

/// The gateway's CPU time for a call, in microseconds. With a single client, that would mostly tell which core the
/// kernel had last put each process on.
async fn cost_of_a_call(gateway: &Gateway, clients: &mut Vec<Client>) -> Result<f64> {
    let process = gateway.process.as_ref().context("no process")?;
    call_for(clients, WARM_UP).await?;
    let before = process.thread_time()?;
    let calls = call_for(clients, TURN).await?.len();
    Ok(process.thread_time()?.saturating_sub(before).as_secs_f64() * 1e6 / calls as f64)
}

/// One gateway has each set of rules in turn, and a turn is compared with the one without rules in the same round.
async fn rules(options: &Options) -> Result<[String; 5]> {
    let (servers, _upstream) = start_upstream(Workload::Remote).await?;
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    let mut clients = Client::all(&gateway.endpoint, Workload::Remote).await?;
    let Transport::Http { port } = servers.transport else { anyhow::bail!("the upstream has no port") };
    let rules_about = |server: &str| {
        let rule =
            |(number, when)| json!({"name": format!("r{number}"), "when": when, "action": "Deny", "servers": [server]});
        json!({"rules": Value::from_iter(CONDITIONS.iter().enumerate().map(rule))})
    };
    let guard_about = |server: &str| json!({"guards": [{"name": "g", "url": format!("http://127.0.0.1:{port}/guard"), "servers": [server]}]});
    let own = Servers::FIRST;
    let sets = [json!({}), rules_about(own), rules_about("other"), guard_about(own), guard_about("other")];
    let mut rounds = Vec::new();
    for round in 0..options.rounds.max(1) {
        let mut costs = [0.0; 5];
        for set in (0..sets.len()).map(|turn| (turn + round) % sets.len()) {
            apply(&gateway, "McpPolicy", sets[set].clone()).await?;
            let path = format!("/v1/tools/{}echo/call", gateway.endpoint.tool_prefix);
            let probe =
                post(&gateway, &path, &gateway.endpoint.headers, json!({"arguments": {"text": "drop table"}})).await?;
            ensure!(probe.is_success() == (set != 1 && set != 3), "the policy is not in force: {}", probe.excerpt());
            costs[set] = cost_of_a_call(&gateway, &mut clients).await?;
        }
        rounds.push(costs);
    }
    let added = |set: usize| {
        let [median, low, high] = estimate(rounds.iter().map(|round| round[set] - round[0]));
        format!("{median:+.1} µs ({low:+.1} to {high:+.1})")
    };
    Ok([format!("{:.1} µs", estimate(rounds.iter().map(|round| round[0]))[0]), added(1), added(2), added(3), added(4)])
}

/// The first search, the later ones, and the first after one more server has been declared.
async fn search(options: &Options, size: Size) -> Result<[String; 3]> {
    let (servers, _upstream) = start_upstream(Workload::List).await?;
    let tools = SEARCHED_TOOLS * size.choose(1, 10);
    let tools_per_server = Workload::List.tools_per_server();
    let servers = Servers { count: tools / tools_per_server, ..servers };
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    apply(&gateway, "McpToolset", json!({"mode": "Search", "tools": [{"server": "*"}]})).await?;
    let head = http::head("POST", gateway.endpoint.port, "/mcp/toolsets/bench", &gateway.endpoint.headers);
    let mut connection = Connection::open(gateway.endpoint.port).await?;
    let mut search = async |query: &str, total: usize| {
        let params = json!({"name": "search_tools", "arguments": {"query": query}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let start = Instant::now();
        let reply = connection.exchange(&head, &body).await?;
        let took = start.elapsed();
        let has_total = String::from_utf8_lossy(&reply.body).contains(&format!(r#"total\":{total}"#));
        ensure!(has_total, "{query}: {}", reply.excerpt());
        anyhow::Ok(took)
    };
    let mut times = Vec::new();
    for query in QUERIES.iter().cycle().take(SEARCHES) {
        // Three tools of each server are no fillers.
        let total = if query.starts_with("filler") { tools - 3 * servers.count } else { tools };
        times.push(search(query, total).await?);
    }
    let mut after_additions = Vec::new();
    for added in 1..=ADDED_SERVERS {
        let spec = json!({"remote": {"url": servers.transport.url()}});
        declare_server(&gateway, &format!("added{added}"), spec, tools_per_server).await?;
        after_additions.push(search(QUERIES[0], tools + added * tools_per_server).await?);
    }
    after_additions.sort();
    Ok([format!("{:.0?}", times.remove(0)), spread(times), format!("{:.1?}", after_additions[ADDED_SERVERS / 2])])
}

async fn features(options: &Options, size: Size) -> Result<[(&'static str, String); 11]> {
    let [first, searches, after_addition] = search(options, size).await?;
    let [cuts, pages] = read_more(options, size).await?;
    let [app_pages, app_calls] = app(options, size).await?;
    let [ready, rest_calls] = rest_api(options, size).await?;
    let [task_calls, task_results] = tasks(options, size).await?;
    Ok([
        ("A call whose 256 KiB result is cut and kept", cuts),
        ("A page of that from `read_more`", pages),
        ("An app's 256 KiB page, checked against its pin", app_pages),
        ("A call of that page, by the server's own name", app_calls),
        ("A call with a 2 KiB result that is stored as a task", task_calls),
        ("Its result from `tasks/result`", task_results),
        ("Search over 5,000 tools, through MCP (target: under 2 ms)", searches),
        ("The first search, which builds the indexes", first),
        ("The first search after a server is added", after_addition),
        ("A REST API of 1,000 operations, until it is `Ready` (target: under 2 s)", ready),
        ("A call to one of its operations", rest_calls),
    ])
}

/// Two Markdown tables.
pub async fn run(options: &Options) -> Result<String> {
    let [bare, own, others, own_guard, others_guard] = rules(options).await?;
    let rows = [
        ("CPU time of a call under a policy with no rules", bare),
        ("Added by ten rules (target: under 10 µs)", own),
        ("Added by ten rules about another server (target: nothing)", others),
        ("Added by a guard at both stages", own_guard),
        ("Added by a guard about another server (target: nothing)", others_guard),
    ];
    let rules = rows.map(|(what, figure)| format!("| {what} | {figure} |\n")).concat();
    let usual = features(options, Size::Usual).await?;
    let large = features(options, Size::TenTimes).await?;
    let row = |((what, usual), (_, large))| format!("| {what} | {usual} | {large} |\n");
    let features: String = usual.into_iter().zip(large).map(row).collect();
    Ok(format!(
        "| Workload | mcplane |\n|---|---|\n{rules}\n| Workload | That size | Ten times that |\n|---|---|---|\n{features}"
    ))
}
