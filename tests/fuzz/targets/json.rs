//! The JSON scanners and the JSON-RPC envelope, which must agree with serde_json.
#![cfg_attr(feature = "engine", no_main)]

use std::collections::{BTreeMap, BTreeSet};

use mcplane_fuzz::reference;
use mcplane_mcp::json::{self, CheckError, MAX_DEPTH, Object, Scanned};
use mcplane_mcp::rpc::{self, Message};
use serde_json::Value;

mcplane_fuzz::target!(|bytes| check(&String::from_utf8_lossy(bytes)));

fn check(input: &str) {
    let text = reference::stretched(input);
    match reference::valid(&text) {
        Some(json) => {
            envelope(&text, json);
            whole(json);
        }
        None => broken(&text),
    }
}

/// Results mean nothing here, but nothing may panic.
fn broken(text: &str) {
    assert_eq!((Message::parse(text), rpc::batch(text)), (None, None));
    let _ = (json::check(text), json::text(text), json::start_of_text(text, 3), json::items(text).map(Iterator::count));
    let _ = (json::pretty(text), json::well_formed(text), Object::parse(text).map(|object| object.members().count()));
}

fn decoded(string: &str) -> String {
    serde_json::from_str(string).or_else(|_| serde_json::from_str(&json::well_formed(string))).unwrap()
}

fn envelope(text: &str, json: &str) {
    let children = reference::children(json).unwrap_or_default();
    assert_eq!(rpc::batch(text), json.starts_with('[').then(|| children.clone()));
    if !json.starts_with('{') {
        return assert_eq!(Message::parse(text), None);
    }
    let members = BTreeMap::from_iter(children.chunks(2).map(|member| (decoded(member[0]), member[1])));
    // Such a message may be refused.
    if Message::parse(text).is_none()
        && (2 * members.len() < children.len() || json::well_formed(json) != json::compact(json))
    {
        return;
    }
    let any = |key: &str| members.get(key).copied();
    let [method, params, error] = ["method", "params", "error"].map(|key| any(key).filter(|value| *value != "null"));
    let method = method.map(|method| method.starts_with('"').then(|| decoded(method).into()));
    let expected = match (method, any("id"), error) {
        (Some(method), Some(id), _) => method.map(|method| Message::Request { id, method, params }),
        (Some(method), None, _) => method.map(|method| Message::Notification { method, params }),
        (None, id, Some(error)) => {
            error.starts_with('{').then(|| Message::Response { id: id.unwrap_or("null"), reply: Err(error) })
        }
        (None, id, None) => id.zip(any("result")).map(|(id, result)| Message::Response { id, reply: Ok(result) }),
    };
    assert_eq!(Message::parse(text), expected);
}

fn whole(json: &str) {
    let mut flaws = Vec::new();
    compare(json, 1, &mut flaws);
    match json::check(json) {
        Ok(()) => assert_eq!(flaws, []),
        Err(flaw) => return assert!(flaws.contains(&flaw), "{flaw:?} is not among {flaws:?}"),
    }
    assert_eq!(json::compact(&json::pretty(json)), json::compact(json));
    let canonical = json::canonical(json);
    assert_eq!(json::canonical(&canonical), canonical);
    if let Ok(value) = serde_json::from_str::<Value>(json) {
        for respelled in [json::pretty(json), json::well_formed(json), json::one_line(json.into()), canonical] {
            assert_eq!(serde_json::from_str::<Value>(&respelled).unwrap(), value);
        }
    }
}

fn compare(json: &str, depth: usize, flaws: &mut Vec<CheckError>) {
    let text = json.starts_with('"').then(|| decoded(json));
    assert_eq!(json::text(json).as_deref(), text.as_deref());
    if let Some(text) = text {
        assert_eq!(json::quote(&text), serde_json::to_string(&text).unwrap());
        assert!(json::start_of_text(json, 2).unwrap().starts_with(&String::from_iter(text.chars().take(2))));
    }
    let Some(children) = reference::children(json) else { return };
    if depth > MAX_DEPTH {
        return flaws.push(CheckError::TooDeep);
    }
    match json::items(json) {
        Some(items) => assert_eq!(Vec::from_iter(items), children),
        None => object(json, &children, flaws),
    }
    children.iter().for_each(|child| compare(child, depth + 1, flaws));
}

fn object(json: &str, children: &[&str], flaws: &mut Vec<CheckError>) {
    let members = Vec::from_iter(children.chunks(2).map(|member| (decoded(member[0]), member[1])));
    let (mut object, scanned) = (Object::parse(json).unwrap(), Scanned::new(json.into()).unwrap());
    for object in [&object, &scanned.object()] {
        assert_eq!(Vec::from_iter(object.members().map(|(key, value)| (key.into_owned(), value))), members);
        assert_eq!(reference::children(&object.to_json()).unwrap(), children);
    }
    let mut seen = BTreeSet::new();
    for (key, value) in members.iter().rev() {
        match seen.insert(key) {
            true => assert_eq!(object.get(key), Some(*value)),
            false => flaws.push(CheckError::RepeatedKey(key.chars().take(64).collect())),
        }
    }
    object.set("id", "7");
    let edited = object.to_json();
    let edited = reference::children(&edited).unwrap();
    let (ids, others): (Vec<_>, Vec<_>) = edited.chunks(2).partition(|member| decoded(member[0]) == "id");
    assert!(matches!(ids[..], [[_, "7"]]), "{ids:?}");
    assert_eq!(others, Vec::from_iter(children.chunks(2).filter(|member| decoded(member[0]) != "id")));
}
