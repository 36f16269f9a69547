//! From a stdio spec to a command line and an environment.

use std::collections::BTreeMap;

use mcplane_crds::server::Stdio;
use mcplane_mcp::process::{Launch, inherited};
use url::Url;

use super::Host;
use super::values::Values;
use crate::Verdict;

/// The program and its arguments, before `$(NAME)` is expanded.
pub fn argv(stdio: &Stdio) -> Vec<String> {
    let program = match (&stdio.npm, &stdio.pypi) {
        (Some(npm), _) => vec!["npx".into(), "-y".into(), format!("{}@{}", npm.package, npm.version)],
        (_, Some(pypi)) => vec!["uvx".into(), format!("{}@{}", pypi.package, pypi.version)],
        _ => stdio.command.clone().unwrap_or_default(),
    };
    [program, stdio.args.clone()].concat()
}

pub fn launch(stdio: &Stdio, host: &Host, values: &mut Values) -> Result<Launch, Verdict> {
    let mut declared = BTreeMap::new();
    for (name, value) in host.environment.iter().filter(|(name, _)| stdio.inherit_env.contains(name)) {
        // What is passed on by name is usually a credential. A path is not, and turns up in honest results.
        if !value.starts_with('/') {
            values.secret.push(value.clone());
        }
        declared.insert(name.clone(), value.clone());
    }
    for setting in &stdio.env {
        let value = values.setting(setting)?;
        let value = if setting.value_from.is_some() { value } else { expand(&value, &declared) };
        declared.insert(setting.name.clone(), value);
    }
    let argv = argv(stdio).iter().map(|argument| expand(argument, &declared)).collect();
    let mut environment = host.environment.clone();
    environment.retain(|name, _| inherited(name));
    // Proxy and mirror URLs can carry a password.
    let urls = environment.values().filter_map(|value| Url::parse(value).ok());
    values.secret.extend(urls.filter_map(|url| url.password().map(str::to_owned)));
    environment.extend(declared);
    Ok(Launch { argv, environment, directory: stdio.cwd.clone() })
}

/// As in a pod: `$(NAME)` is replaced if it is declared and otherwise stays, and `$$` is one dollar sign.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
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
