//! From the fields of the server form to a spec and its secrets. What the form does not show stays as it was.

use std::collections::BTreeSet;

use mcplane_crds::McpServerSpec;
use mcplane_crds::server::{Package, Remote, SecretKeyRef, Setting, Stdio, Trust, ValueSource};
use mcplane_gateway::admin::{SecretChanges, decode_server, hide_url_credentials, own_keys};
use mcplane_gateway::{Code, Problem, Result, excerpt};
use mcplane_registry::credentials::bearer_token;
use serde_json::json;

use super::options::GROUPS;
use super::sign_in::SignIn;
use crate::Fields;

pub struct Draft {
    pub spec: McpServerSpec,
    pub secrets: SecretChanges,
}

/// A header, a URL variable or an environment variable. In the form, each begins with the field `list`.
#[derive(Default)]
struct Row<'a> {
    list: &'a str,
    /// Its place in the list when the form was shown.
    old_place: Option<usize>,
    name: &'a str,
    value: &'a str,
    is_secret: bool,
}

struct Reader<'a> {
    server: &'a str,
    fields: &'a Fields,
    /// The keys of the server's own Secret that are in use.
    taken: BTreeSet<String>,
    secrets: SecretChanges,
}

pub fn blank_spec() -> McpServerSpec {
    serde_json::from_str("{}").expect("every field has a default")
}

fn invalid(cause: impl Into<String>) -> Problem {
    Code::InvalidRequest.because(cause)
}

impl Draft {
    pub fn read(server: &str, fields: &Fields, old: &McpServerSpec) -> Result<Self> {
        let mut reader = Reader { server, fields, taken: own_keys(server, old), secrets: SecretChanges::new() };
        let mut spec = old.clone();
        (spec.remote, spec.stdio) = match fields.get("kind") {
            "remote" => (Some(reader.remote(old.remote.clone().unwrap_or_default())?), None),
            kind => (None, Some(reader.stdio(kind, old.stdio.clone().unwrap_or_default())?)),
        };
        spec.enabled = fields.has("enabled");
        spec.trust = if fields.has("trusted") { Trust::Trusted } else { Trust::Untrusted };
        let mut spec = reader.with_options(&spec)?;

        let mut secrets = reader.secrets;
        // The API does this too, but what follows has to see the URL as it will be stored.
        if let Some(remote) = &mut spec.remote {
            hide_url_credentials(server, remote, old.remote.as_ref(), &mut secrets);
        }
        // The API would drop them, and leave a server that cannot start.
        let is_stored = |source: &&SecretKeyRef| source.name != server || !secrets.contains_key(&source.key);
        if let Some(SecretKeyRef { key, .. }) = spec.secret_references().find(is_stored)
            && spec.program() != old.program()
        {
            return Err(invalid(format!(
                "A stored secret does not follow a server to another URL or program. Enter {key} again, or remove it."
            )));
        }
        let needed = own_keys(server, &spec);
        secrets.extend(own_keys(server, old).difference(&needed).map(|key| (key.clone(), None)));
        Ok(Self { spec, secrets })
    }
}

/// Splits as a shell does, except that `#` begins no comment.
fn words(text: &str) -> Result<Vec<String>> {
    // No argument can hold this character, so it can stand in for the other.
    const STAND_IN: &str = "\0";
    if text.contains(STAND_IN) {
        return Err(invalid("An argument cannot hold a NUL character."));
    }
    let words =
        shell_words::split(&text.replace('#', STAND_IN)).map_err(|_| invalid("A quotation mark is not closed."))?;
    Ok(words.iter().map(|word| word.replace(STAND_IN, "#")).collect())
}

impl Reader<'_> {
    /// Only a field that was sent, and differs from what the spec has, changes it.
    fn with_options(&mut self, spec: &McpServerSpec) -> Result<McpServerSpec> {
        let mut spec = json!(spec);
        if spec["stdio"].is_null() {
            spec["timeouts"]["idle"].take();
        }
        for group in &GROUPS {
            if !group.applies_to(&spec) {
                continue;
            }
            for option in group.options.iter().filter(|option| self.fields.has(option.path)) {
                let text = self.fields.get(option.path).replace("\r\n", "\n");
                let value = if option.is_secret() {
                    let is_cleared = self.fields.has(&format!("clear:{}", option.path));
                    let stored = serde_json::from_value(option.value(&spec).clone()).ok();
                    let stored: Option<ValueSource> = if is_cleared { None } else { stored };
                    let name = option.path.trim_start_matches("remote.");
                    json!(self.secret(name, &text, stored.as_ref()))
                } else if text != option.text(&spec) {
                    option.parse(&text)?
                } else {
                    continue;
                };
                group.set(&mut spec, option.path, value);
            }
        }
        Ok(decode_server(self.server, spec)?.spec)
    }

    fn remote(&mut self, old: Remote) -> Result<Remote> {
        let stored = if self.fields.has("clear-token") { None } else { old.bearer_token.as_ref() };
        let sign_in: SignIn = serde_json::from_value(self.fields.get("sign-in").into()).unwrap_or_default();
        let token = self.fields.get("token");
        Ok(sign_in.apply(Remote {
            url: self.required("url", "the server's URL")?,
            bearer_token: self.secret("token", bearer_token(token).unwrap_or(token), stored),
            headers: self.settings("headers", &old.headers)?,
            variables: self.settings("variables", &old.variables)?,
            ..old
        }))
    }

    fn stdio(&mut self, kind: &str, old: Stdio) -> Result<Stdio> {
        let has_image = old.image.is_some() || self.fields.filled("stdio.image").is_some();
        let package = || -> Result<Package> {
            let package = self.required("package", "the package's name")?;
            Ok(Package { package, version: self.required("version", "the package's version")? })
        };
        let (npm, pypi, command) = match kind {
            "npm" => (Some(package()?), None, None),
            "pypi" => (None, Some(package()?), None),
            _ if has_image && self.fields.get("command").is_empty() => (None, None, None),
            _ => (None, None, Some(words(&self.required("command", "the command")?)?)),
        };
        let args = words(self.fields.get("args"))?;
        let env = self.settings("env", &old.env)?;
        Ok(Stdio { npm, pypi, command, args, env, ..old })
    }

    fn required(&self, field: &str, what: &str) -> Result<String> {
        self.fields.filled(field).map(Into::into).ok_or_else(|| invalid(format!("Enter {what}.")))
    }

    fn settings(&mut self, list: &str, old: &[Setting]) -> Result<Vec<Setting>> {
        let rows = rows(self.fields).into_iter().filter(|row| row.list == list);
        let filled = rows.filter(|row| !(row.name.is_empty() && row.value.is_empty()));
        let setting = |Row { old_place, name, value, is_secret, .. }| {
            let stored = old_place.and_then(|place| old.get(place)?.value_from.as_ref());
            if name.is_empty() {
                return Err(invalid("A value has no name."));
            }
            let value_from = if is_secret { self.secret(name, value, stored) } else { None };
            let is_missing = if is_secret { value_from.is_none() } else { value.is_empty() && stored.is_some() };
            if is_missing {
                return Err(invalid(format!("Enter a value for {}, or remove it.", excerpt(name))));
            }
            Ok(Setting { name: name.into(), value: (!is_secret).then(|| value.into()), value_from })
        };
        filled.map(setting).collect()
    }

    /// With no value, the stored one stays.
    fn secret(&mut self, name: &str, value: &str, stored: Option<&ValueSource>) -> Option<ValueSource> {
        if value.is_empty() {
            return stored.cloned();
        }
        let own = stored.map(|stored| &stored.secret_key_ref).filter(|source| source.name == self.server);
        let secret_key_ref = own.cloned().unwrap_or_else(|| {
            let mut key = name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
            while !self.taken.insert(key.clone()) {
                key.push('_');
            }
            SecretKeyRef { name: self.server.into(), key, redact: true }
        });
        self.secrets.insert(secret_key_ref.key.clone(), Some(value.into()));
        Some(ValueSource { secret_key_ref })
    }
}

fn rows(fields: &Fields) -> Vec<Row<'_>> {
    let mut rows: Vec<Row> = Vec::new();
    for (field, text) in &fields.0 {
        match (field.as_str(), rows.last_mut()) {
            ("list", _) => rows.push(Row { list: text, ..Row::default() }),
            ("row-was", Some(row)) => row.old_place = text.parse().ok(),
            ("row-name", Some(row)) => row.name = text.trim(),
            ("row-value", Some(row)) => row.value = text,
            ("row-secret", Some(row)) => row.is_secret = true,
            _ => {}
        }
    }
    rows
}
