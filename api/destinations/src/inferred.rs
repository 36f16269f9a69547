//! What is found with no label: arguments that are URLs, links in text, and the names of files of credentials.

use mcplane_decision::{Access, Obstacle, Origin};
use mcplane_json::{self as json, Object};

use crate::analysis::{Analysis, Request};
use crate::credentials;
use crate::keys::{self, Meaning};
use crate::links::{self, Link};

/// This bounds the time that a text can take.
const MAX_LINKS: usize = 4096;
/// How many times JSON is looked for inside a string.
const MAX_NESTING: usize = 2;

pub fn find(request: &Request, analysis: &mut Analysis) {
    let access = request.access();
    let is_excused = match access {
        Access::Read => request.label.is_some_and(|label| label.is_closed_world),
        Access::Write => analysis.destinations.are_all_folders(),
    };
    let scans_text = request.has_network && !is_excused;
    Walker { request, analysis, scans_text, links: 0, nesting: 0 }.visit(request.arguments, Meaning::Unknown);
}

struct Walker<'a> {
    request: &'a Request<'a>,
    analysis: &'a mut Analysis,
    scans_text: bool,
    links: usize,
    nesting: usize,
}

impl Walker<'_> {
    /// `meaning` is that of the nearest key above the value.
    fn visit(&mut self, value: &str, meaning: Meaning) {
        if let Some(object) = Object::parse(value) {
            let url_arguments = self.request.label.map_or(&[][..], |label| &label.url_arguments);
            for (key, member) in object.members() {
                self.scan(&key);
                let own = keys::meaning(&key, url_arguments);
                // In `{"urls": {"first": ...}}` the outer key still says something.
                let is_inherited = own == Meaning::Unknown && matches!(meaning, Meaning::Url | Meaning::PossibleHost);
                self.visit(member, if is_inherited { Meaning::PossibleHost } else { own });
            }
        } else if let Some(items) = json::items(value) {
            items.for_each(|item| self.visit(item, meaning));
        } else if let Some(text) = json::text(value).filter(|text| !text.is_empty()) {
            self.read(&text, meaning);
        }
    }

    fn read(&mut self, text: &str, meaning: Meaning) {
        let request = self.request;
        // Some servers parse a string that holds JSON, and its escapes would hide what it says.
        if self.nesting < MAX_NESTING && is_json(text.trim()) {
            self.nesting += 1;
            self.visit(text.trim(), meaning);
            self.nesting -= 1;
            return;
        }
        if meaning == Meaning::Path || text.starts_with("file:") || request.access() == Access::Read {
            self.analysis.names_credential_file |= match meaning {
                _ if self.analysis.located.iter().any(|value| value == text) => false,
                Meaning::Path => credentials::is_named(text, request.files.as_ref()),
                Meaning::Search => false,
                _ => credentials::may_be_named(text, request.files.as_ref()),
            };
        }
        // A resource's URI is mostly of a scheme that its server has made up, and is then not dialled.
        let is_url = match meaning {
            Meaning::Url => request.label.is_some() || !links::has_other_scheme(text),
            Meaning::PossibleHost => links::is_host_like(text) || links::starts_with_link(text),
            Meaning::Path | Meaning::Search | Meaning::Unknown => false,
        };
        if is_url && request.has_network {
            self.analysis.add_host(text, request.access(), Origin::Link);
        }
        self.scan(text);
    }

    fn scan(&mut self, text: &str) {
        if !self.scans_text {
            return;
        }
        links::find(text, &mut |link| {
            self.links += 1;
            match link {
                _ if self.links > MAX_LINKS => {
                    self.analysis.hold(Obstacle::Unreadable(format!("it has more than {MAX_LINKS} links")));
                    return false;
                }
                Link::OtherScheme(_) if self.request.label.is_none() => {}
                Link::Web(url) | Link::OtherScheme(url) => self.analysis.add_host(url, Access::Read, Origin::Link),
                Link::Unclear(text) => self.analysis.unreadable(text, "is a link with no clear host"),
                Link::WithoutHost => {}
            }
            true
        });
    }
}

fn is_json(text: &str) -> bool {
    text.starts_with(['{', '['])
        && serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok()
        && json::check(text).is_ok()
}
