use mcplane_crds::server::OpenApi;
use mcplane_mcp::json::Object;
use mcplane_mcp::transport::{Endpoint, PlainRequest};
use serde_json::{Value, json};

use super::route::Fixed;
use super::schema::MAX_SCHEMA_BYTES;
use super::tools::Tools;
use super::{Document, DocumentError, request};
use crate::catalog::{Definition, ROUTE_KEY};

const BASE: &str = "https://api.test/v1/?key=own";

fn fixed() -> Fixed {
    let mut endpoint = Endpoint::new(BASE.parse().unwrap());
    endpoint.headers.insert("x-tenant", "own".parse().unwrap());
    let spec = json!({"remote": {"url": BASE, "userKey": {"header": "X-User-Key"}}});
    Fixed::of(&serde_json::from_value(spec).unwrap(), &endpoint)
}

fn convert(paths: Value, components: Value, spec: &OpenApi) -> Tools {
    let document = json!({"openapi": "3.0.3", "paths": paths, "components": components}).to_string();
    Tools::of(&Document::parse(document.as_bytes()).unwrap(), spec, &fixed()).unwrap()
}

/// The definitions as clients get them.
fn listed(tools: &Tools) -> Vec<Value> {
    tools.definitions.iter().map(|json| Definition::parse(json).unwrap().usable_json().parse().unwrap()).collect()
}

fn names(tools: &Tools) -> Vec<String> {
    listed(tools).iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

fn tool(path: &str, operation: Value, components: Value) -> Value {
    listed(&convert(json!({path: {"post": operation}}), components, &OpenApi::default())).remove(0)
}

fn call(tool: &Value, arguments: &str) -> Result<PlainRequest, String> {
    let route = serde_json::from_value(tool[ROUTE_KEY].clone()).unwrap();
    request::build(&route, &Object::of(Some(arguments)), &BASE.parse().unwrap(), &fixed())
}

/// A tool with the one parameter `c`, which takes any type.
fn with_parameter(place: &str, mut parameter: Value) -> Value {
    parameter["name"] = "c".into();
    parameter["in"] = place.into();
    parameter["schema"] = json!({"type": ["string", "array", "object"]});
    tool(if place == "path" { "/a/{c}" } else { "/a" }, json!({"parameters": [parameter]}), json!({}))
}

fn with_body(media_type: &str, media: Value) -> Value {
    tool("/a", json!({"requestBody": {"required": true, "content": {media_type: media}}}), json!({}))
}

fn header<'a>(request: &'a PlainRequest, name: &str) -> &'a str {
    request.headers.iter().find(|(own, _)| own == name).unwrap().1.to_str().unwrap()
}

#[track_caller]
fn assert_refused(tool: &Value, arguments: Value, cause: &str) {
    let refusal = call(tool, &arguments.to_string()).map(|request| request.url).unwrap_err();
    assert!(refusal.contains(cause), "{arguments}: {refusal}");
}

#[test]
fn each_style_is_written_as_openapi_defines_it() {
    let values = [r#"{"c":"x"}"#, r#"{"c":["x",2]}"#, r#"{"c":{"R":1,"G":true}}"#];
    for (place, style, explode, expected) in [
        ("path", "simple", false, ["x", "x,2", "R,1,G,true"]),
        ("path", "simple", true, ["x", "x,2", "R=1,G=true"]),
        ("path", "label", false, [".x", ".x,2", ".R,1,G,true"]),
        ("path", "label", true, [".x", ".x.2", ".R=1.G=true"]),
        ("path", "matrix", false, [";c=x", ";c=x,2", ";c=R,1,G,true"]),
        ("path", "matrix", true, [";c=x", ";c=x;c=2", ";R=1;G=true"]),
        ("query", "form", false, ["c=x", "c=x,2", "c=R,1,G,true"]),
        ("query", "form", true, ["c=x", "c=x&c=2", "R=1&G=true"]),
        ("query", "spaceDelimited", false, ["c=x", "c=x%202", "c=R%201%20G%20true"]),
        ("query", "pipeDelimited", false, ["c=x", "c=x%7C2", "c=R%7C1%7CG%7Ctrue"]),
        ("query", "deepObject", true, ["c=x", "c%5B0%5D=x&c%5B1%5D=2", "c%5BR%5D=1&c%5BG%5D=true"]),
        ("header", "simple", false, ["x", "x,2", "R,1,G,true"]),
        ("header", "simple", true, ["x", "x,2", "R=1,G=true"]),
    ] {
        let tool = with_parameter(place, json!({"style": style, "explode": explode}));
        for (arguments, expected) in values.into_iter().zip(expected) {
            let request = call(&tool, arguments).unwrap();
            match place {
                "path" => assert_eq!(request.url.as_str(), format!("https://api.test/v1/a/{expected}?key=own")),
                "query" => assert_eq!(request.url.as_str(), format!("https://api.test/v1/a?key=own&{expected}")),
                _ => assert_eq!(header(&request, "c"), expected),
            }
        }
    }
    let as_json = with_parameter("query", json!({"content": {"application/json": {}}}));
    assert_eq!(call(&as_json, r#"{"c":{"n": 1.10}}"#).unwrap().url.query(), Some("key=own&c=%7B%22n%22%3A1.10%7D"));
}

#[test]
fn a_value_cannot_complete_an_escape_of_the_path() {
    let paths = json!({"/a%2{c}": {"get": {}}, "/b%{c}": {"get": {}}, "/c%20{c}": {"get": {"operationId": "whole"}}});
    let tools = convert(paths, json!({}), &OpenApi::default());
    assert_eq!((names(&tools), tools.withheld.len()), (vec!["whole".into()], 2));
}

#[test]
fn a_value_cannot_leave_its_place_in_the_path() {
    let plain = with_parameter("path", json!({}));
    let with_slashes = with_parameter("path", json!({"x-multi-segment": true}));
    for value in ["..", ".", "%2e%2E", "..;x", "a/../b", r"a\..\b", "a%2f..", "", "a\r\nb"] {
        assert_refused(&plain, json!({"c": value}), "\"c\"");
        assert_refused(&with_slashes, json!({"c": value}), "\"c\"");
    }
    for value in ["a/b", r"a\b", "a%2Fb"] {
        assert_refused(&plain, json!({"c": value}), "has a slash");
    }
    let mut read = with_slashes.clone();
    read[ROUTE_KEY]["method"] = "GET".into();
    assert_eq!(call(&read, r#"{"c":""}"#).unwrap().url.path(), "/v1/a/");
    assert_eq!(call(&with_slashes, r#"{"c":"a/b"}"#).unwrap().url.path(), "/v1/a/a%2Fb");
    let url = call(&plain, r#"{"c":"a?b#c;d%41 é..."}"#).unwrap().url;
    assert_eq!(url.as_str(), "https://api.test/v1/a/a%3Fb%23c%3Bd%2541%20%C3%A9...?key=own");
    assert_refused(&with_parameter("path", json!({"style": "label"})), json!({"c": "."}), "only dots");
    assert_refused(&plain, json!({"c": "x".repeat(40_000)}), "32 KiB");
}

#[test]
fn a_value_cannot_reach_another_operation_even_one_that_is_excluded() {
    let slashes = json!({"name": "id", "in": "path", "x-multi-segment": true});
    let paths = json!({
        "/jobs/{id}": {"post": {"operationId": "job"}},
        "/tree/{id}": {"post": {"operationId": "tree", "parameters": [slashes]}},
        "/jobs/purge/": {"post": {}},
        "/jobs/{name}:stop": {"post": {}},
        "/jobs/latest": {"get": {}},
        "/{kind}/{id}": {"post": {}},
        "/tree/{id}/lock": {"post": {}},
    });
    let spec = OpenApi { include: vec!["job".into(), "tree".into()], ..OpenApi::default() };
    let tools = listed(&convert(paths, json!({}), &spec));
    for (tool, id) in [(0, "purge"), (0, "PURGE"), (0, "a:stop"), (1, "a/lock")] {
        assert_refused(&tools[tool], json!({"id": id}), "another operation, POST /");
    }
    for (tool, id) in [(0, "purged"), (0, "latest"), (1, "lock"), (1, "a/b")] {
        call(&tools[tool], &json!({"id": id}).to_string()).unwrap();
    }
}

#[test]
fn a_key_cannot_set_another_field_of_a_form_or_the_method() {
    let schema = json!({"properties": {"bcc": {}, "more": {}, "tags[]": {}, "tags": {}}});
    let media = json!({"schema": schema, "encoding": {"more": {"explode": true}}});
    let form = with_body("application/x-www-form-urlencoded", media.clone());
    for key in ["bcc", "bcc[]", "BCC", "_method"] {
        assert_refused(&form, json!({"body": {"more": {key: "x"}}}), "would set another");
    }
    for tool in [form, with_body("multipart/form-data", media)] {
        for key in ["bcc[]", "BCC", "_method"] {
            assert_refused(&tool, json!({"body": {key: "x"}}), "would set another");
        }
        call(&tool, r#"{"body":{"bcc":"x","tags[]":"y","other":"z"}}"#).unwrap();
    }
}

#[test]
fn a_value_cannot_set_another_part_of_the_query() {
    let parameters = json!([
        {"name": "to", "in": "query", "schema": {"type": "string"}},
        {"name": "key", "in": "query", "required": true},
        {"name": "ids", "in": "query", "explode": false, "schema": {"type": "array"}},
        {"name": "more", "in": "query", "schema": {"type": "object"}},
        {"name": "deep", "in": "query", "style": "deepObject"},
        {"name": "deep[own]", "in": "query"},
    ]);
    let tool = tool("/a", json!({"parameters": parameters}), json!({}));
    let request = call(&tool, r#"{"to":"a&key=b#c+d","ids":[],"more":null}"#).unwrap();
    assert_eq!(request.url.query(), Some("key=own&to=a%26key%3Db%23c%2Bd"));
    assert_refused(&tool, json!({"key": "other"}), "no argument \"key\". It takes deep, deep_own, ids, more, to.");
    assert_refused(&tool, json!({"to": ["a", "b"]}), "cannot be a list");
    assert_refused(&tool, json!({"to": {"admin": true}}), "cannot be an object");
    assert_refused(&tool, json!({"ids": ["1,2"]}), "separates items");
    assert_refused(&tool, json!({"ids": [[1]]}), "holds a list");
    assert_refused(&tool, json!({"deep": {"a][b": 1}}), "square bracket");
    assert_refused(&tool, json!({"deep": {"own": 1}}), "belongs to");
    for name in ["key", "KEY", "to", "to[]", "_method"] {
        assert_refused(&tool, json!({"more": {name: "x"}}), "belongs to");
    }
}

#[test]
fn no_argument_sets_a_header_that_is_not_the_callers() {
    let forbidden = "Authorization Host Cookie Content-Length X-Tenant X_Tenant X-User-Key X-HTTP-Method-Override \
        X-Forwarded-For Proxy-Authorization";
    let declared = forbidden.split(' ').chain(["X-Note"]).map(|name| json!({"name": name, "in": "header"}));
    let mut tool = tool("/a", json!({"parameters": Value::from_iter(declared)}), json!({}));
    assert_eq!(tool["inputSchema"]["properties"], json!({"X-Note": {"type": "string"}}));
    for value in ["a\r\nHost: b", "a\nb", "é"] {
        assert_refused(&tool, json!({"X-Note": value}), "printable ASCII");
    }
    assert_refused(&tool, json!({"X-Note": "x".repeat(9000)}), "8 KiB");
    // A definition that was pinned before the spec set the header.
    tool[ROUTE_KEY]["parameters"]["X-Note"]["name"] = "X-Tenant".into();
    assert_refused(&tool, json!({"X-Note": "other"}), "no argument may set");
}

#[test]
fn each_kind_of_body_is_written() {
    let sent = |tool: &Value, arguments: &str| {
        let request = call(tool, arguments).unwrap();
        (header(&request, "content-type").to_owned(), String::from_utf8(request.body).unwrap())
    };
    let big = r#"{"n":123456789012345678901234567890}"#;
    let json = with_body("*/*", json!({}));
    assert_eq!(sent(&json, &format!(r#"{{"body":{big}}}"#)), ("application/json".into(), big.into()));
    assert_refused(&json, json!({}), "\"body\" is required");
    assert_eq!(sent(&with_body("application/xml", json!({})), r#"{"body":"<a/>"}"#).1, "<a/>");
    let binary = with_body("image/png", json!({}));
    assert_eq!(sent(&binary, r#"{"body":"YWJj"}"#), ("image/png".into(), "abc".into()));
    assert_refused(&binary, json!({"body": "a b"}), "base64");

    let styles = json!({"encoding": {"items": {"style": "deepObject"}, "ids": {"explode": false}}});
    let form = with_body("application/x-www-form-urlencoded", styles);
    let arguments = r#"{"body":{"a":"x&y","items":[{"price":{"n":1}}],"ids":[1,2],"b":[1,2],"o":{"k":1},"z":null}}"#;
    let expected = "a=x%26y&items%5B0%5D%5Bprice%5D%5Bn%5D=1&ids=1,2&b=1&b=2&o=%7B%22k%22%3A1%7D";
    assert_eq!(sent(&form, arguments).1, expected);
    assert_refused(&form, json!({"body": {"b": vec![1; 10_001]}}), "10,000");

    let schema = json!({"properties": {"file": {"type": "string", "format": "binary"}}});
    let multipart = with_body("multipart/form-data", json!({"schema": schema}));
    let (media_type, text) = sent(&multipart, r#"{"body":{"note":"n","file":"YWJj"}}"#);
    let expected = "--B\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nn\r\n\
        --B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"file\"\r\n\
        Content-Type: application/octet-stream\r\n\r\nabc\r\n--B--\r\n";
    assert_eq!(text.replace(media_type.strip_prefix("multipart/form-data; boundary=").unwrap(), "B"), expected);
    let named = sent(&multipart, r#"{"body":{"file":"data:image/png;name=a.png;base64,YWJj"}}"#).1;
    assert!(named.contains("filename=\"a.png\"\r\nContent-Type: image/png\r\n\r\nabc\r\n"), "{named}");
    assert_refused(&multipart, json!({"body": {"a\"\r\nX: y": 1}}), "quotation mark");
}

#[test]
fn a_schema_stands_alone_and_ends() {
    let reference = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let body = |name: &str| json!({"requestBody": {"content": {"application/json": {"schema": reference(name)}}}});
    let node = json!({"type": "object", "required": ["id", "size"], "x-own": 1, "properties": {
        "id": {"type": "string", "readOnly": true},
        "size": {"type": "integer", "nullable": true, "minimum": 0, "exclusiveMinimum": true},
        "next": {"allOf": [reference("a~1b")], "description": "The next."},
        "far": {"$ref": "https://elsewhere.test/a.json#/A"},
        "circle": reference("Circle"),
    }});
    let components = json!({"schemas": {"a/b": node, "Circle": reference("Circle")}});
    let expected = json!({"type": "object", "required": ["size"], "properties": {
        "size": {"type": ["integer", "null"], "exclusiveMinimum": 0},
        "next": {"type": "object", "description": "The next."},
        "far": {},
        "circle": {},
    }});
    assert_eq!(tool("/a", body("a~1b"), components)["inputSchema"]["properties"]["body"], expected);

    let level = |number: usize| {
        let properties = Value::from_iter((0..10).map(|at| (format!("p{at}"), reference(&format!("L{}", number + 1)))));
        (format!("L{number}"), json!({"type": "object", "properties": properties}))
    };
    let huge = tool("/a", body("L0"), json!({"schemas": Value::from_iter((0..40).map(level))}));
    assert!(huge["inputSchema"].to_string().len() <= MAX_SCHEMA_BYTES);
    assert_eq!(huge["inputSchema"]["properties"]["body"]["properties"]["p9"]["properties"]["p9"]["type"], "object");
}

#[test]
fn names_are_allowed_and_distinct() {
    let with_id = |id: &str| json!({"get": {"operationId": id}});
    let long = "x".repeat(100);
    let paths = json!({
        "/a": with_id("repos/list-all"),
        "/b/{id}.json": {"get": {}},
        "/c": with_id("same.name"),
        "/d": with_id("same/name"),
        "/e": with_id(&format!("{long}1")),
        "/f": with_id(&format!("{long}2")),
        "/g": with_id("一覧"),
    });
    let all = names(&convert(paths.clone(), json!({}), &OpenApi::default()));
    assert_eq!(all[..2], ["repos_list-all", "get_b_id_json"]);
    assert!(all[2].starts_with("same_name_") && all.iter().all(|name| name.is_ascii() && name.len() <= 64));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&all).len(), 7);
    let only_one = OpenApi { include: vec!["GET /d".into()], ..OpenApi::default() };
    assert_eq!(names(&convert(paths, json!({}), &only_one)), all[3..4]);

    let parameters = ["id", "body", "$top", "page[size]"].map(|name| json!({"name": name, "in": "query"}));
    let operation = json!({"parameters": parameters, "requestBody": {"content": {"text/plain": {}}}});
    let arguments = r#"{"id":1,"query_id":2,"query_body":3,"top":4,"page_size":5}"#;
    let url = call(&tool("/{id}", operation, json!({})), arguments).unwrap().url;
    assert_eq!(url.as_str(), "https://api.test/v1/1?key=own&page%5Bsize%5D=5&body=3&id=2&%24top=4");
}

#[test]
fn what_is_left_out_is_named_with_its_cause() {
    let paths = json!({
        "/../up": {"get": {"operationId": "up"}},
        "/a": {
            "get": {"operationId": "kept", "tags": ["t"]},
            "delete": {"operationId": "excluded", "tags": ["t"]},
            "post": {"operationId": "far", "parameters": [{"$ref": "other.yaml#/p"}]},
            "put": {"operationId": "session", "parameters": [{"name": "s", "in": "cookie", "required": true}]},
            "trace": {"operationId": "echo"},
        },
        "/b": {"get": {"operationId": "not_included"}},
        "@elsewhere.test/": {"get": {"operationId": "host"}},
    });
    let include = ["tag:t", "* /a", "up", "host"].map(String::from).into();
    let spec = OpenApi { include, exclude: vec!["DELETE *".into(), "mistyped".into()], ..OpenApi::default() };
    let tools = convert(paths, json!({}), &spec);
    assert_eq!(names(&tools), ["kept"]);
    let expected = [
        ("mistyped", "exclude"),
        ("up", "path"),
        ("far", "$ref"),
        ("session", "cookie"),
        ("echo", "TRACE"),
        ("host", "path"),
    ];
    assert_eq!(tools.withheld.len(), expected.len());
    for (tool, (name, cause)) in tools.withheld.iter().zip(expected) {
        assert!(tool.name == name && tool.reason.contains(cause), "{tool:?}");
    }
}

#[test]
fn a_document_is_read_however_it_was_saved_or_is_refused_with_the_cause() {
    let yaml = "openapi: 3.1\npaths:\n  /a:\n    get: &shared\n      parameters:\n        - name: on\n\
        \x20         in: query\n          schema: {enum: [no, 007]}\n\
        \x20     responses:\n        200: {x-most: .inf}\n    put: *shared\n";
    let saved = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    for bytes in [saved.clone().into_bytes(), saved.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let tools = Tools::of(&Document::parse(&bytes).unwrap(), &OpenApi::default(), &fixed()).unwrap();
        assert_eq!(listed(&tools)[1]["inputSchema"]["properties"], json!({"on": {"enum": ["no", "007"]}}));
    }
    assert!(Document::parse("\u{feff}\r\n{\"openapi\": \"3.0.0\"}\r\n".as_bytes()).is_ok());
    for (text, error) in [
        (r#"{"swagger": "2.0"}"#, DocumentError::Swagger),
        ("openapi: 3.10.0", DocumentError::Version),
        ("", DocumentError::Version),
        ("<!doctype html>", DocumentError::WebPage),
        ("{\n\"openapi\": \"3.0", DocumentError::Json(2)),
        ("a: b\nc: d: e", DocumentError::Yaml(2)),
        (&"- ".repeat(100), DocumentError::YamlLimit),
    ] {
        assert_eq!(Document::parse(text.as_bytes()).err(), Some(error), "{text}");
    }
}
