//! JSON as serde_json reads it, to compare our scanners with.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The value without the white space around it, if the text is JSON.
pub fn valid(text: &str) -> Option<&str> {
    serde_json::from_str::<&RawValue>(text).ok().map(RawValue::get)
}

/// The items of an array, or the keys and values of an object in turn, as they are spelled.
pub fn children(json: &str) -> Option<Vec<&str>> {
    let children =
        serde_json::from_str(json).or_else(|_| serde_json::Deserializer::from_str(json).deserialize_map(Members));
    Some(children.ok()?.into_iter().map(RawValue::get).collect())
}

/// The fast paths begin at lengths that mutation seldom reaches, so one byte stands for a stretch of plain text.
pub fn stretched(text: &str) -> String {
    text.replace('~', &"x".repeat(61))
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut children = Vec::new();
        while let Some((key, value)) = members.next_entry()? {
            children.extend::<[&RawValue; 2]>([key, value]);
        }
        Ok(children)
    }
}
