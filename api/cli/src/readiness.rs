//! Waiting for servers to start, and saying how they ended up.

use std::time::Duration;

use anyhow::{Result, ensure};
use mcplane_crds::server::{READY, Reason, Timeouts};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::output::{self, items, text};
use crate::terminal;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Beyond a server's own start-up timeout, so that the instance's verdict comes before ours.
const GRACE: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 10;

pub fn condition(server: &Value) -> &Value {
    items(&server["status"]["conditions"]).iter().find(|condition| condition["type"] == READY).unwrap_or(&Value::Null)
}

pub fn is_ready(server: &Value) -> bool {
    condition(server)["status"] == "True"
}

/// What its admin should know or do, if anything.
pub fn remark(server: &Value) -> String {
    let has_changes =
        ["changedTools", "newTools", "instructionsChanged"].map(|key| server["status"].get(key).is_some());
    match (is_ready(server) && !awaits_login(server), has_changes.contains(&true)) {
        (false, _) => text(&condition(server)["message"]),
        (true, true) => format!("Its definitions have changed. See `mcplane diff {}`.", output::name(server)),
        (true, false) => registry_notice(server),
    }
}

/// What has become of the entry that a server was installed from, if anything.
fn registry_notice(server: &Value) -> String {
    let (entry, name) = (&server["registry"], text(&server["metadata"]["name"]));
    let status = entry["status"].as_str().filter(|status| *status != "active");
    let status = status.map(|status| format!("Its registry entry is {status}. {}", text(&entry["statusMessage"])));
    let upgrade =
        entry["latestVersion"].as_str().map(|latest| format!("`mcplane upgrade {name}` moves it to {latest}."));
    [status, upgrade].iter().flatten().map(|sentence| sentence.trim_end()).collect::<Vec<_>>().join(" ")
}

fn has_failed(server: &Value) -> bool {
    !is_ready(server) && !awaits_login(server)
}

/// Nothing is wrong with such a server.
fn awaits_login(server: &Value) -> bool {
    condition(server)["reason"] == Reason::LoginRequired.to_string()
}

fn is_starting(server: &Value) -> bool {
    match serde_json::from_value(condition(server)["reason"].clone()) {
        Ok(Reason::Starting) => true,
        // A pod is up a moment before its address leads to it.
        Ok(Reason::Unreachable) => server["spec"].get("stdio").is_some(),
        _ => false,
    }
}

fn patience(server: &Value) -> Duration {
    let timeouts: Timeouts = serde_json::from_value(server["spec"]["timeouts"].clone()).unwrap_or_default();
    timeouts.startup.get().saturating_add(GRACE)
}

/// The servers, once each is ready, has failed or has had its time.
pub async fn wait(client: &Client, names: &[&str], limit: Option<Duration>) -> Result<Vec<Value>> {
    let (began, message) = (Instant::now(), watch::Sender::new("Waiting for the instance.".to_owned()));
    let work = async {
        let mut servers = Vec::new();
        for name in names {
            servers.push(loop {
                let server = client.get(&["servers", name]).send().await?.value();
                if !is_starting(&server) || began.elapsed() >= limit.unwrap_or_else(|| patience(&server)) {
                    break server;
                }
                message.send_replace(format!("{name}: {}", remark(&server)));
                sleep(POLL_INTERVAL).await;
            });
        }
        Ok(servers)
    };
    terminal::while_showing(|| message.borrow().clone(), work).await
}

fn summary(server: &Value) -> String {
    let name = output::name(server);
    match (is_ready(server), server["status"]["toolCount"].as_u64()) {
        _ if awaits_login(server) => format!("{name} is waiting for a login. {}", remark(server)),
        (true, None) => format!("{name} is ready for those who have logged in. {}", remark(server)),
        (true, Some(count)) => format!("{name} is ready, with {}. {}", output::counted(count, "tool"), remark(server)),
        (false, _) => format!("{name} is not ready ({}). {}", text(&condition(server)["reason"]), remark(server)),
    }
}

pub fn require(server: &Value) -> Result<()> {
    ensure!(!has_failed(server), "{}", summary(server));
    Ok(())
}

/// Waits, and then reports.
pub async fn until_ready(client: &Client, names: &[&str], limit: Option<Duration>) -> Result<()> {
    report(client, &wait(client, names, limit).await?).await
}

/// Says how each server is, with the last words of one that failed. Fails unless all are ready.
pub async fn report(client: &Client, servers: &[Value]) -> Result<()> {
    let mut failed = Vec::new();
    for server in servers {
        output::note(summary(server).trim_end());
        if has_failed(server) {
            let name = output::name(server);
            let log = client.logs(&name).await.unwrap_or_default();
            output::note(&output::indented(&output::last(&log, LOG_LINES_SHOWN).join("\n")));
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "saved, but not ready: {}", failed.join(", "));
    Ok(())
}
