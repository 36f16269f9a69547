//! What a decision asks of the store: its state, and the storing of its effects.

use jiff::Timestamp;
use mcplane_decision::{Decision, Digest, Effects, State, StateKey, Taint, TaintKey};

use crate::columns::taint_name;
use crate::error::Result;
use crate::group_commit::{LockedDecision, NewTaint, TaintRow};
use crate::writer::Job;
use crate::{Store, state};

impl Store {
    /// The state without its approvals. It holds everything that was committed before this was called.
    pub async fn state(&self, key: &StateKey) -> Result<State> {
        self.states.read(key).await
    }

    /// The state with the approvals of these questions, for a decision whose effects will not be stored.
    pub async fn whole_state(&self, key: &StateKey, questions: &[Digest], now: Timestamp) -> Result<State> {
        let mut states = vec![self.state(key).await?];
        let connection = &mut *self.db.reader.acquire().await?;
        state::add_approvals(&self.db, connection, std::slice::from_ref(key), questions, &mut states, now).await?;
        Ok(states.remove(0))
    }

    /// Taints a conversation with one statement and no lock. Returns false if it was tainted already.
    pub async fn add_taint(&self, key: &StateKey, taint: Taint) -> Result<bool> {
        let name = taint_name(&TaintKey::Conversation(key.conversation.clone()));
        let row = TaintRow { subject: key.subject.clone(), name, taint };
        self.writer.submit(|reply| Job::AddTaint(NewTaint { row, credential: key.credential.clone(), reply })).await?
    }

    /// Reads the whole state under the subject's lock, decides, and stores the effects in the same transaction.
    pub async fn decide_under_lock(
        &self,
        key: StateKey,
        questions: Vec<Digest>,
        decide: impl Fn(&State, Timestamp) -> (Decision, Effects) + Send + Sync + 'static,
    ) -> Result<Decision> {
        let decide = Box::new(decide);
        self.writer.submit(|reply| Job::Decide(LockedDecision { key, questions, decide, reply }.into())).await?
    }
}
