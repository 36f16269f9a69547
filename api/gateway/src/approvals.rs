//! The questions that wait for a person, and their answers.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mcplane_decision::audit::{AuditDecision, AuditEntry, Event};
use mcplane_decision::{Approval, ApprovalKind, ApprovalState, Grant, GrantId, Resolution, Scope};
use mcplane_store::{Topic, Transaction};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::audit;
use crate::caller::{Caller, Kind};
use crate::core::Core;
use crate::problem::{Code, Problem, Result};
use crate::signer::random_id;

/// How an answer has reached mcplane.
#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Person,
    /// A client says that its user answered a form.
    Form,
}

fn missing() -> Problem {
    Code::NotFound.because("There is no such approval, or it is someone else's.")
}

/// As the caller may see it.
fn visible(caller: &Caller, approval: Option<Approval>) -> Result<Approval> {
    let is_theirs = |approval: &Approval| caller.confined_to().is_none_or(|own| *own == *approval.subject);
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

pub struct Approvals {
    pub(crate) core: Arc<Core>,
    /// Signalled whenever an approval is decided.
    pub(crate) decided: watch::Sender<()>,
}

impl Approvals {
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Approval> {
        Ok(redact(caller, self.find(caller, id).await?))
    }

    /// The whole approval, as a form shows it to the user.
    pub(crate) async fn find(&self, caller: &Caller, id: &str) -> Result<Approval> {
        visible(caller, self.core.store.approval(id).await?)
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
        let mut decided = self.decided.subscribe();
        let deadline = Instant::now() + limit;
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

    pub async fn decide(&self, caller: &Caller, id: &str, resolution: Resolution) -> Result<Approval> {
        if let Err(problem) = caller.require_person() {
            return Err(self.core.audit.note_refusal(Event::Approval, caller, problem).await);
        }
        self.resolve(caller, id, resolution, Channel::Person).await
    }

    pub(crate) async fn decide_by_form(&self, caller: &Caller, id: &str, resolution: Resolution) -> Result<Approval> {
        if !caller.form_approval {
            return Err(Code::Forbidden.because("This credential cannot approve by form."));
        }
        self.resolve(caller, id, resolution, Channel::Form).await
    }

    /// The answer, its grant and its audit entry are stored in one transaction.
    async fn resolve(&self, caller: &Caller, id: &str, resolution: Resolution, channel: Channel) -> Result<Approval> {
        caller.require_writer()?;
        let Approval { id, subject, kind, .. } = self.find(caller, id).await?;
        let caller = caller.clone();
        let decided = self.decided.clone();
        self.core.audit.flush().await;
        let resolve = self.core.store.write(Some(subject), async move |mut transaction| {
            let approval = visible(&caller, transaction.approval(&id).await?)?;
            if approval.state != ApprovalState::Pending {
                let state = <&str>::from(approval.state);
                return Err(Code::Conflict.because(format!("This approval is no longer pending: it is {state}.")));
            }
            if kind == ApprovalKind::Install && (!caller.is_admin() || channel == Channel::Form) {
                return Err(Code::Forbidden.because("Only an admin decides what may be installed, and never by form."));
            }
            check_offered(&approval, resolution, channel)?;
            let now = Timestamp::now();
            let approval = approval.resolve(resolution, &caller.subject, now);
            transaction.note_activity(&approval.subject, &approval.conversation, now).await?;
            transaction.put_approvals(std::slice::from_ref(&approval)).await?;
            transaction.update_denials(&approval, now).await?;
            if let Some(scope) = approval.scope {
                add_grants(&mut transaction, &approval.grants(|| GrantId::new(random_id()), now), scope).await?;
            }
            transaction.announce(Topic::Decisions).await?;
            transaction.append_audit(&[entry(&caller, &approval, channel)]).await?;
            transaction.commit().await?;
            decided.send_replace(());
            Ok(approval)
        });
        resolve.await
    }
}

/// A person's `conversation` or `always` is narrowed to the one call where it is not offered.
fn check_offered(approval: &Approval, resolution: Resolution, channel: Channel) -> Result<()> {
    let Resolution::Allow(Some(scope)) = resolution else { return Ok(()) };
    if channel == Channel::Form && !approval.scopes_by_form().contains(&scope) {
        return Err(Code::Forbidden.because("A form cannot allow that."));
    }
    if scope == Scope::Destinations && !approval.scopes().contains(&scope) {
        let offered = Vec::from_iter(approval.scopes().iter().map(<&str>::from)).join(", ");
        let detail = format!("Allowing its destinations would not pass this call. Its scopes are: {offered}.");
        return Err(Code::InvalidRequest.because(detail));
    }
    Ok(())
}

/// Also answers the questions that the grants cover. Else the person would be asked for what they have just granted.
pub(crate) async fn add_grants(transaction: &mut Transaction, grants: &[Grant], scope: Scope) -> Result<()> {
    let Some(first) = grants.first() else { return Ok(()) };
    for grant in grants {
        transaction.add_grant(grant).await?;
    }
    for id in transaction.pending_in(&first.subject, &first.scope, first.granted_at).await? {
        if let Some(other) = transaction.approval(&id).await?.filter(|other| other.is_answered_by(grants, scope)) {
            let answered = other.resolve(Resolution::Allow(Some(scope)), &first.granted_by, first.granted_at);
            transaction.put_approvals(&[answered]).await?;
        }
    }
    Ok(())
}

fn entry(by: &Caller, approval: &Approval, channel: Channel) -> AuditEntry {
    let decision = if approval.state == ApprovalState::Allowed { AuditDecision::Allow } else { AuditDecision::Deny };
    let reason = [approval.kind.into(), if channel == Channel::Form { "_by_form" } else { "" }].concat();
    let mut entry = audit::approval_entry(by, &reason, &approval.subject, &approval.conversation, decision);
    entry.server.clone_from(&approval.server);
    entry.tool.clone_from(&approval.tool);
    entry.details.rule = approval.rule_name();
    entry.details.approval = Some(approval.id.to_string());
    entry.details.scope = approval.scope;
    entry.details.destinations = approval.destination_values();
    entry
}
