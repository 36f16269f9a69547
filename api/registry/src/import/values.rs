//! Fills a file's placeholders, and takes its credentials out.

use std::collections::BTreeMap;

use mcplane_crds::McpServer;
use serde_json::Value;

use super::ImportContext;
use crate::credentials::{bearer_token, holds_credential, is_secret_name};
use crate::fields::{items, scalar};
use crate::names::{self, is_name_character};
use crate::recipe::{Answer, Input, Part, Recipe, Template};

/// Surrounds the key of a value that was moved into the Secret. No value may contain it.
pub const MARK: char = '\0';

/// Linux's limit for one argument or variable. Without a limit, each variable could double the one before.
const MAX_VALUE_BYTES: usize = 128 << 10;
/// Placeholders can be nested, so this bounds the recursion.
const MAX_PLACEHOLDERS: usize = 100;

type Values = BTreeMap<String, Vec<u8>>;

/// One server, while it is being read.
pub struct Draft<'a> {
    pub recipe: Recipe,
    pub context: &'a dyn ImportContext,
    pub project: Option<String>,
    /// The entry's own variables, filled in and without their secrets. A placeholder that names one takes its value.
    pub variables: BTreeMap<String, String>,
    /// VS Code's `inputs`.
    inputs: &'a Value,
    values: Values,
    /// The marked key of each placeholder that is kept in the Secret.
    secret_placeholders: BTreeMap<String, String>,
}

impl<'a> Draft<'a> {
    pub fn new(context: &'a dyn ImportContext, inputs: &'a Value, project: Option<String>) -> Self {
        Self {
            recipe: Recipe::default(),
            context,
            project,
            variables: BTreeMap::new(),
            inputs,
            values: Values::new(),
            secret_placeholders: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, note: String) {
        if !self.recipe.notes.contains(&note) {
            self.recipe.notes.push(note);
        }
    }

    fn note_missing(&mut self, name: &str) {
        self.note(format!("{name} has no value, so the server cannot start. Import it again with --set {name}=VALUE."));
    }

    /// Gives the value a key in the Secret, and returns that key between marks.
    pub fn add_secret(&mut self, name: &str, value: Option<&str>) -> String {
        // `<YOUR_TOKEN>` is a placeholder for the user to replace.
        let hint = value.and_then(|value| value.trim().strip_prefix('<')?.strip_suffix('>'));
        let value = match hint.filter(|hint| hint.chars().all(|it| is_name_character(it) || it == ' ')) {
            Some(hint) => {
                let key = names::key(hint);
                let given = self.context.given(&key).filter(|given| !given.is_empty());
                if given.is_none() {
                    self.note_missing(&key);
                }
                given
            }
            None => value.map(String::from),
        };
        self.recipe.add_input(Input { key: name.into(), ..Input::default() });
        let key = self.recipe.inputs[self.recipe.inputs.len() - 1].key.clone();
        if let Some(value) = value {
            self.values.insert(key.clone(), value.into());
        }
        format!("{MARK}{key}{MARK}")
    }

    /// Replaces each `${...}` with its value. One that is secret, or has no value, becomes a marked key.
    pub fn fill(&mut self, text: &str) -> Result<String, String> {
        if text.contains(MARK) {
            return Err("a value has a NUL character".into());
        }
        if text.matches("${").count() > MAX_PLACEHOLDERS {
            return Err(format!("a value has more than the limit of {MAX_PLACEHOLDERS} placeholders"));
        }
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, open)) = rest.split_once("${")
            && let Some((inner, after)) = split_at_closing_brace(open)
        {
            filled += before;
            filled += &self.placeholder(inner)?;
            if filled.len() > MAX_VALUE_BYTES {
                return Err(format!("a value grows past the limit of {} KiB", MAX_VALUE_BYTES >> 10));
            }
            rest = after;
        }
        Ok(filled + rest)
    }

    fn placeholder(&mut self, inner: &str) -> Result<String, String> {
        let (reference, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let (scope, name) = reference.split_once(':').unwrap_or(("env", reference));
        let own = self.variables.get(name).filter(|own| scope == "env" && !own.is_empty());
        if let Some(marked) = own.or(self.secret_placeholders.get(reference)) {
            return Ok(marked.clone());
        }
        let declared = items(self.inputs).find(|input| scope == "input" && input["id"] == name).unwrap_or_default();
        let known = match (scope, name) {
            _ if let Some(given) = self.context.given(name) => Some(given),
            ("input", _) => scalar(&declared["default"]),
            ("env", "workspaceFolder" | "workspaceRoot" | "CLAUDE_PLUGIN_ROOT" | "CLAUDE_PROJECT_DIR") => {
                Some(self.project.clone().or_else(|| self.context.folder()).ok_or_else(|| unfilled(name))?)
            }
            ("env", "userHome") => self.context.environment("HOME"),
            ("env", "pathSeparator" | "/") => Some("/".into()),
            ("env", "$") => Some("$".into()),
            ("env", _) => self.context.environment(name).inspect(|_| {
                self.note(format!("{name} was taken from the environment."));
            }),
            _ => return Err(format!("only its editor can fill a ${{{scope}:...}} placeholder")),
        };
        let value = match (known.filter(|value| !value.is_empty()), default) {
            (None, Some(default)) => match self.fill(default)? {
                marked if marked.contains(MARK) => return Ok(marked),
                plain => Some(plain),
            },
            (known, _) => known,
        };
        let is_directory = scope == "env" && matches!(name, "PWD" | "OLDPWD");
        let is_secret = declared["password"] == true || (is_secret_name(name) && !is_directory);
        match &value {
            Some(value) if value.contains(MARK) => return Err(format!("{name} has a NUL character")),
            Some(value) if !is_secret || value.is_empty() => return Ok(value.clone()),
            Some(_) => {}
            None => self.note_missing(name),
        }
        let marked = self.add_secret(name, value.as_deref());
        self.secret_placeholders.insert(reference.into(), marked.clone());
        Ok(marked)
    }

    /// Fails if the value refers to the Secret, for a field that cannot.
    pub fn require_plain(&self, filled: &str) -> Result<(), String> {
        match filled.split(MARK).nth(1) {
            Some(key) if self.values.contains_key(key) => {
                Err(format!("{key} is secret, and used where no secret can be"))
            }
            Some(key) => Err(unfilled(key)),
            None => Ok(()),
        }
    }

    /// Takes the credentials out of a filled value that goes by this name.
    pub fn extract_secrets(&mut self, name: &str, filled: &str) -> String {
        if let Some(token) = bearer_token(filled).filter(|token| !token.is_empty()) {
            let token = if token.contains(MARK) { token.into() } else { self.add_secret(name, Some(token)) };
            return format!("Bearer {token}");
        }
        if is_secret_name(name) && !filled.contains(MARK) && !matches!(filled.trim(), "" | "true" | "false") {
            return self.add_secret(name, Some(filled));
        }
        let piece = |(index, piece): (usize, &str)| match index % 2 {
            1 => format!("{MARK}{piece}{MARK}"),
            _ if holds_credential(piece) && !piece.ends_with("Bearer ") => self.add_secret(name, Some(piece)),
            _ => piece.into(),
        };
        filled.split(MARK).enumerate().map(piece).collect()
    }

    /// Fills in the value of a variable or a header, and takes its credentials out.
    pub fn setting(&mut self, name: &str, value: &str) -> Result<String, String> {
        let filled = self.fill(value)?;
        Ok(self.extract_secrets(name, &filled))
    }

    pub fn finish(self, name: &str) -> Result<(McpServer, Values, Vec<String>), String> {
        let answers = self.recipe.inputs.iter().map(|input| (input.key.clone(), Answer::Stored)).collect();
        Ok((self.recipe.build(name, &answers)?, self.values, self.recipe.notes))
    }
}

/// Keeps `Draft::fill` from changing the text, for a client that has no placeholders of that form.
pub fn as_literal(text: &str) -> String {
    text.replace("${", "${$}{")
}

/// A default can have placeholders of its own.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut braces = text.match_indices('}').enumerate();
    let (_, (at, _)) = braces.find(|(closed, (at, _))| text[..*at].matches("${").count() == *closed)?;
    Some((&text[..at], &text[at + 1..]))
}

fn unfilled(name: &str) -> String {
    format!("the placeholder {name} has no value: give one with --set {name}=VALUE")
}

pub fn to_template(marked: &str) -> Template {
    let part = |(index, piece): (usize, &str)| {
        if index % 2 == 1 { Part::Input(piece.into()) } else { Part::Fixed(piece.into()) }
    };
    marked.split(MARK).enumerate().map(part).collect()
}
