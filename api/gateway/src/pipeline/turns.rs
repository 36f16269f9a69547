//! How decisions get to the database.
//!
//! A caller's go one at a time, so that another's wait behind one of them and not behind all. Those that arrive together
//! share a transaction, and so one write to the disk: each is judged in it, leaves it open, and queues again. The first
//! to get a second turn commits for all. No ruling counts before that.
//!
//! Whoever is ahead in that queue joins the same transaction, so an open one never waits for a second connection.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use mcplane_store::{Parked, Store, Transaction};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;

use super::judge::{Case, Ruling, judge};
use crate::problem::{Code, Problem, Result};

const PATIENCE: Duration = Duration::from_secs(10);
/// Bounds how long other writers wait for a shared transaction.
const MAX_SHARERS: usize = 64;

#[derive(Default)]
pub struct Turns {
    /// By credential.
    queues: Locks<()>,
    /// Its latest sharer owns the open transaction, so that it is undone if that call is abandoned.
    desks: Locks<Weak<Open>>,
}

/// A lock for each name that is in use.
#[derive(Default)]
struct Locks<T>(parking_lot::Mutex<HashMap<String, Weak<Mutex<T>>>>);

struct Open {
    transaction: parking_lot::Mutex<Option<(Parked, Committed)>>,
    sharers: usize,
}

/// Dropped unsent if the transaction is undone.
type Committed = watch::Sender<bool>;

struct Turn<'a> {
    _queue: MutexGuard<'a, ()>,
    desk: MutexGuard<'a, Weak<Open>>,
}

/// A ruling, with the store's epoch and the time at which it was made.
pub(super) type Judged = (Ruling, u64, Timestamp);

impl<T: Default> Locks<T> {
    fn named(&self, name: &str) -> Arc<Mutex<T>> {
        let mut all = self.0.lock();
        all.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if all.len() == all.capacity() {
                all.retain(|_, lock| lock.strong_count() > 0);
            }
            let lock = Arc::default();
            all.insert(name.into(), Arc::downgrade(&lock));
            lock
        })
    }
}

impl Turns {
    /// Returns once all that the ruling has written is on the disk.
    pub(super) async fn judge(&self, store: &Arc<Store>, case: &Case<'_>) -> Result<Judged> {
        let caller = &*case.call.auth.caller;
        // SQLite has one writer for everybody, and PostgreSQL a lock for each subject.
        let desk = self.desks.named(if store.is_shared { &caller.subject } else { "" });
        let queue = self.queues.named(&caller.credential);
        let mut turn = Turn::wait(&queue, &desk).await?;
        let (mut transaction, committed, sharers) = turn.join(store, &caller.subject).await?;
        let (judged, mut outcome) = (judge_now(store, &mut transaction, case).await?, committed.subscribe());
        let transaction = Some((transaction.park(), committed)).into();
        let open = Arc::new(Open { transaction, sharers: sharers + 1 });
        *turn.desk = Arc::downgrade(&open);
        drop(turn);

        let turn = tokio::select! {
            biased;
            _ = outcome.changed() => None,
            turn = Turn::wait(&queue, &desk) => Some(turn?),
        };
        if let Some(turn) = turn.filter(|_| outcome.has_changed().is_ok()) {
            turn.commit(store).await?;
        }
        if outcome.wait_for(|committed| *committed).await.is_ok() {
            return Ok(judged);
        }

        // A later sharer failed or was abandoned. This time there is none.
        let mut turn = Turn::wait(&queue, &desk).await?;
        let (mut transaction, committed, _) = turn.join(store, &caller.subject).await?;
        let judged = judge_now(store, &mut transaction, case).await?;
        commit(store, transaction.park(), committed).await.map(|()| judged)
    }
}

impl<'a> Turn<'a> {
    async fn wait(queue: &'a Mutex<()>, desk: &'a Mutex<Weak<Open>>) -> Result<Self> {
        let turn = async { Self { _queue: queue.lock().await, desk: desk.lock().await } };
        timeout(PATIENCE, turn).await.map_err(|_| {
            let seconds = PATIENCE.as_secs();
            Code::Unavailable.because(format!(
                "Nothing was sent: this credential's earlier calls were not decided within {seconds} seconds. Try again."
            ))
        })
    }

    /// The open transaction if there is room in it, or else a new one. Also how many share it.
    async fn join<'s>(&mut self, store: &'s Arc<Store>, subject: &str) -> Result<(Transaction<'s>, Committed, usize)> {
        if let Some(open) = self.desk.upgrade().filter(|open| open.sharers < MAX_SHARERS)
            && let Some((parked, committed)) = open.transaction.lock().take()
        {
            return Ok((store.resume(parked), committed, open.sharers));
        }
        self.commit(store).await?;
        Ok((store.begin_for(subject).await?, Committed::new(false), 0))
    }

    /// Commits the open transaction, if there is one.
    async fn commit(&self, store: &Arc<Store>) -> Result<()> {
        match self.desk.upgrade().and_then(|open| open.transaction.lock().take()) {
            Some((transaction, committed)) => commit(store, transaction, committed).await,
            None => Ok(()),
        }
    }
}

/// In a task of its own, so that the sharers learn how it went even if this call is abandoned.
async fn commit(store: &Arc<Store>, transaction: Parked, committed: Committed) -> Result<()> {
    let store = store.clone();
    let task = tokio::spawn(async move {
        store.resume(transaction).commit().await.map(|()| committed.send_modify(|committed| *committed = true))
    });
    Ok(task.await.map_err(|error| Problem::unavailable(&error))??)
}

async fn judge_now(store: &Store, transaction: &mut Transaction<'_>, case: &Case<'_>) -> Result<Judged> {
    let (now, epoch) = (Timestamp::now(), store.epoch());
    Ok((judge(transaction, case, now).await?, epoch, now))
}
