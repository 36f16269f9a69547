//! What decides: policy rules, the numbers that they see, egress, and the variables of a command line.

use std::net::Ipv6Addr;

use cel::Value;
use mcplane_crds::condition::{self, Language, VARIABLES};
use mcplane_crds::server::Variables;
use mcplane_mcp::egress::Egress;
use serde_json::json;
use url::{Host, Url};

pub fn rule(source: &str) {
    let mut language = Language::default();
    let Ok(condition) = language.compile(source) else { return };
    let opposite = language.compile(&format!("!({source}\n)"));
    let scope = |is_bound: &dyn Fn(&str) -> bool| {
        let mut scope = language.scope();
        for name in VARIABLES.into_iter().filter(|name| is_bound(name)) {
            let value = match name {
                "arguments" | "annotations" => json!({"a": 1, "b": {"c": [1.5, "é", null]}}),
                "groups" => json!(["a", "b"]),
                "readOnly" | "tainted" => json!(true),
                _ => json!("aé"),
            };
            scope.add_variable(name, value).unwrap();
        }
        scope
    };
    let all = scope(&|_| true);
    let answer = condition.holds(&all).ok();
    // Maps have no order, so a loop over one has no one answer.
    if ["map", "filter", "all", "exists"].iter().any(|name| source.contains(name)) {
        return;
    }
    let named = scope(&|name| condition.variables.contains(name));
    assert_eq!(condition.holds(&named).ok(), answer, "it reads a variable that it does not name");
    if let (Some(answer), Ok(opposite)) = (answer, opposite) {
        assert_eq!(opposite.holds(&all), Ok(!answer));
    }
}

pub fn number(json: &str) {
    let Ok(nearest) = json.parse::<serde_json::Number>().map(|_| json.parse::<f64>().unwrap()) else { return };
    let number = condition::number(json);
    match number {
        Value::Int(whole) => assert_eq!(whole as f64, nearest),
        Value::UInt(whole) => assert_eq!(whole as f64, nearest),
        Value::Float(double) => assert!(double == nearest && double.fract() != 0.0),
        _ => return assert!(json.parse::<i64>().is_err() && json.parse::<u64>().is_err()),
    }
    if let Ok(whole) = json.parse::<i128>() {
        assert_eq!(number, condition::number(&format!("{whole}.00")));
        assert_eq!(number, condition::number(&format!("{whole}e+0")));
    }
}

/// It only asks. Nothing is resolved or dialled.
pub fn egress(host: &str, listed: &str) {
    let Ok(url) = Url::parse(&format!("http://{host}")) else { return };
    let listed = Egress::PublicAnd(listed.lines().map(String::from).collect());
    let [open, some, none] = [&Egress::Open, &listed, &Egress::PublicAnd(Vec::new())].map(|it| it.permits_url(&url));
    assert!(open >= some && some >= none);
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.to_ipv6_mapped(),
        Some(Host::Ipv6(address)) => address,
        _ => return,
    };
    let v6 = |is: fn(&Ipv6Addr) -> bool| is(&address);
    let (is_never, is_private) = match address.to_ipv4_mapped() {
        Some(v4) => {
            (v4.is_link_local() || v4.is_multicast(), v4.is_private() || v4.is_loopback() || v4.is_unspecified())
        }
        None => (
            v6(Ipv6Addr::is_unicast_link_local) || v6(Ipv6Addr::is_multicast),
            v6(Ipv6Addr::is_unique_local) || v6(Ipv6Addr::is_loopback) || v6(Ipv6Addr::is_unspecified),
        ),
    };
    assert!(!is_never || !open);
    assert!(!is_private || !none);
}

pub fn expand(text: &str) {
    let mut variables = Variables::default();
    assert!(text.contains("$$") || variables.expand(text).unwrap() == text);
    variables.values.insert("A".into(), text.into());
    assert_eq!(variables.expand(&text.replace('$', "$$")).unwrap(), text);
    assert_eq!(variables.expand("$(A)").unwrap(), text, "a value is not expanded again");
}
