//! Passes messages between standard input and output and the gateway, as unchanged text, in any protocol revision.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use mcplane_mcp::headers::{self, ParamHeaders};
use mcplane_mcp::json::{self, Object};
use mcplane_mcp::rpc::{self, Message, code, meta};
use mcplane_mcp::transport::events;
use mcplane_mcp::transport::lines::{Line, lines};
use mcplane_mcp::{MAX_MESSAGE_BYTES, Version};
use reqwest::Response;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::gateway::GatewayClient;
use super::intake::{Intake, Received};
use super::stdio::{Input, Output, Streams};
use crate::output;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// Once the input has ended, requests under way are given up when none has been answered for this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// With this many messages under way, or so many bytes of them, no more are read while the client is not reading.
const BUSY_MESSAGES: usize = 256;
const BUSY_BYTES: usize = 16 << 20;
/// It is above the gateway's limit on calls. So the last are refused, and a client's answers and cancellations get by.
const MAX_MESSAGES: usize = 1100;

type Messages = BoxStream<'static, Result<Received>>;

struct Relay {
    gateway: GatewayClient,
    intake: Intake,
    output: Mutex<Output>,
    write_errors: mpsc::Sender<io::Error>,
}

/// One of the client's requests that has no answer yet.
struct Pending {
    task: AbortHandle,
    is_modern: bool,
    /// It has no answer for as long as the client listens.
    is_subscription: bool,
    bytes: usize,
}

pub async fn run(gateway: GatewayClient) -> Result<()> {
    let mut streams = Streams::default();
    let (write_errors, mut failed_writes) = mpsc::channel(1);
    let relay =
        Arc::new(Relay { gateway, intake: Intake::default(), output: Mutex::new(streams.output()?), write_errors });
    let outcome = tokio::select! {
        biased;
        Some(error) = failed_writes.recv() => Err(output::write_error(error)),
        outcome = pass_requests(&relay, streams.input()?) => outcome,
    };
    if relay.gateway.has_session() {
        let _ = timeout(RECONNECT_DELAY, relay.gateway.send(Method::DELETE)).await;
    }
    outcome
}

/// Returns when the input has ended and each request has its answer.
async fn pass_requests(relay: &Arc<Relay>, input: Input) -> Result<()> {
    let mut input = std::pin::pin!(lines(input, MAX_MESSAGE_BYTES));
    let mut requests = JoinSet::new();
    let mut listener = JoinSet::new();
    let mut pending: HashMap<String, Pending> = HashMap::new();
    while let Some(line) = input.next().await {
        let Line::Whole(line) = line else {
            let error = rpc::error(code::INVALID_REQUEST, "The message is too large.");
            relay.emit(rpc::response("null", &Err(error))).await;
            continue;
        };
        let text = line.trim_start_matches('\u{feff}').trim();
        while requests.try_join_next().is_some() {}
        pending.retain(|_, request| !request.task.is_finished());
        if requests.len() >= BUSY_MESSAGES || pending.values().map(|request| request.bytes).sum::<usize>() >= BUSY_BYTES
        {
            drop(relay.output.lock().await);
        }
        if requests.len() >= MAX_MESSAGES {
            requests.join_next().await;
        }
        match Message::parse(text) {
            _ if text.is_empty() => {}
            Some(Message::Request { id, method, .. }) if method == "initialize" => {
                let answer = async { relay.read(relay.gateway.initialize(text).await?).await };
                relay.forward(Some(id), answer.await).await;
                if listener.is_empty() && relay.gateway.has_session() {
                    listener.spawn(relay.clone().listen());
                }
            }
            Some(Message::Request { id, method, params }) => {
                let headers = modern_headers(&method, &Object::of(params));
                let is_modern = !headers.is_empty();
                let is_subscription = method == "subscriptions/listen";
                let task = requests.spawn(relay.clone().request(Some(id.to_owned()), headers, text.to_owned()));
                pending.insert(id.to_owned(), Pending { task, is_modern, is_subscription, bytes: text.len() });
            }
            Some(Message::Notification { method, params }) if method == "notifications/cancelled" => {
                // A modern request is cancelled by closing its connection.
                let cancelled = Object::of(params).get("requestId").and_then(|id| pending.remove(id));
                if !cancelled.as_ref().is_some_and(|request| request.is_modern) {
                    relay.clone().request(None, HeaderMap::new(), text.to_owned()).await;
                }
                if let Some(request) = cancelled {
                    request.task.abort();
                }
            }
            // This includes batches and invalid messages, which the gateway answers.
            _ => {
                requests.spawn(relay.clone().request(None, HeaderMap::new(), text.to_owned()));
            }
        }
    }
    drain(relay, requests, pending).await
}

async fn drain(relay: &Relay, mut requests: JoinSet<()>, mut pending: HashMap<String, Pending>) -> Result<()> {
    let between_messages = relay.output.lock().await;
    for (_, subscription) in pending.extract_if(|_, request| request.is_subscription) {
        subscription.task.abort();
    }
    drop(between_messages);
    // A slow reader is waited for, so that no message is cut off.
    while !requests.is_empty() {
        if timeout(DRAIN_TIMEOUT, requests.join_next()).await.is_err() && relay.output.try_lock().is_ok() {
            break;
        }
    }
    pending.retain(|_, request| !request.task.is_finished());
    requests.shutdown().await;
    for id in pending.keys() {
        let cause = "mcplane: the input ended before the answer came. The request may have taken effect.";
        relay.emit(rpc::response(id, &Err(rpc::error(code::INTERNAL, cause)))).await;
    }
    ensure!(pending.is_empty(), "the input ended too early. Keep it open until each request has its answer");
    Ok(())
}

/// The headers that repeat fields of a modern request. A legacy request has none.
fn modern_headers(method: &str, params: &Object) -> HeaderMap {
    let fields = params.object("_meta");
    let version = fields.text(meta::VERSION).filter(|version| Version::parse(version).is_none_or(Version::is_modern));
    let Some(version) = version else { return HeaderMap::new() };
    let name = headers::name_of(method, params).map(|name| (headers::NAME, name));
    let repeated = [(headers::VERSION, version), (headers::METHOD, method.into())].into_iter().chain(name);
    repeated.map(|(header, text)| (header, headers::encode(&text))).collect()
}

impl Relay {
    /// A failed write ends the relay, so it does not return.
    async fn emit(&self, message: String) {
        let mut output = self.output.lock().await;
        let written = async {
            output.write_all((json::one_line(message) + "\n").as_bytes()).await?;
            output.flush().await
        };
        if let Err(error) = written.await {
            let _ = self.write_errors.try_send(error);
            std::future::pending().await
        }
    }

    async fn read(&self, response: Response) -> Result<Messages> {
        let media = response.headers().get(CONTENT_TYPE).and_then(|media| media.to_str().ok()).unwrap_or_default();
        if media.starts_with("text/event-stream") {
            let (response, reading) = self.intake.limit(response);
            let events = events::events(response).map_err(|failure| anyhow::anyhow!("{failure}"));
            let messages = events.try_filter_map(async |event| Ok(events::message(event)));
            return Ok(messages.map_ok(move |text| reading.finish(text)).boxed());
        }
        if !media.starts_with("application/json") && !response.status().is_success() {
            return Err(self.gateway.error_from(response).await);
        }
        let (response, reading) = self.intake.limit(response);
        let body = response.text().await.context("the gateway's answer was cut off")?;
        Ok(if body.is_empty() { stream::empty().boxed() } else { stream::iter([Ok(reading.finish(body))]).boxed() })
    }

    async fn request(self: Arc<Self>, id: Option<String>, mut headers: HeaderMap, text: String) {
        let answer = async {
            let mut messages = self.read(self.gateway.post(&headers, &text).await?).await?;
            let Some(first) = messages.try_next().await? else { return Ok(messages) };
            let is_mismatch = first.text.len() < 1000
                && matches!(Message::parse(&first.text), Some(Message::Response { reply: Err(error), .. }) if rpc::code_of(error) == code::HEADER_MISMATCH);
            if !is_mismatch {
                return Ok(stream::iter([Ok(first)]).chain(messages).boxed());
            }
            // The call was not made. Stdio has no headers, so the relay adds those that the tool requires.
            headers.extend(self.mirrored(&text).await?);
            self.read(self.gateway.post(&headers, &text).await?).await
        };
        self.forward(id.as_deref(), answer.await).await;
    }

    /// The `Mcp-Param-*` headers of a tool call.
    async fn mirrored(&self, call: &str) -> Result<HeaderMap> {
        let message = Object::of(Some(call));
        let params = message.object("params");
        let fields = json!({"_meta": {meta::VERSION: Version::MODERN.as_str(), meta::CAPABILITIES: {}}}).to_string();
        let headers = modern_headers("tools/list", &Object::of(Some(&fields)));
        let listed = self.gateway.post(&headers, &rpc::request(0, "tools/list", &fields)).await?.text().await?;
        let listed = Object::of(Some(&listed));
        let result = listed.object("result");
        let mut tools = result.items("tools").filter_map(Object::parse);
        let tool = tools.find(|tool| tool.text("name") == params.text("name")).unwrap_or_default();
        let schema = serde_json::from_str(tool.get("inputSchema").unwrap_or("{}"))?;
        Ok(ParamHeaders::of(&schema).unwrap_or_default().headers(params.get("arguments").unwrap_or("{}")))
    }

    /// A request gets an answer whatever happens, so that its client does not wait for ever.
    async fn forward(&self, id: Option<&str>, answer: Result<Messages>) {
        let forwarded = async {
            let mut messages = answer?;
            let mut is_answered = false;
            while let Some(mut received) = messages.try_next().await? {
                let message = std::mem::take(&mut received.text);
                let parsed = Message::parse(&message);
                let is_mcp = parsed.is_some()
                    || rpc::batch(&message).is_some()
                    || Object::of(Some(&message)).get("jsonrpc").is_some();
                ensure!(is_mcp, "the answer is not an MCP message; check the URL");
                is_answered |= matches!(parsed, Some(Message::Response { .. }));
                self.emit(message).await;
                if is_answered {
                    break;
                }
            }
            let is_complete = is_answered || id.is_none();
            ensure!(is_complete, "the gateway ended the request with no answer. It may have taken effect");
            Ok(())
        };
        if let Err(error) = forwarded.await {
            output::note(&format!("error: {error:#}"));
            if let Some(id) = id {
                self.emit(rpc::response(id, &Err(rpc::error(code::INTERNAL, format!("mcplane: {error:#}"))))).await;
            }
        }
    }

    /// Forwards a legacy session's notifications. It starts no instance: a stopped one waits for the next request.
    async fn listen(self: Arc<Self>) {
        let mut has_missed = false;
        loop {
            let response = self.gateway.send(Method::GET).await;
            if let Some(response) = response.ok().filter(|response| response.status().is_success()) {
                if has_missed {
                    self.emit(rpc::notification("notifications/tools/list_changed", "{}")).await;
                }
                self.forward(None, self.read(response).await).await;
            }
            has_missed = true;
            sleep(RECONNECT_DELAY).await;
        }
    }
}
