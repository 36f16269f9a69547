//! Clients' connections: accepting them, counting them against their callers, and ending them.

mod pace;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use futures::{FutureExt, TryFutureExt};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use mcplane_gateway::caller::Caller;
use mcplane_gateway::pipeline::Answer;
use mcplane_gateway::problem::{Code, Result};
use mcplane_gateway::quota::{Quotas, ReplyBudget, Share};
use tokio::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::pace::{Pace, Paced, Phase};
use super::ApiError;

/// Connections that have shown no credential. Past this the oldest are closed, so that they cannot keep callers out.
const MAX_ANONYMOUS: usize = 4096;
const MAX_HEAD_BYTES: usize = 128 << 10;
/// hyper's own limit, up to which it needs no allocation.
const MAX_HEADERS: usize = 100;
/// How long, and how much, a client may go on sending after its last response.
const LINGER: Duration = Duration::from_secs(10);
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

tokio::task_local! {
    /// A request is handled in its connection's task.
    static CONNECTION: Connection;
}

struct Connection {
    standing: RefCell<Standing>,
    unsent: RefCell<Unsent>,
}

/// What a response counts against until the client has read it.
#[derive(Default)]
struct Unsent {
    replies: Vec<Arc<ReplyBudget>>,
    shares: Vec<Share>,
}

enum Standing {
    /// The listener holds the other end of this, and so learns when it is gone.
    Anonymous { _mark: Arc<()> },
    /// Behind a proxy, a connection serves many callers. It counts against the latest.
    Counted { caller: Arc<Caller>, quotas: Arc<Quotas>, _share: Share },
}

/// Counts this request's connection against the caller, and with it a stream, a wait or an unread response.
pub fn count_connection(quotas: &Arc<Quotas>, caller: &Arc<Caller>) -> Result<()> {
    let count = |Connection { standing, .. }: &Connection| {
        if !matches!(&*standing.borrow(), Standing::Counted { caller: last, .. } if last.credential == caller.credential)
        {
            let _share = quotas.connections.take_one(&caller.credential)?;
            standing.replace(Standing::Counted { caller: caller.clone(), quotas: quotas.clone(), _share });
        }
        Ok(())
    };
    CONNECTION.try_with(count).unwrap_or(Ok(()))
}

/// Counts the growth of this request's body against its caller.
pub(super) fn count_body(from: usize, to: usize) -> Result<Option<Share>> {
    let count = |Connection { standing, .. }: &Connection| match &*standing.borrow() {
        Standing::Counted { caller, quotas, .. } => quotas.data.take_bytes(&caller.credential, from, to),
        Standing::Anonymous { .. } => Ok(None),
    };
    CONNECTION.try_with(count).unwrap_or(Ok(None))
}

/// Keeps a reply's room taken until the client has read what has been written so far.
pub fn hold_until_sent(answer: &Answer) {
    if let Some(budget) = &answer.budget
        && budget.is_counted()
    {
        let _ = CONNECTION.try_with(|connection| connection.unsent.borrow_mut().replies.push(budget.clone()));
    }
}

/// Counts a response that mcplane has made by itself, such as a list. One with a server's reply is counted already.
fn count_response(response: Response) -> Response {
    let bytes = response.body().size_hint().lower() as usize;
    let count = |Connection { standing, unsent }: &Connection| -> Result<()> {
        if let (Standing::Counted { caller, quotas, .. }, unsent) = (&*standing.borrow(), &mut *unsent.borrow_mut())
            && unsent.replies.is_empty()
        {
            unsent.shares.extend(quotas.responses.take_bytes(&caller.credential, 0, bytes)?);
        }
        Ok(())
    };
    match CONNECTION.with(count) {
        Ok(()) => response,
        // A 429 would say that nothing has been done.
        Err(full) => {
            ApiError(Code::Unavailable.because(full.detail + " The request may have taken effect.")).into_response()
        }
    }
}

fn note_all_sent() {
    let _ = CONNECTION.try_with(|connection| connection.unsent.take());
}

/// Serves until `stopping`, and then until the requests under way have ended.
pub async fn serve(mut listener: TcpListener, router: Router, patience: Duration, stopping: CancellationToken) {
    // This turns each handler into a route once, and not for each request.
    let router = router.with_state(());
    let (tasks, mut anonymous) = (TaskTracker::new(), VecDeque::<(Weak<()>, AbortHandle)>::new());
    while let Some((socket, _)) = stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
        // The handle keeps an ended task's memory, so the list is swept whenever it would have to grow.
        if anonymous.len() == anonymous.capacity().min(MAX_ANONYMOUS) {
            anonymous.retain(|(mark, _)| mark.strong_count() > 0);
        }
        if anonymous.len() == MAX_ANONYMOUS {
            tracing::warn!("{MAX_ANONYMOUS} connections have shown no credential, so the oldest are closed");
            anonymous.drain(..MAX_ANONYMOUS / 4).for_each(|(_, task)| task.abort());
        }
        let mark = Arc::new(());
        let (watched, standing) = (Arc::downgrade(&mark), Standing::Anonymous { _mark: mark });
        let connection = Connection { standing: standing.into(), unsent: RefCell::default() };
        let work = Box::pin(converse(socket, router.clone(), patience, stopping.child_token()));
        anonymous.push_back((watched, tasks.spawn(CONNECTION.scope(connection, work)).abort_handle()));
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

async fn converse(mut socket: TcpStream, router: Router, patience: Duration, stopping: CancellationToken) {
    let _ = socket.set_nodelay(true);
    let (pace, router) = (Pace::default(), TowerToHyperService::new(router));
    let service = service_fn(|request| {
        pace.enter(Phase::Handling);
        router.call(request).map_ok(count_response).inspect(|_| pace.enter(Phase::Idle))
    });
    let stalled_in = {
        let mut settings = http1::Builder::new();
        settings.header_read_timeout(None).max_header_size(MAX_HEAD_BYTES);
        let paced = TokioIo::new(Paced { socket: &mut socket, pace: &pace });
        let mut connection = pin!(settings.serve_connection(paced, service));
        let (mut stall, mut stop) = (pin!(pace.stall(patience)), pin!(stopping.cancelled().fuse()));
        loop {
            tokio::select! {
                biased;
                _ = &mut connection => break None,
                () = &mut stop => connection.as_mut().graceful_shutdown(),
                phase = &mut stall => break Some(phase),
            }
        }
    };
    match stalled_in {
        None => drop(stopping.run_until_cancelled(linger(&mut socket)).await),
        Some(Phase::Head) => {
            let patience = humantime::format_duration(patience);
            refuse(&socket, StatusCode::REQUEST_TIMEOUT, &format!("did not come within {patience}"));
        }
        Some(_) => {}
    }
}

/// Closing with input unread resets the connection, and a client that is still sending then never sees its refusal.
async fn linger(socket: &mut TcpStream) {
    note_all_sent();
    let _ = socket.shutdown().await;
    let _ = timeout(LINGER, io::copy(&mut socket.take(MAX_DISCARDED_BYTES), &mut io::sink())).await;
}

fn refuse_large_head(socket: &TcpStream) {
    let fault = format!("is over the limit of {} KiB or {MAX_HEADERS} headers", MAX_HEAD_BYTES >> 10);
    refuse(socket, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, &fault);
}

/// For a request that never reaches a handler.
fn refuse(socket: &TcpStream, status: StatusCode, fault: &str) {
    let why = format!("The request's head {fault}.\n");
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}", why.len());
    let _ = socket.try_write(format!("{head}\r\n\r\n{why}").as_bytes());
}
