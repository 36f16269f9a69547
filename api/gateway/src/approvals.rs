//! The questions that wait for a person, and their answers.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcplane_store::{Approval, ApprovalKind, ApprovalState, Decision, Event, Grant, Scope, Topic};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::audit;
use crate::caller::{Caller, Kind};
use crate::core::Core;
use crate::pipeline::note_activity;
use crate::problem::{Code, Problem, Result};
use crate::signer::random_id;

/// How long the same question is refused without asking again.
const DENIED_FOR: SignedDuration = SignedDuration::from_mins(5);
/// How long leave for one call waits for that call.
const ALLOWED_FOR: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy)]
pub enum Ruling {
    /// With no scope, consent is for the conversation and a review for the one call.
    Allow(Option<Scope>),
    Deny,
}

fn missing() -> Problem {
    Code::NotFound.because("There is no such approval, or it is someone else's.")
}

/// As the caller may see it.
fn visible(caller: &Caller, approval: Option<Approval>) -> Result<Approval> {
    let is_theirs = |approval: &Approval| caller.confined_to().is_none_or(|own| own == approval.subject);
    let mut approval = approval.filter(is_theirs).ok_or_else(missing)?;
    if approval.state == ApprovalState::Pending && approval.expires_at <= Timestamp::now() {
        approval.state = ApprovalState::Expired;
    }
    Ok(approval)
}

/// Hides the destination from an agent that did not propose it, since people put passwords into a server's arguments.
fn redact(caller: &Caller, mut approval: Approval) -> Approval {
    if caller.kind == Kind::Agent && approval.kind != ApprovalKind::Install {
        approval.destination.clear();
    }
    approval
}

/// Whether the grant answers the question.
fn covers(grant: &Grant, asked: &Approval) -> bool {
    let definition = if asked.kind == ApprovalKind::WriteReview { &*asked.definition } else { "" };
    asked.rule.is_none()
        && (grant.conversation.is_empty() || grant.conversation == asked.conversation)
        && (&grant.identity, &*grant.definition) == (&asked.identity, definition)
}

pub struct Approvals {
    pub(crate) core: Arc<Core>,
    /// Signalled whenever an approval is decided.
    pub(crate) decided: watch::Sender<()>,
}

impl Approvals {
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Approval> {
        Ok(redact(caller, visible(caller, self.core.store.approval(id).await?)?))
    }

    /// A client that may approve by form shows the form to its user, so it gets the whole approval.
    pub async fn get_for_form(&self, caller: &Caller, id: &str) -> Result<Approval> {
        let approval = visible(caller, self.core.store.approval(id).await?)?;
        Ok(if caller.form_approval { approval } else { redact(caller, approval) })
    }

    pub async fn count_pending(&self, caller: &Caller) -> Result<usize> {
        Ok(self.core.store.count_pending_approvals(caller.listing_for(None)?, Timestamp::now()).await?)
    }

    /// A page of those that the caller may see, oldest first, and how many there are in all.
    pub async fn pending(&self, caller: &Caller, skip: u32, limit: u32) -> Result<(Vec<Approval>, usize)> {
        let page = self.core.store.pending_approvals(caller.listing_for(None)?, Timestamp::now(), skip, limit).await?;
        Ok((page.into_iter().map(|approval| redact(caller, approval)).collect(), self.count_pending(caller).await?))
    }

    /// The approval once it is no longer pending, or as it is when the time is up.
    pub async fn wait(&self, caller: &Caller, id: &str, limit: Duration) -> Result<Approval> {
        let (mut decided, deadline) = (self.decided.subscribe(), Instant::now() + limit);
        loop {
            let approval = self.get(caller, id).await?;
            if approval.state != ApprovalState::Pending
                || Instant::now() >= deadline
                || self.core.stopping.is_cancelled()
            {
                return Ok(approval);
            }
            let expiry = Instant::now() + Timestamp::now().duration_until(approval.expires_at).unsigned_abs();
            self.core.stopping.run_until_cancelled(timeout_at(deadline.min(expiry), decided.changed())).await;
        }
    }

    pub async fn decide(&self, caller: &Caller, id: &str, ruling: Ruling) -> Result<Approval> {
        if let Err(problem) = caller.require_person() {
            return Err(self.core.audit.note_refusal(Event::Approval, caller, problem).await);
        }
        self.settle(caller, id, ruling, "").await
    }

    /// Takes a client's word that its user answered a form.
    pub async fn decide_by_form(&self, caller: &Caller, id: &str, ruling: Ruling) -> Result<Approval> {
        match caller.form_approval {
            true => self.settle(caller, id, ruling, "_by_form").await,
            false => Err(Code::Forbidden.because("This credential cannot approve by form.")),
        }
    }

    async fn settle(&self, caller: &Caller, id: &str, ruling: Ruling, way: &str) -> Result<Approval> {
        caller.require_writer()?;
        let slot = self.core.audit.reserve().await?;
        let subject = self.get(caller, id).await?.subject;
        let mut store = self.core.store.begin_for(&subject).await?;
        let mut approval = visible(caller, store.approval(id).await?)?;
        if approval.state != ApprovalState::Pending {
            let state = <&str>::from(approval.state);
            return Err(Code::Conflict.because(format!("This approval is no longer pending: it is {state}.")));
        }
        let is_install = approval.kind == ApprovalKind::Install;
        if is_install && !(caller.is_admin() && way.is_empty()) {
            return Err(Code::Forbidden.because("Only an admin decides what may be installed, and never by form."));
        }
        let (now, is_review) = (Timestamp::now(), approval.kind == ApprovalKind::WriteReview);
        let usual = if is_review { Scope::Call } else { Scope::Conversation };
        (approval.state, approval.scope, approval.expires_at) = match ruling {
            Ruling::Allow(_) if is_install || approval.rule.is_some() => {
                (ApprovalState::Allowed, Some(Scope::Call), now + ALLOWED_FOR)
            }
            Ruling::Allow(scope) => (ApprovalState::Allowed, scope.or(Some(usual)), now + ALLOWED_FOR),
            Ruling::Deny => (ApprovalState::Denied, None, now + DENIED_FOR),
        };
        approval.decided_by = Some(caller.subject.to_string());
        note_activity(&mut store, &approval.subject, &approval.conversation, now).await?;
        store.put_approval(&approval).await?;
        if approval.scope.is_some_and(|scope| scope != Scope::Call) {
            let only_if = |wanted, text: &String| if wanted { text.clone() } else { String::new() };
            let grant = Grant {
                id: random_id(),
                subject: approval.subject.clone(),
                conversation: only_if(approval.scope == Some(Scope::Conversation), &approval.conversation),
                server: approval.server.clone(),
                identity: approval.identity.clone(),
                tool: only_if(is_review, &approval.tool),
                definition: only_if(is_review, &approval.definition),
                granted_by: caller.subject.to_string(),
                granted_at: now,
            };
            store.add_grant(&grant).await?;
            // Else the person would be asked for what they have just granted, and a denial would have no effect.
            for id in store.pending_in(&grant.subject, &grant.conversation, now).await? {
                let Some(other) = store.approval(&id).await?.filter(|other| covers(&grant, other)) else { continue };
                let Approval { state, scope, decided_by, expires_at, .. } = approval.clone();
                store.put_approval(&Approval { state, scope, decided_by, expires_at, ..other }).await?;
            }
        }
        store.announce(Topic::Decisions).await?;
        store.commit().await?;
        self.decided.send_replace(());

        let decision = if approval.scope.is_some() { Decision::Allow } else { Decision::Deny };
        let reason = format!("{}{way}", <&str>::from(approval.kind));
        let mut entry = audit::approval_entry(caller, &reason, &approval.subject, &approval.conversation, decision);
        (entry.server, entry.tool) = (approval.server.clone(), approval.tool.clone());
        entry.details.rule = approval.rule_name();
        (entry.details.approval, entry.details.scope) = (Some(approval.id.clone()), approval.scope);
        slot.fill(entry);
        Ok(approval)
    }
}
