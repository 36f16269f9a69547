//! Why a server fails, as far as an agent may know.

use mcplane_crds::Kind;
use mcplane_crds::server::Reason;
use serde_json::json;

use super::call::ToolOutput;
use super::{ServerName, Setup, output, read};
use crate::calls::Call;
use crate::problem::{Result, not_found};

const LOG_LINES: usize = 30;

pub fn last_lines(log: &[String]) -> &[String] {
    &log[log.len().saturating_sub(LOG_LINES)..]
}

/// Where the caller's user logs in to the server, if they have yet to.
pub fn login_advice(setup: &Setup, call: &Call, server: &str) -> Option<String> {
    let link = setup.calls.access.link(&call.auth.caller, server).ok()?;
    let spec = &link.server().spec;
    if !spec.takes_login() || !link.needs_login() {
        return None;
    }
    let who = if spec.is_personal() { "the user" } else { "an admin" };
    let what = if spec.takes_user_key() { "enter a key" } else { "log in" };
    let url = setup.core.site.account_url(call.auth.host.as_ref(), server);
    Some(format!("Request no secret for it: {who} has to {what}. Show the user this link: {url}"))
}

pub async fn diagnose(setup: &Setup, call: &Call) -> Result<ToolOutput> {
    let ServerName { server: name } = read(call)?;
    let link = setup.core.link(&name)?;
    if !call.auth.caller.may_use(&link.planned) {
        return Err(not_found(Kind::McpServer, &name));
    }
    let outcome = setup.admin.outcome(&name)?;
    // A log is an admin's to read. Until the instance is claimed, every agent is that admin's own.
    let shows_log = !outcome.ready && !setup.core.is_claimed();
    let log =
        if shows_log { setup.core.connections.logs(&link, None).await.unwrap_or_default().lines } else { Vec::new() };
    let status = setup.admin.registries.install_status(&setup.core.planned(&name)?.server).map(|mut status| {
        status.installation.inputs.clear();
        status
    });
    let login = login_advice(setup, call, &name);
    let advice = match link.health().reason {
        _ if let Some(login) = &login => login,
        Reason::Connected | Reason::Sleeping | Reason::PerUser => "It works.",
        Reason::Unauthorized if link.server().spec.oauth().is_some() => {
            "It refuses the account or its scopes, which no secret puts right. Tell the user what the message says."
        }
        Reason::Unauthorized if setup.admin.wants_login(&link.planned, true).await => {
            "It takes an OAuth login, and no secret. Tell the user that an admin has to turn that on, as the message says."
        }
        Reason::Starting => "It is starting. Ask again in a moment.",
        Reason::Unauthorized | Reason::SecretMissing => {
            "A secret is wrong or missing. Call request_secret, then install_server with the new handle."
        }
        Reason::ProcessExited | Reason::ProtocolError => {
            "Often an input is wrong or missing. Compare the log with describe_server, then call install_server with the change."
        }
        _ => "Tell the user what the message says. It takes an admin, or the server's owner, to put right.",
    };
    Ok(output(advice, json!({"server": name, "outcome": outcome, "registry": status, "log": last_lines(&log)})))
}
