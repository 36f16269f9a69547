//! The destinations that a tool's label names.

use std::path::Path;

use mcplane_crds::destination::{Destination, DestinationKind, OWN_STATE};
use mcplane_decision::{Obstacle, Origin};
use mcplane_json::{self as json, Object};
use mcplane_profiles::{ArgumentKind, DestinationSource};

use crate::analysis::{Analysis, Request};
use crate::keys::{self, Meaning, is_same_key};
use crate::{credentials, links};

const MAX_LOCATED: usize = 16;

pub fn find(request: &Request, analysis: &mut Analysis) {
    let Some(label) = request.label else { return };
    analysis.destinations.runs_hooks = label.runs_hooks;
    let mut reader = Reader { request, analysis };
    for source in &label.destinations {
        match source {
            DestinationSource::Argument { path, kind } => {
                let last_key = path.rsplit('.').next().unwrap_or_default();
                let meaning = keys::meaning(last_key, &label.url_arguments);
                for value in reader.texts_at(path) {
                    reader.add_value(&value, *kind, meaning);
                }
            }
            DestinationSource::Joined(parts) => reader.add_joined(parts),
            DestinationSource::OwnState => {
                reader.add(Destination { kind: DestinationKind::Name, value: OWN_STATE.into() })
            }
            DestinationSource::CurrentPage => reader.add_current_page(),
            DestinationSource::Reviewed(path) => {
                if reader.values_at(path).iter().any(|value| !is_empty(value) && value != "false") {
                    reader.analysis.hold(Obstacle::Reviewed(path.clone()));
                }
            }
        }
    }
}

fn is_empty(value: &str) -> bool {
    matches!(value, "null" | "\"\"") || json::items(value).is_some_and(|mut items| items.next().is_none())
}

struct Reader<'a> {
    request: &'a Request<'a>,
    analysis: &'a mut Analysis,
}

impl Reader<'_> {
    fn add(&mut self, destination: Destination) {
        self.analysis.add(destination, self.request.access(), Origin::Label, None);
    }

    /// The JSON values under a dotted path.
    fn values_at(&mut self, path: &str) -> Vec<String> {
        let mut values = Vec::new();
        self.descend(self.request.arguments, path, &mut values);
        values
    }

    fn descend(&mut self, parent: &str, path: &str, values: &mut Vec<String>) {
        if let Some(items) = json::items(parent) {
            return items.for_each(|item| self.descend(item, path, values));
        }
        let Some(object) = Object::parse(parent) else {
            // A server may parse an object out of a string.
            if !is_empty(parent) {
                self.analysis.unreadable(path, "is inside something that is not an object");
            }
            return;
        };
        for (key, value) in object.members() {
            // A key may itself hold dots, so each way to split the path is tried.
            let ends = path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]);
            for end in ends.filter(|end| is_same_key(&key, &path[..*end])) {
                match path.get(end + 1..) {
                    _ if key != path[..end] => self.analysis.unreadable(&key, "is another spelling of an argument"),
                    Some(rest) => self.descend(value, rest, values),
                    None => values.push(value.into()),
                }
            }
        }
    }

    /// Each string or whole number under the path, alone or in an array.
    fn texts_at(&mut self, path: &str) -> Vec<String> {
        let mut texts = Vec::new();
        for value in self.values_at(path) {
            let items = json::items(&value).map_or_else(|| vec![&*value], Iterator::collect);
            for item in items.into_iter().filter(|item| !is_empty(item)) {
                match json::text(item) {
                    Some(text) if !text.contains(char::REPLACEMENT_CHARACTER) => texts.push(text.into_owned()),
                    None if item.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') => texts.push(item.into()),
                    _ => self.analysis.unreadable(path, "holds something else than text or a whole number"),
                }
            }
        }
        texts
    }

    /// The kind is the label's, or else that which the argument's name says, or else that of the value.
    fn add_value(&mut self, value: &str, kind: Option<ArgumentKind>, meaning: Meaning) {
        let has_files = self.request.files.is_some();
        let looks_like_path = has_files && value.starts_with(['/', '~', '.']) && !value.starts_with("//");
        let looks_like_link = links::starts_with_link(value);
        match (kind, meaning) {
            (Some(ArgumentKind::Host), _) | (None, Meaning::Url) => self.add_host(value),
            (Some(ArgumentKind::Folder), _) | (None, Meaning::Path) if has_files => self.add_path(value),
            (Some(_), _) => self.add_name(value),
            (None, Meaning::PossibleHost) if links::is_host_like(value) => self.add_host(value),
            // Each of these is also a valid email address, or a list that ends in one.
            (None, _) if (looks_like_path || looks_like_link) && value.contains(['@', ',', ';']) => {
                self.analysis.unreadable(value, "could also be an address or a list");
            }
            (None, _) if looks_like_path => self.add_path(value),
            (None, _) if looks_like_link && has_files && (value.contains("..") || !links::has_link_prefix(value)) => {
                self.analysis.unreadable(value, "could be a URL or a path");
            }
            (None, _) if looks_like_link => self.add_host(value),
            (None, _) => self.add_name(value),
        }
    }

    fn add_host(&mut self, value: &str) {
        self.analysis.add_host(value, self.request.access(), Origin::Label);
    }

    fn add_name(&mut self, value: &str) {
        match Destination::name(value) {
            Some(name) => self.add(name),
            None => self.analysis.unreadable(value, "is not one plain name or address"),
        }
    }

    fn add_path(&mut self, value: &str) {
        let Some(files) = &self.request.files else { return };
        match files.locate(value) {
            Ok((folder, file)) => {
                let real = files.local.and(Some(&*file.path));
                self.analysis.names_credential_file |= credentials::is_at(Path::new(value), real);
                if self.analysis.located.len() < MAX_LOCATED {
                    self.analysis.located.push(value.into());
                }
                self.analysis.add(folder, self.request.access(), Origin::Label, Some(file));
            }
            Err(why) => {
                self.analysis.names_credential_file |= credentials::is_named(value, Some(files));
                self.analysis.unreadable(value, why);
            }
        }
    }

    fn add_joined(&mut self, paths: &[String]) {
        let parts = Vec::from_iter(paths.iter().map(|path| self.texts_at(path)));
        // A server may put the parts into a URL, where these would lead to another record.
        let is_plain = |part: &String| !part.contains(['/', '\\', '?', '#', '%']) && !matches!(&**part, "." | "..");
        if parts.iter().all(|values| matches!(&values[..], [part] if is_plain(part))) {
            self.add_name(&parts.concat().join("/"));
        } else if parts.iter().any(|values| !values.is_empty()) {
            self.analysis.unreadable(&paths.join("/"), "does not make one plain name");
        }
    }

    fn add_current_page(&mut self) {
        match self.request.current_page {
            Some(host) => {
                let host = Destination { kind: DestinationKind::Host, value: host.into() };
                self.analysis.add(host, self.request.access(), Origin::Page, None);
            }
            None => self.analysis.hold(Obstacle::Unreadable("it is not known which page the browser is on".into())),
        }
    }
}
