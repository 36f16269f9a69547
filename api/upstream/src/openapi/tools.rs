//! Finds a document's operations, names them, and converts those that the spec chooses.

use std::collections::HashMap;
use std::time::Instant;

use http::Method;
use mcplane_crds::server::{OpenApi, WithheldTool};
use mcplane_mcp::MAX_LIST_BYTES;
use wildmatch::WildMatch;

use super::document::{Document, DocumentError, MAX_CONVERSION_SECONDS, MAX_DESCRIBED, MAX_TOOLS, Part};
use super::names;
use super::operation::Operation;
use super::rivals::Paths;
use super::route::Fixed;

const METHODS: [&str; 8] = ["get", "head", "post", "put", "patch", "delete", "options", "trace"];

#[derive(Default)]
pub struct Tools {
    /// As a server would list them.
    pub definitions: Vec<String>,
    pub withheld: Vec<WithheldTool>,
}

/// The entries of `include` or `exclude`, each with whether it has matched an operation.
struct Patterns(Vec<(WildMatch, bool)>);

impl Patterns {
    fn new(entries: &[String]) -> Self {
        Self(entries.iter().map(|entry| (WildMatch::new(entry), false)).collect())
    }

    fn matches(&mut self, texts: &[String]) -> bool {
        let mut has_match = false;
        for (pattern, is_used) in &mut self.0 {
            if texts.iter().any(|text| pattern.matches(text)) {
                *is_used = true;
                has_match = true;
            }
        }
        has_match
    }

    /// A mistyped exclusion would otherwise leave its operation in unnoticed.
    fn unused(self, field: &str) -> impl Iterator<Item = WithheldTool> {
        self.0.into_iter().filter(|(_, is_used)| !is_used).map(move |(pattern, _)| WithheldTool {
            name: pattern.to_string(),
            reason: format!("no operation matches this entry of spec.remote.openapi.{field}"),
        })
    }
}

impl Tools {
    pub fn of(document: &Document, spec: &OpenApi, fixed: &Fixed) -> Result<Self, DocumentError> {
        let started = Instant::now();
        let root = document.root();
        let mut tools = Self::default();
        let operations = tools.find_operations(root.part())?;
        if operations.is_empty() && tools.withheld.is_empty() {
            return Err(DocumentError::Empty);
        }
        let mut included = Patterns::new(&spec.include);
        let mut excluded = Patterns::new(&spec.exclude);
        let mut paths = HashMap::<_, Paths>::new();
        for operation in &operations {
            paths.entry(operation.routed_method()).or_default().add(operation.sent_path());
        }
        let mut bytes = 0;
        for (operation, name) in operations.iter().zip(names_of(&operations)) {
            if started.elapsed().as_secs() >= MAX_CONVERSION_SECONDS {
                return Err(DocumentError::TooSlow);
            }
            let texts = known_as(operation, &name);
            let is_included = spec.include.is_empty() || included.matches(&texts);
            if excluded.matches(&texts) || !is_included {
                continue;
            }
            match operation.definition(&name, fixed, &paths[operation.routed_method()]) {
                Ok(definition) => bytes += tools.definitions.push_mut(definition).len(),
                Err(cause) => tools.withheld.push(WithheldTool { name, reason: cause.into() }),
            }
            if bytes > MAX_LIST_BYTES || tools.definitions.len() + tools.withheld.len() > MAX_TOOLS {
                return Err(DocumentError::TooManyTools);
            }
        }
        // A status shows only the first ones.
        tools.withheld.splice(..0, excluded.unused("exclude").chain(included.unused("include")));
        Ok(tools)
    }

    fn find_operations<'a>(&mut self, root: Part<'a>) -> Result<Vec<Operation<'a>>, DocumentError> {
        let mut operations = Vec::new();
        for (path, item) in root.get("paths").members().filter(|(path, _)| !path.starts_with("x-")) {
            let Some(path_item) = item.resolved(root) else {
                let reason = "the path's $ref leads to another document, or nowhere".into();
                self.withheld.extend(item.is_object().then(|| WithheldTool { name: path.into(), reason }));
                continue;
            };
            for key in METHODS.into_iter().filter(|key| path_item.get(key).is_object()) {
                let method: Method = key.to_ascii_uppercase().parse().expect("each is a method");
                operations.push(Operation { root, method, path, path_item, own: path_item.get(key) });
            }
            if operations.len() > MAX_DESCRIBED {
                return Err(DocumentError::TooManyOperations);
            }
        }
        Ok(operations)
    }
}

/// Operations that want the same name each get a hash, so that no name depends on their order or on which are chosen.
fn names_of(operations: &[Operation]) -> Vec<String> {
    let wanted = |operation: &Operation| match operation.own.get("operationId").text() {
        Some(id) if !id.trim().is_empty() => names::allowed(&id),
        _ => names::allowed(&format!("{} {}", operation.method.as_str().to_ascii_lowercase(), operation.path)),
    };
    let wanted = Vec::from_iter(operations.iter().map(wanted));
    let mut counts = HashMap::<&str, usize>::new();
    for name in &wanted {
        *counts.entry(name).or_default() += 1;
    }
    let distinct = |(name, operation): (&String, &Operation)| match counts[name.as_str()] {
        1 => name.clone(),
        _ => names::with_hash(name, &operation.signature()),
    };
    wanted.iter().zip(operations).map(distinct).collect()
}

/// The texts that an entry of `include` or `exclude` is compared with.
fn known_as(operation: &Operation, name: &str) -> Vec<String> {
    let id = operation.own.get("operationId").text().map(String::from);
    let tags = operation.own.get("tags").items().filter_map(Part::text).map(|tag| format!("tag:{tag}"));
    [name.to_owned(), operation.signature()].into_iter().chain(id).chain(tags).collect()
}
