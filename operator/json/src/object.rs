use std::borrow::Cow;
use std::ops::Range;

use super::{scan, text};

/// One level of a JSON object. Its values stay JSON text.
#[derive(Clone, Debug, Default)]
pub struct Object<'a> {
    /// Keys are spelled as in the source, without their quotes.
    members: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

/// The text of an object, which is scanned once however often it is looked at.
pub struct Scanned {
    json: String,
    places: Vec<Range<usize>>,
}

impl Scanned {
    pub fn new(json: String) -> Option<Self> {
        json.starts_with('{').then(|| Self { places: scan::places(&json).collect(), json })
    }

    pub fn object(&self) -> Object<'_> {
        Object::from_children(self.places.iter().map(|place| &self.json[place.clone()])).unwrap_or_default()
    }
}

fn is_key(spelled: &str, key: &str) -> bool {
    let may_be_escaped = || spelled.starts_with('\\') || spelled.as_bytes().first() == key.as_bytes().first();
    spelled == key || (spelled.len() > key.len() && may_be_escaped() && scan::unescape(spelled) == key)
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

    /// Of a repeated key, the last value.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.members.iter().rfind(|(spelled, _)| is_key(spelled, key)).map(|(_, value)| value.as_ref())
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
        self.get(key).and_then(super::items).into_iter().flatten()
    }

    pub fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
        self.members.iter().map(|(spelled, value)| (scan::unescape(spelled), value.as_ref()))
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// `json` must be JSON: text needs [`quote`](super::quote) first.
    pub fn set(&mut self, key: &'static str, json: impl Into<Cow<'a, str>>) {
        let Some(first) = self.members.iter().position(|(spelled, _)| is_key(spelled, key)) else {
            return self.members.push((key.into(), json.into()));
        };
        let (spelled, _) = self.members.remove(first);
        self.take(key);
        self.members.insert(first, (spelled, json.into()));
    }

    /// Of a repeated key we read the last member, and a client may read the first.
    pub fn keep_last(&mut self, key: &str) {
        if let Some(last) = self.members.iter().rposition(|(spelled, _)| is_key(spelled, key)) {
            self.members.extract_if(..last, |(spelled, _)| is_key(spelled, key)).for_each(drop);
        }
    }

    /// Adds a member whose key comes from outside and is not yet there.
    pub fn push(&mut self, key: &str, json: impl Into<Cow<'a, str>>) {
        self.members.push((super::escape(key).into(), json.into()));
    }

    pub fn take(&mut self, key: &str) -> Option<Cow<'a, str>> {
        self.members.extract_if(.., |(spelled, _)| is_key(spelled, key)).last().map(|(_, value)| value)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.members.retain(|(spelled, value)| keep(&scan::unescape(spelled), value));
    }

    /// Changes the object under a key. It is created if need be, and left out if it ends up empty.
    pub fn edit(&mut self, key: &'static str, change: impl FnOnce(&mut Object<'_>)) {
        let mut inner = self.object(key);
        change(&mut inner);
        match inner.is_empty() {
            true => drop(self.take(key)),
            false => self.set(key, inner.to_json()),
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
