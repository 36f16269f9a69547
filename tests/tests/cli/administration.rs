//! `claim`, `token` and `audit`.

use mcplane_tests::shell::{Running, admin, agent, as_admin, stdio_after, terminal};
use mcplane_tests::{Instance, Postgres, Setup, Upstream, standing_grant};
use serde_json::{Value, json};

#[tokio::test]
async fn a_claim_says_what_stops_before_it_is_confirmed() {
    let instance = Instance::start(&[stdio_after("local", "")]).await;
    let warning = "These servers will stop: local.";
    admin(&instance, &["claim", "ops", "--dry-run"]).await.ok(warning);
    admin(&instance, &["claim", "ops"]).await.fails(warning).says("--yes");
    terminal(&instance, &["claim", "ops"]).answers("[y/N]", "").await.finish().await.fails("Nothing was changed.");
    let mut asking = terminal(&instance, &["claim", "ops"]);
    assert!(asking.sees("[y/N]").await.contains(warning));
    assert_eq!(instance.admin.get("/v1/instance").await.ok()["claimed"], false);
    asking.types("y\n").finish().await.ok("Stopped: local");
    instance.admin.reason("local", "StdioForbidden").await;
    admin(&instance, &["claim", "ops", "--yes"]).await.ok("Claimed by: ops");
    admin(&instance, &["claim", "other", "--yes"]).await.fails("claimed by \"ops\"");
}

#[tokio::test]
async fn a_token_is_printed_once_and_works_until_it_is_revoked() {
    let instance = Instance::start(&[]).await;
    let create = ["token", "create", "--role", "admin", "--name", "ci", "--expires-in", "1h", "--group", "a"];
    let token = admin(&instance, &create).await.ok("only this once").out.trim().to_owned();
    agent(&instance, &["token", "list", "--token", &token]).await.ok("ci owner admin person a").never_says(&token);
    let caller = instance.admin.with_token(&token).get("/v1/whoami").await.ok();
    admin(&instance, &["token", "revoke", caller["id"].as_str().unwrap()]).await.ok("is revoked");
    agent(&instance, &["token", "list", "--token", &token]).await.fails("not known");
    admin(&instance, &["token", "create", "--role", "admin", "--kind", "agent"]).await.fails("Only a person");
}

#[tokio::test]
async fn the_audit_trail_is_filtered_followed_and_exported() {
    let upstream = Upstream::start().await;
    let instance = Instance::start(&[upstream.server("web"), standing_grant(&["web"])]).await;
    let read =
        async |conversation| instance.agent.in_conversation(conversation).call("web", "read", json!({})).await.ok();
    read("first").await;
    let following = Running::start(&mut as_admin(&instance, &["audit", "--follow", "--tool", "read", "-o", "json"]));
    following.sees("first").await;
    instance.agent.in_conversation("first").call("web", "write", json!({})).await.asks("write_review");
    read("second").await;
    following.sees("second").await;
    read("third").await;
    following.sees("third").await;

    let conversations = |lines: &str| -> Vec<Value> {
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["conversation"].take()).collect()
    };
    assert_eq!(conversations(&following.sees("third").await), ["first", "second", "third"]);
    let export = admin(&instance, &["audit", "--export", "--event", "call", "--since", "1h"]).await;
    assert_eq!(conversations(&export.out), ["first", "first", "second", "third"]);
    admin(&instance, &["audit", "--decision", "ask"]).await.ok("call owner web write ask").never_says("web read");
    assert_eq!(
        admin(&instance, &["audit", "-n", "2", "-o", "json"]).await.json()["items"][0]["conversation"],
        "second"
    );
    admin(&instance, &["audit", "--summary"]).await.ok("Who called what").ok("owner agent.token web write");
    admin(&instance, &["audit", "--until", "2001-01-01"]).await.ok("no such entries");
    admin(&instance, &["audit", "--since", "lately"]).await.exits(2, "must be like 2h");
}

#[tokio::test]
async fn a_server_that_one_replica_has_just_enabled_can_be_disabled_at_another() {
    let (postgres, upstream) = (Postgres::start().await, Upstream::start().await);
    let one = Setup::on(&postgres).start().await;
    let other = one.replica().await;
    let enabled = json!({"spec": {"remote": {"url": upstream.url}, "enabled": true}});
    for round in 1..=5 {
        one.admin.put("/v1/servers/web", enabled.clone()).await.ok();
        let server = other.admin.post("/v1/servers/web/disconnect", json!({})).await.ok();
        assert_eq!((&server["spec"]["enabled"], &server["metadata"]["generation"]), (&json!(false), &json!(2 * round)));
    }
}
