//! Metrics, the log's format, and stopping without losing a call.

use mcplane_tests::{Instance, Setup, Upstream, assert_names_only_metrics_of, eventually, server};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::scene::*;

#[tokio::test]
async fn calls_are_counted_under_labels_that_no_caller_chooses_and_the_chart_names_only_real_metrics() {
    let scene = Scene::start().await;
    let (agent, admin) = (scene.tainted("counted").await, &scene.instance.admin);
    agent.call("web", "read", json!({"error": {"code": 1, "message": "invented"}})).await;
    for number in 0..3 {
        agent.call(&format!("invented{number}"), "read", json!({})).await.refused(404, "tool_not_found");
    }
    let last = r#"mcplane_calls_total{server="",decision="deny",outcome="tool_not_found"} 3"#;
    let scrape = async || admin.get("/metrics").await.text;
    let text = eventually(async || Some(scrape().await).filter(|text| text.contains(last)).ok_or(last)).await;
    for expected in [
        r#"mcplane_calls_total{server="web",decision="ask",outcome="external_tools"} 1"#,
        r#"mcplane_calls_total{server="web",decision="allow",outcome="ok"} 1"#,
        r#"mcplane_calls_total{server="web",decision="allow",outcome="tool_error"} 1"#,
        r#"mcplane_call_duration_seconds_count{server="web"} 2"#,
        r#"mcplane_server_ready{server="web",reason="Connected"} 1"#,
        r#"mcplane_server_tools{server="notes"} 2"#,
        "mcplane_database_current 1",
    ] {
        assert!(text.lines().any(|line| line == expected), "no {expected} in {text}");
    }
    assert!(!text.contains("invented") && !text.contains("counted"), "{text}");

    ["alerts.yaml", "dashboard.json"].into_iter().for_each(|file| assert_names_only_metrics_of(&text, file));

    scene.instance.rewrite("");
    until("a deleted server's series are gone", async || !scrape().await.contains("\"web\"")).await;
}

#[tokio::test]
async fn the_log_can_be_json() {
    let arguments = vec!["--log-format=json".into()];
    let mut instance = Setup { arguments, ..Setup::default() }.start().await;
    instance.stop(Signal::TERM).await;
    let last: Value = serde_json::from_str(instance.log().lines().last().unwrap()).unwrap();
    assert_eq!((&last["level"], &last["message"]), (&json!("INFO"), &json!("shutting down")));
}

#[tokio::test]
async fn during_the_shutdown_delay_requests_are_served_and_their_connections_ended() {
    let arguments = vec!["--shutdown-delay=1h".into()];
    let mut instance: Instance = Setup { arguments, ..Setup::default() }.start().await;
    let is_ended = async || {
        let reply = instance.agent.get("/v1/tools").await;
        assert_eq!(reply.status, 200);
        reply.headers.get("connection").is_some_and(|value| value == "close")
    };
    assert!(!is_ended().await);
    kill_process(instance.pid(), Signal::TERM).unwrap();
    until("the client is sent away", is_ended).await;
    instance.stop(Signal::TERM).await;
}

#[tokio::test]
async fn a_server_that_waits_for_each_users_login_is_ready_and_one_that_waits_for_everyones_is_not() {
    let upstream = Upstream::start().await;
    let logins =
        [("each", json!({"userKey": {}}), "True"), ("all", json!({"oauth": {"flow": "SharedLogin"}}), "False")];
    let instance = Instance::start(&[]).await;
    for (name, mut remote, status) in logins {
        remote["url"] = upstream.url.as_str().into();
        instance.admin.apply(&[server(name, json!({"remote": remote}))]).await.ok();
        assert_eq!(instance.admin.reason(name, "LoginRequired").await["status"]["conditions"][0]["status"], status);
        let series =
            format!(r#"server_ready{{server="{name}",reason="LoginRequired"}} {}"#, u8::from(status == "True"));
        assert!(instance.admin.get("/metrics").await.text.contains(&series), "{series}");
    }
}
