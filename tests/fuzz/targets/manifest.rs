//! Manifests, and the lengths of time, templates and rules inside them.
#![cfg_attr(feature = "engine", no_main)]

use mcplane_crds::{Resource, manifest};
use serde_json::json;

mcplane_fuzz::target!(|bytes| check(&String::from_utf8_lossy(bytes)));

fn check(text: &str) {
    match manifest::parse(text) {
        Ok(resources) => accepted(text, &resources),
        Err(faults) => refused(text, &faults),
    }
}

fn accepted(text: &str, resources: &[Resource]) {
    let stored = Vec::from_iter(resources.iter().map(Resource::expose));
    for (resource, stored) in resources.iter().zip(&stored) {
        assert_eq!(manifest::restore(stored.clone()).as_ref(), Ok(resource), "it comes out of the store as it went in");
        if let Resource::Server(server) = resource {
            assert_eq!(server.identity().len(), 32);
        }
    }
    let listed = json!({"apiVersion": "v1", "kind": "List", "items": stored}).to_string();
    assert_eq!(manifest::parse(&listed).as_deref(), Ok(resources), "as a JSON list: {listed}");
    if !text.contains(['\r', '\u{feff}']) {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(manifest::parse(&saved).as_deref(), Ok(resources), "with a BOM and CRLF");
    }
}

fn refused(text: &str, faults: &[manifest::Fault]) {
    assert!(!faults.is_empty());
    let lines = text.split(['\n', '\r']).count() as u64;
    for fault in faults {
        assert!(!fault.cause.is_empty(), "{fault:?}");
        // The end of the text can count as a line of its own.
        assert!(fault.place.is_none_or(|(line, _)| (1..=lines + 1).contains(&line)), "{fault:?}");
    }
}
