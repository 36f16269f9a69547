//! Two teams, each with a server named `github`, on one instance.

mod scene;

use serde_json::{Value, json};

use self::scene::{Scene, await_status};
use crate::kubectl::{assert_refused, becomes};
use crate::release::{from_secret, ledger, resource, secret};

const ASKS: &str = "permission_request";
const HIDDEN: &str = "tool_not_found";
/// With a namespace before it, this is too long for a tool's name.
const LONG_NAME: &str = "github-enterprise-for-the-nights";

/// Tokens. Ann is a person of the first team, Bob an agent of the second, and the bot is in both.
struct Callers {
    ann: String,
    bob: String,
    bot: String,
}

#[test]
fn two_teams_serve_themselves_and_share_nothing_by_accident() {
    let mut scene = Scene::install();
    let github_of_b = each_team_declares_its_server(&scene);
    let callers = each_server_is_open_only_to_those_named(&scene);
    a_grant_stays_with_its_namespace(&scene, &callers, &github_of_b);
    a_restriction_reaches_every_namespace(&scene, &callers);
    approvals_find_a_person(&scene, &callers);
    each_team_has_its_own_toolsets(&scene, &callers);
    the_command_line_and_the_console_use_qualified_names(&scene, &callers, &github_of_b);
    the_api_changes_nothing_of_a_team(&scene, &github_of_b);
    what_was_stored_under_a_bare_name_stays_with_its_server(&mut scene, &callers);
}

fn policy(name: &str, spec: Value) -> Value {
    resource("McpPolicy", name, spec)
}

fn remote_at(name: &str, url: &str) -> Value {
    resource("McpServer", name, json!({"remote": {"url": url}}))
}

/// What the platform finally allows. The second team's `stdio` and `subjects` spell out their defaults.
fn namespaces(Scene { a, b, .. }: &Scene) -> Value {
    let access = json!({"groups": [b.group], "subjects": []});
    json!([
        {"name": a.namespace.0, "stdio": true, "access": {"groups": [a.group]}, "membersOnly": false},
        {"name": b.namespace.0, "stdio": false, "access": access, "privateDestinations": [b.ledger_host()]},
    ])
}

/// The first team's is a stdio server, and the second's a remote one. Returns the second's manifest.
fn each_team_declares_its_server(scene: &Scene) -> Value {
    let Scene { release, a, b, .. } = scene;
    let bot = format!("system:serviceaccount:{}:default", a.namespace.0);
    scene.configure(json!({"ownerSubject": "ops", "roleBindings": [{"role": "writer", "subjects": [bot]}]})).unwrap();
    let stdio = ledger("github", json!({"env": [from_secret("LEDGER", "github", "path")]}));
    let is_gated = |team: &scene::Team| {
        team.namespace.send("create --dry-run=server", &stdio).is_err_and(|error| error.contains("stdio_forbidden"))
    };
    becomes(true, || is_gated(a));
    let pattern = json!({"allowedStdioServers": [{"name": "*", "namespace": a.namespace.0}]});
    assert_refused(scene.configure(pattern), "stdio: true in spec.namespaces");

    scene.configure(json!({"namespaces": [{"name": a.namespace.0, "stdio": true}, {"name": "misspelt"}]})).unwrap();
    a.apply(&secret("github", json!({"path": "ledger-of-team-a"})));
    becomes(true, || a.try_apply(&stdio).is_ok());
    assert!(is_gated(b));
    becomes(true, || release.run("events --for mcpinstance/default").contains("misspelt is not served"));

    let as_member = format!("apply --dry-run=server {}", a.member());
    let elsewhere = remote_at("other", "https://example.com");
    for namespace in [&b.namespace, release] {
        assert_refused(namespace.send(&as_member, &elsewhere), "Forbidden");
    }
    assert_refused(release.patch(&format!("mcpinstance/default {}", a.member()), json!({"spec": {}})), "Forbidden");
    assert_eq!(a.namespace.names("mcps --as=viewer").len(), 1);
    assert_refused(a.namespace.attempt("get secret github --as=viewer"), "Forbidden");
    assert_refused(a.namespace.attempt("delete mcps github --as=viewer"), "Forbidden");

    a.namespace.await_ready("github");
    let image = &a.namespace.get("deploy/mcp-github")["spec"]["template"]["spec"]["containers"][0]["image"];
    let url = b.host_ledger(image);
    let github = remote_at("github", &url);
    b.apply(&github);
    b.namespace.await_reason("github", "EgressForbidden");
    github
}

fn each_server_is_open_only_to_those_named(scene: &Scene) -> Callers {
    let Scene { gateway, a, b, .. } = scene;
    let callers = Callers {
        ann: scene.token(json!({"subject": "ann", "groups": [a.group], "kind": "person"})),
        bob: scene.token(json!({"subject": "bob", "groups": [b.group]})),
        bot: scene.token(json!({"subject": "bot", "groups": [a.group, b.group]})),
    };
    let [of_a, of_b] = [a, b].map(|team| team.name("github"));
    assert_eq!(a.namespace.get("mcps/github")["status"]["qualifiedName"], of_a);
    assert!(a.namespace.condition("github", "Ready")["message"].as_str().unwrap().contains("Nobody may use it"));
    assert_eq!(scene.note(&callers.ann, &of_a, "early").0, HIDDEN);

    scene.configure(json!({"namespaces": namespaces(scene)})).unwrap();
    b.namespace.await_ready("github");
    becomes([&*of_a, &of_b], || scene.servers_of(&callers.bot));
    assert_eq!(scene.servers_of(&callers.ann), [&*of_a]);
    assert_eq!(scene.servers_of(&callers.bob), [&*of_b]);
    for outsider in [&gateway.agent, &gateway.admin, &callers.ann] {
        assert_eq!(scene.note(outsider, &of_b, "outsider").0, HIDDEN);
    }
    assert_eq!(scene.note(&callers.bot, "github", "bare").0, HIDDEN);

    // The address was allowed for the second team alone.
    a.apply(&remote_at("borrowed", &format!("http://{}/mcp", b.ledger_host())));
    a.namespace.await_reason("borrowed", "EgressForbidden");
    a.namespace.run(&format!("delete mcps borrowed {}", a.member()));

    let set_access =
        |access| b.namespace.patch(&format!("mcps/github {}", b.member()), json!({"spec": {"access": access}}));
    set_access(json!({"subjects": ["bot", "ann"]})).unwrap();
    becomes(HIDDEN, || scene.note(&callers.bob, &of_b, "narrowed").0);
    assert_eq!(scene.servers_of(&callers.bot), [&*of_a, &of_b]);
    assert_eq!(scene.servers_of(&callers.ann), [&*of_a], "she is no member of the second team");
    set_access(Value::Null).unwrap();
    becomes([&*of_b], || scene.servers_of(&callers.bob));
    callers
}

fn a_grant_stays_with_its_namespace(scene: &Scene, Callers { bot, .. }: &Callers, github_of_b: &Value) {
    let Scene { release, a, b, .. } = scene;
    let [of_a, of_b] = [a, b].map(|team| team.name("github"));
    let grant = |server: &str| policy("bot", json!({"standingGrants": [{"subjects": ["bot"], "servers": [server]}]}));
    release.apply(&grant("github"));
    let message = await_status(release, "mcppolicy/bot", "ServerNotFound");
    assert!(message.contains(&format!(r#"no server "github". Did you mean {of_a} or {of_b}?"#)), "{message}");
    a.apply(&grant(&of_b));
    assert!(await_status(&a.namespace, "mcppolicy/bot", "ServerNotFound").contains("out of reach"));
    assert_eq!([&of_a, &of_b].map(|server| scene.note(bot, server, "ungranted").0), [ASKS, ASKS]);

    a.apply(&grant("github"));
    a.namespace.run("wait --for=condition=Ready mcppolicy/bot --timeout=2m");
    assert_eq!([&of_a, &of_b].map(|server| scene.note(bot, server, "for-a").0), ["ok", ASKS]);

    // As in a restore, the platform's grant is there before its server, and another team's has the name meanwhile.
    b.namespace.run("delete mcps github");
    release.apply(&grant(&of_b));
    assert!(await_status(release, "mcppolicy/bot", "ServerNotFound").contains(&format!("no server {of_b:?}")));
    assert_eq!(scene.note(bot, &of_b, "absent").0, HIDDEN);
    b.apply(github_of_b);
    await_status(release, "mcppolicy/bot", "InForce");
    becomes("ok", || scene.note(bot, &of_b, "for-b").0);

    assert_eq!(b.ledger(), "start\nfor-b\n");
    let (_, read) = scene.gateway.call_as(bot, &format!("{of_a}__cat"), json!({"path": "ledger-of-team-a"}));
    let read = read["result"]["content"].to_string();
    assert!(read.contains("for-a") && !read.contains("for-b") && !read.contains("absent"), "{read}");
    let audited = || scene.column(&scene.gateway.admin, "/v1/audit?event=call&decision=allow&tool=note", "server");
    becomes([&*of_b, &of_a], audited);
    let changes = || scene.column(&scene.gateway.admin, &format!("/v1/audit?event=config&server={of_b}"), "reason");
    becomes(true, || changes().contains(&"deleted".into()));
}

fn a_restriction_reaches_every_namespace(scene: &Scene, Callers { bot, .. }: &Callers) {
    let Scene { release, a, b, .. } = scene;
    let deny = |name: &str, servers: &[&str], when: &str| {
        let when = format!("has(arguments.id) && arguments.id == '{name}' && {when}");
        json!({"name": name, "servers": servers, "when": when, "action": "Deny"})
    };
    let rules = [
        deny("listed", &["github"], "true"),
        deny("compared", &[], "server == 'github'"),
        deny("qualified", &[&b.name("github")], "true"),
        deny("placed", &[], &format!("namespace == '{}'", b.namespace.0)),
    ];
    release.apply(&policy("rules", json!({"rules": rules})));
    b.apply(&policy("rules", json!({"rules": [deny("theirs", &["github"], "true")]})));
    await_status(release, "mcppolicy/rules", "InForce");
    await_status(&b.namespace, "mcppolicy/rules", "InForce");
    let denied = "policy_denied";
    for (id, at_a) in
        [("listed", denied), ("compared", denied), ("qualified", "ok"), ("placed", "ok"), ("theirs", "ok")]
    {
        assert_eq!([a, b].map(|team| scene.note(bot, &team.name("github"), id).0), [at_a, denied], "{id}");
    }
    assert_eq!(b.ledger(), "start\nfor-b\n");
}

fn approvals_find_a_person(scene: &Scene, Callers { ann, bob, .. }: &Callers) {
    let Scene { release, a, b, .. } = scene;
    let [of_a, of_b] = [a, b].map(|team| team.name("github"));
    let person = |subject, group| scene.token(json!({"subject": subject, "groups": [group], "kind": "person"}));
    let lead = person("lea", "leads-of-a");
    let on_call = person("otto", "on-call");

    // A team names who reviews calls to its own server, and nobody allows their own.
    let approvers = json!({"groups": ["leads-of-a"], "subjects": ["ann"]});
    let when = "has(arguments.id) && arguments.id == 'merge'";
    let rules = json!([{"name": "merges", "when": when, "action": "Review", "approvers": approvers}]);
    let grants = json!([{"subjects": ["ann"], "servers": ["github"]}]);
    let delegation = |group| json!([{"for": {"subjects": ["bob"]}, "approvers": {"groups": [group]}}]);
    a.apply(&policy(
        "reviews",
        json!({"rules": rules, "standingGrants": grants, "delegations": delegation("leads-of-a")}),
    ));
    await_status(&a.namespace, "mcppolicy/reviews", "DelegationsIgnored");
    let (code, review) = scene.note(ann, &of_a, "merge");
    assert_eq!(code, ASKS);
    assert_eq!([ann, &on_call].map(|token| scene.allow(token, &review)), [403, 404]);
    assert_eq!(scene.column(&lead, "/v1/approvals", "server"), [&*of_a]);
    assert_eq!(scene.allow(&lead, &review), 200);
    assert_eq!(scene.note(ann, &of_a, "merge").0, "ok");

    // Only the platform says who decides for an unattended agent.
    let (code, consent) = scene.note(bob, &of_b, "delegated");
    assert_eq!(code, ASKS);
    assert_eq!([&lead, &on_call].map(|token| scene.allow(token, &consent)), [404, 404]);
    release.apply(&policy("on-call", json!({"delegations": delegation("on-call")})));
    await_status(release, "mcppolicy/on-call", "InForce");
    assert!(scene.mcplane(&on_call, "approvals", "").unwrap().contains(&of_b));
    assert_eq!([&lead, &on_call].map(|token| scene.allow(token, &consent)), [404, 200]);
    assert_eq!(scene.note(bob, &of_b, "delegated").0, "ok");
    assert_eq!(b.ledger(), "start\nfor-b\ndelegated\n");

    // With `membersOnly` off, a team can open its server to its ServiceAccount, once the platform has made that a writer.
    let account = a.namespace.run("create token default --audience=mcplane");
    assert_eq!(scene.note(account.trim(), &of_a, "account").0, HIDDEN);
    let access = json!({"groups": [a.group, format!("system:serviceaccounts:{}", a.namespace.0)]});
    a.namespace.patch(&format!("mcps/github {}", a.member()), json!({"spec": {"access": access}})).unwrap();
    becomes(ASKS, || scene.note(account.trim(), &of_a, "account").0);
}

fn each_team_has_its_own_toolsets(scene: &Scene, Callers { bot, .. }: &Callers) {
    let Scene { release, a, b, .. } = scene;
    let toolset = |tools| resource("McpToolset", "daily", json!({"tools": tools}));
    for team in [a, b] {
        team.apply(&toolset(json!([{"server": "github", "include": ["note"]}])));
        await_status(&team.namespace, "mcptoolset/daily", "InForce");
    }
    let request = json!({"subject": "bot", "groups": [a.group, b.group], "toolset": b.name("daily")});
    let confined = scene.token(request);
    let notes = [a, b].map(|team| format!("mcp__{}__note", team.name("github")));
    assert_eq!(scene.column(&confined, "/v1/tools", "name"), notes[1..]);
    b.namespace.run("delete mcptoolset daily");
    becomes([""; 0], || scene.column(&confined, "/v1/tools", "name"));

    release.apply(&toolset(json!([{"server": "github"}])));
    assert!(await_status(release, "mcptoolset/daily", "ServerNotFound").contains(&a.name("github")));
    assert_eq!(scene.column(bot, "/v1/tools?toolset=daily", "name"), [""; 0]);
    release.apply(&toolset(json!([{"server": "*"}, {"server": "github", "include": [], "exclude": ["cat"]}])));
    await_status(release, "mcptoolset/daily", "InForce");
    assert_eq!(scene.column(bot, "/v1/tools?toolset=daily", "name"), notes);
}

fn the_command_line_and_the_console_use_qualified_names(scene: &Scene, callers: &Callers, github_of_b: &Value) {
    let Scene { gateway, a, b, .. } = scene;
    let [of_a, of_b] = [a, b].map(|team| team.name("github"));
    let admin = |line: &str| scene.mcplane(&gateway.admin, line, "").unwrap();
    let listed = scene.mcplane(&callers.ann, "get servers", "").unwrap();
    assert!(listed.contains(&of_a) && !listed.contains(&of_b), "{listed}");
    assert_refused(scene.mcplane(&callers.ann, "get github", ""), &format!("Did you mean {of_a}?"));
    assert!(
        admin(&format!("describe {of_b}")).lines().any(|line| line.starts_with("Open to") && line.ends_with(b.group))
    );
    assert!(admin(&format!("get policy {}", a.name("reviews"))).contains("Delegations count only"));
    let explained = admin(&format!("explain {of_b} note --subject ann --role writer -o json"));
    assert!(explained.contains("nor its namespace's"), "{explained}");

    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("github.yaml");
    let url = github_of_b["spec"]["remote"]["url"].as_str().unwrap();
    let head = "apiVersion: mcplane.dev/v1alpha1\nkind: McpServer\nmetadata: {name: github}";
    std::fs::write(&file, format!("{head}\nspec:\n  remote: {{url: '{url}'}}\n")).unwrap();
    assert!(admin(&format!("lock --namespace {} -f {}", b.namespace.0, file.display())).contains("github locked"));

    b.apply(&remote_at(LONG_NAME, url));
    b.apply(&policy("long", json!({"standingGrants": [{"subjects": ["bot"], "servers": [LONG_NAME]}]})));
    b.namespace.await_ready(LONG_NAME);
    await_status(&b.namespace, "mcppolicy/long", "InForce");
    scene.mcplane(&callers.bot, &format!("call {} note id=by-command", b.name(LONG_NAME)), "").unwrap();
    let request =
        |id: u8, method: &str, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let tools = scene.column(&callers.bot, &format!("/v1/tools?server={}", b.name(LONG_NAME)), "name");
    let short =
        tools.iter().find_map(|name| name.strip_prefix("mcp__").filter(|name| name.ends_with("__note"))).unwrap();
    let client =
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let call = request(2, "tools/call", json!({"name": short, "arguments": {"id": "by-mcp"}}));
    let session = format!("{}\n{call}\n", request(1, "initialize", client));
    scene.mcplane(&callers.bot, "connect", &session).unwrap();
    assert_eq!(b.ledger(), "start\nfor-b\ndelegated\nby-command\nby-mcp\n");

    let [servers, server, policies] = scene.pages(["/servers", &format!("/servers/{of_b}"), "/policies"]);
    assert!([&of_a, &of_b].iter().all(|name| servers.contains(&format!(r#"href="/servers/{name}""#))), "{servers}");
    assert!(server.contains(&format!("<dd>the group {}</dd>", b.group)) && !server.contains("Uninstall"), "{server}");
    assert!(policies.contains(&format!("/mcp/toolsets/{}", a.name("daily"))), "{policies}");
    assert!(policies.contains("Delegations count only"), "{policies}");
}

fn the_api_changes_nothing_of_a_team(scene: &Scene, github_of_b: &Value) {
    let Scene { gateway, release, a, b } = scene;
    let send = |route: &str, body| gateway.send(&gateway.admin, route, body);
    let of_b = b.name("github");
    let body = json!({"spec": github_of_b["spec"]});
    assert_eq!(send(&format!("PUT /v1/servers/{of_b}"), body.clone()).0, 409);
    assert_eq!(send(&format!("POST /v1/servers/{of_b}/disconnect"), Value::Null).0, 409);
    assert_eq!(send(&format!("DELETE /v1/policies/{}", a.name("bot")), Value::Null).0, 409);
    assert_eq!(
        send("PUT /v1/servers/git", json!({"spec": ledger("git", json!({}))["spec"]})).1["code"],
        "stdio_forbidden"
    );

    // The platform can have a server of the name too, and a team's manifest is not taken for it.
    assert_eq!(send("PUT /v1/servers/github", body).0, 200);
    let mut placed = github_of_b.clone();
    placed["metadata"]["namespace"] = json!(b.namespace.0);
    assert_refused(scene.mcplane(&gateway.admin, "delete -f -", &placed.to_string()), "in another namespace");
    assert_eq!(release.names("mcps").len(), 1);

    let mut instance = resource("McpInstance", "default", release.get("mcpinstance/default")["spec"].take());
    instance["spec"]["approvalTimeout"] = "1h".into();
    let (status, reply) = send("POST /v1/apply", instance.clone());
    assert_eq!((status, &reply["items"][0]["action"]), (200, &json!("configured")), "{reply}");
    let as_gateway = format!("replace --dry-run=server --as=system:serviceaccount:{}:mcplane-gateway", release.0);
    for (field, value) in [
        ("stdio", json!(true)),
        ("access", json!({"groups": ["all"]})),
        ("privateDestinations", json!([])),
        ("membersOnly", json!(false)),
    ] {
        let mut widened = instance.clone();
        widened["spec"]["namespaces"][1][field] = value;
        assert_eq!(send("POST /v1/apply", widened.clone()).0, 403, "{field}");
        assert_refused(release.send(&as_gateway, &widened), "namespaces is changed through Kubernetes only");
    }
}

/// The rows are given the names that 0.1.0 stored. By now the platform has a `github` too.
fn what_was_stored_under_a_bare_name_stays_with_its_server(scene: &mut Scene, Callers { bob, .. }: &Callers) {
    let [of_a, of_b] = [&scene.a, &scene.b].map(|team| team.name("github"));
    let toolset = scene.a.name("daily");
    let confined = scene.token(json!({"subject": "bot", "groups": [scene.a.group], "toolset": toolset}));
    scene.release.run("delete mcptoolset daily");
    scene.restart_after(&format!(
        "UPDATE grants SET server = 'github'; UPDATE tokens SET claims = replace(claims, '{toolset}', 'daily'); \
         DELETE FROM settings WHERE name = 'toolsets-qualified';"
    ));
    becomes([format!("mcp__{of_a}__note")], || scene.column(&confined, "/v1/tools", "name"));
    assert_eq!(scene.note(bob, &of_b, "upgraded").0, "ok");
    let (_, conversations) = scene.gateway.send(&scene.gateway.admin, "GET /v1/conversations?subject=bob", Value::Null);
    assert_eq!(conversations["items"][0]["consents"][0]["server"], of_b, "{conversations}");
}
