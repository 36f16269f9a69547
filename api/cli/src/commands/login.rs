//! `mcplane login`: a sign-in link for the console or, for a remote instance, a token from a login in the browser.

use anyhow::{Context, Result, ensure};
use mcplane_gateway::signer::challenge;
use mcplane_plan::keys;
use reqwest::Method;
use serde_json::json;
use url::Url;

use crate::client::{Client, Target};
use crate::loopback::Loopback;
use crate::options::Options;
use crate::output::{self, text};
use crate::{files, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// The browser is on another computer: it shows a code to paste here.
    #[arg(long)]
    paste: bool,
}

pub async fn run(Arguments { paste }: Arguments, options: &Options) -> Result<()> {
    let Some((url, file)) = options.instance.needs_login()? else {
        let link = options.client()?.post(&["login-links"]).send().await?;
        output::note("Open this link to sign in to the console. It works once, within two minutes.");
        return options.output.show(&link, |link| text(&link["url"]));
    };
    ensure!(terminal::is_interactive(), "a login is a person's, so it needs a terminal");
    let verifier = keys::new_key();
    let mut page = url.clone();
    page.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(["login", "terminal"]);
    page.query_pairs_mut().append_pair("challenge", &challenge(&verifier));
    let client = Client::new(Target::remote(url, "".into()))?;
    let code = if paste {
        output::note(&format!("Open this page in a browser:\n\n  {page}\n"));
        terminal::ask("Paste the code that it shows:")?
    } else {
        await_code(page).await?
    };
    let request = client.request_at(Method::POST, &["login", "token"]);
    let granted = request.json(&json!({"code": code, "verifier": verifier})).send().await?.value();
    files::write_secret(&file, &text(&granted["token"]))?;
    let subject = text(&granted["subject"]);
    let expiry = output::time(&granted["expiresAt"]);
    output::print(&format!("You are logged in as {subject} until {expiry}. Commands at a terminal use this login."))
}

async fn await_code(mut page: Url) -> Result<String> {
    let loopback = Loopback::listen(0).await.context("try --paste")?;
    page.query_pairs_mut().append_pair("port", &loopback.port.to_string());
    output::note(&format!("Open this page in a browser on this computer (or else use --paste):\n\n  {page}\n"));
    Ok(loopback.receive(|given| given.contains_key("code")).await?.remove("code").unwrap_or_default())
}
