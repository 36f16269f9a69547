use mcplane_crds::server::Pinning;

use super::edit::with_pinning;

const HEAD: &str = "apiVersion: mcplane.dev/v1alpha1\nkind: McpServer\nmetadata: {name: a} # né\n";
const REMOTE: &str = "spec:\n  remote: {url: 'http://a/'}";

fn pinning(tools: &[(&str, &str)]) -> Pinning {
    let tools = tools.iter().map(|(name, digest)| (name.to_string(), digest.to_string())).collect();
    Pinning { tools: Some(tools), ..Pinning::default() }
}

/// Also checks with CRLF and a BOM, and that a second edit changes nothing.
#[track_caller]
fn check(before: &str, tools: &[(&str, &str)], after: &str) {
    for (bom, line_end) in [("", "\n"), ("\u{feff}", "\r\n")] {
        let [before, after] = [before, after].map(|text| format!("{bom}{HEAD}{text}").replace('\n', line_end));
        assert_eq!(with_pinning(&before, "a", &pinning(tools)).unwrap(), after);
        assert_eq!(with_pinning(&after, "a", &pinning(tools)).unwrap(), after);
    }
}

#[test]
fn pinning_is_added_after_the_last_field_however_that_ends() {
    let added = "\n  pinning:\n    tools:\n      x: sha256:1";
    for (last, rest) in [
        ("", ""),
        (" # why", "\n\n# next\n---\n"),
        ("\n  trust: \"Trusted\"   # quoted", "\n"),
        ("\n  access:\n    groups:\n    - é", "\n...\n"),
        ("\n  access:\n    groups:\n      - |\n        text", "\n\n# next\n"),
        ("\n  access: {\n    groups: [a],\n  }  # flow", "\n"),
        ("\n  clientFeatures:", "\n# none\n"),
    ] {
        check(&format!("{REMOTE}{last}{rest}"), &[("x", "sha256:1")], &format!("{REMOTE}{last}{added}{rest}"));
    }
}

#[test]
fn an_update_touches_only_the_digests_that_differ() {
    check(
        &format!(
            "{REMOTE}\n  pinning: # ours\n    tools:\n      # seen\n      gone: d0\n      x: 'd1' # x\n      z: d2\n  enabled: true\n"
        ),
        &[("x", "d3"), ("z", "d2"), ("a: b", "d4")],
        &format!(
            "{REMOTE}\n  pinning: # ours\n    tools:\n      # seen\n      x: 'd3' # x\n      z: d2\n      \"a: b\": d4\n  enabled: true\n"
        ),
    );
}

#[test]
fn any_earlier_value_of_pinning_is_replaced() {
    for old in [" {}", "", " null", "\n    follow: true", "\n    tools: {}"] {
        let after = format!("{REMOTE}\n  pinning:\n    tools:\n      x: d1\n");
        check(&format!("{REMOTE}\n  pinning:{old}\n"), &[("x", "d1")], &after);
    }
    check(
        &format!("{REMOTE}\n  pinning:\n    tools:\n      x: d1\n"),
        &[],
        &format!("{REMOTE}\n  pinning:\n    tools: {{}}\n"),
    );
}

#[test]
fn flow_mappings_stay_flow_mappings() {
    let spec = |rest: &str| format!("spec: {{remote: {{url: 'http://a/'}}{rest}}} # end\n");
    check(&spec(""), &[("x", "d1")], &spec(r#", "pinning": {"tools":{"x":"d1"}}"#));
    check(&spec(", pinning: {tools: {a: d0, x: d0, z: d0}}"), &[("x", "d1")], &spec(", pinning: {tools: {x: d1}}"));
}

#[test]
fn json_stays_json_and_a_list_is_looked_into() {
    let mut list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [{
        "apiVersion": "mcplane.dev/v1alpha1", "kind": "McpServer", "metadata": {"name": "a"},
        "spec": {"remote": {"url": "http://a/"}},
    }]});
    let pinning = pinning(&[("x\"\n", "d1")]);
    let edited = [format!("{list}"), format!("{list:#}")].map(|text| with_pinning(&text, "a", &pinning).unwrap());
    list["items"][0]["spec"]["pinning"] = serde_json::json!(pinning);
    assert_eq!(edited.map(|text| serde_json::from_str::<serde_json::Value>(&text).unwrap()), [list.clone(), list]);
}

#[test]
fn a_spec_that_another_server_shares_is_refused() {
    let item = |name, spec| {
        format!("- {{apiVersion: mcplane.dev/v1alpha1, kind: McpServer, metadata: {{name: {name}}}, spec: {spec}}}\n")
    };
    let text = format!(
        "apiVersion: v1\nkind: List\nitems:\n{}{}",
        item("a", "&s {remote: {url: 'http://a/'}}"),
        item("b", "*s")
    );
    for name in ["a", "b"] {
        assert!(with_pinning(&text, name, &pinning(&[])).unwrap_err().to_string().contains("anchor"));
    }
}

#[test]
fn an_edit_that_makes_no_progress_is_given_up_however_long_the_file_is() {
    // What is added after this key becomes a part of it.
    let text = format!("# {}\n{HEAD}{REMOTE}\n  pinning:\n    tools: {{}}\n    ? |\n      key\n", "x".repeat(200_000));
    let pinning = Pinning { instructions: Some("d1".into()), ..pinning(&[]) };
    assert!(with_pinning(&text, "a", &pinning).unwrap_err().to_string().contains("cannot be edited safely"));
}
