//! The people who are watching for approvals, at any gateway. A call waits for an answer only if one of them can give it.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use mcplane_decision::audit::AuditEntry;
use mcplane_store::Store;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, sleep, timeout};

use crate::caller::Caller;
use crate::core::Core;
use crate::identity::{Auth, Identity, Session};
use crate::problem::Result;
use crate::signer::random_id;

/// How long a watcher still counts after its gateway has died.
const LEASE: Duration = Duration::from_secs(30);
const RENEW_AFTER: Duration = Duration::from_secs(10);
/// Nothing announces that an approval has expired, or that the watcher's token has.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// The least time between two readings of the queue for one watcher.
const PAUSE: Duration = Duration::from_millis(100);
const MAX_IDS: u32 = 100;

pub struct Watchers {
    pub(crate) core: Arc<Core>,
    pub(crate) identity: Arc<Identity>,
}

/// How a watcher has shown who they are.
pub enum Proof {
    Token(Auth),
    Session(Session),
}

/// The start of the names of the tickets of those who watch for one subject or, as admins do, for all.
fn prefix(subject: Option<&str>) -> String {
    format!("watcher:{}:", subject.map_or("all".into(), |subject| mcplane_crds::digest(&subject)))
}

/// A ticket that says that somebody is watching. It is removed when this is dropped.
struct Lease {
    store: Arc<Store>,
    ticket: String,
    subject: Option<String>,
    began: Instant,
}

impl Lease {
    async fn take(store: &Arc<Store>, subject: Option<&str>) -> Result<Self> {
        let ticket = prefix(subject) + &random_id();
        let lease = Self { store: store.clone(), ticket, subject: subject.map(Into::into), began: Instant::now() };
        store.add_ticket(&lease.ticket, Timestamp::now() + LEASE, &()).await?;
        Ok(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let store = self.store.clone();
        let ticket = std::mem::take(&mut self.ticket);
        // If this fails, the ticket expires.
        tokio::spawn(async move { store.take_ticket::<()>(&ticket).await });
    }
}

struct Watch {
    watchers: Arc<Watchers>,
    proof: Proof,
    lease: Lease,
    entries: Receiver<Arc<AuditEntry>>,
    told: Option<Vec<String>>,
}

impl Watchers {
    /// The ids of the newest pending approvals that the person may decide, oldest first: at once, and after each change.
    /// The person counts as watching until the stream is dropped, or ends because their credential no longer holds.
    pub async fn watch(self: Arc<Self>, proof: Proof) -> Result<impl Stream<Item = Vec<String>>> {
        let caller = self.person(&proof).await?;
        let lease = Lease::take(&self.core.store, caller.listing_for(None)?).await?;
        let stopped = self.core.stopping.clone().cancelled_owned();
        let entries = self.core.store.events().subscribe();
        let watch = Watch { watchers: self, proof, lease, entries, told: None };
        Ok(stream::unfold(watch, async |mut watch| Some((watch.next().await.ok()?, watch))).take_until(stopped))
    }

    async fn person(&self, proof: &Proof) -> Result<Arc<Caller>> {
        let caller = match proof {
            Proof::Token(auth) => self.identity.renew(auth).await?,
            Proof::Session(session) => self.identity.renew_session(session.clone()).await?.auth.caller,
        };
        caller.require_person()?;
        caller.require_writer()?;
        Ok(caller)
    }

    /// Whether the subject is watching, or an admin.
    pub(crate) async fn is_watched(&self, subject: &str) -> Result<bool> {
        Ok(self.core.store.has_ticket_starting_with([&prefix(Some(subject)), &prefix(None)]).await?)
    }
}

impl Watch {
    async fn next(&mut self) -> Result<Vec<String>> {
        loop {
            if self.told.is_some() {
                let _ = timeout(QUIET_PERIOD, self.possible_change()).await;
            }
            let store = &self.watchers.core.store;
            let caller = self.watchers.person(&self.proof).await?;
            let subject = caller.listing_for(None)?;
            if self.lease.began.elapsed() >= RENEW_AFTER || self.lease.subject.as_deref() != subject {
                self.lease = Lease::take(store, subject).await?;
            }
            self.entries = self.entries.resubscribe();
            let ids = store.newest_pending_ids(subject, Timestamp::now(), MAX_IDS).await?;
            if self.told.as_ref() != Some(&ids) {
                self.told = Some(ids.clone());
                return Ok(ids);
            }
        }
    }

    async fn possible_change(&mut self) {
        while let Ok(entry) = self.entries.recv().await {
            let is_theirs = self.lease.subject.as_ref().is_none_or(|subject| *subject == entry.subject);
            if is_theirs && entry.details.approval.is_some() {
                break;
            }
        }
        sleep(PAUSE).await;
    }
}
