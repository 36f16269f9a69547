//! The rules that can still hold once all is known of a call but its arguments.
//!
//! A rule that is false without the arguments is false with any, and most are about another tool or another caller.
//! So they are run once for a caller and a tool, and not for each call.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::{Facts, Provisions, Section};

/// For each server.
const MAX_REMEMBERED: usize = 1024;

pub type Shortlists = Cache<Vec<u8>, Arc<Provisions>>;

/// All that a rule can read, apart from the arguments and the taint.
fn key(facts: &Facts) -> Vec<u8> {
    let Facts { caller, groups, server, method, tool, definition, arguments: _ } = *facts;
    let pinned = definition.flatten();
    let (digest, read_only) = pinned.map_or(("", false), |tool| (&tool.shown.digest, tool.read_only));
    let mut key = Vec::with_capacity(256);
    key.extend([groups.is_some(), definition.is_some(), read_only].map(u8::from));
    for text in
        [caller, server, method, tool, digest].into_iter().chain(groups.unwrap_or_default().iter().map(String::as_str))
    {
        key.extend_from_slice(text.as_bytes());
        // No UTF-8 has this byte.
        key.push(0xff);
    }
    key
}

impl Provisions {
    pub(super) fn shortlist(&self, facts: &Facts) -> Arc<Self> {
        let (known, key) = (self.shortlists.get_or_init(|| Cache::new(MAX_REMEMBERED)), key(facts));
        known.get(&key).unwrap_or_else(|| {
            let mut open = Vec::new();
            self.try_each(&Facts { arguments: None, ..*facts }, |rule, outcomes| {
                open.extend((!matches!(outcomes, [Ok(false), Ok(false)])).then_some(Arc::as_ptr(rule)));
            });
            let sections = self.sections.iter().filter_map(|Section { policy, rules, .. }| {
                Section::of(policy, rules.iter().filter(|rule| open.contains(&Arc::as_ptr(rule))))
            });
            let shortlist = Arc::new(Self { sections: sections.collect(), ..Self::default() });
            known.insert(key, shortlist.clone());
            shortlist
        })
    }
}
