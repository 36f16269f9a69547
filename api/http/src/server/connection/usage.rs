//! What one client connection counts against its caller: the connection itself, a body being read, and a response
//! that is not yet read.

use std::sync::Arc;

use http::Extensions;
use mcplane_decision::CredentialId;
use mcplane_gateway::calls::Answer;
use mcplane_gateway::problem::Result;
use mcplane_gateway::quota::{QuotaGuard, Quotas};
use parking_lot::Mutex;

/// Memory that stays counted until this is dropped.
pub type Reservation = Box<dyn Send + Sync>;

/// A small reply counts for nothing, and has none.
pub fn reservation_of(answer: &Answer) -> Option<Reservation> {
    let budget = answer.budget.as_ref().filter(|budget| budget.is_counted())?;
    Some(Box::new(budget.clone()))
}

/// Every request has its connection's among its extensions.
#[derive(Clone, Default)]
pub struct Usage(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Behind a proxy, a connection serves many callers. It counts against the latest.
    caller: Option<Counted>,
    unsent: Vec<Reservation>,
    is_closed: bool,
}

struct Counted {
    credential: CredentialId,
    quotas: Arc<Quotas>,
    _connection: QuotaGuard,
}

impl Usage {
    pub fn of(extensions: &Extensions) -> &Self {
        extensions.get().expect("the server adds it to every request")
    }

    /// Counts the connection against the caller, and with it a stream, a wait or an unread response.
    pub fn count_connection(&self, quotas: &Arc<Quotas>, credential: &CredentialId) -> Result<()> {
        let caller = &mut self.0.lock().caller;
        if caller.as_ref().is_none_or(|last| last.credential != *credential) {
            let _connection = quotas.connections.take(credential, 1)?;
            *caller = Some(Counted { credential: credential.clone(), quotas: quotas.clone(), _connection });
        }
        Ok(())
    }

    /// Counts the growth of a request's body against its caller.
    pub fn count_body(&self, from: usize, to: usize) -> Result<Option<QuotaGuard>> {
        let Some(caller) = &self.0.lock().caller else { return Ok(None) };
        caller.quotas.requests.take_bytes(&caller.credential, from, to)
    }

    /// Keeps a reply counted until the client has read what has been written so far.
    pub fn hold_until_sent(&self, reservation: Option<Reservation>) {
        self.0.lock().unsent.extend(reservation);
    }

    /// Counts a response that mcplane has made by itself, such as a list. One with a server's reply is counted already.
    pub(super) fn count_response(&self, bytes: usize) -> Result<()> {
        let state = &mut *self.0.lock();
        if let Some(caller) = &state.caller
            && state.unsent.is_empty()
            && let Some(guard) = caller.quotas.responses.take_bytes(&caller.credential, 0, bytes)?
        {
            state.unsent.push(Box::new(guard));
        }
        Ok(())
    }

    pub(super) fn note_all_sent(&self) {
        self.0.lock().unsent.clear();
    }

    pub(super) fn is_open_and_anonymous(&self) -> bool {
        let state = self.0.lock();
        !state.is_closed && state.caller.is_none()
    }
}

/// Ends the counting when the connection's task ends, however it ends and whoever still has the [`Usage`].
pub(super) struct CloseOnDrop(pub Usage);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        *self.0.0.lock() = State { is_closed: true, ..State::default() };
    }
}
