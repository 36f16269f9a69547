//! A call's audit entry. It is written when this is dropped, so a cancelled call has one too. Until then the call
//! counts as under way.

use std::time::Instant;

use mcplane_crds::server::Trust;
use mcplane_mcp::json;
use mcplane_plan::desired::Desired;
use mcplane_store::{AuditEntry, Decision, Event};
use serde_json::value::RawValue;

use super::judge::Basis;
use super::route::Unjudged;
use super::{Call, Calls, TOOL_CALL};
use crate::audit;
use crate::audit::Slot;
use crate::problem::{Code, Problem, Result, excerpt};
use crate::quota::Share;
use crate::traces::Span;

const MAX_ARGUMENT_BYTES: usize = 16 << 10;
const CANCELLED: &str = "cancelled";

pub struct Record<'a> {
    slot: Option<Slot<'a>>,
    entry: AuditEntry,
    started: Instant,
    _at_caller: [Option<Share>; 2],
    _at_server: Option<Share>,
    pub span: Option<Box<Span>>,
}

impl<'a> Record<'a> {
    pub async fn open(calls: &'a Calls, call: &Call<'_>) -> Result<Self> {
        let mut entry = audit::entry(Event::Call, &call.auth.caller, "");
        (entry.conversation, entry.server) = (call.conversation.id().into(), excerpt(call.server));
        (entry.tool, entry.decision) = (excerpt(call.name), Decision::Deny);
        entry.details.method = (call.method != TOOL_CALL).then(|| call.method.into());
        let (quotas, credential) = (&calls.quotas, &call.auth.caller.credential);
        let shares = quotas
            .calls
            .take_one(credential)
            .and_then(|one| Ok([Some(one), quotas.data.take_bytes(credential, 0, call.arguments.len())?]));
        let (slot, started) = (Some(calls.core.audit.reserve().await?), Instant::now());
        let mut record = Self { slot, entry, started, _at_caller: [None, None], _at_server: None, span: None };
        record._at_caller = shares.inspect_err(|problem| record.refused(problem))?;
        Ok(record)
    }

    /// A caller who cannot see the server is not told that it is busy.
    pub fn count_at_server(&mut self, calls: &Calls, call: &Call) -> Result<()> {
        match calls.quotas.server_calls.take_one(call.server) {
            Ok(share) => self._at_server = Some(share),
            Err(problem) if calls.access.declared_link(&call.auth.caller, call.server).is_ok() => return Err(problem),
            Err(_) => {}
        }
        Ok(())
    }

    pub fn routed(&mut self, route: &Unjudged, desired: &Desired, call: &Call) {
        if let Some(tool) = &route.tool {
            self.entry.tool.clone_from(&tool.shown.name);
        }
        self.entry.details.external = Some(route.link.server().spec.trust == Trust::Untrusted);
        if desired.instance.as_ref().is_some_and(|instance| instance.spec.audit.record_arguments) {
            let arguments = match call.arguments.len() {
                ..=MAX_ARGUMENT_BYTES => route.link.redactor().json(json::compact(call.arguments)),
                bytes => format!("\"{bytes} bytes, too long to record\""),
            };
            self.entry.details.arguments = RawValue::from_string(arguments).ok();
        }
    }

    pub fn refused(&mut self, problem: &Problem) {
        let approval = problem.approval();
        self.entry.details.rule = problem.rule().map(Into::into);
        self.entry.details.approval = approval.map(|approval| approval.id.clone());
        self.entry.details.reason = match approval.filter(|_| problem.code == Code::PermissionRequest) {
            Some(approval) => {
                self.entry.decision = Decision::Ask;
                <&str>::from(approval.kind).into()
            }
            None => <&str>::from(problem.code).into(),
        };
    }

    pub fn allowed(&mut self, basis: &Basis) {
        let details = &mut self.entry.details;
        (self.entry.decision, details.reason) = (Decision::Allow, basis.reason.into());
        (details.approver, details.approval) = (basis.approver.clone(), basis.approval.clone());
        details.rule.clone_from(&basis.rule);
    }

    /// Stores that an approval of one call has been used, so that not even a crash leaves that call unrecorded.
    pub async fn announce_use(&self, calls: &Calls) -> Result<()> {
        let mut entry = AuditEntry { event: Event::Approval, ..self.entry.clone() };
        entry.details.reason = "used".into();
        calls.core.audit.reserve().await?.fill(entry.into());
        calls.core.audit.flush().await;
        Ok(())
    }

    pub fn finished(&mut self, outcome: &str) {
        self.entry.details.outcome = Some(outcome.into());
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let mut entry = Box::new(std::mem::take(&mut self.entry));
        entry.details.duration_ms = self.started.elapsed().as_millis().try_into().ok();
        if entry.decision == Decision::Allow {
            entry.details.outcome.get_or_insert_with(|| CANCELLED.into());
        } else if entry.details.reason.is_empty() {
            entry.details.reason = CANCELLED.into();
        }
        if let Some(span) = self.span.take() {
            span.end(entry.details.method.as_deref().unwrap_or(TOOL_CALL), &entry);
        }
        if let Some(slot) = self.slot.take() {
            slot.fill(entry);
        }
    }
}
