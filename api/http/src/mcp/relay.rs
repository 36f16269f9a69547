//! Serves a modern client's retry from the replica on which its call is parked.
//!
//! That replica sends one batch of outputs at a time, and keeps the reply's memory budget until the client has read it.
//! So a client that reads nothing meets the same limits as it does with one gateway.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use mcplane_gateway::problem::{Code, Result};
use mcplane_gateway::signer::random_id;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::replica_message::{Frame, ReplicaMessage};
use super::request::Request;
use super::table::{Entry, Table};
use super::turn::{self, Output, Outputs, TurnOptions};
use super::waiting::Retry;
use super::{McpService, refusal};

/// The replica that has the call sends its first batch within the first time, and is given up after the second.
const FIRST_BATCH_WITHIN: Duration = Duration::from_secs(1);
const FIRST_BATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, for later batches.
const BATCH_WITHIN: Duration = Duration::from_secs(15);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the client may take over a batch.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// Outputs that follow each other this closely share a batch, up to its size.
const GATHER: Duration = Duration::from_millis(20);
const BATCH_BYTES: usize = 256 << 10;

/// The open exchanges, by their ids. Each side has at most one frame unanswered, so no queue grows.
pub type Relays = Table<String, mpsc::UnboundedSender<Frame>>;

/// One end of an exchange.
struct End {
    mcp: Arc<McpService>,
    other_replica: String,
    entry: Entry<String, mpsc::UnboundedSender<Frame>>,
    frames: mpsc::UnboundedReceiver<Frame>,
}

impl End {
    fn open(mcp: &Arc<McpService>, other_replica: String, relay: String) -> Self {
        let (sender, frames) = mpsc::unbounded_channel();
        Self { mcp: mcp.clone(), other_replica, entry: mcp.relays.insert(relay, sender), frames }
    }

    fn message(&self, frame: Frame) -> ReplicaMessage {
        ReplicaMessage::Relay { relay: self.entry.key.clone(), frame }
    }

    fn post(&self, frame: Frame) {
        let _ = self.mcp.gateway.replica_bus.post(None, Some(&self.other_replica), &self.message(frame));
    }
}

/// The client's end. Dropping it lets the other replica drop the call and its reply.
struct ClientEnd {
    end: End,
    request: Arc<Request>,
    /// It is absent until the first batch has come.
    batch: Option<VecDeque<Output>>,
}

impl Drop for ClientEnd {
    fn drop(&mut self) {
        self.end.post(Frame::Close);
    }
}

impl ClientEnd {
    async fn next(&mut self) -> Result<Output> {
        loop {
            let mut limit = FIRST_BATCH_TIMEOUT;
            if let Some(batch) = &mut self.batch {
                if let Some(output) = batch.pop_front() {
                    return Ok(output);
                }
                self.end.post(Frame::More);
                limit = BATCH_TIMEOUT;
            }
            let Ok(Some(Frame::Outputs(batch))) = timeout(limit, self.end.frames.recv()).await else {
                return Err(
                    Code::UpstreamFailed.because("The gateway that held this call is gone, and the call with it.")
                );
            };
            self.batch = Some(batch.into());
        }
    }

    fn into_last(self, outcome: Result<Output>) -> Output {
        let quota = &self.end.mcp.gateway.quotas.responses;
        let counted = outcome.and_then(|output| {
            let guard = quota.take_bytes(self.request.credential(), 0, output.len());
            // A 429 would say that nothing has been done.
            Ok((output, guard.map_err(|full| Code::Unavailable.because(full.detail + " The call has run."))?))
        });
        match counted {
            Ok((Output::Reply(reply, _), guard)) => Output::Reply(reply, Some(Box::new((self, guard)))),
            Ok((message, _)) => message,
            Err(problem) => Output::Reply(refusal::reply(&problem, &self.request), None),
        }
    }
}

/// Has the replica `to` go on with the call.
pub fn resume_at(
    mcp: &Arc<McpService>,
    to: String,
    request: Arc<Request>,
    retry: Retry,
    options: TurnOptions,
) -> Outputs {
    let bus = &mcp.gateway.replica_bus;
    let relay = random_id();
    let end = End::open(mcp, to, relay.clone());
    let resume = ReplicaMessage::Resume { from: bus.replica().unwrap_or_default().into(), relay, retry, options };
    if let Err(problem) = bus.post(Some(request.credential()), Some(&end.other_replica), &resume) {
        return stream::iter([Output::Reply(refusal::reply(&problem, &request), None)]).boxed();
    }
    let outputs = stream::unfold(Some(ClientEnd { end, request, batch: None }), async |client| {
        let mut client = client?;
        match client.next().await {
            Ok(message @ Output::Message(_)) => Some((message, Some(client))),
            last => Some((client.into_last(last), None)),
        }
    });
    outputs.fuse().boxed()
}

/// Goes on with a call that is parked here, for a client of the replica `from`.
pub fn serve(mcp: &Arc<McpService>, from: String, relay: String, retry: Retry, options: TurnOptions) {
    let mut end = End::open(mcp, from, relay);
    let mut outputs = match mcp.waiting.resume(retry) {
        Ok(call) => turn::outputs(mcp.clone(), call, options),
        Err(error) => turn::error(error),
    };
    tokio::spawn(async move {
        let mut within = FIRST_BATCH_WITHIN;
        loop {
            let mut batch = tokio::select! {
                batch = next_batch(&mut outputs, within) => batch,
                _closed = end.frames.recv() => return,
            };
            let _reservation = batch.last_mut().and_then(Output::take_reservation);
            let sent = end
                .mcp
                .gateway
                .replica_bus
                .send(Some(end.other_replica.clone()), &end.message(Frame::Outputs(batch)))
                .await;
            if sent.is_err() || !matches!(timeout(READ_TIMEOUT, end.frames.recv()).await, Ok(Some(Frame::More))) {
                return;
            }
            within = BATCH_WITHIN;
        }
    });
}

async fn next_batch(outputs: &mut Outputs, within: Duration) -> Vec<Output> {
    let mut deadline = Instant::now() + within;
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && let Ok(Some(output)) = timeout_at(deadline, outputs.next()).await
    {
        deadline = deadline.min(Instant::now() + GATHER);
        bytes += output.len();
        batch.push(output);
    }
    batch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_batch_ends_at_its_size_or_after_a_pause_and_a_silent_call_still_sends_one() {
        let message = |bytes| Output::Message("x".repeat(bytes));
        let mut outputs = stream::iter([1, BATCH_BYTES, 1].map(message)).chain(stream::pending()).boxed();
        for (count, time) in [(2, Duration::ZERO), (1, GATHER), (0, BATCH_WITHIN)] {
            let began = Instant::now();
            assert_eq!(next_batch(&mut outputs, BATCH_WITHIN).await.len(), count);
            assert_eq!(began.elapsed(), time);
        }
    }
}
