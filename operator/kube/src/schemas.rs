//! Whether the installed CRDs know every field that this version does.
//!
//! Kubernetes drops a field that its CRD lacks: from what is read, and at the next write from what is stored. Without
//! `access`, say, a server is open to every writer. So under a stale CRD nothing is read or written.

use std::collections::BTreeSet;

use futures::future::{join_all, select_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use mcplane_crds::API_VERSION;
use serde_json::{Value, json};

use super::Cluster;
use super::cache::Cache;

/// More names would push the remedy out of an Event's note.
const MAX_NAMED: usize = 8;

/// The paths of all fields in one CRD, such as `McpServer.spec.access`.
struct Fields(BTreeSet<String>);

impl Fields {
    fn of(spec: &Value) -> Self {
        fn collect(schema: &Value, path: String, paths: &mut BTreeSet<String>) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                collect(field, format!("{path}.{name}"), paths);
            }
            for inner in ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key)) {
                collect(inner, path.clone(), paths);
            }
            paths.insert(path);
        }
        let is_ours = |version: &&Value| version["name"].as_str() == API_VERSION.rsplit('/').next();
        let mut paths = BTreeSet::new();
        if let Some(version) = spec["versions"].as_array().into_iter().flatten().find(is_ours) {
            let kind = spec["names"]["kind"].as_str().unwrap_or_default();
            collect(&version["schema"]["openAPIV3Schema"], kind.into(), &mut paths);
        }
        Self(paths)
    }

    /// The fields that `other` lacks, without their own fields.
    fn missing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let is_outermost = |path: &&str| path.rsplit_once('.').is_none_or(|(parent, _)| other.0.contains(parent));
        self.0.difference(&other.0).map(String::as_str).filter(is_outermost)
    }
}

impl From<DynamicObject> for Fields {
    fn from(definition: DynamicObject) -> Self {
        Self::of(&definition.data["spec"])
    }
}

/// For each kind, our own fields and the installed ones.
pub struct Schemas(Vec<(Fields, Cache<Fields>)>);

impl Schemas {
    pub async fn start(cluster: &Cluster) -> Self {
        let kind = ApiResource::erase::<CustomResourceDefinition>(&());
        let watch = async |own: CustomResourceDefinition| {
            // RBAC can limit a watch to a name only if it selects that name.
            let config = Config::default().fields(&format!("metadata.name={}", own.name_any()));
            let api = |_: &str| Api::all_with(cluster.client.clone(), &kind);
            (Fields::of(&json!(own.spec)), cluster.watch_in::<DynamicObject, _>([&String::new()], config, api).await)
        };
        Self(join_all(mcplane_crds::definitions().map(watch)).await)
    }

    /// What is wrong and how to fix it, if a CRD is stale. An absent CRD has no resources, so it is not stale.
    pub fn fault(&mut self) -> Option<String> {
        let mut missing = Vec::new();
        for (own, installed) in &mut self.0 {
            for installed in installed.borrow_and_update().values() {
                missing.extend(own.missing_from(installed).map(String::from));
                // Every rolling upgrade passes through this state, so it stops nothing.
                for field in installed.missing_from(own) {
                    tracing::warn!(field, "the installed CRD has a field that this version ignores; upgrade mcplane");
                }
            }
        }
        missing.truncate(MAX_NAMED);
        (!missing.is_empty()).then(|| {
            format!(
                "The installed CRDs are older than this version of mcplane, and Kubernetes would drop {}. \
                 No resource is read or written until they are updated, as `helm upgrade` does with crds.install.",
                missing.join(", ")
            )
        })
    }

    /// Resolves when the fault is no longer this one.
    pub async fn fault_changed(&mut self, known: Option<&String>) {
        loop {
            let _ = select_all(self.0.iter_mut().map(|(_, installed)| Box::pin(installed.changed()))).await;
            if self.fault().as_ref() != known {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_field_is_found_at_any_depth_and_named_without_its_own_fields() {
        let spec = json!(mcplane_crds::definitions()[2].spec);
        let mut older = spec.clone();
        let fields = &mut older["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        fields["toolOverrides"]["items"]["properties"].as_object_mut().unwrap().remove("readOnly").unwrap();
        fields.as_object_mut().unwrap().remove("access").unwrap();
        let own = Fields::of(&spec);
        let older = Fields::of(&older);
        let missing: Vec<_> = own.missing_from(&older).collect();
        assert_eq!(missing, ["McpServer.spec.access", "McpServer.spec.toolOverrides.readOnly"]);
        assert_eq!(older.missing_from(&own).count(), 0);
    }
}
