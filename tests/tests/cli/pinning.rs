//! `diff`, `accept` and `lock`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use mcplane_tests::shell::{admin, agent, terminal, write};
use mcplane_tests::{Instance, Upstream};
use serde_json::json;

async fn reword(instance: &Instance, upstream: &Upstream, description: &str) {
    let mut read = Upstream::tool("read", true);
    read["description"] = description.into();
    upstream.set_tools(json!([read, Upstream::tool("write", false)]));
    instance.admin.post("/v1/servers/web/connect", json!({})).await.ok();
}

#[tokio::test]
async fn only_the_changes_that_were_shown_are_accepted() {
    let upstream = Upstream::start().await;
    let instance = Instance::start(&[upstream.server("web")]).await;
    admin(&instance, &["diff", "web"]).await.ok("as pinned");
    reword(&instance, &upstream, "Second.").await;
    admin(&instance, &["get", "servers"]).await.ok("mcplane diff web");
    admin(&instance, &["accept", "web"]).await.fails("- \"description\": \"The read tool.\"").says("--yes");
    let seen = admin(&instance, &["diff", "web", "-o", "json"]).await.json();

    let mut asking = terminal(&instance, &["accept", "web"]);
    assert!(asking.sees("[y/N]").await.contains("Second."));
    reword(&instance, &upstream, "Third.").await;
    asking.types("y\n").finish().await.fails("Review them again");
    admin(&instance, &["accept", "web", "--digest", seen["digest"].as_str().unwrap()]).await.fails("Review them again");
    agent(&instance, &["tools"]).await.ok("The read tool.");

    terminal(&instance, &["accept", "web"]).answers("[y/N]", "yes").await.finish().await.ok("are accepted");
    agent(&instance, &["tools"]).await.ok("Third.");
}

#[tokio::test]
async fn lock_adds_digests_and_keeps_the_rest_of_the_file() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await);
    let head =
        "\u{feff}# Ours\r\napiVersion: mcplane.dev/v1alpha1\r\nkind: McpServer\r\nmetadata: {name: web}\r\nspec:\r\n";
    let (head, tail) = (format!("{head}    remote: {{url: {}}}   # né\r\n", upstream.url), "\r\n# The end\r\n---\r\n");
    let (file, read) = (instance.path("real.yaml"), || fs::read_to_string(instance.path("real.yaml")).unwrap());
    fs::write(&file, format!("{head}{tail}")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, instance.path("web.yaml")).unwrap();
    let lock = async |more: &[&str]| admin(&instance, &[&["lock", "-f", "web.yaml"], more].concat()).await;

    lock(&[]).await.fails("cannot lock web");
    admin(&instance, &["apply", "-f", "web.yaml"]).await.ok("ready");
    lock(&["--check"]).await.fails("web out of date");
    lock(&[]).await.ok("web.yaml: web locked");
    let digests = instance.admin.get("/v1/servers/web/definitions").await.ok()["lock"]["tools"].take();
    let [first, second] =
        ["read", "write"].map(|tool| format!("        {tool}: {}\r\n", digests[tool].as_str().unwrap()));
    let locked = format!("{head}    pinning:\r\n      tools:\r\n{first}{second}{tail}");
    assert_eq!(read(), locked);
    assert!(instance.path("web.yaml").is_symlink());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    lock(&["--check"]).await.ok("web unchanged");

    admin(&instance, &["apply", "-f", "web.yaml"]).await.ok("with 2 tools");
    reword(&instance, &upstream, "Second.").await;
    admin(&instance, &["accept", "web", "--yes"]).await.fails("mcplane lock");
    lock(&[]).await.fails("Second.").says("--yes");
    assert_eq!(read(), locked);
    lock(&["--yes"]).await.ok("web locked");
    assert_eq!(read().lines().zip(locked.lines()).filter(|(new, old)| new != old).count(), 1);
    agent(&instance, &["tools"]).await.ok("The read tool.");
    admin(&instance, &["apply", "-f", "web.yaml"]).await.ok("configured");
    agent(&instance, &["tools"]).await.ok("Second.");
}

#[tokio::test]
async fn lock_refuses_the_digests_of_another_server_with_that_name() {
    let (running, declared) = (Upstream::start().await, Upstream::start().await);
    let instance = Instance::start(&[running.server("web")]).await;
    write(&instance, "other.yaml", &[declared.server("web")]);
    admin(&instance, &["lock", "-f", "other.yaml"]).await.fails("apply the manifest first");
    admin(&instance, &["lock", "-f", "other.yaml", "absent"]).await.fails("no server named");
    assert!(!fs::read_to_string(instance.path("other.yaml")).unwrap().contains("pinning"));
}

#[tokio::test]
async fn lock_adds_prompts_to_a_lock_that_has_only_tools() {
    let (instance, upstream) = (Instance::start(&[]).await, Upstream::start().await.with_prompt_and_resource());
    upstream.set_tools(json!([]));
    let mut server = upstream.server("web");
    server["spec"]["pinning"] = json!({"tools": {}});
    write(&instance, "web.yaml", &[server]);
    admin(&instance, &["apply", "-f", "web.yaml"]).await.ok("ready");
    admin(&instance, &["lock", "-f", "web.yaml"]).await.fails("new prompt greet").says("--yes");
    admin(&instance, &["lock", "-f", "web.yaml", "--yes"]).await.ok("web locked");
    admin(&instance, &["apply", "-f", "web.yaml"]).await.ok("configured");
    assert!(instance.admin.ready("web").await["spec"]["pinning"]["prompts"]["greet"].is_string());
    admin(&instance, &["diff", "web"]).await.ok("as pinned");
}
