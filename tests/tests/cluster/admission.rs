//! What Kubernetes refuses on mcplane's behalf.

use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::kubectl::{assert_refused, becomes};
use crate::release::{Release, memory, npm, remote, resource, secret, stdio};

const DRY_RUN: &str = "create --dry-run=server";

fn from_api(mut manifest: Value) -> Value {
    manifest["metadata"]["labels"]["mcplane.dev/origin"] = "api".into();
    manifest
}

#[test]
fn invalid_resources_are_refused_with_their_cause() {
    let release = Release::install("validation");
    let server = |spec| resource("McpServer", "x", spec);
    let url = "https://example.com/mcp";
    let cases = [
        (server(json!({})), "exactly one of stdio and remote"),
        (server(json!({"stdio": {"command": ["x"]}, "remote": {"url": url}})), "exactly one of stdio and remote"),
        (stdio("x", json!({"command": ["x"], "npm": npm("memory")})), "exactly one of npm, pypi and command"),
        (stdio("x", json!({"npm": {"package": "a", "version": "latest"}})), "must be an exact version"),
        (stdio("x", json!({"npm": {"package": "--eval", "version": "1"}})), "must be a package name"),
        (stdio("x", json!({"command": ["x"], "env": [{"name": "A"}]})), "exactly one of value and valueFrom"),
        (server(json!({"remote": {"url": "https://user:key@example.com"}})), "no credentials"),
        (server(json!({"remote": {"url": url, "headers": [{"name": "Host", "value": "a"}]}})), "set by mcplane"),
        (server(json!({"remote": {"url": url}, "timeouts": {"call": "soon"}})), "length of time"),
        (server(json!({"remote": {"url": url, "bearer": "a"}})), "unknown field"),
        (remote(&"x".repeat(33)), "at most 32"),
        (resource("McpInstance", "other", json!({})), "must be named default"),
        (resource("McpPolicy", "x", json!({"standingGrants": [{"servers": ["x"]}]})), "at least one subject"),
    ];
    for (manifest, cause) in cases {
        assert_refused(release.send(DRY_RUN, &manifest), cause);
    }
    release.send(DRY_RUN, &server(json!({"remote": {"url": url}, "timeouts": {"call": "1m30s"}}))).unwrap();

    // Kubernetes cannot compile a rule, so it stores this.
    let policy = |when| resource("McpPolicy", "x", json!({"rules": [{"name": "r", "when": when, "action": "Deny"}]}));
    for (when, words) in [("tool ==", "rule r does not compile"), ("toool == 'a'", "toool"), ("false", "Compiled")] {
        release.apply(&policy(when));
        becomes(true, || release.run("events --for mcppolicy/x").contains(words));
    }
}

#[test]
fn a_claim_stops_and_refuses_stdio_servers_but_those_that_an_administrator_names() {
    let release = Release::install("gate");
    let gateway = Gateway::of(&release);
    let is_gated =
        |manifest: &Value| release.send(DRY_RUN, manifest).is_err_and(|error| error.contains("stdio_forbidden"));
    release.apply(&memory("early"));
    release.run("wait --for=condition=WorkloadReady mcps/early --timeout=2m");

    let (status, reply) = gateway.send(&gateway.admin, "POST /v1/instance/claim", json!({"ownerSubject": "ops"}));
    assert!(status < 300, "{reply}");
    release.await_reason("early", "StdioForbidden");
    becomes([""; 0], || release.owned_by("early"));
    becomes(true, || is_gated(&memory("late")));
    release.send(DRY_RUN, &remote("late")).unwrap();
    assert_refused(release.patch("mcps/early", json!({"spec": {"stdio": {"args": ["more"]}}})), "stdio_forbidden");
    release.run("label mcps/early still=editable");

    let allowed = json!([{"name": "early"}, {"name": "late"}, {"name": "foreign", "namespace": "elsewhere"}]);
    release.set_instance(json!({"allowedStdioServers": allowed}));
    release.await_ready("early");
    becomes(true, || release.send(DRY_RUN, &memory("late")).is_ok());
    assert!([memory("other"), memory("foreign"), from_api(memory("late"))].iter().all(is_gated));
    let (_, reply) = gateway.send(&gateway.admin, "PUT /v1/servers/late", json!({"spec": memory("late")["spec"]}));
    assert_eq!(reply["code"], "stdio_forbidden");

    // Deleting the instance opens nothing, also after a restart and an upgrade.
    release.run("delete mcpinstance/default");
    release.await_reason("early", "StdioForbidden");
    release.restart("operator");
    release.deploy("--set admission.failClosed=true");
    becomes(true, || release.send(DRY_RUN, &memory("late")).is_err_and(|error| error.contains("no params found")));
    assert_eq!(release.names("mcpinstances"), [""; 0]);
    becomes([""; 0], || release.owned_by("early"));
}

#[test]
fn the_api_changes_only_what_it_created() {
    let release = Release::install("api");
    let gateway = Gateway::of(&release);
    let send = |route: &str, body| gateway.send(&gateway.admin, route, body);
    let body = |name: &str, token: &str| {
        let bearer = json!({"secretKeyRef": {"name": name, "key": "token"}});
        let remote = json!({"url": "http://127.0.0.1:1/mcp", "bearerToken": bearer});
        json!({"spec": {"remote": remote, "enabled": true}, "secrets": {"token": token}})
    };
    for token in ["first-token", "second-token"] {
        let (status, reply) = send("PUT /v1/servers/mine", body("mine", token));
        assert!(status < 300, "{reply}");
        assert_eq!(release.secret_value("mine", "token"), token);
    }
    release.await_reason("mine", "Unreachable");
    assert!(send("DELETE /v1/servers/mine", Value::Null).0 < 300);
    assert_eq!(release.names("mcps,secrets -l mcplane.dev/origin=api"), [""; 0]);

    release.apply(&remote("theirs"));
    release.await_reason("theirs", "Unreachable");
    release.run("create secret generic unseen --from-literal=token=untouched");
    for name in ["theirs", "unseen", "mcplane-tokens"] {
        assert_eq!(send(&format!("PUT /v1/servers/{name}"), body(name, "third-token")).0, 409, "{name}");
    }
    assert_eq!(send("DELETE /v1/servers/theirs", Value::Null).0, 409);
    assert_eq!(release.secret_value("unseen", "token"), "untouched");
}

#[test]
fn kubernetes_holds_the_gateway_to_its_ownership_rule() {
    let release = Release::install("ownership");
    release.apply(&remote("theirs"));
    release.apply(&secret("theirs", json!({"key": "value"})));
    release.apply(&from_api(remote("mine")));
    release.set_instance(json!({"ownerSubject": "ops"}));
    let gateway = format!("--as=system:serviceaccount:{}:mcplane-gateway --dry-run=server", release.0);
    let create = |manifest: Value| release.send(&format!("create {gateway}"), &manifest);
    let replace = |manifest: Value| release.send(&format!("replace {gateway}"), &manifest);
    let delete = |what: &str| release.attempt(&format!("delete {what} {gateway}"));
    let instance = |spec| resource("McpInstance", "default", spec);
    let mut account_token = from_api(secret("token", json!({})));
    account_token["type"] = "kubernetes.io/service-account-token".into();
    account_token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": "mcplane-operator"});
    becomes(true, || delete("mcps/theirs").is_err());

    let not_its_own = [
        create(remote("unlabelled")),
        replace(remote("mine")),
        replace(from_api(remote("theirs"))),
        replace(from_api(secret("theirs", json!({})))),
        delete("mcps/theirs"),
        delete("secret/mcplane-tokens"),
    ];
    not_its_own.into_iter().for_each(|outcome| assert_refused(outcome, "only what it created"));
    assert_refused(create(account_token), "only Opaque");
    assert_refused(create(from_api(secret("mcp-x.launch", json!({})))), "reserved");
    assert_refused(replace(instance(json!({}))), "cannot undo a claim");
    let excepting = json!({"ownerSubject": "ops", "allowedStdioServers": [{"name": "x"}]});
    assert_refused(replace(instance(excepting)), "through Kubernetes only");
    assert_refused(delete("deployment/mcplane-operator"), "cannot delete resource");

    let its_own = [
        create(from_api(remote("new"))),
        create(from_api(secret("new", json!({})))),
        replace(from_api(remote("mine"))),
        replace(instance(json!({"ownerSubject": "ops", "enabled": false}))),
        delete("mcps/mine"),
    ];
    its_own.into_iter().for_each(|outcome| drop(outcome.unwrap()));
}
