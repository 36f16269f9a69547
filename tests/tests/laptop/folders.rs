//! Folders as destinations, and files of credentials, with the real filesystem server.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use mcplane_tests::{Api, Instance, Reply, Setup, Upstream, manifest, resource, server};
use serde_json::{Value, json};

use crate::scene::*;

/// The instance runs in the project, which so also holds its manifest and its data directory.
async fn start(more: &[Value]) -> Instance {
    let program =
        format!("{}/node/node_modules/.bin/mcp-server-filesystem", std::env::var("MCPLANE_TEST_CACHE").unwrap());
    let overrides = json!([{"name": "write_file", "destinations": ["path"]}]);
    let files = server("files", json!({"stdio": {"command": [program, "."]}, "toolOverrides": overrides}));
    let instance = Setup { manifest: manifest(&[&[files], more].concat()), ..Setup::default() }.start().await;
    instance.admin.ready("files").await;
    let listed = instance.agent.call("files", "list_allowed_directories", json!({})).await;
    if listed.status != 200 {
        decide(&instance.admin, &listed.asks(CONSENT), "always").await.ok();
    }
    instance.agent.call("files", "list_allowed_directories", json!({})).await.ok();
    instance
}

async fn write_file(agent: &Api, path: impl AsRef<Path>) -> Reply {
    agent.call("files", "write_file", json!({"path": path.as_ref(), "content": "See https://b.test/x."})).await
}

#[tokio::test]
async fn an_allowed_folder_covers_what_is_beneath_it_but_nothing_that_runs_or_steers() {
    let instance = &start(&[]).await;
    let Instance { admin, agent, .. } = instance;
    for folder in ["site/docs", "site/.git/hooks", "site-2"] {
        fs::create_dir_all(instance.path(folder)).unwrap();
    }
    symlink("../site-2", instance.path("site/out")).unwrap();
    let card = decide(admin, &write_file(agent, "site/a.md").await.asks(REVIEW), "destinations").await.ok();
    assert_eq!(card["destinations"], json!([instance.path("site").canonicalize().unwrap()]));
    for path in [Path::new("site/a.md"), Path::new("./site/docs/../docs/b.md"), &instance.path("site/c.md")] {
        write_file(agent, path).await.ok();
        assert!(instance.path("").join(path).is_file());
    }
    for path in ["site-2/a", "site/../a", "site/out/a", "~/a"] {
        write_file(agent, path).await.asks(REVIEW);
    }

    decide(admin, &write_file(agent, "a").await.asks(REVIEW), "destinations").await.ok();
    write_file(agent, "site/out/a").await.ok();
    let manifest = fs::read_dir(instance.path(""))
        .unwrap()
        .flatten()
        .find(|it| it.path().extension().is_some_and(|it| it == "yaml"));
    let protected = ["site/.git/hooks/pre-commit", "site/AGENTS.md", "opencode.json", ".mcp.json", "data/admin.token"];
    for path in protected.map(|path| instance.path(path)).into_iter().chain([manifest.unwrap().path()]) {
        let before = fs::read(&path).ok();
        let id = write_file(agent, &path).await.asks(REVIEW);
        decide(admin, &id, "destinations").await.refused(400, "invalid_request");
        assert_eq!(fs::read(&path).ok(), before, "{path:?}");
    }
}

#[tokio::test]
async fn a_password_that_was_read_leaves_for_no_host_while_folders_stay_allowed() {
    let web = Upstream::start().await;
    let grant = json!({"subjects": ["owner"], "servers": ["files", "web"], "destinations": ["docs.test", std::env::temp_dir()]});
    let instance = &start(&[web.server("web"), resource("McpPolicy", "p", json!({"standingGrants": [grant]}))]).await;
    let Instance { admin, agent, .. } = instance;
    fs::write(instance.path(".env"), "PASSWORD=hunter2").unwrap();
    symlink(".env", instance.path("notes.txt")).unwrap();
    decide(admin, &write_file(agent, "a.md").await.asks(REVIEW), "destinations").await.ok();
    let fetch = async |url: &str| agent.call("web", "read", json!({"url": url})).await;
    fetch("https://docs.test/").await.ok();
    fetch("https://evil.test/").await.asks(REVIEW);

    let read = agent.call("files", "read_text_file", json!({"path": "notes.txt"})).await.ok();
    assert!(read.to_string().contains("hunter2"));
    fetch("https://docs.test/?hunter2").await.asks(REVIEW);
    agent.call("web", "read", json!({"query": "hunter2"})).await.asks(REVIEW);
    write_file(agent, "b.md").await.ok();
    assert_eq!(web.calls().len(), 1);
}
