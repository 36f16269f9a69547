use serde_json::{Value, json};

use super::*;

fn server(pinning: Value) -> McpServer {
    let spec = json!({"remote": {"url": "https://example.com"}, "pinning": pinning});
    serde_json::from_value(json!({"metadata": {"name": "s"}, "spec": spec})).unwrap()
}

fn survey(tools: &[(&str, &str, bool)], instructions: &str) -> ListedTools {
    let listed = tools.iter().map(|(name, description, read_only)| {
        json!({"name": name, "description": description, "inputSchema": {}, "annotations": {"readOnlyHint": read_only}})
    });
    ListedTools::new(&listed.map(|tool| tool.to_string()).collect::<Vec<_>>(), Some(instructions.into()))
}

fn shown(offer: &ToolCatalog) -> Vec<(String, bool)> {
    offer.tools.iter().map(|tool| (tool.shown.fields().text("description").unwrap().into(), tool.read_only)).collect()
}

#[test]
fn a_change_is_not_shown_and_can_only_make_a_tool_a_write() {
    let pinned =
        Pins::of(&survey(&[("a", "old a", true), ("b", "old b", false), ("c", "c", true), ("gone", "", true)], "old"));
    let live = survey(&[("a", "new a", false), ("b", "new b", true), ("c", "c", true), ("d", "d", true)], "new");
    let offer = ToolCatalog::new(&server(Value::Null), live, pinned);
    assert_eq!(shown(&offer), [("old a".into(), false), ("old b".into(), false), ("c".into(), true)]);
    assert_eq!((&offer.changed[..], &offer.new[..]), (&["a", "b"].map(String::from)[..], &["d".to_owned()][..]));
    assert_eq!((offer.instructions.as_deref(), offer.instructions_changed), (Some("old"), true));
}

#[test]
fn a_lock_is_not_fooled_by_first_sight() {
    let lock = Pins::of(&survey(&[("a", "good", true), ("b", "b", true)], "good")).lock();
    let live = || survey(&[("a", "bad", true), ("b", "b", true), ("c", "c", true)], "bad");
    let offer = ToolCatalog::new(&server(json!(lock)), live(), Pins::of(&live()));
    assert_eq!((shown(&offer), offer.instructions), (vec![("b".into(), true)], None));
}

#[test]
fn unusable_definitions_are_withheld_and_merely_sloppy_ones_are_not() {
    let listed = [
        r#"{"name":"sloppy","description":null}"#,
        r#"{"name":"old","inputSchema":{"type":"object","properties":{"n":{"minimum":1,"exclusiveMinimum":true}}}}"#,
        r#"{"name":"bad-type","inputSchema":{"type":"object","properties":{"n":{"type":"whole"}}}}"#,
        r#"{"name":"scalar","inputSchema":{"type":"string"}}"#,
        r#"{"name":"twice","description":"a","description":"b"}"#,
        r#"{"name":"odd","description":7}"#,
        r#"{"name":"cut","description":"half \ud83d"}"#,
        r#"{"name":"header","inputSchema":{"properties":{"n":{"type":"number","x-mcp-header":"N"}}}}"#,
    ];
    let mut survey = ListedTools::new(&listed.map(String::from), None);
    assert_eq!(&*survey.tools[0].json, r#"{"name":"sloppy","inputSchema":{"type":"object"}}"#);
    let withheld: Vec<_> = survey.withheld.iter().map(|tool| tool.name.as_str()).collect();
    assert_eq!(withheld, ["bad-type", "scalar", "twice", "odd"]);
    survey.require_headers();
    assert_eq!((&*survey.withheld[4].name, survey.tools.len()), ("header", 3));
}

#[test]
fn exposed_names_are_safe_distinct_and_lead_back_to_their_server() {
    let (long, server) = ("x".repeat(69), "s".repeat(32));
    let names = ["a_b", "a.b", "a:b", "a__b", "ä", &format!("{long}1"), &format!("{long}2")];
    for (naming, limit) in [(Naming::Full, 64), (Naming::Short, 48)] {
        let exposed: std::collections::BTreeSet<_> = names.iter().map(|name| naming.expose(&server, name)).collect();
        assert_eq!(exposed.len(), names.len());
        for name in exposed {
            assert!(
                name.len() <= limit && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
                "{name}"
            );
            assert_eq!(naming.server_of(&name), Some(server.as_str()));
        }
    }
    assert_eq!(Naming::Full.expose("git", "get-entity"), "mcp__git__get-entity");
}
