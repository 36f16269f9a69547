//! Consent and taint review. One transaction reads a call's grounds and records its taint.

#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use mcplane_crds::server::Trust;
use mcplane_crds::{McpServer, digest};
use mcplane_mcp::json;
use mcplane_plan::desired::Desired;
use mcplane_store::{Approval, ApprovalKind, ApprovalState, Scope, Taint, Transaction};
use mcplane_upstream::connection::Link;

use super::route::Unjudged;
use super::{Call, Carried, TOOL_CALL, note_activity};
use crate::caller::Caller;
use crate::policy::{Finding, Findings, Rule};
use crate::problem::{Code, Problem, Result};
use crate::signer::random_id;
use crate::spec::invocation;

pub const PENDING_FOR: SignedDuration = SignedDuration::from_mins(15);
const MAX_PENDING_OF_CREDENTIAL: i64 = 100;
/// Larger, so that an agent in a loop does not keep its user's other agents from asking.
const MAX_PENDING_OF_SUBJECT: i64 = 1000;

/// Everything that a decision depends on, apart from the store.
pub struct Case<'a> {
    pub call: &'a Call<'a>,
    /// Absent for a host application's own write.
    pub link: Option<&'a Link>,
    pub identity: &'a str,
    /// The server's own name for the tool or prompt.
    pub name: &'a str,
    /// If the call is a write, the digest of the tool's definition.
    pub write: Option<&'a str>,
    pub taints: bool,
    pub standing: Standing,
    /// What the rules say. They win over every grant.
    pub findings: Findings,
}

/// What the policies grant in advance.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub consents: bool,
    pub exempts_write: bool,
    /// Whether the credential's taint counts in each of its conversations.
    pub carries_taint: bool,
}

impl Standing {
    pub fn of(desired: &Desired, server: &McpServer, caller: &Caller, tool: &str) -> Self {
        let namespace = server.metadata.namespace.as_deref().unwrap_or_default();
        let policies = desired.policies.iter().filter(|(key, _)| key.reaches(&desired.home, namespace));
        let grants = policies.flat_map(|(_, policy)| &policy.spec.standing_grants);
        let covering = grants.filter(|grant| grant.covers(server.name(), &caller.subject, &caller.groups));
        covering.fold(Self::default(), |standing, grant| Self {
            consents: true,
            exempts_write: standing.exempts_write || grant.writes.iter().any(|write| write == tool),
            carries_taint: standing.carries_taint || !grant.trust_conversation_ids,
        })
    }
}

/// Why a call is allowed.
#[derive(Debug, Default)]
pub struct Basis {
    pub reason: &'static str,
    pub approver: Option<String>,
    /// The approval of this one call, if it used one.
    pub approval: Option<String>,
    /// The rule that had it reviewed.
    pub rule: Option<String>,
    /// Whether consent was for this call alone.
    pub consent_is_spent: bool,
    /// Whether the same call will be allowed again until something is revoked.
    pub lasts: bool,
}

pub enum Ruling {
    Allow(Basis),
    Ask(Approval),
    Denied(Approval),
    /// By a rule or a limit. An error would undo the transaction, which other calls share.
    Forbidden(Problem),
}

pub async fn judge(store: &mut Transaction<'_>, case: &Case<'_>, now: Timestamp) -> Result<Ruling> {
    let (caller, conversation) = (&case.call.auth.caller, case.call.conversation.id());
    let (subject, carried) = (&*caller.subject, Carried::by(&caller.credential));
    note_activity(store, subject, conversation, now).await?;
    let grants = store.grants_for(subject, conversation, case.identity).await?;
    let consents: Vec<_> = grants.iter().filter(|grant| grant.definition.is_empty()).collect();
    let is_standing = consents.iter().any(|grant| grant.conversation.is_empty());
    let reason = match is_standing || case.standing.consents {
        _ if case.link.is_none() => "no_review_needed",
        true => "standing_grant",
        false => "consent",
    };
    let approver = consents.first().map(|grant| grant.granted_by.clone());
    let mut basis = Basis { reason, approver, lasts: case.findings.pass(), ..Basis::default() };
    let mut spent = Vec::new();
    // Where a new id costs no new consent, a model could shed its taint by picking one.
    let ids_are_free = is_standing || case.standing.carries_taint;

    let is_granted = |definition| grants.iter().any(|grant| grant.definition == definition);
    let is_guarded = case.write.is_some_and(|definition| !case.standing.exempts_write && !is_granted(definition));
    let mut taint = None;
    if is_guarded || !case.findings.pass() {
        basis.lasts = false;
        taint = store.taint(subject, conversation).await?;
        if taint.is_none() {
            taint = store.taint(subject, if ids_are_free { &carried.any } else { &carried.unasked }).await?;
        }
    }
    let rule = match if taint.is_some() { &case.findings.tainted } else { &case.findings.clean } {
        Finding::Deny(rule, failure) => return Ok(Ruling::Forbidden(rule.denial(failure.as_ref()))),
        Finding::Review(rule) => Some(&**rule),
        Finding::Pass => None,
    };

    if consents.is_empty() && !case.standing.consents {
        match consult(store, case.question(ApprovalKind::ExternalTools, None, None, now)).await? {
            Ok(approval) => spent.push(approval),
            Err(refusal) => return Ok(refusal),
        }
        basis.consent_is_spent = true;
    }

    // One review of the exact call serves for the rule and for the taint.
    if rule.is_some() || (is_guarded && taint.is_some()) {
        match consult(store, case.question(ApprovalKind::WriteReview, taint, rule, now)).await? {
            Ok(approval) => spent.push(approval),
            Err(refusal) => return Ok(refusal),
        }
        (basis.reason, basis.rule) = ("reviewed", rule.map(|rule| rule.name.clone()));
    }

    if case.taints {
        let taint =
            Taint { server: case.call.server.into(), tool: case.tool().unwrap_or(case.call.method).into(), time: now };
        let is_unasked = ids_are_free && consents.iter().all(|grant| grant.conversation.is_empty());
        let names = [conversation, &carried.any, &carried.unasked];
        match store.add_taint(subject, if is_unasked { &names } else { &names[..2] }, &taint).await {
            Err(full @ mcplane_store::Error::TooManyConversations) => return Ok(Ruling::Forbidden(full.into())),
            added => added?,
        }
    }
    // Only now, so that consent to one call is still there if its review or a limit holds it up.
    for approval in spent {
        (basis.approver, basis.approval, basis.lasts) = (approval.decided_by.clone(), Some(approval.id.clone()), false);
        store.put_approval(&approval.spent()).await?;
    }
    Ok(Ruling::Allow(basis))
}

/// The approval that allows this one call. Failing that, the question is put, unless it already has been.
pub async fn consult(store: &mut Transaction<'_>, asked: Approval) -> Result<Result<Approval, Ruling>> {
    let live = store.live_approvals(&asked.question, asked.created_at).await?;
    let in_state = |state| live.iter().filter(move |approval| approval.state == state);
    let allows_call = |approval: &&Approval| approval.scope == Some(Scope::Call) && approval.call == asked.call;
    if let Some(allowed) = in_state(ApprovalState::Allowed).find(allows_call) {
        return Ok(Ok(allowed.clone()));
    }
    if let Some(denied) = in_state(ApprovalState::Denied).next() {
        return Ok(Err(Ruling::Denied(denied.clone())));
    }
    if let Some(pending) = in_state(ApprovalState::Pending).next() {
        return Ok(Err(Ruling::Ask(pending.clone())));
    }
    let (of_subject, of_credential) = store.count_pending(&asked.subject, &asked.credential, asked.created_at).await?;
    for (count, limit, whose) in [
        (of_credential, MAX_PENDING_OF_CREDENTIAL, "this credential"),
        (of_subject, MAX_PENDING_OF_SUBJECT, "the user's credentials"),
    ] {
        if count >= limit {
            let detail = format!("Nothing was sent: {limit} approvals for {whose} are already waiting for a person.");
            return Ok(Err(Ruling::Forbidden(Code::TooManyRequests.because(detail))));
        }
    }
    store.put_approval(&asked).await?;
    Ok(Err(Ruling::Ask(asked)))
}

impl<'a> Case<'a> {
    pub fn of(call: &'a Call<'a>, route: &'a Unjudged, desired: &Desired) -> Self {
        let (server, name) = (route.link.server(), route.tool.as_ref().map_or(call.name, |tool| &tool.shown.name));
        Self {
            call,
            link: Some(&route.link),
            identity: &route.link.identity,
            name,
            write: route.tool.as_ref().filter(|tool| !tool.read_only).map(|tool| &*tool.shown.digest),
            taints: server.spec.trust == Trust::Untrusted,
            standing: Standing::of(desired, server, &call.auth.caller, name),
            findings: Findings::default(),
        }
    }

    /// A call that goes to no server, and so needs no consent.
    pub fn own(call: &'a Call<'a>) -> Self {
        // With no conversation named, it could be about any of the credential's.
        let carries_taint = call.conversation.credential().is_some();
        let (standing, findings) =
            (Standing { consents: true, carries_taint, ..Standing::default() }, Findings::default());
        Self { call, link: None, identity: "host", name: call.name, write: None, taints: false, standing, findings }
    }

    /// The tool that is called. A prompt or a resource is none.
    pub(super) fn tool(&self) -> Option<&'a str> {
        (self.call.method == TOOL_CALL || self.link.is_none()).then_some(self.name)
    }

    fn question(&self, kind: ApprovalKind, tainted_by: Option<Taint>, rule: Option<&Rule>, now: Timestamp) -> Approval {
        let Call { auth, conversation, method, server, arguments, .. } = *self.call;
        let call = digest(&(method, self.name, self.write, json::canonical(arguments)));
        let is_review = kind == ApprovalKind::WriteReview;
        let offer = self.link.and_then(Link::catalog).filter(|_| !is_review);
        let exempt = offer.iter().flat_map(|offer| &offer.tools).filter(|tool| tool.read_only);
        Approval {
            id: random_id(),
            kind,
            subject: auth.caller.subject.to_string(),
            credential: auth.caller.credential.to_string(),
            conversation: conversation.id().into(),
            question: digest(&(
                &auth.caller.subject,
                conversation.id(),
                self.identity,
                is_review.then_some((&call, rule.map(|rule| &rule.name))),
            )),
            call,
            server: server.into(),
            identity: self.identity.into(),
            destination: self.link.map(|link| destination(link.server())).unwrap_or_default(),
            tool: self.tool().unwrap_or(method).into(),
            definition: self.write.unwrap_or_default().into(),
            arguments: arguments.into(),
            exempt_tools: exempt.map(|tool| tool.shown.name.clone()).collect(),
            tainted_by,
            rule: rule.map(Rule::caption),
            state: ApprovalState::Pending,
            scope: None,
            decided_by: None,
            created_at: now,
            expires_at: now + PENDING_FOR,
        }
    }
}

/// A URL loses its query, which people do put keys in.
fn destination(server: &McpServer) -> String {
    let whole = invocation(&server.spec);
    whole.split_once('?').filter(|_| server.spec.remote.is_some()).map_or(&*whole, |(url, _)| url).into()
}
