//! What a decision asks of the store: its state, and the storing of its effects.

use jiff::Timestamp;
use mcplane_decision::{Decision, Digest, Effects, State, StateKey, Taint, TaintKey};

use crate::columns::taint_name;
use crate::error::Result;
use crate::group_commit::{LockedDecision, NewTaint, TaintRow};
use crate::state::{MAX_BATCH, StateRequest};
use crate::writer::Job;
use crate::{Store, state};

impl Store {
    /// The state without its approvals. It holds everything that was committed before this was called.
    pub async fn state(&self, request: StateRequest) -> Result<State> {
        self.states.read(request).await
    }

    /// Many states, for a view. It does not use the connections that decisions wait for.
    pub async fn states_to_show(&self, keys: Vec<StateKey>) -> Result<Vec<State>> {
        let requests = Vec::from_iter(keys.into_iter().map(|key| StateRequest { key, with_destinations: false }));
        let mut states = Vec::new();
        for batch in requests.chunks(MAX_BATCH) {
            states.extend(state::read(&self.db, &mut *self.db.reader.acquire().await?, batch).await?);
        }
        Ok(states)
    }

    /// The state with the approvals of these questions, for a decision whose effects will not be stored.
    pub async fn whole_state(&self, request: StateRequest, questions: &[Digest], now: Timestamp) -> Result<State> {
        let mut states = vec![self.state(request.clone()).await?];
        let connection = &mut *self.db.reader.acquire().await?;
        state::add_approvals(&self.db, connection, &[request], questions, &mut states, now).await?;
        Ok(states.remove(0))
    }

    /// Taints a conversation with one statement and no lock. Returns false if it was tainted already.
    pub async fn add_taint(&self, key: &StateKey, taint: Taint) -> Result<bool> {
        let name = taint_name(&TaintKey::Conversation(key.conversation.clone()));
        let row = TaintRow { subject: key.subject.clone(), name, taint, credential: key.credential.clone() };
        self.writer.submit(|reply| Job::AddTaint(NewTaint { row, reply })).await?
    }

    /// Reads the whole state under the subject's lock, decides, and stores the effects in the same transaction. The
    /// state that it returns includes them.
    pub async fn decide_under_lock(
        &self,
        request: StateRequest,
        questions: Vec<Digest>,
        decide: impl Fn(&State, Timestamp) -> (Decision, Effects) + Send + Sync + 'static,
    ) -> Result<(Decision, State)> {
        let decide = Box::new(decide);
        self.writer.submit(|reply| Job::Decide(LockedDecision { request, questions, decide, reply }.into())).await?
    }
}
