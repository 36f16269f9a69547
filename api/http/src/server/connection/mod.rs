//! Clients' connections: accepting them, counting them against their callers, and ending them.

mod stall;
mod usage;

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use futures::{FutureExt, TryFutureExt};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use mcplane_gateway::Code;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::stall::{MonitoredSocket, Phase, StallDetector};
use self::usage::CloseOnDrop;
pub use self::usage::{Reservation, Usage, reservation_of};
use super::ApiError;

/// Connections that have shown no credential. Past this the oldest are closed, so that they cannot keep callers out.
const MAX_ANONYMOUS: usize = 4096;
const MAX_HEAD_BYTES: usize = 128 << 10;
/// How long, and how much, a client may go on sending after its last response.
const LINGER: Duration = Duration::from_secs(10);
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

fn count_response(usage: &Usage, response: Response) -> Response {
    let Err(full) = usage.count_response(response.body().size_hint().lower() as usize) else { return response };
    // A 429 would say that nothing has been done.
    ApiError(Code::Unavailable.because(full.detail + " The request may have taken effect.")).into_response()
}

/// Serves until `stopping`, and then until the requests under way have ended.
pub async fn serve(mut listener: TcpListener, router: Router, client_timeout: Duration, stopping: CancellationToken) {
    // This turns each handler into a route once, and not for each request.
    let router = router.with_state(());
    let tasks = TaskTracker::new();
    let mut anonymous = VecDeque::<(Usage, AbortHandle)>::new();
    while let Some((socket, _)) = stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
        // The handle keeps an ended task's memory, so the list is swept whenever it would have to grow.
        if anonymous.len() == anonymous.capacity().min(MAX_ANONYMOUS) {
            anonymous.retain(|(usage, _)| usage.is_open_and_anonymous());
        }
        if anonymous.len() == MAX_ANONYMOUS {
            tracing::warn!("{MAX_ANONYMOUS} connections have shown no credential, so the oldest are closed");
            anonymous.drain(..MAX_ANONYMOUS / 4).for_each(|(_, task)| task.abort());
        }
        let usage = Usage::default();
        let guard = CloseOnDrop(usage.clone());
        let work = serve_connection(socket, router.clone(), guard, client_timeout, stopping.child_token());
        anonymous.push_back((usage, tasks.spawn(Box::pin(work)).abort_handle()));
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

async fn serve_connection(
    mut socket: TcpStream,
    router: Router,
    usage: CloseOnDrop,
    client_timeout: Duration,
    stopping: CancellationToken,
) {
    let _ = socket.set_nodelay(true);
    let usage = &usage.0;
    let detector = StallDetector::default();
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: http::Request<_>| {
        request.extensions_mut().insert(usage.clone());
        detector.enter(Phase::Handling);
        router.call(request).map_ok(|response| count_response(usage, response)).inspect(|_| detector.enter(Phase::Idle))
    });
    let stalled_in = {
        let mut settings = http1::Builder::new();
        settings.header_read_timeout(None).max_header_size(MAX_HEAD_BYTES);
        let monitored = TokioIo::new(MonitoredSocket { socket: &mut socket, detector: &detector, usage });
        let mut connection = pin!(settings.serve_connection(monitored, service));
        let mut stall = pin!(detector.stalled(client_timeout));
        let mut stop = pin!(stopping.cancelled().fuse());
        loop {
            tokio::select! {
                biased;
                _ = &mut connection => break None,
                () = &mut stop => connection.as_mut().graceful_shutdown(),
                phase = &mut stall => break Some(phase),
            }
        }
    };
    usage.note_all_sent();
    match stalled_in {
        None => stopping.run_until_cancelled(linger(&mut socket)).await.unwrap_or_default(),
        Some(Phase::Head) => refuse_slow_head(&socket, client_timeout),
        Some(_) => {}
    }
}

/// Closing with input unread resets the connection, and a client that is still sending then never sees its refusal.
async fn linger(socket: &mut TcpStream) {
    let _ = socket.shutdown().await;
    let _ = timeout(LINGER, io::copy(&mut socket.take(MAX_DISCARDED_BYTES), &mut io::sink())).await;
}

fn refuse_slow_head(socket: &TcpStream, limit: Duration) {
    let body = format!("The request's head did not come within {}.\n", humantime::format_duration(limit));
    let head = format!("HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: {}", body.len());
    let _ = socket.try_write(format!("{head}\r\n\r\n{body}").as_bytes());
}
