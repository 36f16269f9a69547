//! What each method does.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::response::Response;
use futures::{StreamExt, stream};
use mcplane_gateway::calls::{ClientCapabilities, TOOL_CALL};
use mcplane_gateway::excerpt;
use mcplane_mcp::rpc::{Reply, code};
use mcplane_mcp::{Version, headers, json, rpc};
use mcplane_upstream::connection::Listing;
use tokio::time::timeout;

use super::request::{Request, invalid_params, log_level};
use super::session::SessionEvent;
use super::turn::{Output, Outputs};
use super::{McpService, apps, forward, lists, message_stream, notifications, refusal, respond, task_methods, tasks};
use crate::server::Usage;

/// A few bytes ask for a long list, and a batch can ask a hundred times.
const MAX_BATCH_MIB: usize = 16;

/// After this long a response becomes a stream, whose comments keep proxies from closing it.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);

/// Whether the request carries the caller's data to a server.
fn is_forwarded(request: &Request) -> bool {
    matches!(&*request.method, TOOL_CALL | "prompts/get" | "resources/read" | "completion/complete")
        || (request.method == "resources/subscribe" && !request.is_modern())
}

pub async fn serve(mcp: Arc<McpService>, request: Request, usage: Usage) -> Response {
    let is_modern = request.is_modern();
    if is_forwarded(&request) {
        let streams = request.context.takes_streams();
        let request = Arc::new(request);
        return respond_with(forward::start(mcp, request.clone(), streams), request, streams, usage).await;
    }
    match &*request.method {
        "initialize" if !is_modern => Box::pin(initialize(&mcp, &request)).await,
        "subscriptions/listen" if is_modern => Box::pin(notifications::listen(&mcp, request)).await,
        mcplane_mcp::tasks::RESULT if task_methods::is_method(&request) => {
            let streams = request.context.takes_streams();
            let request = Arc::new(request);
            respond_with(task_methods::result(mcp, request.clone()), request, streams, usage).await
        }
        _ => respond(&request.id, &Box::pin(answer(&mcp, &request)).await, is_modern),
    }
}

/// Gives nothing for a request that was cancelled. `answered` counts the bytes of the batch's lists.
pub async fn serve_in_batch(
    mcp: &Arc<McpService>,
    request: Request,
    usage: &Usage,
    answered: &AtomicUsize,
) -> Option<Reply> {
    if request.is_modern() || request.method == "initialize" {
        return Some(Err(rpc::error(code::INVALID_REQUEST, "This request cannot be part of a batch.")));
    }
    if !is_forwarded(&request) {
        let reply = answer(mcp, &request).await;
        if let Ok(result) = &reply
            && answered.fetch_add(result.len(), Relaxed) >= MAX_BATCH_MIB << 20
        {
            let message = format!("A batch's lists are over the limit of {MAX_BATCH_MIB} MiB.");
            return Some(Err(rpc::error(code::REFUSED, message)));
        }
        return Some(reply);
    }
    let Output::Reply(reply, reservation) = forward::start(mcp.clone(), request.into(), false).next().await? else {
        unreachable!("only a stream has other messages");
    };
    usage.hold_until_sent(reservation);
    Some(reply)
}

/// The response is plain JSON, unless something has to be said before the reply or the reply takes long.
async fn respond_with(mut outputs: Outputs, request: Arc<Request>, streams: bool, usage: Usage) -> Response {
    let first =
        if streams { timeout(SILENCE_LIMIT, outputs.next()).await.unwrap_or(None) } else { outputs.next().await };
    if let Some(Output::Reply(reply, reservation)) = first {
        usage.hold_until_sent(reservation);
        return respond(&request.id, &reply, request.is_modern());
    }
    message_stream(stream::iter(first).chain(outputs).map(move |output| match output {
        Output::Message(message) => message,
        Output::Reply(reply, reservation) => {
            usage.hold_until_sent(reservation);
            rpc::response(&request.id, &reply)
        }
    }))
}

async fn initialize(mcp: &McpService, request: &Request) -> Response {
    let params = request.params();
    let wanted = params.text("protocolVersion").and_then(|version| Version::parse(&version));
    let version = wanted.filter(|version| !version.is_modern()).unwrap_or(Version::LEGACY);
    let mut result = lists::server_description(&mcp.gateway, &request.context).await;
    tasks::advertise(&mut result, version, &request.context);
    result.set("protocolVersion", json::quote(version.as_str()));
    result.set("serverInfo", lists::SERVER_INFO.as_str());
    let declared = params.object("capabilities");
    let mut capabilities = ClientCapabilities::declared(&declared);
    if declared.get("tasks").is_some_and(|tasks| tasks.starts_with('{')) {
        capabilities = capabilities.with(ClientCapabilities::TASKS);
    }
    apps::declare(&mut result, request, capabilities);
    let mut response = respond(&request.id, &Ok(result.to_json()), false);
    let session = mcp.sessions.begin(&request.context.auth.caller, version, capabilities);
    response.headers_mut().insert(headers::SESSION, headers::encode(&session));
    response
}

/// The methods that mcplane answers by itself.
async fn answer(mcp: &McpService, request: &Request) -> Reply {
    let gateway = &*mcp.gateway;
    let params = request.params();
    let publish = |event| {
        if let Some(session) = request.context.session
            && let Err(problem) = mcp.publish(request.credential(), session.number, event)
        {
            return refusal::reply(&problem, request);
        }
        Ok("{}".into())
    };
    let listing = Listing::ALL.into_iter().find(|listing| listing.method() == request.method);
    let is_list = listing.is_some() || matches!(&*request.method, "tools/list" | mcplane_mcp::tasks::LIST);
    if is_list && params.get("cursor").is_some_and(|cursor| !matches!(cursor, "null" | "\"\"")) {
        return Err(invalid_params("The cursor is not one that mcplane gave: its lists have one page."));
    }
    match (&*request.method, request.is_modern()) {
        _ if let Some(listing) = listing => lists::others(gateway, request, listing).await,
        ("tools/list", _) => {
            let listing = apps::adapt_tools(gateway, request, lists::tools(gateway, request).await).await;
            Ok(tasks::offer_for_all(listing, request))
        }
        _ if task_methods::is_method(request) => task_methods::answer(mcp, request).await,
        ("server/discover", true) => {
            let mut result = lists::server_description(gateway, &request.context).await;
            tasks::advertise(&mut result, request.version, &request.context);
            result.set("supportedVersions", serde_json::json!(Version::ALL.map(Version::as_str)).to_string());
            apps::declare(&mut result, request, request.capabilities);
            Ok(lists::finish(result, request))
        }
        ("ping", false) => Ok("{}".into()),
        ("logging/setLevel", false) => publish(SessionEvent::LogLevel(log_level(&params, "level")?)),
        ("resources/unsubscribe", false) => {
            let uri = params.text("uri").ok_or_else(|| invalid_params("uri must be a string."))?;
            publish(SessionEvent::Unsubscribed(uri.into()))
        }
        (method, _) => Err(rpc::error(code::METHOD_NOT_FOUND, format!("Method not found: {}", excerpt(method)))),
    }
}
