//! `mcplane connect` to a company's gateway, with a login at its provider.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mcplane_tests::shell::{Running, agent, piped};
use mcplane_tests::{Instance, eventually};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::provider::Company;
use crate::sign_in::link_in;

const NO_BROWSER: &str = "/nonexistent";

fn start(laptop: &Instance, words: &[&str], browser: &str) -> Running {
    Running::start(piped(laptop, words).env("BROWSER", browser))
}

fn list(run: &mut Running, id: u32) {
    run.types(&format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": "tools/list"})));
}

async fn answer(run: &Running, id: u32) -> Value {
    let mark = format!(r#""id":{id},"#);
    eventually(async || {
        let printed = run.sees(&mark).await;
        serde_json::from_str(printed.lines().find(|line| line.contains(&mark)).unwrap())
    })
    .await
}

async fn assert_listed(run: &Running, id: u32) {
    let answer = answer(run, id).await;
    assert_eq!(answer["result"]["tools"][0]["name"], "wiki__read", "{answer}");
}

async fn log_in(browser: &mut Browser, link: &str, user: &str) {
    browser.open(link).await;
    browser.fill("User", user).await;
    browser.click("Log in").await;
    browser.see("You can close this page.").await;
}

fn logins(laptop: &Instance) -> Vec<PathBuf> {
    let files = fs::read_dir(laptop.path("data/clients")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "login")).collect()
}

/// Changes what is kept of the one login, and returns its access token.
fn edit_login(laptop: &Instance, change: impl FnOnce(&mut Value)) -> String {
    let [file] = &logins(laptop)[..] else { panic!("there is not exactly one login") };
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    let mut kept: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    change(&mut kept["credentials"]);
    fs::write(file, kept.to_string()).unwrap();
    kept["credentials"]["token_response"]["access_token"].as_str().unwrap().into()
}

fn age(credentials: &mut Value) {
    credentials["token_received_at"] = 0.into();
}

#[tokio::test]
async fn a_printed_configuration_logs_in_as_an_agent_and_refreshes_once_for_all_runs() {
    let mut browser = Browser::start();
    let (company, laptop) = (Company::start(json!({})).await, Instance::start(&[]).await);
    let printed = agent(&laptop, &["connect", "--print", "cursor", "--url", &company.instance.url]).await.json();
    let words = printed["mcpServers"]["mcplane"]["args"].as_array().unwrap();
    let words: Vec<_> = words.iter().map(|word| word.as_str().unwrap()).collect();
    assert!(words.ends_with(&["--profile", "cursor", "--project", "${workspaceFolder}"]), "{printed}");

    // The request waits for the login.
    let mut first = start(&laptop, &words, "true");
    list(&mut first, 1);
    log_in(&mut browser, link_in(&first.sees("prompt=consent").await), "ann ops").await;
    assert_listed(&first, 1).await;
    let old = edit_login(&laptop, age);
    let caller = company.instance.agent.with_token(&old).get("/v1/whoami").await.ok();
    assert_eq!([&caller["subject"], &caller["kind"], &caller["role"]], ["ann", "agent", "writer"]);

    let mut runs = [first, start(&laptop, &words, NO_BROWSER), start(&laptop, &words, NO_BROWSER)];
    runs.iter_mut().for_each(|run| (2..5).for_each(|id| list(run, id)));
    for (run, id) in runs.iter().flat_map(|run| (2..5).map(move |id| (run, id))) {
        assert_listed(run, id).await;
    }
    assert_eq!(company.requests("/token").await, 2);
    assert_ne!(edit_login(&laptop, |_| {}), old);

    // A token that the gateway refuses before its time is replaced too.
    edit_login(&laptop, |credentials| credentials["token_response"]["access_token"] = "not.known".into());
    list(&mut runs[0], 5);
    assert_listed(&runs[0], 5).await;
    assert_eq!(company.requests("/token").await, 3);
    runs[0].finish().await.ok("wiki__read").never_says(&old);
}

#[tokio::test]
async fn a_login_that_has_ended_is_asked_for_again_with_no_restart() {
    let (mut browser, mut other_browser) = (Browser::start(), Browser::start());
    let (company, laptop) = (Company::start(json!({})).await, Instance::start(&[]).await);
    let words = ["connect", "--url", &company.instance.url, "--client-id", "desktop"];
    let log_in_command = [&words[..], &["--login"]].concat();
    let mut refused = start(&laptop, &log_in_command, NO_BROWSER);
    log_in(&mut browser, link_in(&refused.sees("prompt=consent").await), "").await;
    refused.finish().await.fails("access_denied");

    let mut login = start(&laptop, &log_in_command, NO_BROWSER);
    let link = reqwest::Url::parse(link_in(&login.sees("prompt=consent").await)).unwrap();
    let callback = link.query_pairs().find(|(key, _)| key == "redirect_uri").unwrap().1;
    browser.open(&format!("{callback}?code=stray&state=stray")).await;
    browser.see("This is not the login").await;
    log_in(&mut browser, link.as_str(), "ann dev").await;
    login.finish().await.ok("is logged in");
    let mut run = start(&laptop, &words, NO_BROWSER);
    list(&mut run, 1);
    assert_listed(&run, 1).await;

    company.control("revoke", json!({})).await;
    edit_login(&laptop, age);
    list(&mut run, 2);
    let refusal = answer(&run, 2).await;
    log_in(&mut other_browser, link_in(refusal["error"]["message"].as_str().unwrap()), "ann dev").await;
    eventually(async || logins(&laptop).pop().ok_or("the login is not kept yet")).await;
    list(&mut run, 3);
    assert_listed(&run, 3).await;
    assert_eq!(company.requests("/reg").await, 0);
}

#[tokio::test]
async fn the_browser_comes_back_to_the_port_that_was_named() {
    let mut browser = Browser::start();
    let (company, laptop) = (Company::start(json!({})).await, Instance::start(&[]).await);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let words =
        ["connect", "--login", "--url", &company.instance.url, "--client-id", "desktop", "--callback-port", &port];
    start(&laptop, &words, NO_BROWSER).finish().await.fails("cannot listen for the browser");

    drop(taken);
    let mut login = start(&laptop, &words, NO_BROWSER);
    log_in(&mut browser, link_in(&login.sees("prompt=consent").await), "ann dev").await;
    assert_eq!(browser.evaluate("location.port").await, port);
    login.finish().await.ok("is logged in");
}
