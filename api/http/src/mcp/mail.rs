//! What a client sent to one replica and another is waiting for. It gets there through the store.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use mcplane_gateway::problem::{Code, Problem, Result};
use mcplane_gateway::quota::Share;
use mcplane_gateway::signer::random_id;
use mcplane_mcp::rpc::Reply;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::timeout;

use super::Front;
use super::request::Request;
use super::session::SessionNews;

/// How long the replica that holds a call has to take up its retry.
const PICKUP: Duration = Duration::from_secs(5);
/// A response that runs sends something, if only a comment, far more often than this.
const SILENCE: Duration = Duration::from_secs(60);
/// What even the shortest letter counts for.
const POSTAGE_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub enum Letter {
    /// A legacy client's answer to a question.
    Answer {
        credential: String,
        id: String,
        reply: Reply,
    },
    Cancel {
        credential: String,
        session: Option<u128>,
        id: String,
    },
    Session {
        from: String,
        number: u128,
        news: SessionNews,
    },
    /// A modern client's retry, for the replica on which its call is parked.
    Retry {
        to: String,
        ticket: String,
        uri: String,
        headers: Vec<(String, Vec<u8>)>,
        body: String,
    },
    /// Part of the response to a retry or, going the other way, word that its client has gone.
    Part {
        ticket: String,
        part: Part,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Part {
    Taken,
    Head { status: u16, content_type: String },
    Body(String),
    End,
    HungUp,
}

/// A letter that has not been stored yet. It counts against its sender's requests, which bounds how many there are.
pub type Outgoing = (Box<RawValue>, Option<Share>);

impl Front {
    /// Does nothing where there are no other replicas.
    pub(super) fn post(&self, credential: &str, letter: &Letter) -> Result<()> {
        if self.gateway.replicas.is_shared() {
            let json = to_raw_value(letter).map_err(|error| Problem::unavailable(&error))?;
            let share = self.gateway.quotas.data.take_bytes(credential, 0, json.get().len() + POSTAGE_BYTES)?;
            let _ = self.outbox.send((json, share));
        }
        Ok(())
    }
}

struct Letters(Receiver<Arc<RawValue>>);

impl Letters {
    async fn next(&mut self) -> Option<Letter> {
        loop {
            match self.0.recv().await.map(|json| serde_json::from_str(json.get())) {
                Ok(Ok(letter)) => return Some(letter),
                Ok(Err(_)) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    }

    async fn part(&mut self, wanted: &str) -> Option<Part> {
        loop {
            if let Letter::Part { ticket, part } = self.next().await?
                && ticket == wanted
            {
                return Some(part);
            }
        }
    }
}

/// Sends this replica's letters in order, and acts on those that arrive.
pub fn start(front: &Arc<Front>, mut outbox: tokio::sync::mpsc::UnboundedReceiver<Outgoing>) {
    if !front.gateway.replicas.is_shared() {
        return;
    }
    let replicas = front.gateway.replicas.clone();
    tokio::spawn(async move {
        while let Some((letter, _share)) = outbox.recv().await {
            note_loss(replicas.post(&letter).await);
        }
    });
    tokio::spawn(receive(Arc::downgrade(front), Letters(front.gateway.replicas.letters())));
}

fn note_loss(outcome: Result<(), impl std::error::Error + 'static>) {
    if let Err(error) = outcome {
        tracing::warn!(error = &error as &dyn std::error::Error, "a message to another replica was lost");
    }
}

async fn receive(front: Weak<Front>, mut letters: Letters) {
    while let (Some(letter), Some(front)) = (letters.next().await, front.upgrade()) {
        match letter {
            Letter::Answer { credential, id, reply } => drop(front.waiting.answer(&credential, &id, reply)),
            Letter::Cancel { credential, session, id } => drop(front.waiting.cancel(&credential, session, &id)),
            Letter::Session { from, number, news } if from != front.replica => front.sessions.learn(number, news),
            Letter::Retry { to, ticket, uri, headers, body } if to == front.replica => {
                let header =
                    |(name, value)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
                let mut request = http::Request::new(Body::from(body));
                *request.uri_mut() = uri.parse().unwrap_or_default();
                request.headers_mut().extend(headers.into_iter().filter_map(header));
                tokio::spawn(serve_retry(front.clone(), Letters(front.gateway.replicas.letters()), ticket, request));
            }
            Letter::Session { .. } | Letter::Retry { .. } | Letter::Part { .. } => {}
        }
    }
}

/// The retry is authenticated here like any request.
async fn serve_retry(front: Arc<Front>, mut letters: Letters, ticket: String, request: http::Request<Body>) {
    // Not through the outbox, so that the call goes no faster than the store.
    let send = async |part| front.gateway.replicas.post(&Letter::Part { ticket: ticket.clone(), part }).await;
    let respond = async {
        send(Part::Taken).await?;
        let (head, body) = super::receive(State(front.clone()), request).await.into_response().into_parts();
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        send(Part::Head { status: head.status.as_u16(), content_type: content_type.into() }).await?;
        let mut chunks = body.into_data_stream();
        while let Some(Ok(chunk)) = chunks.next().await {
            send(Part::Body(String::from_utf8_lossy(&chunk).into())).await?;
        }
        send(Part::End).await
    };
    let hung_up = async { while !matches!(letters.part(&ticket).await, None | Some(Part::HungUp)) {} };
    tokio::select! {
        outcome = respond => note_loss(outcome),
        () = hung_up => {}
    }
}

/// Tells the other replica if the client leaves before the end.
struct Relay {
    front: Arc<Front>,
    letters: Letters,
    credential: String,
    ticket: String,
    is_over: bool,
}

impl Relay {
    async fn next(&mut self, limit: Duration) -> Option<Part> {
        let part = timeout(limit, self.letters.part(&self.ticket)).await.ok().flatten();
        self.is_over = matches!(part, Some(Part::End));
        part
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if !self.is_over {
            let _ =
                self.front.post(&self.credential, &Letter::Part { ticket: self.ticket.clone(), part: Part::HungUp });
        }
    }
}

/// Has the replica `to` answer the request.
pub async fn relay(front: Arc<Front>, to: String, request: &Request, body: String) -> Result<Response> {
    let headers =
        request.origin.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
    let (ticket, letters) = (random_id(), Letters(front.gateway.replicas.letters()));
    let (credential, uri) = (request.origin.auth.caller.credential.to_string(), request.origin.uri.to_string());
    front.post(&credential, &Letter::Retry { to, ticket: ticket.clone(), uri, headers, body })?;
    let mut relay = Relay { front, letters, credential, ticket, is_over: false };
    let lost = || Code::UpstreamFailed.because("The gateway that held this call is gone, and the call with it.");
    relay.next(PICKUP).await.ok_or_else(lost)?;
    let Some(Part::Head { status, content_type }) = relay.next(SILENCE).await else { return Err(lost()) };
    let body = stream::unfold(relay, async |mut relay| match relay.next(SILENCE).await? {
        Part::Body(text) => Some((Ok::<_, std::convert::Infallible>(text), relay)),
        _ => None,
    });
    Ok((StatusCode::from_u16(status).unwrap_or_default(), [(CONTENT_TYPE, content_type)], Body::from_stream(body))
        .into_response())
}
