//! Gathers what `decide` needs, and stores its effects. The rule itself is in `mcplane-decision`.

use std::sync::Arc;

use jiff::Timestamp;
use mcplane_crds::server::Trust;
use mcplane_decision::rules::{Definition, Guards, Rule, RuleAction, RuleInput};
use mcplane_decision::{
    Allowed, Approval, ApprovalKind, CacheHit, Decision, DecisionInput, Denial, Destinations, Digest, DisplayDetails,
    ReviewCause, Rules, ServerIdentity, StateKey, Target, decide,
};
use mcplane_store::StateRequest;
use mcplane_upstream::catalog::Tool;
use mcplane_upstream::connection::Link;

use super::Calls;
use super::call::Call;
use super::guarded::GuardedCall;
use crate::caller::Kind;
use crate::core::Core;
use crate::policy::{Admission, ServerPolicy};
use crate::problem::{ApprovalLink, Code, Extra, Problem, Result};
use crate::sandbox;
use crate::spec::invocation;

/// A call that is about to be decided.
#[derive(Clone)]
pub struct Authorization<'a> {
    call: &'a Call,
    link: Option<&'a Link>,
    tool: Option<&'a Tool>,
    pub facts: DecisionInput,
}

pub fn state_key(call: &Call, identity: ServerIdentity) -> StateKey {
    let caller = &call.auth.caller;
    let conversation = call.conversation.clone();
    StateKey { subject: caller.subject.clone(), credential: caller.credential.clone(), conversation, identity }
}

fn facts(call: &Call, identity: ServerIdentity, target: Target, name: &str) -> DecisionInput {
    DecisionInput {
        key: state_key(call, identity),
        target,
        server: call.server.clone(),
        method: call.method.clone(),
        name: name.into(),
        arguments: call.arguments.clone(),
        destinations: Destinations::default(),
        read_definition: None,
        is_sensitive: false,
        has_network: true,
        random: rand::random(),
        display: DisplayDetails::default(),
    }
}

impl<'a> Authorization<'a> {
    fn for_server(call: &'a Call, link: &'a Link, tool: Option<&'a Tool>) -> Self {
        let write = tool.filter(|tool| !tool.label.read_only).map(|tool| Digest::new(&*tool.approved.digest));
        let target = Target::Server { is_untrusted: link.server().spec.trust == Trust::Untrusted, write };
        let name = tool.map_or(&call.name, |tool| &tool.approved.name);
        Self { call, link: Some(link), tool, facts: facts(call, ServerIdentity::new(&*link.identity), target, name) }
    }

    /// The answer to a server's sampling request. It is a write, which grants name by its method.
    pub fn for_sampling(call: &'a Call, link: &'a Link) -> Self {
        let is_untrusted = link.server().spec.trust == Trust::Untrusted;
        let target = Target::Server { is_untrusted, write: Some(Digest::new(&*call.method)) };
        let facts = facts(call, ServerIdentity::new(&*link.identity), target, &call.method);
        Self { call, link: Some(link), tool: None, facts }
    }

    pub fn without_server(call: &'a Call, target: Target) -> Self {
        Self { call, link: None, tool: None, facts: facts(call, ServerIdentity::host(), target, &call.name) }
    }

    /// `destinations` are the values of the call's own.
    pub fn rule_input<'b>(&'b self, policy: &'b ServerPolicy, destinations: &'b [&'b str]) -> RuleInput<'b> {
        let caller = &self.call.auth.caller;
        let tool = self.facts.tool();
        RuleInput {
            caller: &caller.subject,
            groups: Some(&caller.groups),
            server: &policy.server.name,
            namespace: &policy.server.namespace,
            method: &self.facts.method,
            tool: tool.unwrap_or_default(),
            definition: Some(self.tool.map_or(Definition::unlisted(tool.is_none()), definition)),
            arguments: Some(&self.facts.arguments),
            destinations: (!self.facts.destinations.has_unreadable()).then_some(destinations),
        }
    }

    /// Evaluates the policies. A call that they deny with or without taint is refused here, before any state is read.
    /// With `is_real`, the call counts against the rate limits.
    pub fn apply_policy(&self, policy: &ServerPolicy, is_real: bool) -> Result<(Rules, Admission)> {
        let destinations = Vec::from_iter(self.facts.destinations.values());
        let input = self.rule_input(policy, &destinations);
        let outcome = policy.rules.evaluate_rules(&input);
        if let RuleAction::Deny(rule, failure) = outcome.action(false, false)
            && outcome.always_denies()
        {
            return Err(denial_problem(&Denial::Rule(rule.clone(), failure.clone())));
        }
        Ok((policy.with_grants(outcome, &self.call.auth.caller, self.facts.tool()), policy.admit(&input, is_real)?))
    }

    pub fn state_request(&self) -> StateRequest {
        StateRequest { key: self.facts.key.clone(), with_destinations: !self.facts.destinations.found.is_empty() }
    }

    /// Adds what only an approval holds. Most calls never need it.
    fn into_displayable(mut self, core: &Core) -> DecisionInput {
        let desired = core.desired();
        let caller = &self.call.auth.caller;
        self.facts.display.agent_groups = (caller.kind == Kind::Agent).then(|| caller.groups.clone());
        self.facts.display.client = caller.client.as_ref().map(|client| client.name.clone()).unwrap_or_default();
        self.facts.display.approval_timeout = desired.instance.as_ref().and_then(|it| it.spec.approval_timeout());
        if let Some(link) = self.link {
            let mut destination = invocation(&link.server().spec);
            // People put keys in the query of a URL.
            if link.server().spec.remote.is_some() {
                destination.truncate(destination.find('?').unwrap_or(destination.len()));
            }
            self.facts.display.destination = destination;
            let state = core.connections.sandbox(&link.planned);
            self.facts.display.reach = sandbox::summary(&link.planned, state.as_deref()).unwrap_or_default();
            for tool in link.catalog().iter().flat_map(|catalog| &catalog.tools).filter(|tool| tool.label.read_only) {
                self.facts.display.read_only_tools.push(tool.approved.name.clone());
            }
        }
        self.facts
    }
}

pub fn definition(tool: &Tool) -> Definition<'_> {
    Definition { read_only: tool.label.read_only, digest: &tool.approved.digest, json: &tool.approved.json }
}

impl Calls {
    /// The facts of a call to a server, with its destinations.
    pub(crate) async fn authorization<'a>(
        &self,
        call: &'a Call,
        link: &'a Link,
        tool: Option<&'a Tool>,
    ) -> Result<Authorization<'a>> {
        let (analysis, has_network) = self.analyse(call, link, tool).await?;
        let mut authorization = Authorization::for_server(call, link, tool);
        let facts = &mut authorization.facts;
        if !analysis.destinations.is_empty() {
            // A grant of a read must not pass the tool if it is later labelled a write.
            let definition = tool.map_or(&call.method, |tool| &tool.approved.digest);
            facts.read_definition = Some(Digest::new(format!("read:{definition}")));
        }
        facts.destinations = analysis.destinations;
        facts.is_sensitive = analysis.names_credential_file || tool.is_some_and(|tool| tool.label.sensitive);
        facts.has_network = has_network;
        Ok(authorization)
    }

    pub(crate) fn policy_for(&self, authorization: &Authorization) -> Arc<ServerPolicy> {
        self.core.compiled.current().policies.for_server(&authorization.call.server)
    }

    /// Decides by the policies, and by consent and taint. When this returns, the decision's effects are on disk.
    pub(crate) async fn authorize(&self, authorization: Authorization<'_>) -> Result<Allowed> {
        let policy = self.policy_for(&authorization);
        let (mut rules, admission) = authorization.apply_policy(&policy, true)?;
        if let Some(link) = authorization.link
            && !policy.call_guards.is_empty()
        {
            rules.guards = Box::pin(self.ask_guards(&authorization, link, &rules, &policy)).await?;
        }
        let allowed = self.decide_call(authorization, rules).await?;
        admission.keep();
        Ok(allowed)
    }

    /// Refuses as the decision does, if that would hold the call whatever the guards say.
    async fn ask_guards(
        &self,
        authorization: &Authorization<'_>,
        link: &Link,
        rules: &Rules,
        policy: &ServerPolicy,
    ) -> Result<Guards> {
        let possible = policy.call_guards.iter().map(|guard| Rule::of_guard(&guard.name, None).into()).collect();
        self.decide_call(authorization.clone(), Rules { guards: Guards::NotYetAsked(possible), ..rules.clone() })
            .await?;
        let guarded = GuardedCall::new(self, authorization.call, &authorization.facts.name, link.redactor())?;
        guarded.check_call(&policy.call_guards).await.map(Guards::Asked)
    }

    async fn decide_call(&self, authorization: Authorization<'_>, rules: Rules) -> Result<Allowed> {
        match self.cached(&authorization.facts, &rules) {
            Some(CacheHit { allowed, waiting, .. }) => {
                if !waiting.is_empty() && rules.guards.is_final() {
                    Box::pin(self.end_overtaken(&authorization.facts, &allowed, &waiting)).await?;
                }
                Ok(allowed)
            }
            None => Box::pin(self.decide_and_store(authorization, rules)).await,
        }
    }

    /// No rule or rate limit applies, but the policies still say how far a mark reaches.
    pub(crate) async fn decide_without_rules(&self, authorization: Authorization<'_>) -> Result<Allowed> {
        let standing = self.core.config().policies.standing_consent.for_caller(&authorization.call.auth.caller);
        self.decide_and_store(authorization, Rules { standing, ..Rules::default() }).await
    }

    fn cached(&self, facts: &DecisionInput, rules: &Rules) -> Option<CacheHit> {
        if !self.core.replicas.is_current() {
            return None;
        }
        let now = Timestamp::now();
        let hit = self.cache.get(facts, rules, now)?;
        if hit.is_activity_due {
            let store = self.core.store.clone();
            let key = facts.key.clone();
            tokio::spawn(async move {
                if let Err(error) = store.note_activity(key, now).await {
                    tracing::warn!(
                        error = &error as &dyn std::error::Error,
                        "cannot note that a conversation is active"
                    );
                }
            });
        }
        Some(hit)
    }

    /// Most decisions change nothing, or only taint their conversation. Those need no lock, so that a subject's
    /// conversations do not wait for each other. Any other is made again under the subject's lock.
    async fn decide_and_store(&self, authorization: Authorization<'_>, rules: Rules) -> Result<Allowed> {
        let store = &self.core.store;
        let call = authorization.call;
        let facts = authorization.facts.clone();
        let version = store.revocations().version();
        let request = authorization.state_request();
        let mut state = store.state(request.clone()).await?;
        let now = Timestamp::now();
        let (mut decision, effects) = decide(&facts, &state, &rules, now);
        let is_stored = match effects.sole_taint() {
            // If another call has tainted the conversation meanwhile, this one may now need review.
            Some(taint) => store.add_taint(&facts.key, taint.clone()).await?,
            None => effects.is_empty(),
        };
        state.apply(&facts.key, &facts.key, &effects, now);
        // A revocation may have been stored while this call waited for the database.
        if !is_stored || store.revocations().has_any_since(version, &facts.key.subject) {
            let facts = authorization.into_displayable(&self.core);
            let rules = rules.clone();
            let questions = facts.questions(&rules);
            let decide = move |state: &_, now| decide(&facts, state, &rules, now);
            (decision, state) = store.decide_under_lock(request, questions, decide).await?;
        }
        match decision {
            Decision::Allow(allowed) => {
                if facts.is_sensitive {
                    // Until then another replica could send the result on, by a state that it has cached.
                    self.core.replicas.wait_for_others().await;
                }
                if rules.guards.is_final() {
                    self.end_overtaken(&facts, &allowed, &state.waiting).await?;
                }
                self.cache.insert(facts.key, state, version, now);
                Ok(allowed)
            }
            Decision::Ask(approval) => {
                self.held.note(&approval);
                let link = self.approval_link(call, &facts, &approval);
                let (who, step) = if approval.audience.excludes_caller() {
                    ("an approver other than the user", "Show the user this link, to pass on")
                } else {
                    ("the user", "Show them this link")
                };
                let detail = format!(
                    "Nothing was sent: {who} has to approve {}. {step}: {} \
                     When they have approved, make the same call again.",
                    subject_matter(&approval),
                    link.url
                );
                let problem = Code::PermissionRequest.because(detail).with(Extra::Approval(link));
                Err(problem.held_by(&approval))
            }
            Decision::Deny(denial) => Err(match &denial {
                Denial::Person(approval) => {
                    let link = self.approval_link(call, &facts, approval);
                    denial_problem(&denial).with(Extra::Approval(link)).on_grounds(None, approval.rule_name())
                }
                _ => denial_problem(&denial),
            }),
        }
    }

    /// A model gets a link to show and never a command, which it might run itself.
    fn approval_link(&self, call: &Call, facts: &DecisionInput, approval: &Approval) -> ApprovalLink {
        let url = self.core.site.approval_url(call.auth.host.as_ref(), &approval.id);
        ApprovalLink {
            id: approval.id.to_string(),
            kind: approval.kind,
            url,
            call: facts.call_digest(),
            audience: approval.audience.clone(),
        }
    }
}

fn subject_matter(approval: &Approval) -> String {
    let taint = match &approval.tainted_by {
        Some(taint) if taint.is_assumed() => "the agent's own tools may have read untrusted content",
        _ => "the conversation has read untrusted content",
    };
    match approval.kind {
        ApprovalKind::ExternalTools => format!("using the MCP server \"{}\" in this conversation", approval.server),
        ApprovalKind::WriteReview if let Some(rule) = &approval.rule => {
            format!("this call, because of the rule {rule}")
        }
        ApprovalKind::WriteReview if approval.cause == ReviewCause::Sensitive => {
            "this call, because the conversation has read both sensitive data and untrusted content".to_owned()
        }
        ApprovalKind::WriteReview if approval.cause == ReviewCause::Denial => {
            "this call, because they have recently denied it or one to the same place".to_owned()
        }
        ApprovalKind::WriteReview if approval.is_read || !approval.destinations.is_empty() => {
            format!("where this call sends data, because {taint}")
        }
        ApprovalKind::WriteReview => format!("this write, because {taint}"),
        ApprovalKind::Install => format!("what the server \"{}\" would run or dial (as an admin)", approval.server),
    }
}

/// It is worded for a model.
pub fn denial_problem(denial: &Denial) -> Problem {
    let too_many_pending = |limit, whose| {
        Code::TooManyRequests
            .because(format!("Nothing was sent: {limit} approvals for {whose} are already waiting for a person."))
    };
    match denial {
        Denial::Person(approval) => Code::PermissionDenied.because(format!(
            "{} was asked to approve {}, and refused. Do not try again.",
            if approval.audience.excludes_caller() { "An approver" } else { "The user" },
            subject_matter(approval)
        )),
        Denial::Rule(rule, failure) => {
            let detail = match failure {
                None => format!("Nothing was sent: the rule {} denies this call. Do not try again.", rule.caption()),
                Some(failure) => {
                    format!("Nothing was sent: this call is denied because the rule {} {failure}.", rule.name)
                }
            };
            Code::PolicyDenied.because(detail).with(Extra::Rule(rule.name.clone()))
        }
        Denial::CredentialHasTooManyPending(limit) => too_many_pending(limit, "this credential"),
        Denial::SubjectHasTooManyPending(limit) => too_many_pending(limit, "the user's credentials"),
    }
}
