//! Decides whether a call may go ahead. There is no I/O here, and no async runtime.

mod ids;

pub use self::ids::{CredentialId, ServerIdentity, Subject};
