use serde_json::json;

use super::*;

fn remove(syntax: Syntax, text: &str, names: &[&str]) -> Result<String> {
    let keys = keys(names);
    let old = member(&syntax.parse(text)?, &keys).cloned();
    Ok(apply(syntax, text, &[Edit::Set { keys, old, new: None }])?.0)
}

#[test]
fn a_removed_json_member_leaves_every_comment() {
    for (text, expected) in [
        (r#"{"a": 1, "b": 2}"#, r#"{"b": 2}"#),
        (r#"{"b": 2,"a": 1}"#, r#"{"b": 2}"#),
        (r#"{"a": 1,}"#, "{}"),
        ("{\n  \"b\": 2,\n  \"a\": 1\n}\n", "{\n  \"b\": 2\n}\n"),
        ("{\n  // above\n  \"a\": 1, // beside\n  \"b\": 2\n}", "{\n  // above\n  // beside\n  \"b\": 2\n}"),
        ("{\"b\": 2 /*,*/, \"a\": [ // in\n\"//\"]}", "{\"b\": 2 /*,*/ // in\n}"),
        (
            "\u{feff}{\r\n\t\"a\": { // one\r\n/* two */ },\r\n\t\"é\": 1e3\r\n}",
            "\u{feff}{\r\n\t// one\r\n\t/* two */\r\n\t\"é\": 1e3\r\n}",
        ),
    ] {
        assert_eq!(remove(Syntax::Json, text, &["a"]).unwrap(), expected);
    }
}

#[test]
fn a_removed_toml_table_leaves_every_comment() {
    for (text, expected) in [
        ("x = 1\n\n[s.a]\nk = 1\n\n[s.a.env]\nK = '#'\n\n[t]\n", "x = 1\n\n[t]\n"),
        (
            "# above\r\n[s.a] # header\r\nk = [ # one\r\n  \"#\", # two\r\n]\r\n",
            "# above\r\n# header\r\n# one\r\n# two\r\n",
        ),
        ("s.a.k = 1\nx = 2\ns.a.env.K = \"\"\"\n[t]\n\"\"\"\ns.b.k = 3", "x = 2\ns.b.k = 3"),
        ("[s]\na = { k = 1, env.K = 'v' }\nb = { k = 2 }\n", "[s]\nb = { k = 2 }\n"),
        ("[s.a.env]\nK = 'v'\n[t]\n[s.\"a\"]\nk = 1", "[t]\n"),
    ] {
        assert_eq!(remove(Syntax::Toml, text, &["s", "a"]).unwrap(), expected);
    }
}

#[test]
fn a_text_of_several_lines_keeps_its_own_line_endings() {
    let set = [Edit::Set { keys: keys(&["s"]), old: None, new: Some(json!({"k": "a\nb"})) }];
    assert_eq!(apply(Syntax::Toml, "x = 1\r\n", &set).unwrap().0, "x = 1\r\n\r\n[s]\r\nk = \"a\\nb\"\r\n");
}

#[test]
fn additions_follow_the_files_line_endings() {
    let set = [Edit::Set { keys: keys(&["s", "a"]), old: None, new: Some(json!({"k": "\"v\""})) }];
    let json = apply(Syntax::Json, "{\r\n\t\"x\": 1 // mine\r\n}", &set).unwrap().0;
    assert_eq!(
        json,
        "{\r\n\t\"x\": 1, // mine\r\n\t\"s\": {\r\n\t\t\"a\": {\r\n\t\t\t\"k\": \"\\\"v\\\"\"\r\n\t\t}\r\n\t}\r\n}"
    );
    let toml = apply(Syntax::Toml, "x = 1\r\n# mine", &set).unwrap().0;
    assert_eq!(toml, "x = 1\r\n# mine\r\n\r\n[s.a]\r\nk = '\"v\"'\r\n");
}

#[test]
fn an_edit_that_would_change_something_else_is_refused() {
    assert!(remove(Syntax::Toml, "s = { a = { k = 1 }, b = { k = 2 } }", &["s", "a"]).is_err());
    assert!(remove(Syntax::Json, r#"{"a": 1, "a": 2}"#, &["a"]).is_err());
    let stale = Edit::Set { keys: keys(&["a"]), old: Some(json!(1)), new: None };
    assert!(apply(Syntax::Json, r#"{"a": 2}"#, &[stale]).is_err());
}
