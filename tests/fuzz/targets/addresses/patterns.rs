//! What a policy or a sandbox allows.

use mcplane_crds::destination::{Destination, Pattern};
use mcplane_crds::server::{HostPattern, HostRule};

pub fn destination(entry: &str, value: &str) {
    let host = Destination::host(value);
    if let Some(host) = &host {
        assert_eq!(Destination::host(&host.value).as_ref(), Some(host), "a host has two spellings");
    }
    for pattern in Pattern::parse(entry).unwrap_or_default() {
        for covered in host.iter().chain(&Destination::name(value)).filter(|it| pattern.covers(it)) {
            let is_within = match &pattern {
                Pattern::Exact(own) => own == covered,
                Pattern::Subdomains(domain) => covered.value.ends_with(&format!(".{domain}")),
                Pattern::Addresses(domain) => covered.value.split('@').skip(1).eq([domain]),
                Pattern::Folder(_) => false,
            };
            assert!(is_within, "{pattern:?} covers {covered:?}");
        }
    }
}

pub fn sandbox_hosts(wide: &str, narrow: &str) {
    let Ok(wide) = wide.parse::<HostRule>() else { return };
    assert_eq!(wide.to_string().parse().as_ref(), Ok(&wide));
    assert!(wide.covers(&wide));
    let Some(narrow) = narrow.parse::<HostRule>().ok().filter(|narrow| wide.covers(narrow)) else { return };
    for port in [22, 80, 443].into_iter().chain(narrow.port) {
        assert!(wide.has_port(port) || !narrow.has_port(port), "{wide} lacks a port of {narrow}");
    }
    let has_hosts = match &narrow.host {
        HostPattern::Name(name) => wide.host.has_name(name),
        HostPattern::Subdomains(domain) => wide.host.has_name(&format!("any.{domain}")),
        HostPattern::Range(range) => wide.host.has_address(range.network()) && wide.host.has_address(range.broadcast()),
    };
    assert!(has_hosts, "{wide} lacks a host of {narrow}");
}
