//! One request's changes to the resources, worked out with no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::api::ObjectMeta;
use mcplane_crds::{Kind, McpInstance, McpServer, QualifiedName, Resource, Secret, gate, manifest, origin};
use mcplane_plan::desired::{Desired, Key, Write};
use mcplane_registry::credentials::has_key_in_query;
use schemars::JsonSchema;
use serde::Serialize;

use super::SecretChanges;
use crate::problem::{Result, bail, ensure, not_found};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Created,
    Configured,
    Unchanged,
    Deleted,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Applied {
    pub kind: Kind,
    pub name: String,
    pub action: Action,
}

impl Applied {
    pub fn is_change(&self) -> bool {
        self.action != Action::Unchanged
    }
}

pub struct Edit {
    pub before: Arc<Desired>,
    /// What each touched resource becomes. None deletes it.
    pub(super) changes: BTreeMap<(Kind, String), Option<Resource>>,
    /// The Secrets whose values this request holds.
    pub(super) sent: BTreeSet<String>,
}

impl Edit {
    pub fn new(before: Arc<Desired>) -> Self {
        Self { before, changes: BTreeMap::new(), sent: BTreeSet::new() }
    }

    pub fn server(&self, name: &str) -> Option<Arc<McpServer>> {
        self.before.servers.get(&self.before.key(name)).cloned()
    }

    pub fn instance(&self) -> Result<McpInstance> {
        let instance = self.before.instance.as_deref().cloned();
        instance.ok_or_else(|| not_found(Kind::McpInstance, mcplane_crds::instance::NAME))
    }

    /// A resource as the edit has left it so far.
    pub(super) fn current(&self, kind: Kind, name: &str) -> Option<Resource> {
        self.changes.get(&(kind, name.to_owned())).cloned().unwrap_or_else(|| self.before.get(kind, name))
    }

    pub fn apply(&mut self, mut resources: Vec<Resource>) -> Result<()> {
        // The instance first, since a claim closes the gate, and Secrets before the servers that they are sent with.
        resources.sort_by_key(|resource| (resource.kind() == Kind::McpServer, resource.kind()));
        let secrets = resources.iter().filter(|resource| resource.kind() == Kind::Secret);
        self.sent.extend(secrets.map(|secret| secret.name().to_owned()));
        for resource in resources {
            match &resource {
                Resource::Instance(instance) => self.check_instance(instance)?,
                Resource::Secret(secret) => {
                    let name = resource.name();
                    let label = Secret::LABEL;
                    ensure!(secret.is_labelled(), InvalidManifest, "Secret/{name} needs the label {label}: \"true\".");
                }
                Resource::Server(server) => self.check_server(server)?,
                Resource::Policy(_) | Resource::Toolset(_) => {}
            }
            if let Resource::Server(server) = self.put(resource)? {
                self.bind_secrets(&server)?;
            }
        }
        Ok(())
    }

    /// It is checked as a manifest would be, but for `allowedStdioServers`. The API cannot correct a pattern that 0.1.0
    /// took there, and that must not keep an admin from switching the instance off.
    pub fn put_instance(&mut self, mut instance: McpInstance) -> Result<()> {
        let allowed = std::mem::take(&mut instance.spec.allowed_stdio_servers);
        let mut checked = manifest::decode(Resource::Instance(instance.into()).expose())?;
        if let Resource::Instance(instance) = &mut checked {
            instance.spec.allowed_stdio_servers = allowed;
        }
        self.apply(vec![checked])
    }

    pub fn put_server(&mut self, mut server: McpServer, secrets: SecretChanges) -> Result<()> {
        self.check_server(&server)?;
        if let Some(existing) = self.server(server.name()) {
            let given = server.metadata.annotations.take();
            server.metadata = existing.metadata.clone();
            server.metadata.annotations.get_or_insert_default().extend(given.into_iter().flatten());
        }
        self.put(Resource::Server(server.clone().into()))?;
        self.merge_own_secret(&server, secrets)?;
        self.bind_secrets(&server)
    }

    pub fn set_enabled(&mut self, server: &McpServer, enabled: bool) -> Result<()> {
        let Some(mut changed) = self.server(server.name()).filter(|own| own.metadata.uid == server.metadata.uid) else {
            bail!(Conflict, "This server is in another namespace. Change it with kubectl.");
        };
        self.check_server(&changed)?;
        Arc::make_mut(&mut changed).spec.enabled = enabled;
        self.put(Resource::Server(Arc::unwrap_or_clone(changed).into())).map(drop)
    }

    pub fn delete(&mut self, kind: Kind, name: &str) -> Result<()> {
        let Some(existing) = self.before.get(kind, name) else {
            self.check_namespace(kind, name)?;
            return Err(not_found(kind, name));
        };
        check_owner(&existing)?;
        self.changes.insert((kind, name.to_owned()), None);
        if kind == Kind::McpServer {
            self.release_secrets(name, &BTreeSet::new());
        }
        Ok(())
    }

    /// The resources as a PUT would leave them, with the server. Whatever the PUT could not replace is left out.
    pub fn preview_put(desired: &Desired, server: McpServer, secrets: SecretChanges) -> Result<(Desired, McpServer)> {
        let key = desired.key(server.name());
        let mut scratch = desired.clone();
        scratch.servers.retain(|_, server| origin::is_from_api(&server.metadata));
        scratch.secrets.retain(|_, secret| origin::is_from_api(&secret.metadata));
        let mut edit = Self::new(Arc::new(scratch.clone()));
        edit.put_server(server, secrets)?;
        for ((kind, name), change) in edit.changes {
            match change {
                Some(resource) => scratch.insert(resource),
                None => scratch.remove(kind, &desired.key(&name)),
            }
        }
        let server = McpServer::clone(&scratch.servers[&key]);
        Ok((scratch, server))
    }

    /// Even for a server that a cluster administrator has excepted, the API writes no stdio spec.
    fn check_server(&self, server: &McpServer) -> Result<()> {
        let instance = match self.current(Kind::McpInstance, mcplane_crds::instance::NAME) {
            Some(Resource::Instance(instance)) => Some(instance),
            _ => None,
        };
        let name = server.name();
        let is_forbidden = server.spec.stdio.is_some() && gate::is_claimed(instance.as_deref());
        ensure!(!is_forbidden, StdioForbidden, "McpServer/{name}: {}", gate::REFUSAL);
        // That URL is stored in the clear, and every admin reads it.
        let shows_key = server.spec.openapi().is_some_and(|openapi| has_key_in_query(&openapi.document_url));
        ensure!(
            !shows_key,
            InvalidManifest,
            "McpServer/{name}: spec.remote.openapi.documentUrl seems to hold a key. Keep that in a Secret, and refer to \
             it in a header or a variable of spec.remote.url. A document at the same origin gets both."
        );
        Ok(())
    }

    pub fn check_namespace(&self, kind: Kind, name: &str) -> Result<()> {
        let Some(key) = QualifiedName::split(name).map(Key::from) else { return Ok(()) };
        let is_declared = match kind {
            Kind::McpPolicy => self.before.policies.contains_key(&key),
            Kind::McpServer => self.before.servers.contains_key(&key),
            Kind::McpToolset => self.before.toolsets.contains_key(&key),
            Kind::McpInstance | Kind::Secret => false,
        };
        let is_elsewhere = is_declared && key.namespace != self.before.home;
        ensure!(!is_elsewhere, Conflict, "{kind}/{name} is in another namespace. Change it with kubectl.");
        Ok(())
    }

    fn check_instance(&self, wanted: &McpInstance) -> Result<()> {
        let existing = self.before.instance.as_ref().map(|instance| &instance.spec);
        let owner = existing.and_then(|spec| spec.owner_subject.as_ref());
        if gate::is_claimed(self.before.instance.as_deref())
            && wanted.spec.owner_subject.as_ref().is_none_or(|wanted| owner.is_some_and(|owner| owner != wanted))
        {
            let by = owner.map(|owner| format!(" by {owner:?}")).unwrap_or_default();
            bail!(Conflict, "The instance is claimed{by}, and the API cannot remove or change spec.ownerSubject.");
        }
        let allowed = existing.map(|spec| spec.allowed_stdio_servers.clone()).unwrap_or_default();
        let is_same = wanted.spec.allowed_stdio_servers == allowed;
        ensure!(is_same, StdioForbidden, "spec.allowedStdioServers can be changed only through Kubernetes.");
        let is_same = wanted.spec.namespaces == existing.map_or(&[][..], |spec| &spec.namespaces);
        ensure!(is_same, Forbidden, "spec.namespaces can be changed only through Kubernetes.");
        self.check_webhook_secrets(&wanted.spec.webhooks, existing.map_or(&[], |spec| &spec.webhooks))
    }

    /// Marks the resource as managed by the API. Of its metadata, only labels and annotations come from the request.
    pub(super) fn put(&mut self, mut resource: Resource) -> Result<Resource> {
        let kind = resource.kind();
        let name = resource.name().to_owned();
        let home = &self.before.home;
        let existing = self.before.get(kind, &name);
        existing.as_ref().map(check_owner).transpose()?;
        let given = std::mem::take(resource.metadata_mut());
        let is_home = home.is_empty() || given.namespace.as_ref().is_none_or(|namespace| namespace == home);
        ensure!(is_home, InvalidManifest, "{kind}/{name}: the API writes only in the namespace {home}.");
        let base = existing.map(|existing| existing.metadata().clone()).unwrap_or_default();
        let mut labels = given.labels.unwrap_or_default();
        let mut annotations = base.annotations.clone().unwrap_or_default();
        if kind == Kind::McpInstance {
            labels = base.labels.clone().into_iter().flatten().chain(labels).collect();
        } else {
            labels.insert(origin::LABEL.into(), origin::API.into());
            annotations.retain(|key, _| key == origin::RECIPIENTS_ANNOTATION);
        }
        let is_ours = |key: &str| key == origin::FILE_ANNOTATION || key == origin::RECIPIENTS_ANNOTATION;
        annotations.extend(given.annotations.into_iter().flatten().filter(|(key, _)| !is_ours(key)));
        *resource.metadata_mut() = ObjectMeta {
            name: Some(name.clone()),
            namespace: (!home.is_empty()).then(|| home.clone()),
            labels: (!labels.is_empty()).then_some(labels),
            annotations: (!annotations.is_empty()).then_some(annotations),
            ..base
        };
        self.changes.insert((kind, name), Some(resource.clone()));
        Ok(resource)
    }

    /// The fields of the instance's spec that change, for the audit trail.
    pub fn instance_changes(&self) -> Option<String> {
        let after = self.current(Kind::McpInstance, mcplane_crds::instance::NAME)?.expose()["spec"].take();
        let before = serde_json::json!(self.before.instance.as_ref().map(|instance| &instance.spec));
        let fields = [&before, &after].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys());
        let changed: BTreeSet<_> = fields.filter(|field| before[field] != after[field]).map(String::as_str).collect();
        Some(Vec::from_iter(changed).join(", "))
    }

    /// The writes, with Secrets before their servers, and what happens to each resource.
    pub fn finish(self) -> (Vec<Write>, Vec<Applied>) {
        let mut changes: Vec<_> = self.changes.into_iter().collect();
        changes.sort_by_key(|((kind, _), _)| *kind == Kind::McpServer);
        let mut writes = Vec::new();
        let mut applied = Vec::new();
        for ((kind, name), change) in changes {
            let action = match (self.before.get(kind, &name), &change) {
                (None, None) => continue,
                (Some(_), None) => Action::Deleted,
                (None, Some(_)) => Action::Created,
                (Some(old), Some(new)) if old.same_content(new) && old.metadata() == new.metadata() => {
                    Action::Unchanged
                }
                (Some(_), Some(_)) => Action::Configured,
            };
            if action != Action::Unchanged {
                writes.push(change.map_or_else(|| Write::Delete(kind, name.clone()), Write::Put));
            }
            // A Secret that only follows its server is not reported.
            if kind != Kind::Secret || action == Action::Deleted || self.sent.contains(&name) {
                applied.push(Applied { kind, name, action });
            }
        }
        (writes, applied)
    }
}

fn check_owner(existing: &Resource) -> Result<()> {
    let label = format!("{}/{}", existing.kind(), existing.name());
    if let Some(file) = origin::file(existing.metadata()) {
        bail!(Conflict, "{label} is declared in {file}. Change it there.");
    }
    let is_ours = existing.kind() == Kind::McpInstance || origin::is_from_api(existing.metadata());
    ensure!(is_ours, Conflict, "{label} was not created through the API. Change it with kubectl.");
    Ok(())
}
