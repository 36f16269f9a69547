//! Decisions that hold until something is revoked, so that a repeat call waits for no database.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU8};

use jiff::Timestamp;
use parking_lot::RwLock;
use quick_cache::sync::Cache;

use crate::conversation::{ACTIVITY_INTERVAL, IDLE_LIMIT};
use crate::decide::Allowed;
use crate::ids::Subject;
use crate::input::{DecisionInput, StateKey, Target};
use crate::rules::{Rules, StandingGrants};

const CAPACITY: usize = 20_000;
/// Nothing says when a conversation is over, so a decision goes once it has been unused for this many sweeps.
const MAX_UNUSED_SWEEPS: u8 = 5;

/// When each subject last lost a grant or a taint. One subject's revocation leaves the others' decisions alone.
#[derive(Default)]
pub struct Revocations(RwLock<Versions>);

#[derive(Default)]
struct Versions {
    current: u64,
    of_everybody: u64,
    by_subject: HashMap<Subject, u64>,
}

impl Revocations {
    /// Read this before the state. A decision on that state is then void after any later revocation.
    pub fn version(&self) -> u64 {
        self.0.read().current
    }

    pub fn revoke(&self, subject: &Subject) {
        if self.0.read().by_subject.len() >= CAPACITY {
            return self.revoke_all();
        }
        let versions = &mut *self.0.write();
        versions.current += 1;
        versions.by_subject.insert(subject.clone(), versions.current);
    }

    pub fn revoke_all(&self) {
        let versions = &mut *self.0.write();
        versions.current += 1;
        versions.of_everybody = versions.current;
        versions.by_subject.clear();
    }

    pub fn has_any_since(&self, version: u64, subject: &Subject) -> bool {
        let versions = self.0.read();
        *versions.by_subject.get(subject).unwrap_or(&versions.of_everybody) > version
    }
}

pub struct DecisionCache {
    /// The key has all that a spec or a policy contributes, so that an edit of either is a miss.
    entries: Cache<(StateKey, Target, StandingGrants), Arc<Entry>>,
    revocations: Arc<Revocations>,
}

struct Entry {
    allowed: Allowed,
    version: u64,
    /// When the store was last told that the conversation is active, in seconds.
    active_at: AtomicI64,
    unused_sweeps: AtomicU8,
}

pub struct CacheHit {
    pub allowed: Allowed,
    /// Whether the store should be told that the conversation is still active. The call need not wait for that.
    pub is_activity_due: bool,
}

impl DecisionCache {
    pub fn new(revocations: Arc<Revocations>) -> Self {
        Self { entries: Cache::new(CAPACITY), revocations }
    }

    pub fn get(&self, facts: &DecisionInput, rules: &Rules, now: Timestamp) -> Option<CacheHit> {
        let entry = self.entries.get(&(facts.key.clone(), facts.target.clone(), rules.standing))?;
        if !rules.outcome.always_passes() || self.revocations.has_any_since(entry.version, &facts.key.subject) {
            return None;
        }
        let mut is_activity_due = false;
        if facts.key.conversation.credential().is_some() {
            let age = now.as_second() - entry.active_at.load(Relaxed);
            // The stored time can be one interval older than this entry's.
            if !(0..(IDLE_LIMIT - ACTIVITY_INTERVAL).as_secs()).contains(&age) {
                return None;
            }
            is_activity_due = age >= ACTIVITY_INTERVAL.as_secs();
            if is_activity_due {
                entry.active_at.store(now.as_second(), Relaxed);
            }
        }
        entry.unused_sweeps.store(0, Relaxed);
        Some(CacheHit { allowed: entry.allowed.clone(), is_activity_due })
    }

    /// The decision's effects must have been stored. `version` is that of the revocations before its state was read.
    pub fn insert(&self, facts: &DecisionInput, rules: &Rules, allowed: &Allowed, version: u64, now: Timestamp) {
        // The other targets are rare, and their decisions depend on more than the key holds.
        if allowed.is_repeatable && matches!(facts.target, Target::Server { .. }) {
            let entry =
                Entry { allowed: allowed.clone(), version, active_at: now.as_second().into(), unused_sweeps: 0.into() };
            self.entries.insert((facts.key.clone(), facts.target.clone(), rules.standing), entry.into());
        }
    }

    /// Removes the decisions that have gone unused for several sweeps.
    pub fn sweep(&self) {
        self.entries.retain(|_, entry| entry.unused_sweeps.fetch_add(1, Relaxed) < MAX_UNUSED_SWEEPS);
    }
}
