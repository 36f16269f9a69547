//! One response to a running call. It is plain JSON unless something has to be said before the reply.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use futures::stream::{AbortHandle, Abortable};
use futures::{StreamExt, stream};
use mcplane_gateway::pipeline::{LogLevel, Question, Step};
use mcplane_gateway::signer::random_id;
use mcplane_mcp::json::Object;
use mcplane_mcp::rpc::{Reply, meta};
use mcplane_mcp::{json, rpc};
use tokio::time::timeout;

use super::forward::Steps;
use super::request::Request;
use super::waiting::{Asked, Running};
use super::{Front, message_stream, respond};

/// After this long a response becomes a stream, whose comments keep proxies from closing it.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// How long to wait for further questions, so that those asked together go out in one round.
const GATHER: Duration = Duration::from_millis(15);

pub struct Turn {
    front: Arc<Front>,
    request: Arc<Request>,
    /// Dropping them cancels the call.
    steps: Option<Steps>,
    streams: bool,
    /// For a modern client, the questions of the next round.
    round: Vec<Question>,
    asked: Vec<Asked>,
    /// The reply, until the questions that it leaves open have been withdrawn.
    last: Option<Reply>,
    _running: Option<Running>,
}

enum Said {
    Message(String),
    Reply(Reply),
}

impl Turn {
    pub fn new(front: Arc<Front>, request: Arc<Request>, mut steps: Steps, streams: bool) -> Self {
        let mut running = None;
        if !request.is_modern() {
            let (abort, registration) = AbortHandle::new_pair();
            (steps, running) = (Abortable::new(steps, registration).boxed(), Some(front.waiting.run(&request, abort)));
        }
        Self {
            front,
            request,
            steps: Some(steps),
            streams,
            round: Vec::new(),
            asked: Vec::new(),
            last: None,
            _running: running,
        }
    }

    pub async fn respond(mut self) -> Response {
        let first =
            if self.streams { timeout(SILENCE_LIMIT, self.next()).await.ok().flatten() } else { self.next().await };
        let first = match first {
            Some(Said::Reply(reply)) => return respond(&self.request.id, &reply, self.request.is_modern()),
            Some(Said::Message(message)) => Some(message),
            None => None,
        };
        let rest = stream::unfold(self, async |mut turn| {
            let message = match turn.next().await? {
                Said::Message(message) => message,
                Said::Reply(reply) => rpc::response(&turn.request.id, &reply),
            };
            Some((message, turn))
        });
        message_stream(stream::iter(first).chain(rest))
    }

    pub async fn reply(mut self) -> Option<Reply> {
        loop {
            if let Said::Reply(reply) = self.next().await? {
                return Some(reply);
            }
        }
    }

    /// Nothing, once the reply has been given or the call is cancelled. Dropping this future loses no step.
    async fn next(&mut self) -> Option<Said> {
        loop {
            if self.last.is_some() {
                return self.withdraw().map(Said::Message).or_else(|| self.last.take().map(Said::Reply));
            }
            let step = self.steps.as_mut()?.next();
            let step = match self.round.is_empty() {
                true => step.await,
                false => match timeout(GATHER, step).await {
                    Ok(step) => step,
                    Err(_) => return Some(Said::Reply(self.park()?)),
                },
            };
            let message = match step {
                Some(Step::Progress(params)) => self.progress(&params),
                Some(Step::Log(params)) => self.log(&params),
                Some(Step::LinkDone(id)) => self.link_done(&id),
                Some(Step::Ask(question)) => self.ask(question),
                Some(Step::Done(reply)) => {
                    (self.steps, self.last) = (None, Some(reply));
                    None
                }
                None => return self.steps.take().and(None),
            };
            if let Some(message) = message.filter(|_| self.streams) {
                return Some(Said::Message(message));
            }
        }
    }

    fn progress(&self, params: &str) -> Option<String> {
        let mut params = Object::of(Some(params));
        params.set(meta::PROGRESS, self.request.progress_token.as_deref()?);
        Some(rpc::notification("notifications/progress", &params.to_json()))
    }

    /// A modern client gets logs only if it asks, and a legacy one all until it asks for fewer.
    fn log(&self, params: &str) -> Option<String> {
        let wanted = self.request.log_level.or((!self.request.is_modern()).then_some(LogLevel::Debug))?;
        let level: LogLevel = Object::of(Some(params)).text("level")?.parse().ok()?;
        (level >= wanted).then(|| rpc::notification("notifications/message", params))
    }

    fn link_done(&self, id: &str) -> Option<String> {
        let params = format!(r#"{{"elicitationId":{}}}"#, json::quote(id));
        (!self.request.is_modern()).then(|| rpc::notification("notifications/elicitation/complete", &params))
    }

    fn ask(&mut self, question: Question) -> Option<String> {
        if self.request.is_modern() {
            self.round.push(question);
            return None;
        }
        let mut params = Object::of(Some(&question.params));
        if params.get("url").is_some() && params.get("elicitationId").is_none() {
            params.set("elicitationId", json::quote(&random_id()));
        }
        let (id, asked) = self.front.waiting.ask(&self.request.origin, question.answer);
        self.asked.push(asked);
        Some(rpc::request(id, &question.method, &params.to_json()))
    }

    /// Lets a legacy client close a prompt whose answer nobody waits for.
    fn withdraw(&mut self) -> Option<String> {
        let id = std::iter::from_fn(|| self.asked.pop()).find_map(|asked| asked.open_id())?;
        Some(rpc::notification("notifications/cancelled", &format!(r#"{{"requestId":{id}}}"#)))
    }

    /// Ends this turn with the round's questions. The client's retry gets the next turn.
    fn park(&mut self) -> Option<Reply> {
        let mut requests = Object::default();
        for Question { key, method, params, .. } in &self.round {
            let mut params = Object::of(Some(params));
            params.take("elicitationId");
            requests.push(key, format!(r#"{{"method":{},"params":{}}}"#, json::quote(method), params.to_json()));
        }
        let requests = requests.to_json();
        let (steps, round) = (self.steps.take()?, std::mem::take(&mut self.round));
        let state = match &round[0].approval {
            Some(approval) => Ok([super::consent::STATE_PREFIX, approval].concat()),
            None => self.front.waiting.park(&self.front.replica, &self.request, steps, round),
        };
        Some(state.map(|state| {
            format!(r#"{{"resultType":"input_required","inputRequests":{requests},"requestState":"{state}"}}"#)
        }))
    }
}
