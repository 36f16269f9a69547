//! The checks that a CRD cannot make. What gets past them through `kubectl` fails closed in the gateway.

use std::collections::BTreeSet;

use super::Fault;
use crate::Resource;
use crate::condition::Language;

pub fn check(resource: &Resource) -> Vec<Fault> {
    match resource {
        Resource::Policy(policy) if !policy.spec.rules.is_empty() => {
            let rules = &policy.spec.rules;
            let mut language = Language::default();
            let uncompiled = rules.iter().enumerate().filter_map(|(index, rule)| {
                let cause = language.compile(&rule.when).err()?;
                Some(Fault::at(format!("spec.rules[{index}].when"), format!("does not compile: {cause}")))
            });
            uncompiled.chain(duplicates("rules", "name", rules.iter().map(|rule| Some(&rule.name)))).collect()
        }
        Resource::Server(server) if let Some(stdio) = &server.spec.stdio => {
            let spelled = stdio.try_expand(stdio.command.iter().flatten().chain(&stdio.args));
            spelled.err().map(|error| Fault::at("spec.stdio", error.to_string())).into_iter().collect()
        }
        Resource::Toolset(toolset) => {
            let overrides = || toolset.spec.overrides.iter();
            let tools = duplicates("overrides", "tool", overrides().map(|one| Some((&one.server, &one.tool))));
            tools.chain(duplicates("overrides", "name", overrides().map(|one| one.name.as_ref()))).collect()
        }
        _ => Vec::new(),
    }
}

fn duplicates<T: Ord>(list: &str, field: &str, values: impl Iterator<Item = Option<T>>) -> impl Iterator<Item = Fault> {
    let mut seen = BTreeSet::new();
    values.enumerate().filter_map(move |(index, value)| {
        let is_new = seen.insert(value?);
        (!is_new).then(|| Fault::at(format!("spec.{list}[{index}].{field}"), "is given twice"))
    })
}
