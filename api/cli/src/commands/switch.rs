//! `mcplane enable`, `disable` and `reconnect`.

use anyhow::{Result, ensure};

use crate::client::Client;
use crate::options::{Options, ServerName};
use crate::output::{Format, Json};
use crate::{readiness, terminal};

/// Returns `None` to a caller who is not an admin. The next request refuses that caller.
async fn is_enabled(client: &Client, server: &str) -> Result<Option<bool>> {
    Ok(client.server(server).await?.value()["spec"]["enabled"].as_bool())
}

async fn connect(client: &Client, server: &str) -> Result<Json> {
    let request = client.post(&["servers", server, "connect"]).without_timeout().send();
    terminal::with_progress(|| format!("Connecting to {server}."), request).await
}

async fn report(client: &Client, server: &str, format: Format) -> Result<()> {
    let servers = readiness::wait(client, &[server], None).await?;
    format.report(&servers[0], "")?;
    readiness::report(client, &servers).await
}

pub async fn enable(ServerName { server }: ServerName, options: &Options) -> Result<()> {
    let client = options.client()?;
    // Connecting afresh would break off the calls of one that is running.
    if is_enabled(&client, &server).await? != Some(true) {
        connect(&client, &server).await?;
    }
    report(&client, &server, options.output).await
}

pub async fn reconnect(ServerName { server }: ServerName, options: &Options) -> Result<()> {
    let client = options.client()?;
    let is_disabled = is_enabled(&client, &server).await? == Some(false);
    ensure!(!is_disabled, "{server} is disabled; `mcplane enable {server}` starts it");
    connect(&client, &server).await?;
    report(&client, &server, options.output).await
}

pub async fn disable(ServerName { server }: ServerName, options: &Options) -> Result<()> {
    let disabled = options.client()?.post(&["servers", &server, "disconnect"]).send().await?;
    options.output.show(&disabled, |_| format!("{server} is disabled."))
}
