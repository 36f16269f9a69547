//! The round trips of a kept result, an app, a REST API and a task.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::Endpoint;
use crate::driver::{start_http_upstream, start_upstream};
use crate::gateway::{Servers, Transport, mcplane};
use crate::http::{self, Connection};
use crate::policy::{Options, apply, declare_server, post};
use crate::registry::spread;
use crate::upstream::{BLOB_END, Manner, Payload};
use crate::workload::Workload;

const PAGE_CHARS: usize = 4000;
const CUT_RESULTS: usize = 200;
const APP_OPENINGS: usize = 200;
const OPERATIONS: usize = 1000;
const REST_CALLS: usize = 2000;
/// More than a subject keeps, so that most of them also remove an older one.
const TASKS: usize = 2500;
const TASK_BYTES: usize = 2 << 10;

#[derive(Clone, Copy)]
pub enum Size {
    Usual,
    TenTimes,
}

impl Size {
    pub fn choose<T>(self, usual: T, ten_times: T) -> T {
        match self {
            Self::Usual => usual,
            Self::TenTimes => ten_times,
        }
    }
}

/// The round trips of a call whose result is cut and kept, and of one page of that.
pub async fn read_more(options: &Options, size: Size) -> Result<[String; 2]> {
    let (servers, _upstream) = start_upstream(size.choose(Workload::Large, Workload::Huge)).await?;
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    apply(&gateway, "McpToolset", json!({"tools": [{"server": "*"}], "budget": {"resultChars": PAGE_CHARS}})).await?;
    let head = http::head("POST", gateway.endpoint.port, "/mcp/toolsets/bench", &gateway.endpoint.headers);
    let mut connection = Connection::open(gateway.endpoint.port).await?;
    // Returns the arguments for the next page, which end the note after the text.
    let mut call = async |name: &str, arguments: Value, times: &mut Vec<Duration>| {
        let params = json!({"name": name, "arguments": arguments});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let start = Instant::now();
        let reply = connection.exchange(&head, &body).await?;
        times.push(start.elapsed());
        let response: Value = serde_json::from_slice(&reply.body)?;
        let note = response["result"]["content"][1]["text"].as_str().unwrap_or_default();
        let (start, end) = note.find('{').zip(note.find('}')).with_context(|| reply.excerpt().to_string())?;
        anyhow::Ok(serde_json::from_str::<Value>(&note[start..=end])?)
    };
    let (mut cuts, mut pages) = (Vec::new(), Vec::new());
    for _ in 0..CUT_RESULTS {
        let next = call(&format!("{}blob", gateway.endpoint.tool_prefix), json!({}), &mut cuts).await?;
        call("read_more", next, &mut pages).await?;
    }
    Ok([cuts, pages].map(spread))
}

/// The round trips of a read of an app's page, and of a call that the page makes.
pub async fn app(options: &Options, size: Size) -> Result<[String; 2]> {
    let (_upstream, port) = start_http_upstream(2, Manner::Json, size.choose(Payload::Page, Payload::LongPage)).await?;
    let servers = Servers { count: 1, transport: Transport::Http { port } };
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    let request = |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let extensions = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"extensions": extensions}});
    let session = post(&gateway, "/mcp", &gateway.endpoint.headers, request("initialize", hello)).await?.session;
    let headers = format!("{}Mcp-Session-Id: {}\r\n", gateway.endpoint.headers, session.context("no session")?);
    let head = http::head("POST", gateway.endpoint.port, "/mcp", &headers);
    let read = request("resources/read", json!({"uri": format!("ui://mcplane/{}/page", Servers::FIRST)}));
    let call = request("tools/call", json!({"name": "echo", "arguments": {"text": BLOB_END}}));
    let mut connection = Connection::open(gateway.endpoint.port).await?;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..APP_OPENINGS {
        for (body, times) in [read.to_string(), call.to_string()].iter().zip(&mut times) {
            let start = Instant::now();
            let reply = connection.exchange(&head, body).await?;
            times.push(start.elapsed());
            // A label would come before the closing quote.
            ensure!(String::from_utf8_lossy(&reply.body).contains(&format!("{BLOB_END}\"")), "{}", reply.excerpt());
        }
    }
    Ok(times.map(spread))
}

/// The time from declaring a REST API until it is ready, and the round trip of a call to it.
pub async fn rest_api(options: &Options, size: Size) -> Result<[String; 2]> {
    let (servers, _upstream) = start_upstream(Workload::Remote).await?;
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    let Transport::Http { port: api } = servers.transport else { anyhow::bail!("the upstream has no port") };
    let operations = OPERATIONS * size.choose(1, 10);
    let document = format!("/openapi/{operations}");
    // The upstream makes its document at the first request.
    mcplane::request("GET", api, &document, "", "").await?;
    let admin = mcplane::authorization(gateway.process.as_ref().context("no process")?, "data/admin.token")?;
    let port = gateway.endpoint.port;
    let url = format!("http://127.0.0.1:{api}");
    let remote = json!({"url": url, "openapi": {"documentUrl": format!("{url}{document}")}});
    let start = Instant::now();
    declare_server(&gateway, "bench", json!({"remote": remote}), operations).await?;
    let ready = start.elapsed();
    let headers = gateway.endpoint.headers.clone();
    let endpoint = Endpoint { port, path: "/mcp", tool_prefix: "mcp__bench__".into(), headers };
    mcplane::consent(&endpoint, &admin).await?;
    let head = http::head("POST", port, endpoint.path, &endpoint.headers);
    let mut connection = Connection::open(port).await?;
    let mut times = Vec::new();
    for number in 0..REST_CALLS {
        let text = format!("call-{number}");
        let params = json!({"name": "mcp__bench__echo", "arguments": {"text": text}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let start = Instant::now();
        let reply = connection.exchange(&head, &body).await?;
        times.push(start.elapsed());
        ensure!(String::from_utf8_lossy(&reply.body).contains(&text), "{}", reply.excerpt());
    }
    Ok([format!("{ready:.0?}"), spread(times)])
}

/// The round trips of a call that is stored as a task, and of the request for its result.
pub async fn tasks(options: &Options, size: Size) -> Result<[String; 2]> {
    let (servers, _upstream) = start_upstream(Workload::Remote).await?;
    let gateway = mcplane::start(&options.programs.mcplane()?, &servers).await?;
    let head = http::head("POST", gateway.endpoint.port, "/mcp", &gateway.endpoint.headers);
    let mut connection = Connection::open(gateway.endpoint.port).await?;
    let mut request = async |method: &str, params: Value, wanted: &str, times: &mut Vec<Duration>| {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let start = Instant::now();
        let reply = connection.exchange(&head, &body).await?;
        times.push(start.elapsed());
        let response: Value = serde_json::from_slice(&reply.body)?;
        ensure!(response["result"]["isError"] != true, "{}", reply.excerpt());
        response["result"].get(wanted).cloned().with_context(|| reply.excerpt().to_string())
    };
    let arguments = json!({"text": "a".repeat(TASK_BYTES * size.choose(1, 10))});
    let call = json!({"name": format!("{}echo", gateway.endpoint.tool_prefix), "arguments": arguments, "task": {}});
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for _ in 0..TASKS {
        let task = request("tools/call", call.clone(), "task", &mut calls).await?;
        request("tasks/result", json!({"taskId": task["taskId"]}), "content", &mut results).await?;
    }
    Ok([calls, results].map(spread))
}
