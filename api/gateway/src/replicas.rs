//! Keeps a gateway in step with others on the same database. A gateway that has its database to itself skips all this.
//!
//! Each polls a few counters. What it holds in memory counts only while its last poll is recent. So a revocation
//! reaches every replica within [`TRUSTED_FOR`], and one that is cut off refuses requests.

use std::collections::HashMap;
use std::time::Duration;

use mcplane_store::Topic;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::problem::{Code, Result};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
const TRUSTED_FOR: Duration = Duration::from_millis(900);
/// How long a request waits for the database to come back, and a poll for its answer.
const POLL_TIMEOUT: Duration = Duration::from_secs(5);

pub type Counters = HashMap<Topic, i64>;

pub struct Replicas {
    pub is_shared: bool,
    /// When the last poll that succeeded began, and what it read.
    last_poll: watch::Sender<Option<(Instant, Counters)>>,
    poll_now: Notify,
}

impl Replicas {
    pub fn new(is_shared: bool) -> Self {
        Self { is_shared, last_poll: watch::Sender::default(), poll_now: Notify::new() }
    }

    pub fn is_current(&self) -> bool {
        !self.is_shared || self.last_poll.borrow().as_ref().is_some_and(|(began, _)| began.elapsed() < TRUSTED_FOR)
    }

    /// Returns once all that other replicas have committed so far is in force here.
    pub async fn catch_up(&self) -> Result<()> {
        if !self.is_shared {
            return Ok(());
        }
        let now = Instant::now();
        let mut polls = self.last_poll.subscribe();
        self.poll_now.notify_one();
        let caught_up = polls.wait_for(|poll| poll.as_ref().is_some_and(|(began, _)| *began >= now));
        let refusal = "mcplane cannot reach its database, so it refuses the request.";
        timeout(POLL_TIMEOUT, caught_up).await.map(drop).map_err(|_| Code::Unavailable.because(refusal))
    }

    /// Returns once no other replica can still be acting on what it knew before now.
    pub async fn wait_for_others(&self) {
        if self.is_shared {
            sleep(TRUSTED_FOR).await;
        }
    }

    /// The topic's count, once a poll has found it to differ from `known`. It falls if the database is restored.
    pub async fn changed_count(&self, topic: Topic, known: i64) -> i64 {
        let count = |poll: &Option<(Instant, Counters)>| Some(*poll.as_ref()?.1.get(&topic).unwrap_or(&0));
        let mut polls = self.last_poll.subscribe();
        let poll = polls.wait_for(|poll| count(poll).is_some_and(|count| count != known)).await;
        poll.ok().and_then(|poll| count(&poll)).expect("this holds the sender")
    }

    /// Polls until it is dropped. `poll` gets the last counters, puts what has changed in force, and returns the new ones.
    pub async fn follow<F: Future<Output = Result<Counters>>>(&self, poll: impl Fn(Counters) -> F) {
        let mut known = Counters::new();
        loop {
            let began = Instant::now();
            match timeout(POLL_TIMEOUT, poll(known.clone())).await {
                Ok(Ok(counters)) => {
                    known.clone_from(&counters);
                    self.last_poll.send_replace(Some((began, counters)));
                    let _ = timeout(POLL_INTERVAL, self.poll_now.notified()).await;
                }
                // The cause has been logged.
                Ok(Err(_)) => sleep(POLL_INTERVAL).await,
                Err(_) => tracing::error!("the database does not answer"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_replica_trusts_its_memory_for_under_a_second_and_refuses_after_five() {
        let replicas = Replicas::new(true);
        let is_reachable = AtomicBool::new(true);
        let poll = async |known| if is_reachable.load(Relaxed) { Ok(known) } else { std::future::pending().await };
        let test = async {
            replicas.catch_up().await.unwrap();
            is_reachable.store(false, Relaxed);
            sleep(Duration::from_millis(899)).await;
            assert!(replicas.is_current());
            sleep(Duration::from_millis(1)).await;
            assert!(!replicas.is_current());

            let began = Instant::now();
            assert_eq!(replicas.catch_up().await.unwrap_err().code, Code::Unavailable);
            assert_eq!(began.elapsed(), Duration::from_secs(5));
            is_reachable.store(true, Relaxed);
            replicas.catch_up().await.unwrap();
            assert!(replicas.is_current());
        };
        tokio::select! {
            () = test => {}
            () = replicas.follow(poll) => unreachable!(),
        }
    }
}
