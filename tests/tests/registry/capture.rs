//! Real entries and real config files, from the directory that `MCPLANE_TEST_DATA` names. They are read, and what they
//! describe is never run or dialled.

use std::collections::BTreeMap;
use std::fs;

use mcplane_tests::registry::{META, Registry, names, search};
use mcplane_tests::{Instance, test_data};
use serde_json::{Value, json};

use crate::import::{dry_run, other_ways};

#[tokio::test]
#[cfg_attr(not(has_test_data), ignore = "MCPLANE_TEST_DATA is not set")]
async fn every_real_entry_makes_a_valid_server_or_names_a_cause() {
    let file = test_data("official-registry/servers-2025-12-12.json");
    let capture: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let all = capture["servers"].as_array().unwrap();
    let latest: Vec<_> = all.iter().filter(|entry| entry["_meta"][META]["isLatest"] == true).collect();
    let registry = Registry::start(all.clone()).await;
    let instance = registry.instance().await;
    assert_eq!(search(&instance.admin, "").await["total"], latest.len());

    let (mut counts, mut eligible) = (BTreeMap::<String, usize>::new(), 0);
    for server in latest.iter().map(|entry| &entry["server"]) {
        let name = server["name"].as_str().unwrap();
        let plan = instance.admin.post("/v1/registry/install", json!({"name": name, "dryRun": true})).await;
        let outcome = if plan.status == 200 {
            // A dry run has passed its manifest through the same validation as `apply`.
            format!("converts: {}", plan.json["from"]["connection"])
        } else {
            plan.refused(400, "invalid_request");
            let entry =
                instance.admin.get(&format!("/v1/registry/servers/official/{}", name.replace('/', "%2F"))).await.ok();
            format!("refused: {}", entry["connections"][0]["obstacle"]["cause"].as_str().unwrap_or("no_connection"))
        };
        *counts.entry(outcome).or_default() += 1;
        let mut kinds = server["packages"].as_array().into_iter().flatten().map(|package| &package["registryType"]);
        eligible += usize::from(kinds.any(|kind| kind == "npm" || kind == "pypi") || !server["remotes"][0].is_null());
    }
    let converted: usize =
        counts.iter().filter(|(outcome, _)| outcome.starts_with("converts")).map(|(_, count)| count).sum();
    println!("{counts:#?}\n{converted} convert, of {eligible} with an npm or PyPI package or a remote");
    assert!(converted * 100 >= eligible * 95);

    for (query, publisher) in [
        ("github", "io.github.github/"),
        ("brave search", "io.github.brave/"),
        ("I need a tool for Redis", "io.github.redis/"),
    ] {
        let page = search(&instance.admin, &format!("q={query}&limit=5")).await;
        assert!(names(&page).iter().any(|name| name.starts_with(publisher)), "{query}: {:?}", names(&page));
    }
}

#[tokio::test]
#[cfg_attr(not(has_test_data), ignore = "MCPLANE_TEST_DATA is not set")]
async fn every_real_client_file_imports_however_it_is_saved() {
    let directory = test_data("client-configs");
    assert!(fs::read_dir(&directory).unwrap().next().is_some(), "{} is empty", directory.display());
    let instance = Instance::start(&[]).await;
    for file in fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()) {
        let text = fs::read_to_string(&file).unwrap();
        let outcome = dry_run(&instance, text.as_bytes(), &[]).await;
        println!("{}\n{}", file.display(), outcome.err);
        let list = outcome.json();
        for other in other_ways(&text) {
            assert_eq!(dry_run(&instance, &other, &[]).await.json(), list, "{}", file.display());
        }
        // An import leaves its servers disabled, so nothing starts.
        assert!(
            list["items"]
                .as_array()
                .unwrap()
                .iter()
                .all(|item| item["kind"] == "Secret" || item["spec"]["enabled"] == false)
        );
        instance.admin.apply(&[list]).await.ok();
    }
}
