//! Rate limits.

use futures::future::join_all;
use mcplane_tests::{Api, eventually, resource};
use serde_json::{Value, json};

use crate::scene::*;

fn limits(limits: Value) -> Value {
    resource("McpPolicy", "pace", json!({"rateLimits": limits}))
}

async fn status(agent: &Api, server: &str, tool: &str) -> u16 {
    agent.call(server, tool, json!({})).await.status
}

#[tokio::test]
async fn calls_at_once_get_exactly_the_limit_and_then_a_time_to_retry() {
    let mut policy = limits(json!([{"servers": ["db"], "calls": 5, "window": "1h"}]));
    let scene = Scene::with(&[policy.clone()]).await;
    let agent = &scene.instance.agent;
    let statuses = join_all((0..20).map(|_| status(agent, "db", "read"))).await;
    assert_eq!((statuses.iter().filter(|status| **status == 200).count(), scene.db.calls().len()), (5, 5));

    // An edit elsewhere in the policy keeps the count.
    policy["spec"]["rules"] = json!([rule("r", "false", "Deny")]);
    scene.apply(policy).await;
    let reply = agent.call("db", "read", json!({})).await;
    let header: u64 = reply.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=3600).contains(&header) && reply.refused(429, "rate_limited")["retryAfter"] == header);
    let cause = &call(agent, "/mcp", "mcp__db__read", json!({})).await["result"]["_meta"]["dev.mcplane/error"];
    assert!(cause["code"] == "rate_limited" && cause["retryAfter"].is_u64(), "{cause}");
    assert_eq!(status(agent, "web", "read").await, 200);

    scene.apply(limits(json!([{"calls": 1, "window": "200ms"}]))).await;
    for wanted in [429, 200] {
        eventually(async || (status(agent, "db", "read").await == wanted).then_some(()).ok_or(wanted)).await;
    }
}

#[tokio::test]
async fn each_subject_server_or_tool_has_its_own_count() {
    let grants = json!({"standingGrants": [{"subjects": ["bob"], "servers": ["db"]}]});
    let scene = Scene::with(&[claim(), resource("McpPolicy", "bob", grants)]).await;
    let (ann, bob) = (&scene.instance.agent, scene.instance.admin.issue(json!({"subject": "bob"})).await);
    for (per, expected) in [("Subject", [200, 200, 429]), ("Server", [200, 429, 429]), ("Tool", [200, 429, 200])] {
        scene.apply(limits(json!([{"per": per, "calls": 1, "window": "1h"}]))).await;
        let found =
            [status(ann, "db", "read").await, status(&bob, "db", "read").await, status(ann, "db", "write").await];
        assert_eq!(found, expected, "per {per}");
    }
}

#[tokio::test]
async fn a_refused_call_counts_nowhere() {
    let both = json!([{"calls": 2, "window": "1h"}, {"tools": ["write"], "calls": 1, "window": "1h"}]);
    let scene = Scene::unconsented(&[limits(both)]).await;
    let agent = &scene.instance.agent;
    for _ in 0..3 {
        assert_eq!(status(agent, "db", "write").await, 403);
    }
    scene.instance.admin.allow(&agent.call("db", "write", json!({})).await.asks(CONSENT)).await;
    for (tool, expected) in [("write", 200), ("write", 429), ("read", 200), ("read", 429)] {
        assert_eq!(status(agent, "db", tool).await, expected);
    }
}
