//! Finds the line and column of a field. The text is parsed a second time for this, only if it has faults.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Options, Spanned};

pub struct Outline(Vec<Spanned<Node>>);

/// A node's children, each under the piece of a field path that selects it: `.key` or `[index]`.
#[derive(Default)]
struct Node(Vec<(String, (u64, u64), Node)>);

fn place<T>(spanned: &Spanned<T>) -> (u64, u64) {
    (spanned.referenced.line(), spanned.referenced.column())
}

impl Outline {
    pub fn of(text: &str, options: Options) -> Self {
        Self(serde_saphyr::from_multiple_with_options(text, options).unwrap_or_default())
    }

    /// The place of the field or, where it is missing, of the nearest enclosing field.
    pub fn find(&self, document: usize, field: &str) -> Option<(u64, u64)> {
        let root = self.0.get(document)?;
        let path = format!(".{field}");
        let mut rest = path.as_str();
        let mut node = &root.value;
        let mut found = place(root);
        let selects = |rest: &str, step: &str| {
            rest.strip_prefix(step).is_some_and(|after| after.is_empty() || after.starts_with(['.', '[']))
        };
        while let Some((step, place, child)) = node.0.iter().find(|(step, ..)| selects(rest, step)) {
            rest = &rest[step.len()..];
            node = child;
            found = *place;
        }
        Some(found)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Node::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<Node, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Node {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any YAML")
    }

    leaves!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Node, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Node>>()? {
            self.0.push((format!("[{}]", self.0.len()), place(&item), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Node, A::Error> {
        while let Some((key, child)) = members.next_entry::<Spanned<String>, Node>()? {
            self.0.push((format!(".{}", key.value), place(&key), child));
        }
        Ok(self)
    }
}
