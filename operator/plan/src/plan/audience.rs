//! Who may see and call a server.

use mcplane_crds::McpServer;
use mcplane_crds::instance::Principals;

use crate::desired::Desired;

#[derive(Clone, PartialEq)]
pub struct Audience {
    /// With none, every writer may.
    pub named: Option<Principals>,
    /// Where the platform keeps a namespace's servers to its members, a caller has to be one too.
    members: Option<Principals>,
}

impl Audience {
    /// A server's own list replaces its namespace's, so that a setting for the namespace never opens a server further.
    pub fn of(desired: &Desired, server: &McpServer) -> Self {
        let namespace = desired.namespace(server.namespace());
        let mut lists = [&server.spec.access].into_iter().chain(namespace.map(|namespace| &namespace.access));
        let first = lists.find(|access| !access.is_empty());
        Self {
            named: first.cloned().or_else(|| (server.namespace() != desired.home).then(Principals::default)),
            members: namespace
                .filter(|namespace| namespace.is_for_members_only())
                .map(|namespace| namespace.access.clone()),
        }
    }

    pub fn includes(&self, subject: &str, groups: &[String]) -> bool {
        self.named.iter().chain(&self.members).all(|people| people.include(subject, groups))
    }
}
