//! The one way to a server: route, decide, record, call, redact, label, audit.
//!
//! [`Calls::permit`] does the first three, and is the only source of the [`Permit`] that the rest needs.

mod answer;
mod conversation;
mod dispatch;
mod explain;
mod judge;
mod lease;
mod own;
mod peer;
mod precedents;
mod questions;
mod record;
mod route;
mod screen;
mod turns;

use std::sync::Arc;

use http::HeaderMap;
use mcplane_mcp::json::Object;
use mcplane_store::{Approval, ApprovalKind};
use mcplane_upstream::catalog::Naming;

pub use self::answer::{Answer, text_of};
pub use self::conversation::{CONVERSATION_HEADER, Conversation};
pub(crate) use self::conversation::{Carried, IDLE_LIMIT, end_if_idle, note_activity};
pub use self::explain::{Explanation, Inquiry, Proposal, Replay};
use self::judge::{Basis, Case, Ruling};
pub use self::lease::Lease;
pub(crate) use self::own::Said;
pub use self::peer::{Abilities, LogLevel, Peer, Question, Step};
pub(crate) use self::precedents::Precedents;
use self::record::Record;
use self::route::Route;
pub(crate) use self::turns::Turns;
use crate::access::Access;
use crate::caller::Caller;
use crate::core::Core;
use crate::identity::{Auth, Identity};
use crate::problem::{ApprovalLink, Code, Extra, Problem, Result};
use crate::quota::Quotas;
use crate::rulebook::Rulebooks;
use crate::traces::Traces;

pub const TOOL_CALL: &str = "tools/call";

/// A request that would carry a caller's data to a server.
pub struct Call<'a> {
    pub auth: &'a Auth,
    pub conversation: &'a Conversation,
    pub method: &'a str,
    pub server: &'a str,
    /// The tool as the caller names it, or the server's own name for a prompt. Otherwise empty.
    pub name: &'a str,
    pub naming: Naming,
    /// What a person is shown, and what an approval of one call is bound to. JSON text.
    pub arguments: &'a str,
    /// The request's headers, where the protocol has them repeat some arguments.
    pub mirror: Option<&'a HeaderMap>,
    /// The toolset that the request names. A token that is confined to one is held to it in any case.
    pub toolset: Option<&'a str>,
}

/// Leave to make one call. Its taint is on disk, and its audit entry is written however it ends.
pub struct Permit<'a> {
    calls: &'a Calls,
    call: &'a Call<'a>,
    route: Route,
    basis: Arc<Basis>,
    record: Record<'a>,
}

pub struct Calls {
    pub(crate) core: Arc<Core>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) access: Arc<Access>,
    pub(crate) rulebooks: Arc<Rulebooks>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) traces: Option<Traces>,
    pub(crate) precedents: Precedents,
    pub(crate) turns: Turns,
}

impl Calls {
    /// The conversation that a request belongs to.
    pub fn conversation(&self, caller: &Caller, headers: &HeaderMap, meta: &Object) -> Result<Conversation> {
        Conversation::of(caller, headers, meta, &self.core.desired())
    }

    pub async fn permit<'a>(&'a self, call: &'a Call<'a>) -> Result<Permit<'a>> {
        let mut record = Record::open(self, call).await?;
        let decided = async {
            record.count_at_server(self, call)?;
            let routed = self.route(call).await;
            let (route, snapshot) =
                routed.map_err(|problem| self.access.with_login_link(problem, call.auth, call.server))?;
            record.routed(&route, &snapshot.plan.desired, call);
            let case = Case::of(call, &route, &snapshot.plan.desired);
            let basis = match snapshot.plan.desired.policies.is_empty() {
                true => self.decide(&case).await,
                false => self.decide_by_policy(case, route.tool.as_deref()).await,
            };
            basis.map(|basis| (basis, route))
        };
        let (basis, route) = decided.await.inspect_err(|problem| record.refused(problem))?;
        record.allowed(&basis);
        if basis.approval.is_some() {
            Box::pin(record.announce_use(self)).await?;
        }
        let route = route.open().await.inspect_err(|problem| record.finished(problem.code.into()))?;
        Ok(Permit { calls: self, call, route, basis, record })
    }

    /// Calls a tool by its full name, for a caller who hears nothing but the answer. The last two are JSON objects.
    pub async fn call_tool(
        &self,
        auth: &Auth,
        conversation: &Conversation,
        toolset: Option<&str>,
        name: &str,
        arguments: &str,
        meta: &str,
    ) -> Result<Answer> {
        let (naming, found) = (Naming::Full, self.access.toolset(&auth.caller, toolset).ok().flatten());
        let server =
            found.as_ref().map_or(naming.server_of(name).unwrap_or_default(), |set| set.server_of(naming, name));
        let call =
            Call { auth, conversation, method: TOOL_CALL, server, name, naming, arguments, mirror: None, toolset };
        let mut params = Object::default();
        params.set("arguments", arguments);
        params.set("_meta", meta);
        self.permit(&call).await?.send(params, &Peer::silent(conversation.owner(&auth.caller, None))).await
    }

    /// Judges a write that a host application would make itself, with no server involved.
    pub async fn review(&self, call: &Call<'_>) -> Result<()> {
        call.auth.caller.require_writer()?;
        let mut record = Record::open(self, call).await?;
        let case = Case { write: Some(call.name), ..Case::own(call) };
        let basis = self.decide_by_policy(case, None).await.inspect_err(|problem| record.refused(problem))?;
        record.allowed(&basis);
        record.finished("ok");
        Ok(())
    }

    async fn decide(&self, case: &Case<'_>) -> Result<Arc<Basis>> {
        match (case.findings.pass() && self.core.replicas.is_current())
            .then(|| self.precedents.recall(&self.core.store, case))
            .flatten()
        {
            Some(basis) => Ok(basis),
            None => Box::pin(self.decide_afresh(case)).await,
        }
    }

    async fn decide_afresh(&self, case: &Case<'_>) -> Result<Arc<Basis>> {
        let (ruling, epoch, now) = self.turns.judge(&self.core.store, case).await?;
        match ruling {
            Ruling::Allow(basis) => Ok(self.precedents.remember(case, basis, epoch, now)),
            Ruling::Forbidden(denial) => Err(denial),
            Ruling::Ask(approval) => Err(self.refusal(Code::PermissionRequest, &approval, case.call)),
            Ruling::Denied(approval) => Err(self.refusal(Code::PermissionDenied, &approval, case.call)),
        }
    }

    /// Worded for a model. It gets a link to show and never a command, which it might run itself.
    fn refusal(&self, code: Code, approval: &Approval, call: &Call) -> Problem {
        let url = self.core.site.approval_url(call.auth.host.as_ref(), &approval.id);
        let what = match approval.kind {
            ApprovalKind::ExternalTools => format!("using the MCP server \"{}\" in this conversation", approval.server),
            ApprovalKind::WriteReview if let Some(rule) = &approval.rule => {
                format!("this call, because of the rule {rule}")
            }
            ApprovalKind::WriteReview => "this write, because the conversation has read untrusted content".to_owned(),
            ApprovalKind::Install => format!("what the server \"{}\" would run or dial (as an admin)", approval.server),
        };
        let detail = match code {
            Code::PermissionDenied => format!("The user was asked to approve {what}, and refused. Do not try again."),
            _ => format!(
                "Nothing was sent: the user has to approve {what}. Show them this link: {url} \
                 When they have approved, make the same call again."
            ),
        };
        code.because(detail).with(Extra::Approval(ApprovalLink { id: approval.id.clone(), kind: approval.kind, url }))
    }
}

/// A call's arguments as an object. Models often send one inside a string.
pub fn arguments_of(given: Option<&str>) -> Result<std::borrow::Cow<'_, str>> {
    let refusal = || Code::InvalidRequest.because("The arguments must be a JSON object.");
    match given {
        None | Some("null") => Ok("{}".into()),
        Some(object) if object.starts_with('{') => Ok(object.into()),
        Some(other) => {
            let text = mcplane_mcp::json::text(other).ok_or_else(refusal)?;
            let inner: &serde_json::value::RawValue = serde_json::from_str(&text).map_err(|_| refusal())?;
            check_json(inner.get())?;
            inner.get().starts_with('{').then(|| inner.get().to_owned().into()).ok_or_else(refusal)
        }
    }
}

/// Refuses JSON of which a policy, a reviewer and a server could each read another value.
pub fn check_json(text: &str) -> Result<()> {
    mcplane_mcp::json::check(text)
        .map_err(|flaw| Code::InvalidRequest.because(format!("The request is refused because {flaw}.")))
}
