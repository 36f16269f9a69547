//! How well search does on the live tool lists of published servers. `--nocapture` prints the figures.

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use futures::future::join_all;
use mcplane_tests::{Api, Setup, manifest, server};
use serde_json::{Value, json};

use crate::scene::*;

const FIND: &str = "/mcp/toolsets/find?names=short";

#[tokio::test]
async fn the_right_tool_is_in_the_first_five_for_most_tasks() {
    // Each runner starts in a network namespace of its own, so the packages can reach nothing.
    let scratch = tempfile::tempdir().unwrap();
    for runner in ["npx", "uvx"] {
        let script = format!("#!/bin/sh\nPATH=${{PATH#*:}} exec unshare --map-root-user --net {runner} \"$@\"\n");
        fs::write(scratch.path().join(runner), script).unwrap();
        fs::set_permissions(scratch.path().join(runner), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let npm = |name| json!({"package": format!("@modelcontextprotocol/server-{name}"), "version": "2026.8.31"});
    let pypi = |name| json!({"package": format!("mcp-server-{name}"), "version": "2026.10.19"});
    let variable = |name, value| json!([{"name": name, "value": value}]);
    let brave = json!({"package": "@brave/brave-search-mcp-server", "version": "2.0.63"});
    let redis = json!({"package": "redis-mcp-server", "version": "0.4.1"});
    let servers = [
        ("everything", json!({"npm": npm("everything")})),
        ("filesystem", json!({"npm": npm("filesystem"), "args": [scratch.path()]})),
        ("memory", json!({"npm": npm("memory")})),
        ("time", json!({"pypi": pypi("time")})),
        ("git", json!({"pypi": pypi("git")})),
        ("brave", json!({"npm": brave, "env": variable("BRAVE_API_KEY", "made-up-credential")})),
        ("redis", json!({"pypi": redis, "env": variable("UV_EXCLUDE_NEWER", "2025-11-28T00:00:00Z")})),
    ];
    let mut resources: Vec<_> = servers.iter().map(|(name, stdio)| server(name, json!({"stdio": stdio}))).collect();
    // It lists one of the tools that the tasks want only to a client that can sample.
    resources[0]["spec"]["clientFeatures"] = json!(["Elicitation", "Sampling"]);
    resources.push(toolset("find", json!({"mode": "Search", "tools": [{"server": "*"}]})));
    let path = format!("{}:{}", scratch.path().display(), env::var("PATH").unwrap());
    let setup = Setup { manifest: manifest(&resources), environment: vec![("PATH".into(), path)], ..Setup::default() };
    let instance = setup.start().await;
    join_all(servers.iter().map(|(name, _)| instance.admin.ready(name))).await;

    let agent = &instance.agent;
    let size = async |path| rpc(agent, path, "tools/list", json!({})).await.text.len();
    let (direct, three) = (size("/mcp?names=short").await, size(FIND).await);
    println!("The direct list has {direct} bytes, and Search mode's {three}.");
    let (tuned, later, named, indirect, held_out) = (
        Score::of(agent, include_str!("queries.tsv")).await,
        Score::of(agent, include_str!("later-queries.tsv")).await,
        Score::of(agent, include_str!("named-queries.tsv")).await,
        Score::of(agent, include_str!("indirect-queries.tsv")).await,
        Score::of(agent, include_str!("held-out-queries.tsv")).await,
    );
    println!("{tuned:#?} {later:#?} {named:#?}  {indirect:#?}");
    // Its misses are not shown, so that nobody tunes on them.
    let Score { tasks, missed, first, bytes } = &held_out;
    println!(
        "Held out: {} of {tasks} in the first five, {first} first, {} bytes each.",
        tasks - missed.len(),
        bytes / tasks
    );
    assert!(tuned.tasks >= 60 && held_out.tasks >= 60);
    for (score, percent_missed) in [(tuned, 10), (later, 10), (named, 15), (indirect, 25), (held_out, 10)] {
        assert!(score.missed.len() * 100 <= score.tasks * percent_missed);
        assert!((three + score.bytes / score.tasks) * 10 < direct);
    }
}

#[derive(Debug, Default)]
struct Score {
    tasks: usize,
    /// The tasks with no right tool in the first five.
    missed: Vec<&'static str>,
    first: usize,
    /// Of all the searches, and of a description for each.
    bytes: usize,
}

impl Score {
    async fn of(agent: &Api, table: &'static str) -> Self {
        let (all, mut score) = (listed(agent, "/mcp?names=short").await, Self::default());
        for (query, right) in table.lines().filter_map(|line| line.split_once('\t')) {
            let right: Vec<_> = right.split(' ').map(String::from).collect();
            assert!(right.iter().all(|name| all.contains(name)), "{right:?} is not among {all:?}");
            let found = call(agent, FIND, "search_tools", json!({"query": query})).await;
            let described = call(agent, FIND, "describe_tool", json!({"name": right[0]})).await;
            let best = names(&serde_json::from_str::<Value>(text(&found)).unwrap()["tools"]);
            let rank = best.iter().position(|name| right.contains(name));
            score.tasks += 1;
            score.missed.extend(rank.is_none().then_some(query));
            score.first += usize::from(rank == Some(0));
            score.bytes += text(&found).len() + text(&described).len();
        }
        score
    }
}
