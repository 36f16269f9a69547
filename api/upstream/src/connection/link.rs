//! One generation of one server, as the gateway sees it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use mcplane_crds::McpServer;
use mcplane_crds::server::Reason;
use mcplane_mcp::client::{Hello, List};
use mcplane_mcp::supervisor::Handle;
use mcplane_mcp::transport::Endpoint;
use mcplane_mcp::{Failure, Redactor};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::yield_now;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::bearer::{Bearer, User};
use super::per_user::{self, Party};
use super::secrets::Secrets;
use super::sleep::{self, Demand, Hold};
use super::{CachedListing, Change, Listing, Session, Shared, monitor};
use crate::catalog::{PinError, PinKey, ToolCatalog};
use mcplane_plan::Health;
use mcplane_plan::plan::Planned;

/// How long after a server is declared a listing still waits for it.
const LISTING_GRACE: Duration = Duration::from_millis(2900);
/// How long a call waits for the next attempt to begin when the last one failed.
const RETRY_GRACE: Duration = Duration::from_secs(1);

pub struct Link {
    pub planned: Arc<Planned>,
    /// What consent and pins are bound to.
    pub identity: String,
    pub(super) shared: Arc<Shared>,
    pub(super) handle: Mutex<Option<Handle>>,
    pub(super) refresh: Notify,
    pub(super) memory: Mutex<Option<CachedListing>>,
    pub(super) demand: Arc<Demand>,
    pub(super) party: Party,
    pub(super) bearer: Option<Arc<Bearer>>,
    stand_in: OnceLock<Arc<ToolCatalog>>,
    view: watch::Sender<View>,
    secrets: Arc<Secrets>,
    born: Instant,
    retired: CancellationToken,
}

#[derive(Clone)]
pub(super) struct View {
    pub verdict: Health,
    /// When the server last became ready, or stopped being so.
    pub since: Timestamp,
    pub phase: Phase,
    /// Outlives a connection, so that tools stay listed through a restart.
    pub offer: Option<(Arc<ToolCatalog>, Hello)>,
}

#[derive(Clone)]
pub(super) enum Phase {
    Trying,
    Ready(Arc<Session>),
    /// Holds how many attempts have failed.
    Failed(u64),
}

/// Why a link has no session.
#[derive(Debug)]
pub enum Unavailable {
    /// The spec has changed or is gone. A newer snapshot may have another link.
    Retired,
    Because(Health),
}

impl Link {
    pub(super) fn new(planned: Arc<Planned>, shared: Arc<Shared>) -> Arc<Self> {
        let spec = &planned.server.spec;
        let party = if spec.is_personal() { Party::Host(Default::default()) } else { Party::Everyone };
        let has_token = spec.oauth().is_some() && !spec.is_personal();
        let bearer = has_token.then(|| Bearer::new(planned.clone(), "", shared.tokens.clone(), None));
        Self::of(planned, shared, party, bearer, CancellationToken::new())
    }

    pub(super) fn guest(self: &Arc<Self>, user: User) -> Arc<Self> {
        let tails = self.users().map(|users| users.tails.clone());
        let bearer = Bearer::new(self.planned.clone(), &user.subject, self.shared.tokens.clone(), tails);
        let party = Party::Guest(user, Arc::downgrade(self));
        Self::of(self.planned.clone(), self.shared.clone(), party, Some(bearer), self.retired.child_token())
    }

    fn of(
        planned: Arc<Planned>,
        shared: Arc<Shared>,
        party: Party,
        bearer: Option<Arc<Bearer>>,
        retired: CancellationToken,
    ) -> Arc<Self> {
        let (verdict, phase) = match &planned.target {
            Ok(_) => (Health::starting(&planned.server), Phase::Trying),
            Err(obstacle) => (obstacle.clone(), Phase::Failed(0)),
        };
        Arc::new(Self {
            identity: planned.server.identity(),
            secrets: Arc::new(Secrets::new(planned.clone(), shared.own_secrets.clone(), bearer.clone())),
            planned,
            shared,
            handle: Mutex::default(),
            refresh: Notify::new(),
            memory: Mutex::default(),
            demand: Arc::default(),
            view: watch::Sender::new(View { verdict, since: Timestamp::now(), phase, offer: None }),

            born: Instant::now(),
            retired,
            party,
            bearer,
            stand_in: OnceLock::new(),
        })
    }

    pub(super) fn serves(&self, planned: &Planned) -> bool {
        let own = &self.planned;
        (&own.revision, &own.server.spec, own.target.as_ref().err())
            == (&planned.revision, &planned.server.spec, planned.target.as_ref().err())
    }

    pub(super) fn start(self: &Arc<Self>) {
        self.announce_status(self.health());
        if self.planned.target.is_ok() {
            let link = self.clone();
            tokio::spawn(self.retired.clone().run_until_cancelled_owned(async move {
                link.shared.turn.lock().then(|turn| yield_now().map(|()| drop(turn))).await;
                match (&link.party, link.server().spec.idle()) {
                    (Party::Host(_), _) => per_user::host(&link).await,
                    (Party::Guest(user, host), _) => per_user::guest(&link, user, host).await,
                    (Party::Everyone, Some(idle)) => sleep::run(&link, &link.demand, idle).await,
                    (Party::Everyone, None) => monitor::run(&link).await,
                }
            }));
        }
        if self.is_everyones_door() {
            self.announce_list(List::Tools);
        }
    }

    /// Whether callers may be shown the tool for logging in, which comes and goes with this link.
    fn is_everyones_door(&self) -> bool {
        self.subject().is_none() && (self.users().is_some() || self.server().spec.takes_login())
    }

    /// Calls under way hold their own share of the connection, and finish.
    pub(super) fn close(&self) {
        self.retired.cancel();
        self.view.send_modify(|view| view.phase = Phase::Trying);
    }

    pub(super) fn retire(&self) {
        self.close();
        self.dismiss(None);
        match self.hello() {
            Some(hello) => self.announce_lists(&hello),
            None if self.is_everyones_door() => self.announce_list(List::Tools),
            None => {}
        }
    }

    pub(super) fn announce(&self, change: Change) {
        let _ = self.shared.changes.send(change);
    }

    /// One user's trouble is not the server's status.
    fn announce_status(&self, verdict: Health) {
        if self.subject().is_none() {
            self.announce(Change::Status(self.planned.server.clone(), verdict));
        }
    }

    pub(super) fn announce_list(&self, list: List) {
        self.announce(Change::List(self.planned.server.clone(), list, self.subject().map(Into::into)));
    }

    pub(super) fn announce_lists(&self, hello: &Hello) {
        let lists = List::ALL.into_iter().filter(|list| *list == List::Tools || hello.offers(list.name()));
        lists.for_each(|list| self.announce_list(list));
    }

    /// Sets the phase and, if one is given, the offer.
    pub(super) fn publish(&self, verdict: Health, phase: Phase, offer: Option<(Arc<ToolCatalog>, Hello)>) {
        let mut is_news = offer.is_some();
        self.view.send_modify(|view| {
            is_news |= view.verdict != verdict;
            let since = if view.verdict.is_good() == verdict.is_good() { view.since } else { Timestamp::now() };
            *view = View { verdict: verdict.clone(), since, phase, offer: offer.or(view.offer.take()) };
        });
        if is_news {
            self.announce_status(verdict);
        }
    }

    pub(super) fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn server(&self) -> &McpServer {
        &self.planned.server
    }

    pub fn health(&self) -> Health {
        self.view.borrow().verdict.clone()
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    pub fn catalog(&self) -> Option<Arc<ToolCatalog>> {
        let listed = self.view.borrow().offer.as_ref().map(|(offer, _)| offer.clone());
        let stand_in = || self.stand_in.get_or_init(|| ToolCatalog::stand_in(self.server()).into()).clone();
        listed.or_else(|| (self.server().spec.takes_login() && self.lacks_login()).then(stand_in))
    }

    /// Whether whoever was given this link has to log in first.
    pub fn lacks_login(&self) -> bool {
        self.planned.target.is_ok() && (self.users().is_some() || self.health().reason == Reason::LoginRequired)
    }

    pub fn has_failed(&self) -> bool {
        !matches!(self.health().reason, Reason::Connected | Reason::Starting)
    }

    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        let credential = self.bearer.clone().map(|bearer| bearer as _);
        Some(Endpoint { credential, ..self.planned.endpoint()?.clone() })
    }

    pub fn hello(&self) -> Option<Hello> {
        self.view.borrow().offer.as_ref().map(|(_, hello)| hello.clone())
    }

    /// Redacts what the server was given, and our own tokens and keys.
    pub fn redactor(&self) -> Redactor {
        self.secrets.redactor()
    }

    /// The same, for work that outlives the borrow.
    pub(super) fn redaction(&self) -> impl Fn() -> Redactor + Send + Sync + use<> {
        let secrets = self.secrets.clone();
        move || secrets.redactor()
    }

    /// The session, if there is one right now.
    pub fn session(&self) -> Option<Arc<Session>> {
        self.view.borrow().session()
    }

    /// A list from the session or, for a server that sleeps, as it was last read. It never wakes the server.
    pub async fn list(&self, listing: Listing, limit: Option<Duration>) -> Option<Result<Arc<[String]>, Failure>> {
        match self.session() {
            Some(session) => Some(session.list(listing, self.redaction(), limit).await),
            None => self.memory.lock().as_ref()?.list(listing).map(Ok),
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.view.borrow().verdict.reason == Reason::Sleeping
    }

    /// Nothing, for a link that is kept whether it is used or not.
    pub fn hold(&self) -> Option<Hold> {
        (self.server().spec.idle().is_some() || self.subject().is_some()).then(|| Hold::new(self.demand.clone()))
    }

    pub(super) fn is_held(&self) -> bool {
        self.demand.is_held()
    }

    /// Waits briefly for a server that has only just been declared, so that a first listing is not empty.
    pub async fn settle(&self) {
        let is_settled = |view: &View| view.offer.is_some() || !matches!(view.phase, Phase::Trying);
        if !is_settled(&self.view.borrow()) {
            let _ = timeout_at(self.born + LISTING_GRACE, self.view.subscribe().wait_for(is_settled)).await;
        }
    }

    /// The session, after waiting for a wake-up, for a start that is under way or for one more attempt.
    pub async fn ready(&self) -> Result<Arc<Session>, Unavailable> {
        match (self.session(), &self.planned.target) {
            (Some(session), _) => Ok(session),
            (None, Err(obstacle)) => Err(Unavailable::Because(obstacle.clone())),
            (None, Ok(_)) if self.users().is_some() => Err(Unavailable::Because(Health::login_required(self.server()))),
            (None, Ok(_)) => {
                let _awake = self.hold();
                let attempt = timeout(self.planned.settings().startup + RETRY_GRACE, self.next_outcome());
                let outcome = Box::pin(self.retired.run_until_cancelled(attempt)).await.ok_or(Unavailable::Retired)?;
                outcome.ok().flatten().ok_or_else(|| Unavailable::Because(self.health()))
            }
        }
    }

    async fn next_outcome(&self) -> Option<Arc<Session>> {
        let mut view = self.view.subscribe();
        let failures = |view: &View| if let Phase::Failed(count) = view.phase { Some(count) } else { None };
        let is_decided = |view: &View| view.session().is_some() || failures(view).is_some();
        // The first failure to be seen may be the end of the last connection, which says nothing of the next.
        if failures(&view.borrow()).is_none() {
            let outcome = view.wait_for(is_decided).await.ok()?;
            if outcome.session().is_some() || outcome.offer.is_none() {
                return outcome.session();
            }
        }
        let before = failures(&view.borrow());
        self.handle.lock().as_ref()?.hurry();
        self.refresh.notify_one();
        timeout(RETRY_GRACE, view.wait_for(|view| failures(view) != before)).await.ok()?.ok()?;
        view.wait_for(is_decided).await.ok()?.session()
    }

    /// Resolves with a session other than `known`, or with none once the link is retired.
    pub async fn next_session(&self, known: Option<&Arc<Session>>) -> Option<Arc<Session>> {
        let is_new =
            |view: &View| view.session().is_some_and(|session| known.is_none_or(|known| !Arc::ptr_eq(known, &session)));
        self.retired.run_until_cancelled(async { self.view.subscribe().wait_for(is_new).await.ok()?.session() }).await?
    }

    /// Drops the connection and makes a new one. A stdio server's process is restarted.
    pub async fn reconnect(&self) {
        self.dismiss(None);
        let Some(handle) = self.handle.lock().clone() else { return };
        if self.server().spec.stdio.is_some() {
            self.shared.workloads.restart(&self.planned).await;
        }
        self.publish(Health::starting(self.server()), Phase::Trying, None);
        handle.restart();
    }

    /// Lists the tools again now.
    pub fn refresh(&self) {
        self.refresh.notify_one();
        self.guests().iter().for_each(|link| link.refresh());
    }

    /// Records what the server said in this offer as approved, and waits briefly for that to take effect.
    pub async fn accept(&self, offer: &ToolCatalog) -> Result<(), PinError> {
        self.shared.pins.replace(&PinKey::of(self.server()), &offer.live).await?;
        self.accept_for_users(offer).await?;
        self.refresh();
        let is_pending = |(own, _): &(Arc<ToolCatalog>, Hello)| own.live == offer.live && own.pinned != offer.live;
        let guests = self.guests();
        let views = guests.iter().map(|link| &link.view).chain([&self.view]).map(watch::Sender::subscribe);
        let deadline = Instant::now() + LISTING_GRACE;
        for mut view in views.collect::<Vec<_>>() {
            let _ = timeout_at(deadline, view.wait_for(|view| !view.offer.as_ref().is_some_and(is_pending))).await;
        }
        Ok(())
    }
}

impl View {
    fn session(&self) -> Option<Arc<Session>> {
        match &self.phase {
            Phase::Ready(session) if session.client.is_open() => Some(session.clone()),
            _ => None,
        }
    }
}
