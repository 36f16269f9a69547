//! Lets a server reach the hosts that it may, and no others.
//!
//! On Linux a server has a network of its own, in which the resolver and the relay answer. Elsewhere it has the proxy.

mod allowed;
pub mod proxy;
pub mod question;
pub(crate) mod relay;
mod resolver;

pub use self::allowed::{Allowed, Attempt, Refusal};
pub use self::relay::accept_each;
