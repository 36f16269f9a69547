//! The edits of `mcplane lock`. The first line names the tools, and the rest is the manifest.
#![cfg_attr(feature = "engine", no_main)]

use mcplane_cli::commands::lock::edit::with_pinning;
use mcplane_cli::commands::lock::outline;
use mcplane_crds::server::Pinning;
use mcplane_crds::{McpServer, Resource, digest, manifest};

mcplane_fuzz::target!(|bytes| check(&String::from_utf8_lossy(bytes)));

fn check(input: &str) {
    let (tools, text) = input.split_once('\n').unwrap_or_default();
    if outline::of(text).is_ok()
        && let Some(Resource::Server(server)) = manifest::parse(text).unwrap_or_default().pop()
    {
        lock(text, &server, tools, digest(&input));
    }
}

/// `mark` is nowhere in the input.
fn lock(text: &str, server: &McpServer, tools: &str, mark: String) {
    let pinning = |digest: &str| Pinning {
        tools: Some(tools.split_terminator(',').map(|tool| (tool.into(), digest.into())).collect()),
        instructions: tools.ends_with(',').then(|| digest.into()),
        ..Pinning::default()
    };
    let [old, new] = ["0", "1"].map(|first| format!("sha256:{first}{mark}"));
    let Ok(locked) = with_pinning(text, server.name(), &pinning(&old)) else { return };

    let mut expected = server.clone();
    expected.spec.pinning = Some(pinning(&old));
    assert_eq!(manifest::parse(&locked).unwrap().pop(), Some(Resource::Server(expected.into())));
    if !text.contains("pinning") && server.spec.pinning.is_none() {
        let same_start = text.bytes().zip(locked.bytes()).take_while(|(before, after)| before == after).count();
        assert!(locked.as_bytes().ends_with(&text.as_bytes()[same_start..]), "a first lock only inserts: {locked}");
    }
    let again = with_pinning(&locked, server.name(), &pinning(&new)).expect("what was locked can be locked again");
    assert_eq!(again, locked.replace(&old, &new), "a later lock changes only the digests");
}
