//! The conversations of `mcplane connect`: which client and project each has, and what one leaves to the next.
//!
//! A headless agent ends its run when a call has to wait. The person then approves, and starts it again in a new
//! conversation. Without their answer that run would only ask again.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcplane_decision::{ConversationDetails, ConversationId, CredentialId, Subject};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::Calls;
use super::call::Call;
use crate::caller::ClientFacts;
use crate::problem::{Problem, Result};

const CAPACITY: usize = 4096;
const MAX_ASKED: usize = 32;
/// The time of a conversation's last call is stored at most this often.
const STORE_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

pub struct Runs(Cache<(Subject, ConversationId), Arc<Mutex<Run>>>);

impl Default for Runs {
    fn default() -> Self {
        Self(Cache::new(CAPACITY))
    }
}

#[derive(Clone)]
struct Run {
    credential: CredentialId,
    client: Arc<ClientFacts>,
    last_call: Timestamp,
    stored_at: Timestamp,
    /// The approvals that its calls have needed.
    asked: Vec<String>,
    /// The approvals that it has taken over from the runs before it.
    inherited: Vec<String>,
}

impl Run {
    fn precedes(&self, next: &Run) -> bool {
        !self.asked.is_empty()
            && self.credential == next.credential
            && self.client.project == next.client.project
            && self.client.name == next.client.name
            && self.client.process.is_some_and(|process| !process.is_running())
    }
}

fn key(call: &Call) -> (Subject, ConversationId) {
    (call.auth.caller.subject.clone(), call.conversation.clone())
}

impl Calls {
    /// Notes that a call is about to be decided.
    pub(super) fn note_run(&self, call: &Call) {
        let caller = &call.auth.caller;
        let Some(client) = &caller.client else { return };
        let now = Timestamp::now();
        let key = key(call);
        let Ok(run) = self.runs.0.get_or_insert_with(&key, || {
            let credential = caller.credential.clone();
            let stored_at = Timestamp::UNIX_EPOCH;
            let run = Run {
                credential,
                client: client.clone(),
                last_call: now,
                stored_at,
                asked: Vec::new(),
                inherited: Vec::new(),
            };
            Ok::<_, std::convert::Infallible>(Arc::new(Mutex::new(run)))
        });
        let mut run = run.lock();
        run.client = client.clone();
        run.last_call = now;
        if now.duration_since(run.stored_at) < STORE_INTERVAL {
            return;
        }
        run.stored_at = now;
        let project = client.project.as_ref().map(|project| project.folder.to_string_lossy().into_owned());
        let details = ConversationDetails { client: client.name.clone(), project, active_at: now };
        let store = self.core.store.clone();
        tokio::spawn(async move {
            if let Err(error) = store.describe_conversation(&key.0, &key.1, &details).await {
                tracing::warn!(error = &error as &dyn std::error::Error, "cannot store a conversation's client");
            }
        });
    }

    /// Answers the approval of a refusal from what a person has allowed for a run that had ended. Returns whether it did.
    pub(super) async fn answer_from_earlier_run(&self, call: &Call, refusal: &Problem) -> Result<bool> {
        let caller = &call.auth.caller;
        let (Some(link), Some(own)) = (refusal.approval(), self.runs.0.get(&key(call))) else { return Ok(false) };
        let others =
            self.runs.0.iter().filter(|((subject, _), run)| *subject == caller.subject && !Arc::ptr_eq(run, &own));
        for (key, run) in Vec::from_iter(others) {
            let earlier = run.lock().clone();
            if !earlier.precedes(&own.lock()) {
                continue;
            }
            let unused = self.approvals.allowed_since(caller, &earlier.asked, earlier.last_call).await?;
            // Whoever removes the run is its one successor.
            if unused.is_empty() || self.runs.0.remove(&key).is_none() {
                continue;
            }
            self.approvals.pass_on_grants(caller, &key.1, &call.conversation).await?;
            own.lock().inherited.extend(unused);
        }
        let inherited = {
            let mut own = own.lock();
            if !own.asked.contains(&link.id) && own.asked.len() < MAX_ASKED {
                own.asked.push(link.id.clone());
            }
            own.inherited.clone()
        };
        if inherited.is_empty() {
            return Ok(false);
        }
        self.approvals.answer_as_before(caller, &link.id, inherited).await
    }
}
