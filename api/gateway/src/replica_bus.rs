//! Messages between gateways that share a database. They are delivered in order, and none is skipped.

use std::sync::Arc;
use std::time::Duration;

use mcplane_decision::CredentialId;
use mcplane_store::Topic;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use crate::core::Core;
use crate::problem::{Problem, Result};
use crate::quota::{QuotaGuard, Quotas};
use crate::replicas::POLL_INTERVAL;
use crate::signer::random_id;

/// How long a message stays in the database at most, counting the wait for the next pruning.
const STORED_FOR: Duration = Duration::from_mins(3);
/// What even the shortest message counts for, until it is stored.
const MESSAGE_OVERHEAD_BYTES: usize = 32 << 10;

pub struct ReplicaBus {
    core: Arc<Core>,
    quotas: Arc<Quotas>,
    replica: String,
    outbox: mpsc::UnboundedSender<Outgoing>,
    /// Sealing makes several copies of a message, so only one is stored at a time.
    storing: Mutex<()>,
}

struct Outgoing {
    recipient: Option<String>,
    json: Box<RawValue>,
    _overhead: Option<QuotaGuard>,
    size: Option<QuotaGuard>,
}

impl ReplicaBus {
    pub(crate) fn start(core: Arc<Core>, quotas: Arc<Quotas>) -> Arc<Self> {
        let (outbox, mut queued) = mpsc::unbounded_channel();
        let bus = Arc::new(Self { core, quotas, replica: random_id(), outbox, storing: Mutex::default() });
        let sender = bus.clone();
        tokio::spawn(async move {
            while let Some(message) = queued.recv().await {
                // A failure has been logged, and whoever waits for the message times out.
                let _ = sender.send(message.recipient, &message.json).await;
                if let Some(size) = message.size {
                    tokio::spawn(async move { (sleep(STORED_FOR).await, size) });
                }
            }
        });
        bus
    }

    /// This process's name among the replicas, if there can be others.
    pub fn replica(&self) -> Option<&str> {
        self.core.replicas.is_shared.then_some(&self.replica)
    }

    /// Queues a message for one replica or for all. It counts against the credential for as long as it may be stored.
    /// Only a short message, of which the sender has few at a time, may go with no credential.
    pub fn post(&self, credential: Option<&CredentialId>, to: Option<&str>, message: &impl Serialize) -> Result<()> {
        if self.core.replicas.is_shared {
            let json = to_raw_value(message).map_err(|error| Problem::unavailable(&error))?;
            let count = |bytes| credential.map_or(Ok(None), |it| self.quotas.replica_messages.take_bytes(it, 0, bytes));
            let _overhead = count(MESSAGE_OVERHEAD_BYTES)?;
            let size = count(json.get().len())?;
            let _ = self.outbox.send(Outgoing { recipient: to.map(Into::into), json, _overhead, size });
        }
        Ok(())
    }

    /// Returns once the message is stored. The sender has to bound what it sends this way.
    pub async fn send(&self, to: Option<String>, message: &(impl Serialize + Sync)) -> Result<()> {
        let _one_at_a_time = self.storing.lock().await;
        Ok(self.core.store.post_message(to, message).await?)
    }

    /// Runs until it is dropped. The next messages are read only when these have been delivered.
    pub async fn receive<T: DeserializeOwned>(&self, mut deliver: impl FnMut(T)) {
        let replicas = &self.core.replicas;
        let mut known = replicas.changed_count(Topic::Messages, -1).await;
        let mut last = known;
        loop {
            match self.core.store.messages(&self.replica, last).await {
                Ok(page) if page.is_empty() => {
                    let count = replicas.changed_count(Topic::Messages, known).await;
                    // The numbers of a restored database start again from its count.
                    last = if count < known { count } else { last.max(known) };
                    known = count;
                }
                Ok(page) => {
                    for (number, message) in page {
                        last = number;
                        match message {
                            Ok(message) => deliver(message),
                            Err(_) => tracing::warn!("cannot read a message from a gateway of another release"),
                        }
                    }
                }
                Err(error) => {
                    tracing::warn!(error = &error as &dyn std::error::Error, "cannot read other gateways' messages");
                    sleep(POLL_INTERVAL).await;
                }
            }
        }
    }
}
