//! The built sidecar around published servers, reached as a gateway reaches it. Needs what `tests/run.sh` installs.

#[path = "sidecar/users.rs"]
mod users;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use mcplane_mcp::client::{
    Client, Event, Exchange, Features, HandshakeOptions, List, Notice, Owner, Request, Timeouts,
};
use mcplane_mcp::json::Object;
use mcplane_mcp::process::LogPage;
use mcplane_mcp::remote::Remote;
use mcplane_mcp::supervisor::Source;
use mcplane_mcp::transport::Endpoint;
use mcplane_mcp::{Failure, Version};
use mcplane_sidecar::{Config, REVISION, Users, route, token_digest};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Method, StatusCode};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

const EVERYTHING: &[&str] = &["npx", "-y", "@modelcontextprotocol/server-everything@2026.8.31"];
const TIME: &[&str] = &["uvx", "mcp-server-time@2026.10.19"];
/// Run from this package's directory.
const MODERN: &[&str] = &["node", "../../tests/fixtures/conformance/server.mjs", "--era=modern", "--transport=stdio"];
const FAILING: &[&str] = &["sh", "-c", "echo \"bad key $KEY\" >&2; exit 3"];
const SECRET: &str = "marker-5f1c09e2b7";
const TOKEN: &str = "the-token";
const CURRENT: &str = "current";
const LIMIT: Duration = Duration::from_secs(60);
const FEATURES: Features = Features { elicitation: true, sampling: true, roots: false, apps: false };

struct Sidecar {
    process: Child,
    origin: String,
}

impl Sidecar {
    async fn start(argv: &[&str]) -> Self {
        Self::start_with(argv, None, &[]).await
    }

    async fn start_with(argv: &[&str], users: Option<Users>, variables: &[(&str, &str)]) -> Self {
        mcplane_mcp::install_tls();
        let config = Config {
            revision: CURRENT.into(),
            token_digest: token_digest(TOKEN),
            argv: argv.iter().map(|&argument| argument.into()).collect(),
            environment: BTreeMap::from([("KEY".into(), SECRET.into())]),
            directory: None,
            listener: None,
            packages: Path::new(env!("CARGO_TARGET_TMPDIR")).join(token_digest(&argv.concat())),
            secrets: vec![SECRET.into()],
            features: FEATURES,
            startup: LIMIT,
            drain: LIMIT,
            users,
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &config).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcplane-sidecar"));
        command.arg("run").arg(file.path()).arg("127.0.0.1:0").stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.envs(variables.iter().copied()).spawn().unwrap();
        let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
        Self { process, origin: format!("http://{}", line.rsplit(' ').next().unwrap()) }
    }

    async fn connect_as(&self, token: &str, revision: &str) -> Result<Client, Failure> {
        self.connect_with(headers(token, revision)).await
    }

    async fn connect_with(&self, headers: HeaderMap) -> Result<Client, Failure> {
        let url = format!("{}{}", self.origin, route::MCP).parse().unwrap();
        let endpoint = Endpoint { headers, is_sidecar: true, ..Endpoint::new(url) };
        Remote { endpoint, pool: Arc::default() }.connect(HandshakeOptions::new(FEATURES, None)).await
    }

    async fn connect(&self) -> Client {
        self.connect_as(TOKEN, CURRENT).await.unwrap()
    }

    async fn log(&self) -> Vec<String> {
        let read = async |route: &str| {
            self.send(Method::GET, route, headers(TOKEN, CURRENT)).await.json::<LogPage>().await.unwrap()
        };
        let LogPage { mut lines, position, .. } = read(route::LOGS).await;
        lines.extend(read(&format!("{}?{position}", route::LOGS)).await.lines);
        lines
    }

    async fn send(&self, method: Method, route: &str, headers: HeaderMap) -> reqwest::Response {
        let client = reqwest::Client::builder().no_proxy().timeout(LIMIT).build().unwrap();
        client.request(method, format!("{}{route}", self.origin)).headers(headers).send().await.unwrap()
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        if let Some(pid) = self.process.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

fn headers(token: &str, revision: &str) -> HeaderMap {
    let pairs = [(AUTHORIZATION, format!("Bearer {token}")), (REVISION, revision.into())];
    pairs.into_iter().map(|(name, value)| (name, value.try_into().unwrap())).collect()
}

fn call(client: &Client, owner: u64, tool: &str, arguments: Value) -> Exchange {
    let params = json!({"name": tool, "arguments": arguments}).to_string();
    let own = Request::own("tools/call", Object::of(Some(&params)), Timeouts::of(LIMIT));
    client.request(Request { owner: Some(Owner(owner)), ..own })
}

async fn announces(client: &Client, tool: &str, notice: Notice) {
    let mut notices = client.notices();
    call(client, 1, tool, json!({})).result().await.unwrap();
    timeout(LIMIT, async { while notices.recv().await.unwrap() != notice {} }).await.unwrap();
}

#[tokio::test]
async fn gateways_whose_ids_collide_each_get_their_own_progress_and_reply() {
    let sidecar = Sidecar::start(EVERYTHING).await;
    let (first, second) = tokio::join!(sidecar.connect(), sidecar.connect());
    assert_eq!(first.hello.version, Version::LEGACY);
    let follow = async |client, steps: usize| {
        let mut exchange = call(client, 1, "trigger-long-running-operation", json!({"duration": 1, "steps": steps}));
        let mut progress = 0;
        loop {
            match exchange.next().await.unwrap() {
                Event::Progress(_) => progress += 1,
                Event::Reply(reply) => return (progress, reply.unwrap().contains(&format!("Steps: {steps}"))),
                other => panic!("{other:?}"),
            }
        }
    };
    assert_eq!(tokio::join!(follow(&first, 2), follow(&second, 5)), ((2, true), (5, true)));
}

#[tokio::test]
async fn a_question_reaches_the_caller_and_the_answer_reaches_the_server() {
    let sidecar = Sidecar::start(EVERYTHING).await;
    let client = sidecar.connect().await;
    let mut exchange = call(&client, 1, "trigger-elicitation-request", json!({}));
    let Event::Question { id, method, .. } = exchange.next().await.unwrap() else { panic!("no question") };
    assert_eq!(method, "elicitation/create");
    let answer = json!({"action": "accept", "content": {"name": "Ada Lovelace"}});
    client.answer(&id, &Ok(answer.to_string())).await.unwrap();
    assert!(exchange.result().await.unwrap().contains("Ada Lovelace"));
}

#[tokio::test]
async fn a_subscription_outlives_another_gateways_end_of_it() {
    let sidecar = Sidecar::start(EVERYTHING).await;
    let (staying, leaving) = tokio::join!(sidecar.connect(), sidecar.connect());
    let uri = "demo://resource/dynamic/text/1";
    let params = json!({"uri": uri}).to_string();
    let _subscription = staying.subscribe(uri).await.unwrap().unwrap();
    for method in ["resources/subscribe", "resources/unsubscribe"] {
        leaving.ask(method, Object::of(Some(&params)), LIMIT).await.unwrap();
    }
    announces(&staying, "toggle-subscriber-updates", Notice::Updated(uri.into())).await;
}

#[tokio::test]
async fn a_modern_server_keeps_its_era_and_its_announcements() {
    let sidecar = Sidecar::start(MODERN).await;
    let client = sidecar.connect().await;
    assert_eq!(client.hello.version, Version::MODERN);
    let uri = "test://watched-resource";
    let _subscription = client.subscribe(uri).await.unwrap().unwrap();
    announces(&client, "test_trigger_resource_update", Notice::Updated(uri.into())).await;
    announces(&client, "test_trigger_prompt_change", Notice::Changed(List::Prompts)).await;
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_at_the_server() {
    // What the server is sent goes into its log too.
    let script = format!(
        r#"while read -r line; do printf '%s\n' "$line" >&2; printf '%s\n' "$line"; done | {}"#,
        EVERYTHING.join(" ")
    );
    let sidecar = Sidecar::start(&["sh", "-c", &script]).await;
    let client = sidecar.connect().await;
    let mut exchange = call(&client, 1, "trigger-long-running-operation", json!({"duration": 600, "steps": 6000}));
    assert!(matches!(exchange.next().await, Ok(Event::Progress(_))));
    drop(exchange);
    let cancelled = async { while !sidecar.log().await.iter().any(|line| line.contains("notifications/cancelled")) {} };
    timeout(LIMIT, cancelled).await.unwrap();
}

#[tokio::test]
async fn a_restart_is_noticed_and_refuses_the_old_session() {
    let sidecar = Sidecar::start(EVERYTHING).await;
    let old = sidecar.connect().await;
    let mut ended = std::pin::pin!(sidecar.send(Method::GET, route::ENDED, headers(TOKEN, CURRENT)));
    assert!(timeout(Duration::from_millis(300), &mut ended).await.is_err());
    sidecar.send(Method::POST, route::RESTART, headers(TOKEN, CURRENT)).await.error_for_status().unwrap();
    ended.await;
    let new = sidecar.connect().await;
    let echo = |client| call(client, 1, "echo", json!({"message": "again"})).result();
    assert_eq!(echo(&old).await, Err(Failure::NotConnected));
    assert!(echo(&new).await.unwrap().contains("again"));
}

#[tokio::test]
async fn only_the_token_and_revision_reach_a_python_server() {
    let sidecar = Sidecar::start(TIME).await;
    let client = sidecar.connect().await;
    let time = call(&client, 1, "get_current_time", json!({"timezone": "Asia/Tokyo"})).result().await;
    assert!(time.unwrap().contains("+09:00"));

    assert_eq!(sidecar.connect_as(&token_digest(TOKEN), CURRENT).await.err(), Some(Failure::Unauthorized(401)));
    assert_eq!(sidecar.connect_as(TOKEN, "other").await.err(), Some(Failure::NotConnected));
    for (method, route) in [(Method::GET, route::LOGS), (Method::POST, route::RESTART)] {
        assert_eq!(sidecar.send(method, route, headers(TOKEN, "other")).await.status(), StatusCode::CONFLICT);
    }
    for route in [route::MCP, route::LOGS, route::RESTART, route::ENDED] {
        for method in [Method::GET, Method::POST, Method::DELETE] {
            assert_eq!(sidecar.send(method, route, HeaderMap::new()).await.status(), StatusCode::UNAUTHORIZED);
        }
    }
    assert_eq!(sidecar.send(Method::GET, route::HEALTH, HeaderMap::new()).await.status(), StatusCode::OK);
}

#[tokio::test]
async fn an_early_exit_comes_back_with_its_code_and_a_redacted_log() {
    let sidecar = Sidecar::start(FAILING).await;
    assert_eq!(sidecar.connect_as(TOKEN, CURRENT).await.err(), Some(Failure::Exited(3)));
    assert_eq!(sidecar.log().await[0], "bad key [REDACTED]");
}
