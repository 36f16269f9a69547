//! Calls to the setup server. It is ours, so it needs no consent, but it passes on what strangers have written.

use jiff::Timestamp;
use mcplane_mcp::rpc::Reply;
use mcplane_mcp::{Redactor, json};
use mcplane_store::{Approval, ApprovalKind, ApprovalState, Taint};
use serde_json::{Value, json};

use super::judge::{Basis, Case, PENDING_FOR, Ruling, consult};
use super::record::Record;
use super::{Answer, Call, Calls, Carried, note_activity};
use crate::admin::InstallPlan;
use crate::problem::{Code, Result};
use crate::signer::random_id;

/// What a tool of ours answers.
pub struct Said {
    /// Our own words on what to do next. Nothing from a registry or a server may be in them.
    pub advice: String,
    /// Labelled as untrusted.
    pub data: Value,
    pub is_error: bool,
}

impl Calls {
    /// Taints the conversation, does the work, labels its data and records the call.
    pub(crate) async fn own_call(&self, call: &Call<'_>, work: impl Future<Output = Result<Said>>) -> Result<Reply> {
        let mut record = Record::open(self, call).await?;
        let outcome = async {
            call.auth.caller.require_writer()?;
            call.auth.caller.require_unconfined()?;
            if let Some(reason) = self.core.connections.planner.host.switch(&self.core.desired()) {
                return Err(Code::Disabled.because(reason));
            }
            self.decide_by_policy(Case::own(call), None).await?;
            self.taint(call).await?;
            match work.await {
                // These can quote an entry.
                Err(problem) if problem.approval().is_none() => Ok(Said {
                    advice: "That did not work. The reason follows.".into(),
                    data: json!({"code": problem.code, "detail": problem.detail}),
                    is_error: true,
                }),
                outcome => outcome,
            }
        };
        let Said { advice, data, is_error } = outcome.await.inspect_err(|problem| record.refused(problem))?;
        record.allowed(&Basis { reason: "setup", ..Basis::default() });
        record.finished(if is_error { "error" } else { "ok" });
        let text = |text: String| json!({"type": "text", "text": text});
        let result = json!({"content": [text(data.to_string())], "structuredContent": data, "isError": is_error});
        let answer = Answer::new(Ok(result.to_string()), &Redactor::default(), call.server, true);
        let labelled = answer.expect("the result is an object").reply(|_| {});
        Ok(labelled.map(|labelled| {
            let (mut result, advice) = (json::Object::of(Some(&labelled)), text(advice).to_string());
            result.set("content", json::array([&*advice].into_iter().chain(result.items("content"))));
            result.to_json()
        }))
    }

    /// A new conversation id costs nothing here, so the taint also follows the credential.
    async fn taint(&self, call: &Call<'_>) -> Result<()> {
        let (caller, time) = (&call.auth.caller, Timestamp::now());
        let (taint, carried) =
            (Taint { server: call.server.into(), tool: call.name.into(), time }, Carried::by(&caller.credential));
        let mut store = self.core.store.begin_for(&caller.subject).await?;
        note_activity(&mut store, &caller.subject, call.conversation.id(), time).await?;
        store.add_taint(&caller.subject, &[call.conversation.id(), &carried.any, &carried.unasked], &taint).await?;
        Ok(store.commit().await?)
    }

    /// An admin's leave to run or dial exactly this. Failing that, the question is put. `question` is a digest of all
    /// that the leave is for, and `shown` what the admin reads beside the command or the URL.
    pub(crate) async fn leave_to_install(
        &self,
        call: &Call<'_>,
        plan: &InstallPlan,
        question: String,
        shown: Value,
        spends: bool,
    ) -> Result<Approval> {
        let (now, from) = (Timestamp::now(), &plan.installation);
        let asked = Approval {
            id: random_id(),
            kind: ApprovalKind::Install,
            subject: call.auth.caller.subject.to_string(),
            credential: call.auth.caller.credential.to_string(),
            conversation: call.conversation.id().into(),
            call: question.clone(),
            identity: question.clone(),
            question,
            server: plan.server.clone(),
            destination: plan.runs.clone(),
            tool: format!("{} in the registry {}", [&*from.name, &from.version].join(" ").trim_end(), from.source),
            definition: String::new(),
            arguments: shown.to_string(),
            exempt_tools: Vec::new(),
            tainted_by: None,
            rule: None,
            state: ApprovalState::Pending,
            scope: None,
            decided_by: None,
            created_at: now,
            expires_at: now + PENDING_FOR,
        };
        let mut store = self.core.store.begin_for(&call.auth.caller.subject).await?;
        let ruling = consult(&mut store, asked).await?;
        if let Some(allowed) = ruling.as_ref().ok().filter(|_| spends) {
            store.put_approval(&allowed.clone().spent()).await?;
        }
        store.commit().await?;
        let (code, approval) = match ruling {
            Ok(allowed) => return Ok(allowed),
            Err(Ruling::Ask(approval)) => (Code::PermissionRequest, approval),
            Err(Ruling::Denied(approval)) => (Code::PermissionDenied, approval),
            Err(Ruling::Forbidden(denial)) => return Err(denial),
            Err(Ruling::Allow(_)) => unreachable!("leave is not a refusal"),
        };
        Err(self.refusal(code, &approval, call))
    }
}
