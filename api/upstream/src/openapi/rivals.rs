//! Keeps a path's arguments from reaching another operation, as `purge` would in `/jobs/{id}` beside `/jobs/purge`.
//!
//! That operation may be excluded, denied by a rule, or labelled otherwise.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use wildmatch::WildMatch;

use super::route::pieces;

/// A path of the document, with `*` for each parameter. Many servers ignore case and a closing slash.
pub struct Template<'a> {
    path: &'a str,
    segments: Vec<String>,
}

/// The paths of the operations that have one method.
#[derive(Default)]
pub struct Paths<'a> {
    templates: Vec<Template<'a>>,
    /// Which templates have a segment at a position. `None` stands for any segment that has a parameter.
    by_segment: HashMap<(usize, Option<String>), Vec<usize>>,
}

fn segments(path: &str) -> Vec<String> {
    path.trim_end_matches('/').split('/').map(str::to_lowercase).collect()
}

fn has_parameter(segment: &str) -> bool {
    segment.contains('*')
}

fn fixed_bytes(segment: &str) -> usize {
    segment.bytes().filter(|byte| *byte != b'*').count()
}

impl<'a> Template<'a> {
    pub fn new(path: &'a str) -> Self {
        let pattern = String::from_iter(pieces(path).flat_map(|(text, name)| [text, name.map_or("", |_| "*")]));
        Self { path, segments: segments(&percent_decode_str(&pattern).decode_utf8_lossy()) }
    }

    /// Whether some arguments could make this path into one that a server would give to `other`.
    fn has_rival(&self, other: &Self, takes_slashes: bool) -> bool {
        let pairs = || self.segments.iter().zip(&other.segments);
        let agree = |(own, other): (&String, &String)| own == other || has_parameter(own) || has_parameter(other);
        if takes_slashes && other.segments.len() > self.segments.len() {
            return pairs().take_while(|(own, _)| !has_parameter(own)).all(agree);
        }
        self.segments.len() == other.segments.len()
            && pairs().all(agree)
            && pairs().any(|(own, other)| has_parameter(own) && fixed_bytes(other) > fixed_bytes(own))
    }

    /// `path` is as it is sent. Servers may decode it before they route it.
    pub fn matches(&self, path: &str) -> bool {
        let filled = segments(&percent_decode_str(path).decode_utf8_lossy());
        filled.len() == self.segments.len()
            && self.segments.iter().zip(&filled).all(|(pattern, segment)| WildMatch::new(pattern).matches(segment))
    }
}

impl<'a> Paths<'a> {
    pub fn add(&mut self, path: &'a str) {
        let template = Template::new(path);
        for (position, segment) in template.segments.iter().enumerate() {
            let fixed = (!has_parameter(segment)).then(|| segment.clone());
            self.by_segment.entry((position, fixed)).or_default().push(self.templates.len());
        }
        self.templates.push(template);
    }

    fn having(&self, position: usize, segment: Option<&str>) -> &[usize] {
        self.by_segment.get(&(position, segment.map(Into::into))).map_or(&[], Vec::as_slice)
    }

    /// `path` begins with a slash. It is compared only with the paths that agree in its rarest fixed segment, since a
    /// document can have thousands.
    pub fn rivals_of(&self, path: &str, takes_slashes: bool) -> Vec<&'a str> {
        let own = Template::new(path);
        // A value with slashes moves the segments that follow it.
        let in_place = own.segments.iter().take_while(|segment| !(takes_slashes && has_parameter(segment)));
        let fixed = in_place.enumerate().filter(|(_, segment)| !has_parameter(segment));
        let agreeing =
            fixed.map(|(position, segment)| [self.having(position, Some(segment)), self.having(position, None)]);
        let fewest = agreeing.min_by_key(|[same, open]| same.len() + open.len()).expect("the first segment is empty");
        let candidates = fewest.into_iter().flatten().map(|index| &self.templates[*index]);
        candidates.filter(|other| own.has_rival(other, takes_slashes)).map(|other| other.path).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_index_finds_the_rivals_that_comparing_all_paths_finds() {
        let mut all = vec![String::new()];
        for _ in 0..3 {
            let longer =
                all.iter().flat_map(|path| ["a", "A", "b", "{p}", "{p}.json"].map(|last| format!("{path}/{last}")));
            all = longer.chain([String::new()]).collect();
        }
        all.last_mut().unwrap().push('/');
        let mut paths = Paths::default();
        all.iter().for_each(|path| paths.add(path));
        let mut found = 0;
        for (path, takes_slashes) in all.iter().flat_map(|path| [(path, false), (path, true)]) {
            let own = Template::new(path);
            let rivals = paths.templates.iter().filter(|other| own.has_rival(other, takes_slashes));
            let rivals = BTreeSet::from_iter(rivals.map(|other| other.path));
            assert_eq!(BTreeSet::from_iter(paths.rivals_of(path, takes_slashes)), rivals, "{path}");
            found += rivals.len();
        }
        assert!(found > all.len());
    }
}
