//! The audit trail and the live events. Entries are written in batches; a full queue holds callers back and never
//! drops one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mcplane_store::{AuditEntry, AuditFilter, Decision, Details, Event, Store};
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::caller::Caller;
use crate::metrics::Metrics;
use crate::problem::{Code, Problem, Result};

/// Bounds the entries that wait and the calls under way, together.
const QUEUE: usize = 16_384;
const BATCH: usize = 1024;
/// How long entries gather before they are written.
const GATHER: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_secs(1);
/// How long a request waits for room, or a reader for what is queued.
const PATIENCE: Duration = Duration::from_secs(5);

enum Item {
    Entry(Box<AuditEntry>),
    Flush(oneshot::Sender<()>),
}

pub struct Audit {
    pub metrics: Arc<Metrics>,
    queue: mpsc::Sender<Item>,
    hurry: Arc<Notify>,
    live: broadcast::Sender<Arc<AuditEntry>>,
    /// Whether listeners get entries from the database, where other replicas write too.
    is_relayed: bool,
}

/// Room for one entry. It is taken before the deed, so that nothing is done which could not be recorded.
pub struct Slot<'a> {
    audit: &'a Audit,
    room: mpsc::Permit<'a, Item>,
}

/// The start of an entry about what a caller did.
pub fn entry(event: Event, caller: &Caller, reason: impl Into<String>) -> AuditEntry {
    let details = Details { reason: reason.into(), credential: caller.credential.to_string(), ..Default::default() };
    AuditEntry { time: Timestamp::now(), event, subject: caller.subject.to_string(), details, ..Default::default() }
}

/// An entry about what a person decided for a subject.
pub fn approval_entry(
    by: &Caller,
    reason: &str,
    subject: &str,
    conversation: &str,
    decision: Decision,
) -> Box<AuditEntry> {
    let mut entry = entry(Event::Approval, by, reason);
    entry.details.approver = Some(by.subject.to_string());
    Box::new(AuditEntry { subject: subject.into(), conversation: conversation.into(), decision, ..entry })
}

impl Audit {
    pub fn start(store: Arc<Store>, metrics: Arc<Metrics>) -> Self {
        let (queue, items) = mpsc::channel(QUEUE);
        let hurry = Arc::new(Notify::new());
        let is_relayed = store.is_shared;
        tokio::spawn(write(store, items, hurry.clone(), metrics.clone()));
        Self { metrics, queue, hurry, live: broadcast::Sender::new(1024), is_relayed }
    }

    /// Records an attempt at what the caller, or the API, may not do. Mere mistakes are left out.
    pub async fn note_refusal(&self, event: Event, caller: &Caller, problem: Problem) -> Problem {
        if matches!(problem.code, Code::Forbidden | Code::StdioForbidden | Code::SecretForbidden | Code::Conflict)
            && let Ok(slot) = self.reserve().await
        {
            let mut entry = AuditEntry { decision: Decision::Deny, ..entry(event, caller, <&str>::from(problem.code)) };
            entry.details.note = Some(problem.detail.clone());
            slot.fill(entry.into());
        }
        problem
    }

    pub fn backlog(&self) -> usize {
        QUEUE - self.queue.capacity()
    }

    /// Records a change that no caller asked for, such as an edited file.
    pub async fn note_change(&self, resource: String, reason: &str) -> Result<()> {
        let details = Details { reason: reason.into(), resource: Some(resource), ..Default::default() };
        let entry = AuditEntry { time: Timestamp::now(), event: Event::Config, details, ..Default::default() };
        self.reserve().await?.fill(entry.into());
        Ok(())
    }

    pub async fn reserve(&self) -> Result<Slot<'_>> {
        let room = match self.queue.try_reserve() {
            Ok(room) => Some(room),
            Err(_) => Box::pin(timeout(PATIENCE, self.queue.reserve())).await.ok().and_then(|room| room.ok()),
        };
        let refusal = "The audit trail cannot keep up, so the request is refused. Try again.";
        Ok(Slot { audit: self, room: room.ok_or_else(|| Code::Unavailable.because(refusal))? })
    }

    /// Tells listeners, and stores nothing.
    pub fn announce(&self, entry: &AuditEntry) {
        if self.live.receiver_count() > 0 {
            let _ = self.live.send(Arc::new(entry.clone()));
        }
    }

    /// Tells listeners of the stored entries after `last`, and moves it on.
    pub async fn relay(&self, store: &Store, last: &mut Option<i64>) -> Result<()> {
        let newest = store.newest_audit_id().await?;
        if let Some(last) = last.filter(|last| *last < newest && self.live.receiver_count() > 0) {
            let entries = store.audit(&AuditFilter::default(), last, true, QUEUE as u32).await?;
            entries.iter().filter(|entry| entry.id <= Some(newest)).for_each(|entry| self.announce(entry));
        }
        *last = Some(newest);
        Ok(())
    }

    pub fn listen(&self) -> broadcast::Receiver<Arc<AuditEntry>> {
        self.live.subscribe()
    }

    /// Waits until what has been recorded so far is stored.
    pub async fn flush(&self) {
        let (done, stored) = oneshot::channel();
        let flush = async {
            self.queue.send(Item::Flush(done)).await.ok()?;
            self.hurry.notify_one();
            stored.await.ok()
        };
        let _ = timeout(PATIENCE, flush).await;
    }
}

impl Slot<'_> {
    pub fn fill(self, entry: Box<AuditEntry>) {
        if !self.audit.is_relayed {
            self.audit.announce(&entry);
        }
        self.room.send(Item::Entry(entry));
    }
}

async fn write(store: Arc<Store>, mut queue: mpsc::Receiver<Item>, hurry: Arc<Notify>, metrics: Arc<Metrics>) {
    let mut items = Vec::new();
    while queue.recv_many(&mut items, BATCH).await > 0 {
        if items.len() < BATCH {
            let _ = timeout(GATHER, hurry.notified()).await;
            items.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH));
        }
        let (mut entries, mut flushes) = (Vec::with_capacity(items.len()), Vec::new());
        for item in items.drain(..) {
            match item {
                Item::Entry(entry) => entries.push(*entry),
                Item::Flush(done) => flushes.push(done),
            }
        }
        metrics.count(&entries);
        while !entries.is_empty()
            && let Err(error) = store.append_audit(&entries).await
        {
            tracing::error!(error = &error as &dyn std::error::Error, "cannot write the audit trail; trying again");
            metrics.audit_failures.inc();
            sleep(RETRY).await;
        }
        flushes.into_iter().for_each(|done| done.send(()).unwrap_or_default());
    }
}
