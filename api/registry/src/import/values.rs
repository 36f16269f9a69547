//! Fills a file's placeholders, and takes its credentials out.

use std::collections::BTreeMap;

use mcplane_crds::McpServer;
use serde_json::Value;

use super::Surroundings;
use crate::credentials::{bearer_token, holds_credential, is_secret_name};
use crate::fields::{items, scalar};
use crate::names::{self, is_name_character};
use crate::recipe::{Answer, Answers, Input, Part, Recipe, Target, Text};

/// Stands on both sides of the key of a value that is kept in the Secret. No value can have it.
pub const MARK: char = '\0';

/// What Linux passes to a program in one argument or variable. Each variable could double the one before.
const MAX_VALUE_BYTES: usize = 128 << 10;
/// They can be nested, so this bounds the recursion.
const MAX_PLACEHOLDERS: usize = 100;

type Values = BTreeMap<String, Vec<u8>>;

/// One server, while it is being read.
pub struct Draft<'a> {
    pub recipe: Recipe,
    pub surroundings: &'a dyn Surroundings,
    pub project: Option<String>,
    /// The entry's own variables, filled and concealed. A placeholder that names one takes its value.
    pub variables: BTreeMap<String, String>,
    /// VS Code's `inputs`.
    inputs: &'a Value,
    answers: Answers,
    values: Values,
    /// The marked key of each placeholder that is kept in the Secret.
    kept: BTreeMap<String, String>,
}

impl<'a> Draft<'a> {
    pub fn new(surroundings: &'a dyn Surroundings, inputs: &'a Value, project: Option<String>) -> Self {
        let (variables, answers, values, kept) = Default::default();
        let recipe = Recipe::new(Target::Url(Text::new()));
        Self { recipe, surroundings, project, variables, inputs, answers, values, kept }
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
    pub fn keep(&mut self, name: &str, value: Option<&str>) -> String {
        // `<YOUR_TOKEN>` is a note to the reader.
        let blank = value.and_then(|value| value.trim().strip_prefix('<')?.strip_suffix('>'));
        let value = match blank.filter(|blank| blank.chars().all(|it| is_name_character(it) || it == ' ')) {
            Some(blank) => {
                let blank = names::key(blank);
                let given = self.surroundings.given(&blank).filter(|given| !given.is_empty());
                if given.is_none() {
                    self.note_missing(&blank);
                }
                given
            }
            None => value.map(String::from),
        };
        self.recipe.ask(Input { key: name.into(), ..Input::default() });
        let key = self.recipe.inputs[self.recipe.inputs.len() - 1].key.clone();
        self.values.extend(value.map(|value| (key.clone(), value.into())));
        self.answers.insert(key.clone(), Answer::Stored);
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
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, (inner, after))) =
            rest.split_once("${").and_then(|(a, b)| Some((a, split_at_closing_brace(b)?)))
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
        if let Some(marked) = own.or(self.kept.get(reference)) {
            return Ok(marked.clone());
        }
        let declared = items(self.inputs).find(|input| scope == "input" && input["id"] == name).unwrap_or_default();
        let known = match (scope, name) {
            _ if let Some(given) = self.surroundings.given(name) => Some(given),
            ("input", _) => scalar(&declared["default"]),
            ("env", "workspaceFolder" | "workspaceRoot" | "CLAUDE_PLUGIN_ROOT" | "CLAUDE_PROJECT_DIR") => {
                Some(self.project.clone().or_else(|| self.surroundings.folder()).ok_or_else(|| unfilled(name))?)
            }
            ("env", "userHome") => self.surroundings.environment("HOME"),
            ("env", "pathSeparator" | "/") => Some("/".into()),
            ("env", _) => self.surroundings.environment(name).inspect(|_| {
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
        let marked = self.keep(name, value.as_deref());
        self.kept.insert(reference.into(), marked.clone());
        Ok(marked)
    }

    /// For a place that cannot refer to a Secret.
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
    pub fn conceal(&mut self, name: &str, filled: &str) -> String {
        if let Some(token) = bearer_token(filled).filter(|token| !token.is_empty()) {
            let token = if token.contains(MARK) { token.into() } else { self.keep(name, Some(token)) };
            return format!("Bearer {token}");
        }
        if is_secret_name(name) && !filled.contains(MARK) && !matches!(filled.trim(), "" | "true" | "false") {
            return self.keep(name, Some(filled));
        }
        let piece = |(index, piece): (usize, &str)| match index % 2 {
            1 => format!("{MARK}{piece}{MARK}"),
            _ if holds_credential(piece) && !piece.ends_with("Bearer ") => self.keep(name, Some(piece)),
            _ => piece.into(),
        };
        filled.split(MARK).enumerate().map(piece).collect()
    }

    /// Fills and conceals the value of a variable or a header.
    pub fn setting(&mut self, name: &str, value: &str) -> Result<String, String> {
        let filled = self.fill(value)?;
        Ok(self.conceal(name, &filled))
    }

    pub fn finish(self, name: &str) -> Result<(McpServer, Values, Vec<String>), String> {
        Ok((self.recipe.build(name, &self.answers)?, self.values, self.recipe.notes))
    }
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

pub fn text(marked: &str) -> Text {
    let part = |(index, piece): (usize, &str)| {
        if index % 2 == 1 { Part::Blank(piece.into()) } else { Part::Fixed(piece.into()) }
    };
    marked.split(MARK).enumerate().map(part).collect()
}
