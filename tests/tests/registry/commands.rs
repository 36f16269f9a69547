//! `mcplane search`, `install`, `upgrade` and `registry`.

use mcplane_tests::registry::{Registry, bearer, entry, remote, settings};
use mcplane_tests::shell::{Running, admin, agent, as_admin, terminal};
use mcplane_tests::{Instance, Upstream};
use serde_json::json;

const SECRET: &str = "command-marker-secret";
const NOTES: &str = "com.acme/notes";

#[tokio::test]
async fn a_script_searches_installs_and_upgrades() {
    let upstream = Upstream::start().await;
    let mut fields = remote(&upstream.url, bearer());
    fields["description"] = "Keeps \u{1b}[2J notes.".into();
    let (registry, instance) = (Registry::start(vec![entry(NOTES, fields.clone())]).await, Instance::start(&[]).await);
    instance.admin.apply(&[settings(&[])]).await.ok();
    agent(&instance, &["search", "notes"]).await.fails("no registries");
    let mut setting = Running::start(&mut as_admin(
        &instance,
        &["registry", "set", "corp", &registry.url, "--requests-per-minute=6000", "--key"],
    ));
    setting.types("corp-key\n").finish().await.ok("corp Official setting").never_says("corp-key");
    agent(&instance, &["search", "notes"]).await.ok("com.acme/notes corp 1.0.0 streamable-http").never_says("\u{1b}");
    assert_eq!(registry.contents().requests[0].1.as_deref(), Some("Bearer corp-key"));

    admin(&instance, &["install", NOTES, "--yes"]).await.fails("token yes yes");
    let install = async |words: &[&str]| {
        let words = [&["install", NOTES, "--secret", "token=NOTES_TOKEN"], words].concat();
        Running::start(as_admin(&instance, &words).env("NOTES_TOKEN", SECRET)).finish().await.never_says(SECRET)
    };
    let manifest = install(&["--dry-run", "-o", "yaml"]).await.ok("It needs a Secret named notes").out;
    install(&[]).await.fails("--yes").says(&format!("Dials: {}", upstream.url));
    assert!(upstream.received().is_empty());
    install(&["--yes"]).await.ok("notes is ready, with 2 tools");

    fields["version"] = "2.0.0".into();
    registry.publish(entry(NOTES, fields));
    admin(&instance, &["search", "--refresh"]).await.ok("2.0.0");
    admin(&instance, &["get", "servers"]).await.ok("`mcplane upgrade notes` moves it to 2.0.0");
    admin(&instance, &["upgrade", "notes", "--yes"]).await.ok("com.acme/notes 2.0.0 in corp");

    let from_git = Instance::start(&[mcplane_tests::secret("notes", json!({"token": SECRET}))]).await;
    from_git.rewrite(&format!("{}---\n{manifest}", from_git.setup.manifest));
    assert_eq!(from_git.admin.ready("notes").await["registry"]["version"], "1.0.0");
}

#[tokio::test]
async fn a_person_is_asked_for_what_is_missing_and_shown_what_will_be_dialled() {
    let upstream = Upstream::start().await;
    let mut headers = bearer();
    headers.as_array_mut().unwrap().push(json!({"name": "X-Team", "isRequired": true}));
    let registry = Registry::start(vec![entry(NOTES, remote(&upstream.url, headers))]).await;
    let instance = registry.instance().await;
    let mut running = terminal(&instance, &["install", NOTES]);
    running.answers("token:", SECRET).await.answers("X-Team:", "Ops").await.answers("Go on?", "y").await;
    running.sees("is ready").await;
    running.finish().await.ok(&upstream.url).says("X-Team=Ops");
    assert_eq!(upstream.last_header("authorization").unwrap(), format!("Bearer {SECRET}"));
}

#[tokio::test]
async fn an_upgrade_shows_changed_definitions_and_accepts_them_only_when_told_to() {
    let first = Upstream::start().await;
    let registry = Registry::start(vec![entry(NOTES, remote(&first.url, json!([])))]).await;
    let instance = registry.instance().await;
    admin(&instance, &["install", NOTES, "--yes"]).await.ok("notes is ready").never_says("accept");
    let publish = async |version: &str| {
        let upstream = Upstream::start().await;
        let mut read = Upstream::tool("read", true);
        read["description"] = format!("Says {version}.").into();
        upstream.set_tools(json!([read]));
        let mut fields = remote(&upstream.url, json!([]));
        fields["version"] = version.into();
        registry.publish(entry(NOTES, fields));
        upstream
    };
    let shows = async |description| agent(&instance, &["tools"]).await.ok(description);

    let _second = publish("2.0.0").await;
    let upgraded = admin(&instance, &["upgrade", "notes", "--version=2.0.0", "--yes"]).await;
    upgraded.ok("+ \"description\": \"Says 2.0.0.\"").says("until you run `mcplane accept notes`");
    shows("The read tool.").await;
    let again = instance.admin.post("/v1/registry/install", json!({"server": "notes"})).await.ok();
    assert_eq!(again["outcome"]["definitionsChanged"], true);

    let _third = publish("3.0.0").await;
    let mut refusing = terminal(&instance, &["upgrade", "notes", "--version=3.0.0"]);
    refusing.answers("Go on?", "y").await.answers("Accept these changes?", "n").await.sees("until you run").await;
    refusing.finish().await.ok("Says 3.0.0.");
    shows("The read tool.").await;
    let mut agreeing = terminal(&instance, &["upgrade", "notes", "--version=3.0.0"]);
    agreeing.answers("Accept these changes?", "y").await.sees("are accepted").await;
    shows("Says 3.0.0.").await;

    let _fourth = publish("4.0.0").await;
    admin(&instance, &["upgrade", "notes", "--version=4.0.0", "--yes", "--accept-changes"]).await.ok("are accepted");
    shows("Says 4.0.0.").await;
}
