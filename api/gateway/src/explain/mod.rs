//! Why a caller can or cannot see and call a tool. It runs a call's own steps, and drops the decision's effects.

mod replay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use mcplane_crds::gate;
use mcplane_crds::instance::Role;
use mcplane_crds::toolset::Mode;
use mcplane_decision::audit::{AuditDecision, Cause};
use mcplane_decision::rules::{RuleInput, ServerRules};
use mcplane_decision::{ApprovalKind, ConversationId, Decision, DecisionInput, Denial, ReviewCause, decide};
use mcplane_upstream::catalog::Naming;
use mcplane_upstream::connection::Link;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::replay::{Proposal, Replay};
use crate::caller::{Caller, ClientFacts, Kind};
use crate::calls::authorize::denial_problem;
use crate::calls::{Call, Calls, TOOL_CALL, arguments_of};
use crate::card::CardData;
use crate::conversations::parse_id;
use crate::identity::{Auth, StoredToken, Token};
use crate::problem::{Code, Problem, Result, bail};
use crate::toolset::{CALL_TOOL, READ_MORE, wrapped_call};

/// The credential of a caller who is named by subject.
const EXPLAIN_CREDENTIAL: &str = "explain";
/// How many tokens, servers or toolsets a message lists.
const MAX_NAMED: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Inquiry")]
pub struct ExplainRequest {
    /// The name to call it by: full, short or a toolset's. With `server`, also that server's own name for it.
    tool: String,
    server: Option<String>,
    #[schemars(with = "Option<serde_json::Value>")]
    arguments: Option<Box<RawValue>>,
    /// The id of the token that calls. By default, the asker's own.
    token_id: Option<String>,
    /// In place of a token: an agent of this subject.
    subject: Option<String>,
    #[serde(default)]
    groups: Vec<String>,
    /// The subject's role. By default what the role bindings give, or else that of its only agent token.
    role: Option<Role>,
    toolset: Option<String>,
    /// By default, the token's own.
    conversation: Option<String>,
    /// The absolute folder that the agent works in. It counts only for a token that was issued for `connect`.
    project: Option<PathBuf>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Explanation {
    /// Whether the caller finds the tool in a list or by search.
    pub visible: bool,
    pub decision: AuditDecision,
    /// As the audit trail would give it.
    pub reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Where the call would send data.
    pub destinations: Vec<String>,
    pub steps: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Reasoning")]
pub struct Step {
    pub check: &'static str,
    /// `pass`, `match`, `ask` or `deny`.
    pub outcome: &'static str,
    pub detail: String,
}

impl Explanation {
    /// Guards are not asked, so they may still refuse what is allowed here.
    pub fn has_guards(&self) -> bool {
        self.steps.iter().any(|step| step.check == "guard")
    }

    fn note(&mut self, check: &'static str, outcome: &'static str, detail: impl Into<String>) {
        self.steps.push(Step { check, outcome, detail: detail.into() });
    }

    fn decide(&mut self, decision: AuditDecision, reason: &'static str) {
        self.decision = decision;
        self.reason = reason;
    }

    /// The value of a step that passed. One that did not ends the explanation, with what the caller would be told.
    fn require<T>(&mut self, check: &'static str, step: Result<T>, why: Option<&str>) -> Option<T> {
        let refuse = |problem: Problem| {
            self.decide(AuditDecision::Deny, problem.code.into());
            self.note(check, "deny", why.map_or(problem.detail, Into::into));
        };
        step.map_err(refuse).ok()
    }

    fn allow_own(&mut self, toolset: &str, tool: &str) {
        self.visible = true;
        self.decide(AuditDecision::Allow, "no_review_needed");
        let detail = format!("{toolset} answers {tool} itself. Nothing is sent, so no consent, rule or limit applies.");
        self.note("toolset", "pass", detail);
    }

    /// One of Search mode's own tools. Only `call_tool` goes on, as the call that it wraps.
    fn unwrap_own(&mut self, toolset: &str, tool: &str, arguments: &str) -> Option<(String, String)> {
        self.visible = true;
        if tool != CALL_TOOL {
            self.allow_own(toolset, tool);
            return None;
        }
        let wrapped =
            wrapped_call(arguments).and_then(|(name, given)| Ok((name, arguments_of(given.as_deref())?.into())));
        let (name, arguments) = self.require("toolset", wrapped, None)?;
        self.note("toolset", "pass", format!("{toolset} has {tool}, which counts as a call of {name}."));
        self.visible = false;
        Some((name, arguments))
    }

    fn note_rules(&mut self, rules: &ServerRules, input: &RuleInput) {
        rules.evaluate_each(input, |rule, outcomes| {
            let words = outcomes.each_ref().map(|outcome| match outcome {
                Ok(true) => format!("matches, with the action {:?}", rule.spec.action),
                Ok(false) => "does not match".into(),
                Err(failure) => failure.to_string(),
            });
            let [clean, tainted, sensitive, both] = &words;
            let name = &rule.name;
            let mut detail = if clean == tainted {
                format!("{name} {clean}.")
            } else {
                format!("{name} {clean} while the conversation is untainted. Once tainted, it {tainted}.")
            };
            if sensitive == both && (clean, tainted) != (sensitive, both) {
                detail += &format!(" Once sensitive, it {sensitive}.");
            } else if (clean, tainted) != (sensitive, both) {
                detail += &format!(" Once sensitive, it {sensitive}, and with taint as well it {both}.");
            }
            let can_match = outcomes.iter().any(|outcome| !matches!(outcome, Ok(false)));
            self.note("rule", if can_match { "match" } else { "pass" }, detail);
        });
    }

    fn note_destinations(&mut self, facts: &DecisionInput) {
        self.destinations = facts.destinations.values().map(Into::into).collect();
        self.destinations.dedup();
        if !self.destinations.is_empty() {
            self.note("destinations", "pass", format!("It sends data to {}.", self.destinations.join(", ")));
        }
        if facts.is_sensitive {
            self.note("sensitive", "match", "It reads sensitive data, and so would mark the conversation.");
        }
    }

    fn conclude(&mut self, decision: Decision) -> Option<()> {
        let (approval, is_open) = match decision {
            Decision::Allow(allowed) => {
                let by = allowed.approver.map(|approver| format!(", from {approver}")).unwrap_or_default();
                self.decide(AuditDecision::Allow, allowed.reason.into());
                self.note("consent", "pass", format!("The call has permission ({}{by}).", self.reason));
                self.note("review", "pass", "It needs no review, or has passed it.");
                return Some(());
            }
            Decision::Ask(approval) => (approval, true),
            Decision::Deny(Denial::Person(approval)) => (approval, false),
            Decision::Deny(denial) => {
                let check = if matches!(denial, Denial::Rule(..)) { "policy" } else { "consent" };
                return self.require(check, Err(denial_problem(&denial)), None);
            }
        };
        let (check, why) = match (&approval.rule, &approval.tainted_by) {
            (Some(rule), _) if approval.audience.excludes_caller() => {
                ("review", format!("The rule {rule} asks for review by its approvers, and never by the caller."))
            }
            (Some(rule), _) => ("review", format!("The rule {rule} asks for review.")),
            (_, Some(taint))
                if approval.cause == ReviewCause::Taint
                    && !taint.is_assumed()
                    && approval.destinations.is_empty()
                    && approval.obstacles.is_empty() =>
            {
                ("review", format!("It is a write, and {} has tainted the conversation.", taint.source()))
            }
            _ if approval.kind == ApprovalKind::WriteReview => ("review", CardData::from(&*approval).summary()),
            _ => ("consent", "Nobody has allowed this server in the conversation, and no standing grant does.".into()),
        };
        if approval.kind == ApprovalKind::WriteReview {
            self.note("consent", "pass", "The server is allowed in the conversation.");
        }
        if !is_open {
            return self.require(check, Err(Code::PermissionDenied.because(why + " A person has just refused.")), None);
        }
        self.cause = Cause::of_review(&approval);
        self.decide(AuditDecision::Ask, approval.kind.into());
        self.note(check, "ask", why + " A person would be asked.");
        Some(())
    }
}

fn caption(token: &Token) -> String {
    let id = &token.caller.credential;
    if token.name.is_empty() { id.to_string() } else { format!("{id} (\"{}\")", token.name) }
}

pub struct Explainer {
    pub(crate) calls: Arc<Calls>,
}

impl Explainer {
    pub async fn explain(&self, admin: &Caller, request: &ExplainRequest) -> Result<Explanation> {
        admin.require_admin()?;
        let stored = self.caller_of(admin, request)?;
        let conversation = request.conversation.as_deref().map(parse_id).transpose()?;
        let conversation = conversation.unwrap_or_else(|| ConversationId::implicit(&stored.token.caller.credential));
        let arguments = arguments_of(request.arguments.as_deref().map(RawValue::get))?;
        let mut explanation = Explanation::default();
        self.run_checks(&stored, request, conversation, &arguments, &mut explanation).await;
        Ok(explanation)
    }

    fn caller_of(&self, admin: &Caller, request: &ExplainRequest) -> Result<StoredToken> {
        let ExplainRequest { token_id, subject, groups, role, .. } = request;
        let token = match (token_id, subject, groups.is_empty() && role.is_none()) {
            (None, None, true) => Token::unnamed(admin.clone()),
            (Some(id), None, true) => return self.calls.identity.tokens.by_id(id),
            (None, Some(subject), _) => self.agent_of(subject, groups, *role)?,
            _ => bail!(InvalidRequest, "Give a token's id, or a subject with its groups and role."),
        };
        Ok(StoredToken { token: token.into(), provider: None })
    }

    /// A subject with no role can call only with a token. If it has several, they may differ in all that matters.
    fn agent_of(&self, subject: &str, groups: &[String], role: Option<Role>) -> Result<Token> {
        let desired = self.calls.core.desired();
        let claimed = desired.instance.as_deref().filter(|instance| gate::is_claimed(Some(instance)));
        let bound = claimed.map_or(Role::Guest, |instance| instance.spec.role_of(subject, groups));
        let mut tokens =
            if role.is_none() && bound == Role::Guest { self.calls.identity.tokens.list() } else { Vec::new() };
        tokens.retain(|token| {
            token.caller(true).is_ok_and(|caller| &*caller.subject == subject && caller.kind == Kind::Agent)
        });
        let mut token = match &tokens[..] {
            [] => Token::unnamed(Caller::new(EXPLAIN_CREDENTIAL, subject, role.unwrap_or(bound), Kind::Agent)),
            [only] => Token::clone(only),
            several => {
                let some = Vec::from_iter(several.iter().take(MAX_NAMED).map(|token| caption(token))).join(", ");
                let count = several.len();
                bail!(
                    InvalidRequest,
                    "{subject} has {count} agent tokens and no role of its own. Name a role, or a token: {some}."
                );
            }
        };
        if !groups.is_empty() {
            Arc::make_mut(&mut token.caller).groups = groups.to_vec();
        }
        Ok(token)
    }

    async fn run_checks(
        &self,
        stored: &StoredToken,
        request: &ExplainRequest,
        conversation: ConversationId,
        arguments: &str,
        explanation: &mut Explanation,
    ) -> Option<()> {
        let named = request.toolset.as_deref();
        let caller = explanation.require("caller", stored.caller(&self.calls.core.desired()), None)?;
        explanation.require("caller", caller.require_writer(), None)?;
        let caller = match &request.project {
            Some(folder) => self.in_project(caller, folder, explanation),
            None => caller,
        };
        let Caller { subject, groups, credential, .. } = &*caller;
        let holder = if &**credential == EXPLAIN_CREDENTIAL {
            subject.to_string()
        } else {
            format!("{subject}, with the credential {},", caption(&stored.token))
        };
        explanation.note("caller", "pass", format!("{holder} may use tools, and has the groups {groups:?}."));

        let toolsets = &self.calls.core.config().toolsets;
        let is_declared = named.or(caller.toolset.as_deref()).is_some_and(|name| toolsets.contains_key(name));
        let found = self.calls.access.toolset(&caller, named);
        let is_closed = is_declared && found.as_ref().is_err_and(|problem| problem.code == Code::NotFound);
        let why = is_closed.then_some("The toolset's access leaves the caller out.");
        let toolset = explanation.require("toolset", found, why)?;
        let own = toolset.as_ref().filter(|toolset| request.server.is_none() && toolset.owns(&request.tool));
        let wrapped = match own {
            Some(toolset) => Some(explanation.unwrap_own(&toolset.name, &request.tool, arguments)?),
            None => None,
        };
        let (tool, arguments) = wrapped.as_ref().map_or((&request.tool, arguments), |(tool, given)| (tool, given));
        if let Some(toolset) = &toolset
            && request.server.is_none()
            && tool == READ_MORE
            && toolset.has_read_more()
        {
            explanation.allow_own(&toolset.name, tool);
            return None;
        }
        // With a server named, the tool may still be given as a caller or the toolset spells it.
        let is_exposed = |server: &&String| {
            let server_of = |naming| self.calls.access.server_of(toolset.as_deref(), naming, tool);
            [Naming::Full, Naming::Short].into_iter().any(|naming| server_of(naming) == **server)
        };
        let server = request.server.as_ref().filter(|server| !is_exposed(server));
        // Clients are mostly given the short names.
        let is_short = server.is_none() && Naming::Full.server_of(tool).is_none();
        let naming = if is_short { Naming::Short } else { Naming::Full };
        let name = match server {
            Some(server) => {
                let alias = toolset.as_ref().and_then(|toolset| toolset.alias(server, tool));
                alias.map_or_else(|| naming.expose(server, tool), Into::into)
            }
            None => tool.clone(),
        };
        let server = &self.calls.access.server_of(toolset.as_deref(), naming, &name);
        let auth = Auth::without_token(caller.clone(), None);
        let call = Call::new(&auth, conversation, TOOL_CALL, server, &name, arguments);
        let call = Call { naming, toolset: named.map(Into::into), ..call };

        let routed = self.calls.route(&call).await;
        explanation.cause = routed.as_ref().err().and_then(|problem| self.calls.why_hidden(&call, problem));
        let check = explanation.cause.map_or("server", check_of);
        let why = explanation.cause.map(|cause| cause.sentence().to_owned() + &self.other_meanings(request));
        let needs_login = routed.as_ref().is_err_and(|problem| problem.code == Code::LoginRequired);
        let route = explanation.require(if needs_login { "login" } else { check }, routed, why.as_deref())?;
        explanation.note("server", "pass", format!("{server} is ready, and open to the caller."));
        let authorization = self.calls.authorization(&call, &route.link, route.tool.as_deref()).await;
        let authorization = explanation.require("server", authorization, None)?;
        let facts = &authorization.facts;
        let kind = if route.tool.as_ref().is_none_or(|tool| tool.label.read_only) { "read-only" } else { "a write" };
        explanation.note("tool", "pass", format!("{} is {kind}.", facts.name));
        explanation.note_destinations(facts);
        explanation.visible = true;
        if let Some(toolset) = &toolset {
            let tools = self.calls.access.tools_by_server(&caller, toolset, None).await;
            let budget = if toolset.spec.mode == Mode::Direct { toolset.spec.budget.tools } else { None };
            let (listed, _) = tools.within_budget(budget);
            explanation.visible = listed.iter().any(|(_, entry)| entry.name(naming) == name);
            let cut = if explanation.visible { "" } else { ", but its budget cuts it from the list" };
            explanation.note("toolset", "pass", format!("{} has it as {name}{cut}.", toolset.name));
        }

        let policy = self.calls.policy_for(&authorization);
        let destinations = Vec::from_iter(facts.destinations.values());
        explanation.note_rules(&policy.rules, &authorization.rule_input(&policy, &destinations));
        let (rules, _) = explanation.require("policy", authorization.apply_policy(&policy, false), None)?;
        explanation.note("policy", "pass", "No rule denies it outright, and no rate limit is reached.");
        let now = Timestamp::now();
        let state =
            self.calls.core.store.whole_state(authorization.state_request(), &facts.questions(&rules), now).await;
        let state = explanation.require("consent", state.map_err(Into::into), None)?;
        let (decision, _effects) = decide(facts, &state, &rules, now);
        explanation.conclude(decision)?;
        for (guards, what) in [(&policy.call_guards, "the call"), (&policy.result_guards, "its result")] {
            for guard in guards {
                explanation.note(
                    "guard",
                    "match",
                    format!("{} is asked about {what}, and may hold it back.", guard.name),
                );
            }
        }
        Some(())
    }

    fn in_project(&self, caller: Arc<Caller>, folder: &Path, explanation: &mut Explanation) -> Arc<Caller> {
        let project = self.calls.identity.project(&caller, folder);
        let detail = match &project {
            Some(project) => format!("The agent's project is {}.", project.folder.display()),
            None => {
                "The agent has no project: its token was not issued for connect, or that folder cannot be one.".into()
            }
        };
        explanation.note("project", "pass", detail);
        let client = ClientFacts { name: String::new(), project, process: None };
        Arc::new(Caller { client: Some(client.into()), ..Caller::clone(&caller) })
    }

    /// What to ask instead, if the name is one that a server or a toolset has.
    fn other_meanings(&self, request: &ExplainRequest) -> String {
        let tool = &request.tool;
        let snapshot = self.calls.core.connections.snapshot();
        let has_tool =
            |link: &&Arc<Link>| link.catalog().is_some_and(|catalog| catalog.find(Naming::Own, tool).is_some());
        let servers = Vec::from_iter(snapshot.links.values().filter(has_tool).map(|link| link.name()).take(MAX_NAMED));
        let config = self.calls.core.config();
        let renaming = config.toolsets.values().filter(|toolset| toolset.server_of_alias(tool).is_some());
        let toolsets = Vec::from_iter(renaming.map(|toolset| &*toolset.name).take(MAX_NAMED));
        let mut advice = String::new();
        if request.server.is_none() && !servers.is_empty() {
            advice += &format!(" Name the server too. These have a tool {tool}: {}.", servers.join(", "));
        }
        if request.toolset.is_none() && !toolsets.is_empty() {
            advice += &format!(" Name the toolset too. These call a tool {tool}: {}.", toolsets.join(", "));
        }
        advice
    }
}

/// The step that a cause belongs to.
fn check_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Toolset | Cause::ToolsetAccess => "toolset",
        Cause::UnknownTool | Cause::UnacceptedDefinition | Cause::UnusableDefinition => "tool",
        _ => "server",
    }
}
