//! The HTTP+SSE transport of 2024-11-05: one event stream brings everything, and names the URL to post to.

use std::future::ready;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::Uri;

use super::events::{events, message};
use super::http::{Peer, Request, body, failure_of, is_event_stream, uri_of};
use super::{Frame, Frames, Outgoing, Transport};
use crate::Failure;

pub struct Sse {
    peer: Arc<Peer>,
    post_url: Uri,
}

pub async fn open(peer: Arc<Peer>) -> Result<(Sse, Frames), Failure> {
    let url = &peer.endpoint.url;
    let response = peer.execute(&Request::listen(&peer.uri)).await?;
    if !response.status().is_success() || !is_event_stream(&response) {
        return Err(failure_of(response.status()));
    }
    // After a redirect, this is what a relative endpoint is relative to.
    let base = response.extensions().get().unwrap_or(url).clone();
    let mut events = events(response).try_filter(|event| ready(event.data.is_some())).boxed();
    let first = events.try_next().await?.filter(|event| event.event.as_deref() == Some("endpoint"));
    let post_url = first.and_then(|event| base.join(event.data?.trim()).ok()).ok_or(Failure::Malformed)?;
    if post_url.origin() != url.origin() {
        return Err(Failure::Redirected);
    }
    let frames = events.try_filter_map(|event| ready(Ok(message(event).map(Frame::Message))));
    Ok((Sse { post_url: uri_of(&post_url)?, peer }, frames.boxed()))
}

impl Transport for Sse {
    fn send(&self, message: Outgoing) -> Frames {
        let peer = self.peer.clone();
        let request = Request::post(&self.post_url, message.body);
        let post = async move {
            let response = peer.execute(&request).await?;
            match response.status() {
                // Read to the end, so that the connection can be used again.
                status if status.is_success() => body(response).await.map(drop),
                http::StatusCode::NOT_FOUND => Err(Failure::SessionLost),
                status => Err(failure_of(status)),
            }
        };
        stream::once(post).filter_map(|outcome| ready(outcome.err().map(Err))).boxed()
    }
}
