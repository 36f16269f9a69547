//! A session, and for stdio a process, that only some of a server's callers share.
//!
//! The server's own link lists its tools and has its status. A copy is started by a call that has been allowed. It is
//! held to the server's pins, and it ends when it is idle or when the conversation that it serves is over.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use mcplane_mcp::process::{LogPage, LogPosition, ProcessId};
use parking_lot::Mutex;

use super::Link;
use super::per_user::LinkKind;
use super::sleep::AwakeGuard;

/// How many copies of one server a subject can have.
pub const MAX_COPIES: usize = 16;

/// Who shares a copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Share {
    pub subject: String,
    pub project: Option<Arc<Path>>,
    pub conversation: Option<String>,
}

/// Each of the subject's copies is in use.
#[derive(Debug)]
pub struct TooManyCopies;

/// By subject.
#[derive(Default)]
pub(super) struct Copies(Mutex<HashMap<String, Vec<Arc<Link>>>>);

pub(super) struct Copy {
    share: Share,
    pub parent: Weak<Link>,
    /// For a conversation's copy, the run of `mcplane connect` that last used it.
    holder: Mutex<Option<ProcessId>>,
}

impl Copies {
    /// Returns whether the link was removed.
    pub fn remove_if(&self, link: &Link, is_unneeded: impl Fn() -> bool) -> bool {
        let mut all = self.0.lock();
        let Some(share) = link.share().filter(|_| is_unneeded()) else { return false };
        let own = all.entry(share.subject.clone()).or_default();
        own.retain(|other| !std::ptr::eq(&**other, link));
        if own.is_empty() {
            all.remove(&share.subject);
        }
        true
    }
}

impl Copy {
    pub fn is_abandoned(&self) -> bool {
        self.holder.lock().is_some_and(|holder| !holder.is_running())
    }
}

impl Link {
    pub(super) fn as_copy(&self) -> Option<&Copy> {
        if let LinkKind::Copy(copy) = &self.kind { Some(copy) } else { None }
    }

    /// Who shares this link, if it is a copy.
    pub fn share(&self) -> Option<&Share> {
        self.as_copy().map(|copy| &copy.share)
    }

    pub(super) fn original(&self) -> Option<Arc<Link>> {
        self.as_copy()?.parent.upgrade()
    }

    pub(super) fn all_copies(&self) -> Vec<Arc<Link>> {
        self.copies.0.lock().values().flatten().cloned().collect()
    }

    pub fn running_copy(&self, share: &Share) -> Option<Arc<Link>> {
        self.copies.0.lock().get(&share.subject)?.iter().find(|link| link.share() == Some(share)).cloned()
    }

    /// The copy for these callers, which starts if it is new. It lasts at least as long as the guard.
    pub fn copy(
        self: &Arc<Self>,
        share: &Share,
        holder: Option<ProcessId>,
    ) -> Result<(Arc<Link>, AwakeGuard), TooManyCopies> {
        let original = self.original().unwrap_or_else(|| self.clone());
        let holder = holder.filter(|_| share.conversation.is_some());
        let mut all = original.copies.0.lock();
        let own = all.entry(share.subject.clone()).or_default();
        let link = match own.iter().find(|link| link.share() == Some(share)) {
            Some(link) => link.clone(),
            None => {
                make_room(own, holder)?;
                let link = original.new_copy(share);
                own.push(link.clone());
                link.start();
                link
            }
        };
        if let Some(copy) = link.as_copy() {
            *copy.holder.lock() = holder;
        }
        let guard = AwakeGuard::new(link.usage.clone());
        Ok((link, guard))
    }

    fn new_copy(self: &Arc<Self>, share: &Share) -> Arc<Self> {
        let planned = match &share.project {
            Some(project) => Arc::new(self.planned.in_project(project)),
            None => self.planned.clone(),
        };
        let parent = Arc::downgrade(self);
        let copy = Copy { share: share.clone(), parent, holder: Mutex::default() };
        let retired = self.retired.child_token();
        let link = Self::build(&planned, &self.context, LinkKind::Copy(copy), self.bearer.clone(), retired);
        if planned.separates_users {
            link.usage.count_towards(self.usage.clone());
        }
        // Its callers have been given these, so they are told only of what turns out to differ.
        link.state.send_modify(|state| {
            state.catalog = self.catalog();
            state.hello = self.hello();
        });
        link
    }

    /// Adds what the process of a copy or a user has printed. Each line begins with whom or what it serves.
    pub(super) fn add_log(&self, page: &mut LogPage, after: Option<&LogPosition>) {
        let share = self.share();
        let conversation = share.and_then(|share| share.conversation.clone());
        let project = share.and_then(|share| Some(share.project.as_ref()?.to_string_lossy().into_owned()));
        let label = conversation.or(project).or(self.subject().map(Into::into)).unwrap_or_default();
        if let Some(log) = &*self.log.lock() {
            page.add(log, Some(&label), after);
        }
    }

    pub(super) fn close_copies(&self) {
        let all = std::mem::take(&mut *self.copies.0.lock());
        all.values().flatten().for_each(|link| link.close());
    }
}

/// Ends the copies that the holder has left for a new conversation, and at the limit the one that is longest unused.
fn make_room(copies: &mut Vec<Arc<Link>>, holder: Option<ProcessId>) -> Result<(), TooManyCopies> {
    let is_left = |link: &mut Arc<Link>| {
        holder.is_some() && link.as_copy().is_some_and(|copy| *copy.holder.lock() == holder) && !link.usage.is_in_use()
    };
    copies.extract_if(.., is_left).for_each(|link| link.close());
    if copies.len() >= MAX_COPIES {
        let unused = copies.iter().enumerate().filter(|(_, link)| !link.usage.is_in_use());
        let (oldest, _) = unused.min_by_key(|(_, link)| link.usage.last_used()).ok_or(TooManyCopies)?;
        copies.swap_remove(oldest).close();
    }
    Ok(())
}
