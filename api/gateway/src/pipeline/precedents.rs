//! Decisions that stand until something is revoked, so that a repeat call waits on no database.
//!
//! Only leave is kept, and only where it does not depend on the conversation being untainted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU8};
use std::time::Duration;

use jiff::Timestamp;
use mcplane_store::Store;
use quick_cache::sync::Cache;

use super::conversation::{ACTIVITY_GRAIN, IDLE_LIMIT};
use super::judge::{Basis, Case};
use super::note_activity;

const CAPACITY: usize = 20_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// Nothing says when a conversation is over, so a decision goes once it has been unused for this many sweeps.
const IDLE_SWEEPS: u8 = 5;

pub struct Precedents(Cache<String, Arc<Precedent>>);

struct Precedent {
    basis: Arc<Basis>,
    epoch: u64,
    /// When the store was last told that the conversation is active, in seconds.
    noted: AtomicI64,
    idle_sweeps: AtomicU8,
}

impl Default for Precedents {
    fn default() -> Self {
        Self(Cache::new(CAPACITY))
    }
}

/// Has all that the policies and the spec contribute, so that an edit of either misses.
fn key(case: &Case) -> String {
    let (caller, flag) = (&case.call.auth.caller, |set| if set { "1" } else { "0" });
    let write = case.write.filter(|_| !case.standing.exempts_write).unwrap_or_default();
    let consents = if case.standing.carries_taint { "2" } else { flag(case.standing.consents) };
    let taints = flag(case.taints);
    [&*caller.credential, case.call.conversation.id(), case.identity, write, consents, taints, &caller.subject]
        .join("\0")
}

impl Precedents {
    /// Runs until it is dropped.
    pub async fn expire(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.0.retain(|_, precedent| precedent.idle_sweeps.fetch_add(1, Relaxed) < IDLE_SWEEPS);
        }
    }

    pub(super) fn recall(&self, store: &Arc<Store>, case: &Case) -> Option<Arc<Basis>> {
        let precedent = self.0.get(&key(case)).filter(|precedent| precedent.epoch == store.epoch())?;
        if case.call.conversation.credential().is_some() {
            let now = Timestamp::now();
            let age = now.as_second() - precedent.noted.load(Relaxed);
            if !(0..(IDLE_LIMIT - ACTIVITY_GRAIN).as_secs()).contains(&age) {
                return None;
            }
            if age >= ACTIVITY_GRAIN.as_secs() && precedent.noted.swap(now.as_second(), Relaxed) != now.as_second() {
                note_later(
                    store.clone(),
                    case.call.auth.caller.subject.to_string(),
                    case.call.conversation.id().into(),
                    now,
                );
            }
        }
        precedent.idle_sweeps.store(0, Relaxed);
        Some(precedent.basis.clone())
    }

    pub(super) fn remember(&self, case: &Case, basis: Basis, epoch: u64, now: Timestamp) -> Arc<Basis> {
        let basis = Arc::new(basis);
        if basis.lasts {
            let (noted, idle_sweeps) = (now.as_second().into(), 0.into());
            self.0.insert(key(case), Arc::new(Precedent { basis: basis.clone(), epoch, noted, idle_sweeps }));
        }
        basis
    }
}

fn note_later(store: Arc<Store>, subject: String, conversation: String, now: Timestamp) {
    tokio::spawn(async move {
        let note = async {
            let mut transaction = store.begin_for(&subject).await?;
            note_activity(&mut transaction, &subject, &conversation, now).await?;
            transaction.commit().await
        };
        if let Err(error) = note.await {
            tracing::warn!(error = &error as &dyn std::error::Error, "cannot note that a conversation is active");
        }
    });
}
