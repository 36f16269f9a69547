use super::*;

const OWN: &str = "credential:a";
pub const CONSENT: StandingGrants =
    StandingGrants { consent: true, exempts_write: false, carries_taint: true, is_coding_agent: false };

fn taint() -> Option<Taint> {
    Some(Taint { server: "web".into(), tool: "read".into(), time: minute(0), credential: None })
}

pub fn grant(scope: GrantScope, permission: Permission) -> Grant {
    Grant {
        id: GrantId::new("grant"),
        subject: Subject::new("ann"),
        scope,
        server: "web".into(),
        identity: ServerIdentity::new("web"),
        permission,
        granted_by: Subject::new("ann"),
        granted_at: minute(0),
    }
}

/// The state that the words describe.
pub fn state(words: &str) -> State {
    let here = || GrantScope::Conversation(ConversationId::new("chat"));
    let write = |definition| Permission::Write { tool: "write".into(), definition: Digest::new(definition) };
    let mut state = State::default();
    for word in words.split_whitespace() {
        match word {
            "consent" => state.grants.push(grant(here(), Permission::Consent)),
            "always" => {
                state.grants.push(grant(GrantScope::Always, Permission::Consent));
                state.has_always_consent = true;
            }
            "always-elsewhere" => state.has_always_consent = true,
            "granted" => state.grants.push(grant(here(), write("write"))),
            "granted-before-a-change" => state.grants.push(grant(here(), write("older"))),
            "tainted" => state.conversation.taint = taint(),
            "credential" => state.credential.taint = taint(),
            "unasked" => {
                state.credential.taint = taint();
                state.has_unasked_taint = true;
            }
            "sensitive" => state.conversation.sensitive.extend(taint()),
            "sensitive-credential" => state.credential.sensitive.extend(taint()),
            "100-pending" => state.pending = PendingCounts { of_subject: 100, of_credential: 100 },
            "999-pending" => state.pending = PendingCounts { of_subject: 999, of_credential: 99 },
            "1000-pending" => state.pending = PendingCounts { of_subject: 1000, of_credential: 0 },
            _ => panic!("{word}"),
        }
    }
    state
}

fn new_taints(effects: &Effects) -> String {
    let word = |(key, _): &(TaintKey, Taint)| match key {
        TaintKey::Conversation(_) => "tainted",
        TaintKey::Credential(_) => "credential",
        TaintKey::UnaskedCredential(_) => "unasked",
    };
    effects.taints.iter().map(word).collect::<Vec<_>>().join(" ")
}

pub fn ask(records: &mut Records, facts: &DecisionInput, rules: &Rules, now: Timestamp) -> Approval {
    match records.decide(facts, rules, now).0 {
        Decision::Ask(approval) => *approval,
        other => panic!("nobody was asked: {}", summary(&other)),
    }
}

#[test]
fn consent_grants_and_taint() {
    let none = StandingGrants::default();
    let trusting = StandingGrants { carries_taint: false, ..CONSENT };
    let exempting = StandingGrants { exempts_write: true, ..CONSENT };
    let rows = [
        ("web", "read", "", none, "external_tools", ""),
        ("web", "write", "tainted granted", none, "external_tools", ""),
        ("web", "read", "consent", none, "consent", "tainted credential"),
        ("web", "read", "consent tainted credential", none, "consent", ""),
        ("web", "read", "always", none, "standing_grant", "tainted credential unasked"),
        ("web", "read", "always consent", none, "standing_grant", "tainted credential unasked"),
        ("web", "read", "", CONSENT, "standing_grant", "tainted credential unasked"),
        ("web", "read", "", trusting, "standing_grant", "tainted credential"),
        ("trusted", "read", "consent", none, "consent", ""),
        ("web", "write", "consent", none, "consent", "tainted credential"),
        ("web", "write", "consent tainted", none, "write_review", ""),
        ("trusted", "write", "consent tainted", none, "write_review", ""),
        ("web", "write", "consent tainted credential granted", none, "consent", ""),
        ("web", "write", "consent tainted granted-before-a-change", none, "write_review", ""),
        ("web", "write", "tainted credential unasked", exempting, "standing_grant", ""),
        ("web", "write", "consent credential", none, "consent", "tainted"),
        ("web", "write", "consent unasked", none, "write_review", ""),
        ("web", "write", "consent always-elsewhere credential", none, "write_review", ""),
        ("web", "write", "always credential", none, "write_review", ""),
        ("web", "write", "credential", CONSENT, "write_review", ""),
        ("web", "write", "credential", trusting, "standing_grant", "tainted"),
        ("web", "read", "100-pending", none, "credential_full", ""),
        ("web", "read", "999-pending", none, "external_tools", ""),
        ("web", "read", "1000-pending", none, "subject_full", ""),
        ("web", "read", "consent 1000-pending", none, "consent", "tainted credential"),
    ];
    for (server, tool, words, standing, expected, taints) in rows {
        let rules = Rules { standing, ..Rules::default() };
        let (decision, effects) = decide(&call("a", "chat", server, tool), &state(words), &rules, minute(0));
        assert_eq!((summary(&decision), &*new_taints(&effects)), (expected, taints), "{server} {tool} with {words}");
        assert_eq!(effects.approvals.len(), usize::from(matches!(decision, Decision::Ask(_))));
    }
}

#[test]
fn rules_win_over_every_grant() {
    use Action::{Deny, Review};
    let exempting = StandingGrants { exempts_write: true, ..CONSENT };
    let rows: [(&[_], _, _); 8] = [
        (&[("false", Deny)], "", "standing_grant"),
        (&[("true", Review)], "granted", "write_review"),
        (&[("true", Review), ("true", Deny)], "granted", "forbidden"),
        (&[("tainted", Deny)], "", "standing_grant"),
        (&[("tainted", Deny)], "tainted", "forbidden"),
        (&[("tainted", Deny)], "credential", "forbidden"),
        (&[("tool ==", Review)], "", "forbidden"),
        (&[("arguments.missing == 1", Review)], "", "forbidden"),
    ];
    for (rules, words, expected) in rows {
        let facts = call("a", "chat", "web", "write");
        let (decision, _) = decide(&facts, &state(words), &evaluate(&compile(rules), exempting, &facts), minute(0));
        assert_eq!(summary(&decision), expected, "{rules:?} with {words}");
    }
}

#[test]
fn applications_the_setup_server_and_installs() {
    let install = Target::Install { plan: Digest::new("plan"), is_test: false };
    let rows = [
        (Target::Application, "chat", "", "no_review_needed", ""),
        (Target::Application, "chat", "tainted", "write_review", ""),
        (Target::Application, "chat", "tainted granted", "no_review_needed", ""),
        (Target::Application, "chat", "credential", "no_review_needed", ""),
        (Target::Application, "chat", "unasked", "write_review", ""),
        (Target::Application, OWN, "credential", "write_review", ""),
        (Target::Listing, "chat", "", "no_review_needed", "tainted credential"),
        (Target::Listing, OWN, "", "no_review_needed", "tainted credential unasked"),
        (Target::Setup, "chat", "", "setup", "tainted credential unasked"),
        (Target::Setup, "chat", "tainted credential", "setup", "unasked"),
        (install, "chat", "always granted", "install", ""),
    ];
    for (target, conversation, words, expected, taints) in rows {
        let facts = DecisionInput { target, ..call("a", conversation, "web", "write") };
        let (decision, effects) = decide(&facts, &state(words), &Rules::default(), minute(0));
        assert_eq!((summary(&decision), &*new_taints(&effects)), (expected, taints), "{:?} {words}", facts.target);
    }
}

#[test]
fn the_use_of_an_approval_is_an_effect_for_every_target_and_a_test_leaves_it_for_the_install() {
    let plan = Digest::new("plan");
    let server = call("a", "chat", "web", "write").target;
    let install = Target::Install { plan: plan.clone(), is_test: false };
    for target in [server, Target::Application, Target::Setup, install.clone()] {
        let facts = DecisionInput { target, ..call("a", "chat", "web", "write") };
        let rules = if facts.target == install { compile(&[]) } else { compile(&[("true", Action::Review)]) };
        let rules = evaluate(&rules, CONSENT, &facts);
        let mut records = Records::default();
        let approval = ask(&mut records, &facts, &rules, minute(0));
        records.resolve(approval.clone(), Resolution::Allow(Some(Scope::Always)), minute(1));
        if facts.target == install {
            let test = DecisionInput { target: Target::Install { plan: plan.clone(), is_test: true }, ..facts.clone() };
            assert!(
                matches!(records.decide(&test, &rules, minute(2)), (Decision::Allow(_), effects) if effects.is_empty())
            );
        }
        let (decision, effects) = records.decide(&facts, &rules, minute(2));
        assert!(matches!(decision, Decision::Allow(_)), "{:?}", facts.target);
        let [entry] = &effects.audit[..] else { panic!("{:?} has no entry", facts.target) };
        assert_eq!((&*entry.details.reason, entry.details.approval.as_deref()), ("used", Some(&*approval.id)));
        ask(&mut records, &facts, &rules, minute(2));
    }
}

#[test]
fn a_question_an_allowed_call_and_a_denial_each_expire() {
    let rules = Rules::default();
    let read = || call("a", "chat", "web", "read");
    let mut asked = Records::default();
    let first = ask(&mut asked, &read(), &rules, minute(0));
    assert_eq!(ask(&mut asked.clone(), &read(), &rules, minute(14)).id, first.id);
    assert_ne!(ask(&mut asked.clone(), &read(), &rules, minute(15)).id, first.id);
    let once = Resolution::Allow(Some(Scope::Call));
    let rows = [(once, 14, "consent"), (once, 15, "external_tools"), (Resolution::Deny, 4, "denied")];
    for (resolution, later, expected) in rows.into_iter().chain([(Resolution::Deny, 5, "external_tools")]) {
        let mut records = asked.clone();
        records.resolve(first.clone(), resolution, minute(0));
        assert_eq!(summary(&records.decide(&read(), &rules, minute(later)).0), expected, "{resolution:?} {later}");
    }
}

#[test]
fn thirty_idle_minutes_end_consent_and_leave_the_taint() {
    let rules = Rules::default();
    let mut records = Records::default();
    let read = || call("a", OWN, "web", "read");
    let first = ask(&mut records, &read(), &rules, minute(0));
    records.resolve(first, Resolution::Allow(None), minute(0));
    for busy in [1, 29, 58] {
        assert_eq!(summary(&records.decide(&read(), &rules, minute(busy)).0), "consent", "minute {busy}");
    }
    let again = ask(&mut records, &read(), &rules, minute(88));
    assert_eq!(again.kind, ApprovalKind::ExternalTools);
    records.resolve(again, Resolution::Allow(None), minute(88));
    assert_eq!(ask(&mut records, &call("a", OWN, "web", "write"), &rules, minute(89)).kind, ApprovalKind::WriteReview);
}

#[test]
fn a_revocation_ends_only_its_own_subjects_cached_decisions() {
    let revocations = std::sync::Arc::new(Revocations::default());
    let cache = DecisionCache::new(revocations.clone());
    let rules = Rules { standing: CONSENT, ..Rules::default() };
    let ann = call("a", "chat", "web", "read");
    let bob = DecisionInput { key: StateKey { subject: Subject::new("bob"), ..ann.key.clone() }, ..ann.clone() };
    let hits = || [&ann, &bob].map(|facts| cache.get(facts, &rules, minute(0)).is_some());

    // Ann's decision was under way during her revocation.
    let version = revocations.version();
    revocations.revoke(&ann.key.subject);
    for facts in [&ann, &bob] {
        cache.insert(facts.key.clone(), state("tainted unasked"), version, minute(0));
    }
    assert_eq!(hits(), [false, true]);
    cache.insert(ann.key.clone(), state("tainted unasked"), revocations.version(), minute(0));
    assert_eq!(hits(), [true, true]);
    revocations.revoke_all();
    assert_eq!(hits(), [false, false]);
}
