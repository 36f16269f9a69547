//! The requests that go to a server. Each runs as a stream of steps, which ends with its reply.

use std::borrow::Cow;
use std::sync::Arc;

use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use mcplane_gateway::pipeline::{Abilities, Call, Peer, Step, TOOL_CALL, arguments_of};
use mcplane_gateway::problem::{Code, Result, excerpt};
use mcplane_mcp::json;
use mcplane_mcp::json::Object;
use mcplane_mcp::rpc::Reply;

use super::request::{Request, invalid_params};
use super::{Front, adapt, consent, lists, login, notices, refusal, resources, toolset};
use crate::server::hold_until_sent;

pub type Steps = BoxStream<'static, Step>;

/// Where a request goes, and what a person would be shown of it.
struct Target<'a> {
    server: Cow<'a, str>,
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
    /// The server's own URI, if the request is about a resource.
    uri: Option<String>,
}

/// Starts the request or, if it brings the answers that a parked one waits for, goes on with that.
pub fn start(front: &Arc<Front>, request: &Arc<Request>, streams: bool) -> Result<Steps, String> {
    if request.is_modern()
        && let Some(parked) = front.waiting.resume(request)?
    {
        return Ok(parked);
    }
    let (steps, taken) = mpsc::channel(0);
    // A modern client is asked by a result, and a legacy one only on a stream.
    let can_be_asked = if request.is_modern() { request.method != "completion/complete" } else { streams };
    let abilities = if can_be_asked { request.abilities } else { Abilities::default() };
    let (front, request) = (front.clone(), request.clone());
    let work = async move {
        let outcome = run(&front, &request, abilities, steps).await;
        Step::Done(outcome.unwrap_or_else(|problem| refusal::reply(&problem, &request)))
    };
    Ok(stream::select(taken, work.into_stream()).boxed())
}

async fn run(front: &Arc<Front>, request: &Request, abilities: Abilities, steps: mpsc::Sender<Step>) -> Result<Reply> {
    let (gateway, origin, mut params) = (&front.gateway, &*request.origin, request.params());
    let given = params.clone();
    let conversation = gateway.calls.conversation(&origin.auth.caller, &origin.headers, &given.object("_meta"))?;
    let inner = toolset::unwrap(request)?;
    let target = match request.method == TOOL_CALL {
        true if let Some((name, arguments)) = &inner => aim(request, name.into(), arguments.as_deref())?,
        true => aim(request, required(&given, "name")?, given.get("arguments"))?,
        false => Box::pin(other(front, request, &mut params)).await?,
    };
    if inner.is_some() {
        params.set("arguments", "{}");
    } else if let Some(toolset) = origin.endpoint.toolset.as_ref().filter(|_| toolset::is_ours(request)) {
        return Box::pin(toolset::look_up(gateway, request, toolset, &target.name, &target.arguments)).await.map(Ok);
    }
    if given.get("inputResponses").is_some_and(|responses| !responses.starts_with('{')) {
        return Ok(Err(invalid_params("inputResponses must be an object.")));
    }
    // They answer a question of ours that is no longer open.
    if given.get("requestState").is_some() {
        params.take("inputResponses");
    }
    let peer = Peer {
        owner: conversation.owner(&origin.auth.caller, origin.session.map(|session| session.number)),
        is_modern: request.is_modern(),
        abilities,
        log_level: request.log_level,
        steps: Some(steps),
    };
    let call = Call {
        auth: &origin.auth,
        conversation: &conversation,
        method: &request.method,
        server: &target.server,
        name: &target.name,
        naming: origin.endpoint.naming,
        arguments: &target.arguments,
        mirror: (request.is_modern() && inner.is_none()).then_some(&origin.headers),
        toolset: origin.endpoint.toolset_name(),
    };
    let mut brought = consent::ResumedAnswer::by(&given).filter(|_| request.is_modern());
    if origin.endpoint.is_setup() && request.method == TOOL_CALL {
        let reply = Box::pin(gateway.setup.call(&call)).await?;
        return Ok(reply.map(|result| adapt::own(&result, request)));
    }
    let mut may_log_in = true;
    let permit = loop {
        match gateway.calls.permit(&call).await {
            Err(problem) if problem.code == Code::PermissionRequest => {
                Box::pin(consent::ask(front, &call, &peer, problem, brought.take())).await?
            }
            Err(problem) if problem.code == Code::LoginRequired && std::mem::take(&mut may_log_in) => {
                Box::pin(login::ask(gateway, &call, &peer, problem, brought.take())).await?
            }
            outcome => break outcome?,
        }
    };
    let (exposed, own) = (given.text("uri").unwrap_or_default(), target.uri.as_deref().unwrap_or_default());
    if request.method == "resources/subscribe" {
        return Box::pin(notices::subscribe(front, origin, permit, &exposed, own)).await.map(|()| Ok("{}".into()));
    }
    let answer = permit.send(params, &peer).await?;
    hold_until_sent(&answer);
    let reply = toolset::cut(&answer, request).map_or_else(|| adapt::reply(&answer, request, own, &exposed), Ok);
    Ok(reply.inspect(|result| front.links.note(origin, call.server, result)))
}

pub fn required<'a>(params: &'a Object, key: &str) -> Result<Cow<'a, str>> {
    params.text(key).ok_or_else(|| Code::InvalidRequest.because(format!("{key} must be a string.")))
}

fn aim<'a>(request: &Request, name: Cow<'a, str>, arguments: Option<&'a str>) -> Result<Target<'a>> {
    let server = request.origin.endpoint.server_of(&name).to_owned().into();
    Ok(Target { server, name, arguments: arguments_of(arguments)?, uri: None })
}

/// Finds the prompt or the resource, and puts the server's own name for it into `params`.
async fn other(front: &Front, request: &Request, params: &mut Object<'_>) -> Result<Target<'static>> {
    let (gateway, origin) = (&*front.gateway, &*request.origin);
    origin.endpoint.require_more_than_tools()?;
    let is_completion = request.method == "completion/complete";
    let reference = if is_completion { params.object("ref") } else { params.clone() };
    let is_prompt =
        request.method == "prompts/get" || (is_completion && reference.text("type").as_deref() == Some("ref/prompt"));
    let key = if is_prompt { "name" } else { "uri" };
    let exposed = required(&reference, key)?.into_owned();
    let (server, own) = match is_prompt {
        true => {
            let unknown = || Code::InvalidRequest.because(format!("There is no prompt {:?}.", excerpt(&exposed)));
            (
                origin.endpoint.server_of(&exposed).to_owned(),
                lists::find_prompt(gateway, origin, &exposed).await.ok_or_else(unknown)?,
            )
        }
        false => resources::locate(front, origin, &exposed).await?,
    };
    match is_completion {
        true => params.edit("ref", |reference| reference.set(key, json::quote(&own))),
        false => params.set(key, json::quote(&own)),
    }
    let mut shown = params.clone();
    shown.retain(|key, _| !matches!(key, "_meta" | "inputResponses" | "requestState"));
    let (name, uri) = if is_prompt { (own, None) } else { (String::new(), Some(own)) };
    Ok(Target { server: server.into(), name: name.into(), arguments: shown.to_json().into(), uri })
}
