//! Rules. Any Deny wins, then any Review, and a rule that gives no answer denies.

use std::sync::Arc;

use cel::Context;
use cel::common::value::Val;
use mcplane_crds::condition::{Condition, Language};
use mcplane_crds::policy::{Action, PolicyRule};

use super::facts::{Facts, MAX_VALUES, Reader};
use super::{Provisions, Section};
use crate::problem::{Code, Extra, Problem};

pub struct Rule {
    /// `policy/rule`, after the namespace if that is not the instance's.
    pub name: String,
    pub spec: PolicyRule,
    condition: Result<Condition, String>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("does not compile: {0}")]
    Uncompiled(String),
    #[error("cannot be evaluated: {0}")]
    Unanswered(String),
    /// A variable that it needs is not known.
    #[error("cannot be evaluated: the {0} have more than {MAX_VALUES} values, or text that is not Unicode")]
    Lacks(&'static str),
}

#[derive(Clone, Default)]
pub enum Finding {
    #[default]
    Pass,
    Review(Arc<Rule>),
    Deny(Arc<Rule>, Option<Failure>),
}

/// Rules are run for both states of the conversation, since which it is in is known only inside a transaction.
#[derive(Clone, Default)]
pub struct Findings {
    pub clean: Finding,
    pub tainted: Finding,
}

/// Whether a rule holds in an untainted conversation, and in a tainted one.
pub type Outcomes = [Result<bool, Failure>; 2];

impl Rule {
    pub(super) fn new(policy: &str, spec: &PolicyRule, language: &mut Language) -> Self {
        let (name, condition) = (format!("{policy}/{}", spec.name), language.compile(&spec.when));
        if let Err(cause) = &condition {
            tracing::error!(rule = name, cause, "a rule does not compile, so it denies all that it reaches");
        }
        Self { name, spec: spec.clone(), condition }
    }

    pub(super) fn reads(&self, variable: &str) -> bool {
        self.condition.as_ref().is_ok_and(|condition| condition.variables.contains(variable))
    }

    /// Its name, and its author's message.
    pub fn caption(&self) -> String {
        self.spec.message.iter().fold(self.name.clone(), |name, message| format!("{name} ({message})"))
    }

    /// Worded for a model.
    pub fn denial(&self, failure: Option<&Failure>) -> Problem {
        let detail = match failure {
            None => format!("Nothing was sent: the rule {} denies this call. Do not try again.", self.caption()),
            Some(failure) => format!("Nothing was sent: this call is denied because the rule {} {failure}.", self.name),
        };
        Code::PolicyDenied.because(detail).with(Extra::Rule(self.name.clone()))
    }
}

impl Finding {
    fn weigh(&mut self, rule: &Arc<Rule>, outcome: Result<bool, Failure>) {
        *self = match (&*self, outcome, rule.spec.action) {
            (Self::Deny(..), ..) | (_, Ok(false), _) | (Self::Review(_), Ok(true), Action::Review) => return,
            (_, Ok(true), Action::Review) => Self::Review(rule.clone()),
            (_, outcome, _) => Self::Deny(rule.clone(), outcome.err()),
        }
    }
}

impl Findings {
    /// Whether the rules have nothing against the call, whatever the taint.
    pub fn pass(&self) -> bool {
        matches!((&self.clean, &self.tainted), (Finding::Pass, Finding::Pass))
    }
}

/// The key of a rule that the arguments spell in another case. Go's JSON decoder would take the one for the other.
fn misspelt<'a>(condition: &'a Condition, arguments: &Reader) -> Option<&'a String> {
    let wanted = &condition.keys;
    let given = arguments.keys_within(|key| condition.computes_keys || wanted.contains(key));
    let folded = |key: &str| key.to_lowercase().to_uppercase();
    let resembles = |key: &String, other: &String| match other.is_ascii() && key.is_ascii() {
        true => key.eq_ignore_ascii_case(other),
        false => folded(key) == folded(other),
    };
    wanted.iter().find(|key| given.clone().any(|other| resembles(key, other) && !wanted.contains(other)))
}

fn bind(scope: &mut Context, name: &str, value: Box<dyn Val>) {
    let (Context::Root { variables, .. } | Context::Child { variables, .. }) = scope;
    variables.insert(name.into(), value);
}

impl Provisions {
    pub fn findings(&self, facts: &Facts) -> Findings {
        let mut findings = Findings::default();
        if self.sections.is_empty() {
            return findings;
        }
        self.shortlist(facts).try_each(facts, |rule, [clean, tainted]| {
            findings.clean.weigh(rule, clean);
            findings.tainted.weigh(rule, tainted);
        });
        findings
    }

    pub fn try_each(&self, facts: &Facts, mut note: impl FnMut(&Arc<Rule>, Outcomes)) {
        for Section { policy, rules, variables } in &self.sections {
            let (mut plain, mut reader, mut unknown) = (policy.language.scope(), Reader::default(), Vec::new());
            let mut arguments = None;
            for &variable in variables {
                match (variable, facts.value(variable, &mut reader)) {
                    ("tainted", _) => {}
                    (_, None) => unknown.push(variable),
                    ("arguments", value) => arguments = value,
                    (_, Some(value)) => bind(&mut plain, variable, value),
                }
            }
            let mut whole = plain.new_inner_scope();
            arguments.into_iter().for_each(|value| bind(&mut whole, "arguments", value));
            for rule in rules {
                let condition = match &rule.condition {
                    Ok(condition) => condition,
                    Err(cause) => {
                        note(rule, [(); 2].map(|()| Err(Failure::Uncompiled(cause.clone()))));
                        continue;
                    }
                };
                // Such a rule still has an answer if it can do without the arguments.
                let misspelt = misspelt(condition, &reader);
                let scope = if misspelt.is_some() { &plain } else { &whole };
                let failure = |cause| match (unknown.iter().find(|name| rule.reads(name)), misspelt) {
                    (Some(variable), _) => Failure::Lacks(variable),
                    (_, Some(key)) => Failure::Unanswered(format!("the arguments spell {key:?} in another case")),
                    _ => Failure::Unanswered(cause),
                };
                let given = |tainted: bool| {
                    let mut scope = scope.new_inner_scope();
                    scope.add_variable_from_value("tainted", tainted);
                    condition.holds(&scope).map_err(failure)
                };
                if rule.reads("tainted") {
                    note(rule, [false, true].map(given));
                } else {
                    let outcome = condition.holds(scope).map_err(failure);
                    note(rule, [outcome.clone(), outcome]);
                }
            }
        }
    }
}
