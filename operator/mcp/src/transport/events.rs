//! Server-sent events, in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::StreamExt;
use futures::stream::BoxStream;
use sse_stream::{Sse, SseByteStream};

use crate::{Failure, MAX_MESSAGE_BYTES};

pub type Events = BoxStream<'static, Result<Sse, Failure>>;

pub fn events(response: reqwest::Response) -> Events {
    let pending = Arc::new(AtomicUsize::new(0));
    let counted = pending.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|_| Failure::Interrupted)?;
        match counted.fetch_add(chunk.len(), Relaxed) + chunk.len() > MAX_MESSAGE_BYTES {
            true => Err(Failure::TooLarge),
            false => Ok(chunk),
        }
    });
    let events = SseByteStream::new(bytes).map(move |event| {
        pending.store(0, Relaxed);
        event.map_err(|error| match error {
            sse_stream::Error::Body(cause) => cause.downcast_ref().copied().unwrap_or(Failure::Interrupted),
            _ => Failure::Malformed,
        })
    });
    events.boxed()
}

/// The message that an event carries. Servers also send empty events, to set an id or keep a connection open.
pub fn message(event: Sse) -> Option<String> {
    let is_message = event.event.as_deref().is_none_or(|kind| kind.is_empty() || kind == "message");
    event.data.filter(|data| is_message && !data.is_empty())
}
