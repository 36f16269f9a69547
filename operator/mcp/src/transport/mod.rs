//! Moves messages to and from a server. A transport knows framing and nothing of what the messages mean.

mod cause;
mod cookies;
pub mod events;
pub(crate) mod http;
pub mod lines;
pub(crate) mod pool;
mod proxies;
mod redirect;
pub(crate) mod sse;
pub(crate) mod streamable;
mod tls;

use std::sync::Arc;

use ::http::HeaderMap;
use futures::stream::BoxStream;

pub use self::cause::classify;
pub use self::http::{Credential, Endpoint, Peer, PlainRequest, RedirectCheck, body, challenge, failure_of};
pub use self::pool::Pool;
pub use self::proxies::{has_proxy, is_loopback, proxy_for};
pub use self::tls::{Tls, TlsError};
use crate::{Failure, MemoryBudget, Version};

pub(crate) enum Frame {
    Message(String),
    /// The response body is over, but polling on would resume it with a new request.
    Paused,
}

pub(crate) type Frames = BoxStream<'static, Result<Frame, Failure>>;

#[derive(Default)]
pub(crate) struct Outgoing {
    pub body: String,
    /// Unknown until a handshake has settled it.
    pub version: Option<Version>,
    pub headers: HeaderMap,
    /// Identifies the caller to a sidecar.
    pub owner: Option<u64>,
    pub is_request: bool,
    /// For what comes back on the message's own response.
    pub budget: Option<Arc<dyn MemoryBudget>>,
}

pub(crate) trait Transport: Send + Sync {
    /// Sends a message. The stream has whatever comes back for that message alone, and may have to be polled for the
    /// message to leave. If it ends with no reply and no failure, the reply will be on the shared channel.
    fn send(&self, message: Outgoing) -> Frames;

    /// Whether each request has a response of its own, whose closing tells the server to stop.
    fn has_own_responses(&self) -> bool {
        false
    }

    /// Whether the server has no session for this transport.
    fn is_stateless(&self) -> bool {
        false
    }

    /// Whether the server has a session that outlasts any connection to it.
    fn has_session(&self) -> bool {
        false
    }

    fn is_sidecar(&self) -> bool {
        false
    }

    /// Opens a stream for what a legacy server sends outside any response.
    fn listen(&self, _version: Version) -> Option<Frames> {
        None
    }

    /// Takes a line that turned out not to be a message. If it was meant as a reply, returns the one to use in its place.
    fn discard(&self, _line: &str) -> Option<String> {
        None
    }
}
