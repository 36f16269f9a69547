//! `$(NAME)` in a command line, and `{name}` in a URL.

use std::collections::BTreeMap;

use super::{Remote, Stdio};

/// As in a pod: `$(NAME)` is replaced if it is declared and otherwise stays, and `$$` is one dollar sign.
pub fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        let (replacement, remainder) = match reference {
            Some((name, remainder)) => {
                (variables.get(name).cloned().unwrap_or_else(|| format!("$({name})")), remainder)
            }
            None => ("$".to_owned(), after.strip_prefix('$').unwrap_or(after)),
        };
        expanded.extend([before, &replacement]);
        rest = remainder;
    }
    expanded + rest
}

impl Stdio {
    /// The words with every variable filled in whose value is written in the spec. Secret ones stay as they are.
    pub fn spell_out(&self, words: &[String]) -> Vec<String> {
        let mut plain = BTreeMap::new();
        for setting in &self.env {
            match &setting.value {
                Some(value) => plain.insert(setting.name.clone(), expand(value, &plain)),
                None => plain.remove(&setting.name),
            };
        }
        words.iter().map(|word| expand(word, &plain)).collect()
    }
}

impl Remote {
    /// The URL with every variable filled in whose value is written in the spec. Secret ones stay as they are.
    pub fn spelled_out(&self) -> String {
        let fill = |name: &str| self.variables.iter().find(|variable| variable.name == name)?.value.as_deref();
        self.variables.iter().fold(self.url.clone(), |url, variable| match fill(&variable.name) {
            Some(value) => url.replace(&format!("{{{}}}", variable.name), &escape(value)),
            None => url,
        })
    }
}

/// Keeps a value from reading as another variable, or as another part of the URL.
fn escape(value: &str) -> String {
    ['%', '{', '/', '?', '&', '#']
        .iter()
        .fold(value.trim().into(), |text, mark| text.replace(*mark, &format!("%{:02X}", *mark as u8)))
}
