//! `$(NAME)` in a command line, and `{name}` in a URL.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Remote, Setting, Stdio};

/// More than an operating system passes to a program. Each variable can double the one before, so there has to be a limit.
const MAX_INSERTED_BYTES: usize = 8 << 20;
/// No server takes a longer URL or header.
pub const MAX_FILLED_BYTES: usize = 64 << 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its $(NAME) references expand to more than the limit of {} MiB", MAX_INSERTED_BYTES >> 20)]
pub struct TooLong;

/// The variables of one process.
#[derive(Default)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    inserted_bytes: usize,
}

impl Variables {
    /// As in a pod: `$(NAME)` is replaced if it is declared and otherwise stays, and `$$` is one dollar sign.
    pub fn expand(&mut self, text: &str) -> Result<String, TooLong> {
        let mut expanded = String::new();
        let mut rest = text;
        // Searching for a `)` past the last one would take quadratic time.
        let after_last_close = text.rsplit(')').next().map_or(0, str::len);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            if after.len() > after_last_close
                && let Some((name, remainder)) = after.strip_prefix('(').and_then(|inner| inner.split_once(')'))
            {
                match self.values.get(name) {
                    Some(value) => {
                        self.inserted_bytes += value.len();
                        if self.inserted_bytes > MAX_INSERTED_BYTES {
                            return Err(TooLong);
                        }
                        expanded += value;
                    }
                    None => expanded.extend(["$(", name, ")"]),
                }
                rest = remainder;
            } else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        Ok(expanded + rest)
    }
}

impl Stdio {
    /// The words with every variable filled in whose value is written in the spec. Secret ones stay as they are.
    /// If the result is too long, returns the settings and the unexpanded words.
    pub fn spell_out(&self, words: &[String]) -> Vec<String> {
        let settings = self.env.iter().filter_map(|it| Some(format!("{}={}", it.name, it.value.as_ref()?)));
        self.try_expand(words).unwrap_or_else(|TooLong| settings.chain(words.iter().cloned()).collect())
    }

    pub(crate) fn try_expand<'a>(&self, words: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>, TooLong> {
        let mut plain = Variables::default();
        for setting in &self.env {
            match setting.value.as_ref().map(|value| plain.expand(value)).transpose()? {
                Some(value) => plain.values.insert(setting.name.clone(), value),
                None => plain.values.remove(&setting.name),
            };
        }
        words.into_iter().map(|word| plain.expand(word)).collect()
    }
}

/// Keeps a value from reading as another variable, or as another part of a URL.
pub fn escape_for_url(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

/// A URL or a header with `value` in place of each `placeholder`, unless that takes it past [`MAX_FILLED_BYTES`].
pub fn fill(text: &str, placeholder: &str, value: &str) -> Option<String> {
    let added = text.matches(placeholder).count() * value.len();
    (added == 0 || text.len() + added <= MAX_FILLED_BYTES).then(|| text.replace(placeholder, value))
}

impl Remote {
    /// The URL with every variable filled in whose value is written in the spec. Secret ones stay as they are,
    /// and so do those that make it too long to be dialled.
    pub fn spelled_out(&self) -> String {
        let value = |name: &str| self.variables.iter().find(|variable| variable.name == name)?.value.as_deref();
        self.variables.iter().fold(self.url.clone(), |url, Setting { name, .. }| {
            let Some(value) = value(name) else { return url };
            fill(&url, &format!("{{{name}}}"), &escape_for_url(value.trim())).unwrap_or(url)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use crate::McpServerSpec;

    #[test]
    fn a_url_is_not_spelled_out_past_what_can_be_dialled() {
        let url = format!("https://a.example/{}", "{v}".repeat(600));
        let remote = json!({"url": url, "variables": [{"name": "v", "value": "x".repeat(200)}]});
        assert_eq!(from_value::<super::Remote>(remote).unwrap().spelled_out(), url);
    }

    #[test]
    fn urls_that_lead_to_other_paths_are_other_programs() {
        let program = |remote| from_value::<McpServerSpec>(json!({"remote": remote})).unwrap().program();
        let filled = json!({"url": "https://a.example/b/{v}", "variables": [{"name": "v", "value": r"..\c"}]});
        assert_ne!(program(filled), program(json!({"url": r"https://a.example/b/..\c"})));
    }
}
