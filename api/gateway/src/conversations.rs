//! Inspecting and ending consent, taint and grants. A caller reaches only their own, unless they are an admin.

use std::sync::Arc;

use jiff::Timestamp;
use mcplane_store::{ApprovalState, ConversationFilter, ConversationState, Decision, Grant};

use crate::audit::approval_entry;
use crate::caller::{Caller, Kind};
use crate::core::Core;
use crate::pipeline::{Carried, Conversation, IDLE_LIMIT, end_if_idle};
use crate::problem::{Code, Result};

pub struct Conversations {
    pub(crate) core: Arc<Core>,
}

impl Conversations {
    pub async fn get(&self, caller: &Caller, subject: Option<&str>, id: &str) -> Result<ConversationState> {
        let subject = caller.acting_on(subject)?;
        let conversation = Conversation::existing(id)?;
        let mut store = self.core.store.begin_for(subject).await?;
        end_if_idle(&mut store, subject, conversation.id(), Timestamp::now()).await?;
        let taint = store.taint(subject, conversation.id()).await?;
        let mut grants = store.grants_in(subject, conversation.id()).await?;
        grants.extend(store.grants_in(subject, "").await?);
        store.commit().await?;
        Ok(self.in_force(ConversationState { subject: subject.into(), id: conversation.id().into(), taint, grants }))
    }

    pub async fn list(&self, caller: &Caller, filter: ConversationFilter<'_>) -> Result<Vec<ConversationState>> {
        let filter = ConversationFilter { subject: caller.listing_for(filter.subject)?, ..filter };
        let found = self.core.store.conversations(filter, Timestamp::now() - IDLE_LIMIT).await?;
        Ok(found.into_iter().map(|state| self.in_force(state)).collect())
    }

    /// The grants that hold in every conversation.
    pub async fn standing_grants(&self, caller: &Caller, subject: Option<&str>) -> Result<Vec<Grant>> {
        Ok(self.core.store.standing_grants(caller.listing_for(subject)?).await?)
    }

    /// Keeps the grants whose server is still the one that they were made for.
    fn in_force(&self, mut state: ConversationState) -> ConversationState {
        let snapshot = self.core.connections.snapshot();
        let is_same =
            |grant: &Grant| snapshot.links.get(&grant.server).is_some_and(|link| link.identity == grant.identity);
        state.grants.retain(|grant| grant.server.is_empty() || is_same(grant));
        state
    }

    /// Ends all that was allowed in a conversation. Its taint stays. A person also takes back their denials.
    pub async fn revoke_consent(&self, caller: &Caller, subject: Option<&str>, id: &str) -> Result<()> {
        let subject = caller.acting_on(subject)?;
        let conversation = Conversation::existing(id)?;
        let slot = self.core.audit.reserve().await?;
        let mut store = self.core.store.begin_for(subject).await?;
        store.remove_grants_in(subject, conversation.id()).await?;
        store.lapse_approvals(subject, conversation.id(), ApprovalState::Allowed).await?;
        if caller.kind == Kind::Person {
            store.lapse_approvals(subject, conversation.id(), ApprovalState::Denied).await?;
        }
        store.commit().await?;
        slot.fill(approval_entry(caller, "consent_revoked", subject, conversation.id(), Decision::Deny));
        Ok(())
    }

    pub async fn revoke_grant(&self, caller: &Caller, id: &str) -> Result<()> {
        let slot = self.core.audit.reserve().await?;
        let mut store = self.core.store.begin().await?;
        let grant = store.remove_grant(caller.listing_for(None)?, id).await?;
        let grant = grant.ok_or_else(|| Code::NotFound.because("There is no such grant, or it is someone else's."))?;
        store.commit().await?;
        let mut entry = approval_entry(caller, "grant_revoked", &grant.subject, &grant.conversation, Decision::Deny);
        (entry.server, entry.tool) = (grant.server, grant.tool);
        slot.fill(entry);
        Ok(())
    }

    /// For a credential's own conversation, this also clears the taint that follows the credential.
    pub async fn clear_taint(&self, caller: &Caller, subject: Option<&str>, id: &str) -> Result<()> {
        let subject = caller.acting_on(subject)?;
        let conversation = Conversation::existing(id)?;
        caller.require_person()?;
        let slot = self.core.audit.reserve().await?;
        let mut store = self.core.store.begin_for(subject).await?;
        store.clear_taint(subject, conversation.id()).await?;
        if let Some(carried) = conversation.credential().map(Carried::by) {
            store.clear_taint(subject, &carried.any).await?;
            store.clear_taint(subject, &carried.unasked).await?;
        }
        store.commit().await?;
        slot.fill(approval_entry(caller, "taint_cleared", subject, conversation.id(), Decision::Allow));
        // Until then a replica could let a call through in the belief that its taint is recorded.
        self.core.replicas.outwait().await;
        Ok(())
    }

    /// Only a person can know that the ids are not in use any more.
    pub async fn forget(&self, caller: &Caller, subject: Option<&str>, before: Timestamp) -> Result<()> {
        caller.require_person()?;
        let subject = caller.acting_on(subject)?;
        let mut entry = approval_entry(caller, "conversations_forgotten", subject, "", Decision::Allow);
        entry.details.note = Some(format!("Those tainted before {before}."));
        // First, since the work has several steps and may end between two.
        self.core.audit.reserve().await?.fill(entry);
        self.core.store.forget_conversations(subject, before).await?;
        self.core.replicas.outwait().await;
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
