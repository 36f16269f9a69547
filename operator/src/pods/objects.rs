//! From a planned server to the objects that run it. Pure.

use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{EnvVar, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject};
use kube::{Resource, ResourceExt};
use mcplane_crds::server::Pod;
use mcplane_kube::object_name;
use mcplane_mcp::process::Launch;
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::Planned;
use mcplane_sidecar::{Config, PORT, route, token_digest};
use serde_json::{Value, json};

use super::PodSettings;

pub const SERVER_LABEL: &str = "mcplane.dev/server";
/// The namespace of the instance that made the object.
pub const INSTANCE_LABEL: &str = "mcplane.dev/instance";
pub const REVISION_ANNOTATION: &str = "mcplane.dev/revision";
const DIGEST_ANNOTATION: &str = "mcplane.dev/digest";

/// The "nonroot" of distroless images. Most others would run as root if no user were named.
const USER: u32 = 65532;
/// After the drain, for the server to end by itself.
const STOP_SECONDS: u64 = 10;
const HOME: &str = "/home/mcp";
const BIN: &str = "/mcplane/bin";
const CONFIG: &str = "/mcplane/config";
const CERTIFICATES: &str = "/mcplane/certificates";
/// Where Node.js, uv, Python, Go and curl look for the authorities to trust.
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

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
        let Launch { argv, environment, directory, listener } = self.launch.clone();
        let settings = self.planned.settings();
        let config = Config {
            revision: self.revision.into(),
            token_digest: token_digest(&self.keys.sidecar_token(&self.planned.server)),
            argv,
            environment,
            directory: directory.or(Some(HOME.into())),
            listener,
            secrets: self.planned.given_secrets().to_vec(),
            features: settings.features,
            startup: settings.startup,
            drain: Duration::from_secs(self.settings.drain_seconds),
        };
        let files = self.planned.files.iter().enumerate().map(|(index, text)| (self.file_key(index), text.clone()));
        let entries = files.chain([(self.revision.to_owned(), json!(config).to_string())]);
        let data: Value = entries.map(|(key, text)| (key, json!(ByteString(text.into())))).collect();
        json!({"type": "Opaque", "data": data})
    }

    fn file_key(&self, index: usize) -> String {
        format!("{}.{index}", self.revision)
    }

    fn service(&self) -> Value {
        let port = json!({"name": "http", "protocol": "TCP", "port": PORT, "targetPort": PORT});
        json!({"spec": {"type": "ClusterIP", "selector": self.selector(), "ports": [port]}})
    }

    fn deployment(&self, secret: &str) -> Value {
        let metadata = json!({"labels": self.selector(), "annotations": {REVISION_ANNOTATION: self.revision}});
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

    fn pod(&self, secret: &str) -> Value {
        let Self { settings, pod_spec, .. } = *self;
        let (volumes, mounts) = self.volumes(secret);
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
            "resources": settings.resources(pod_spec),
            "securityContext": hardened,
            "volumeMounts": [{"name": "bin", "mountPath": BIN}],
        });
        let probe = |seconds, failures| {
            let request = json!({"path": route::HEALTH, "port": PORT});
            json!({"httpGet": request, "periodSeconds": seconds, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let server = json!({
            "name": "server",
            "image": self.image,
            "command": [format!("{BIN}/mcplane-sidecar"), "run", format!("{CONFIG}/launch.json")],
            "env": self.environment(),
            "ports": [{"name": "http", "protocol": "TCP", "containerPort": PORT}],
            "startupProbe": probe(1, 60),
            "livenessProbe": probe(20, 3),
            "resources": settings.resources(pod_spec),
            "securityContext": hardened,
            "volumeMounts": mounts,
        });
        let mut pod = json!({
            "automountServiceAccountToken": pod_spec.service_account_name.is_some(),
            "serviceAccountName": pod_spec.service_account_name.as_deref().unwrap_or("default"),
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": settings.drain_seconds + STOP_SECONDS,
            "imagePullSecrets": settings.pull_secrets(pod_spec),
            "nodeSelector": settings.node_selector(pod_spec),
            "tolerations": settings.tolerations(pod_spec),
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [install],
            "containers": [server],
            "volumes": volumes,
        });
        if !settings.runtime_class_name.is_empty() {
            pod["runtimeClassName"] = json!(settings.runtime_class_name);
        }
        pod
    }

    fn environment(&self) -> Vec<EnvVar> {
        let variable = |name: &str, value| EnvVar { name: name.into(), value: Some(value), value_from: None };
        // Caches go under HOME by themselves.
        let mut own = vec![variable("HOME", HOME.to_owned())];
        if !self.settings.ca_bundle.is_empty() {
            own.extend(CERTIFICATE_VARIABLES.map(|name| variable(name, format!("{CERTIFICATES}/ca.crt"))));
        }
        let others = self.settings.env.iter().filter(|other| own.iter().all(|own| own.name != other.name));
        others.chain(&own).cloned().collect()
    }

    /// The pod's volumes, and the server's mounts of them.
    fn volumes(&self, secret: &str) -> (Vec<Value>, Vec<Value>) {
        // The key has the revision, so a pod can mount neither a cached older value nor a newer one.
        let item =
            |key: &str, path: &str| json!({"secret": {"secretName": secret, "items": [{"key": key, "path": path}]}});
        let empty = || json!({"emptyDir": {}});
        let mut all = vec![
            ("bin".to_owned(), empty(), json!({"mountPath": BIN, "readOnly": true})),
            ("config".to_owned(), item(self.revision, "launch.json"), json!({"mountPath": CONFIG, "readOnly": true})),
        ];
        for (name, path) in [("home", HOME), ("tmp", "/tmp")] {
            if self.pod_spec.volumes.iter().all(|volume| volume.path != path) {
                all.push((name.to_owned(), empty(), json!({"mountPath": path})));
            }
        }
        if !self.settings.ca_bundle.is_empty() {
            let source = json!({"configMap": {"name": self.settings.ca_bundle}});
            all.push(("certificates".to_owned(), source, json!({"mountPath": CERTIFICATES, "readOnly": true})));
        }
        for (index, volume) in self.pod_spec.volumes.iter().enumerate() {
            let claim = |name| json!({"persistentVolumeClaim": {"claimName": name}});
            let mut mount = json!({"mountPath": volume.path});
            if volume.read_only {
                mount["readOnly"] = true.into();
            }
            all.push((format!("volume-{index}"), volume.claim_name.as_ref().map_or_else(empty, claim), mount));
        }
        for (index, file) in self.pod_spec.files.iter().enumerate() {
            let mount = json!({"mountPath": file.path, "subPath": "content", "readOnly": true});
            all.push((format!("file-{index}"), item(&self.file_key(index), "content"), mount));
        }
        let named = |(name, mut volume, mut mount): (String, Value, Value)| {
            volume["name"] = json!(name);
            mount["name"] = json!(name);
            (volume, mount)
        };
        all.into_iter().map(named).unzip()
    }
}
