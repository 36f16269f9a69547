//! Keeps a gateway in step with others on the same database. A gateway that has its database to itself skips all this.
//!
//! Each polls a few counters. What it holds in memory counts only while its last poll is recent, so a revocation
//! reaches every replica within [`TRUSTED_FOR`], and one that is cut off refuses requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use mcplane_store::Topic;
use serde_json::value::RawValue;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::gateway::Gateway;
use crate::problem::{Code, Problem, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const TRUSTED_FOR: Duration = Duration::from_millis(900);
/// How long a request waits for the database to come back, and a poll for its answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Replicas {
    pub is_shared: bool,
    /// When the last poll that succeeded began.
    polled: watch::Sender<Option<Instant>>,
    nudge: Notify,
    letters: broadcast::Sender<Arc<RawValue>>,
}

impl Replicas {
    pub fn new(is_shared: bool) -> Self {
        Self {
            is_shared,
            polled: watch::Sender::default(),
            nudge: Notify::new(),
            letters: broadcast::Sender::new(4096),
        }
    }

    pub fn is_current(&self) -> bool {
        !self.is_shared || self.polled.borrow().is_some_and(|polled| polled.elapsed() < TRUSTED_FOR)
    }

    /// Returns once all that other replicas have committed so far is in force here.
    pub async fn catch_up(&self) -> Result<()> {
        if !self.is_shared {
            return Ok(());
        }
        let (now, mut polled) = (Some(Instant::now()), self.polled.subscribe());
        self.nudge.notify_one();
        let caught_up = timeout(PATIENCE, polled.wait_for(|polled| *polled >= now)).await;
        caught_up
            .map(drop)
            .map_err(|_| Code::Unavailable.because("mcplane cannot reach its database, so it refuses the request."))
    }

    /// Returns once no other replica can still be acting on what it knew before now.
    pub async fn outwait(&self) {
        if self.is_shared {
            sleep(TRUSTED_FOR).await;
        }
    }

    pub fn letters(&self) -> broadcast::Receiver<Arc<RawValue>> {
        self.letters.subscribe()
    }
}

/// Runs until it is dropped.
pub async fn follow(gateway: &Gateway) {
    let (replicas, mut known, mut last_entry) = (&gateway.replicas, None, None);
    if !replicas.is_shared {
        return;
    }
    loop {
        let began = Instant::now();
        match timeout(PATIENCE, poll(gateway, &mut known, &mut last_entry)).await {
            Ok(Ok(())) => {
                replicas.polled.send_replace(Some(began));
                let _ = timeout(POLL_INTERVAL, replicas.nudge.notified()).await;
            }
            // The cause has been logged.
            Ok(Err(_)) => sleep(POLL_INTERVAL).await,
            Err(_) => tracing::error!("the database does not answer"),
        }
    }
}

async fn poll(gateway: &Gateway, known: &mut Option<HashMap<Topic, i64>>, last_entry: &mut Option<i64>) -> Result<()> {
    let counters = gateway.store.counters().await?;
    // At first, all but the mail counts as changed: it may have, since this replica read it.
    let known = known
        .get_or_insert_with(|| counters.get(&Topic::Mail).map(|count| (Topic::Mail, *count)).into_iter().collect());
    if !counters.contains_key(&Topic::Audit) {
        gateway.audit.relay(&gateway.store, last_entry).await?;
    }
    for (topic, count) in counters {
        let before = known.get(&topic).copied().unwrap_or(0);
        match topic {
            _ if before == count => continue,
            Topic::Revocations => gateway.store.advance_epoch(),
            Topic::Decisions => gateway.decided.send_replace(()),
            Topic::Tokens => gateway.identity.tokens.reload().await?,
            Topic::Pins => gateway.connections.snapshot().links.values().for_each(|link| link.refresh()),
            Topic::Accounts => gateway.reload_accounts().await?,
            Topic::Resources => {
                gateway.resources.reload().await.map_err(Problem::from)?;
                gateway.connections.reconcile();
            }
            Topic::Audit => gateway.audit.relay(&gateway.store, last_entry).await?,
            Topic::Mail => {
                for letter in gateway.store.mail::<Box<RawValue>>(before, count).await? {
                    let _ = gateway.replicas.letters.send(letter.into());
                }
            }
        }
        known.insert(topic, count);
    }
    Ok(())
}
