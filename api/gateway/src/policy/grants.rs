//! The standing grants of the policies.

use std::collections::HashSet;
use std::sync::Arc;

use mcplane_crds::destination::Pattern;
use mcplane_crds::policy::StandingGrant;
use mcplane_destinations::real_path;

pub struct CompiledGrant {
    pub spec: StandingGrant,
    pub destinations: Arc<[Pattern]>,
}

impl CompiledGrant {
    /// On a laptop a folder's links are resolved now, so that a link which is made later cannot move the grant.
    pub fn new(policy: &str, spec: &StandingGrant, has_local_files: bool) -> Self {
        let mut destinations = Vec::new();
        for entry in &spec.destinations {
            match Pattern::parse(entry) {
                Ok(patterns) => destinations.extend(patterns),
                Err(cause) => {
                    tracing::error!(policy, entry, cause, "a granted destination is invalid, so it allows nothing")
                }
            }
        }
        for pattern in &mut destinations {
            if has_local_files && let Pattern::Folder(folder) = pattern {
                *folder = real_path(folder);
            }
        }
        Self { spec: spec.clone(), destinations: destinations.into() }
    }
}

/// The callers to whom a policy gives consent to some server, and whose conversation ids it does not trust.
#[derive(Default)]
pub struct StandingConsent {
    subjects: HashSet<String>,
    groups: HashSet<String>,
}

impl StandingConsent {
    pub fn of<'a>(grants: impl Iterator<Item = &'a StandingGrant>) -> Self {
        let mut all = Self::default();
        for grant in grants.filter(|grant| !grant.trust_conversation_ids && !grant.servers.is_empty()) {
            all.subjects.extend(grant.subjects.iter().cloned());
            all.groups.extend(grant.groups.iter().cloned());
        }
        all
    }

    pub fn includes(&self, subject: &str, groups: &[String]) -> bool {
        self.subjects.contains(subject) || groups.iter().any(|group| self.groups.contains(group))
    }
}
