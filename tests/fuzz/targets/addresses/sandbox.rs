//! What a confined server sends to the proxy and to the resolver.

use std::net::Ipv4Addr;

use mcplane_sandbox::network::proxy::RequestHead;
use mcplane_sandbox::network::question::DnsQuestion;
use url::{Host, Url};

const DNS_HEADER_BYTES: usize = 12;

pub fn proxy(bytes: &[u8]) {
    let Ok(Some(head)) = RequestHead::parse(bytes) else { return };
    let text = String::from_utf8_lossy(bytes);
    let target = text.trim_start_matches(['\r', '\n']).split(' ').nth(1).unwrap();
    let url = Url::parse(&if target.contains("://") { target.into() } else { format!("http://{target}") });
    match url {
        Ok(url) if url.scheme() == "http" && !target.contains('\\') => {
            assert_eq!(url.port_or_known_default(), Some(head.port), "{target}");
            let host = if head.host.contains(':') { format!("[{}]", head.host) } else { head.host.clone() };
            assert_eq!(url.host().map(|host| host.to_owned()), Host::parse(&host).ok(), "{target}");
        }
        Err(url::ParseError::InvalidPort) => assert!(head.is_tunnel, "{target} has no valid port"),
        _ => {}
    }
    if head.is_tunnel {
        assert!(bytes.ends_with(&head.opening), "a tunnel's first bytes are changed");
        return;
    }
    let sent = String::from_utf8_lossy(&head.opening).to_ascii_lowercase();
    let lines = Vec::from_iter(sent.split("\r\n").take_while(|line| !line.is_empty()));
    assert!(lines[0].split(' ').nth(1).unwrap().starts_with('/'), "{} has no path", lines[0]);
    assert!(!lines[1..].iter().any(|line| line.starts_with("proxy-")), "the host gets a header of the proxy's");
    assert!(lines[1..].iter().filter(|line| line.starts_with("connection:")).eq(&["connection: close"]));
}

pub fn dns(bytes: &[u8]) {
    let Some(question) = DnsQuestion::parse(bytes) else { return };
    if let Some(name) = uncompressed_name(&bytes[DNS_HEADER_BYTES..]).filter(|_| question.has_plain_name()) {
        assert_eq!(question.name.as_bytes(), name.to_ascii_lowercase(), "another name is looked up");
    }
    let address = Ipv4Addr::new(192, 0, 2, 7);
    let reply = question.reply(true, &[address]).expect("a question that was read gets a reply");
    assert!(reply[..2] == bytes[..2] && reply.ends_with(&address.octets()));
    let repeated = DnsQuestion::parse(&reply).expect("the reply can be read");
    assert_eq!((&repeated.name, repeated.asks_for_ipv4()), (&question.name, question.asks_for_ipv4()));
}

fn uncompressed_name(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    loop {
        let (length, rest) = bytes.split_first().filter(|(length, _)| **length < 64)?;
        if *length == 0 {
            return Some(labels.join(&b'.'));
        }
        let (label, rest) = rest.split_at_checked(usize::from(*length))?;
        labels.push(label);
        bytes = rest;
    }
}
