//! An import or an install neither shows a secret nor loses one.

use mcplane_tests::registry::{Registry, bearer, entry, npm, remote, search, settings};
use mcplane_tests::shell::{Outcome, Running, admin, as_admin};
use mcplane_tests::{Instance, Upstream, server};
use serde_json::{Value, json};

use crate::import::{dry_run, find};

const MARKER: &str = "hunter2-marker";
const NOTES: &str = "com.acme/notes";

async fn import(instance: &Instance, servers: &Value, words: &[&str]) -> Outcome {
    std::fs::write(instance.path("mcp.json"), json!({"mcpServers": servers}).to_string()).unwrap();
    admin(instance, &[&["import", "mcp.json"], words].concat()).await
}

#[tokio::test]
async fn a_dry_run_prints_a_secret_only_when_it_is_asked_to() {
    let instance = Instance::start(&[]).await;
    let servers = json!({
        "local": {"command": "a", "args": ["--token", MARKER], "env": {"API_KEY": MARKER}},
        "web": {"url": format!("https://example.com/mcp?api_key={MARKER}"), "headers": {"X-Api-Key": MARKER}},
    });
    import(&instance, &servers, &["--dry-run"]).await.ok("web").never_says(MARKER);
    for format in ["yaml", "json"] {
        let shown = import(&instance, &servers, &["--dry-run", "-o", format]).await;
        shown.ok("secretKeyRef").says("--show-secrets").never_says(MARKER).never_says("stringData");
        import(&instance, &servers, &["--dry-run", "--show-secrets", "-o", format]).await.ok(MARKER);
    }
}

async fn converted(instance: &Instance, entry: Value, words: &[&str]) -> Outcome {
    dry_run(instance, json!({"it": entry}).to_string().as_bytes(), words).await
}

async fn with_secret(instance: &Instance, words: &[&str], value: &str) -> Outcome {
    let words = [words, &["--yes", "--secret", "token=VALUE"]].concat();
    Running::start(as_admin(instance, &words).env("VALUE", value)).finish().await
}

async fn view(instance: &Instance, name: &str) -> Value {
    instance.admin.get(&format!("/v1/servers/{name}")).await.ok()
}

#[tokio::test]
async fn an_entry_whose_secret_is_another_servers_is_skipped() {
    let instance = Instance::start(&[]).await;
    let token = json!({"secretKeyRef": {"name": "github", "key": "token"}});
    let other =
        server("other", json!({"enabled": false, "remote": {"url": "http://127.0.0.1:1", "bearerToken": token}}));
    instance.admin.apply(&[mcplane_tests::secret("github", json!({"token": MARKER})), other]).await.ok();
    let github = json!({"url": "http://127.0.0.1:1", "headers": {"Authorization": "Bearer ${UNSET_TOKEN}"}});
    let servers = json!({"alpha": {"command": "a"}, "github": github, "zeta": {"command": "z"}});
    import(&instance, &servers, &[]).await.ok("Imported 2 of 3. New ones").says("Skipped \"github\"");
    view(&instance, "zeta").await;
    import(&instance, &servers, &[]).await.ok("Imported 2 of 3").never_says("New ones");
    import(&instance, &servers, &["--set", "TYPO=1"]).await.fails("--set TYPO");
}

#[tokio::test]
async fn connection_strings_and_command_lines_keep_their_credentials_out_of_the_spec() {
    let mut package = npm("notes", "1.0.0");
    package["environmentVariables"] = json!([{"name": "HOME", "value": "/elsewhere"}]);
    let registry = Registry::start(vec![entry(NOTES, json!({"packages": [package]}))]).await;
    let instance = registry.instance().await;
    for (name, value) in [
        ("A", "jdbc:postgresql://db/x?user=a&password=#"),
        ("A", "host=db user=a password=# dbname=x"),
        ("A", "host=db password = '#'"),
        ("A", "root:#@tcp(db:3306)/x"),
        ("A", "npx -y foo@1.2.3 --token #"),
        ("A", "https://hooks.slack.com/services/T0/B0/#"),
        ("GITHUB_TOKEN_WORK", "#"),
        ("DB_PW", "#"),
    ] {
        let value = value.replace('#', MARKER);
        let pair = format!("{name}={value}");
        let argument = if name == "A" { &value } else { &pair };
        let list = converted(&instance, json!({"command": "a", "args": [argument], "env": {name: value}}), &[]).await;
        assert!(!find(&list.json(), "McpServer", "it").to_string().contains(MARKER), "{pair}");
        let installed =
            admin(&instance, &["install", NOTES, "--dry-run", "-o", "yaml", "--set", &format!("env.{pair}")]).await;
        installed.ok("Its value for HOME is not used").never_says(MARKER);
    }
    let plain = json!(["npm:foo@1.2.3", "node:20@sha256:ab", "host=db user=a", "/srv/app/x"]);
    let mut arguments = plain.clone();
    arguments[3] = "${PWD}/x".into();
    let list =
        converted(&instance, json!({"command": "a", "args": arguments}), &["--set", "PWD=/srv/app"]).await.json();
    assert_eq!(find(&list, "McpServer", "it")["spec"]["stdio"]["args"], plain);
}

#[cfg(unix)]
#[tokio::test]
async fn a_script_gets_its_credentials_as_text() {
    let instance = Instance::start(&[]).await;
    let odd = "a b'\"; $(echo no)";
    let script =
        "API_KEY='hunter2 $x' printenv API_KEY; printf '%s|' --token hunter2b \"<${A_TOKEN}>\" '${A_TOKEN}' $0";
    let entry = json!({"command": "sh", "args": ["-c", script]});
    let list = converted(&instance, entry, &["--set", &format!("A_TOKEN={odd}")]).await.json();
    let (stdio, values) =
        (&find(&list, "McpServer", "it")["spec"]["stdio"], &find(&list, "Secret", "it")["stringData"]);
    assert_eq!(values, &json!({"API_KEY": "hunter2 $x", "token": "hunter2b", "A_TOKEN": odd}));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let variable = |it: &Value| (text(&it["name"]), text(&values[text(&it["valueFrom"]["secretKeyRef"]["key"])]));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &text(&stdio["args"][1]).replace("$$", "$")]);
    let printed = shell.envs(stdio["env"].as_array().unwrap().iter().map(variable)).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), format!("hunter2 $x\n--token|hunter2b|<{odd}>|{odd}|sh|"));
}

#[tokio::test]
async fn placeholders_are_filled_or_named() {
    let instance = Instance::start(&[]).await;
    let entry = json!({
        "command": "wsl", "args": ["-d", "Ubuntu", "npx", "bridge@1.0.0", "Authorization:${AUTH_HEADER}", "${A:-${B:-z}}", "~/x"],
        "env": {"AUTH_HEADER": "Bearer xyz", "TOKEN": "<YOUR_TOKEN>"},
    });
    let outcome = converted(&instance, entry.clone(), &[]).await.never_says("AUTH_HEADER has no value");
    let list = outcome.says("--set YOUR_TOKEN=VALUE").says("does not fill in").json();
    let arguments = json!(["Authorization:$${AUTH_HEADER}", "z", "~/x"]);
    assert_eq!(find(&list, "McpServer", "it")["spec"]["stdio"]["args"], arguments);
    assert_eq!(find(&list, "Secret", "it")["stringData"], json!({"AUTH_HEADER": "xyz"}));
    let list = converted(&instance, entry, &["--set", "YOUR_TOKEN=t"]).await.json();
    assert_eq!(find(&list, "Secret", "it")["stringData"]["TOKEN"], "t");

    let servers = json!({"it": {"command": "a", "args": ["${input:org}"], "enabled": false}});
    import(&instance, &servers, &[]).await.ok("--set org=VALUE");
    import(&instance, &servers, &["--set", "org=acme", "--enable"]).await.ok("Imported 1");
    let spec = view(&instance, "it").await["spec"].take();
    assert_eq!((&spec["stdio"]["args"], &spec["enabled"]), (&json!(["acme"]), &json!(false)));
    import(&instance, &servers, &["--set", "org=other"]).await.fails("runs something else");
}

#[tokio::test]
async fn a_replacement_loses_no_secret_unasked_and_stays_enabled() {
    let (old, new, instance) = (Upstream::start().await, Upstream::start().await, Instance::start(&[]).await);
    let at = |url: &str| json!({"it": {"url": url, "headers": {"Authorization": "Bearer ${IT_TOKEN}"}}});
    import(&instance, &at(&old.url), &["--enable", "--set", "IT_TOKEN=first-one"]).await.ok("it is ready");
    import(&instance, &at(&new.url), &["--replace"]).await.fails("would lose these stored secrets: IT_TOKEN");
    assert_eq!(instance.admin.ready("it").await["secretKeys"], json!(["IT_TOKEN"]));
    assert!(new.received().is_empty());
    import(&instance, &at(&new.url), &["--replace", "--set", "IT_TOKEN=second-one"]).await.ok("Imported 1");
    assert_eq!(instance.admin.ready("it").await["spec"]["remote"]["url"], new.url);
    import(&instance, &json!({"it": {"url": old.url}}), &["--replace", "--unset", "IT_TOKEN"]).await.ok("Imported 1");
    assert_eq!(view(&instance, "it").await["secretKeys"], json!([]));
}

#[tokio::test]
async fn an_upgrade_loses_no_secret_unasked() {
    let (old, new) = (Upstream::start().await, Upstream::start().await);
    let optional = json!([{"name": "token", "isSecret": true}]);
    let registry = Registry::start(vec![entry(NOTES, remote(&old.url, optional.clone()))]).await;
    let instance = registry.instance().await;
    with_secret(&instance, &["install", NOTES], MARKER).await.ok("is ready");
    with_secret(&instance, &["install", NOTES], MARKER).await.ok("only the given secrets");
    admin(&instance, &["install", "notes"]).await.fails("--name notes");
    for (version, mut fields, cause) in
        [("2.0.0", remote(&new.url, optional), "URL changes"), ("3.0.0", remote(&old.url, json!([])), "no longer uses")]
    {
        fields["version"] = version.into();
        registry.publish(entry(NOTES, fields));
        admin(&instance, &["upgrade", "notes", "--yes", "--version", version]).await.fails(cause).says("--unset");
        assert_eq!(view(&instance, "notes").await["secretKeys"], json!(["token"]));
    }
    assert!(new.received().is_empty());
    admin(&instance, &["upgrade", "notes", "--yes", "--version", "3.0.0", "--unset", "token"]).await.ok("is ready");
    assert_eq!(view(&instance, "notes").await["secretKeys"], json!([]));
}

#[tokio::test]
async fn a_secret_is_asked_for_again_with_the_cause_and_replaced_without_its_entry() {
    let upstream = Upstream::start().await;
    let url = format!("{}?team={{team}}", upstream.url);
    let registry = Registry::start(vec![entry(NOTES, remote(&url, bearer()))]).await;
    let instance = Instance::start(&[]).await;
    instance.admin.apply(&[settings(&[registry.setting("official", "Official")])]).await.ok();
    with_secret(&instance, &["install", NOTES, "--set", "team=a"], MARKER).await.ok("is ready");
    admin(&instance, &["install", NOTES, "--yes", "--set", "team=b"]).await.fails("The command or URL changes");

    registry.mark(NOTES, "1.0.0", json!({"status": "deleted"}));
    search(&instance.admin, "refresh=true").await;
    with_secret(&instance, &["install", "--name", "notes"], "a-second-one").await.ok("is ready");
    assert_eq!(upstream.last_header("authorization").unwrap(), "Bearer a-second-one");
    let mut setting = Running::start(&mut as_admin(&instance, &["registry", "set", "official", "--key"]));
    setting.types("\n").finish().await.fails("--clear-key");
    admin(&instance, &["registry", "remove", "official"]).await.ok("removed");
    with_secret(&instance, &["install", NOTES], "unused").await.fails("--name notes --secret KEY");
    with_secret(&instance, &["install", "--name", "notes"], "Bearer the-next-one").await.ok("only its secrets");
    assert_eq!(upstream.last_header("authorization").unwrap(), "Bearer the-next-one");
}
