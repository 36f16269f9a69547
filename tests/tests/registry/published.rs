//! Two published packages, installed from entries like their publishers' own, with made-up credentials.

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use mcplane_tests::registry::{Registry, entry, npm, settings};
use mcplane_tests::{Setup, manifest};
use serde_json::json;

#[tokio::test]
async fn an_npm_and_a_pypi_package_become_ready() {
    // Each runner starts in a network namespace of its own, so the packages can reach nothing.
    let (runners, path) = (tempfile::tempdir().unwrap(), env::var("PATH").unwrap());
    for runner in ["npx", "uvx"] {
        let script = format!("#!/bin/sh\nPATH=${{PATH#*:}} exec unshare --map-root-user --net {runner} \"$@\"\n");
        fs::write(runners.path().join(runner), script).unwrap();
        fs::set_permissions(runners.path().join(runner), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut search = npm("@brave/brave-search-mcp-server", "2.0.63");
    search["environmentVariables"] = json!([{"name": "BRAVE_API_KEY", "isRequired": true, "isSecret": true}]);
    let mut cache = npm("redis-mcp-server", "0.4.1");
    (cache["registryType"], cache["environmentVariables"]) = ("pypi".into(), json!([{"name": "REDIS_PWD"}]));
    let entries = [("a.b/search", search), ("a.b/cache", cache)];
    let registry =
        Registry::start(entries.iter().map(|(name, package)| entry(name, json!({"packages": [package]}))).collect())
            .await;
    // Later releases of the MCP SDK break this version of the PyPI package.
    registry.mark("a.b/cache", "1.0.0", json!({"publishedAt": "2025-11-27T00:00:00Z"}));
    let setup = Setup {
        manifest: manifest(&[settings(&[registry.setting("official", "Official")])]),
        environment: vec![("PATH".into(), format!("{}:{path}", runners.path().display()))],
        ..Setup::default()
    };
    let instance = setup.start().await;
    for (name, package) in entries {
        let key = package["environmentVariables"][0]["name"].as_str().unwrap();
        let request = json!({"name": name, "inputs": {key: "made-up-credential"}});
        let installed = instance.admin.post("/v1/registry/install", request).await.ok();
        let log = instance.admin.get(&format!("/v1/servers/{}/logs", installed["server"].as_str().unwrap())).await.text;
        assert!(installed["outcome"]["toolCount"].as_u64() > Some(0), "{}: {log}", installed["outcome"]);
        assert_eq!(installed["secretKeys"], json!([key]));
    }
}
