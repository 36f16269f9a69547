//! Children: how they start, fail and end, and the switches that stop them.

use mcplane_tests::{Instance, Setup, Upstream, manifest, server, standing_grant};
use rustix::process::Signal;
use serde_json::json;

use crate::scene::*;

#[tokio::test]
async fn no_child_or_grandchild_outlives_mcplane() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut instance = Instance::start(&[unruly("stubborn", json!({"args": ["--stubborn"]}))]).await;
        instance.admin.ready("stubborn").await;
        let processes = descendants(&instance);
        assert_eq!(processes.iter().filter(|(_, command)| command.contains("--stubborn")).count(), 2);
        instance.stop(signal).await;
        for (pid, _) in processes {
            ended(pid).await;
        }
    }
}

#[tokio::test]
async fn a_broken_server_says_what_to_do_and_holds_up_no_other() {
    let command = |name, command| server(name, json!({"stdio": {"command": command}}));
    // Bound and not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let Scene { instance: Instance { admin, agent, .. }, .. } = &Scene::with(&[
        command("missing", json!(["no-such-runtime"])),
        command("exits", json!(["sh", "-c", "echo bad flag >&2; exit 3"])),
        with(command("hangs", json!(["sleep", "300"])), "timeouts", json!({"startup": "1s"})),
        with(command("slow", json!(["sleep", "300"])), "timeouts", json!({"startup": "1h"})),
        server("away", json!({"remote": {"url": format!("http://{}/mcp", closed.local_addr().unwrap())}})),
        unruly("keyless", json!({"env": [{"name": "API_KEY", "valueFrom": reference("absent", "key")}]})),
        standing_grant(&["web", "exits"]),
    ])
    .await;
    admin.with_token("").get("/readyz").await.ok();
    read(agent, "web").await.ok();
    assert_eq!(column(agent, "/v1/tools", "server").await, ["notes", "notes", "web", "web"]);
    let cases = [
        ("missing", "RuntimeMissing", "Install \"no-such-runtime\""),
        ("exits", "ProcessExited", "code 3. See why with `mcplane logs exits`"),
        ("hangs", "Unresponsive", "spec.timeouts.startup"),
        ("slow", "Starting", "Waiting"),
        ("away", "Unreachable", "spec.remote.url"),
        ("keyless", "SecretMissing", "no Secret \"absent\""),
    ];
    for (name, reason, advice) in cases {
        let ready = admin.reason(name, reason).await["status"]["conditions"][0].take();
        assert!(ready["status"] == "False" && ready["message"].as_str().unwrap().contains(advice), "{ready}");
    }
    read(agent, "exits").await.refused(503, "server_unavailable");
    until("it has been started again", async || {
        items(admin, "/v1/servers/exits/logs").await.iter().filter(|line| *line == "bad flag").count() > 1
    })
    .await;
}

#[tokio::test]
async fn a_server_that_exits_in_a_call_fails_that_call_and_is_started_again() {
    let instance = Instance::start(&[unruly("tool", json!({})), standing_grant(&["tool"])]).await;
    let first = about(&instance.agent, "tool").await["pid"].take();
    instance.agent.call("tool", "exit", json!({})).await.refused(502, "upstream_failed");
    until("it is back", async || instance.agent.call("tool", "about", json!({})).await.status == 200).await;
    assert_ne!(about(&instance.agent, "tool").await["pid"], first);
    let log = items(&instance.admin, "/v1/servers/tool/logs").await;
    assert_eq!(log.iter().filter(|line| *line == "last words with").count(), 1, "the call is not replayed: {log:?}");
}

#[tokio::test]
async fn a_grandchild_ends_when_its_server_exits_or_is_deleted() {
    let instance = Instance::start(&[standing_grant(&["tool"])]).await;
    instance.admin.apply(&[unruly("tool", json!({"args": ["--stubborn"]}))]).await.ok();
    for exits in [true, false] {
        until("it is up", async || instance.agent.call("tool", "about", json!({})).await.status == 200).await;
        let mut family = descendants(&instance);
        family.retain(|(_, command)| command.contains("--stubborn"));
        assert_eq!(family.len(), 2, "{family:?}");
        match exits {
            true => instance.agent.call("tool", "exit", json!({})).await.refused(502, "upstream_failed"),
            false => instance.admin.delete("/v1/servers/tool").await.ok(),
        };
        for (pid, _) in family {
            ended(pid).await;
        }
    }
}

#[tokio::test]
async fn a_call_that_hangs_times_out_and_is_not_sent_again() {
    let upstream = Upstream::start().await;
    let impatient = with(upstream.server("web"), "timeouts", json!({"call": "1s"}));
    let instance = Instance::start(&[impatient, standing_grant(&["web"])]).await;
    instance.agent.call("web", "read", json!({"hang": true})).await.refused(504, "upstream_timeout");
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn a_child_gets_what_it_declares_and_little_else() {
    let stdio = json!({"env": [{"name": "DECLARED", "value": "yes"}], "inheritEnv": ["NAMED"]});
    let environment = [("AMBIENT_KEY", "ambient"), ("NAMED", "named")].map(|(name, value)| (name.into(), value.into()));
    let manifest = manifest(&[unruly("tool", stdio), standing_grant(&["tool"])]);
    let instance = Setup { manifest, environment: environment.into(), ..Setup::default() }.start().await;
    let env = about(&instance.agent, "tool").await["env"].take();
    assert!(env["DECLARED"] == "yes" && env["NAMED"] == "named" && env["PATH"].is_string(), "{env}");
    assert!(env.get("AMBIENT_KEY").is_none() && env.get("CARGO").is_none(), "{env}");
}

#[tokio::test]
async fn each_switch_stops_the_process_hides_the_tools_and_refuses_the_calls() {
    let mut instance = Instance::start(&[standing_grant(&["tool", "web"])]).await;
    assert!(items(&instance.admin, "/v1/servers").await.is_empty());
    let upstream = Upstream::start().await;
    let on = [unruly("tool", json!({})), upstream.server("web"), settings(json!({}))];
    for switch in ["server", "instance", "environment"] {
        instance.admin.apply(&on).await.ok();
        let pid = about(&instance.agent, "tool").await["pid"].as_i64().unwrap();
        read(&instance.agent, "web").await.ok();
        let calls = upstream.calls().len();
        match switch {
            "server" => {
                instance.admin.post("/v1/servers/tool/disconnect", json!({})).await.ok();
                instance.admin.apply(&[with(upstream.server("web"), "enabled", json!(false))]).await.ok();
            }
            "instance" => drop(instance.admin.apply(&[settings(json!({"enabled": false}))]).await.ok()),
            _ => {
                instance.setup.environment.push(("MCPLANE_ENABLED".into(), "0".into()));
                instance.restart(Signal::TERM).await;
            }
        }
        let Instance { admin, agent, .. } = &instance;
        read(agent, "web").await.refused(403, "disabled");
        agent.call("tool", "about", json!({})).await.refused(403, "disabled");
        assert!(items(agent, "/v1/tools").await.is_empty());
        assert_eq!(rpc(agent, "/mcp", "tools/list", json!({})).await["result"]["tools"], json!([]));
        assert_eq!(agent.get("/v1/instance").await.ok()["enabled"], switch == "server");
        admin.reason("tool", "Disabled").await;
        ended(pid).await;
        assert!(descendants(&instance).iter().all(|(_, command)| !command.contains("unruly")));
        assert_eq!(upstream.calls().len(), calls);
    }
    let body = json!({"spec": unruly("trial", json!({}))["spec"]});
    instance.admin.post("/v1/servers/trial/test", body).await.refused(403, "disabled");
}
