//! From a planned server to the objects that run it. Pure.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use mcplane_crds::server::Pod;
use mcplane_crds::server::runner::PackageCommand;
use mcplane_kube::object_name;
use mcplane_mcp::process::Launch;
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::Planned;
use mcplane_sidecar::{Config, PORT, USERS_FOLDER, Users, token_digest};
use serde_json::{Value, json};

use super::PodSettings;
use super::egress::{Egress, Unlimited, component};
use super::grant::{GRANT_ANNOTATION, Grant};
use super::template::{HOME, TEMPORARY_FOLDER};

pub const SERVER_LABEL: &str = "mcplane.dev/server";
/// The namespace of the instance that made the object.
pub const INSTANCE_LABEL: &str = "mcplane.dev/instance";
/// The chart's policy `mcplane-servers` selects the pods that have this label.
const EGRESS_LABEL: &str = "mcplane.dev/egress";
pub const REVISION_ANNOTATION: &str = "mcplane.dev/revision";
const DIGEST_ANNOTATION: &str = "mcplane.dev/digest";
/// A user's process outlasts a gateway's restart if it is called again within this time.
const LINGER: Duration = Duration::from_secs(120);

/// In the order of writing: the pod comes last, when it already has its network policy and its configuration.
pub fn kinds() -> [ApiResource; 4] {
    [
        ApiResource::erase::<NetworkPolicy>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<Deployment>(&()),
    ]
}

pub struct ObjectBuilder<'a> {
    pub planned: &'a Planned,
    pub launch: &'a Launch,
    /// Already checked against what the settings allow.
    pub pod_spec: &'a Pod,
    pub image: &'a str,
    pub is_awake: bool,
    /// The claim that mcplane made for the server's home, if it has one.
    pub claim: Option<String>,
    pub egress: &'a Result<Egress<'a>, Unlimited>,
    /// The proxy's Service, if the server uses it.
    pub proxy: Option<SocketAddr>,
    pub resolvers: &'a [IpAddr],
    /// The fingerprint of the planned revision.
    pub revision: &'a str,
    pub home: &'a str,
    pub settings: &'a PodSettings,
    pub keys: &'a Keys,
}

impl ObjectBuilder<'_> {
    /// One of each of [`kinds`].
    pub fn objects(&self) -> Vec<DynamicObject> {
        let name = object_name(self.planned.server.name());
        // No server's name has a dot, so this is never the Secret that goes with one.
        let secret = format!("{name}.launch");
        let bodies = [
            (&name, self.network_policy(), self.grant()),
            (&secret, self.secret(), None),
            (&name, self.service(), None),
            (&name, self.deployment(&secret), None),
        ];
        kinds().iter().zip(bodies).map(|(kind, (name, body, grant))| self.object(kind, name, body, grant)).collect()
    }

    pub fn declares_home(&self) -> bool {
        self.declares_volume_at(HOME)
    }

    fn is_package(&self) -> bool {
        PackageCommand::parse(&self.launch.argv).is_some()
    }

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        let owner = self.planned.server.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
        ObjectMeta {
            name: Some(name.into()),
            namespace: Some(self.planned.key().namespace.clone()),
            labels: Some(self.labels().map(|(key, value)| (key.into(), value.into())).into()),
            owner_references: Some(owner.into_iter().collect()),
            ..Default::default()
        }
    }

    fn object(&self, kind: &ApiResource, name: &str, body: Value, grant: Option<String>) -> DynamicObject {
        let digest = self.keys.fingerprint(&format!("{body}{}", grant.as_deref().unwrap_or_default()));
        let mut object = DynamicObject { metadata: self.metadata(name), ..DynamicObject::new(name, kind).data(body) };
        object.annotations_mut().insert(DIGEST_ANNOTATION.into(), digest);
        object.annotations_mut().extend(grant.map(|grant| (GRANT_ANNOTATION.into(), grant)));
        object
    }

    fn labels(&self) -> [(&str, &str); 3] {
        let name = self.planned.server.name();
        [(SERVER_LABEL, name), (INSTANCE_LABEL, self.home), ("app.kubernetes.io/managed-by", "mcplane")]
    }

    fn selector(&self) -> Value {
        self.labels().into_iter().collect()
    }

    fn network_policy(&self) -> Value {
        let mut spec = json!({
            "podSelector": {"matchLabels": self.selector()},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [component(self.home, "gateway")], "ports": [{"protocol": "TCP", "port": PORT}]}],
        });
        if let Ok(egress) = self.egress {
            spec["policyTypes"] = json!(["Ingress", "Egress"]);
            spec["egress"] = json!(egress.rules(self.home, self.resolvers));
        }
        json!({"spec": spec})
    }

    fn grant(&self) -> Option<String> {
        let egress = self.egress.as_ref().ok()?;
        let grant = Grant {
            token_digest: token_digest(&self.proxy_token()?),
            hosts: egress.hosts.clone(),
            registries: if self.is_package() { egress.registries() } else { Vec::new() },
        };
        Some(json!(grant).to_string())
    }

    /// It does not change with the revision, so a pod that is being replaced can finish its calls.
    fn proxy_token(&self) -> Option<String> {
        let uid = self.planned.server.metadata.uid.as_deref().unwrap_or_default();
        self.proxy.map(|_| self.keys.fingerprint(&format!("proxy token {uid}")))
    }

    /// Values are copied, not referred to: the kubelet would read any Secret, labelled or not, and at any moment.
    fn secret(&self) -> Value {
        let Launch { argv, environment, directory, listener } = self.launch.clone();
        let settings = self.planned.settings();
        let config = Config {
            revision: self.revision.into(),
            token_digest: token_digest(&self.keys.sidecar_token(&self.planned.server)),
            argv,
            environment,
            directory: directory.or(Some(HOME.into())),
            listener,
            // Servers may share a claim of the user's.
            packages: format!("{HOME}/.mcplane/{}", self.planned.server.name()).into(),
            secrets: self.planned.given_secrets().to_vec(),
            features: settings.features,
            startup: settings.startup,
            drain: Duration::from_secs(self.settings.drain_seconds),
            users: self.planned.separates_users.then(|| self.users()),
        };
        let files = self.planned.files.iter().enumerate().map(|(index, text)| (self.file_key(index), text.clone()));
        let token = self.proxy_token().map(|token| (self.token_key(), token));
        let passwd = self.passwd().map(|text| (self.passwd_key(), text));
        let entries = files.chain(token).chain(passwd).chain([(self.revision.to_owned(), json!(config).to_string())]);
        let data: Value = entries.map(|(key, text)| (key, json!(ByteString(text.into())))).collect();
        json!({"type": "Opaque", "data": data})
    }

    fn users(&self) -> Users {
        let server = &self.planned.server;
        let volumes = self.pod_spec.volumes.iter().map(|volume| &*volume.path);
        let mounts = volumes.chain(self.pod_spec.files.iter().map(|file| &*file.path));
        Users {
            folder: format!("{USERS_FOLDER}/{}", server.name()).into(),
            shared_home: HOME.into(),
            mounts: mounts.filter(|path| ![HOME, TEMPORARY_FOLDER].contains(path)).map(Into::into).collect(),
            key_variable: server.spec.stdio_user_key().map(|key| key.env.clone()),
            linger: server.spec.timeouts.idle.as_ref().map_or(LINGER, |idle| idle.get().min(LINGER)),
        }
    }

    pub fn token_key(&self) -> String {
        format!("{}.proxy", self.revision)
    }

    pub fn passwd_key(&self) -> String {
        format!("{}.passwd", self.revision)
    }

    pub fn file_key(&self, index: usize) -> String {
        format!("{}.{index}", self.revision)
    }

    fn service(&self) -> Value {
        let port = json!({"name": "http", "protocol": "TCP", "port": PORT, "targetPort": PORT});
        json!({"spec": {"type": "ClusterIP", "selector": self.selector(), "ports": [port]}})
    }

    fn deployment(&self, secret: &str) -> Value {
        let mut metadata = json!({"labels": self.selector(), "annotations": {REVISION_ANNOTATION: self.revision}});
        if self.egress.is_ok() {
            metadata["labels"][EGRESS_LABEL] = json!("limited");
        }
        json!({"spec": {
            "replicas": u8::from(self.is_awake),
            "revisionHistoryLimit": 0,
            "paused": false,
            // Two copies of a server would each hold half of its state.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": self.selector()},
            "template": {"metadata": metadata, "spec": self.pod(secret)},
        }})
    }
}
