//! How decisions get to the database.
//!
//! A caller's go one at a time, so that another's wait behind one of them and not behind all. Those that arrive together
//! share a transaction, and so one write to the disk: each is judged in it, leaves it open, and queues again. The first
//! to get a second turn commits for all. No ruling counts before that.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use mcplane_store::{Parked, Store, Transaction};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;

use super::judge::{Case, Ruling, judge};
use crate::identity::Caller;
use crate::problem::{Code, Problem, Result};

/// Callers that fall into one queue only wait for each other.
const QUEUES: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);
/// Bounds how long other writers wait for a shared transaction.
const MAX_SHARERS: usize = 64;

pub struct Turns {
    queues: Vec<Mutex<()>>,
    /// Its latest sharer owns the open transaction, so that it is undone if that call is abandoned.
    desks: Vec<Mutex<Weak<Open>>>,
    keys: RandomState,
}

struct Open {
    transaction: parking_lot::Mutex<Option<(Parked, Committed)>>,
    subject: String,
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

impl Default for Turns {
    fn default() -> Self {
        let (queues, desks) = (0..QUEUES).map(|_| Default::default()).unzip();
        Self { queues, desks, keys: RandomState::new() }
    }
}

impl Turns {
    /// Returns once all that the ruling has written is on the disk.
    pub(super) async fn judge(&self, store: &Arc<Store>, case: &Case<'_>) -> Result<Judged> {
        let caller = &*case.call.auth.caller;
        let mut turn = self.wait(store, caller).await?;
        let (mut transaction, committed, sharers) = turn.join(store, &caller.subject).await?;
        let (judged, mut outcome) = (judge_now(store, &mut transaction, case).await?, committed.subscribe());
        let transaction = Some((transaction.park(), committed)).into();
        let open = Arc::new(Open { transaction, subject: caller.subject.clone(), sharers: sharers + 1 });
        *turn.desk = Arc::downgrade(&open);
        drop(turn);

        let turn = tokio::select! {
            biased;
            _ = outcome.changed() => None,
            turn = self.wait(store, caller) => Some(turn?),
        };
        if let Some(turn) = turn.filter(|_| outcome.has_changed().is_ok()) {
            turn.commit(store).await?;
        }
        if outcome.wait_for(|committed| *committed).await.is_ok() {
            return Ok(judged);
        }

        // A later sharer failed or was abandoned. This time there is none.
        let mut turn = self.wait(store, caller).await?;
        let (mut transaction, committed, _) = turn.join(store, &caller.subject).await?;
        let judged = judge_now(store, &mut transaction, case).await?;
        commit(store, transaction.park(), committed).await.map(|()| judged)
    }

    async fn wait(&self, store: &Store, caller: &Caller) -> Result<Turn<'_>> {
        let place = |key: &str| self.keys.hash_one(key) as usize % QUEUES;
        // SQLite has one writer for everybody, and PostgreSQL a lock for each subject.
        let desk = &self.desks[if store.is_shared { place(&caller.subject) } else { 0 }];
        let turn =
            async { Turn { _queue: self.queues[place(&caller.credential)].lock().await, desk: desk.lock().await } };
        timeout(PATIENCE, turn).await.map_err(|_| {
            let seconds = PATIENCE.as_secs();
            Code::Unavailable.because(format!(
                "Nothing was sent: this credential's earlier calls were not decided within {seconds} seconds. Try again."
            ))
        })
    }
}

impl Turn<'_> {
    /// The open transaction if there is room in it, or else a new one. Also how many share it.
    async fn join<'s>(&mut self, store: &'s Arc<Store>, subject: &str) -> Result<(Transaction<'s>, Committed, usize)> {
        let has_room = |open: &Arc<Open>| open.sharers < MAX_SHARERS && (!store.is_shared || open.subject == subject);
        if let Some(open) = self.desk.upgrade().filter(has_room)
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
