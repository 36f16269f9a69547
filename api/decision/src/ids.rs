//! Identifiers. Each has its own type, so that one cannot be passed where another is meant.

/// Defines a string that is cheap to clone and that serialises as a plain string.
macro_rules! id {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[schemars(inline, description = "")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            pub fn new(text: impl Into<std::sync::Arc<str>>) -> Self {
                Self(text.into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

id! {
    /// A user or a service account.
    Subject
}

id! {
    /// One of a subject's tokens, OIDC clients or pods. It stays the same when a JWT is refreshed.
    CredentialId
}

id! {
    /// A digest of where a server sends data. Consent ends when it changes.
    ServerIdentity
}

id! {
    /// A digest of a tool's definition, of a call or of a question.
    Digest
}

id! {
    /// Names an approval in its link.
    ApprovalId
}

id! {
    /// Names a grant, so that it can be revoked.
    GrantId
}

id! {
    /// Names a conversation among those of one subject.
    ConversationId
}

impl ConversationId {
    /// Begins the id of the conversation that a credential has when a request names none.
    pub const IMPLICIT_PREFIX: &str = "credential:";
    /// Begins the names under which a credential's taint is stored, beside the taint of conversations.
    pub const RESERVED_PREFIX: &str = "carried:";

    pub fn implicit(credential: &CredentialId) -> Self {
        Self::new([Self::IMPLICIT_PREFIX, credential].concat())
    }

    /// The credential, if this is its own conversation.
    pub fn credential(&self) -> Option<&str> {
        self.strip_prefix(Self::IMPLICIT_PREFIX)
    }
}
