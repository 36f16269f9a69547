use std::borrow::Cow;
use std::ops::Range;

use crate::scan::{self, text};

/// One level of a JSON object. Its values stay JSON text.
#[derive(Clone, Debug, Default)]
pub struct Object<'a> {
    /// Keys are spelled as in the source, without their quotes.
    members: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

/// The text of an object, which is scanned once however often it is looked at.
pub struct Scanned {
    json: String,
    ranges: Vec<Range<usize>>,
}

impl Scanned {
    pub fn new(json: String) -> Option<Self> {
        json.starts_with('{').then(|| Self { ranges: scan::child_ranges(&json).collect(), json })
    }

    pub fn object(&self) -> Object<'_> {
        Object::from_children(self.ranges.iter().map(|range| &self.json[range.clone()])).unwrap_or_default()
    }
}

fn is_key(raw: &str, key: &str) -> bool {
    let may_be_escaped = || raw.starts_with('\\') || raw.as_bytes().first() == key.as_bytes().first();
    raw == key || (raw.len() > key.len() && may_be_escaped() && scan::unescape(raw) == key)
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        json.strip_prefix('{')?;
        Self::from_children(scan::children(json))
    }

    fn from_children(mut children: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut members = Vec::with_capacity(6);
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            members.push((key.strip_prefix('"')?.strip_suffix('"')?.into(), value.into()));
        }
        Some(Self { members })
    }

    /// The object, or an empty one in place of anything else.
    pub fn of(json: Option<&'a str>) -> Self {
        json.and_then(Self::parse).unwrap_or_default()
    }

    /// Returns the last value of a repeated key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.members.iter().rfind(|(raw, _)| is_key(raw, key)).map(|(_, value)| value.as_ref())
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        text(self.get(key)?)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    /// The object under a key, or an empty one.
    pub fn object(&self, key: &str) -> Object<'_> {
        Object::of(self.get(key))
    }

    /// The items of the array under a key, or none.
    pub fn items(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).and_then(scan::items).into_iter().flatten()
    }

    pub fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
        self.members.iter().map(|(raw, value)| (scan::unescape(raw), value.as_ref()))
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// `json` must be JSON: text needs [`quote`](scan::quote) first.
    pub fn set(&mut self, key: &'static str, json: impl Into<Cow<'a, str>>) {
        let Some(first) = self.members.iter().position(|(raw, _)| is_key(raw, key)) else {
            return self.members.push((key.into(), json.into()));
        };
        let (raw, _) = self.members.remove(first);
        self.take(key);
        self.members.insert(first, (raw, json.into()));
    }

    /// Removes all but the last member of a repeated key. We read the last, and a client may read the first.
    pub fn keep_last(&mut self, key: &str) {
        if let Some(last) = self.members.iter().rposition(|(raw, _)| is_key(raw, key)) {
            self.members.extract_if(..last, |(raw, _)| is_key(raw, key)).for_each(drop);
        }
    }

    /// Adds a member whose key comes from outside and is not yet there.
    pub fn push(&mut self, key: &str, json: impl Into<Cow<'a, str>>) {
        self.members.push((scan::escape(key).into(), json.into()));
    }

    pub fn take(&mut self, key: &str) -> Option<Cow<'a, str>> {
        self.members.extract_if(.., |(raw, _)| is_key(raw, key)).last().map(|(_, value)| value)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.members.retain(|(raw, value)| keep(&scan::unescape(raw), value));
    }

    /// Replaces each value for which `replacement`, given the key and the value, returns JSON.
    pub fn replace_values(&mut self, mut replacement: impl FnMut(&str, &str) -> Option<String>) {
        for (raw, value) in &mut self.members {
            if let Some(json) = replacement(&scan::unescape(raw), value) {
                *value = json.into();
            }
        }
    }

    /// Changes the object under a key. It is created if need be, and left out if it ends up empty.
    pub fn edit(&mut self, key: &'static str, change: impl FnOnce(&mut Object<'_>)) {
        let mut inner = self.object(key);
        change(&mut inner);
        if inner.is_empty() {
            self.take(key);
        } else {
            self.set(key, inner.to_json());
        }
    }

    /// Changes each object in the array under a key.
    pub fn edit_each(&mut self, key: &'static str, mut change: impl FnMut(&mut Object<'_>)) {
        self.map_items(key, |item, edited| match Object::parse(item) {
            Some(mut object) => {
                change(&mut object);
                object.write(edited);
            }
            None => edited.push_str(item),
        });
    }

    /// Replaces each item of the array under a key with the JSON that `write` appends for it.
    pub fn map_items(&mut self, key: &'static str, mut write: impl FnMut(&str, &mut String)) {
        let Some(array) = self.get(key).filter(|json| json.starts_with('[')) else { return };
        let mut edited = String::with_capacity(array.len() + 512);
        edited.push('[');
        for item in scan::children(array) {
            if edited.len() > 1 {
                edited.push(',');
            }
            write(item, &mut edited);
        }
        self.set(key, edited + "]");
    }

    pub fn write(&self, json: &mut String) {
        json.reserve(self.members.iter().map(|(key, value)| key.len() + value.len() + 4).sum::<usize>() + 4);
        json.push('{');
        for (index, (key, value)) in self.members.iter().enumerate() {
            json.extend([if index == 0 { "\"" } else { ",\"" }, key, "\":", value]);
        }
        json.push('}');
    }

    pub fn to_json(&self) -> String {
        let mut json = String::new();
        self.write(&mut json);
        json
    }
}
