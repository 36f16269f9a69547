//! Keeps a gateway in step with others on the same database. A gateway that has its database to itself skips all this.
//!
//! Each polls a few counters. What it holds in memory counts only while its last poll is recent, so a revocation
//! reaches every replica within [`TRUSTED_FOR`], and one that is cut off refuses requests.

use std::sync::Arc;
use std::time::Duration;

use mcplane_store::Store;
use serde_json::value::RawValue;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::problem::{Code, Result};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(200);
const TRUSTED_FOR: Duration = Duration::from_millis(900);
/// How long a request waits for the database to come back, and a poll for its answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

pub struct Replicas {
    store: Arc<Store>,
    /// When the last poll that succeeded began.
    polled: watch::Sender<Option<Instant>>,
    nudge: Notify,
    letters: broadcast::Sender<Arc<RawValue>>,
}

impl Replicas {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, polled: watch::Sender::default(), nudge: Notify::new(), letters: broadcast::Sender::new(4096) }
    }

    pub fn is_shared(&self) -> bool {
        self.store.is_shared
    }

    pub(crate) fn is_current(&self) -> bool {
        !self.is_shared() || self.polled.borrow().is_some_and(|polled| polled.elapsed() < TRUSTED_FOR)
    }

    /// Returns once all that other replicas have committed so far is in force here.
    pub async fn catch_up(&self) -> Result<()> {
        if !self.is_shared() {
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
    pub(crate) async fn outwait(&self) {
        if self.is_shared() {
            sleep(TRUSTED_FOR).await;
        }
    }

    /// Records a poll that succeeded, and waits until the next is due.
    pub(crate) async fn finish_poll(&self, began: Instant) {
        self.polled.send_replace(Some(began));
        let _ = timeout(POLL_INTERVAL, self.nudge.notified()).await;
    }

    /// Hands the stored messages with these numbers to this replica's listeners.
    pub(crate) async fn deliver(&self, after: i64, last: i64) -> Result<()> {
        for letter in self.store.mail::<Box<RawValue>>(after, last).await? {
            let _ = self.letters.send(letter.into());
        }
        Ok(())
    }

    /// Sends a message to every replica.
    pub async fn post(&self, letter: &impl serde::Serialize) -> mcplane_store::Result<()> {
        self.store.post(letter).await
    }

    pub fn letters(&self) -> broadcast::Receiver<Arc<RawValue>> {
        self.letters.subscribe()
    }
}
