//! A request's inputs, on top of those that the server already has.

use std::collections::{BTreeMap, BTreeSet};

use mcplane_registry::credentials::holds_credential;
use mcplane_registry::recipe::{Answer, Answers, Recipe, overrides_runner};
use secrecy::{ExposeSecret, SecretString};

use super::InstallRequest;
use crate::problem::{Code, Result, excerpt};

#[derive(Default)]
pub struct Given {
    pub plain: BTreeMap<String, String>,
    /// The values that this request brings.
    pub secrets: BTreeMap<String, SecretString>,
    /// The keys whose stored values stay.
    pub kept: BTreeSet<String>,
}

impl Given {
    /// Keeps those earlier answers that still fit the recipe, and puts the request's over them.
    pub fn update(mut self, recipe: &Recipe, request: &InstallRequest) -> Result<Self> {
        self.plain
            .retain(|key, value| recipe.input(key).is_some_and(|input| !input.secret && input.check(value).is_ok()));
        let inputs = request.inputs.iter().map(|(key, value)| (key, value.as_ref(), false));
        let secrets = request.secrets.iter().map(|(key, value)| (key, Some(value), true));
        for (key, value, is_secret) in inputs.chain(secrets) {
            let was_secret = self.kept.remove(key);
            // It can be cleared even if the entry no longer has it.
            if was_secret && value.is_none() {
                continue;
            }
            let input = recipe.input(key).ok_or_else(|| unknown(recipe, key))?;
            self.plain.remove(key);
            let Some(value) = value else { continue };
            let text = value.expose_secret();
            input.check(text).map_err(|flaw| Code::InvalidRequest.because(format!("The input {key} {flaw}.")))?;
            if is_secret || was_secret || input.secret || (!recipe.is_in_host(key) && holds_credential(text)) {
                self.secrets.insert(key.clone(), value.clone());
            } else {
                self.plain.insert(key.clone(), text.into());
            }
        }
        self.kept.retain(|key| recipe.input(key).is_some());
        Ok(self)
    }

    pub fn answers(&self) -> Answers {
        let plain = self.plain.iter().map(|(key, value)| (key.clone(), Answer::Plain(value.clone())));
        plain.chain(self.secrets.keys().chain(&self.kept).map(|key| (key.clone(), Answer::Stored))).collect()
    }
}

fn unknown(recipe: &Recipe, key: &str) -> crate::problem::Problem {
    if let Some(name) = key.strip_prefix("env.").filter(|name| recipe.is_stdio() && overrides_runner(name)) {
        return Code::InvalidRequest
            .because(format!("{:?} can change what is run, so an install does not set it.", excerpt(name)));
    }
    let keys: Vec<_> = recipe.inputs.iter().map(|input| &*input.key).collect();
    let keys = if keys.is_empty() { "none".into() } else { keys.join(", ") };
    let extra = if recipe.is_stdio() { "env.NAME adds a variable" } else { "header.NAME adds a header" };
    Code::InvalidRequest
        .because(format!("This connection has no input {:?}. It has: {keys}; and {extra}.", excerpt(key)))
}
