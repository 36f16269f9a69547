//! Finds an entry's name in the settings that `init` does not translate, such as hooks and the files of subagents.

use std::fs;
use std::path::{Path, PathBuf};

use super::found::Found;
use crate::commands::init::config_file::ConfigFile;
use crate::output::items;

/// Subfolders can be links that form a circle.
pub const MAX_DEPTH: usize = 4;

#[derive(Default)]
pub struct Mentions {
    texts: Vec<(PathBuf, String)>,
    /// The regular expressions that choose MCP tools for a hook.
    matchers: Vec<(PathBuf, String)>,
}

impl Mentions {
    pub fn add_hooks(&mut self, file: &ConfigFile) {
        let hooks = &file.value["hooks"];
        self.texts.push((file.path.clone(), hooks.to_string()));
        let groups = hooks.as_object().into_iter().flat_map(|events| events.values()).flat_map(items);
        let matchers = groups.filter_map(|group| group["matcher"].as_str()).filter(|matcher| matcher.contains("mcp"));
        self.matchers.extend(matchers.map(|matcher| (file.path.clone(), matcher.into())));
    }

    /// A file that cannot be read mentions nothing, to the client too.
    pub fn add_file(&mut self, file: &Path) {
        self.texts.extend(fs::read_to_string(file).map(|text| (file.into(), text)));
    }

    /// Adds the front matter of each Markdown file, which is where a subagent, a command or a skill lists its tools.
    pub fn add_front_matter(&mut self, folder: &Path) {
        for file in files_in(folder, "md", MAX_DEPTH) {
            let text = fs::read_to_string(&file).unwrap_or_default();
            let front_matter =
                text.trim_start_matches('\u{feff}').strip_prefix("---").and_then(|rest| rest.split("\n---").next());
            self.texts.extend(front_matter.map(|text| (file, text.into())));
        }
    }

    /// The first file that has the text, other than as a part of a longer word.
    fn file_with(&self, text: &str) -> Option<&PathBuf> {
        let ends_in_word = text.ends_with(char::is_alphanumeric);
        let is_in = |content: &str| {
            content.match_indices(text).any(|(at, _)| {
                let continues = ends_in_word && content[at + text.len()..].starts_with(char::is_alphanumeric);
                !continues && !content[..at].ends_with(char::is_alphanumeric)
            })
        };
        self.texts.iter().find(|(_, content)| is_in(content)).map(|(file, _)| file)
    }

    /// The first file with a matcher that may choose the server by its name, as `mcp__(git|jira).*` does `github`.
    fn file_matching(&self, server: &str) -> Option<&PathBuf> {
        let may_choose = |matcher: &str| {
            let mut words = matcher.split(|character: char| !character.is_alphanumeric() && character != '-');
            words.any(|word| !matches!(word, "" | "mcp") && server.starts_with(word))
        };
        self.matchers.iter().find(|(_, matcher)| may_choose(matcher)).map(|(file, _)| file)
    }

    /// `prefix` is how the client's names for the entry's tools begin. They change when it moves.
    pub fn keep_if_named(&self, found: &mut Found, prefix: &str) {
        if let Some(file) = self.file_with(prefix).or_else(|| self.file_matching(found.name())) {
            found.keep(format!("{} names its tools in a way that cannot be translated", file.display()));
        }
    }
}

/// Keeps the entries whose URL is in the client's list of logins. Such a server may list its tools without a login.
pub fn keep_logged_in(entries: &mut [Found], logins: &Path) {
    let mut mentions = Mentions::default();
    mentions.add_file(logins);
    for found in entries {
        let url = found.value()["url"].as_str().or(found.value()["httpUrl"].as_str());
        if url.is_some_and(|url| mentions.file_with(&format!("{url}\"")).is_some()) {
            found.keep("it uses the client's own OAuth login");
        }
    }
}

pub fn files_in(folder: &Path, extension: &str, depth: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() && depth > 0 {
            files.extend(files_in(&path, extension, depth - 1));
        } else if path.is_file() && path.extension().is_some_and(|own| own == extension) {
            files.push(path);
        }
    }
    files.sort();
    files
}
