//! Where a secret goes, and where it must not.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::kubectl::becomes;
use crate::release::{Release, from_secret, npm, resource, secret, stdio};

const MARKERS: [&str; 2] = ["marker-first-8c41d7e0", "marker-second-2b96fa35"];

#[test]
fn a_rotated_secret_reaches_its_server_and_shows_nowhere_else() {
    let release = Release::install("secrets");
    let gateway = Gateway::of(&release);
    let key = from_secret("KEY", "values", "key");
    let mut edition = from_secret("EDITION", "values", "edition");
    edition["valueFrom"]["secretKeyRef"]["redact"] = false.into();
    let leak = "console.error('refused', process.argv[1]); process.exit(1)";
    let remote = json!({"url": "http://127.0.0.1:1/mcp?key={KEY}", "variables": [key]});
    release.apply(&stdio("everything", json!({"npm": npm("everything"), "env": [key, edition]})));
    release.apply(&stdio("leaky", json!({"command": ["node", "-e", leak, "$(KEY)"], "env": [key]})));
    release.apply(&resource("McpServer", "dialled", json!({"remote": remote})));

    release.run(&format!("create secret generic values --from-literal=key={} --from-literal=edition=x", MARKERS[0]));
    release.await_reason("everything", "SecretMissing");
    assert_eq!(release.owned_by("everything"), [""; 0], "the Secret has no label");

    let mut seen = String::new();
    for (round, marker) in MARKERS.into_iter().enumerate() {
        let edition = format!("edition-{round}");
        release.apply(&secret("values", json!({"key": marker, "edition": edition})));
        if round == 0 {
            release.await_ready("everything");
            gateway.consent(&gateway.agent, "everything__get-env", json!({}));
        }
        becomes(true, || {
            let reply = gateway.call_as(&gateway.agent, "everything__get-env", json!({})).1.to_string();
            seen += &reply;
            reply.contains(&edition) && reply.contains("[REDACTED]")
        });
        release.await_reason("leaky", "ProcessExited");
        release.await_reason("dialled", "Unreachable");
        let logs = || gateway.send(&gateway.admin, "GET /v1/servers/leaky/logs", Value::Null).1.to_string();
        becomes(true, || logs().contains("refused [REDACTED]"));
        seen += &logs();
        seen += &gateway.send(&gateway.admin, "GET /v1/servers", Value::Null).1.to_string();
        seen += &release.run("get mcplane,deploy,replicaset,pod,service,networkpolicy,event,lease -o yaml");
        seen += &release.run("get secret -l mcplane.dev/server -o jsonpath={..metadata}");
        for pod in release.names("pod") {
            seen += &release.attempt(&format!("logs --all-containers {pod}")).unwrap_or_default();
        }
    }
    assert!(seen.contains("mcplane-sidecar listens") && seen.contains("holding the lease"), "the logs were read");
    let key = release.secret_value("mcplane-key", "master.key");
    for value in MARKERS.into_iter().chain([&*gateway.admin, &gateway.agent, &key]) {
        assert!(!seen.contains(value) && !seen.contains(&BASE64_STANDARD.encode(value)), "{value} leaked");
    }
}
