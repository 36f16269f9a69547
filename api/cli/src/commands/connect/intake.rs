//! Bounds how much of the gateway's responses is in memory. The rest stays unread until the client has caught up.

use std::sync::Arc;

use futures::TryStreamExt;
use parking_lot::Mutex;
use reqwest::{Body, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A message of up to this size is read without waiting.
const SMALL_BYTES: usize = 8 << 10;
const LARGE_MESSAGES: usize = 2;
/// The comments that keep a quiet stream open are shorter than this, and must not add up to a large message.
const COMMENT_BYTES: usize = 16;

pub struct Intake(Arc<Semaphore>);

/// A message from the gateway. If it is large, it keeps others from being read until it is dropped.
pub struct Received {
    pub text: String,
    _permit: Option<OwnedSemaphorePermit>,
}

/// The message of one response that is being read.
#[derive(Clone, Default)]
pub struct Reading(Arc<Mutex<Unfinished>>);

#[derive(Default)]
struct Unfinished {
    bytes: usize,
    permit: Option<OwnedSemaphorePermit>,
}

impl Default for Intake {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LARGE_MESSAGES)))
    }
}

impl Intake {
    /// The response's body, which pauses inside a large message until there is room for it.
    pub fn limit(&self, response: Response) -> (Response, Reading) {
        let reading = Reading::default();
        let counted = reading.clone();
        let permits = self.0.clone();
        let chunks = response.bytes_stream().and_then(move |chunk| {
            let reading = counted.clone();
            let permits = permits.clone();
            async move {
                if chunk.len() >= COMMENT_BYTES && reading.becomes_large(chunk.len()) {
                    let permit = permits.acquire_owned().await.expect("the semaphore is never closed");
                    reading.0.lock().permit = Some(permit);
                }
                Ok(chunk)
            }
        });
        (http::Response::new(Body::wrap_stream(chunks)).into(), reading)
    }
}

impl Reading {
    fn becomes_large(&self, bytes: usize) -> bool {
        let mut message = self.0.lock();
        message.bytes += bytes;
        message.bytes > SMALL_BYTES && message.permit.is_none()
    }

    /// Ends the message, so that the next one is counted from zero.
    pub fn finish(&self, text: String) -> Received {
        Received { text, _permit: std::mem::take(&mut *self.0.lock()).permit }
    }
}
