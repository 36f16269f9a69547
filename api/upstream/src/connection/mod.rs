//! The connection loop: keeps one [`Link`] per server, and publishes them as a [`Snapshot`].

mod bearer;
mod cached_listing;
mod dry_run;
mod link;
mod monitor;
mod per_user;
mod secrets;
mod session;
mod sleep;
mod status;
mod token_suffixes;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashSet;
use mcplane_crds::{McpServer, McpServerStatus};
use mcplane_mcp::Failure;
use mcplane_mcp::client::List;
use mcplane_mcp::transport::Pool;
use parking_lot::Mutex;
use tokio::sync::broadcast;

pub use self::bearer::{Token, Tokens, User, Wanted};
pub use self::cached_listing::CachedListing;
pub use self::dry_run::DryRun;
pub use self::link::{Link, Unavailable};
pub use self::session::{Listing, Session};
pub use self::sleep::Hold;
use crate::catalog::PinStore;
use mcplane_plan::desired::Key;
use mcplane_plan::plan::{Plan, Planned, Planner};
use mcplane_plan::workload::Workloads;
use mcplane_plan::{Health, OwnSecrets};

/// Everything that a call needs to know, at one moment. It is replaced whole, never changed.
#[derive(Default)]
pub struct Snapshot {
    pub plan: Arc<Plan>,
    /// By name. A server that lost its name to an older one has no link.
    pub links: BTreeMap<String, Arc<Link>>,
}

#[derive(Clone)]
pub enum Change {
    /// The server's status has changed. Holds its `Ready` verdict.
    Status(Arc<McpServer>, Health),
    /// What callers, or only this subject, would see in one of its lists has changed.
    List(Arc<McpServer>, List, Option<String>),
}

/// What every link uses.
struct Shared {
    workloads: Arc<dyn Workloads>,
    pins: Arc<dyn PinStore>,
    tokens: Arc<dyn Tokens>,
    own_secrets: OwnSecrets,
    pool: Arc<Pool>,
    changes: broadcast::Sender<Change>,
    /// Links start one after another, so that a thousand of them do not queue up ahead of a request.
    turn: tokio::sync::Mutex<()>,
}

pub struct Connections {
    pub planner: Arc<Planner>,
    shared: Arc<Shared>,
    snapshot: ArcSwap<Snapshot>,
    reconciling: Mutex<()>,
}

impl Connections {
    pub fn new(
        planner: Arc<Planner>,
        workloads: Arc<dyn Workloads>,
        pins: Arc<dyn PinStore>,
        tokens: Arc<dyn Tokens>,
        own_secrets: OwnSecrets,
    ) -> Self {
        let shared = Shared {
            workloads,
            pins,
            tokens,
            own_secrets,
            pool: Arc::default(),
            changes: broadcast::Sender::new(4096),
            turn: Default::default(),
        };
        Self { planner, shared: Arc::new(shared), snapshot: ArcSwap::default(), reconciling: Mutex::default() }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.shared.changes.subscribe()
    }

    /// Tells listeners that callers would see other tools of the server, though it lists the same.
    pub fn announce_tools(&self, server: &str) {
        if let Some(link) = self.snapshot().links.get(server) {
            link.announce_list(List::Tools);
        }
    }

    /// Ends what was connected under a login that has been made, replaced or removed. An empty subject is everyone's.
    pub fn login_changed(&self, server: &str, subject: &str) {
        match self.snapshot().links.get(server) {
            Some(link) if link.users().is_some() => {
                link.dismiss(Some(subject));
                link.announce(Change::List(link.planned.server.clone(), List::Tools, Some(subject.into())));
            }
            Some(_) => drop(self.relink(Some(server))),
            None => {}
        }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        loop {
            self.planner.outdated(&self.reconcile().plan).await;
        }
    }

    /// Brings the snapshot up to date. It waits for nothing, so whoever has just written can call it and see the result.
    pub fn reconcile(&self) -> Arc<Snapshot> {
        self.relink(None)
    }

    /// `stale` names a server that gets a new link even if its plan is the same.
    fn relink(&self, stale: Option<&str>) -> Arc<Snapshot> {
        let _one_at_a_time = self.reconciling.lock();
        let (plan, old) = (self.planner.current(), self.snapshot());
        if Arc::ptr_eq(&plan, &old.plan) && stale.is_none() {
            return old;
        }
        let is_known = old.plan.shares();
        let links = plan.servers.iter().filter(|(_, planned)| planned.holds_name()).map(|(key, planned)| {
            let (name, serves) = (&*key.name, |link: &&Arc<Link>| is_known(planned) || link.serves(planned));
            let kept = old.links.get(name).filter(serves).filter(|_| stale != Some(name)).cloned();
            (name.to_owned(), kept.unwrap_or_else(|| Link::new(planned.clone(), self.shared.clone())))
        });
        let new = Arc::new(Snapshot { links: links.collect(), plan });
        // Published first, so that whoever hears of a change finds it in the snapshot.
        self.snapshot.store(new.clone());
        old.absent_from(&new).for_each(|link| link.retire());
        new.absent_from(&old).for_each(Link::start);
        new
    }

    /// Drops every connection.
    pub fn shut_down(&self) {
        self.snapshot.swap(Arc::default()).links.values().for_each(|link| link.retire());
    }

    /// The status of a server as this process sees it. Transition times carry over from the server's stored status.
    pub fn status(&self, snapshot: &Snapshot, planned: &Planned) -> McpServerStatus {
        let link = snapshot.links.get(planned.server.name()).filter(|link| link.planned.key() == planned.key());
        status::of(planned, link.map(Arc::as_ref), self.shared.workloads.condition(&planned.server))
    }

    /// How the server is doing, as its `Ready` condition would say.
    pub fn health(&self, snapshot: &Snapshot, link: &Link) -> Health {
        let (seen, server) = (link.health(), &snapshot.planned(link).unwrap_or(&link.planned).server);
        let workload = self.shared.workloads.condition(server);
        workload.and_then(|workload| status::cause(&seen, server, &workload)).unwrap_or(seen)
    }

    pub async fn logs(&self, link: &Link) -> Result<Vec<String>, Failure> {
        if link.planned.target.is_err() || link.server().spec.stdio.is_none() {
            return Ok(Vec::new());
        }
        // A sidecar knows only the values that its own child was given.
        let redactor = link.redactor();
        let lines = self.shared.workloads.logs(&link.planned).await?;
        Ok(lines.iter().map(|line| redactor.text(line).into_owned()).collect())
    }
}

impl Snapshot {
    /// The newest plan for a linked server. The link's own may be older in what does not concern a connection.
    pub fn planned(&self, link: &Link) -> Option<&Arc<Planned>> {
        self.plan.servers.get(&Key::of(&link.server().metadata))
    }

    fn absent_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Link>> {
        let others: HashSet<_> = other.links.values().map(Arc::as_ptr).collect();
        self.links.values().filter(move |link| !others.contains(&Arc::as_ptr(link)))
    }
}
