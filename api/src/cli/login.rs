//! `mcplane login`: from a terminal's token to the console, or from the console's login to a terminal's token.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use mcplane_operator::keys;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use super::client::Client;
use super::output::{self, text};
use super::target::Target;
use super::{Options, terminal};
use crate::signer::challenge;

const PATIENCE: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// The browser is on another computer: it shows a code to paste here.
    #[arg(long)]
    paste: bool,
}

pub async fn run(Arguments { paste }: Arguments, options: &Options) -> Result<()> {
    let Some((url, file)) = options.whereabouts.needs_login()? else {
        let link = options.client()?.post(&["login-links"]).send().await?;
        output::note("Open this link to sign in to the console. It works once, within two minutes.");
        return options.output.show(&link, |link| text(&link["url"]));
    };
    ensure!(terminal::is_attended(), "a login is a person's, so it needs a terminal");
    let (verifier, mut page) = (keys::new_key(), url.clone());
    page.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(["login", "terminal"]);
    page.query_pairs_mut().append_pair("challenge", &challenge(&verifier));
    let client = Client::new(Target { url, token: "".into(), is_local: false, is_fallback: false })?;
    let redeem = async |code: String| {
        let request = client.request_at(Method::POST, &["login", "token"]);
        request.json(&json!({"code": code, "verifier": verifier})).send().await
    };
    let granted = match paste {
        true => {
            output::note(&format!("Open this page in a browser:\n\n  {page}\n"));
            redeem(terminal::ask("Paste the code that it shows:")?).await?
        }
        false => redeem(await_code(page).await?).await?,
    };
    let granted = granted.value();
    keep(&file, &text(&granted["token"])).with_context(|| format!("cannot write {}", file.display()))?;
    let (subject, expiry) = (text(&granted["subject"]), output::time(&granted["expiresAt"]));
    output::say(&format!("You are logged in as {subject} until {expiry}. Commands at a terminal use this login."))
}

#[derive(Deserialize)]
struct Arrival {
    code: String,
}

/// The browser brings the code to a port of this computer, so a login cannot be finished for someone else's terminal.
async fn await_code(mut page: Url) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await.context("cannot listen for the browser; try --paste")?;
    page.query_pairs_mut().append_pair("port", &listener.local_addr()?.port().to_string());
    output::note(&format!("Open this page in a browser on this computer (or else use --paste):\n\n  {page}\n"));
    let (arrived, mut codes) = mpsc::channel(1);
    let receive = async move |Query(Arrival { code })| {
        let _ = arrived.try_send(code);
        "You can close this page and go back to the terminal."
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(receive))).into_future());
    tokio::time::timeout(PATIENCE, codes.recv()).await.ok().flatten().context("no login came within ten minutes")
}

pub fn keep(file: &Path, token: &str) -> std::io::Result<()> {
    let directory = file.parent().expect("it is in the data directory");
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    // Only its owner can read a temporary file.
    let mut fresh = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(fresh, "{token}")?;
    Ok(fresh.persist(file).map(drop)?)
}
