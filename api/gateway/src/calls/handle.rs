//! The two ends of a running call: the handle that a front holds, and the channel on which the call reaches it.

use std::pin::pin;

use futures::channel::{mpsc, oneshot};
use futures::future::{Either, select};
use futures::{SinkExt, StreamExt};
use mcplane_mcp::rpc::Reply;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::future::FutureExt as _;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::capabilities::ClientCapabilities;
use super::origin::Origin;
use crate::problem::{Code, Problem, Result};

/// What the caller's client can be told and asked. The default takes nothing but the result.
#[derive(Default)]
pub struct Peer {
    pub session: Option<u128>,
    pub is_modern: bool,
    pub capabilities: ClientCapabilities,
    /// Whether the request may stay open while a person answers elsewhere.
    pub can_wait: bool,
    /// Whether the call may outlast its request, as a task.
    pub has_tasks: bool,
    pub log_level: Option<LogLevel>,
    pub resumed: Option<ResumedAnswer>,
}

/// The answer to a prompt of mcplane's own, with which a modern client repeats its call.
pub struct ResumedAnswer {
    pub prompt: String,
    pub answer: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// What a call has for its caller before its result. Params are JSON text, and already redacted.
pub enum CallEvent {
    Progress(String),
    Log(String),
    /// The person has finished with the link of the elicitation that has this id.
    LinkDone(String),
    Question(Question),
    /// The call has been allowed. Only a peer that has tasks gets this and the next.
    Origin(Box<Origin>),
    /// The call will take long, and should go on as a task. It may say why, in mcplane's own words.
    Detach(Option<String>),
}

pub struct Question {
    pub key: String,
    pub method: String,
    pub params: String,
    /// The prompt's id, if it is mcplane that asks and nothing has been sent yet.
    pub prompt: Option<String>,
    /// It is dropped if the caller comes back without an answer.
    pub answer: oneshot::Sender<Reply>,
}

pub enum Step<T> {
    Event(CallEvent),
    Done(T),
}

/// Dropping it cancels the call. While nobody polls it, the call holds its memory budget and nothing else.
pub struct CallHandle<T> {
    events: mpsc::Receiver<CallEvent>,
    task: AbortOnDropHandle<Option<Result<T>>>,
}

/// Every call that is under way.
#[derive(Default)]
pub(crate) struct RunningCalls {
    tracker: TaskTracker,
    cancelled: CancellationToken,
}

impl RunningCalls {
    /// The call is stopped when `ended` resolves, with the cause that its credential no longer holds.
    pub fn spawn<T: Send + 'static, F>(
        &self,
        peer: Peer,
        ended: impl Future<Output = Problem> + Send + 'static,
        work: impl FnOnce(Channel) -> F,
    ) -> CallHandle<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (sender, events) = mpsc::channel(0);
        // A call's future is large, and each wrapper below would copy it again.
        let work = Box::pin(work(Channel::new(peer, sender)));
        let work = async move {
            match select(work, pin!(ended)).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right((Problem { code, detail, .. }, _)) => Err(code
                    .because(format!("{detail} The call was stopped. If it had been sent, it may have taken effect."))),
            }
        };
        let work = work.with_cancellation_token_owned(self.cancelled.clone());
        CallHandle { events, task: AbortOnDropHandle::new(self.tracker.spawn(work)) }
    }

    /// Returns once every call has ended, and so has queued its audit entry.
    pub async fn cancel_all(&self) {
        self.cancelled.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

impl<T> CallHandle<T> {
    /// It must not be called again after [`Step::Done`]. Dropping this future loses no step.
    pub async fn next(&mut self) -> Step<Result<T>> {
        if let Some(event) = self.events.next().await {
            return Step::Event(event);
        }
        let failure = "mcplane stopped or failed during the call, which may have taken effect. Its log says why.";
        Step::Done((&mut self.task).await.ok().flatten().unwrap_or_else(|| Err(Code::Unavailable.because(failure))))
    }

    /// Waits for the result, and ignores all else.
    pub async fn finish(mut self) -> Result<T> {
        loop {
            if let Step::Done(result) = self.next().await {
                return result;
            }
        }
    }
}

pub(crate) struct Channel {
    pub peer: Peer,
    pub began: Instant,
    events: mpsc::Sender<CallEvent>,
    /// Whether the call has reached its server, so that it cannot start over after a prompt.
    is_under_way: bool,
    /// Why an answer of the client's was not sent to the server.
    withheld: Mutex<Option<Problem>>,
}

impl Channel {
    fn new(peer: Peer, events: mpsc::Sender<CallEvent>) -> Self {
        Self { peer, began: Instant::now(), events, is_under_way: false, withheld: Mutex::default() }
    }

    /// The channel for mcplane's own prompts once the call has reached its server. An answer that the request brought
    /// along was not given to any of those.
    pub fn under_way(&self) -> Self {
        let peer = Peer { resumed: None, ..self.peer };
        Self { began: self.began, is_under_way: true, ..Self::new(peer, self.events.clone()) }
    }

    pub fn note_withheld(&self, cause: Problem) {
        self.withheld.lock().get_or_insert(cause);
    }

    pub fn take_withheld(&self) -> Option<Problem> {
        self.withheld.lock().take()
    }

    /// Returns once the front has taken the event, so that a slow client slows its call and fills no queue.
    pub async fn tell(&self, event: CallEvent) {
        if self.events.clone().send(event).await.is_err() {
            // The handle is gone, so the task has been aborted. That takes effect only once the task waits.
            std::future::pending().await
        }
    }

    pub async fn tell_origin(&self, origin: impl FnOnce() -> Origin) {
        if self.peer.has_tasks {
            self.tell(CallEvent::Origin(origin().into())).await;
        }
    }

    pub async fn ask(&self, key: &str, method: &str, params: &str, prompt: Option<&str>) -> Option<Reply> {
        let (answer, answered) = oneshot::channel();
        let (key, prompt) = match prompt {
            // The call waits as it does for a server's question, of which one round can have several.
            Some(prompt) if self.is_under_way => (format!("{key}-{prompt}"), None),
            _ => (key.into(), prompt.map(Into::into)),
        };
        self.tell(CallEvent::Question(Question { key, method: method.into(), params: params.into(), prompt, answer }))
            .await;
        answered.await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_question_of_a_cancelled_call_waits_so_that_asking_again_cannot_loop() {
        let (events, receiver) = mpsc::channel(0);
        drop(receiver);
        let channel = Channel::new(Peer::default(), events);
        assert!(channel.ask("key", "elicitation/create", "{}", None).now_or_never().is_none());
    }
}
