//! From a planned server to the objects that run it. Pure.

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{EnvVar, LocalObjectReference, ResourceRequirements, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject};
use kube::{Resource, ResourceExt};
use mcplane_mcp::process::Launch;
use mcplane_sidecar::{Config, PORT, route, token_digest};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::keys::Keys;
use crate::plan::Planned;

pub const SERVER_LABEL: &str = "mcplane.dev/server";
/// The namespace of the instance that made the object.
pub const INSTANCE_LABEL: &str = "mcplane.dev/instance";
pub const REVISION_ANNOTATION: &str = "mcplane.dev/revision";
const DIGEST_ANNOTATION: &str = "mcplane.dev/digest";

/// The "nonroot" of distroless images. Most others would run as root if no user were named.
const USER: u32 = 65532;
const HOME: &str = "/home/mcp";
const BIN: &str = "/mcplane/bin";
const CONFIG: &str = "/mcplane/config";

/// What the chart sets for every server's pod.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodSettings {
    sidecar_image: String,
    sidecar_pull_policy: String,
    node_image: String,
    uv_image: String,
    image_pull_secrets: Vec<LocalObjectReference>,
    resources: ResourceRequirements,
    env: Vec<EnvVar>,
}

impl PodSettings {
    /// By program rather than by kind of package, so that `command: [npx, ...]` needs no image either.
    pub(super) fn image<'a>(&'a self, planned: &'a Planned, launch: &Launch) -> Option<&'a str> {
        let default = match launch.argv.first().map(String::as_str) {
            Some("npx" | "node") => Some(&self.node_image),
            Some("uvx" | "uv") => Some(&self.uv_image),
            _ => None,
        };
        planned.server.spec.stdio.as_ref()?.image.as_ref().or(default).map(String::as_str)
    }
}

pub fn object_name(server: &str) -> String {
    format!("mcp-{server}")
}

/// In the order of writing: the pod comes last, when it is already fenced off and has its configuration.
pub fn kinds() -> [ApiResource; 4] {
    [
        ApiResource::erase::<NetworkPolicy>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<Deployment>(&()),
    ]
}

pub struct Blueprint<'a> {
    pub planned: &'a Planned,
    pub launch: &'a Launch,
    pub image: &'a str,
    /// Keyed.
    pub revision: &'a str,
    pub home: &'a str,
    pub settings: &'a PodSettings,
    pub keys: &'a Keys,
}

impl Blueprint<'_> {
    /// One of each of [`kinds`].
    pub fn objects(&self) -> Vec<DynamicObject> {
        let name = object_name(self.planned.server.name());
        // No server's name has a dot, so this is never the Secret that goes with one.
        let secret = format!("{name}.launch");
        let bodies = [
            (&name, self.network_policy()),
            (&secret, self.secret()),
            (&name, self.service()),
            (&name, self.deployment(&secret)),
        ];
        kinds().iter().zip(bodies).map(|(kind, (name, body))| self.object(kind, name, body)).collect()
    }

    fn object(&self, kind: &ApiResource, name: &str, body: Value) -> DynamicObject {
        let server = &self.planned.server;
        let digest = self.keys.fingerprint(&body.to_string());
        let mut object = DynamicObject::new(name, kind).within(&self.planned.key().namespace).data(body);
        object.labels_mut().extend(self.labels().map(|(key, value)| (key.into(), value.into())));
        object.annotations_mut().insert(DIGEST_ANNOTATION.into(), digest);
        let owner = server.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
        object.owner_references_mut().extend(owner);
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
        let gateways = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.home}},
            "podSelector": {"matchLabels": {"app.kubernetes.io/name": "mcplane", "app.kubernetes.io/component": "gateway"}},
        });
        json!({"spec": {
            "podSelector": {"matchLabels": self.selector()},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [gateways], "ports": [{"protocol": "TCP", "port": PORT}]}],
        }})
    }

    /// Values are copied, not referred to: the kubelet would read any Secret, labelled or not, and at any moment.
    fn secret(&self) -> Value {
        let (Launch { argv, environment, directory }, settings) = (self.launch.clone(), self.planned.settings());
        let config = Config {
            revision: self.revision.into(),
            token_digest: token_digest(&self.keys.sidecar_token(&self.planned.server)),
            argv,
            environment,
            directory: directory.or(Some(HOME.into())),
            secrets: self.planned.given_secrets().to_vec(),
            features: settings.features,
            startup: settings.startup,
        };
        json!({"type": "Opaque", "data": {self.revision: ByteString(json!(config).to_string().into())}})
    }

    fn service(&self) -> Value {
        let port = json!({"name": "http", "protocol": "TCP", "port": PORT, "targetPort": PORT});
        json!({"spec": {"type": "ClusterIP", "selector": self.selector(), "ports": [port]}})
    }

    fn deployment(&self, secret: &str) -> Value {
        let metadata = json!({"labels": self.selector(), "annotations": {REVISION_ANNOTATION: self.revision}});
        json!({"spec": {
            "replicas": 1,
            "revisionHistoryLimit": 0,
            // Two copies of a server would each hold half of its state.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": self.selector()},
            "template": {"metadata": metadata, "spec": self.pod(secret)},
        }})
    }

    fn pod(&self, secret: &str) -> Value {
        let settings = self.settings;
        let hardened = json!({
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        });
        let install = json!({
            "name": "install",
            "image": settings.sidecar_image,
            "imagePullPolicy": settings.sidecar_pull_policy,
            "command": ["mcplane-sidecar", "install", BIN],
            "resources": settings.resources,
            "securityContext": hardened,
            "volumeMounts": [{"name": "bin", "mountPath": BIN}],
        });
        // Caches go under HOME by themselves.
        let home = EnvVar { name: "HOME".into(), value: Some(HOME.into()), value_from: None };
        let env: Vec<_> = settings.env.iter().filter(|variable| variable.name != home.name).chain([&home]).collect();
        let probe = |seconds, failures| {
            let request = json!({"path": route::HEALTH, "port": PORT});
            json!({"httpGet": request, "periodSeconds": seconds, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let server = json!({
            "name": "server",
            "image": self.image,
            "command": [format!("{BIN}/mcplane-sidecar"), "run", format!("{CONFIG}/launch.json")],
            "env": env,
            "ports": [{"name": "http", "protocol": "TCP", "containerPort": PORT}],
            "startupProbe": probe(1, 60),
            "livenessProbe": probe(20, 3),
            "resources": settings.resources,
            "securityContext": hardened,
            "volumeMounts": [
                {"name": "bin", "mountPath": BIN, "readOnly": true},
                {"name": "config", "mountPath": CONFIG, "readOnly": true},
                {"name": "home", "mountPath": HOME},
                {"name": "tmp", "mountPath": "/tmp"},
            ],
        });
        // The key is the revision, so a pod can mount neither a cached older configuration nor a newer one.
        let config = json!({"secretName": secret, "items": [{"key": self.revision, "path": "launch.json"}]});
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": settings.image_pull_secrets,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [install],
            "containers": [server],
            "volumes": [
                {"name": "bin", "emptyDir": {}},
                {"name": "config", "secret": config},
                {"name": "home", "emptyDir": {}},
                {"name": "tmp", "emptyDir": {}},
            ],
        })
    }
}
