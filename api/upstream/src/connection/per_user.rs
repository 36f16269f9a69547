//! A server to which each user has a connection of their own, with its own session, lists and pins.
//!
//! The server's link in the snapshot connects to nothing. It holds the users' links, which last while they are used.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::time::{sleep, timeout};

use super::bearer::User;
use super::link::Phase;
use super::token_suffixes::Tails;
use super::{CachedListing, Change, Link, monitor};
use crate::catalog::{PinError, PinKey, ToolCatalog};
use mcplane_plan::Health;

const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// How often a gateway looks whether another has had the first connection.
const PROOF_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Users {
    links: Mutex<BTreeMap<User, Arc<Link>>>,
    /// By subject, the offers that have changes for an admin to review. They outlast the connection.
    unreviewed: Mutex<BTreeMap<String, Arc<ToolCatalog>>>,
    pub tails: Arc<Tails>,
}

/// What a link is part of.
pub(super) enum Party {
    Everyone,
    /// The server's own link, where users have theirs.
    Host(Users),
    Guest(User, Weak<Link>),
}

impl Link {
    pub(super) fn users(&self) -> Option<&Users> {
        if let Party::Host(users) = &self.party { Some(users) } else { None }
    }

    /// Whose connection this is, unless it is everyone's.
    pub fn subject(&self) -> Option<&str> {
        if let Party::Guest(user, _) = &self.party { Some(&user.subject) } else { None }
    }

    /// The user's own link to this server, which starts connecting if it is new. `assertion` is a token to exchange.
    pub fn for_user(self: &Arc<Self>, user: User, assertion: Option<&SecretString>) -> Arc<Self> {
        let Some(users) = self.users().filter(|_| self.planned.target.is_ok()) else { return self.clone() };
        let assert = |link: &Link| link.bearer.as_ref().zip(assertion).is_some_and(|(own, token)| own.assert(token));
        let mut links = users.links.lock();
        // What failed with an expired token need not wait out its pause once there is a new one.
        if let Some(link) = links.get(&user).filter(|link| !(assert(link) && link.has_failed())) {
            drop(link.hold());
            return link.clone();
        }
        let link = self.guest(user.clone());
        assert(&link);
        drop(link.hold());
        links.insert(user, link.clone()).into_iter().for_each(|replaced| replaced.close());
        link.start();
        link
    }

    /// The links that users have now.
    pub(super) fn guests(&self) -> Vec<Arc<Link>> {
        self.users().map(|users| users.links.lock().values().cloned().collect()).unwrap_or_default()
    }

    /// Ends the connections of one subject, or of all.
    pub(super) fn dismiss(&self, subject: Option<&str>) {
        let Some(users) = self.users() else { return };
        let is_meant = |user: &User, _: &mut Arc<Link>| subject.is_none_or(|subject| subject == user.subject);
        let dismissed: Vec<_> = users.links.lock().extract_if(.., is_meant).collect();
        dismissed.iter().for_each(|(_, link)| link.retire());
    }

    /// One user's changed definitions, if any user has some.
    pub fn unreviewed(&self) -> Option<Arc<ToolCatalog>> {
        self.users()?.unreviewed.lock().values().next().cloned()
    }

    /// Approves the definitions for the users who were offered just these.
    pub(super) async fn accept_for_users(&self, offer: &ToolCatalog) -> Result<(), PinError> {
        let Some(users) = self.users() else { return Ok(()) };
        let pending = users.unreviewed.lock().clone();
        for (subject, _) in pending.iter().filter(|(_, theirs)| theirs.live == offer.live) {
            self.shared.pins.replace(&PinKey::personal(self.server(), subject), &offer.live).await?;
            users.unreviewed.lock().remove(subject);
        }
        self.announce(Change::Status(self.planned.server.clone(), self.health()));
        Ok(())
    }

    /// Tells the server's own link what a user's connection has found.
    pub(super) async fn report_to_host(&self) {
        let Party::Guest(user, host) = &self.party else { return };
        let Some((host, offer)) = host.upgrade().zip(self.catalog()) else { return };
        let is_news = host.users().is_some_and(|users| match offer.has_unreviewed() {
            true => users.unreviewed.lock().insert(user.subject.clone(), offer.clone()).is_none(),
            false => users.unreviewed.lock().remove(&user.subject).is_some(),
        });
        if is_news {
            host.announce(Change::Status(host.planned.server.clone(), host.health()));
        }
        // Nothing of the user's listing is stored: only that there was one.
        if !host.health().is_good() && self.shared.pins.remember(&self.planned, &CachedListing::default()).await.is_ok()
        {
            host.publish(Health::per_user(), Phase::Failed(0), None);
        }
    }
}

/// The server is ready once any user has had a handshake with this revision of it, at any gateway.
pub(super) async fn host(link: &Link) {
    while !link.health().is_good() {
        let is_proven = link.shared.pins.recall(&link.planned).await.is_ok_and(|memory| memory.is_some());
        if !link.health().is_good() {
            let verdict = if is_proven { Health::per_user() } else { Health::login_required(link.server()) };
            link.publish(verdict, Phase::Failed(0), None);
        }
        let _ = timeout(PROOF_INTERVAL, link.refresh.notified()).await;
    }
}

/// Returns when the user has not needed the link for a while.
pub(super) async fn guest(link: &Link, user: &User, host: &Weak<Link>) {
    let idle = async {
        while let Some(host) = host.upgrade() {
            // Under the lock, nobody can be handed the link between the check and its removal.
            if let Some(mut links) = host.users().map(|users| users.links.lock())
                && link.demand.has_rested(IDLE_LIMIT)
                && links.get(user).is_some_and(|listed| std::ptr::eq(&**listed, link))
            {
                links.remove(user);
                return;
            }
            drop(host);
            sleep(IDLE_LIMIT / 4).await;
        }
    };
    tokio::select! {
        () = monitor::run(link) => {}
        // With no word to clients, which would list the tools again and so keep every link alive.
        () = idle => link.close(),
    }
}
