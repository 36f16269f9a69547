//! The fields for a tool's input schema, and the arguments that their values make.
//!
//! A field's name says how its value is read and where it goes, as in `text:/filter/owner`. No number is parsed, so none
//! is rounded.

use mcplane_gateway::calls::check_json;
use mcplane_gateway::schema::{Property, properties, resolve, takes, takes_text};
use mcplane_gateway::{Code, Result, excerpt};
use mcplane_mcp::json::{self, Object};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Fields;
use super::field::{Control, Field};

/// An object that is deeper, or that comes after this many fields, gets one field for its JSON.
const MAX_DEPTH: usize = 3;
const MAX_FIELDS_UNFOLDED: usize = 100;
const MAX_FIELDS_SENT: usize = 2000;
const MAX_KEYS_NAMED: usize = 20;
/// Follows the notation in the name of a field that is sent even when it is empty.
const REQUIRED: &str = "!";

#[derive(Clone, Copy, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Notation {
    Text,
    Json,
    /// For a schema that takes a string as well as a list or an object.
    TextOrJson,
    /// A list of strings, one on each line.
    TextLines,
    /// A list of other values, one on each line.
    JsonLines,
    /// An object whose members have their own fields.
    Members,
}

#[derive(Default)]
pub struct ArgumentFields {
    /// The required ones of each object come first.
    pub shown: Vec<Field>,
    /// The names of hidden fields, which make each required object exist.
    pub hidden: Vec<String>,
}

impl ArgumentFields {
    /// `schema` is JSON text.
    pub fn of(schema: &str) -> Self {
        let root: Value = serde_json::from_str(schema).unwrap_or_default();
        // A parsed object has lost the order of its keys.
        let raw = Object::of(Some(schema));
        let declared = raw.object("properties");
        let order = Vec::from_iter(declared.members().map(|(name, _)| name).take(MAX_FIELDS_UNFOLDED));
        let mut members = properties(&root, &root);
        members.sort_by_cached_key(|member| order.iter().position(|name| name == member.name).unwrap_or(usize::MAX));
        let mut fields = Self::default();
        fields.add(&root, &[], members);
        fields
    }

    fn add<'a>(&mut self, root: &'a Value, parent: &[&'a str], mut members: Vec<Property<'a>>) {
        members.sort_by_key(|member| !member.is_required);
        for member in members {
            let path = [parent, &[member.name]].concat();
            let mut inner = properties(member.schema, root);
            let has_room = path.len() < MAX_DEPTH && self.shown.len() + inner.len() <= MAX_FIELDS_UNFOLDED;
            if inner.is_empty() || !has_room || takes_text(member.schema, root) {
                self.shown.push(field(root, &path, &member));
                continue;
            }
            // The members of an object that may be left out are all optional, since it is left out when they are empty.
            inner.iter_mut().for_each(|inner| inner.is_required &= member.is_required);
            self.add(root, &path, inner);
            if member.is_required {
                self.hidden.push(field_name(Notation::Members, true, &path));
            }
        }
    }
}

fn field_name(notation: Notation, is_required: bool, path: &[&str]) -> String {
    let pointer: String = path.iter().map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))).collect();
    format!("{}{}:{pointer}", <&str>::from(notation), if is_required { REQUIRED } else { "" })
}

fn field(root: &Value, path: &[&str], member: &Property) -> Field {
    let schema = member.schema;
    let (resolved, kind) = resolve(schema, root);
    let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let choice =
        |values: &[Value]| Control::Choice(values.iter().map(|value| (value.to_string(), words(value))).collect());
    let takes_structure = |schema| takes(schema, root, "array") || takes(schema, root, "object");
    let items = &resolved["items"];
    let has_plain_items = kind == Some("array") && !takes_structure(items);
    let (notation, control, shape) = match (resolved["enum"].as_array(), kind) {
        (Some(values), _) => (Notation::Json, choice(values), ""),
        (_, Some("boolean")) => (Notation::Json, choice(&[true.into(), false.into()]), ""),
        (_, Some("number" | "integer")) => (Notation::Json, Control::Number, ""),
        _ if takes_text(schema, root) && takes_structure(schema) => {
            (Notation::TextOrJson, Control::TextOrEmpty, "Text, or a JSON array or object")
        }
        _ if takes_text(schema, root) => (Notation::Text, Control::TextOrEmpty, ""),
        _ if has_plain_items && takes_text(items, root) => {
            (Notation::TextLines, Control::TextOrEmpty, "One on each line, or a JSON array")
        }
        _ if has_plain_items => (Notation::JsonLines, Control::TextOrEmpty, "One JSON value on each line, or an array"),
        (_, Some("array")) => (Notation::Json, Control::Text, "A JSON array"),
        (_, Some("object")) => (Notation::Json, Control::Text, "A JSON object"),
        _ => (Notation::Json, Control::Text, "JSON"),
    };
    let description = schema["description"].as_str().or(resolved["description"].as_str()).unwrap_or_default();
    let keys = keys(if kind == Some("array") { items } else { schema }, root);
    let default = schema.get("default").filter(|default| !default.is_null() && !member.is_required);
    Field {
        name: field_name(notation, member.is_required, path),
        label: path.join("."),
        hint: format!("{description}\n{keys}").trim().into(),
        required: member.is_required,
        placeholder: default.map_or(shape.into(), words),
        control,
        value: String::new(),
    }
}

/// Names the keys of an object that has to be typed as JSON.
fn keys(schema: &Value, root: &Value) -> String {
    let members = properties(schema, root);
    let name = |member: &Property| [member.name, if member.is_required { "" } else { " (optional)" }].concat();
    let names = Vec::from_iter(members.iter().take(MAX_KEYS_NAMED).map(name)).join(", ");
    match members.len() {
        0 => String::new(),
        1..=MAX_KEYS_NAMED => format!("Keys: {names}"),
        _ => format!("Keys: {names} and more"),
    }
}

fn as_json(text: &str) -> Option<String> {
    serde_json::from_str::<&RawValue>(text).ok().map(|json| json.get().into())
}

impl Notation {
    /// Gives nothing if what was typed is not in this notation.
    fn read(self, typed: &str) -> Option<String> {
        let lines = || typed.lines().filter(|line| !line.trim().is_empty());
        let is_array = typed.trim_start().starts_with('[');
        match self {
            Self::Text => Some(json::quote(typed)),
            Self::Json => as_json(typed),
            Self::TextOrJson => {
                as_json(typed).filter(|json| json.starts_with(['[', '{'])).or_else(|| Some(json::quote(typed)))
            }
            Self::TextLines | Self::JsonLines if is_array => as_json(typed),
            Self::TextLines => Some(json::array(lines().map(json::quote))),
            Self::JsonLines => lines().map(as_json).collect::<Option<Vec<_>>>().map(json::array),
            Self::Members => Some("{}".into()),
        }
    }
}

struct Argument {
    path: Vec<String>,
    json: String,
    /// Whether its field was empty. It then gives way to any other value.
    is_blank: bool,
}

/// Gives nothing for a field that is not an argument's, or that is optional and empty.
fn argument(name: &str, typed: &str) -> Result<Option<Argument>> {
    let Some((notation, pointer)) = name.split_once(":/") else { return Ok(None) };
    let is_required = notation.ends_with(REQUIRED);
    let Ok(notation) = notation.trim_end_matches(REQUIRED).parse::<Notation>() else { return Ok(None) };
    if typed.is_empty() && !is_required {
        return Ok(None);
    }
    let path = Vec::from_iter(pointer.splitn(MAX_DEPTH, '/').map(|name| name.replace("~1", "/").replace("~0", "~")));
    let invalid = || Code::InvalidRequest.because(format!("{} is not valid JSON.", excerpt(&path.join("."))));
    let json = notation.read(typed).ok_or_else(invalid)?;
    Ok(Some(Argument { path, json, is_blank: typed.is_empty() }))
}

/// Adds the arguments to an object that is `depth` levels down. A key that is given twice stays so, and is refused later.
fn fill(object: &str, arguments: &[Argument], depth: usize) -> String {
    let mut object = Object::of(Some(object));
    let is_member = |argument: &Argument| argument.path.len() > depth + 1;
    let share_object =
        |one: &Argument, next: &Argument| is_member(one) && is_member(next) && one.path[depth] == next.path[depth];
    for group in arguments.chunk_by(share_object) {
        let first = &group[0];
        let name = &first.path[depth];
        if is_member(first) && object.get(name).is_none_or(|given| given.starts_with('{')) {
            let given = object.take(name).unwrap_or("{}".into());
            object.push(name, fill(&given, group, depth + 1));
        } else if object.get(name).is_none() || group.iter().any(|argument| !argument.is_blank) {
            object.push(name, first.json.clone());
        }
    }
    object.to_json()
}

/// The arguments of a call, as a JSON object.
pub fn arguments(fields: &Fields) -> Result<String> {
    if fields.0.len() > MAX_FIELDS_SENT {
        return Err(Code::InvalidRequest.because(format!("A form has at most {MAX_FIELDS_SENT} fields.")));
    }
    let more = as_json(fields.filled("more").unwrap_or("{}")).filter(|json| json.starts_with('{'));
    let more = more.ok_or_else(|| Code::InvalidRequest.because("The other arguments must be one JSON object."))?;
    check_json(&more)?;
    let typed = fields.0.iter().filter_map(|(name, typed)| argument(name, typed).transpose());
    let json = fill(&more, &typed.collect::<Result<Vec<_>>>()?, 0);
    check_json(&json).map(|()| json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What is sent when these labels' fields are filled in, and the others left empty.
    fn sent(schema: &Value, typed: &[(&str, &str)]) -> Result<Value> {
        let value = |label: &str| typed.iter().find(|(known, _)| *known == label).map_or("", |(_, value)| value);
        let ArgumentFields { shown, hidden } = ArgumentFields::of(&schema.to_string());
        let mut fields = Vec::from_iter(shown.into_iter().map(|field| (field.name, value(&field.label).to_owned())));
        fields.extend(hidden.into_iter().map(|name| (name, String::new())));
        fields.push(("more".into(), value("more").into()));
        Ok(serde_json::from_str(&arguments(&Fields(fields))?).unwrap())
    }

    #[test]
    fn fields_follow_references_and_make_the_arguments_that_the_schema_describes() {
        let text = json!({"type": "string"});
        let list = json!({"type": "array", "items": text});
        let owner = json!({"type": "object", "properties": {"a/b": text}, "required": ["a/b"]});
        let schema = json!({"$defs": {"Owner": owner}, "allOf": [
            {"properties": {"prefix": text, "to": {"anyOf": [text, list]}, "tags": list}},
            {"required": ["prefix", "options"], "properties": {
                "ids": {"type": "array", "items": {"type": "integer"}},
                "options": {"type": "object", "properties": {"owner": {"$ref": "#/$defs/Owner"}}},
            }},
        ]});
        assert_eq!(sent(&schema, &[]).unwrap(), json!({"prefix": "", "options": {}}));
        let typed = [("to", r#"["a", "b"]"#), ("tags", "x y\nz"), ("ids", "1\n2"), ("options.owner.a/b", "ann")];
        assert_eq!(
            sent(&schema, &[&typed[..], &[("more", r#"{"prefix": "p", "options": {"n": 1}}"#)]].concat()).unwrap(),
            json!({"prefix": "p", "to": ["a", "b"], "tags": ["x y", "z"], "ids": [1, 2],
                "options": {"n": 1, "owner": {"a/b": "ann"}}})
        );
        assert_eq!(sent(&schema, &[("to", "[draft] 1")]).unwrap()["to"], "[draft] 1");
        assert!(sent(&schema, &[("ids", "one")]).is_err());
        assert!(sent(&schema, &[("prefix", "a"), ("more", r#"{"prefix": "b"}"#)]).is_err());
    }

    #[test]
    fn a_schema_that_contains_itself_ends_in_a_field_that_names_its_keys() {
        let schema = json!({"type": "object", "properties": {"not": {"$ref": "#"}}});
        let fields = ArgumentFields::of(&schema.to_string()).shown;
        let shown = Vec::from_iter(fields.iter().map(|field| (&*field.label, &*field.hint)));
        assert_eq!(shown, [("not.not.not", "Keys: not (optional)")]);
    }
}
