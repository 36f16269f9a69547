use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use kube::core::ObjectMeta;

/// A `v1` Secret with `data` and `stringData` merged. It neither prints nor serialises its values.
#[derive(Clone, Default, PartialEq)]
pub struct Secret {
    pub metadata: ObjectMeta,
    pub values: BTreeMap<String, Vec<u8>>,
}

impl Secret {
    /// Without this label a Secret is out of reach, or any author of an `McpServer` could read any Secret.
    pub const LABEL: &str = "mcplane.dev/secret";

    /// Whether Kubernetes takes `key` as the name of a value.
    pub fn is_key(key: &str) -> bool {
        (1..=253).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    }

    pub fn is_labelled(&self) -> bool {
        self.metadata.labels.as_ref().and_then(|labels| labels.get(Self::LABEL)).is_some_and(|value| value == "true")
    }

    /// The Kubernetes form, values included.
    pub fn expose(&self) -> v1::Secret {
        let data = self.values.iter().map(|(key, value)| (key.clone(), ByteString(value.clone()))).collect();
        v1::Secret { metadata: self.metadata.clone(), data: Some(data), ..Default::default() }
    }
}

impl From<v1::Secret> for Secret {
    fn from(mut secret: v1::Secret) -> Self {
        // `kubectl apply` copies the values into this annotation.
        if let Some(annotations) = &mut secret.metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        let encoded = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0));
        let plain = secret.string_data.into_iter().flatten().map(|(key, value)| (key, value.into_bytes()));
        Self { metadata: secret.metadata, values: encoded.chain(plain).collect() }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Secret").field("name", &self.metadata.name).field("keys", &self.values.keys()).finish()
    }
}
