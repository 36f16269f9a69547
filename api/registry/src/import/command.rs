//! An entry with a command.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::values::{Draft, MARK, to_template};
use super::{script, settings};
use crate::credentials::{is_secret_flag, is_secret_name};
use crate::fields::scalar;
use crate::names::is_name_character;
use crate::recipe::{Argument, Runner, Target, fixed, is_exact};

/// Programs that are also written with their arguments in one string, and whose Windows paths mean nothing here.
const RUNNERS: [&str; 11] = ["npx", "uvx", "uv", "node", "bun", "bunx", "deno", "python", "python3", "docker", "cmd"];
const BAD_ARGS: &str = "args is not a list of strings";
const IS_SCRIPT: &str = "its command is a shell script, and mcplane uses no shell";

pub fn read(draft: &mut Draft, program: &str, entry: &Value) -> Result<(), String> {
    let arguments = match &entry["args"] {
        Value::Null => Some(Vec::new()),
        given => given.as_array().and_then(|given| given.iter().map(scalar).collect()),
    };
    let words = strip_wrappers([vec![program.trim().to_owned()], arguments.ok_or(BAD_ARGS)?].concat())?;
    let variables = settings(entry, "env")?;
    // Those with no placeholder come first, since the others may name them.
    let (literal, derived): (Vec<_>, Vec<_>) = variables.iter().partition(|(_, value)| !value.contains("${"));
    for (name, value) in literal.into_iter().chain(derived) {
        let marked = draft.setting(name, value)?;
        draft.variables.insert(name.to_string(), marked);
    }
    draft.recipe.environment =
        variables.iter().map(|(name, _)| (name.to_string(), to_template(&draft.variables[*name]))).collect();
    let mut words = words.iter().map(|word| draft.fill(word)).collect::<Result<Vec<_>, _>>()?;
    if let Some(directory) = entry["cwd"].as_str().filter(|directory| !directory.is_empty()) {
        let directory = draft.fill(directory)?;
        draft.require_plain(&directory)?;
        draft.recipe.directory = Some(directory);
    }
    let values = words.iter().chain(&draft.recipe.directory).chain(variables.iter().map(|(_, value)| value));
    let values: Vec<_> = values.cloned().collect();
    if values.iter().any(|value| is_windows_path(value)) {
        draft.note("It has Windows paths, which need changing before it can run here.".into());
    }
    if values.iter().any(|value| value == "~" || value.starts_with("~/") || has_percent_name(value)) {
        draft.note("It has a ~ or a %NAME%, which mcplane does not fill in. Write ${HOME} or ${NAME}.".into());
    }

    draft.require_plain(&words[0])?;
    if matches!(&*base_name(&words[0]), "docker" | "podman") {
        declare_passed_variables(draft, &words)?;
        move_container_variables(draft, &mut words);
    }
    let (target, rest) = package(draft, &words).unwrap_or((Target::Command(fixed(&words[0])), &words[1..]));
    // A client starts a project's servers in that project.
    if matches!(target, Target::Command(_)) || rest.iter().any(|word| word.starts_with('.')) {
        let directory = draft.recipe.directory.take().map(PathBuf::from);
        let in_project = |project: &String| match &directory {
            Some(directory) if is_windows_path(&directory.to_string_lossy()) => directory.clone(),
            Some(directory) => Path::new(project).join(directory),
            None => project.into(),
        };
        let directory = draft.project.as_ref().map(in_project).or(directory);
        draft.recipe.directory = directory.map(|directory| directory.to_string_lossy().into_owned());
    }
    draft.recipe.target = target;
    for (index, word) in rest.iter().enumerate() {
        let before = index.checked_sub(1).map(|before| &*rest[before]);
        let value = if script::is_script(&base_name(&words[0]), before) {
            fixed(script::extract_secrets(draft, word)?)
        } else {
            to_template(&argument(draft, before, word))
        };
        draft.recipe.arguments.push(Argument { value, ..Argument::default() });
    }
    Ok(())
}

fn is_windows_path(text: &str) -> bool {
    matches!(text.as_bytes(), [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic())
}

/// As in `%APPDATA%`. Two characters would be an escape in a URL.
fn has_percent_name(text: &str) -> bool {
    let is_name = |name: &str| name.len() > 2 && name.chars().all(|it| it.is_ascii_alphabetic() || it == '_');
    text.rsplit_once('%').is_some_and(|(before, _)| before.split('%').skip(1).any(is_name))
}

/// The index of the last word that is `wsl`'s own.
fn end_of_wsl(words: &[String]) -> Option<usize> {
    let is_choice = |pair: &&[String]| matches!(&*pair[0], "-d" | "--distribution" | "-u" | "--user");
    let last = 2 * words[1..].chunks_exact(2).take_while(is_choice).count();
    match &**words.get(last + 1)? {
        "-e" | "--exec" | "--" => Some(last + 1),
        next => (!next.starts_with('-')).then_some(last),
    }
}

/// `npx` for `C:\nodejs\NPX.CMD`.
pub fn base_name(program: &str) -> String {
    let name = program.rsplit(['/', '\\']).next().unwrap_or_default().to_ascii_lowercase();
    [".exe", ".cmd", ".bat", ".ps1"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).to_owned()
}

/// Removes the wrappers that only Windows needs to start a program, such as `cmd /c`.
fn strip_wrappers(mut words: Vec<String>) -> Result<Vec<String>, String> {
    let mut is_line = false;
    loop {
        let program = words.first().filter(|program| !program.is_empty()).ok_or("its command is empty")?;
        let begins_with_runner =
            program.split_once(' ').is_some_and(|(first, _)| RUNNERS.contains(&&*base_name(first)));
        if begins_with_runner || is_line {
            // A line that begins with a runner has its first word split again.
            is_line &= begins_with_runner;
            if program.contains(['&', '|', ';', '>', '`']) {
                return Err(IS_SCRIPT.into());
            }
            let split =
                shell_words::split(&program.replace('\\', r"\\")).map_err(|_| "its command has an open quote")?;
            words.splice(..1, split);
            continue;
        }
        let after = |flags: &[&str]| words.iter().position(|word| flags.contains(&&*word.to_ascii_lowercase()));
        let last = match &*base_name(program) {
            "cmd" => after(&["/c", "/k"]),
            "powershell" | "pwsh" => after(&["-command", "-c"]),
            "wsl" => end_of_wsl(&words).or_else(|| after(&["-e", "--exec", "--"])),
            // Its path may choose a virtual environment.
            "python" | "python3" if is_windows_path(program) => None,
            runner if RUNNERS.contains(&runner) && (is_windows_path(program) || !program.contains('/')) => {
                words[0] = runner.into();
                None
            }
            _ => None,
        };
        let Some(last) = last else { return Ok(words) };
        words.drain(..=last);
        if words.iter().any(|word| matches!(&**word, "&" | "&&" | "|" | "||")) {
            return Err(IS_SCRIPT.into());
        }
        is_line = matches!(&words[..], [line] if line.contains(' ') && !is_windows_path(line));
    }
}

/// A bare `-e NAME` takes its value from the client's environment, which mcplane does not pass on.
fn declare_passed_variables(draft: &mut Draft, words: &[String]) -> Result<(), String> {
    for name in words.windows(2).filter(|pair| matches!(&*pair[0], "-e" | "--env")).map(|pair| &pair[1]) {
        let is_bare = !name.is_empty() && name.chars().all(is_name_character);
        if is_bare && !draft.variables.contains_key(name) && draft.context.environment(name).is_some() {
            let marked = draft.setting(name, &format!("${{{name}}}"))?;
            draft.recipe.environment.push((name.clone(), to_template(&marked)));
            draft.variables.insert(name.clone(), marked);
        }
    }
    Ok(())
}

/// `-e NAME=value` becomes `-e NAME` and a variable, so that the value is in no command line.
fn move_container_variables(draft: &mut Draft, words: &mut [String]) {
    for index in 1..words.len() {
        if matches!(&*words[index - 1], "-e" | "--env")
            && let Some((name, value)) = words[index].clone().split_once('=').filter(|(name, _)| !name.contains(MARK))
        {
            let marked = draft.extract_secrets(name, value);
            if marked.contains(MARK) {
                draft.recipe.environment.retain(|(declared, _)| declared != name);
                draft.recipe.environment.push((name.into(), to_template(&marked)));
                words[index] = name.into();
            }
        }
    }
}

/// The package that an `npx` or `uvx` line runs, and its arguments. A line with other options stays a command.
fn package<'a>(draft: &mut Draft, words: &'a [String]) -> Option<(Target, &'a [String])> {
    let (runner, rest) = match (&*base_name(&words[0]), &words[1..]) {
        ("npx", rest) => (Runner::Npx, rest),
        ("uvx", rest) => (Runner::Uvx, rest),
        ("uv", [tool, run, rest @ ..]) if tool == "tool" && run == "run" => (Runner::Uvx, rest),
        _ => return None,
    };
    let skipped = rest.iter().take_while(|word| matches!(&***word, "-y" | "--yes" | "-q" | "--quiet" | "--")).count();
    let (named, executable, rest) = match &rest[skipped..] {
        [from, named, executable, rest @ ..] if from == "--from" => (named, Some(executable), rest),
        [named, rest @ ..] => (named, None, rest),
        [] => return None,
    };
    let at = named.rfind('@').filter(|at| *at > 0).map(|at| (&named[..at], &named[at + 1..]));
    let (name, wanted) = named.split_once("==").or(at).unwrap_or((named, ""));
    let bare = name.split('[').next().unwrap_or_default();
    let unscoped =
        if runner == Runner::Npx && bare.starts_with('@') { bare[1..].replacen('/', "", 1) } else { bare.into() };
    let is_name = unscoped.starts_with(|first: char| first.is_ascii_alphanumeric())
        && unscoped.chars().all(is_name_character)
        && !bare.ends_with(".tgz")
        && !wanted.contains([MARK, ':', '/']);
    if !is_name || executable.is_some_and(|executable| executable != bare) {
        return None;
    }
    let mut version = wanted.to_owned();
    if !is_exact(runner, wanted) {
        if !draft.context.pins_packages() {
            return None;
        }
        let resolved = draft.context.resolve(runner, bare, wanted).filter(|version| is_exact(runner, version));
        draft.note(match &resolved {
            Some(version) => format!("{name} had no exact version, and is now pinned to {version}."),
            None => format!("No exact version of {name} was found, so it stays a command and is not pinned."),
        });
        version = resolved?;
    }
    Some((Target::Package { runner, name: name.into(), version: fixed(version) }, rest))
}

/// Takes the credential out of `--token x`, `--token=x`, `TOKEN=x` or `X-Token: x`.
pub fn argument(draft: &mut Draft, before: Option<&str>, word: &str) -> String {
    let is_name = |name: &str| name.chars().all(is_name_character);
    if let Some(flag) = before.filter(|flag| is_secret_flag(flag))
        && !word.starts_with('-')
    {
        return draft.extract_secrets(flag, word);
    }
    match word.split_once(['=', ':']) {
        Some((name, value)) if is_name(name) && (is_secret_name(name) || word[name.len()..].starts_with('=')) => {
            let value = value.trim_start();
            format!("{}{}", &word[..word.len() - value.len()], draft.extract_secrets(name, value))
        }
        _ => draft.extract_secrets("argument", word),
    }
}
