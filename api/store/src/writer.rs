//! The one task that writes to the database.
//!
//! It runs one job at a time on SQLite, and several on PostgreSQL. Decisions that wait together are stored together.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use mcplane_decision::{CredentialId, Subject};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::database::{DECISION_TIMEOUT, Database};
use crate::error::{Error, Result};
use crate::group_commit::{self, LockedDecision, NewTaint};

/// A job that has waited this long is dropped without being started.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// A job is given up after this long. A connection whose packets are dropped would otherwise block its lane.
const MAX_RUN: Duration = Duration::from_secs(120);
/// This bounds how long other jobs wait for one group commit.
const MAX_GROUP: usize = 64;

pub struct Writer(mpsc::UnboundedSender<(Instant, Job)>);

/// The queue needs no bound of its own: each job has a caller who waits for it, and those are limited.
pub enum Job {
    Run(Option<Subject>, BoxFuture<'static, ()>),
    Decide(Box<LockedDecision>),
    AddTaint(NewTaint),
}

/// Jobs of one lane run one after another. So one subject cannot take every connection to wait for its own lock.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Lane {
    Subject(Subject),
    /// On PostgreSQL a subject's count of taints may be locked, so each subject has its own. On SQLite all share one.
    Taints(Option<Subject>),
}

impl Job {
    fn lane(&self, db: &Database) -> Option<Lane> {
        match self {
            Self::Run(subject, _) => subject.clone().map(Lane::Subject),
            Self::Decide(job) => Some(Lane::Subject(job.request.key.subject.clone())),
            Self::AddTaint(job) => Some(Lane::Taints(db.is_shared.then(|| job.row.subject.clone()))),
        }
    }

    /// A decision whose call was cancelled is not stored, so it spends no approval and holds no memory.
    fn is_cancelled(&self) -> bool {
        match self {
            Self::Run(..) => false,
            Self::Decide(job) => job.reply.is_closed(),
            Self::AddTaint(job) => job.reply.is_closed(),
        }
    }

    /// The credential that waits for a decision. Other jobs share no commit.
    fn credential(&self) -> Option<&CredentialId> {
        match self {
            Self::Run(..) => None,
            Self::Decide(job) => Some(&job.request.key.credential),
            Self::AddTaint(job) => Some(&job.row.credential),
        }
    }
}

impl Writer {
    pub fn start(db: Arc<Database>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run_jobs(db, receiver));
        Self(sender)
    }

    /// Queues the job that `job` makes of a reply channel, and waits for the reply.
    pub async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send((Instant::now(), job(reply)));
        replied.await.map_err(|_| Error::Busy)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        subject: Option<Subject>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        self.submit(|reply| Job::Run(subject, work.map(|outcome| drop(reply.send(outcome))).boxed())).await
    }
}

async fn run_jobs(db: Arc<Database>, mut receiver: mpsc::UnboundedReceiver<(Instant, Job)>) {
    let concurrency = db.writer.options().get_max_connections() as usize;
    let mut waiting = Vec::<(Instant, Job)>::new();
    let mut busy = HashSet::new();
    let mut running = FuturesUnordered::new();
    loop {
        let oldest = waiting.iter().map(|(queued, _)| *queued).min();
        tokio::select! {
            Some(job) = receiver.recv() => waiting.push(job),
            Some(lane) = running.next() => busy.retain(|other| Some(other) != Option::as_ref(&lane)),
            () = sleep_until(oldest.unwrap_or_else(Instant::now) + MAX_WAIT), if oldest.is_some() => {}
            else => return,
        }
        waiting.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
        let now = Instant::now();
        waiting.retain(|(queued, job)| now < *queued + MAX_WAIT && !job.is_cancelled());
        while running.len() < concurrency
            && let Some(index) =
                waiting.iter().position(|(_, job)| job.lane(&db).is_none_or(|lane| !busy.contains(&lane)))
        {
            let lane = waiting[index].1.lane(&db);
            let limit = if matches!(waiting[index].1, Job::Run(..)) { MAX_RUN } else { DECISION_TIMEOUT };
            busy.extend(lane.clone());
            // A job that panics must not end the task.
            let work = std::panic::AssertUnwindSafe(take_group(&db, &mut waiting, index)).catch_unwind();
            running.push(timeout(limit, work).map(|_| lane));
        }
    }
}

/// Takes the job at `index` out of the queue, with the jobs that can share its commit. Credentials take turns in the
/// group, and those that do not fit go to the back. So nobody waits behind all of another's decisions.
fn take_group(db: &Arc<Database>, waiting: &mut Vec<(Instant, Job)>, index: usize) -> BoxFuture<'static, ()> {
    let lane = waiting[index].1.lane(db);
    let mut candidates = Vec::new();
    if waiting[index].1.credential().is_none() {
        candidates.push((0, waiting.remove(index)));
    } else {
        let mut turns = HashMap::new();
        for entry in waiting.extract_if(.., |(_, job)| job.credential().is_some() && job.lane(db) == lane) {
            let turn = turns.entry(entry.1.credential().cloned()).or_insert(0);
            *turn += 1;
            candidates.push((*turn, entry));
        }
        candidates.sort_by_key(|(turn, _)| *turn);
    }
    let mut candidates = candidates.into_iter().map(|(_, entry)| entry);
    let mut decisions = Vec::new();
    let mut taints = Vec::new();
    for (_, job) in candidates.by_ref().take(MAX_GROUP) {
        match job {
            Job::Run(_, work) => return work,
            Job::Decide(job) => decisions.push(*job),
            Job::AddTaint(job) => taints.push(job),
        }
    }
    waiting.extend(candidates);
    if taints.is_empty() {
        group_commit::decide_all(db.clone(), decisions).boxed()
    } else {
        group_commit::add_taints(db.clone(), taints).boxed()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::{Location, Store};

    #[tokio::test]
    async fn a_job_outlasts_its_caller_but_waits_and_runs_for_a_limited_time() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(Location::File(&directory.path().join("db")), &[0; 32]).await.unwrap();
        tokio::time::pause();
        let (started, mut log) = mpsc::unbounded_channel();
        let job = |name: &'static str, seconds| {
            let started = started.clone();
            store.writer.run(None, async move {
                sleep(Duration::from_secs(seconds)).await;
                started.send(name).unwrap();
            })
        };
        assert!(job("abandoned", 9).now_or_never().is_none());
        let (second, third) = tokio::join!(job("second", 2), job("third", 0));
        assert!(second.is_ok() && matches!(third, Err(Error::Busy)));
        assert!(store.writer.run(None, async { panic!("a faulty job") }).await.is_err());
        job("later", 0).await.unwrap();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| log.try_recv().ok())), ["abandoned", "second", "later"]);

        let start = Instant::now();
        let (stuck, behind) =
            tokio::join!(job("stuck", 3600), job("behind", 0).map(|outcome| (outcome, start.elapsed())));
        assert!(matches!(behind, (Err(Error::Busy), waited) if waited.as_secs() == 10));
        assert!(matches!(stuck, Err(Error::Busy)) && start.elapsed().as_secs() == 120);
        job("last", 0).await.unwrap();
    }
}
