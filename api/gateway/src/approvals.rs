//! What a person does about calls: decide approvals, and inspect or end what follows from them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcplane_store::{
    Approval, ApprovalKind, ApprovalState, AuditEntry, ConversationFilter, ConversationState, Decision, Event, Grant,
    Scope, Topic,
};
use tokio::time::{Instant, timeout_at};

use crate::audit;
use crate::gateway::Gateway;
use crate::identity::{Caller, Kind};
use crate::pipeline::{Carried, Conversation, IDLE_LIMIT, end_if_idle, note_activity};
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

fn entry(by: &Caller, reason: &str, subject: &str, conversation: &str, decision: Decision) -> Box<AuditEntry> {
    let mut entry = audit::entry(Event::Approval, by, reason);
    entry.details.approver = Some(by.subject.clone());
    Box::new(AuditEntry { subject: subject.into(), conversation: conversation.into(), decision, ..entry })
}

/// Whether the grant answers the question.
fn covers(grant: &Grant, asked: &Approval) -> bool {
    let definition = if asked.kind == ApprovalKind::WriteReview { &*asked.definition } else { "" };
    asked.rule.is_none()
        && (grant.conversation.is_empty() || grant.conversation == asked.conversation)
        && (&grant.identity, &*grant.definition) == (&asked.identity, definition)
}

impl Gateway {
    pub async fn approval(&self, caller: &Caller, id: &str) -> Result<Approval> {
        visible(caller, self.store.approval(id).await?)
    }

    /// A page of those that the caller may see, oldest first, and how many there are in all.
    pub async fn pending_approvals(&self, caller: &Caller, skip: u32, limit: u32) -> Result<(Vec<Approval>, usize)> {
        let (whose, now) = (caller.confined_to(), Timestamp::now());
        let page = self.store.pending_approvals(whose, now, skip, limit).await?;
        Ok((page, self.store.count_pending_approvals(whose, now).await?))
    }

    /// The approval once it is no longer pending, or as it is when the time is up.
    pub async fn await_approval(&self, caller: &Caller, id: &str, limit: Duration) -> Result<Approval> {
        let (mut decided, deadline) = (self.decided.subscribe(), Instant::now() + limit);
        loop {
            let approval = self.approval(caller, id).await?;
            if approval.state != ApprovalState::Pending || Instant::now() >= deadline || self.stopping.is_cancelled() {
                return Ok(approval);
            }
            let expiry = Instant::now() + Timestamp::now().duration_until(approval.expires_at).unsigned_abs();
            self.stopping.run_until_cancelled(timeout_at(deadline.min(expiry), decided.changed())).await;
        }
    }

    pub async fn decide_approval(&self, caller: &Caller, id: &str, ruling: Ruling) -> Result<Approval> {
        if let Err(problem) = caller.require_person() {
            return Err(self.note_refusal(Event::Approval, caller, problem).await);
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
        let slot = self.audit.reserve().await?;
        let subject = self.approval(caller, id).await?.subject;
        let mut store = self.store.begin_for(&subject).await?;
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
        approval.decided_by = Some(caller.subject.clone());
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
                granted_by: caller.subject.clone(),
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
        let mut entry = entry(caller, &reason, &approval.subject, &approval.conversation, decision);
        (entry.server, entry.tool) = (approval.server.clone(), approval.tool.clone());
        entry.details.rule = approval.rule_name();
        (entry.details.approval, entry.details.scope) = (Some(approval.id.clone()), approval.scope);
        slot.fill(entry);
        Ok(approval)
    }

    pub async fn conversation(&self, subject: &str, conversation: &Conversation) -> Result<ConversationState> {
        let mut store = self.store.begin_for(subject).await?;
        end_if_idle(&mut store, subject, conversation.id(), Timestamp::now()).await?;
        let taint = store.taint(subject, conversation.id()).await?;
        let mut grants = store.grants_in(subject, conversation.id()).await?;
        grants.extend(store.grants_in(subject, "").await?);
        store.commit().await?;
        Ok(self.in_force(ConversationState { subject: subject.into(), id: conversation.id().into(), taint, grants }))
    }

    pub async fn conversations(&self, filter: ConversationFilter<'_>) -> Result<Vec<ConversationState>> {
        let found = self.store.conversations(filter, Timestamp::now() - IDLE_LIMIT).await?;
        Ok(found.into_iter().map(|state| self.in_force(state)).collect())
    }

    /// Keeps the grants whose server is still the one that they were made for.
    fn in_force(&self, mut state: ConversationState) -> ConversationState {
        let snapshot = self.connections.snapshot();
        let is_same =
            |grant: &Grant| snapshot.links.get(&grant.server).is_some_and(|link| link.identity == grant.identity);
        state.grants.retain(|grant| grant.server.is_empty() || is_same(grant));
        state
    }

    /// Ends all that was allowed in a conversation. Its taint stays. A person also takes back their denials.
    pub async fn revoke_consent(&self, caller: &Caller, subject: &str, conversation: &Conversation) -> Result<()> {
        let slot = self.audit.reserve().await?;
        let mut store = self.store.begin_for(subject).await?;
        store.remove_grants_in(subject, conversation.id()).await?;
        store.lapse_approvals(subject, conversation.id(), ApprovalState::Allowed).await?;
        if caller.kind == Kind::Person {
            store.lapse_approvals(subject, conversation.id(), ApprovalState::Denied).await?;
        }
        store.commit().await?;
        slot.fill(entry(caller, "consent_revoked", subject, conversation.id(), Decision::Deny));
        Ok(())
    }

    pub async fn revoke_grant(&self, caller: &Caller, id: &str) -> Result<()> {
        let slot = self.audit.reserve().await?;
        let mut store = self.store.begin().await?;
        let grant = store.remove_grant(caller.confined_to(), id).await?;
        let grant = grant.ok_or_else(|| Code::NotFound.because("There is no such grant, or it is someone else's."))?;
        store.commit().await?;
        let mut entry = entry(caller, "grant_revoked", &grant.subject, &grant.conversation, Decision::Deny);
        (entry.server, entry.tool) = (grant.server, grant.tool);
        slot.fill(entry);
        Ok(())
    }

    /// For a credential's own conversation, this also clears the taint that follows the credential.
    pub async fn clear_taint(&self, caller: &Caller, subject: &str, conversation: &Conversation) -> Result<()> {
        caller.require_person()?;
        let slot = self.audit.reserve().await?;
        let mut store = self.store.begin_for(subject).await?;
        store.clear_taint(subject, conversation.id()).await?;
        if let Some(carried) = conversation.credential().map(Carried::by) {
            store.clear_taint(subject, &carried.any).await?;
            store.clear_taint(subject, &carried.unasked).await?;
        }
        store.commit().await?;
        slot.fill(entry(caller, "taint_cleared", subject, conversation.id(), Decision::Allow));
        // Until then a replica could let a call through in the belief that its taint is recorded.
        self.replicas.outwait().await;
        Ok(())
    }

    /// Only a person can know that the ids are not in use any more.
    pub async fn forget_conversations(&self, caller: &Caller, subject: &str, before: Timestamp) -> Result<()> {
        caller.require_person()?;
        let mut entry = entry(caller, "conversations_forgotten", subject, "", Decision::Allow);
        entry.details.note = Some(format!("Those tainted before {before}."));
        // First, since the work has several steps and may end between two.
        self.audit.reserve().await?.fill(entry);
        self.store.forget_conversations(subject, before).await?;
        self.replicas.outwait().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use mcplane_store::{Location, Store};

    use super::*;

    #[tokio::test]
    async fn an_idle_conversation_is_listed_only_for_its_taint() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(Location::File(&directory.path().join("db")), &[0; 32]).await.unwrap();
        let (then, mut writing) = (Timestamp::UNIX_EPOCH + IDLE_LIMIT, store.begin().await.unwrap());
        for id in ["clean", "tainted"] {
            let [subject, server, identity, tool, definition, granted_by] =
                ["ann", "s", "s", "", "", "ann"].map(String::from);
            let (conversation, granted_at) = (id.to_owned(), then);
            let grant = Grant {
                id: id.into(),
                subject,
                conversation,
                server,
                identity,
                tool,
                definition,
                granted_by,
                granted_at,
            };
            writing.add_grant(&grant).await.unwrap();
            writing.mark_active("ann", id, then).await.unwrap();
        }
        let taint = mcplane_store::Taint { server: "s".into(), tool: "read".into(), time: Timestamp::UNIX_EPOCH };
        writing.add_taint("ann", &["tainted"], &taint).await.unwrap();
        writing.commit().await.unwrap();

        let listed = async |idle| {
            let states = store.conversations(ConversationFilter { limit: 9, ..Default::default() }, idle).await;
            Vec::from_iter(states.unwrap().into_iter().map(|state| (state.id, state.grants.len())))
        };
        assert_eq!(listed(Timestamp::UNIX_EPOCH).await, [("clean".into(), 1), ("tainted".into(), 1)]);
        assert_eq!(listed(then).await, [("tainted".into(), 0)]);
    }
}
