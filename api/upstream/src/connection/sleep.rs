//! Lets a server with an idle timeout sleep, and wakes it for whoever holds it.
//!
//! Gateways keep it awake by advancing one time. Its process outlasts that time by a margin, in which a gateway that
//! still needs it asks for more. So a busy server costs one write for each idle timeout, and none for each call.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::link::Phase;
use super::{Link, cached_listing, monitor};
use mcplane_plan::Health;
use mcplane_plan::workload::time_until;

const RETRY_GAP: Duration = Duration::from_millis(500);

/// What this gateway wants of a server.
#[derive(Default)]
pub(super) struct Demand {
    /// How many holds there are, and when the last one ended.
    holds: Mutex<(usize, Timestamp)>,
    arrived: Notify,
}

impl Demand {
    pub fn is_held(&self) -> bool {
        self.holds.lock().0 > 0
    }

    pub fn has_rested(&self, time: Duration) -> bool {
        let (count, ended) = *self.holds.lock();
        count == 0 && ended.checked_add(time).is_ok_and(|rested| rested < Timestamp::now())
    }
}

/// Wakes a server, and keeps it awake until an idle timeout after this is dropped.
pub struct Hold(Arc<Demand>);

impl Hold {
    pub(super) fn new(demand: Arc<Demand>) -> Self {
        demand.holds.lock().0 += 1;
        demand.arrived.notify_one();
        Self(demand)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (count, ended) = &mut *self.0.holds.lock();
        (*count, *ended) = (*count - 1, Timestamp::now());
    }
}

struct Vigil<'a> {
    link: &'a Link,
    demand: &'a Demand,
    idle: Duration,
}

/// Runs until it is dropped.
pub(super) async fn run(link: &Link, demand: &Demand, idle: Duration) {
    let (vigil, workloads) = (Vigil { link, demand, idle }, &link.shared.workloads);
    loop {
        // A server whose tools are not known stays `Starting`, which is what has it started.
        cached_listing::recall(link).await;
        if !vigil.prolong().await {
            link.publish(Health::sleeping(), Phase::Trying, None);
            tokio::select! {
                () = workloads.woken(&link.planned) => {}
                () = demand.arrived.notified() => {}
                () = link.refresh.notified() => {}
            }
            continue;
        }
        link.publish(Health::starting(link.server()), Phase::Trying, None);
        tokio::select! {
            () = monitor::run(link) => {}
            () = vigil.keep() => {}
        }
        link.handle.lock().take();
        link.publish(Health::sleeping(), Phase::Trying, None);
    }
}

impl Vigil<'_> {
    /// Returns when no gateway wants the server any longer.
    async fn keep(&self) {
        loop {
            sleep(self.left()).await;
            if !self.prolong().await {
                // Another gateway may be asking for more at this very moment.
                sleep(self.link.shared.workloads.margin() / 2).await;
                if !self.prolong().await {
                    return;
                }
            }
        }
    }

    fn left(&self) -> Duration {
        self.link.shared.workloads.awake_until(&self.link.planned).map(time_until).unwrap_or_default()
    }

    /// Asks for more time if none is left and this gateway wants some. Returns whether the server is to be awake.
    async fn prolong(&self) -> bool {
        while self.left().is_zero() {
            let Some(until) = self.wanted_until() else { return false };
            if !self.link.shared.workloads.keep_awake(&self.link.planned, until).await {
                sleep(RETRY_GAP).await;
            }
        }
        true
    }

    /// A server that is starting or failing stays awake, since asleep it would look well.
    fn wanted_until(&self) -> Option<Timestamp> {
        let ((count, ended), now) = (*self.demand.holds.lock(), Timestamp::now());
        let is_needed = count > 0 || !self.link.health().is_good();
        let until = if is_needed { now } else { ended }.checked_add(self.idle).unwrap_or(Timestamp::MAX);
        // Kubernetes keeps whole seconds.
        (until > now).then(|| Timestamp::from_second(until.as_second() + 1).unwrap_or(until))
    }
}
