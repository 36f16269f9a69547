//! Who wrote a resource. The API changes only what it created, and hands a Secret only to its intended server.

use kube::core::ObjectMeta;

use crate::{McpServer, Secret, digest};

/// Set to [`API`] on what the API created.
pub const LABEL: &str = "mcplane.dev/origin";
pub const API: &str = "api";
/// On a laptop, the file that declares the resource.
pub const FILE_ANNOTATION: &str = "mcplane.dev/file";
/// On a Secret that the API stored, the [`recipient`]s that may read it, separated by commas.
pub const RECIPIENTS_ANNOTATION: &str = "mcplane.dev/sent-with";

pub fn is_from_api(metadata: &ObjectMeta) -> bool {
    metadata.labels.as_ref().and_then(|labels| labels.get(LABEL)).is_some_and(|origin| origin == API)
}

pub fn file(metadata: &ObjectMeta) -> Option<&str> {
    metadata.annotations.as_ref()?.get(FILE_ANNOTATION).map(String::as_str)
}

/// Names a server together with where its secrets go and which of them come back unredacted.
///
/// A server and its Secret are two writes. Because the Secret names this, no state between the two can send an old
/// secret to a new destination.
pub fn recipient(server: &McpServer) -> String {
    let unredacted: Vec<_> = server.spec.secret_references().filter(|reference| !reference.redact).collect();
    format!("{}:{}", server.name(), &digest(&(server.spec.program(), unredacted))[..32])
}

pub fn recipients(secret: &Secret) -> impl Iterator<Item = &str> {
    let listed = secret.metadata.annotations.as_ref().and_then(|annotations| annotations.get(RECIPIENTS_ANNOTATION));
    listed.into_iter().flat_map(|listed| listed.split(',')).filter(|recipient| !recipient.is_empty())
}

/// Whether the server may be given this Secret's values.
pub fn may_read(server: &McpServer, secret: &Secret) -> bool {
    if !is_from_api(&server.metadata) {
        return true;
    }
    let wanted = recipient(server);
    is_from_api(&secret.metadata) && recipients(secret).any(|recipient| recipient == wanted)
}
