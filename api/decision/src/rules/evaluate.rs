//! Evaluates rules. Any Deny wins, then any Review, and a rule that cannot be evaluated denies.

use std::sync::Arc;

use cel::Context;
use cel::common::value::Val;
use mcplane_crds::condition::Condition;
use mcplane_crds::policy::Action;

use super::input::{MAX_VALUES, Reader};
use super::{Rule, RuleInput, Section, ServerRules};

#[derive(Clone, Debug, thiserror::Error)]
pub enum RuleFailure {
    #[error("does not compile: {0}")]
    Compilation(String),
    #[error("cannot be evaluated: {0}")]
    Evaluation(String),
    #[error("cannot be evaluated: the {0} have more than {MAX_VALUES} values, or text that is not Unicode")]
    UnknownVariable(&'static str),
}

#[derive(Clone, Default)]
pub enum RuleAction {
    #[default]
    Pass,
    Review(Arc<Rule>),
    Deny(Arc<Rule>, Option<RuleFailure>),
}

/// Rules are evaluated for both states of the conversation, so that none has to run inside a transaction.
#[derive(Clone, Default)]
pub struct RuleOutcome {
    pub clean: RuleAction,
    pub tainted: RuleAction,
}

/// Whether a rule matches in an untainted conversation, and in a tainted one.
pub type Matches = [Result<bool, RuleFailure>; 2];

impl RuleAction {
    /// Of two rules with the same action, the first one stands.
    fn add(&mut self, rule: &Arc<Rule>, matched: Result<bool, RuleFailure>) {
        *self = match (&*self, matched, rule.spec.action) {
            (Self::Deny(..), ..) | (_, Ok(false), _) | (Self::Review(_), Ok(true), Action::Review) => return,
            (_, Ok(true), Action::Review) => Self::Review(rule.clone()),
            (_, matched, _) => Self::Deny(rule.clone(), matched.err()),
        }
    }
}

impl RuleOutcome {
    /// Whether the rules have nothing against the call, whatever the taint.
    pub fn always_passes(&self) -> bool {
        matches!(self, Self { clean: RuleAction::Pass, tainted: RuleAction::Pass })
    }

    /// Whether the rules deny the call, whatever the taint.
    pub fn always_denies(&self) -> bool {
        matches!(self, Self { clean: RuleAction::Deny(..), tainted: RuleAction::Deny(..) })
    }
}

/// The key of a rule that the arguments spell in another case. Go's JSON decoder would take the one for the other.
fn misspelled_key<'a>(condition: &'a Condition, arguments: &Reader) -> Option<&'a String> {
    let wanted = &condition.keys;
    let given = arguments.keys_within(|key| condition.computes_keys || wanted.contains(key));
    let fold_case = |key: &str| key.to_lowercase().to_uppercase();
    let resembles = |key: &str, other: &str| {
        if key.is_ascii() && other.is_ascii() {
            key.eq_ignore_ascii_case(other)
        } else {
            fold_case(key) == fold_case(other)
        }
    };
    wanted.iter().find(|key| given.clone().any(|other| resembles(key, other) && !wanted.contains(other)))
}

fn bind(scope: &mut Context, name: &str, value: Box<dyn Val>) {
    let (Context::Root { variables, .. } | Context::Child { variables, .. }) = scope;
    variables.insert(name.into(), value);
}

impl ServerRules {
    pub fn evaluate_rules(&self, input: &RuleInput) -> RuleOutcome {
        let mut outcome = RuleOutcome::default();
        if !self.sections.is_empty() {
            self.applicable_rules(input).evaluate_each(input, |rule, [clean, tainted]| {
                outcome.clean.add(rule, clean);
                outcome.tainted.add(rule, tainted);
            });
        }
        outcome
    }

    pub fn evaluate_each(&self, input: &RuleInput, mut report: impl FnMut(&Arc<Rule>, Matches)) {
        for Section { policy, rules, variables } in &self.sections {
            let mut without_arguments = policy.language.scope();
            let mut reader = Reader::default();
            let mut unknown = Vec::new();
            let mut arguments = None;
            for &variable in variables {
                match (variable, input.value(variable, &mut reader)) {
                    ("tainted", _) => {}
                    (_, None) => unknown.push(variable),
                    ("arguments", value) => arguments = value,
                    (_, Some(value)) => bind(&mut without_arguments, variable, value),
                }
            }
            let mut with_arguments = without_arguments.new_inner_scope();
            if let Some(arguments) = arguments {
                bind(&mut with_arguments, "arguments", arguments);
            }
            for rule in rules {
                let condition = match &rule.condition {
                    Ok(condition) => condition,
                    Err(cause) => {
                        let failure = RuleFailure::Compilation(cause.clone());
                        report(rule, [Err(failure.clone()), Err(failure)]);
                        continue;
                    }
                };
                // A rule with a misspelled key can still be evaluated if it can do without the arguments.
                let misspelled = misspelled_key(condition, &reader);
                let scope = if misspelled.is_some() { &without_arguments } else { &with_arguments };
                let failure = |cause| match (unknown.iter().find(|name| rule.reads(name)), misspelled) {
                    (Some(variable), _) => RuleFailure::UnknownVariable(variable),
                    (_, Some(key)) => RuleFailure::Evaluation(format!("the arguments spell {key:?} in another case")),
                    _ => RuleFailure::Evaluation(cause),
                };
                let with_taint = |tainted: bool| {
                    let mut scope = scope.new_inner_scope();
                    scope.add_variable_from_value("tainted", tainted);
                    condition.holds(&scope).map_err(failure)
                };
                if rule.reads("tainted") {
                    report(rule, [false, true].map(with_taint));
                } else {
                    let matched = condition.holds(scope).map_err(failure);
                    report(rule, [matched.clone(), matched]);
                }
            }
        }
    }
}
