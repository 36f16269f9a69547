//! Lets a server with an idle timeout sleep, and wakes it when it is used.
//!
//! Gateways keep it awake by extending a shared deadline. Its process outlasts the deadline by a margin, in which a
//! gateway that still needs it extends it again. So a busy server costs one write for each idle timeout, not each call.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use mcplane_plan::Health;
use mcplane_plan::workload::time_until;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::link::Phase;
use super::{Link, cached_listing, monitor};

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// It leaves a server time to announce tools that it adds just after its start.
const LISTING_TIME: Duration = Duration::from_secs(10);

/// How this gateway uses a link.
#[derive(Default)]
pub(super) struct Usage {
    /// How many guards there are, and when the last use ended.
    state: Mutex<(usize, Timestamp)>,
    started: Notify,
    /// For a copy in a pod, the server's own link, which keeps that pod awake.
    outer: OnceLock<Arc<Usage>>,
}

impl Usage {
    pub fn count_towards(&self, outer: Arc<Usage>) {
        let _ = self.outer.set(outer);
    }

    fn with_outer(&self) -> impl Iterator<Item = &Usage> {
        [self].into_iter().chain(self.outer.get().map(Arc::as_ref))
    }

    pub fn is_in_use(&self) -> bool {
        self.state.lock().0 > 0
    }

    pub fn is_idle_for(&self, time: Duration) -> bool {
        let (guards, last_used) = *self.state.lock();
        guards == 0 && last_used.checked_add(time).is_ok_and(|end| end < Timestamp::now())
    }

    pub fn last_used(&self) -> Timestamp {
        self.state.lock().1
    }

    pub fn mark_used(&self) {
        self.state.lock().1 = Timestamp::now();
    }
}

/// Wakes a server, and keeps it awake until an idle timeout after this is dropped.
pub struct AwakeGuard(Arc<Usage>);

impl AwakeGuard {
    pub(super) fn new(usage: Arc<Usage>) -> Self {
        for usage in usage.with_outer() {
            usage.state.lock().0 += 1;
            usage.started.notify_one();
        }
        Self(usage)
    }
}

impl Drop for AwakeGuard {
    fn drop(&mut self) {
        for usage in self.0.with_outer() {
            let (guards, last_used) = &mut *usage.state.lock();
            *guards -= 1;
            *last_used = Timestamp::now();
        }
    }
}

/// Runs until it is dropped.
pub(super) async fn run(link: &Link, idle: Duration) {
    loop {
        // With no cached listing the server stays `Starting`, which counts as a need to wake it.
        cached_listing::restore(link).await;
        if !extend_deadline(link, idle).await {
            link.publish(Health::sleeping(), Phase::Connecting);
            tokio::select! {
                () = link.context.workloads.woken(&link.planned) => {}
                () = link.usage.started.notified() => {}
                () = link.refresh.notified() => {}
            }
            continue;
        }
        link.publish(Health::starting(link.server()), Phase::Connecting);
        tokio::select! {
            () = monitor::run(link) => {}
            () = extend_while_needed(link, idle) => {}
        }
        *link.handle.lock() = None;
        link.publish(Health::sleeping(), Phase::Connecting);
    }
}

/// Returns when no gateway needs the server any longer.
async fn extend_while_needed(link: &Link, idle: Duration) {
    loop {
        sleep(time_left(link)).await;
        if !extend_deadline(link, idle).await {
            // Another gateway may be extending it at this moment.
            sleep(link.context.workloads.margin() / 2).await;
            if !extend_deadline(link, idle).await {
                return;
            }
        }
    }
}

fn time_left(link: &Link) -> Duration {
    link.context.workloads.awake_until(&link.planned).map(time_until).unwrap_or_default()
}

/// Extends the deadline if it has passed and this gateway needs the server. Returns whether the server is to be awake.
async fn extend_deadline(link: &Link, idle: Duration) -> bool {
    while time_left(link).is_zero() {
        let Some(until) = needed_until(link, idle) else { return false };
        if !link.context.workloads.keep_awake(&link.planned, until).await {
            sleep(RETRY_DELAY).await;
        }
    }
    true
}

/// A server that is starting or failing stays awake, since asleep it would look healthy.
fn needed_until(link: &Link, idle: Duration) -> Option<Timestamp> {
    let (guards, last_used) = *link.usage.state.lock();
    let now = Timestamp::now();
    let until = if guards > 0 {
        now.checked_add(idle)
    } else if link.health().is_good() {
        last_used.checked_add(idle)
    } else {
        now.checked_add(time_after_start(link, idle))
    };
    let until = until.unwrap_or(Timestamp::MAX);
    // Kubernetes stores whole seconds.
    (until > now).then(|| Timestamp::from_second(until.as_second() + 1).unwrap_or(until))
}

/// How long a server runs that was started only to be listed. Where agents call their project's own process, this one
/// would double the memory that the server takes.
fn time_after_start(link: &Link, idle: Duration) -> Duration {
    if link.planned.runs_in_projects { idle.min(LISTING_TIME) } else { idle }
}
