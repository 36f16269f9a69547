//! One caller's subscription to one resource. It follows the server through restarts, for as long as consent lasts.

use std::sync::Arc;
use std::time::Duration;

use mcplane_mcp::client::{self, Notice};
use mcplane_upstream::connection::{Link, Session};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Calls;
use super::lease::Lease;
use super::permit::Permit;
use crate::problem::{Code, Result};
use crate::quota::QuotaGuard;

const RETRY_DELAY: Duration = Duration::from_secs(5);

/// It is served by a task of its own, which ends when this is dropped.
pub struct Subscription {
    updates: mpsc::Receiver<String>,
    _task: AbortOnDropHandle<Option<()>>,
    _quota: QuotaGuard,
}

impl Subscription {
    pub(super) async fn start(calls: Arc<Calls>, permit: Permit<'_>, uri: String) -> Result<Self> {
        let lease = Lease::of(&permit);
        let _quota = calls.quotas.subscriptions.take(&permit.call.auth.caller.credential, 1)?;
        let (session, notices, _upstream) = permit.subscribe(&uri).await?;
        let (sender, updates) = mpsc::channel(1);
        let watcher = Watcher { calls, lease, uri, session, notices, _upstream };
        Ok(Self { updates, _task: AbortOnDropHandle::new(tokio::spawn(watcher.run(sender))), _quota })
    }

    /// What follows the subscribed URI in the one that has new content. It gives nothing once consent has ended.
    pub async fn next(&mut self) -> Option<String> {
        self.updates.recv().await
    }
}

struct Watcher {
    calls: Arc<Calls>,
    lease: Lease,
    uri: String,
    session: Arc<Session>,
    notices: Receiver<Notice>,
    _upstream: Arc<client::Subscription>,
}

impl Watcher {
    async fn run(mut self, updates: mpsc::Sender<String>) -> Option<()> {
        loop {
            let link = self.renew().await?;
            let _awake = link.keep_awake();
            let suffix = tokio::select! {
                suffix = next_update(&mut self.notices, &self.uri) => link.redactor().text(&suffix).into_owned(),
                session = link.next_session(Some(&self.session)) => {
                    self.renew().await?;
                    if !self.subscribe_again(session).await {
                        continue;
                    }
                    // The resource may have changed while there was no subscription.
                    String::new()
                }
            };
            // Consent is checked after any wait for a slow client.
            let slot = updates.reserve().await.ok()?;
            self.renew().await?;
            slot.send(suffix);
        }
    }

    /// Gives nothing once consent has ended. While the store cannot tell, updates wait.
    async fn renew(&self) -> Option<Arc<Link>> {
        loop {
            match self.lease.renew(&self.calls).await {
                Err(problem) if problem.code == Code::Unavailable => sleep(RETRY_DELAY).await,
                outcome => return outcome.ok(),
            }
        }
    }

    async fn subscribe_again(&mut self, session: Option<Arc<Session>>) -> bool {
        let Some(session) = session else { return false };
        let notices = session.client.notices();
        let Ok(Ok(upstream)) = session.client.subscribe(&self.uri).await else {
            sleep(RETRY_DELAY).await;
            return false;
        };
        self.session = session;
        self.notices = notices;
        self._upstream = upstream;
        true
    }
}

async fn next_update(notices: &mut Receiver<Notice>, subscribed: &str) -> String {
    loop {
        match notices.recv().await {
            Ok(Notice::Updated(uri)) => {
                if let Some(suffix) = uri.strip_prefix(subscribed)
                    && (suffix.is_empty() || suffix.starts_with('/') || subscribed.ends_with('/'))
                {
                    return suffix.to_owned();
                }
            }
            Ok(Notice::Changed(_)) => {}
            Err(RecvError::Lagged(_)) => return String::new(),
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}
