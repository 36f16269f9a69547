//! What waits for a client's next message: calls that can be cancelled, questions and parked calls.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::channel::oneshot;
use futures::stream::AbortHandle;
use mcplane_crds::digest;
use mcplane_gateway::pipeline::{CONVERSATION_HEADER, Question};
use mcplane_gateway::signer::random_id;
use mcplane_mcp::rpc::{Reply, code};
use mcplane_mcp::{json, rpc};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Front;
use super::consent::STATE_PREFIX;
use super::forward::Steps;
use super::request::{Origin, Request, invalid_params};

/// How long a call waits for a modern client to come back.
const PARKED_FOR: Duration = Duration::from_secs(600);
const MAX_PARKED_PER_CREDENTIAL: usize = 256;

type Table<K, V> = Arc<Mutex<BTreeMap<K, V>>>;

#[derive(Default)]
pub struct Waiting {
    running: Table<(u64, u64), AbortHandle>,
    /// By credential and request id.
    questions: Table<(String, String), oneshot::Sender<Reply>>,
    /// By credential and request state.
    parked: Table<(String, String), Parked>,
    /// The approvals that a client is asking its user about.
    prompts: Table<String, watch::Sender<()>>,
    keys: RandomState,
    serial: AtomicU64,
}

struct Parked {
    /// A digest of the request, which the retry has to repeat.
    request: String,
    steps: Steps,
    answers: HashMap<String, oneshot::Sender<Reply>>,
    _expiry: AbortOnDropHandle<()>,
}

/// Takes an entry out of its table when it is dropped.
pub struct Entry<K: Ord, V>(Table<K, V>, K);

impl<K: Ord + Clone, V> Entry<K, V> {
    fn new(table: &Table<K, V>, key: K, value: V) -> Self {
        table.lock().insert(key.clone(), value);
        Self(table.clone(), key)
    }
}

impl<K: Ord, V> Drop for Entry<K, V> {
    fn drop(&mut self) {
        let _outside_the_lock = self.0.lock().remove(&self.1);
    }
}

pub type Running = Entry<(u64, u64), AbortHandle>;
pub type Asked = Entry<(String, String), oneshot::Sender<Reply>>;

impl Asked {
    /// The question's id, unless it has been answered.
    pub fn open_id(&self) -> Option<String> {
        self.0.lock().contains_key(&self.1).then(|| self.1.1.clone())
    }
}

fn fingerprint(request: &Request) -> String {
    let (origin, params) = (&request.origin, request.params());
    let parts = ["name", "uri", "arguments"].map(|key| params.get(key).map(json::canonical));
    let conversation = origin.headers.get(CONVERSATION_HEADER).map(|id| id.as_bytes());
    digest(&(&request.method, &origin.endpoint.server, conversation, parts))
}

/// The other replica on which the call is parked that this request goes on with.
pub fn holder_elsewhere(front: &Front, request: &Request) -> Option<String> {
    let params = (front.gateway.replicas.is_shared() && request.is_modern()).then(|| request.params())?;
    let state = params.text("requestState")?;
    let (holder, _) = state.split_once('.')?;
    (holder.len() == front.replica.len() && holder != front.replica).then(|| holder.into())
}

impl Waiting {
    pub fn run(&self, request: &Request, abort: AbortHandle) -> Running {
        let (credential, session) = (&*request.origin.auth.caller.credential, request.origin.session);
        let name = self.keys.hash_one((credential, session.map(|session| session.number), &*request.id));
        Entry::new(&self.running, (name, self.serial.fetch_add(1, Relaxed)), abort)
    }

    /// Returns whether such a call runs here. Where two have the id, there is no telling which is meant.
    pub fn cancel(&self, credential: &str, session: Option<u128>, id: &str) -> bool {
        let (name, running) = (self.keys.hash_one((credential, session, id)), self.running.lock());
        let named: Vec<_> = running.range((name, 0)..=(name, u64::MAX)).collect();
        if let [(_, abort)] = named[..] {
            abort.abort();
        }
        !named.is_empty()
    }

    /// Returns the id, as JSON, under which a legacy client is to be asked.
    pub fn ask(&self, origin: &Origin, answer: oneshot::Sender<Reply>) -> (String, Asked) {
        let id = json::quote(&random_id());
        (id.clone(), Entry::new(&self.questions, (origin.auth.caller.credential.to_string(), id), answer))
    }

    /// Gives the reply back if no such question is open here.
    pub fn answer(&self, credential: &str, id: &str, reply: Reply) -> Option<Reply> {
        match self.questions.lock().remove(&(credential.to_owned(), id.to_owned())) {
            Some(answer) => answer.send(reply).ok().and(None),
            None => Some(reply),
        }
    }

    /// Leave to prompt for an approval or, if another call has it, a channel that closes when that one is done.
    pub fn prompt(&self, approval: &str) -> Result<Entry<String, watch::Sender<()>>, watch::Receiver<()>> {
        let mut prompts = self.prompts.lock();
        if let Some(other) = prompts.get(approval) {
            return Err(other.subscribe());
        }
        prompts.insert(approval.into(), watch::Sender::default());
        Ok(Entry(self.prompts.clone(), approval.into()))
    }

    /// Keeps a call until a modern client comes back with answers. Returns the request state, which works once.
    pub fn park(
        &self,
        replica: &str,
        request: &Request,
        steps: Steps,
        questions: Vec<Question>,
    ) -> Result<String, String> {
        let credential = &request.origin.auth.caller.credential;
        let state = format!("{replica}.{}", random_id());
        let (key, table) = ((credential.to_string(), state.clone()), self.parked.clone());
        let held = table
            .lock()
            .range((credential.to_string(), String::new())..)
            .take_while(|((holder, _), _)| **holder == **credential)
            .count();
        if held >= MAX_PARKED_PER_CREDENTIAL {
            return Err(rpc::error(
                code::REFUSED,
                format!("{held} calls are already waiting for this client's answers."),
            ));
        }
        let expired = key.clone();
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(PARKED_FOR).await;
            drop(Entry(table, expired));
        });
        let answers = questions.into_iter().map(|question| (question.key, question.answer)).collect();
        self.parked.lock().insert(
            key,
            Parked { request: fingerprint(request), steps, answers, _expiry: AbortOnDropHandle::new(expiry) },
        );
        Ok(state)
    }

    /// The parked call that this request goes on with, given its answers. Nothing if it starts afresh.
    pub fn resume(&self, request: &Request) -> Result<Option<Steps>, String> {
        let params = request.params();
        let Some(state) = params.get("requestState").filter(|state| *state != "null") else { return Ok(None) };
        let responses = params.object("inputResponses");
        if params.get("inputResponses").is_some_and(|all| !all.starts_with('{'))
            || responses.members().any(|(_, one)| !one.starts_with('{'))
        {
            return Err(invalid_params("inputResponses must be an object of objects."));
        }
        let key =
            (request.origin.auth.caller.credential.to_string(), json::text(state).unwrap_or_default().into_owned());
        let fingerprint = fingerprint(request);
        let found = self.parked.lock().extract_if(&key..=&key, |_, parked| parked.request == fingerprint).next();
        let Some((_, Parked { steps, answers, .. })) = found else {
            let refusal =
                invalid_params("The requestState is not valid for this request, or has been used or expired.");
            return if key.1.starts_with(STATE_PREFIX) { Ok(None) } else { Err(refusal) };
        };
        for (key, answer) in answers {
            responses.get(&key).map(|response| answer.send(Ok(response.to_owned())));
        }
        Ok(Some(steps))
    }
}
