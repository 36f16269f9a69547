//! The spec of a server's pod. Pure.

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};
use mcplane_sidecar::proxy::{self, Alias, FORWARDING_VARIABLE, Forwarding, TOKEN_VARIABLE};
use mcplane_sidecar::{PORT, USERS_FOLDER, route};
use serde_json::{Value, json};

use super::objects::ObjectBuilder;

pub const INIT_CONTAINER: &str = "install";
/// After the drain, for the server to end by itself.
const STOP_SECONDS: u64 = 10;
pub const HOME: &str = "/home/mcp";
pub const TEMPORARY_FOLDER: &str = "/tmp";
const PASSWD: &str = "/etc/passwd";
const BIN: &str = "/mcplane/bin";
const CONFIG: &str = "/mcplane/config";
const CERTIFICATES: &str = "/mcplane/certificates";
/// Where Node.js, uv, Python, Go and curl look for the authorities to trust.
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

impl ObjectBuilder<'_> {
    pub fn pod(&self, secret: &str) -> Value {
        let Self { settings, pod_spec, .. } = *self;
        let (volumes, mounts) = self.volumes(secret);
        let forwarding = self.forwarding();
        let hardened = json!({
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        });
        let mut install_mounts = vec![json!({"name": "bin", "mountPath": BIN})];
        if self.covers_users_folder() {
            install_mounts.extend(mounts.iter().find(|mount| mount["mountPath"] == HOME).cloned());
        }
        let install = json!({
            "name": INIT_CONTAINER,
            "image": settings.sidecar_image,
            "imagePullPolicy": settings.sidecar_pull_policy,
            "command": self.init_command(),
            "resources": settings.resources(pod_spec),
            "securityContext": hardened,
            "volumeMounts": install_mounts,
        });
        let probe = |seconds, failures| {
            let request = json!({"path": route::HEALTH, "port": PORT});
            json!({"httpGet": request, "periodSeconds": seconds, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let server = json!({
            "name": "server",
            "image": self.image,
            "command": [format!("{BIN}/mcplane-sidecar"), "run", format!("{CONFIG}/launch.json")],
            "env": self.environment(secret, forwarding.as_ref()),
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
                // Otherwise each start would walk every file of the installed packages.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [install],
            "containers": [server],
            "volumes": volumes,
        });
        if let Some(user) = settings.user {
            for field in ["runAsUser", "runAsGroup", "fsGroup"] {
                pod["securityContext"][field] = json!(user);
            }
        }
        if !settings.runtime_class_name.is_empty() {
            pod["runtimeClassName"] = json!(settings.runtime_class_name);
        }
        if let Some(forwarding) = &forwarding {
            set_name_resolution(&mut pod, forwarding);
        }
        pod
    }

    /// It also checks that NetworkPolicies are enforced, and fails if the spec relies on that and they are not.
    fn init_command(&self) -> Vec<String> {
        let mut command = ["mcplane-sidecar", "install", BIN].map(String::from).to_vec();
        if let Ok(egress) = self.egress {
            let mode = if egress.is_confined() { "require" } else { "report" };
            // By name where that works, so that a new Service replaces no pod.
            let by_name = || format!("{}.{}.svc:{}", proxy::SERVICE, self.home, proxy::PORT);
            let proxy = self.proxy.map_or_else(by_name, |address| address.to_string());
            command.extend([mode.into(), proxy, egress.forbidden_port().to_string()]);
        }
        command
    }

    fn forwarding(&self) -> Option<Forwarding> {
        let egress = self.egress.as_ref().ok()?;
        let key = self.planned.key();
        Some(Forwarding {
            proxy: self.proxy?,
            namespace: key.namespace.clone(),
            server: key.name.clone(),
            network: egress.network,
            aliases: egress.aliases(),
        })
    }

    fn environment(&self, secret: &str, forwarding: Option<&Forwarding>) -> Vec<EnvVar> {
        let variable = |name: &str, value| EnvVar { name: name.into(), value: Some(value), value_from: None };
        // Caches go under HOME by themselves.
        let mut own = vec![variable("HOME", HOME.to_owned())];
        if !self.settings.ca_bundle.is_empty() {
            own.extend(CERTIFICATE_VARIABLES.map(|name| variable(name, format!("{CERTIFICATES}/ca.crt"))));
        }
        if let Some(forwarding) = forwarding {
            let token = SecretKeySelector { name: secret.into(), key: self.token_key(), optional: None };
            let source = EnvVarSource { secret_key_ref: Some(token), ..Default::default() };
            own.push(variable(FORWARDING_VARIABLE, json!(forwarding).to_string()));
            own.push(EnvVar { name: TOKEN_VARIABLE.into(), value: None, value_from: Some(source) });
        }
        let others = self.settings.env.iter().filter(|other| own.iter().all(|own| own.name != other.name));
        others.chain(&own).cloned().collect()
    }

    pub fn declares_volume_at(&self, path: &str) -> bool {
        self.pod_spec.volumes.iter().any(|volume| volume.path == path)
    }

    /// The chart's images have no name for the pod's user, and `os.userInfo()` in Node.js, Git and SSH fail without one.
    /// An image that the spec names keeps its own file.
    pub fn passwd(&self) -> Option<String> {
        let user = self.settings.user?;
        let has_own_image = self.planned.server.spec.stdio.as_ref()?.image.is_some();
        let has_own_file =
            self.declares_volume_at("/etc") || self.pod_spec.files.iter().any(|file| file.path == PASSWD);
        (!has_own_image && !has_own_file)
            .then(|| format!("root:x:0:0::/root:/bin/sh\nmcp:x:{user}:{user}:mcp:{HOME}:/bin/sh\n"))
    }

    /// A home that lasts may hold users' folders from an earlier pod. A process that is shared must not find them.
    fn covers_users_folder(&self) -> bool {
        let declared = self.pod_spec.volumes.iter().find(|volume| volume.path == HOME);
        let is_kept = declared.map_or(self.claim.is_some(), |volume| volume.claim_name.is_some() && !volume.read_only);
        is_kept && !self.planned.separates_users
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
        let claim = |name: &String| json!({"persistentVolumeClaim": {"claimName": name}});
        let home = self.claim.as_ref().map_or_else(empty, claim);
        for (name, path, source) in [("home", HOME, home), ("tmp", TEMPORARY_FOLDER, empty())] {
            if !self.declares_volume_at(path) {
                all.push((name.to_owned(), source, json!({"mountPath": path})));
            }
        }
        if !self.settings.ca_bundle.is_empty() {
            let source = json!({"configMap": {"name": self.settings.ca_bundle}});
            all.push(("certificates".to_owned(), source, json!({"mountPath": CERTIFICATES, "readOnly": true})));
        }
        for (index, volume) in self.pod_spec.volumes.iter().enumerate() {
            let mut mount = json!({"mountPath": volume.path});
            if volume.read_only {
                mount["readOnly"] = true.into();
            }
            all.push((format!("volume-{index}"), volume.claim_name.as_ref().map_or_else(empty, claim), mount));
        }
        if self.passwd().is_some() {
            let mount = json!({"mountPath": PASSWD, "subPath": "content", "readOnly": true});
            all.push(("passwd".to_owned(), item(&self.passwd_key(), "content"), mount));
        }
        if self.covers_users_folder() {
            all.push(("users".to_owned(), empty(), json!({"mountPath": USERS_FOLDER, "readOnly": true})));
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

/// A listed name, and for a Service the other names that the cluster's DNS has for it, unless those are listed themselves.
fn spellings(name: &str, forwarding: &Forwarding) -> Vec<String> {
    let mut others = Vec::new();
    if let Some(short) = name.strip_suffix(".svc") {
        others.extend([format!("{name}.cluster.local"), short.into()]);
        others.extend(short.strip_suffix(&format!(".{}", forwarding.namespace)).map(Into::into));
    }
    others.retain(|other| forwarding.aliases.iter().all(|alias| alias.name != *other));
    [vec![name.into()], others].concat()
}

fn set_name_resolution(pod: &mut Value, forwarding: &Forwarding) {
    if forwarding.is_only_route() {
        // Nothing listens there, so a lookup fails at once. One that the policy drops would hang.
        pod["dnsPolicy"] = json!("None");
        pod["dnsConfig"] = json!({"nameservers": ["127.0.0.1"]});
    }
    if !forwarding.aliases.is_empty() {
        let entry = |alias: &Alias| json!({"ip": alias.address, "hostnames": spellings(&alias.name, forwarding)});
        let entries = forwarding.aliases.iter().map(entry);
        pod["hostAliases"] = entries.collect();
        // The sidecar listens on ports such as 443. The `restricted` Pod Security level allows this setting.
        pod["securityContext"]["sysctls"] = json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]);
    }
}
