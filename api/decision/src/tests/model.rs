//! Random histories of calls, answers, revocations, policy edits and waiting. The decision, behind its cache, has to
//! agree at each call with a model that is written from the manual and shares no code with it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

type Name = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Call {
    credential: Name,
    conversation: Name,
    server: Name,
    tool: Name,
    argument: u8,
    host: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Policy {
    standing: StandingGrants,
    denies_write_2_if_tainted: bool,
    reviews_argument_1: bool,
    denies_b_if_sensitive: bool,
}

/// The conversation and the server. A review also has what is sent, and whether a rule asks for it.
type Question = (Name, Name, Option<(Sent, bool)>);
/// The tool, the argument and the host.
type Sent = (Name, u8, Option<Name>);

#[derive(Default)]
struct Model {
    /// The conversation or "*", the server, and the tool or "*" for consent.
    grants: HashSet<(Name, Name, Name)>,
    tainted: HashSet<Name>,
    has_read: HashSet<Name>,
    has_read_unasked: HashSet<Name>,
    /// A conversation or a credential, and the server that it has read sensitive data from.
    sensitive: HashSet<(Name, Name)>,
    /// The server, the host and whether writes are allowed.
    hosts: HashSet<(Name, Name, bool)>,
    /// The server, what was denied and in which conversation.
    denied_calls: HashSet<(Name, Sent, Name)>,
    denied_hosts: HashSet<(Name, Name)>,
    /// Whether the last call's review allows more than that call.
    can_widen: bool,
    /// A question, what was allowed once, and until which minute.
    allowed_once: Vec<(Question, Sent, i64)>,
    denied_until: HashMap<Question, i64>,
    last_used: HashMap<Name, i64>,
}

impl Model {
    fn touch(&mut self, conversation: Name, now: i64) {
        let last = self.last_used.insert(conversation, now);
        if conversation.starts_with("credential:") && last.is_some_and(|last| now - last >= 30) {
            self.revoke(conversation);
        }
    }

    fn revoke(&mut self, conversation: Name) {
        self.grants.retain(|grant| grant.0 != conversation);
        self.allowed_once.retain(|(question, ..)| question.0 != conversation);
    }

    /// "allow", "forbidden", "denied", or "ask" with the question.
    fn call(&mut self, call: Call, policy: Policy, now: i64) -> (Name, Option<Question>) {
        let Call { credential, conversation, server, tool, argument, host } = call;
        let sent = (tool, argument, host);
        self.touch(conversation, now);
        let granted = |what| [conversation, "*"].map(|place| self.grants.contains(&(place, server, what)));
        let ids_cost_nothing =
            policy.standing.carries_taint || self.grants.iter().any(|grant| (grant.0, grant.2) == ("*", "*"));
        let follows =
            ids_cost_nothing || conversation.starts_with("credential:") || self.has_read_unasked.contains(credential);
        let tainted = self.tainted.contains(conversation) || (follows && self.has_read.contains(credential));
        let holds = |mark: &&(Name, Name)| mark.0 == conversation || (follows && mark.0 == credential);
        let sources = Vec::from_iter(self.sensitive.iter().filter(holds).map(|mark| mark.1));
        let is_denied_by_rule = (policy.denies_write_2_if_tainted && tool == "write_2" && tainted)
            || (policy.denies_b_if_sensitive && host == Some("b.test") && !sources.is_empty());
        if is_denied_by_rule {
            return ("forbidden", None);
        }
        let mut needed = Vec::new();
        if granted("*") == [false; 2] && !policy.standing.consent {
            needed.push((conversation, server, None));
        }
        let is_write = tool.starts_with("write");
        let leaks = tainted && sources.iter().any(|source| *source != server || is_write || host.is_some());
        let was_denied =
            self.denied_calls.iter().any(|it| (it.0, it.1) == (server, sent) && (tainted || it.2 == conversation));
        let passes = if host.is_some() { self.new_host(call).is_none() } else { !is_write };
        let is_granted = (policy.standing.exempts_write || granted(tool) != [false; 2])
            && host.is_none_or(|host| !self.denied_hosts.contains(&(server, host)));
        let by_rule = policy.reviews_argument_1 && argument == 1;
        if by_rule || leaks || was_denied || (tainted && !passes && !is_granted) {
            needed.push((conversation, server, Some((sent, by_rule))));
        }
        self.can_widen = !by_rule && !leaks;
        let mut remaining = self.allowed_once.clone();
        for question in needed {
            match remaining.iter().position(|it| it.0 == question && it.1 == sent && it.2 > now) {
                Some(index) => drop(remaining.remove(index)),
                None if self.denied_until.get(&question).is_some_and(|until| *until > now) => return ("denied", None),
                None => return ("ask", Some(question)),
            }
        }
        self.allowed_once = remaining;
        if server != "trusted" {
            self.tainted.insert(conversation);
            self.has_read.insert(credential);
            if ids_cost_nothing {
                self.has_read_unasked.insert(credential);
            }
        }
        if tool == "secret" {
            self.sensitive.insert((conversation, server));
        }
        let carried = self.sensitive.iter().filter(|mark| mark.0 == conversation).map(|mark| (credential, mark.1));
        self.sensitive.extend(Vec::from_iter(carried));
        ("allow", None)
    }

    fn new_host(&self, call: Call) -> Option<Name> {
        let is_allowed = |host, writes| self.hosts.contains(&(call.server, host, writes));
        call.host.filter(|host| !is_allowed(host, true) && !is_allowed(host, call.tool.starts_with("write")))
    }

    fn answer(&mut self, question: Question, call: Call, resolution: Resolution, now: i64) {
        let (conversation, server, review) = question;
        let sent = (call.tool, call.argument, call.host);
        let what = if review.is_some() { call.tool } else { "*" };
        let can_widen = review.is_none() || self.can_widen;
        let new_host = review.and(self.new_host(call));
        if let Resolution::Allow(_) = resolution {
            self.denied_calls.retain(|it| (it.0, it.1) != (server, sent));
            self.denied_hosts.retain(|it| (it.0, Some(it.1)) != (server, new_host));
        }
        match resolution {
            Resolution::Deny => {
                self.denied_until.insert(question, now + 5);
                self.denied_calls.insert((server, sent, conversation));
                self.denied_hosts.extend(new_host.map(|host| (server, host)));
            }
            Resolution::Allow(Some(Scope::Always)) if can_widen => drop(self.grants.insert(("*", server, what))),
            Resolution::Allow(Some(Scope::Conversation)) if can_widen => {
                self.grants.insert((conversation, server, what));
            }
            Resolution::Allow(Some(Scope::Destinations)) if can_widen && let Some(host) = new_host => {
                self.hosts.insert((server, host, call.tool.starts_with("write")));
            }
            Resolution::Allow(_) => self.allowed_once.push((question, sent, now + 15)),
        }
    }
}

fn random_call(random: &mut StdRng) -> Call {
    let (credential, own) = *[("a", "credential:a"), ("b", "credential:b")].choose(random).unwrap();
    Call {
        credential,
        conversation: [own, own, "one", "two"].choose(random).unwrap(),
        server: ["web", "web", "trusted"].choose(random).unwrap(),
        tool: if random.random_bool(0.03) {
            "secret"
        } else {
            ["read", "read", "write_1", "write_2"].choose(random).unwrap()
        },
        host: *[None, None, Some("a.test"), Some("b.test")].choose(random).unwrap(),
        argument: u8::from(random.random_bool(0.2)),
    }
}

fn random_policy(random: &mut StdRng) -> Policy {
    let consent = random.random_bool(0.3);
    let standing = StandingGrants {
        consent,
        exempts_write: consent && random.random_bool(0.3),
        carries_taint: consent && random.random_bool(0.6),
        is_coding_agent: false,
    };
    Policy {
        standing,
        denies_write_2_if_tainted: random.random_bool(0.3),
        reviews_argument_1: random.random_bool(0.4),
        denies_b_if_sensitive: random.random_bool(0.3),
    }
}

fn rules_of(policy: Policy) -> ServerRules {
    let rules = [
        (policy.denies_write_2_if_tainted, ("tainted && tool == 'write_2'", Action::Deny)),
        (policy.reviews_argument_1, ("arguments.n == 1", Action::Review)),
        (policy.denies_b_if_sensitive, ("sensitive && 'b.test' in destinations", Action::Deny)),
    ];
    // A rule keeps its place and so its name, which is part of its question.
    compile(&rules.map(|(is_on, (when, action))| (if is_on { when } else { "false" }, action)))
}

fn facts_of(from: Call) -> DecisionInput {
    let arguments = format!(r#"{{"n":{},"url":"{}"}}"#, from.argument, from.host.unwrap_or_default()).into();
    let is_sensitive = from.tool == "secret";
    let facts =
        DecisionInput { arguments, is_sensitive, ..call(from.credential, from.conversation, from.server, from.tool) };
    from.host.into_iter().fold(facts, to_host)
}

#[test]
fn the_decision_and_its_cache_agree_with_a_simple_model() {
    let mut seen = BTreeMap::<Name, usize>::new();
    for seed in 0..250 {
        let random = &mut StdRng::seed_from_u64(seed);
        let revocations = Arc::new(Revocations::default());
        let cache = DecisionCache::new(revocations.clone());
        let ann = Subject::new("ann");
        let mut records = Records::default();
        let mut model = Model::default();
        let mut policy = Policy::default();
        let mut compiled = rules_of(policy);
        let mut now = 0;
        let mut call = random_call(random);
        for step in 0..200 {
            let id = ConversationId::new(call.conversation);
            match random.random_range(0..100) {
                0..6 => now += [1, 4, 5, 14, 15, 28, 29, 30].choose(random).unwrap(),
                6..8 => {
                    policy = random_policy(random);
                    compiled = rules_of(policy);
                }
                8..11 => {
                    model.revoke(call.conversation);
                    records.revoke(&id);
                    revocations.revoke(&ann);
                }
                11..13 => {
                    model.grants.retain(|grant| grant.0 != "*");
                    model.hosts.clear();
                    records.grants.retain(|grant| grant.scope != GrantScope::Always);
                    revocations.revoke(&ann);
                }
                13..19 => {
                    model.tainted.remove(call.conversation);
                    records.taints.remove(&TaintKey::Conversation(id.clone()));
                    model.sensitive.retain(|mark| mark.0 != call.conversation);
                    records.sensitive.retain(|(key, _)| *key != TaintKey::Conversation(id.clone()));
                    if random.random() {
                        let own = TaintKey::Credential(CredentialId::new(call.credential));
                        model.sensitive.retain(|mark| mark.0 != call.credential);
                        records.sensitive.retain(|(key, _)| *key != own);
                        model.has_read.remove(call.credential);
                        model.has_read_unasked.remove(call.credential);
                        records.taints.remove(&TaintKey::Credential(CredentialId::new(call.credential)));
                        records.taints.remove(&TaintKey::UnaskedCredential(CredentialId::new(call.credential)));
                    }
                    revocations.revoke(&ann);
                }
                // Otherwise the last call is repeated, as agents do once they have an answer.
                19..65 => call = random_call(random),
                _ => {}
            }

            let (expected, question) = model.call(call, policy, now);
            let context = format!("seed {seed}, step {step}: {call:?} under {policy:?}");
            let facts = facts_of(call);
            let rules = evaluate(&compiled, policy.standing, &facts);
            *seen.entry(expected).or_default() += 1;
            if let Some(hit) = cache.get(&facts, &rules, minute(now)) {
                assert_eq!(expected, "allow", "{context}");
                if hit.is_activity_due {
                    records.note_activity(&facts.key.conversation, minute(now));
                }
                *seen.entry("cached").or_default() += 1;
            } else {
                let version = revocations.version();
                let before = records.clone();
                let (decision, effects) = records.decide(&facts, &rules, minute(now));
                if effects.activity == Some(Activity::ResumedAfterIdle) || effects.voids_cache {
                    revocations.revoke(&ann);
                }
                let actual = match &decision {
                    Decision::Allow(_) => "allow",
                    Decision::Ask(_) => "ask",
                    Decision::Deny(_) => summary(&decision),
                };
                assert_eq!(actual, expected, "{context}");

                // A decision that shares a transaction with this one has to see what it would see afterwards.
                let next = facts_of(if random.random() { call } else { random_call(random) });
                let next_rules = evaluate(&compiled, policy.standing, &next);
                let mut batched = before.state(&next, &next_rules, minute(now));
                batched.apply(&next.key, &facts.key, &effects, minute(now));
                let [in_batch, alone] = [batched, records.state(&next, &next_rules, minute(now))].map(|state| {
                    let (decision, effects) = decide(&next, &state, &next_rules, minute(now));
                    (summary(&decision), effects.activity, effects.taints, effects.sensitive, effects.approvals.len())
                });
                assert_eq!(in_batch, alone, "{context}");

                match (decision, question) {
                    (Decision::Allow(_), _) => {
                        cache.insert(
                            facts.key.clone(),
                            records.state(&facts, &rules, minute(now)),
                            version,
                            minute(now),
                        );
                    }
                    (Decision::Ask(approval), Some(question)) => {
                        assert_eq!(approval.kind == ApprovalKind::WriteReview, question.2.is_some(), "{context}");
                        let scope =
                            [Scope::Call, Scope::Destinations, Scope::Conversation, Scope::Always].choose(random);
                        let allow = Resolution::Allow(scope.copied());
                        let resolution = if random.random_bool(0.15) { Resolution::Deny } else { allow };
                        model.answer(question, call, resolution, now);
                        // As the store does.
                        if matches!(resolution, Resolution::Deny)
                            || (question.2.is_none() && scope == Some(&Scope::Always))
                        {
                            revocations.revoke(&ann);
                        }
                        records.resolve(*approval, resolution, minute(now));
                    }
                    _ => {}
                }
            }
            let is_tainted = records.taints.contains_key(&TaintKey::Conversation(facts.key.conversation));
            assert_eq!(is_tainted, model.tainted.contains(call.conversation), "{context}");
        }
    }
    for outcome in ["allow", "cached", "ask", "denied", "forbidden"] {
        assert!(seen[outcome] > 200, "the histories are too narrow: {seen:?}");
    }
}
