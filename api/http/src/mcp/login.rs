//! Sending the user to log in to a server, through a client that can open links.

use std::time::Duration;

use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::pipeline::{Abilities, Call, Peer, Step};
use mcplane_gateway::problem::{Problem, Result};
use mcplane_mcp::json::Object;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::consent::{KEY, LINK_PATIENCE, ResumedAnswer};

const POLL_GAP: Duration = Duration::from_millis(200);

/// Returns once the user has logged in. If they do not, the refusal stands.
pub async fn ask(
    gateway: &Gateway,
    call: &Call<'_>,
    peer: &Peer,
    refusal: Problem,
    brought: Option<ResumedAnswer>,
) -> Result<()> {
    let Some(link) = refusal.login().filter(|_| peer.abilities.has(Abilities::URL)) else { return Err(refusal) };
    let id = format!("login-{}", link.server);
    let message = format!("mcplane: log in to the MCP server \"{}\" to use its tools.", link.server);
    let question = json!({"mode": "url", "url": link.url, "elicitationId": id, "message": message}).to_string();
    let answer = match brought.and_then(|brought| brought.answer_to(&id)) {
        None => peer.ask(KEY, "elicitation/create", &question, Some(&id)).await.and_then(Result::ok),
        answer => answer,
    };
    let logged_in = async {
        while gateway.access.link(&call.auth.caller, call.server).is_ok_and(|link| link.lacks_login()) {
            sleep(POLL_GAP).await;
        }
    };
    let is_accepted = Object::of(answer.as_deref()).text("action").as_deref() == Some("accept");
    if !is_accepted || timeout(LINK_PATIENCE, logged_in).await.is_err() {
        return Err(refusal);
    }
    // The question may have been open for minutes, and the token revoked meanwhile.
    gateway.access.declared_link(&*gateway.identity.renew(call.auth).await?, call.server)?;
    peer.tell(Step::LinkDone(id)).await;
    Ok(())
}
