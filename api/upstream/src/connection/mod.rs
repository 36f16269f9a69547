//! The connection loop: keeps one [`Link`] per server, and publishes them as a [`Snapshot`].

mod backend;
mod bearer;
mod cached_listing;
mod copies;
mod dry_run;
mod idle;
mod link;
mod lists;
mod monitor;
mod pages;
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
use mcplane_crds::McpServerStatus;
use mcplane_mcp::Failure;
use mcplane_mcp::client::List;
use mcplane_mcp::process::{LogPage, LogPosition};
use mcplane_mcp::transport::Pool;
use mcplane_plan::desired::Key;
use mcplane_plan::plan::{Plan, Planned, Planner};
use mcplane_plan::workload::{SandboxState, Workloads};
use mcplane_plan::{Health, OwnSecrets};
use parking_lot::Mutex;
use tokio::sync::broadcast;

pub use self::bearer::{Token, TokenRequest, TokenSource, User};
pub use self::copies::{MAX_COPIES, Share, TooManyCopies};
pub use self::dry_run::DryRun;
pub use self::link::{Link, Unavailable};
pub use self::lists::Items;
pub use self::session::Session;
pub use self::sleep::AwakeGuard;
pub use crate::catalog::Listing;
use crate::catalog::{CatalogStore, shortened};

/// Everything that a call needs to know, at one moment. It is replaced whole, never changed.
#[derive(Default)]
pub struct Snapshot {
    pub plan: Arc<Plan>,
    /// By the names that callers know.
    pub links: BTreeMap<String, Arc<Link>>,
    /// Those names that are too long for tools' names, by their shortened form.
    pub long_names: BTreeMap<String, String>,
}

#[derive(Clone)]
pub enum Change {
    /// The server's status has changed. Holds its new health.
    Status(Arc<Planned>, Health),
    /// One of the server's lists has changed, for all callers or only for this subject.
    List(Arc<Planned>, List, Option<String>),
}

/// What every link uses.
struct Context {
    workloads: Arc<dyn Workloads>,
    store: Arc<dyn CatalogStore>,
    tokens: Arc<dyn TokenSource>,
    own_secrets: OwnSecrets,
    pool: Arc<Pool>,
    changes: broadcast::Sender<Change>,
    /// Links start one after another, so that a thousand of them do not queue up ahead of a request.
    start_lock: tokio::sync::Mutex<()>,
    /// Held while an OpenAPI document is converted.
    conversions: Arc<tokio::sync::Mutex<()>>,
}

pub struct Connections {
    pub planner: Arc<Planner>,
    context: Arc<Context>,
    snapshot: ArcSwap<Snapshot>,
    reconciling: Mutex<()>,
}

impl Connections {
    pub fn new(
        planner: Arc<Planner>,
        workloads: Arc<dyn Workloads>,
        store: Arc<dyn CatalogStore>,
        tokens: Arc<dyn TokenSource>,
        own_secrets: OwnSecrets,
    ) -> Self {
        let context = Context {
            workloads,
            store,
            tokens,
            own_secrets,
            pool: Arc::default(),
            changes: broadcast::Sender::new(4096),
            start_lock: Default::default(),
            conversions: Arc::default(),
        };
        Self { planner, context: Arc::new(context), snapshot: ArcSwap::default(), reconciling: Mutex::default() }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.context.changes.subscribe()
    }

    /// Tells listeners that the tools that callers see have changed, although the server's own list has not.
    pub fn announce_tools(&self, server: &str) {
        if let Some(link) = self.snapshot().links.get(server) {
            link.announce_list(List::Tools);
        }
    }

    /// Ends the connections that a new, replaced or removed login affects. A shared login has no holder.
    pub fn login_changed(&self, server: &str, holder: Option<&str>) {
        let Some(link) = self.snapshot().links.get(server).cloned() else { return };
        if link.users().is_some() {
            link.disconnect_users(holder);
            let change = Change::List(link.planned.clone(), List::Tools, holder.map(Into::into));
            let _ = self.context.changes.send(change);
        } else {
            self.update_links(Some(server));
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
        self.update_links(None)
    }

    /// `stale` names a server that gets a new link even if its plan is the same.
    fn update_links(&self, stale: Option<&str>) -> Arc<Snapshot> {
        let _one_at_a_time = self.reconciling.lock();
        let plan = self.planner.current();
        let old = self.snapshot();
        if Arc::ptr_eq(&plan, &old.plan) && stale.is_none() {
            return old;
        }
        let is_unchanged = old.plan.unchanged_servers();
        let links = plan.servers.values().map(|planned| {
            let link = match old.links.get(&planned.name) {
                Some(link) if stale != Some(&planned.name) && (is_unchanged(planned) || link.serves(planned)) => {
                    link.clone()
                }
                _ => Link::new(planned, &self.context),
            };
            (planned.name.clone(), link)
        });
        let links: BTreeMap<_, _> = links.collect();
        let long_names = links.keys().filter_map(|name| Some((shortened(name)?, name.clone()))).collect();
        let new = Arc::new(Snapshot { links, long_names, plan });
        // It is stored first, so that a listener who is told of a change finds it in the snapshot.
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
        let link = snapshot.links.get(&planned.name);
        let mut status = status::of(planned, link.map(Arc::as_ref), self.context.workloads.condition(&planned.server));
        status.conditions.extend(status::sandboxed(planned, self.sandbox(planned).as_deref()));
        status
    }

    /// The sandbox of a stdio server on a laptop.
    pub fn sandbox(&self, planned: &Planned) -> Option<Arc<SandboxState>> {
        self.context.workloads.sandbox(planned)
    }

    /// How the server is doing, as its `Ready` condition would say.
    pub fn health(&self, snapshot: &Snapshot, link: &Link) -> Health {
        let server = &snapshot.planned(link).unwrap_or(&link.planned).server;
        status::with_workload_cause(link.health(), server, self.context.workloads.condition(server).as_ref())
    }

    pub async fn logs(&self, link: &Link, after: Option<&LogPosition>) -> Result<LogPage, Failure> {
        let mut page = self.context.logs(&link.planned, after).await?;
        for further in link.all_copies().into_iter().chain(link.user_links()) {
            further.add_log(&mut page, after);
        }
        // A sidecar redacts only the values that its own child was given.
        let redactor = link.redactor();
        page.lines = page.lines.iter().map(|line| redactor.text(line).into_owned()).collect();
        Ok(page)
    }
}

impl Snapshot {
    /// The newest plan for a linked server. The link's own may be outdated in fields that do not affect a connection.
    pub fn planned(&self, link: &Link) -> Option<&Arc<Planned>> {
        self.plan.servers.get(&Key::of(&link.server().metadata))
    }

    fn absent_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Link>> {
        let others: HashSet<_> = other.links.values().map(Arc::as_ptr).collect();
        self.links.values().filter(move |link| !others.contains(&Arc::as_ptr(link)))
    }
}
