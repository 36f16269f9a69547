use mcplane_crds::manifest::restore;
use mcplane_crds::{API_VERSION, origin};
use mcplane_mcp::egress::Egress;
use serde_json::{Value, json};

use super::*;

fn resource(kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}

fn secret(value: &str, labelled: bool) -> Value {
    let metadata = json!({"name": "s", "labels": {"mcplane.dev/secret": labelled.to_string()}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"k": value}})
}

fn from_secret(name: &str) -> Value {
    json!({"name": name, "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}})
}

fn plan_of(objects: &[Value], host: &Host, previous: &Plan) -> Plan {
    let mut desired = Desired::default();
    desired.insert(restore(resource("McpInstance", json!({"name": "default"}), json!({}))).unwrap());
    objects.iter().for_each(|object| desired.insert(restore(object.clone()).unwrap()));
    plan(Arc::new(desired), host, previous)
}

fn only(plan: &Plan) -> &Planned {
    plan.servers.values().next().unwrap()
}

fn reasons(objects: &[Value], host: &Host) -> Vec<Option<Reason>> {
    let plan = plan_of(objects, host, &Plan::default());
    plan.servers.values().map(|planned| planned.target.as_ref().err().map(|health| health.reason)).collect()
}

#[test]
fn a_child_gets_what_it_declares_and_little_else() {
    let env = json!([from_secret("KEY"), {"name": "URL", "value": "db://$(KEY)"}]);
    let args = ["$(URL)", "$$(KEY)", "$(HOME)", "5$"];
    let stdio = json!({"npm": {"package": "p", "version": "1"}, "args": args, "env": env, "inheritEnv": ["ASKED"]});
    let variables = [("HOME", "/h"), ("ASKED", "for"), ("AWS_KEY", "no"), ("https_proxy", "http://me:pw@proxy")];
    let host =
        Host { environment: variables.map(|(name, value)| (name.into(), value.into())).into(), ..Host::default() };
    let objects = [resource("McpServer", json!({"name": "a"}), json!({"stdio": stdio})), secret("$(X)", true)];
    let plan = plan_of(&objects, &host, &Plan::default());
    let Ok(Target::Stdio(launch)) = &only(&plan).target else { panic!("nothing to run") };
    assert_eq!(launch.argv, ["npx", "-y", "p@1", "db://$(X)", "$(KEY)", "$(HOME)", "5$"]);
    assert_eq!(launch.environment.keys().collect::<Vec<_>>(), ["ASKED", "HOME", "KEY", "URL", "https_proxy"]);
    assert_eq!(only(&plan).secrets, ["for", "$(X)", "pw"]);
}

#[test]
fn a_rotation_changes_the_revision_and_keeps_the_old_value_redacted() {
    let remote = json!({"url": "https://example.com/{key}?key={key}", "variables": [from_secret("key")]});
    let server = resource("McpServer", json!({"name": "a"}), json!({"remote": remote}));
    let first = plan_of(&[server.clone(), secret("old", true)], &Host::default(), &Plan::default());
    let objects = [server, secret("a/b&c\n", true)];
    let second = plan_of(&objects, &Host::default(), &first);
    let Ok(Target::Remote(endpoint)) = &only(&second).target else { panic!("nothing to dial") };
    assert_eq!(endpoint.url.as_str(), "https://example.com/a%2Fb%26c?key=a%2Fb%26c");
    assert_ne!(only(&first).revision, only(&second).revision);
    let third = plan_of(&objects, &Host::default(), &second);
    assert_eq!(only(&third).revision, only(&second).revision);
    assert_eq!(only(&third).secrets, ["a/b&c\n", "old"]);
}

#[test]
fn each_problem_has_its_reason() {
    let spec = json!({"stdio": {"command": ["x"], "env": [from_secret("KEY")]}});
    let server = resource("McpServer", json!({"name": "a"}), spec.clone());
    let from_api = resource("McpServer", json!({"name": "a", "labels": {origin::LABEL: origin::API}}), spec);
    let instance = |spec| resource("McpInstance", json!({"name": "default"}), spec);
    let good = secret("v", true);
    let cases = [
        (vec![server.clone(), good.clone()], None),
        (vec![server.clone()], Some(Reason::SecretMissing)),
        (vec![server.clone(), secret("v", false)], Some(Reason::SecretMissing)),
        (vec![from_api, good.clone()], Some(Reason::SecretMissing)),
        (vec![server.clone(), good.clone(), instance(json!({"enabled": false}))], Some(Reason::Disabled)),
        (vec![server.clone(), good.clone(), instance(json!({"ownerSubject": "o"}))], Some(Reason::StdioForbidden)),
    ];
    for (objects, expected) in cases {
        assert_eq!(reasons(&objects, &Host::default()), [expected], "{objects:?}");
    }
    assert_eq!(reasons(&[server, good], &Host { switched_off: true, ..Host::default() }), [Some(Reason::Disabled)]);
}

#[test]
fn a_namespace_decides_a_servers_name_its_callers_and_its_addresses() {
    let namespaces = json!([
        {"name": "a", "access": {"groups": ["team-a"]}, "privateDestinations": ["10.1.0.0/16"]},
        {"name": "open", "access": {"groups": ["team-a"]}, "membersOnly": false},
        {"name": "trusted", "privateDestinations": ["::/0", "0.0.0.0/0"]},
    ]);
    let settings = json!({"namespaces": namespaces, "privateDestinations": ["wiki.corp"]});
    let instance = restore(resource("McpInstance", json!({"name": "default"}), settings)).unwrap();
    let only_listed = |listed: &[&str]| Egress::PublicAnd(listed.iter().map(|entry| entry.to_string()).collect());
    for (namespace, access, name, callers, egress) in [
        ("home", json!({}), "github", &["ann", "bob"][..], Egress::Open),
        ("a", json!({}), "a_github", &["ann"], only_listed(&["wiki.corp", "10.1.0.0/16"])),
        ("a", json!({"subjects": ["ann", "bob"]}), "a_github", &["ann"], only_listed(&["wiki.corp", "10.1.0.0/16"])),
        ("open", json!({"subjects": ["bob"]}), "open_github", &["bob"], only_listed(&["wiki.corp"])),
        ("trusted", json!({"subjects": ["bob"]}), "trusted_github", &["bob"], Egress::Open),
        ("unlisted", json!({}), "unlisted_github", &[], only_listed(&["wiki.corp"])),
        ("trusted", json!({}), "trusted_github", &[], Egress::Open),
    ] {
        let mut desired = Desired { home: "home".into(), ..Desired::default() };
        let spec = json!({"remote": {"url": "https://example.com"}, "access": access});
        desired
            .insert(restore(resource("McpServer", json!({"name": "github", "namespace": namespace}), spec)).unwrap());
        desired.insert(instance.clone());
        let plan = plan(Arc::new(desired), &Host::default(), &Plan::default());
        let planned = only(&plan);
        let everybody = [("ann", vec!["team-a".to_owned()]), ("bob", Vec::new())];
        let admitted = everybody.iter().filter(|(subject, groups)| planned.is_open_to(subject, groups));
        assert_eq!(Vec::from_iter(admitted.map(|(subject, _)| *subject)), callers, "{name}");
        assert_eq!(planned.name, name);
        assert_eq!(planned.endpoint().unwrap().egress, egress, "{name}");
    }
}

#[test]
fn variables_that_double_each_other_are_refused() {
    let doubling = |number| json!({"name": format!("v{number}"), "value": format!("{{v{}}}", number + 1).repeat(2)});
    let variables = Value::from_iter((0..60).map(doubling));
    let headers = json!([{"name": "X-A", "value": "{v0}"}]);
    let remote = json!({"remote": {"url": "https://example.com", "headers": headers, "variables": variables}});
    let twice = std::iter::repeat_n(json!({"name": "KEY", "value": "$(KEY)$(KEY)"}), 60);
    let stdio =
        json!({"stdio": {"command": ["x"], "env": Value::from_iter([from_secret("KEY")].into_iter().chain(twice))}});
    let servers = [("a", remote), ("b", stdio)].map(|(name, spec)| resource("McpServer", json!({"name": name}), spec));
    assert_eq!(
        reasons(&[&servers[..], &[secret("v", true)]].concat(), &Host::default()),
        [Some(Reason::InvalidSpec); 2]
    );
}

#[test]
fn a_pod_keeps_users_apart_once_there_can_be_several() {
    let host = Host { isolation: Isolation::Pod, ..Host::default() };
    let plan_for = |mut spec: Value, is_claimed: bool| {
        spec["stdio"]["command"] = json!(["x"]);
        let instance = json!({"ownerSubject": is_claimed.then_some("o"), "allowedStdioServers": [{"name": "a"}]});
        let instance = resource("McpInstance", json!({"name": "default"}), instance);
        only(&plan_of(&[instance, resource("McpServer", json!({"name": "a"}), spec)], &host, &Plan::default())).clone()
    };
    let cases = [
        (json!({}), [false, true]),
        (json!({"sharing": "Everyone"}), [false, false]),
        (json!({"sharing": "Project"}), [false, true]),
        (json!({"sharing": "Conversation"}), [true, true]),
        (json!({"stdio": {"userKey": {"env": "KEY"}}}), [true, true]),
    ];
    for (spec, expected) in cases {
        let [open, claimed] = [false, true].map(|is_claimed| plan_for(spec.clone(), is_claimed));
        assert_eq!([open.separates_users, claimed.separates_users], expected, "{spec}");
        assert_eq!(open.revision == claimed.revision, expected[0] == expected[1], "{spec}");
    }
    for (sharing, is_claimed, runs) in [("User", false, true), ("User", true, false), ("Everyone", true, true)] {
        let listening = json!({"sharing": sharing, "stdio": {"http": {"port": 80, "path": "/"}}});
        assert_eq!(plan_for(listening, is_claimed).target.is_ok(), runs);
    }
}

#[test]
fn users_share_a_writable_volume_only_where_the_spec_says_who_shares_the_server() {
    let host = Host { isolation: Isolation::Pod, ..Host::default() };
    let settings = json!({"ownerSubject": "ops", "allowedStdioServers": [{"name": "a"}]});
    let claimed = resource("McpInstance", json!({"name": "default"}), settings);
    for (volume, sharing, expected) in [
        (json!({"path": "/data"}), None, Some(Reason::InvalidSpec)),
        (json!({"path": "/data"}), Some("User"), None),
        (json!({"path": "/data"}), Some("Everyone"), None),
        (json!({"path": "/data", "readOnly": true}), None, None),
        (json!({"path": "/home/mcp"}), None, None),
    ] {
        let stdio = json!({"image": "i", "command": ["c"], "pod": {"volumes": [volume]}});
        let server = resource("McpServer", json!({"name": "a"}), json!({"stdio": stdio, "sharing": sharing}));
        assert_eq!(reasons(&[claimed.clone(), server.clone()], &host), [expected], "{server}");
        assert_eq!(reasons(&[server], &host), [None]);
    }
}
