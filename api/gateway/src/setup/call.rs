//! What surrounds each setup tool: the decision, the label and the audit entry.

use mcplane_decision::{Allowed, DecisionInput, Digest, DisplayDetails, ServerIdentity, Target};
use mcplane_mcp::Redactor;
use mcplane_mcp::json::{self, Object};
use mcplane_mcp::rpc::Reply;
use serde_json::{Value, json};

use super::Setup;
use crate::admin::InstallPlan;
use crate::calls::authorize::Authorization;
use crate::calls::record::Record;
use crate::calls::{Answer, Call};
use crate::problem::{Code, Result};

const ADVICE_KEY: &str = "dev.mcplane/advice";

/// What a setup tool answers.
pub struct ToolOutput {
    /// Our own words on what to do next. Nothing from a registry or a server may be in them.
    pub advice: String,
    /// It is labelled as untrusted.
    pub data: Value,
    pub is_error: bool,
}

impl ToolOutput {
    fn into_reply(self, server: &str) -> Reply {
        let text = |text: String| json!({"type": "text", "text": text});
        let content = [text(self.data.to_string())];
        let result = json!({"content": content, "structuredContent": self.data, "isError": self.is_error});
        let answer = Answer::new(Ok(result.to_string()), &Redactor::default(), server, true);
        let labelled = answer.expect("the result is an object").reply(|_| {})?;
        let mut result = Object::of(Some(&labelled));
        // Some clients show a model only this. The advice comes before the label, which covers the rest.
        let mut structure = Object::default();
        structure.set(ADVICE_KEY, json::quote(&self.advice));
        for (key, value) in result.object("structuredContent").members() {
            structure.push(&key, value.to_owned());
        }
        result.set("structuredContent", structure.to_json());
        let advice = text(self.advice).to_string();
        result.set("content", json::array([&*advice].into_iter().chain(result.items("content"))));
        Ok(result.to_json())
    }
}

impl Setup {
    /// `work` starts only once the call is allowed and its conversation is tainted.
    pub(super) async fn run(&self, call: &Call, work: impl Future<Output = Result<ToolOutput>>) -> Result<Reply> {
        let mut record = Record::open(&self.calls, call).await?;
        let outcome = async {
            call.auth.caller.require_writer()?;
            call.auth.caller.require_unconfined()?;
            if let Some(reason) = self.core.host().switched_off_reason(&self.core.desired()) {
                return Err(Code::Disabled.because(reason));
            }
            let allowed = self.calls.authorize(Authorization::without_server(call, Target::Setup)).await?;
            let output = match work.await {
                // Such a problem can quote a registry's entry, so it goes under the label.
                Err(problem) if problem.approval().is_none() => ToolOutput {
                    advice: "That did not work. The reason follows.".into(),
                    data: json!({"code": problem.code, "detail": problem.detail}),
                    is_error: true,
                },
                outcome => outcome?,
            };
            Ok((allowed, output))
        };
        let (allowed, output) = outcome.await.inspect_err(|problem| record.refused(problem))?;
        record.allowed(&allowed);
        record.finished(if output.is_error { "error" } else { "ok" });
        Ok(output.into_reply(&call.server))
    }

    /// An admin's approval to run or dial exactly this. `digest` covers all that it is for, and `shown` is what the
    /// admin reads beside the command or the URL.
    pub(super) async fn authorize_install(
        &self,
        call: &Call,
        plan: &InstallPlan,
        digest: &str,
        shown: &Value,
        is_test: bool,
    ) -> Result<Allowed> {
        let from = &plan.installation;
        let mut authorization =
            Authorization::without_server(call, Target::Install { plan: Digest::new(digest), is_test });
        authorization.facts.key.identity = ServerIdentity::new(digest);
        authorization.facts = DecisionInput {
            server: plan.server.clone(),
            name: format!("{} in the registry {}", [&*from.name, &from.version].join(" ").trim_end(), from.source),
            arguments: shown.to_string().into(),
            display: DisplayDetails { destination: plan.runs.clone(), ..DisplayDetails::default() },
            ..authorization.facts
        };
        // The rules have already passed the setup call that this is part of.
        self.calls.decide_without_rules(authorization).await
    }
}
