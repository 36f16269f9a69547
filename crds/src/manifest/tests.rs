use serde_json::{from_value, json};

use super::*;
use crate::McpServerSpec;

const SERVER: &str = "apiVersion: mcplane.dev/v1alpha1\nkind: McpServer\nmetadata: {name: memory}\n";
const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: memory}\n";

fn faults(text: &str) -> String {
    parse(text).unwrap_err().iter().map(Fault::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn files_as_people_save_them_read_the_same() {
    let server = format!("{SERVER}spec:\n  stdio:\n    npm: {{package: '@a/b', version: '1.0.0-rc.1'}}\n");
    let clean = format!("{server}---\n{SECRET}stringData: {{key: value}}\n");
    let expected = parse(&clean).unwrap();
    assert_eq!(expected.len(), 2);
    let items: Vec<_> = expected.iter().map(Resource::expose).collect();
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("---\n# a comment\n---\n\n---\n{clean}---\n"),
        clean.replace("stringData: {key: value}", "data: {key: dmFsdWU=}\ntype: Opaque"),
        clean.replace("  stdio:\n", "  remote:\n  stdio:\n    args:\n"),
        clean.replacen("{name: memory}", "{name: memory, uid: x, generation: 7}\nstatus: {toolCount: 9}", 1),
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    ];
    for variant in variants {
        assert_eq!(parse(&variant), Ok(expected.clone()), "{variant}");
    }
}

#[test]
fn a_fault_has_its_place_field_and_cause() {
    let cases = [
        ("spec:\n  stdio:\n    command: [a]\n    arg: [b]", "7:5: McpServer/memory: spec.stdio.arg: unknown field"),
        ("spec: {remote: {url: 'https://a'}}\nspek: 1", "5:1: McpServer/memory: spek: unknown field"),
        ("", "1:1: McpServer/memory: spec: set exactly one of stdio and remote"),
        ("spec:\n  stdio: {}", "5:3: McpServer/memory: spec.stdio: set exactly one of npm, pypi and command"),
        ("spec:\n  stdio: {command: []}", "spec.stdio.command: must name a program"),
        ("spec:\n  stdio: {npm: {package: --call, version: 1.0.0}}", "npm.package must be a package name"),
        ("spec:\n  stdio: {npm: {package: a, version: 1.x}}", "npm.version must have three numbers"),
        ("spec:\n  stdio: {pypi: {package: 'a @ b', version: '1'}}", "pypi.package must be a package name"),
        ("spec:\n  stdio: {pypi: {package: 'a[cli]', version: latest}}", "pypi.version: must be an exact version"),
        ("spec:\n  stdio: {pypi: {package: a, version: 1.10}}", "expected a string: put it in quotes"),
        (
            "spec:\n  stdio:\n    command: [a]\n    env:\n    - {name: A, value: b}\n    - {name: B}",
            "9:7: McpServer/memory: spec.stdio.env[1]: set exactly one of value and valueFrom",
        ),
        ("spec:\n  remote: {url: 'https://me:pw@a/'}", "spec.remote.url: must be an http or https URL"),
        ("spec:\n  remote: {url: 'https://a', headers: [{name: Host, value: b}]}", "are set by mcplane"),
        ("spec:\n  remote: {url: 'https://a'}\n  timeouts: {call: 0s}", "spec.timeouts.call: must be a length of time"),
        ("spec:\n  remote: {url: 'https://a'}\n  timeouts: {max: 9999999999h}", "limit of 9 characters"),
        ("spec:\n  remote: {url: 'https://a'}\n  trust: trusted", "expected `Untrusted` or `Trusted`"),
        ("spec: [", "not valid YAML"),
    ];
    for (spec, expected) in cases {
        let found = faults(&format!("{SERVER}{spec}\n"));
        assert!(found.contains(expected) && found.lines().count() == 1, "{spec} gave {found}");
    }
}

#[test]
fn places_count_from_the_start_of_the_file() {
    let found = faults(&format!("---\n# nothing\n---\n{SECRET}---\n{SERVER}spec: {{enabled: maybe}}\n"));
    assert!(found.starts_with("11:8: McpServer/memory: spec.enabled: invalid type"), "{found}");
}

#[test]
fn names_kinds_and_repeats_are_checked() {
    let long = SERVER.replace("memory", &"a".repeat(33)) + "spec: {remote: {url: 'https://a'}}";
    assert!(faults(&long).contains("at most 32"));
    assert!(faults(&SERVER.replace("memory", "Memory")).contains("metadata.name"));
    assert!(faults(&SERVER.replace("McpServer", "Pod")).contains("\"Pod\" is not supported"));
    assert!(faults(&SERVER.replace("v1alpha1", "v2")).contains("must be mcplane.dev/v1alpha1"));
    assert!(faults(&SERVER.replace("McpServer", "McpInstance")).contains("must be named default"));
    assert!(faults(&format!("{SECRET}---\n{SECRET}")).contains("Secret/memory is declared twice"));
}

#[test]
fn a_fault_never_quotes_a_secret() {
    for body in ["stringData: {key: 4815162342}", "data: {key: '4815162342!'}", "stringData: {key: '4815162342'"] {
        let found = faults(&format!("{SECRET}{body}\n"));
        assert!(!found.contains("4815162342"), "{found}");
    }
}

#[test]
fn a_secret_that_is_read_as_a_key_is_placed_and_not_quoted() {
    let typos =
        ["t:4815162342", "4815162342a", "'t:4815162342': YQ==", "t:4815162342: [1]", "t:4815162342, t:4815162342"];
    for section in ["data", "stringData"] {
        for typo in typos {
            let found = faults(&format!("{SECRET}{section}: {{a: YQ==,\n  {typo}}}\n"));
            assert!(found.starts_with("5:") && !found.contains("4815162342"), "{typo} gave {found}");
        }
        let object = json!({"apiVersion": "v1", "kind": "Secret", section: {"t:4815162342": null}});
        assert_eq!(decode(object).unwrap_err()[0].field, section);
    }
}

#[test]
fn a_manifest_over_a_limit_is_told_which() {
    for (text, limit) in [
        ("--- a\n".repeat(20_002), "limit of 20000 documents"),
        ("- a\n".repeat(250_001), "limit of 250000 YAML nodes"),
        ("- ".repeat(65) + "a", "limit of 64 levels of nesting"),
    ] {
        let found = faults(&text);
        assert!(found.ends_with(limit), "{found}");
    }
}

#[test]
fn variables_that_double_each_other_are_refused_and_never_spelled_out() {
    let spec = |first: &str| {
        let doubled = (0..200).map(|at| json!({"name": "A", "value": if at == 0 { first } else { "$(A)$(A)" }}));
        json!({"stdio": {"command": ["a", "$(A)"], "env": doubled.collect::<Value>()}})
    };
    let program = |first| from_value::<McpServerSpec>(spec(first)).unwrap().program();
    assert_ne!(program("x"), program("y"));
    let server =
        json!({"apiVersion": crate::API_VERSION, "kind": "McpServer", "metadata": {"name": "a"}, "spec": spec("x")});
    let faults = decode(server).unwrap_err();
    assert!(
        faults[0].to_string().ends_with("spec.stdio: its $(NAME) references expand to more than the limit of 8 MiB")
    );
}
