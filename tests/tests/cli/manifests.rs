//! `apply`, `get`, `describe`, `delete`, `test`, `logs` and the switches.

use std::fs;

use mcplane_tests::shell::{Running, admin, agent, as_admin, stdio_after, terminal, write};
use mcplane_tests::{Instance, Upstream, manifest, secret, server, standing_grant};
use serde_json::{Value, json};

const KEY: &str = "marker-0123456789";
const GATE: &str = "until [ -e gate ]; do sleep 0.05; done";

fn with_key(upstream: &Upstream) -> Value {
    let token = json!({"secretKeyRef": {"name": "keys", "key": "token"}});
    server("web", json!({"remote": {"url": upstream.url, "bearerToken": token}}))
}

fn was_sent_key(upstream: &Upstream) -> bool {
    upstream.last_header("authorization") == Some(format!("Bearer {KEY}"))
}

#[tokio::test]
async fn a_directory_is_applied_listed_and_deleted_as_one() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await);
    fs::create_dir(instance.path("all")).unwrap();
    write(&instance, "all/a.yaml", &[with_key(&upstream), standing_grant(&["web"])]);
    write(&instance, "all/b.yml", &[secret("keys", json!({"token": KEY}))]);
    let applied = admin(&instance, &["apply", "-f", "all"]).await.ok("web is ready, with 2 tools");
    assert_eq!(applied.out, "McpPolicy/standing created\nSecret/keys created\nMcpServer/web created\n");
    assert!(was_sent_key(&upstream));
    admin(&instance, &["apply", "-f", "all"]).await.ok("McpServer/web unchanged");

    for words in [&["get", "mcps"][..], &["get", "McpServer", "web"], &["get", "server/web"], &["get", "web"]] {
        agent(&instance, words).await.ok("web True Connected 2 2025-11-25");
    }
    assert_eq!(admin(&instance, &["get", "servers", "-o", "json"]).await.json()["items"][0]["secretKeys"][0], "token");
    admin(&instance, &["get", "web", "-o", "yaml"]).await.ok("kind: McpServer\n");
    admin(&instance, &["get", "secrets"]).await.ok("keys").never_says(KEY);
    admin(&instance, &["describe", "policy", "standing"]).await.ok("- owner");
    admin(&instance, &["describe", "web"]).await.ok(&upstream.url).says("mcp__web__read yes The read tool.");
    admin(&instance, &["get", "policy", "other"]).await.fails("no \"other\"");

    admin(&instance, &["delete", "polcy", "web"]).await.fails("not a kind");
    admin(&instance, &["delete", "servers"]).await.fails("name the servers");
    admin(&instance, &["delete", "server", ".."]).await.fails("not a usable name");
    admin(&instance, &["delete", "-f", "all"]).await.ok("McpServer/web deleted").says("Secret/keys deleted");
    for route in ["servers", "secrets", "policies"] {
        assert_eq!(instance.admin.get(&format!("/v1/{route}")).await.ok()["total"], 0);
    }
    admin(&instance, &["delete", "web"]).await.fails("web");
    admin(&instance, &["delete", "-f", "all", "--ignore-not-found"]).await.ok("").never_says("deleted");
}

#[tokio::test]
async fn a_fault_in_one_file_is_placed_and_nothing_is_sent() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await);
    write(&instance, "good.yaml", &[upstream.server("web")]);
    let bad = "apiVersion: mcplane.dev/v1alpha1\nkind: McpServer\nmetadata: {name: b}\nspec:\n  stdio: {command: [a]}\n  enabld: true\n";
    fs::write(instance.path("bad.yaml"), bad).unwrap();
    let mut running =
        Running::start(&mut as_admin(&instance, &["apply", "-f", "good.yaml", "-f", "bad.yaml", "-f", "-"]));
    running.types("a: [").finish().await.fails("\nbad.yaml:6:3: McpServer/b: spec.enabld").says("\n<stdin>:1:");
    admin(&instance, &["apply", "-f", "good.yaml", "-f", "absent.yaml"]).await.fails("cannot read absent.yaml");
    admin(&instance, &["apply", "-f", "-"]).await.fails("no resources");
    assert_eq!(instance.admin.get("/v1/servers").await.ok()["total"], 0);
}

#[tokio::test]
async fn values_arrive_as_the_manifest_has_them() {
    let instance = Instance::start(&[]).await;
    let arguments = json!(["no", "1e3", "0x10", "~", "", " a: b # c", "<<", "\u{7f}\u{85}\u{2028}\u{feff}é😀\r\n"]);
    let text = manifest(&[server("odd", json!({"enabled": false, "stdio": {"command": ["a"], "args": arguments}}))]);
    let escaped = text.replace("\u{7f}\u{85}\u{2028}\u{feff}", r"\u007f\u0085\u2028\ufeff").replace('\n', "\r\n");
    let mut running = Running::start(&mut as_admin(&instance, &["apply", "-f", "-"]));
    running.types(&format!("\u{feff}# saved on Windows\r\n{escaped}")).finish().await.ok("McpServer/odd created");
    assert_eq!(instance.admin.get("/v1/servers/odd").await.ok()["spec"]["stdio"]["args"], arguments);
}

#[tokio::test]
async fn a_slow_start_shows_progress_and_is_waited_for() {
    let instance = Instance::start(&[standing_grant(&["slow"])]).await;
    write(&instance, "slow.yaml", &[stdio_after("slow", GATE)]);
    admin(&instance, &["apply", "-f", "slow.yaml", "--no-wait"]).await.ok("created");
    admin(&instance, &["apply", "-f", "slow.yaml", "--timeout", "10ms"]).await.fails("not ready (Starting)");
    let mut waiting = [
        Running::start(&mut as_admin(&instance, &["apply", "-f", "slow.yaml"])),
        terminal(&instance, &["call", "slow", "about"]),
    ];
    for running in &waiting {
        running.sees("slow: Waiting for the server to start.").await;
    }
    fs::write(instance.path("gate"), "").unwrap();
    waiting[0].finish().await.ok("slow is ready");
    waiting[1].finish().await.ok("\nabout");
}

#[tokio::test]
async fn a_server_that_fails_is_reported_with_its_last_words() {
    let instance = Instance::start(&[]).await;
    write(&instance, "broken.yaml", &[stdio_after("broken", "echo no licence >&2; exit 7")]);
    admin(&instance, &["test", "-f", "broken.yaml"]).await.fails("broken failed (ProcessExited)").says("no licence");
    admin(&instance, &["apply", "-f", "broken.yaml"]).await.fails("not ready (ProcessExited)").says("no licence");
    agent(&instance, &["tools", "absent"]).await.fails("absent");
}

#[tokio::test]
async fn a_trial_uses_the_secrets_beside_the_server_and_keeps_nothing() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await);
    write(&instance, "web.yaml", &[with_key(&upstream), secret("keys", json!({"other": KEY}))]);
    admin(&instance, &["test", "-f", "web.yaml"]).await.fails("Secret/keys has no key \"token\"");
    write(&instance, "web.yaml", &[with_key(&upstream), secret("keys", json!({"token": KEY}))]);
    admin(&instance, &["test", "-f", "web.yaml"]).await.ok("web passed").says("Tools: read, write");
    assert!(was_sent_key(&upstream));
    admin(&instance, &["test", "web"]).await.fails("web");
    admin(&instance, &["apply", "-f", "web.yaml"]).await.ok("ready");
    assert_eq!(admin(&instance, &["test", "web", "-o", "json"]).await.json()["toolCount"], 2);
}

#[tokio::test]
async fn following_a_log_prints_each_line_once() {
    let talker = stdio_after("talker", &format!("echo one >&2; echo two >&2; {GATE}; echo two >&2; echo three >&2"));
    let instance = Instance::start(&[talker]).await;
    let following = Running::start(&mut as_admin(&instance, &["logs", "talker", "--follow"]));
    following.sees("two").await;
    fs::write(instance.path("gate"), "").unwrap();
    assert_eq!(following.sees("three\n").await, "one\ntwo\ntwo\nthree\n");
    assert_eq!(admin(&instance, &["logs", "talker", "--tail", "1"]).await.out, "three\n");
}

#[tokio::test]
async fn following_a_log_misses_no_line_of_a_burst() {
    let script = format!("echo one >&2; {GATE}; yes same | head -n 5000 >&2; echo last >&2");
    let instance = Instance::start(&[stdio_after("talker", &script)]).await;
    let following = Running::start(&mut as_admin(&instance, &["logs", "talker", "--follow"]));
    following.sees("one").await;
    fs::write(instance.path("gate"), "").unwrap();
    assert_eq!(following.sees("last\n").await.lines().count(), 1 + 5000 + 1);
    instance.admin.get("/v1/servers/talker/logs?after=x").await.refused(400, "invalid_request");
}

#[tokio::test]
async fn a_server_is_switched_off_and_on() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await);
    instance.admin.apply(&[upstream.server("web")]).await.ok();
    admin(&instance, &["disable", "web"]).await.ok("web is disabled");
    admin(&instance, &["reconnect", "web"]).await.fails("mcplane enable web");
    agent(&instance, &["tools", "web"]).await.fails("Disabled");
    admin(&instance, &["enable", "web"]).await.ok("web is ready");
    let handshakes = || upstream.received().iter().filter(|(_, message)| message["method"] == "initialize").count();
    let before = handshakes();
    admin(&instance, &["enable", "web"]).await.ok("web is ready");
    admin(&instance, &["reconnect", "web"]).await.ok("web is ready");
    assert_eq!(handshakes(), before + 1);
    admin(&instance, &["logs", "web"]).await.fails("remote server");
}

#[tokio::test]
async fn a_policy_is_not_ready_while_a_server_that_it_names_is_missing() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await);
    write(&instance, "policy.yaml", &[standing_grant(&["web"])]);
    let applied = admin(&instance, &["apply", "-f", "policy.yaml"]).await.ok("McpPolicy/standing created");
    applied.says(r#"Warning: McpPolicy/standing is not ready. There is no server "web"."#);
    admin(&instance, &["get", "policies"]).await.ok(r#"False There is no server "web"."#);

    instance.admin.apply(&[upstream.server("web")]).await.ok();
    let policy = admin(&instance, &["get", "policy", "standing", "-o", "json"]).await.json();
    assert_eq!(policy["status"]["conditions"][0]["reason"], "InForce");
    write(&instance, "printed.yaml", &[policy]);
    admin(&instance, &["apply", "-f", "printed.yaml"]).await.ok("McpPolicy/standing unchanged").never_says("Warning");

    let pattern = mcplane_tests::resource("McpInstance", "default", json!({"allowedStdioServers": [{"name": "*"}]}));
    write(&instance, "instance.yaml", &[pattern]);
    admin(&instance, &["apply", "-f", "instance.yaml"]).await.fails("give it stdio: true in spec.namespaces");
}
