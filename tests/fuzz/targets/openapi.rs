//! A REST API as a server. The first line of an input is a value, as JSON or else as text, and the rest is a document.
//! Each tool is called with that value for one argument after another, and then for all.
#![cfg_attr(feature = "engine", no_main)]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use mcplane_crds::server::OpenApi;
use mcplane_mcp::json::Object;
use mcplane_mcp::transport::{Endpoint, PlainRequest};
use mcplane_upstream::catalog::Definition;
use mcplane_upstream::openapi::{Document, Fixed, Place, Route, Style, Tools, build_request};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use url::Url;

mcplane_fuzz::target!(|bytes| check(&String::from_utf8_lossy(bytes)));

const GUARDED_HEADERS: [&str; 5] = ["x-tenant", "authorization", "cookie", "host", "transfer-encoding"];

static BASE: LazyLock<Url> = LazyLock::new(|| "https://api.test/v1/?key=own".parse().unwrap());
static FIXED: LazyLock<Fixed> = LazyLock::new(|| {
    let mut endpoint = Endpoint::new(BASE.clone());
    endpoint.headers.insert("x-tenant", "own".parse().unwrap());
    Fixed::of(&serde_json::from_value(json!({"remote": {"url": BASE.as_str()}})).unwrap(), &endpoint)
});

fn check(input: &str) {
    let Some((value, document)) = input.split_once('\n') else { return };
    let value = serde_json::from_str(value).unwrap_or_else(|_| json!(value));
    let Ok(document) = Document::parse(document.as_bytes()) else { return };
    document.first_server();
    let Ok(tools) = Tools::of(&document, &OpenApi::default(), &FIXED) else { return };
    let mut names = BTreeSet::new();
    for listed in &tools.definitions {
        let definition = Definition::parse(listed).expect("the catalog takes what a document makes");
        let route: Route = serde_json::from_str(&definition.route.unwrap()).unwrap();
        assert_eq!(definition.read_only, matches!(&*route.method, "GET" | "HEAD"));
        assert!(names.insert(definition.name), "two tools have one name");
        let arguments =
            Vec::from_iter(route.parameters.keys().cloned().chain(route.body.as_ref().map(|_| "body".into())));
        let usual = Value::from_iter(arguments.iter().map(|name| (name, "usual")));
        for name in &arguments {
            let mut one = usual.clone();
            one[name] = value.clone();
            call(&route, &one);
        }
        call(&route, &Value::from_iter(arguments.iter().map(|name| (name, value.clone()))));
    }
}

fn call(route: &Route, arguments: &Value) {
    let text = arguments.to_string();
    let Ok(request) = build_request(route, &Object::of(Some(&text)), &BASE, &FIXED) else { return };
    assert_eq!(request.method.as_str(), route.method);
    stays_beneath_base(route, &request.url);
    for (name, _) in &request.headers {
        assert!(!GUARDED_HEADERS.contains(&&*name.as_str().replace('_', "-")), "an argument sets {name}");
    }
    texts_arrive_whole(route, arguments, &request);
}

fn stays_beneath_base(route: &Route, url: &Url) {
    assert_eq!((url.origin(), url.username(), url.fragment()), (BASE.origin(), "", None));
    let own =
        Vec::from_iter(url.query_pairs().filter(|(name, _)| name.eq_ignore_ascii_case("key") || name == "_method"));
    assert_eq!(own, [("key".into(), "own".into())], "{url}");
    let path = url.path().strip_prefix("/v1/").unwrap_or_else(|| panic!("{url} has left the base"));
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    assert!(!decoded.split(['/', '\\']).any(|segment| matches!(segment, "." | "..")), "{url} leads upwards");
    // The name of a parameter can have slashes, which are not sent.
    let in_path = route.parameters.values().filter(|parameter| parameter.place == Place::Path);
    if in_path.clone().all(|parameter| !parameter.takes_slashes && !parameter.name.contains('/')) {
        assert_eq!(1 + path.matches('/').count(), route.path.matches('/').count(), "{url} is not {}", route.path);
    }
}

fn texts_arrive_whole(route: &Route, arguments: &Value, request: &PlainRequest) {
    for (argument, parameter) in &route.parameters {
        let Some(text) = arguments[argument].as_str().filter(|_| parameter.style != Style::Json) else { continue };
        let url = &request.url;
        let has_arrived = match parameter.place {
            Place::Path => percent_decode_str(url.path()).decode_utf8_lossy().contains(text),
            Place::Query => url.query_pairs().any(|(name, value)| name == parameter.name && value == text),
            Place::Header => request
                .headers
                .iter()
                .any(|(name, value)| name.as_str().eq_ignore_ascii_case(&parameter.name) && value == text),
        };
        assert!(has_arrived, "{argument} is changed in {url}");
    }
}
