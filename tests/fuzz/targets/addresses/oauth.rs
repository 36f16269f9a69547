//! What an MCP client says of itself when it logs in.

use std::net::IpAddr;

use mcplane_gateway::authorization::{Client, document_url, read_document};
use serde_json::json;
use url::Url;

fn assert_is_safe(url: &Url) {
    let host = url.host_str().unwrap().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    assert!(matches!(url.scheme(), "https" | "cursor") || (url.scheme() == "http" && is_loopback), "{url}");
    assert_eq!((url.username(), url.password(), url.fragment()), ("", None, None));
}

/// A code goes only to the URI that was registered, apart from the port on loopback.
pub fn redirect(registered: &str, asked: &str) {
    let metadata = json!({"client_name": asked, "redirect_uris": [registered]});
    let Ok(client) = Client::register(serde_json::from_value(metadata).unwrap()) else { return };
    let read = Client::registered_as(&client.id).unwrap();
    assert_eq!((&read.name, &read.redirect_uris), (&client.name, &client.redirect_uris));
    let own = read.redirect(registered).expect("what was registered is taken");
    assert_is_safe(&own);
    let Some(mut other) = read.redirect(asked) else { return };
    if other.scheme() == "http" {
        other.set_port(own.port()).unwrap();
    }
    assert_eq!(other, own);
}

/// A client's id, and the document that is found at it.
pub fn client(id: &str, document: &str) {
    if let Some(url) = document_url(id) {
        assert!(id.starts_with(&format!("https://{}/", url.authority())) && !url.authority().contains('@'));
    }
    for client in read_document(id, document.as_bytes()).into_iter().chain(Client::registered_as(id)) {
        assert_eq!(client.id, id);
        assert!(!client.name.trim().is_empty() && !client.name.contains(char::is_control));
        client.redirect_uris.iter().for_each(|uri| assert_is_safe(&client.redirect(uri).unwrap()));
    }
}
