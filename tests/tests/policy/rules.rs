//! Rules: what they can read, what they win over, and how they fail.

use mcplane_tests::{Reply, Sdk, resource};
use reqwest::Method;
use serde_json::json;

use crate::scene::*;

#[tokio::test]
async fn a_denial_names_its_rule_and_comes_before_any_question() {
    let mut no_prod = rule("no-prod", "server == 'db' && has(arguments.env) && arguments.env == 'prod'", "Deny");
    no_prod["message"] = "Use staging.".into();
    let scene = Scene::unconsented(&[rules(&[rule("look", "tool == 'write'", "Review"), no_prod])]).await;
    let (agent, prod) = (&scene.instance.agent, json!({"env": "prod"}));

    let problem = agent.call("db", "write", prod.clone()).await.refused(403, "policy_denied");
    assert_eq!(problem["rule"], "guard/no-prod");
    assert!(problem["detail"].as_str().unwrap().contains("Use staging."), "{problem}");
    for (path, name) in [("/mcp", "mcp__db__write"), ("/mcp?names=short", "db__write"), ("/mcp/servers/db", "write")] {
        let cause = &call(agent, path, name, prod.clone()).await["result"]["_meta"]["dev.mcplane/error"];
        assert_eq!(*cause, json!({"code": "policy_denied", "rule": "guard/no-prod"}), "{path}");
    }
    let entry = scene.last_call().await;
    assert_eq!([&entry["decision"], &entry["reason"], &entry["rule"]], ["deny", "policy_denied", "guard/no-prod"]);
    assert_eq!((scene.pending().await, scene.db.calls().len()), (json!([]), 0));
    agent.call("db", "read", json!({"env": "test"})).await.asks(CONSENT);
}

#[tokio::test]
async fn conditions_judge_arguments_as_a_server_would_read_them() {
    let scene = Scene::with(&[]).await;
    // Each is a rule, arguments that it lets pass, and arguments that it denies or cannot judge.
    let table: &[(&str, &[&str], &[&str])] = &[
        (
            "arguments.n > 100",
            &[
                r#"{"n":100}"#,
                r#"{"n":1e2}"#,
                r#"{"n":99.99}"#,
                r#"{"n":-0.0}"#,
                r#"{"n":1,"other":0.10000000000000001}"#,
            ],
            &[r#"{"n":100.01}"#, r#"{"n":100.00000000000000001}"#, r#"{"n":1e999}"#, r#"{"n":"5"}"#, "{}"],
        ),
        (
            "arguments.id == 9007199254740993",
            &[r#"{"id":9007199254740992}"#, r#"{"id":18446744073709551615}"#],
            &[r#"{"id":9007199254740993}"#, r#"{"id":9007199254740993.0}"#, r#"{"id":9.007199254740993e15}"#],
        ),
        ("arguments.n == 10.0", &[r#"{"n":10.5}"#], &[r#"{"n":10}"#, r#"{"n":10.0}"#, r#"{"n":9.99999999999999999}"#]),
        ("arguments.n in [1, 2.0]", &[r#"{"n":3}"#], &[r#"{"n":1.0}"#, r#"{"n":2}"#]),
        ("arguments.a.b == 'x'", &[r#"{"a":{"b":"y"}}"#], &[r#"{"a":{"b":"\u0078"}}"#, r#"{"a":"{\"b\":\"x\"}"}"#]),
        ("has(arguments.host) && arguments.host == 'p'", &["{}"], &[r#"{"Host":"p"}"#, r#"{"host":"t","hoſt":"p"}"#]),
        ("has(arguments.install)", &[r#"{"other":{"Install":1}}"#], &[r#"{"Install":1}"#]),
        ("arguments.exists(k, has(arguments[k].env))", &[r#"{"a":{"b":1}}"#], &[r#"{"a":{"Env":1}}"#]),
        ("arguments.to.exists(a, has(a.env))", &[r#"{"to":[{}],"b":{"Env":1}}"#], &[r#"{"to":[{"Env":1}]}"#]),
        ("server == 'web' && arguments.host == 'p'", &[r#"{"Host":"p"}"#], &[]),
        ("arguments.q.matches('(?i)^drop ')", &[r#"{"q":"select"}"#], &[r#"{"q":"DROP t"}"#, r#"{"q":["drop t"]}"#]),
        ("arguments.q.lowerAscii().contains('rm')", &[r#"{"q":"ls"}"#], &[r#"{"q":"RM"}"#, r#"{"q":7}"#]),
        ("arguments.to.exists(a, !a.endsWith('@x'))", &[r#"{"to":["a@x"]}"#], &[r#"{"to":["a@x","b@y"]}"#]),
        ("size(arguments) > 1 || 'k' in arguments", &[r#"{"a":null}"#], &[r#"{"a":1,"b":2}"#, r#"{"k":null}"#]),
        ("arguments.flag", &[r#"{"flag":false}"#], &[r#"{"flag":true}"#, r#"{"flag":0}"#]),
        ("caller == 'owner' && size(groups) == 0 && readOnly && annotations.readOnlyHint", &[], &["{}"]),
        ("method != 'tools/call' || tool != 'read'", &["{}"], &[]),
    ];
    let call = async |arguments: &str| {
        let request = scene.instance.agent.request(Method::POST, "/v1/tools/mcp__db__read/call");
        Reply::to(request.body(format!(r#"{{"arguments":{arguments}}}"#))).await
    };
    for (when, passing, denied) in table {
        scene.apply(rules(&[rule("r", when, "Deny")])).await;
        for (list, code) in [(passing, None), (denied, Some("policy_denied"))] {
            for arguments in *list {
                let reply = call(arguments).await;
                assert_eq!(reply.json["code"].as_str(), code, "{when} on {arguments}: {}", reply.text);
            }
        }
    }
    scene.apply(rules(&[rule("r", "has(arguments.x)", "Review")])).await;
    call(&json!({"many": vec![0; 10_001]}).to_string()).await.refused(403, "policy_denied");
}

#[tokio::test]
async fn what_a_rule_said_of_one_caller_or_definition_is_not_taken_for_another() {
    let grants = resource("McpPolicy", "bob", json!({"standingGrants": [{"subjects": ["bob"], "servers": ["db"]}]}));
    let when = "(caller == 'owner' && tool == 'write') || 'interns' in groups || (tool == 'read' && !readOnly)";
    let scene = Scene::with(&[claim(), grants, rules(&[rule("r", when, "Deny")])]).await;
    let (admin, owner) = (&scene.instance.admin, &scene.instance.agent);
    let bob = admin.issue(json!({"subject": "bob"})).await;
    let intern = admin.issue(json!({"subject": "bob", "groups": ["interns"]})).await;
    for (caller, tool, status) in
        [(&bob, "write", 200), (owner, "read", 200), (owner, "write", 403), (&intern, "write", 403)]
    {
        assert_eq!(caller.call("db", tool, json!({})).await.status, status);
    }
    scene.db.set_tools(json!([mcplane_tests::Upstream::tool("read", false)]));
    admin.post("/v1/servers/db/connect", json!({})).await.ok();
    owner.call("db", "read", json!({})).await.refused(403, "policy_denied");
}

#[tokio::test]
async fn a_rule_that_does_not_compile_is_refused_with_its_place() {
    let scene = Scene::with(&[rules(&[rule("r", "tool == 'write'", "Deny")])]).await;
    for (when, cause) in [
        ("tool ==", "does not compile"),
        ("", "does not compile"),
        ("args.env == 'prod'", "no variable args"),
        ("caller.subject == 'ann'", "caller has no fields"),
        ("tool.startswith('a')", "no function startswith"),
        ("tool.matches('(')", "not a regular expression"),
        ("Message{a: 1} == 1", "cannot build"),
        (&format!("{}true{}", "(".repeat(1000), ")".repeat(1000)), "does not compile"),
        (&("1+".repeat(2000) + "1"), "nested deeper"),
    ] {
        let reply = scene.instance.admin.apply(&[rules(&[rule("r", when, "Deny")])]).await;
        let fault = &reply.refused(400, "invalid_manifest")["faults"][0];
        assert_eq!(fault["field"], "spec.rules[0].when");
        assert!(fault["cause"].as_str().unwrap().contains(cause) && fault["place"].is_array(), "{when}: {fault}");
    }
    scene.instance.agent.call("db", "write", json!({})).await.refused(403, "policy_denied");
}

#[tokio::test]
async fn a_review_wins_over_every_grant_and_allows_one_exact_call() {
    let scene = Scene::with(&[]).await;
    let (admin, agent) = (&scene.instance.admin, &scene.instance.agent);
    let always = async |id: String| {
        admin.post(&format!("/v1/approvals/{id}"), json!({"decision": "allow", "scope": "always"})).await.ok()
    };
    let write = async |text: &str| agent.call("db", "write", json!({"text": text})).await;
    agent.call("web", "read", json!({})).await.ok();
    always(write("a").await.asks(REVIEW)).await;
    write("a").await.ok();
    write("b").await.ok();

    scene.apply(rules(&[rule("look", "tool == 'write'", "Review")])).await;
    let decided = always(write("a").await.asks(REVIEW)).await;
    assert_eq!([&decided["rule"], &decided["scope"]], ["guard/look", "call"]);
    write("b").await.asks(REVIEW);
    write("a").await.ok();
    let entry = scene.last_call().await;
    assert_eq!([&entry["reason"], &entry["rule"]], ["reviewed", "guard/look"]);
    admin.allow(&write("a").await.asks(REVIEW)).await;

    scene.apply(rules(&[rule("never", "tool == 'write'", "Deny")])).await;
    write("a").await.refused(403, "policy_denied");
    assert_eq!(scene.db.calls().len(), 3);
}

#[tokio::test]
async fn a_review_is_asked_for_in_the_client_by_a_link_and_never_by_a_form() {
    let scene = Scene::with(&[rules(&[rule("look", "true", "Review")])]).await;
    let admin = &scene.instance.admin;
    let agent = admin.issue(json!({"formApproval": true})).await;
    for era in ["legacy", "modern"] {
        let job = json!({
            "url": format!("{}/mcp", scene.instance.url), "era": era,
            "headers": {"Authorization": format!("Bearer {}", agent.token)},
            "elicitation": {"modes": ["form", "url"], "answer": {"action": "accept"}},
            "steps": [{"method": "tools/call", "params": {"name": "mcp__db__read", "arguments": {"era": era}}}],
        });
        let person = async {
            let pending = async || {
                admin.get("/v1/approvals").await.json["items"][0]["id"].as_str().map(String::from).ok_or("none")
            };
            let id = mcplane_tests::eventually(pending).await;
            assert_eq!(admin.get(&format!("/v1/approvals/{id}?wait=1")).await.ok()["rule"], "guard/look");
            admin.allow(&id).await;
        };
        let (report, ()) = tokio::join!(Sdk::TypeScriptV2.run(job), person);
        assert_eq!(report["questions"][0]["params"]["mode"], "url", "{report}");
        assert!(text(&report["steps"][0]).contains(era), "{report}");
    }
}

#[tokio::test]
async fn a_rule_sees_taint_at_once_however_often_it_passed_before() {
    let scene = Scene::with(&[rules(&[rule("sealed", "tainted && server == 'db'", "Deny")])]).await;
    let agent = scene.instance.agent.in_conversation("one");
    for _ in 0..3 {
        agent.call("db", "read", json!({})).await.ok();
    }
    agent.call("web", "read", json!({})).await.ok();
    agent.call("db", "read", json!({})).await.refused(403, "policy_denied");
    // Under a standing grant, a new id sheds nothing.
    agent.in_conversation("two").call("db", "read", json!({})).await.refused(403, "policy_denied");
    assert_eq!(scene.db.calls().len(), 3);
}

#[tokio::test]
async fn rules_reach_prompts_resources_setup_and_reviews_but_only_their_own_servers() {
    let only_web = json!({"name": "shut", "when": "true", "action": "Deny", "servers": ["web"]});
    let scene = Scene::with(&[resource("McpPolicy", "guard", json!({"rules": [only_web]}))]).await;
    let agent = &scene.instance.agent;
    let others =
        [("prompts/get", json!({"name": "mcp__web__greet"})), ("resources/read", json!({"uri": "test://page"}))];
    for (method, params) in others.clone() {
        assert_eq!(rpc(agent, "/mcp", method, params).await.ok()["error"]["data"]["rule"], "guard/shut");
        assert!(scene.web.received().iter().all(|(_, message)| message["method"] != method));
    }
    agent.call("db", "read", json!({})).await.ok();
    agent.post("/v1/reviews", json!({"tool": "send"})).await.ok();

    scene.apply(rules(&[rule("own", "tool in ['send', 'diagnose_server']", "Deny")])).await;
    agent.post("/v1/reviews", json!({"tool": "send"})).await.refused(403, "policy_denied");
    assert!(text(&call(agent, "/mcp/setup", "diagnose_server", json!({"server": "db"})).await).contains("guard/own"));
    for (method, params) in others {
        assert!(rpc(agent, "/mcp", method, params).await.ok()["result"].is_object());
    }
}

#[tokio::test]
async fn a_name_that_could_never_match_is_refused_and_a_key_elsewhere_is_no_misspelling() {
    let deny = rule("r", "has(arguments.path) && arguments.path.startsWith('/etc')", "Deny");
    let scene = Scene::with(&[rules(&[deny])]).await;
    let (admin, agent) = (&scene.instance.admin, &scene.instance.agent);
    agent.call("db", "read", json!({"path": "/tmp", "env": {"PATH": "x"}})).await.ok();
    agent.call("db", "read", json!({"path": "/tmp", "PATH": "/etc"})).await.refused(403, "policy_denied");
    for (kind, spec) in [
        ("McpPolicy", json!({"rules": [{"name": "r", "servers": ["*"], "when": "true", "action": "Deny"}]})),
        ("McpPolicy", json!({"rules": [rule("r", "tool == 'mcp__db__write'", "Deny")]})),
        ("McpPolicy", json!({"rateLimits": [{"tools": ["wr*"], "calls": 1, "window": "1m"}]})),
        ("McpToolset", json!({"tools": [{"server": "db", "exclude": ["mcp__db__write"]}]})),
        ("McpToolset", json!({"tools": [{"server": "db"}, {"server": "*", "exclude": ["write"]}]})),
    ] {
        admin.apply(&[mcplane_tests::resource(kind, "new", spec)]).await.refused(400, "invalid_manifest");
    }
}
