//! Asking for an approval through the client: by form where its word is taken, and otherwise by link.

use std::time::Duration;

use mcplane_gateway::approvals::Ruling;
use mcplane_gateway::card::Card;
use mcplane_gateway::pipeline::{Abilities, Call, Peer, Step};
use mcplane_gateway::problem::{Code, Problem, Result};
use mcplane_gateway::records::{Approval, ApprovalKind, ApprovalState};
use mcplane_mcp::json::Object;
use serde_json::{Value, json};

use super::Front;

/// How long a call stays open for a person who has been sent to the link. Clients give up after a minute.
pub const LINK_PATIENCE: Duration = Duration::from_secs(50);
/// A form that cannot show the whole of a write is not used to review it.
const MAX_FORM_CHARS: usize = 8000;

/// Begins the request state with which a modern client is sent off to ask. The approval's id follows.
pub const STATE_PREFIX: &str = "approval.";
pub const KEY: &str = "approval";

/// The answer that a modern client came back with. Nothing was sent meanwhile, so its call starts over, on any replica.
pub struct ResumedAnswer {
    approval: String,
    answer: String,
}

impl ResumedAnswer {
    pub fn by(params: &Object) -> Option<Self> {
        let approval = params.text("requestState")?.strip_prefix(STATE_PREFIX)?.to_owned();
        Some(Self { approval, answer: params.object("inputResponses").get(KEY)?.to_owned() })
    }

    pub fn answer_to(self, question: &str) -> Option<String> {
        (self.approval == question).then_some(self.answer)
    }
}

/// Returns once the approval is decided, either way, and the call can be judged again. If it is not, the refusal stands.
pub async fn ask(
    front: &Front,
    call: &Call<'_>,
    peer: &Peer,
    refusal: Problem,
    brought: Option<ResumedAnswer>,
) -> Result<()> {
    let (gateway, caller) = (&front.gateway, &call.auth.caller);
    let has_form = caller.form_approval && peer.abilities.has(Abilities::FORM);
    let Some(link) = refusal.approval().filter(|_| has_form || peer.abilities.has(Abilities::URL)) else {
        return Err(refusal);
    };
    let approval = gateway.approvals.get_for_form(caller, &link.id).await?;
    let decided = async |limit| gateway.approvals.wait(caller, &link.id, limit).await.map(|approval| approval.state);
    let lifetime = approval.created_at.duration_until(approval.expires_at).unsigned_abs();
    let question = match form(&approval).filter(|_| has_form) {
        Some(form) => form,
        None if peer.abilities.has(Abilities::URL) => {
            json!({"mode": "url", "url": link.url, "elicitationId": link.id, "message": format!("mcplane: {}", Card::of(&approval).question)})
        }
        None => return Err(refusal),
    };
    // Calls that arrive together share one prompt. A modern client is not there to wait for another call's.
    let prompting = (!peer.is_modern).then(|| front.waiting.prompt(&link.id));
    let prompt = async {
        match (&prompting, brought.and_then(|brought| brought.answer_to(&link.id))) {
            (_, Some(answer)) => Some(answer),
            (Some(Err(other)), _) => other.clone().changed().await.ok().and(None),
            _ => peer.ask(KEY, "elicitation/create", &question.to_string(), Some(&link.id)).await?.ok(),
        }
    };
    let answer = tokio::select! {
        answer = prompt => answer,
        _ = decided(lifetime), if !peer.is_modern => None,
    };
    let answer = Object::of(answer.as_deref());
    let scope = serde_json::from_str(answer.object("content").get("scope").unwrap_or("null"));
    let ruling = match (answer.text("action").as_deref(), question.get("url")) {
        (Some("accept"), Some(_)) => decided(LINK_PATIENCE).await.map(|_| None)?,
        (Some("accept"), None) => scope.ok().map(Ruling::Allow),
        (Some("decline"), None) => Some(Ruling::Deny),
        _ => None,
    };
    // The question may have been open for minutes, and the token revoked or its role taken meanwhile.
    let current = gateway.identity.renew(call.auth).await?;
    gateway.access.link(&current, call.server)?;
    // A conflict means that it was decided elsewhere meanwhile.
    if let Some(ruling) = ruling
        && let Err(problem) = gateway.approvals.decide_by_form(caller, &link.id, ruling).await
        && problem.code != Code::Conflict
    {
        return Err(problem);
    }
    if matches!(decided(Duration::ZERO).await?, ApprovalState::Pending | ApprovalState::Expired) {
        return Err(refusal);
    }
    if question.get("url").is_some() {
        peer.tell(Step::LinkDone(link.id.clone())).await;
    }
    Ok(())
}

fn form(approval: &Approval) -> Option<Value> {
    let (card, is_review) = (Card::of(approval), approval.kind == ApprovalKind::WriteReview);
    let fits = card.arguments.len() <= MAX_FORM_CHARS;
    let arguments = if fits { &*card.arguments } else { "(too long to show here)" };
    let facts: String = card.facts.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let scope = json!({
        "type": "string",
        "title": "Allow",
        "enum": card.scopes.iter().map(|(scope, _)| scope).collect::<Vec<_>>(),
        "enumNames": card.scopes.iter().map(|(_, meaning)| meaning).collect::<Vec<_>>(),
        "default": card.scopes[0].0,
    });
    let message = format!("mcplane: {}\n\n{facts}Arguments: {arguments}", card.question);
    (fits || !is_review)
        .then(|| json!({"message": message, "requestedSchema": {"type": "object", "properties": {"scope": scope}}}))
}
