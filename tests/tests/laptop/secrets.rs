//! A secret sent through the API goes only where it was sent for.

use mcplane_tests::{Api, Instance, Reply, Upstream, secret, server};
use serde_json::{Value, json};

use crate::scene::*;

const VALUE: &str = "first-secret-value";

fn spec(upstream: &Upstream, secret: &str) -> Value {
    json!({"enabled": true, "remote": {"url": upstream.url, "bearerToken": reference(secret, "token")}})
}

async fn put(admin: &Api, spec: &Value, secrets: Value) -> Reply {
    admin.put("/v1/servers/web", json!({"spec": spec, "secrets": secrets})).await
}

fn has_seen(upstream: &Upstream, value: &str) -> bool {
    let mut received = upstream.received().into_iter();
    received.any(|(headers, _)| headers.get("authorization").is_some_and(|sent| *sent == format!("Bearer {value}")))
}

#[tokio::test]
async fn a_key_is_kept_replaced_or_cleared_and_never_read_back() {
    let (upstream, instance) = (Upstream::start().await, Instance::start(&[]).await);
    let (admin, spec) = (&instance.admin, spec(&upstream, "web"));
    let keys = async |secrets| put(admin, &spec, secrets).await.ok()["secretKeys"].take();
    assert_eq!(keys(json!({"token": VALUE, "spare": "x"})).await, json!(["spare", "token"]));
    assert_eq!(keys(json!({"spare": null})).await, json!(["token"]));
    assert_eq!(keys(json!({})).await, json!(["token"]));
    put(admin, &spec, json!({"token": ""})).await.refused(400, "invalid_request");
    assert!(!admin.ready("web").await.to_string().contains(VALUE) && has_seen(&upstream, VALUE));

    keys(json!({"token": "second-secret-value"})).await;
    admin.ready("web").await;
    assert!(has_seen(&upstream, "second-secret-value"));
    assert_eq!(keys(json!({"token": null})).await, json!([]));
    admin.reason("web", "SecretMissing").await;
    keys(json!({"token": VALUE})).await;
    admin.delete("/v1/servers/web").await.ok();
    assert!(items(admin, "/v1/secrets").await.is_empty());
}

#[tokio::test]
async fn a_new_destination_or_an_end_to_redaction_discards_what_is_not_sent_again() {
    let (home, away, instance) = (Upstream::start().await, Upstream::start().await, Instance::start(&[]).await);
    let (admin, original) = (&instance.admin, spec(&home, "web"));
    let mut unredacted = original.clone();
    unredacted["remote"]["bearerToken"]["secretKeyRef"]["redact"] = json!(false);
    let reason = async |spec| admin.post("/v1/servers/web/test", json!({"spec": spec})).await.ok()["reason"].take();
    for changed in [spec(&away, "web"), unredacted] {
        for way in ["put", "put with another key", "apply"] {
            put(admin, &original, json!({"token": VALUE})).await.ok();
            assert_eq!(reason(changed.clone()).await, "SecretMissing");
            assert_eq!(reason(original.clone()).await, "Connected", "a dry run discards nothing");
            match way {
                "put" => put(admin, &changed, json!({})).await.ok(),
                "apply" => admin.apply(&[server("web", changed.clone())]).await.ok(),
                _ => put(admin, &changed, json!({"other": "x"})).await.ok(),
            };
            admin.reason("web", "SecretMissing").await;
            put(admin, &original, json!({})).await.ok();
            admin.reason("web", "SecretMissing").await;
        }
    }
    assert!(away.received().is_empty());
    put(admin, &spec(&away, "web"), json!({"token": VALUE})).await.ok();
    admin.ready("web").await;
    assert!(has_seen(&away, VALUE));
}

#[tokio::test]
async fn a_spec_cannot_refer_to_a_secret_that_was_not_sent_with_it() {
    let (home, away) = (Upstream::start().await, Upstream::start().await);
    let instance = Instance::start(&[secret("filed", json!({"token": VALUE}))]).await;
    let admin = &instance.admin;
    admin.apply(&[server("web", spec(&home, "shared")), secret("shared", json!({"token": VALUE}))]).await.ok();
    for name in ["filed", "shared"] {
        let body = json!({"spec": spec(&away, name)});
        admin.put("/v1/servers/other", body.clone()).await.refused(403, "secret_forbidden");
        admin.post("/v1/servers/other/test", body.clone()).await.refused(403, "secret_forbidden");
        admin.apply(&[server("other", spec(&away, name))]).await.refused(403, "secret_forbidden");
        // Nor by taking the Secret's name.
        admin.put(&format!("/v1/servers/{name}"), body.clone()).await.refused(403, "secret_forbidden");
        assert_ne!(admin.post(&format!("/v1/servers/{name}/test"), body).await.json["ok"], true);
    }
    assert!(away.received().is_empty());

    admin.apply(&[secret("shared", json!({"token": "rotated-alone"}))]).await.ok();
    admin.ready("web").await;
    assert!(has_seen(&home, "rotated-alone"));
}

#[tokio::test]
async fn a_secret_without_the_label_is_out_of_reach() {
    let (upstream, mut unlabelled) = (Upstream::start().await, secret("web", json!({"token": VALUE})));
    unlabelled["metadata"]["labels"].take();
    let instance = Instance::start(&[server("web", spec(&upstream, "web")), unlabelled]).await;
    instance.admin.reason("web", "SecretMissing").await;
    assert!(upstream.received().is_empty());
}

#[tokio::test]
async fn a_new_value_for_a_variable_is_a_new_destination() {
    let (upstream, instance) = (Upstream::start().await, Instance::start(&[]).await);
    let spec = |tenant: &str| {
        let remote = json!({
            "url": format!("{}/{{tenant}}", upstream.url),
            "variables": [{"name": "tenant", "value": tenant}],
            "bearerToken": {"secretKeyRef": {"name": "s", "key": "token"}},
        });
        json!({"enabled": true, "remote": remote})
    };
    let secrets = json!({"token": "the-tenants-secret"});
    instance.admin.put("/v1/servers/s", json!({"spec": spec("acme"), "secrets": secrets})).await.ok();
    let id = instance.agent.call("s", "read", json!({})).await.asks("external_tools");
    assert_eq!(
        instance.admin.get(&format!("/v1/approvals/{id}")).await.ok()["destination"],
        format!("{}/acme", upstream.url)
    );
    instance.admin.allow(&id).await;
    instance.agent.call("s", "read", json!({})).await.ok();

    instance.admin.put("/v1/servers/s", json!({"spec": spec("other")})).await.ok();
    instance.admin.reason("s", "SecretMissing").await;
    instance.admin.put("/v1/servers/s", json!({"spec": spec("other"), "secrets": secrets})).await.ok();
    instance.agent.call("s", "read", json!({})).await.asks("external_tools");
    instance.admin.put("/v1/servers/s", json!({"spec": spec(".."), "secrets": secrets})).await.ok();
    instance.admin.reason("s", "InvalidSpec").await;
}

#[tokio::test]
async fn an_approved_call_carries_only_what_was_shown_and_the_trail_holds_no_token() {
    let upstream = Upstream::start().await;
    let instance = Instance::start(&[upstream.server("s")]).await;
    let id = instance.agent.call("s", "write", json!({"n": 2})).await.asks("external_tools");
    let path = format!("/v1/approvals/{id}");
    instance.agent.post(&path, json!({"decision": "allow"})).await.refused(403, "forbidden");
    instance.admin.post(&path, json!({"decision": "allow", "scope": "call"})).await.ok();
    let params = json!({"name": "mcp__s__write", "arguments": {"n": 2}, "more": "unseen", "_meta": {"x": "unseen"}});
    instance
        .agent
        .post("/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
        .await
        .ok();
    let [call] = &upstream.calls()[..] else { panic!("one call was sent") };
    assert!(call["arguments"] == json!({"n": 2}) && !call.to_string().contains("unseen"), "{call}");

    let token = &instance.admin.token;
    instance.agent.in_conversation(token).call("s", "read", json!({})).await.refused(400, "invalid_request");
    instance.agent.call("s", token, json!({})).await.refused(404, "tool_not_found");
    let trail = instance.admin.get("/v1/audit/export").await.text;
    assert!(
        !trail.contains(token)
            && [r#""reason":"forbidden""#, r#""reason":"used""#].iter().all(|part| trail.contains(part)),
        "{trail}"
    );
}
