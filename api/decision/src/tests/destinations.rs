use mcplane_crds::destination::{DestinationKind, Pattern};

use super::tables::{CONSENT, ask, grant, state};
use super::*;

/// Each word is a destination: `label:`, `link:` or `file:` and its value, or `unreadable`.
fn with_destinations(mut facts: DecisionInput, words: &str) -> DecisionInput {
    for word in words.split_whitespace() {
        match word.split_once(':') {
            Some(("label", host)) => facts = to_host(facts, host),
            Some(("link", host)) => {
                let destination = Destination::host(host).unwrap();
                let link = CallDestination { destination, access: Access::Read, origin: Origin::Link, file: None };
                facts.destinations.found.push(link);
            }
            Some(("file", path)) => {
                let (folder, _) = path.rsplit_once('/').unwrap();
                let hidden = path.split('/').position(|name| name.starts_with('.'));
                let file = FilePath {
                    path: path.into(),
                    min_depth: hidden.map_or(0, |index| index + 1),
                    is_protected: false,
                    is_in_project: false,
                };
                let destination = Destination { kind: DestinationKind::Folder, value: folder.into() };
                let found =
                    CallDestination { destination, access: Access::Write, origin: Origin::Label, file: Some(file) };
                facts.destinations.found.push(found);
            }
            _ => facts.destinations.obstacles.push(Obstacle::Unreadable(word.into())),
        }
    }
    facts
}

/// "pass", or the scopes that the review offers.
fn outcome(facts: &DecisionInput, words: &str) -> String {
    let mut state = state(words);
    for (host, access) in [("writes.test", Access::Write), ("reads.test", Access::Read)] {
        state.grants.push(grant(GrantScope::Always, Permission::Destination(Destination::host(host).unwrap(), access)));
    }
    let patterns = ["*.policy.test", "/srv/site"].into_iter().flat_map(|entry| Pattern::parse(entry).unwrap());
    let rules = Rules { standing: CONSENT, destinations: vec![patterns.collect()], ..Rules::default() };
    match decide(facts, &state, &rules, minute(0)).0 {
        Decision::Allow(_) => "pass".into(),
        Decision::Ask(approval) => Vec::from_iter(approval.scopes().iter().map(<&str>::from)).join(" "),
        denial => summary(&denial).into(),
    }
}

const ALL: &str = "call destinations conversation always";
const BY_TOOL: &str = "call conversation always";

#[test]
fn a_tainted_call_passes_if_each_destination_is_allowed() {
    let rows = [
        ("read", "", "tainted", "pass"),
        ("read", "link:new.test", "", "pass"),
        ("read", "link:new.test", "tainted", ALL),
        ("read", "label:reads.test link:writes.test link:a.policy.test", "tainted", "pass"),
        ("read", "label:reads.test link:new.test", "tainted", ALL),
        ("read", "unreadable", "tainted", BY_TOOL),
        ("write", "label:writes.test link:reads.test", "tainted", "pass"),
        ("write", "label:reads.test", "tainted", ALL),
        ("write", "label:writes.test link:new.test", "tainted", ALL),
        ("write", "link:writes.test", "tainted", BY_TOOL),
        ("write", "label:writes.test unreadable", "tainted", BY_TOOL),
        ("write", "label:new.test unreadable", "tainted granted", "pass"),
        ("write", "file:/srv/site/a/b", "tainted", "pass"),
        ("write", "file:/srv/site-2/b", "tainted", ALL),
        ("write", "file:/srv/site/.git/hooks/b", "tainted", BY_TOOL),
    ];
    for (tool, destinations, words, expected) in rows {
        let facts = with_destinations(call("a", "chat", "web", tool), destinations);
        assert_eq!(outcome(&facts, words), expected, "{tool} to {destinations} with {words}");
    }
}

#[test]
fn sensitive_data_leaves_under_no_grant() {
    let rows = [
        ("web", true, "read", "", "tainted sensitive", "pass"),
        ("web", true, "read", "label:reads.test", "tainted sensitive", "call"),
        ("web", true, "read", "label:reads.test", "tainted sensitive-credential", "call"),
        ("web", true, "read", "label:reads.test", "sensitive", "pass"),
        ("web", true, "write", "label:a.policy.test", "tainted sensitive granted", "call"),
        ("web", true, "write", "", "tainted sensitive granted", "call"),
        ("search", true, "read", "", "tainted sensitive", "call"),
        ("search", true, "write", "file:/srv/site/a", "tainted sensitive", "pass"),
        ("search", true, "write", "file:/srv/other/a", "tainted sensitive", ALL),
        ("search", true, "write", "file:/srv/site/a link:writes.test", "tainted sensitive", "call"),
        ("clock", false, "read", "", "tainted sensitive", "pass"),
        ("clock", false, "write", "", "tainted sensitive granted", "pass"),
    ];
    for (server, has_network, tool, destinations, words, expected) in rows {
        let facts = with_destinations(DecisionInput { has_network, ..call("a", "chat", server, tool) }, destinations);
        assert_eq!(outcome(&facts, words), expected, "{server} {tool} to {destinations} with {words}");
    }
    let mut commit = with_destinations(
        DecisionInput { has_network: false, ..call("a", "chat", "git", "write") },
        "file:/srv/site/a",
    );
    commit.destinations.runs_hooks = true;
    assert_eq!([outcome(&commit, "tainted"), outcome(&commit, "tainted sensitive")], ["pass", "call"]);
    for target in [Target::Application, Target::Setup] {
        let facts = DecisionInput { target, ..call("a", "chat", "", "write") };
        assert_eq!(outcome(&facts, "tainted sensitive granted"), "call");
    }
}

#[test]
fn a_rule_cannot_be_passed_by_an_unreadable_destination() {
    let rules = compile(&[("destinations.exists(d, d.endsWith('evil.test'))", Action::Deny)]);
    for (destinations, expected) in
        [("label:a.test", "standing_grant"), ("link:evil.test", "forbidden"), ("unreadable", "forbidden")]
    {
        let facts = with_destinations(call("a", "chat", "web", "read"), destinations);
        let (decision, _) = decide(&facts, &state(""), &evaluate(&rules, CONSENT, &facts), minute(0));
        assert_eq!(summary(&decision), expected, "{destinations}");
    }
}

#[test]
fn a_denial_holds_when_its_tool_is_granted() {
    let rules = Rules { standing: CONSENT, ..Rules::default() };
    let send = |conversation, host, text: &str| {
        let facts = DecisionInput {
            arguments: format!(r#"{{"{host}":"{text}"}}"#).into(),
            ..call("a", conversation, "web", "write")
        };
        to_host(facts, host)
    };
    let mut records = Records::default();
    records.decide(&call("a", "chat", "web", "read"), &rules, minute(0));
    let denied = ask(&mut records, &send("chat", "evil.test", "x"), &rules, minute(0));
    records.resolve(denied, Resolution::Deny, minute(0));
    let instructions = |text: &str| {
        let facts =
            DecisionInput { arguments: format!(r#"{{"text":"{text}"}}"#).into(), ..call("a", "chat", "web", "write") };
        let mut facts = with_destinations(facts, "file:/srv/AGENTS.md");
        facts.destinations.found[0].file.as_mut().unwrap().is_protected = true;
        facts
    };
    let denied = ask(&mut records, &instructions("x"), &rules, minute(0));
    records.resolve(denied, Resolution::Deny, minute(0));
    let allowed = ask(&mut records, &send("chat", "good.test", "x"), &rules, minute(0));
    records.resolve(allowed, Resolution::Allow(Some(Scope::Always)), minute(0));
    let rows = [
        (send("chat", "other.test", "x"), 1, "standing_grant"),
        (send("chat", "evil.test", "x"), 1, "denied"),
        (send("chat", "evil.test", "x"), 6, "write_review"),
        (send("chat", "evil.test", "reworded"), 1, "write_review"),
        (send("new", "evil.test", "x"), 1, "write_review"),
        (with_destinations(call("a", "chat", "web", "write"), "unreadable"), 1, "write_review"),
        (instructions("reworded"), 1, "write_review"),
    ];
    for (facts, later, expected) in rows {
        assert_eq!(summary(&records.clone().decide(&facts, &rules, minute(later)).0), expected, "{}", facts.arguments);
    }
}

#[test]
fn a_form_settles_no_rule_and_grants_no_tool_for_always() {
    let facts = to_host(call("a", "chat", "web", "write"), "new.test");
    let by_form = |rules: &[(&str, Action)]| {
        let Decision::Ask(approval) =
            decide(&facts, &state("tainted"), &evaluate(&compile(rules), CONSENT, &facts), minute(0)).0
        else {
            panic!()
        };
        approval.scopes_by_form()
    };
    assert_eq!(by_form(&[]), [Scope::Call, Scope::Destinations, Scope::Conversation]);
    assert_eq!(by_form(&[("true", Action::Review)]), []);
}
