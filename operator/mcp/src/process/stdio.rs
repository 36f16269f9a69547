//! One message per line, on a child's pipes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Log;
use crate::transport::lines::{Line, lines};
use crate::transport::salvage::{id_of_reply, without_leading_colour};
use crate::transport::{Frame, Frames, Outgoing, Transport};
use crate::{Failure, MAX_MESSAGE_BYTES, json, rpc};

/// The most that may wait for a child which is not reading.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

pub struct Stdio {
    queue: mpsc::UnboundedSender<String>,
    backlog: Arc<AtomicUsize>,
    log: Arc<Log>,
}

/// Dropping it closes the child's input at once.
pub struct Input {
    queue: mpsc::WeakUnboundedSender<String>,
    _writer: AbortOnDropHandle<()>,
}

impl Input {
    /// Closes it after the messages that have been accepted, whose callers could not be told that they never left.
    pub fn close(&self) {
        if let Some(queue) = self.queue.upgrade() {
            let _ = queue.send(String::new());
        }
    }
}

pub fn open(input: ChildStdin, output: ChildStdout, log: Arc<Log>) -> (Stdio, Frames, Input) {
    let (queue, queued) = mpsc::unbounded_channel();
    let backlog = Arc::new(AtomicUsize::new(0));
    let _writer = AbortOnDropHandle::new(tokio::spawn(write(input, queued, backlog.clone())));
    let input = Input { queue: queue.downgrade(), _writer };
    let other_output = log.clone();
    let frames = lines(output, MAX_MESSAGE_BYTES).filter_map(move |line| {
        let message = match line {
            // A server that logs in JSON can print an `id` and a `result` too.
            Line::Whole(line) if !line.contains(r#""jsonrpc""#) => {
                other_output.push(&line);
                None
            }
            Line::Whole(line) => Some(without_leading_colour(line)),
            Line::Oversized { head, tail } => {
                id_of_reply(&head, &tail).map(|id| rpc::response(id, &Err(rpc::relay(Failure::TooLarge))))
            }
        };
        std::future::ready(message.map(|message| Ok(Frame::Message(message))))
    });
    (Stdio { queue, backlog, log }, frames.boxed(), input)
}

/// One task writes, so a caller that gives up cannot leave half a line in the pipe. An empty line asks it to end.
async fn write(mut input: ChildStdin, mut queued: mpsc::UnboundedReceiver<String>, backlog: Arc<AtomicUsize>) {
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, 64).await > 0 {
        // Requests that are about to be queued can share this write, and wake the child once.
        tokio::task::yield_now().await;
        batch.extend(std::iter::from_fn(|| queued.try_recv().ok()));
        if batch.iter().any(String::is_empty) {
            queued.close();
        }
        let bytes: String = batch.drain(..).collect();
        if input.write_all(bytes.as_bytes()).await.is_err() {
            return;
        }
        backlog.fetch_sub(bytes.len(), Relaxed);
    }
}

impl Transport for Stdio {
    fn send(&self, message: Outgoing) -> Frames {
        let line = json::one_line(message.body) + "\n";
        let failure = if self.backlog.load(Relaxed) > MAX_BACKLOG_BYTES {
            Some(Failure::Backlogged)
        } else {
            self.backlog.fetch_add(line.len(), Relaxed);
            self.queue.send(line).err().map(|_| Failure::NotConnected)
        };
        stream::iter(failure.map(Err)).boxed()
    }

    fn discard(&self, line: &str) -> Option<String> {
        self.log.push(line);
        // Python writes `NaN` into its JSON unless it is told not to.
        let is_message = line.starts_with('{') && line.ends_with('}') && line.contains(r#""jsonrpc""#);
        if !is_message {
            return None;
        }
        Some(rpc::response(id_of_reply(line, line)?, &Err(rpc::relay(Failure::Malformed))))
    }
}
