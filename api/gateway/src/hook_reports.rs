//! What `mcplane hook` tells of a chat, and MCP does not.

use jiff::Timestamp;
use mcplane_crds::destination::Destination;
use mcplane_decision::audit::AuditDecision;
use mcplane_decision::{
    Access, ConversationDetails, ConversationId, Grant, GrantId, GrantScope, Permission, ServerIdentity, StateKey,
    Taint,
};
use mcplane_destinations::MAX_TYPED_HOSTS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::approval_entry;
use crate::caller::{Caller, IssuedFor};
use crate::conversations::{Conversations, parse_chosen_id};
use crate::problem::{Code, Result, ensure};
use crate::signer::random_id;

pub const MAX_CONTINUED: usize = 1000;
const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HookReport {
    /// The hosts that the user typed. Reads from them then pass in this conversation, on any server.
    pub typed_hosts: Vec<String>,
    /// The name of a file of credentials that the client's own tools have read.
    pub credential_file: Option<String>,
    /// The conversations whose content the model may still have. Their marks of sensitive data are copied.
    pub continues: Vec<String>,
    /// The client's name, which is shown with the conversation until that makes a call.
    pub client: String,
    /// The chat's folder, which is shown likewise and decides nothing.
    pub folder: Option<String>,
}

impl HookReport {
    pub fn has_news(&self) -> bool {
        !self.typed_hosts.is_empty() || self.credential_file.is_some() || !self.continues.is_empty()
    }

    fn hosts(&self) -> Result<Vec<Destination>> {
        ensure!(self.typed_hosts.len() <= MAX_TYPED_HOSTS, InvalidRequest, "Give at most {MAX_TYPED_HOSTS} hosts.");
        let unclear = || Code::InvalidRequest.because("Each of typedHosts must be one host, with or without a port.");
        self.typed_hosts.iter().map(|host| Destination::host(host).ok_or_else(unclear)).collect()
    }

    fn own_read(&self) -> Result<Option<Taint>> {
        let Some(name) = self.credential_file.clone() else { return Ok(None) };
        ensure!(!name.is_empty(), InvalidRequest, "The name in credentialFile is empty.");
        let tool = name[..name.floor_char_boundary(MAX_FILE_NAME_BYTES)].into();
        Ok(Some(Taint { server: Taint::CLIENT.into(), tool, time: Timestamp::now(), credential: None }))
    }
}

impl Conversations {
    /// A typed host widens what an agent may do, so no token that an agent calls with is believed.
    pub async fn take_report(&self, caller: &Caller, id: &str, report: &HookReport) -> Result<()> {
        let is_hook = caller.issued_for == Some(IssuedFor::Hook);
        ensure!(is_hook, Forbidden, "This needs a token that was issued for `mcplane hook`.");
        let id = parse_chosen_id(id)?;
        let hosts = report.hosts()?;
        let mut sources = self.sensitive_sources(caller, &report.continues).await?;
        sources.extend(report.own_read()?);
        self.describe(caller, &id, report).await?;

        let caller = caller.clone();
        let core = self.core.clone();
        let store = self.core.store.write(Some(caller.subject.clone()), async move |mut transaction| {
            let subject = &caller.subject;
            let mut entries = Vec::new();
            for source in sources {
                let mut entry = approval_entry(&caller, "sensitive_reported", subject, &id, AuditDecision::Deny);
                entry.details.approver = None;
                entry.details.note = Some(format!("It has read sensitive data from {}.", source.source()));
                if transaction.mark_sensitive(subject, &id, source).await? {
                    entries.push(entry);
                }
            }
            if !hosts.is_empty() {
                let mut entry = approval_entry(&caller, "typed_by_user", subject, &id, AuditDecision::Allow);
                entry.details.destinations = hosts.iter().map(|host| host.value.clone()).collect();
                transaction.append_audit(&[entry]).await?;
            }
            for host in hosts {
                let grant = Grant {
                    id: GrantId::new(random_id()),
                    subject: subject.clone(),
                    scope: GrantScope::Conversation(id.clone()),
                    server: String::new(),
                    identity: ServerIdentity::any(),
                    permission: Permission::Destination(host, Access::Read),
                    granted_by: subject.clone(),
                    granted_at: Timestamp::now(),
                };
                transaction.add_grant(&grant).await?;
            }
            transaction.commit().await?;
            let has_new_marks = !entries.is_empty();
            // A mark only restricts, so it is stored even while the audit trail cannot be written.
            entries.into_iter().for_each(|entry| core.audit.queue_or_log(entry));
            Ok(has_new_marks)
        });
        let has_new_marks: Result<bool> = store.await;
        if has_new_marks? {
            self.core.replicas.wait_for_others().await;
        }
        Ok(())
    }

    /// A chat may be listed for what its hook has reported, and never make a call.
    async fn describe(&self, caller: &Caller, id: &ConversationId, report: &HookReport) -> Result<()> {
        let now = Timestamp::now();
        let store = &self.core.store;
        if store.conversation(&caller.subject, id, now).await?.details.is_some() {
            return Ok(());
        }
        let cut = |text: &str, limit: usize| text[..text.floor_char_boundary(limit)].to_owned();
        let client = cut(&report.client, MAX_FILE_NAME_BYTES);
        let project = report.folder.as_deref().map(|folder| cut(folder, MAX_PATH_BYTES));
        let details = ConversationDetails { client, project, active_at: now };
        Ok(store.describe_conversation(&caller.subject, id, &details).await?)
    }

    async fn sensitive_sources(&self, caller: &Caller, ids: &[String]) -> Result<Vec<Taint>> {
        ensure!(ids.len() <= MAX_CONTINUED, InvalidRequest, "Give at most {MAX_CONTINUED} conversations.");
        let mut keys = Vec::new();
        for id in ids {
            keys.push(StateKey {
                subject: caller.subject.clone(),
                credential: caller.credential.clone(),
                conversation: parse_chosen_id(id)?,
                identity: ServerIdentity::host(),
            });
        }
        let states = self.core.store.states_to_show(keys).await?;
        Ok(states.into_iter().flat_map(|state| state.conversation.sensitive).collect())
    }
}
