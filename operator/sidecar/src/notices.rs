//! What the child announces outside any request, for every gateway that listens.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::response::{IntoResponse, Response, Sse, sse};
use futures::{Stream, StreamExt, future, stream};
use mcplane_mcp::Failure;
use mcplane_mcp::client::{List, Notice};
use mcplane_mcp::json::{self, Object};
use mcplane_mcp::rpc::{self, code, meta};
use tokio::sync::broadcast::error::RecvError;

use crate::child::Run;

/// The stream that a gateway opens with `GET` on a legacy server.
pub fn all(run: &Run) -> Response {
    events(follow(run).map(|notice| notification(&notice, Object::default())))
}

/// The response to `subscriptions/listen`.
pub async fn filtered(run: &Run, id: &str, params: &Object<'_>) -> Result<Response, Failure> {
    let filter = params.object("notifications");
    let notices = follow(run);
    let lists: Vec<_> = List::ALL.into_iter().filter(|list| filter.is_true(list.filter())).collect();
    let mut resources = BTreeMap::new();
    for uri in filter.items("resourceSubscriptions").filter_map(json::text) {
        match run.client.subscribe(&uri).await? {
            Ok(subscription) => resources.insert(uri.to_string(), subscription),
            Err(error) => return Ok(events(stream::iter([rpc::response(id, &Err(error))]))),
        };
    }
    let is_wanted = move |notice: &Notice| match notice {
        Notice::Changed(list) => lists.contains(list),
        Notice::Updated(uri) => resources.keys().any(|subscribed| uri.starts_with(subscribed)),
    };
    let mut tag = Object::default();
    tag.edit("_meta", |fields| fields.set(meta::SUBSCRIPTION, id.to_owned()));
    let mut accepted = tag.clone();
    accepted.set("notifications", filter.to_json());
    let accepted = rpc::notification("notifications/subscriptions/acknowledged", &accepted.to_json());
    let notices = notices.filter(move |notice| future::ready(is_wanted(notice)));
    Ok(events(stream::iter([accepted]).chain(notices.map(move |notice| notification(&notice, tag.clone())))))
}

pub async fn subscribe(run: &Run, params: &Object<'_>) -> Result<rpc::Reply, Failure> {
    let uri = uri(params)?;
    Ok(run.client.subscribe(&uri).await?.map(|subscription| {
        run.subscriptions.lock().entry(uri).or_insert((subscription, 0)).1 += 1;
        "{}".into()
    }))
}

/// The child is told only when no other gateway wants the resource.
pub fn unsubscribe(run: &Run, params: &Object<'_>) -> Result<(), Failure> {
    let uri = uri(params)?;
    run.subscriptions.lock().retain(|subscribed, (_, gateways)| {
        if *subscribed == uri {
            *gateways -= 1;
        }
        *gateways > 0
    });
    Ok(())
}

fn uri(params: &Object<'_>) -> Result<String, Failure> {
    params.text("uri").map(String::from).ok_or(Failure::Rejected(code::INVALID_PARAMS))
}

fn follow(run: &Run) -> impl Stream<Item = Notice> + Send + use<> {
    let announced = stream::unfold(run.client.notices(), async |mut notices| {
        let batch = match notices.recv().await {
            Ok(notice) => vec![notice],
            Err(RecvError::Lagged(_)) => List::ALL.map(Notice::Changed).into(),
            Err(RecvError::Closed) => return None,
        };
        Some((stream::iter(batch), notices))
    });
    // Servers add tools just after their handshake, which may be after a gateway's listing and before this stream.
    let missed = stream::iter([Notice::Changed(List::Tools)]);
    missed.chain(announced.flatten()).take_until(run.ended.clone().cancelled_owned())
}

fn notification(notice: &Notice, mut params: Object<'_>) -> String {
    let method = match notice {
        Notice::Changed(list) => list.notification(),
        Notice::Updated(uri) => {
            params.set("uri", json::quote(uri));
            "notifications/resources/updated".into()
        }
    };
    rpc::notification(&method, &params.to_json())
}

pub fn events(messages: impl Stream<Item = String> + Send + 'static) -> Response {
    let event = |message| Ok::<_, Infallible>(sse::Event::default().data(json::one_line(message)));
    Sse::new(messages.map(event)).into_response()
}
