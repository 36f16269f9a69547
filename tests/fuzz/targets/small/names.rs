//! Names and ids.

use mcplane_crds::Secret;
use mcplane_gateway::signer::Signer;
use mcplane_gateway::traces;
use mcplane_http::mcp::fits_template;
use mcplane_operator::pods::image::reference::Reference;
use mcplane_registry::names;
use mcplane_upstream::catalog::Naming;
use url::Url;

pub fn image(name: &str, docker_config: &str) {
    let Some(reference) = Reference::parse(name) else { return };
    let Reference { host, repository, version } = &reference;
    let path = format!("/v2/{repository}/manifests/{version}");
    if let Ok(url) = Url::parse(&format!("https://{host}{path}")) {
        assert_eq!((url.path(), url.username(), url.query()), (&*path, "", None));
    }
    if reference.login(docker_config.as_bytes()).is_some() && !docker_config.contains('\\') {
        assert!(docker_config.contains(host.trim_start_matches("registry-1.")), "another host's login is sent");
    }
}

pub fn tool(server: &str, name: &str) {
    let server = names::slug(server);
    for (naming, limit) in Naming::ALL.into_iter().skip(1).zip([64, 48]) {
        let exposed = naming.expose(&server, name);
        assert!(
            exposed.len() <= limit && exposed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        );
        assert_eq!(naming.server_of(&exposed), Some(&*server));
        assert_ne!(exposed, naming.expose(&server, &format!("{name}_")));
    }
}

pub fn slug(name: &str) {
    for slug in names::numbered(&names::slug(name)).take(11).chain([names::for_entry(name)]) {
        let is_plain =
            |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
        assert!(slug.len() <= 32 && slug.split('-').all(is_plain), "{slug}");
        assert_eq!(names::slug(&slug), slug);
    }
    let key = names::key(name);
    assert!(Secret::is_key(&key), "{key}");
}

pub fn uri(template: &str, value: &str) {
    let filled = template.split(['{', '}']).step_by(2).collect::<Vec<_>>().join(value);
    assert!(fits_template(template, &filled));
    assert!(!fits_template(&format!("a:{template}"), &format!("b:{filled}")));
}

/// Session ids and the like.
pub fn signed(holder: &str, text: &str) {
    let signer = Signer::new(&mcplane_crds::digest(&text).into(), "session");
    assert_eq!(signer.open(holder, text.as_bytes()), None);
    let signed = signer.sign(holder, text.as_bytes());
    assert_eq!(signer.open(holder, signed.as_bytes()).as_deref(), Some(text.as_bytes()));
    assert!(text.is_empty() || signer.open(holder, [&signed, text].concat().as_bytes()).is_none());
}

pub fn trace(header: &str) {
    if let Some((trace, parent)) = traces::sampled(header) {
        assert!(u128::from_str_radix(trace, 16).unwrap() > 0 && u64::from_str_radix(parent, 16).unwrap() > 0);
        assert!(header.len() == 55 && header.starts_with(&format!("00-{trace}-{parent}-")));
    }
}
