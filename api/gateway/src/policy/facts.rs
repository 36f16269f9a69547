//! What a rule can read of a call.

use std::collections::HashMap;

use cel::common::types::{CelBool, CelList, CelMap, CelMapKey, CelNull, CelString};
use cel::common::value::Val;
use mcplane_crds::condition::number;
use mcplane_mcp::json;
use mcplane_mcp::json::Object;
use mcplane_upstream::catalog::Tool;

/// Bounds the time that a rule's loops can take.
pub const MAX_VALUES: usize = 10_000;

/// As the interpreter holds it. Its more convenient `Value` would have to be copied into this.
type Value = Box<dyn Val>;

/// What is absent is not known, as in a replay.
#[derive(Default)]
pub struct Facts<'a> {
    pub caller: &'a str,
    pub groups: Option<&'a [String]>,
    pub server: &'a str,
    pub method: &'a str,
    /// The server's own name for it. Empty unless a tool is called.
    pub tool: &'a str,
    /// Holds nothing where there is no such thing.
    pub definition: Option<Option<&'a Tool>>,
    /// JSON text.
    pub arguments: Option<&'a str>,
}

/// Turns JSON into values, and notes every key on the way.
#[derive(Default)]
pub struct Reader {
    /// Each with the index of the key that it is under.
    keys: Vec<(String, Option<usize>)>,
    inside: Option<usize>,
    values: usize,
}

fn text(text: impl Into<String>) -> Value {
    Box::new(CelString::from(text.into()))
}

fn list(items: Vec<Value>) -> Value {
    Box::new(CelList::from(items))
}

fn flag(flag: bool) -> Value {
    Box::new(CelBool::from(flag))
}

impl Facts<'_> {
    pub(super) fn value(&self, variable: &str, arguments: &mut Reader) -> Option<Value> {
        match variable {
            "caller" => Some(text(self.caller)),
            "groups" => Some(list(self.groups?.iter().map(text).collect())),
            "server" => Some(text(self.server)),
            "method" => Some(text(self.method)),
            "tool" => Some(text(self.tool)),
            "readOnly" => Some(flag(self.definition?.map_or(self.tool.is_empty(), |tool| tool.read_only))),
            "annotations" => {
                let fields = self.definition?.map(|tool| tool.shown.fields()).unwrap_or_default();
                Reader::default().read(fields.get("annotations").unwrap_or("{}"))
            }
            "arguments" => arguments.read(self.arguments?),
            _ => None,
        }
    }
}

impl Reader {
    /// The keys that can be reached by way of keys that `opens` accepts.
    pub fn keys_within(&self, opens: impl Fn(&String) -> bool + Clone) -> impl Iterator<Item = &String> + Clone {
        let path = |under: Option<usize>| std::iter::successors(under, |index| self.keys[*index].1);
        self.keys
            .iter()
            .filter(move |(_, under)| path(*under).all(|index| opens(&self.keys[index].0)))
            .map(|(key, _)| key)
    }

    fn read(&mut self, json: &str) -> Option<Value> {
        self.values += 1;
        Some(match json.as_bytes().first().filter(|_| self.values <= MAX_VALUES)? {
            b'{' => {
                let mut members = HashMap::new();
                for (key, member) in Object::parse(json)?.members() {
                    let outer = self.inside.replace(self.keys.len());
                    self.keys.push((key.to_string(), outer));
                    members.insert(CelMapKey::from(key.into_owned()), self.read(member)?);
                    self.inside = outer;
                }
                Box::new(CelMap::from(members))
            }
            b'[' => list(json::items(json)?.map(|item| self.read(item)).collect::<Option<_>>()?),
            b'"' => text(json::text(json)?),
            b'n' => Box::new(CelNull),
            first @ (b't' | b'f') => flag(*first == b't'),
            _ => number(json).try_into().ok()?,
        })
    }
}
