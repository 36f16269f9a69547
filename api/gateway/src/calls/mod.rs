//! The one way to a server: route, decide, record, call, redact, label, audit.
//!
//! Each call owns its data and runs in a task of its own. A front holds only its [`CallHandle`].

mod answer;
mod apps;
pub(crate) mod authorize;
mod call;
mod capabilities;
mod destinations;
mod dispatch;
pub mod excerpt;
mod form;
mod guarded;
mod handle;
mod kept;
mod label;
mod lease;
mod lists;
mod origin;
mod overtaken;
mod permit;
mod prompt;
mod questions;
pub(crate) mod record;
mod route;
mod runs;
mod sampling;
mod server_task;
mod subscription;
mod unrouted;
mod wait;

use std::sync::Arc;

pub use mcplane_decision::TOOL_CALL;
use mcplane_decision::{ConversationId, DecisionCache, Target};
use mcplane_mcp::json::Object;
use mcplane_mcp::transport::Pool;
use mcplane_upstream::catalog::Naming;

pub use self::answer::{Answer, Cut, Reader, has_as_text, text_of};
use self::authorize::Authorization;
pub use self::call::{Call, arguments_of, check_json};
pub use self::capabilities::{ClientCapabilities, SAMPLING_REQUEST};
use self::handle::RunningCalls;
pub use self::handle::{CallEvent, CallHandle, LogLevel, Peer, Question, ResumedAnswer, Step};
pub use self::origin::Origin;
use self::overtaken::HeldCalls;
pub use self::prompt::APPROVAL_KEY;
use self::prompt::Prompts;
use self::record::Record;
use self::runs::Runs;
pub use self::server_task::TASK_LIFE;
pub use self::subscription::Subscription;
use crate::access::Access;
use crate::approvals::Approvals;
use crate::core::Core;
use crate::desktop::Desktop;
use crate::identity::{Auth, Identity};
use crate::problem::{Code, Result};
use crate::quota::Quotas;
use crate::toolset::READ_MORE;
use crate::traces::Traces;
use crate::watchers::Watchers;

pub const MAX_WRITE_NAME_CHARS: usize = 128;

pub struct Calls {
    pub(crate) core: Arc<Core>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) access: Arc<Access>,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) traces: Option<Traces>,
    pub(crate) cache: DecisionCache,
    pub(crate) held: HeldCalls,
    pub(crate) runs: Runs,
    pub(crate) watchers: Arc<Watchers>,
    pub(crate) desktop: Option<Desktop>,
    pub(crate) prompts: Prompts,
    pub(crate) running: RunningCalls,
    pub(crate) guard_pool: Pool,
}

impl Calls {
    /// `params` is the request's JSON object. A tool's name and arguments in it are replaced by those of the call.
    pub fn start(self: &Arc<Self>, mut call: Call, params: String, peer: Peer) -> CallHandle<Answer> {
        call.auth.is_for_task = peer.has_tasks;
        let calls = self.clone();
        let ended = self.identity.clone().revoked(call.auth.clone());
        self.running.spawn(peer, ended, async move |channel| {
            let budget = calls.result_budget(&call);
            if let Some((toolset, chars)) = &budget
                && call.name == READ_MORE
                && toolset.has_read_more()
            {
                return Box::pin(calls.read_more(&call, &channel, toolset, *chars)).await;
            }
            let mut has_stepped_up = false;
            loop {
                let permit = calls.permit(&call, &channel).await?;
                let link = permit.route.link.clone();
                let origin = budget.is_some().then(|| Origin::of(&permit));
                channel.tell_origin(|| Origin::of(&permit)).await;
                match permit.send(Object::of(Some(&params)), &channel).await {
                    // It has not run. Once the person has allowed more, it is decided and sent once more.
                    Err(problem) if problem.login().is_some_and(|login| login.is_step_up) && !has_stepped_up => {
                        has_stepped_up = true;
                        Box::pin(calls.ask_for_login(&call, &channel, problem, Some(&link))).await?;
                    }
                    Err(problem) => return Err(problem),
                    Ok(mut answer) => {
                        if let Some(((toolset, chars), origin)) = budget.zip(origin)
                            && answer.reader != Reader::Page
                        {
                            answer.cut = Box::pin(calls.cut(&call, &toolset, chars, &answer, origin)).await;
                        }
                        return Ok(answer);
                    }
                }
            }
        })
    }

    /// Has the server announce updates to the resource that it knows by this URI.
    pub fn subscribe(self: &Arc<Self>, call: Call, uri: String, peer: Peer) -> CallHandle<Subscription> {
        let calls = self.clone();
        let ended = self.identity.clone().revoked(call.auth.clone());
        self.running.spawn(peer, ended, async move |channel| {
            Subscription::start(calls.clone(), calls.permit(&call, &channel).await?, uri).await
        })
    }

    /// Calls a tool by its full name, for a caller who takes nothing but the answer. The last two are JSON objects.
    pub async fn call_tool(
        self: &Arc<Self>,
        auth: &Auth,
        conversation: ConversationId,
        toolset: Option<&str>,
        name: &str,
        arguments: &str,
        meta: &str,
    ) -> Result<Answer> {
        let naming = Naming::Full;
        let found = self.access.toolset(&auth.caller, toolset).unwrap_or_default();
        let server = self.access.server_of(found.as_deref(), naming, name);
        let call = Call::new(auth, conversation, TOOL_CALL, &server, name, arguments);
        let mut params = Object::default();
        params.set("arguments", "{}");
        params.set("_meta", meta);
        self.start(Call { naming, toolset: toolset.map(Into::into), ..call }, params.to_json(), Peer::default())
            .finish()
            .await
    }

    /// Decides on a write that an application would make by itself, with no server involved.
    pub async fn review(&self, auth: &Auth, conversation: ConversationId, name: &str, arguments: &str) -> Result<()> {
        if !(1..=MAX_WRITE_NAME_CHARS).contains(&name.chars().count()) {
            return Err(Code::InvalidRequest.because(format!("tool must have 1 to {MAX_WRITE_NAME_CHARS} characters.")));
        }
        auth.caller.require_writer()?;
        let call = Call::new(auth, conversation, "review", "", name, arguments);
        let mut record = Record::open(self, &call).await?;
        let decided = self.authorize(Authorization::without_server(&call, Target::Application)).await;
        let allowed = decided.inspect_err(|problem| record.refused(problem))?;
        record.allowed(&allowed);
        record.finished("ok");
        Ok(())
    }
}
