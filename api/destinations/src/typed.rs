//! The hosts in what a user typed to their agent.

use std::net::Ipv4Addr;

use mcplane_crds::destination::Destination;

use crate::links::{self, Link};

pub const MAX_TYPED_HOSTS: usize = 64;
/// A word with another ending, such as `setup.py` or `README.md`, is more likely a file's name than a host.
const COMMON_ENDINGS: [&str; 6] = [".com", ".org", ".net", ".io", ".edu", ".gov"];

/// The hosts of the text's links, and the words that are plainly hosts.
pub fn typed_hosts(text: &str) -> Vec<Destination> {
    let mut hosts = Vec::new();
    let mut add = |text: &str| {
        let new = Destination::host(text).filter(|host| !hosts.contains(host));
        if hosts.len() < MAX_TYPED_HOSTS {
            hosts.extend(new);
        }
    };
    for word in text.split_whitespace() {
        let bare = word.trim_start_matches(['(', '"', '\'', '`']).trim_end_matches(|it: char| !it.is_alphanumeric());
        if is_plainly_host(bare) {
            add(bare);
        } else if !word.starts_with('@') {
            // A further link in the same word is a parameter, which whoever made the first link has chosen.
            links::find(word, &mut |link| {
                if let Link::Web(url) = link {
                    add(url);
                }
                false
            });
        }
    }
    hosts
}

fn is_plainly_host(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let is_known = match word.split_once(':') {
        Some((name, _)) => name == "localhost" || name.parse::<Ipv4Addr>().is_ok(),
        None => COMMON_ENDINGS.iter().any(|ending| word.ends_with(ending)),
    };
    is_known && links::is_host_like(&word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_plain_hosts_count_and_names_of_files_do_not() {
        for (text, expected) in [
            ("Read https://Docs.Python.org/3/, please.", &["docs.python.org"][..]),
            ("Is it on (docs.python.org)? Or on docs.rs/url?", &["docs.python.org", "docs.rs"]),
            ("The app is at localhost:3000, and 127.0.0.1:8080.", &["localhost:3000", "127.0.0.1:8080"]),
            ("See https://a.example/out?to=https%3A%2F%2Fb.example/", &["a.example"]),
            ("Fix setup.py, README.md, app.py:12 and @docs.rs/notes", &[]),
            ("Write to ann@example.com about https://a.example@b.example/", &[]),
        ] {
            assert_eq!(Vec::from_iter(typed_hosts(text).into_iter().map(|host| host.value)), expected, "{text}");
        }
    }

    #[test]
    fn a_long_list_is_cut() {
        let text: String = (0..1000).map(|number| format!("https://{number}.example/ ")).collect();
        assert_eq!(typed_hosts(&text).len(), MAX_TYPED_HOSTS);
    }
}
