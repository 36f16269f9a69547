//! Whether a call needs review. Consent and the policies' rules are decided apart from this.

use crate::approval::ReviewCause;
use crate::destinations::{CallDestination, Coverage, Status};
use crate::grant::{Denied, Permission};
use crate::input::{DecisionInput, Target};
use crate::rules::Rules;
use crate::state::{Exposure, State};

pub(crate) struct Review<'a> {
    pub facts: &'a DecisionInput,
    pub state: &'a State,
    pub rules: &'a Rules,
    pub exposure: &'a Exposure<'a>,
}

impl Review<'_> {
    pub fn cause(&self, is_tainted: bool) -> Option<ReviewCause> {
        let facts = self.facts;
        if !matches!(facts.target, Target::Server { .. } | Target::Application | Target::Setup) {
            return None;
        }
        if is_tainted && self.could_leak_sensitive_data() {
            return Some(ReviewCause::Sensitive);
        }
        if self.was_call_denied(is_tainted) {
            return Some(ReviewCause::Denial);
        }
        if !is_tainted {
            return None;
        }
        let statuses = || facts.destinations.found.iter().map(|found| self.status(found));
        if facts.destinations.can_pass(facts.write().is_some()) && statuses().all(|status| status == Status::Allowed) {
            None
        } else if self.could_go_where_denied() {
            Some(ReviewCause::Denial)
        } else if self.is_tool_granted() {
            None
        } else {
            Some(ReviewCause::Taint)
        }
    }

    pub fn status(&self, found: &CallDestination) -> Status {
        let by_person = self.state.grants.iter().filter_map(|grant| match &grant.permission {
            Permission::Destination(allowed, access) => Some(found.under_grant(allowed, *access)),
            _ => None,
        });
        let by_policy = self.rules.destinations.iter().flat_map(|patterns| patterns.iter());
        let coverage = by_person.chain(by_policy.map(|pattern| found.under_pattern(pattern))).max();
        match coverage.unwrap_or(Coverage::Nothing) {
            Coverage::Covered => Status::Allowed,
            Coverage::ProtectedBeneath => Status::Protected,
            _ if found.file.as_ref().is_some_and(|file| file.is_protected) => Status::Protected,
            _ if self.is_denied(found) => Status::Denied,
            Coverage::ReadsOnly => Status::ReadsOnly,
            Coverage::Nothing => Status::New,
        }
    }

    fn is_denied(&self, found: &CallDestination) -> bool {
        let denied = Denied::destination(&found.destination);
        self.state.denials.iter().any(|(known, _)| *known == denied)
    }

    /// A destination that cannot be read may be a denied one in another spelling.
    fn could_go_where_denied(&self) -> bool {
        let destinations = &self.facts.destinations;
        destinations.found.iter().any(|found| self.is_denied(found) && self.status(found) != Status::Allowed)
            || (destinations.has_unreadable() && !self.state.denials.is_empty())
    }

    /// A plain read gives nothing new to the server that the data came from, nor to one with no network.
    fn could_leak_sensitive_data(&self) -> bool {
        let facts = self.facts;
        let stays_in_folders = facts.destinations.are_all_folders() && !facts.destinations.runs_hooks;
        if self.exposure.sensitive().next().is_none() || stays_in_folders {
            return false;
        }
        let is_from_elsewhere = self.exposure.sensitive().any(|source| source.server != facts.server);
        !facts.destinations.is_empty() || (facts.has_network && (is_from_elsewhere || facts.write().is_some()))
    }

    /// In its own conversation a denial holds with no taint too. In another, it keeps grants from passing the call.
    fn was_call_denied(&self, is_tainted: bool) -> bool {
        if self.state.denials.is_empty() {
            return false;
        }
        let call = Denied::call(&self.facts.call_digest());
        let conversation = &self.facts.key.conversation;
        self.state.denials.iter().any(|(denied, place)| *denied == call && (is_tainted || place == conversation))
    }

    fn is_tool_granted(&self) -> bool {
        let Some(definition) = self.facts.definition() else { return false };
        let mut granted = self.state.grants.iter().filter_map(|grant| grant.permission.definition());
        self.rules.standing.exempts_write || granted.any(|granted| **granted == *definition)
    }
}
