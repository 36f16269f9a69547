//! Sessions of the legacy era. The id is signed and holds what the handshake settled, so any replica can read it, and
//! it outlasts a restart. It has no bearing on consent or taint.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::HeaderValue;
use mcplane_gateway::calls::{ClientCapabilities, LogLevel};
use mcplane_gateway::signer::Signer;
use mcplane_gateway::{Caller, Code, Result};
use mcplane_mcp::Version;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// How many sessions keep a log level, a stream or subscriptions, and how many are known to have ended.
const CAPACITY: usize = 20_000;
const SWEEP_GAP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Session {
    pub number: u128,
    pub version: Version,
    pub capabilities: ClientCapabilities,
    pub log_level: Option<LogLevel>,
}

/// Gateways of different releases exchange these, so the variants keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub enum SessionEvent {
    LogLevel(LogLevel),
    /// A subscribed resource has new content.
    Updated(String),
    Unsubscribed(String),
    /// Its stream is open.
    Listening,
    Ended,
}

/// The URIs that have new content.
pub type Updates = broadcast::Sender<Arc<str>>;

/// What this process holds for a session that has asked for more than calls.
#[derive(Default)]
pub struct SessionState {
    pub log_level: Mutex<Option<LogLevel>>,
    /// By the URI that the client knows.
    pub subscriptions: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
    /// The stream owns its queue, so an abandoned session holds little memory.
    updates: Mutex<Weak<Updates>>,
    /// Signalled now and then while a stream is open, on any replica.
    pub listening: tokio::sync::Notify,
    /// Ends the stream that is open.
    stream: Mutex<CancellationToken>,
    ended: CancellationToken,
}

impl SessionState {
    /// Each message goes out on one stream, so a new stream ends the one before.
    pub fn take_over_stream(&self, updates: &Arc<Updates>) -> CancellationToken {
        *self.updates.lock() = Arc::downgrade(updates);
        let new = self.ended.child_token();
        std::mem::replace(&mut *self.stream.lock(), new.clone()).cancel();
        new
    }

    /// Whether a new state would serve as well.
    fn is_blank(&self) -> bool {
        self.log_level.lock().is_none()
            && self.updates.lock().strong_count() == 0
            && self.subscriptions.lock().values().all(AbortOnDropHandle::is_finished)
    }
}

pub struct Sessions {
    signer: Signer,
    states: Cache<u128, Arc<SessionState>>,
    ended: Cache<u128, ()>,
    swept: Mutex<Instant>,
}

impl Sessions {
    pub fn new(signer: Signer) -> Self {
        Self { signer, states: Cache::new(CAPACITY), ended: Cache::new(CAPACITY), swept: Instant::now().into() }
    }

    pub fn begin(&self, caller: &Caller, version: Version, capabilities: ClientCapabilities) -> String {
        let payload = [&rand::random::<[u8; 16]>()[..], &[version as u8, capabilities.0]].concat();
        self.signer.sign(&caller.subject, &payload)
    }

    pub fn open(&self, caller: &Caller, id: &HeaderValue) -> Result<Session> {
        let read = || {
            let payload = self.signer.open(&caller.subject, id.as_bytes())?;
            let (number, &[version, capabilities]) = payload.split_first_chunk()? else { return None };
            let number = u128::from_be_bytes(*number);
            let version = Version::ALL.into_iter().find(|known| *known as u8 == version)?;
            let log_level = self.states.get(&number).and_then(|state| *state.log_level.lock());
            let session = Session { number, version, capabilities: ClientCapabilities(capabilities), log_level };
            self.ended.get(&number).is_none().then_some(session)
        };
        read().ok_or_else(|| Code::NotFound.because("There is no such session. Initialize again."))
    }

    pub fn apply(&self, number: u128, event: SessionEvent) {
        match (event, self.states.get(&number)) {
            (SessionEvent::LogLevel(level), _) => *self.state(number).log_level.lock() = Some(level),
            (SessionEvent::Ended, _) => {
                self.ended.insert(number, ());
                if let Some((_, state)) = self.states.remove(&number) {
                    state.ended.cancel();
                    state.subscriptions.lock().clear();
                }
            }
            (SessionEvent::Updated(uri), Some(state)) => {
                if let Some(updates) = state.updates.lock().upgrade() {
                    let _ = updates.send(uri.into());
                }
            }
            (SessionEvent::Unsubscribed(uri), Some(state)) => {
                state.subscriptions.lock().remove(&uri);
            }
            (SessionEvent::Listening, Some(state)) => state.listening.notify_waiters(),
            (_, None) => {}
        }
    }

    pub fn state(&self, number: u128) -> Arc<SessionState> {
        self.sweep();
        let Ok(state) = self.states.get_or_insert_with(&number, || Ok::<_, Infallible>(Arc::default()));
        // The session can have ended since the request began.
        if self.ended.contains_key(&number) {
            state.ended.cancel();
        }
        state
    }

    /// Most clients never end their session, and their blank states would evict those that are in use.
    fn sweep(&self) {
        if let Some(mut swept) = self.swept.try_lock().filter(|swept| swept.elapsed() > SWEEP_GAP) {
            *swept = Instant::now();
            self.states.retain(|_, state| Arc::strong_count(state) > 1 || !state.is_blank());
        }
    }
}
