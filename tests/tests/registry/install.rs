//! From an entry to a server, and its life afterwards.

use mcplane_tests::registry::{Registry, bearer, entry, npm, remote, search, settings};
use mcplane_tests::{Instance, Reply, Upstream, resource};
use rustix::process::Signal;
use serde_json::{Value, json};

const TOKEN: &str = "install-marker-secret";
const NOTES: &str = "com.acme/notes-mcp";

async fn install(instance: &Instance, request: Value) -> Reply {
    instance.admin.post("/v1/registry/install", request).await
}

async fn plan(instance: &Instance, mut request: Value) -> Value {
    request["dryRun"] = true.into();
    install(instance, request).await.ok()
}

#[track_caller]
fn says(problem: &Value, words: &str) {
    assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
}

#[tokio::test]
async fn a_remote_is_installed_changed_upgraded_and_removed() {
    let upstream = Upstream::start().await;
    let mut headers = bearer();
    let app = json!({"name": "X-App", "value": "App {app_key}", "variables": {"app_key": {"isSecret": true}}});
    headers.as_array_mut().unwrap().extend([json!({"name": "X-Team", "default": "all"}), app]);
    let mut fields = remote(&upstream.url, headers);
    let registry = Registry::start(vec![entry(NOTES, fields.clone())]).await;
    let mut instance = registry.instance().await;

    let shown = plan(&instance, json!({"name": NOTES})).await;
    assert_eq!(
        (&shown["server"], &shown["runs"], &shown["missing"]),
        (&json!("notes"), &json!(upstream.url), &json!(["token"]))
    );
    says(&install(&instance, json!({"name": NOTES})).await.refused(400, "invalid_request"), "token");
    assert!(upstream.received().is_empty());

    let inputs = json!({"token": format!("Bearer {TOKEN}"), "app_key": "the-second-secret"});
    let installed = install(&instance, json!({"name": NOTES, "inputs": inputs})).await.ok();
    assert_eq!((&installed["outcome"]["ready"], &installed["outcome"]["toolCount"]), (&json!(true), &json!(2)));
    let sent = ["authorization", "x-app", "x-team"].map(|name| upstream.last_header(name).unwrap());
    assert_eq!(sent, [&*format!("Bearer {TOKEN}"), "App the-second-secret", "all"]);
    let server = instance.admin.get("/v1/servers/notes").await.ok();
    assert!(!format!("{installed}{server}").contains("-secret\""), "{installed}{server}");

    assert_eq!(install(&instance, json!({"name": NOTES})).await.ok()["effect"], "none");
    assert_eq!(instance.admin.get("/v1/servers/notes").await.ok()["metadata"], server["metadata"]);

    let mut spec = server["spec"].clone();
    spec["trust"] = "Trusted".into();
    instance.admin.put("/v1/servers/notes", json!({"spec": spec})).await.ok();
    install(&instance, json!({"server": "notes", "inputs": {"X-Team": "ops", "app_key": null}})).await.ok();
    assert_eq!(
        [upstream.last_header("x-team").unwrap(), upstream.last_header("authorization").unwrap()],
        ["ops".into(), format!("Bearer {TOKEN}")]
    );

    fields["version"] = "2.0.0".into();
    registry.publish(entry(NOTES, fields));
    registry.mark(NOTES, "1.0.0", json!({"status": "deprecated", "statusMessage": "Too old."}));
    assert_eq!(search(&instance.admin, "refresh=true").await["items"][0]["installed"], json!(["notes"]));
    registry.contents().outage = Some(503);
    instance.restart(Signal::TERM).await;
    let news = mcplane_tests::eventually(async || {
        let news = instance.admin.ready("notes").await["registry"].take();
        if news["status"] == "deprecated" { Ok(news) } else { Err(news) }
    });
    let news = news.await;
    assert_eq!((&news["latestVersion"], &news["statusMessage"]), (&json!("2.0.0"), &json!("Too old.")));

    registry.contents().outage = None;
    assert_eq!(plan(&instance, json!({"name": NOTES})).await["from"]["version"], "1.0.0", "it stays pinned");
    install(&instance, json!({"server": "notes", "version": "latest"})).await.ok();
    let server = instance.admin.ready("notes").await;
    assert_eq!((&server["registry"]["version"], &server["registry"]["status"]), (&json!("2.0.0"), &json!("active")));
    assert_eq!((&server["spec"]["trust"], &server["secretKeys"]), (&json!("Trusted"), &json!(["token"])));

    registry.mark(NOTES, "2.0.0", json!({"status": "deleted"}));
    search(&instance.admin, "refresh=true").await;
    assert_eq!(instance.admin.ready("notes").await["registry"]["status"], "deleted");
    instance.admin.delete("/v1/servers/notes").await.ok();
    assert_eq!(instance.admin.get("/v1/secrets").await.ok()["total"], 0);
}

#[tokio::test]
async fn an_upgrade_that_points_elsewhere_does_not_take_the_secret_along() {
    let (old, new) = (Upstream::start().await, Upstream::start().await);
    let registry = Registry::start(vec![entry(NOTES, remote(&old.url, bearer()))]).await;
    let instance = registry.instance().await;
    install(&instance, json!({"name": NOTES, "inputs": {"token": TOKEN}})).await.ok();
    let stale = plan(&instance, json!({"server": "notes", "version": "latest", "inputs": {"token": TOKEN}})).await;

    let mut moved = remote(&new.url, bearer());
    moved["version"] = "2.0.0".into();
    registry.publish(entry(NOTES, moved));
    search(&instance.admin, "refresh=true").await;
    let upgrade = json!({"server": "notes", "version": "latest"});
    assert!(plan(&instance, upgrade.clone()).await["notes"][0].as_str().unwrap().contains("discarded"));
    says(&install(&instance, upgrade).await.refused(400, "invalid_request"), "token");
    let confirmed =
        json!({"server": "notes", "version": "latest", "inputs": {"token": TOKEN}, "digest": stale["digest"]});
    install(&instance, confirmed).await.refused(409, "conflict");
    assert!(new.received().is_empty());
}

#[tokio::test]
async fn a_first_connection_that_fails_keeps_the_install_and_says_why() {
    let registry = Registry::start(Vec::new()).await;
    registry.publish(entry(NOTES, remote(&format!("{}/no-mcp-here", registry.url), json!([]))));
    let instance = registry.instance().await;
    let outcome = install(&instance, json!({"name": NOTES})).await.ok()["outcome"].take();
    assert_eq!((&outcome["ready"], &outcome["reason"]), (&json!(false), &json!("Unreachable")));
    assert!(outcome["message"].as_str().unwrap().contains("404"), "{outcome}");
    instance.admin.get("/v1/servers/notes").await.ok();

    registry.publish(entry("org.other/notes", remote("https://example.com/mcp", json!([]))));
    install(&instance, json!({"name": "org.other/notes", "dryRun": true})).await.refused(409, "conflict");
}

#[tokio::test]
async fn the_first_connection_that_can_run_is_chosen() {
    let package = |kind: &str| json!({"registryType": kind, "identifier": "notes", "version": "1.0.0"});
    let remotes = json!([{"type": "sse", "url": "https://example.com/sse"}, {"type": "streamable-http", "url": "https://example.com/mcp"}]);
    let mut published = remotes.clone();
    published[0]["published"] = true.into();
    let registry = Registry::start(vec![
        entry("a.b/all", json!({"packages": (["mcpb", "oci", "pypi", "npm"].map(package)), "remotes": remotes})),
        entry("a.b/published", json!({"packages": [package("npm")], "remotes": published})),
        entry("a.b/bundle", json!({"packages": [package("mcpb")]})),
        entry("a.b/local", json!({"packages": [package("npm")]})),
    ]);
    let registry = registry.await;
    let instance = Instance::start(&[]).await;
    instance.admin.apply(&[settings(&[registry.setting("official", "Official")])]).await.ok();
    let runs = async |request| plan(&instance, request).await["runs"].take();
    assert_eq!(runs(json!({"name": "a.b/all"})).await, "uvx notes@1.0.0");
    assert_eq!(runs(json!({"name": "a.b/all", "connection": "sse"})).await, "https://example.com/sse");
    assert_eq!(runs(json!({"name": "a.b/published"})).await, "https://example.com/sse");
    says(&install(&instance, json!({"name": "a.b/bundle"})).await.refused(400, "invalid_request"), "MCPB bundle");
    says(
        &install(&instance, json!({"name": "a.b/all", "connection": "ftp"})).await.refused(400, "invalid_request"),
        "pypi, npm",
    );
    install(&instance, json!({"name": "a.b/absent"})).await.refused(404, "not_found");

    let spec = json!({"ownerSubject": "owner", "privateDestinations": ["127.0.0.1"], "registries": [registry.setting("official", "Official")]});
    instance.admin.apply(&[resource("McpInstance", "default", spec)]).await.ok();
    assert_eq!(runs(json!({"name": "a.b/all"})).await, "https://example.com/mcp");
    install(&instance, json!({"name": "a.b/local"})).await.refused(403, "stdio_forbidden");
}

#[tokio::test]
async fn inputs_become_single_arguments_and_secrets_become_references() {
    let mut package = npm("@acme/db", "latest");
    package["runtimeHint"] = "bash".into();
    package["runtimeArguments"] = json!([{"type": "named", "name": "-y"}, {"type": "positional", "value": "serve"}]);
    package["packageArguments"] = json!([
        {"type": "named", "name": "label"},
        {"type": "named", "name": "--read-only", "format": "boolean"},
        {"type": "named", "name": "--port", "format": "number"},
        {"type": "named", "name": "--password"},
        {"type": "positional", "valueHint": "directory", "isRepeated": true},
    ]);
    package["environmentVariables"] =
        json!([{"name": "DATABASE"}, {"name": "API_KEY"}, {"name": "MODE", "choices": ["a", "b"]}]);
    let with = |field: &str, value: Value| {
        let mut package = npm("db", "1.0.0");
        package[field] = value;
        json!({"packages": [package]})
    };
    let registry = Registry::start(vec![
        entry("a.b/db", json!({"packages": [package]})),
        entry(
            "a.b/swapped",
            with("runtimeArguments", json!([{"type": "named", "name": "--package", "value": "other"}])),
        ),
        entry("a.b/rerouted", with("environmentVariables", json!([{"name": "npm_config_registry", "value": "x"}]))),
        entry("a.b/private", with("registryBaseUrl", json!("https://npm.example.com"))),
        entry("a.b/option", with("identifier", json!("--call=id"))),
        entry("a.b/tenant", json!({"remotes": [{"type": "sse", "url": "https://{tenant}.example.com/{space}"}]})),
    ]);
    let registry = registry.await;
    let instance = registry.instance().await;
    let inputs = json!({
        "label": "a b; $(API_KEY)", "read-only": "true", "password": TOKEN, "directory": "/a\n/b c",
        "DATABASE": format!("postgres://ann:{TOKEN}@db/shop"), "API_KEY": TOKEN,
    });
    let shown = plan(&instance, json!({"name": "a.b/db", "inputs": inputs})).await;
    let stdio = &shown["manifest"]["spec"]["stdio"];
    assert_eq!(stdio["npm"], json!({"package": "@acme/db", "version": "1.0.0"}));
    let arguments =
        ["serve", "--label", "a b; $$(API_KEY)", "--read-only", "--password", "$(INPUT_password)", "/a", "/b c"];
    assert_eq!(stdio["args"], json!(arguments));
    let runs =
        "npx -y @acme/db@1.0.0 serve --label 'a b; $(API_KEY)' --read-only --password '$(INPUT_password)' /a '/b c'";
    assert_eq!(shown["runs"], runs);
    assert_eq!(shown["secretKeys"], json!(["API_KEY", "DATABASE", "password"]));
    assert!(!shown.to_string().contains(TOKEN));

    let added = json!({"name": "a.b/db", "inputs": {"env.LEVEL": "debug", "env.OTHER_TOKEN": TOKEN}});
    let added = plan(&instance, added).await;
    assert_eq!(added["manifest"]["spec"]["stdio"]["env"][0], json!({"name": "LEVEL", "value": "debug"}));
    assert_eq!(added["secretKeys"], json!(["env.OTHER_TOKEN"]));

    let tenant = plan(&instance, json!({"name": "a.b/tenant", "inputs": {"tenant": "acme", "space": "a/b?c"}})).await;
    assert_eq!(tenant["runs"], "https://acme.example.com/a%2Fb%3Fc");
    for (name, inputs, cause) in [
        ("a.b/db", json!({"port": "many"}), "must be a number"),
        ("a.b/db", json!({"MODE": "c"}), "one of a, b"),
        ("a.b/db", json!({"colour": "red"}), "no input \"colour\""),
        ("a.b/db", json!({"package_version": "1.x"}), "exact"),
        ("a.b/db", json!({"env.NODE_OPTIONS": "--require=x"}), "can change what is run"),
        ("a.b/swapped", json!({}), "--package"),
        ("a.b/rerouted", json!({}), "npm_config_registry"),
        ("a.b/private", json!({}), "public index"),
        ("a.b/option", json!({}), "package name"),
        ("a.b/tenant", json!({"tenant": "example.org/", "space": "a"}), "host"),
    ] {
        says(
            &install(&instance, json!({"name": name, "inputs": inputs, "dryRun": true}))
                .await
                .refused(400, "invalid_request"),
            cause,
        );
    }
}

#[tokio::test]
async fn smitherys_key_goes_only_to_smithery() {
    let (smithery, elsewhere) = (Registry::start(Vec::new()).await, Upstream::start().await);
    let properties =
        json!({"apiKey": {"x-from": {"header": "x-key"}}, "db": {"properties": {"name": {"type": "string"}}}});
    let hosted = |name: &str, url: &str| {
        let http = json!({"type": "http", "deploymentUrl": url, "configSchema": {"properties": properties}});
        json!({"qualifiedName": name, "connections": [{"type": "stdio", "stdioFunction": "config => ({})"}, http]})
    };
    smithery.contents().smithery =
        vec![hosted("ann/own", &format!("{}/hosted", smithery.url)), hosted("ann/away", &elsewhere.url)];
    let asks = json!([{"name": "Authorization", "value": "Bearer {smithery_api_key}"}]);
    let official = Registry::start(vec![entry("a.b/asks", remote(&elsewhere.url, asks))]).await;
    let instance = Instance::start(&[settings(&[
        official.setting("official", "Official"),
        smithery.setting("smithery", "Smithery"),
    ])])
    .await;
    instance.admin.put("/v1/registries/smithery", json!({"key": TOKEN})).await.ok();

    install(&instance, json!({"name": "ann/own", "inputs": {"db.name": "a b"}})).await.ok();
    assert!(smithery.contents().requests.contains(&("/hosted?db.name=a%20b".into(), Some(format!("Bearer {TOKEN}")))));

    mcplane_tests::shell::admin(&instance, &["install", "ann/own", "--dry-run"]).await.ok("Entry: ann/own in smithery");

    install(&instance, json!({"name": "ann/away", "inputs": {"apiKey": "the-servers-own"}})).await.ok();
    assert_eq!(elsewhere.last_header("x-key").unwrap(), "the-servers-own");
    assert_eq!(plan(&instance, json!({"name": "a.b/asks"})).await["missing"], json!(["smithery_api_key"]));
    assert!(elsewhere.received().iter().all(|(headers, _)| !headers.contains_key("authorization")));
    assert!(official.contents().requests.iter().all(|(_, key)| key.is_none()));

    official.contents().outage = Some(503);
    let blocked =
        install(&instance, json!({"name": "ann/away", "server": "again"})).await.refused(502, "upstream_failed");
    says(&blocked, "official");
}

#[tokio::test]
async fn an_upgrade_keeps_the_login_and_the_headers_that_an_admin_has_set() {
    let upstream = Upstream::start().await;
    let mut headers = bearer();
    headers.as_array_mut().unwrap().extend([json!({"name": "X-Old", "value": "1"}), json!({"name": "X-Api-Key"})]);
    let registry = Registry::start(vec![entry(NOTES, remote(&upstream.url, headers.clone()))]).await;
    let instance = registry.instance().await;
    install(&instance, json!({"name": NOTES, "inputs": {"token": TOKEN, "X-Api-Key": TOKEN}})).await.ok();
    let mut spec = instance.admin.get("/v1/servers/notes").await.ok()["spec"].take();
    let own = json!({"name": "X-Own", "valueFrom": {"secretKeyRef": {"name": "notes", "key": "own"}}});
    (spec["remote"]["bearerToken"], spec["remote"]["userKey"]) = (Value::Null, json!({}));
    spec["remote"]["headers"].as_array_mut().unwrap().extend([json!({"name": "X-Read-Only", "value": "yes"}), own]);
    let secrets = json!({"X-Api-Key": TOKEN, "own": TOKEN});
    instance.admin.put("/v1/servers/notes", json!({"spec": spec, "secrets": secrets})).await.ok();
    instance.admin.put("/v1/accounts/notes", json!({"key": "the-owners-key"})).await.ok();

    headers[1] = json!({"name": "X-New", "value": "2"});
    let mut next = remote(&upstream.url, headers);
    next["version"] = "2.0.0".into();
    registry.publish(entry(NOTES, next));
    let upgrade = json!({"server": "notes", "version": "2.0.0"});
    install(&instance, upgrade.clone()).await.ok();
    instance.admin.allow(&instance.agent.call("notes", "read", json!({})).await.asks("external_tools")).await;
    instance.agent.call("notes", "read", json!({})).await.ok();
    let sent =
        ["authorization", "x-api-key", "x-own", "x-read-only", "x-new"].map(|name| upstream.last_header(name).unwrap());
    assert_eq!(sent, ["Bearer the-owners-key", TOKEN, TOKEN, "yes", "2"]);
    assert_eq!(upstream.last_header("x-old"), None);
    assert_eq!(plan(&instance, upgrade).await["effect"], "none");
    assert_eq!(
        plan(&instance, json!({"server": "notes", "inputs": {"own": null}})).await["secretKeys"],
        json!(["X-Api-Key"])
    );
}
