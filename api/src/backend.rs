//! What `serve` needs from a laptop or a cluster.

use std::sync::Arc;

use futures::future::BoxFuture;
use mcplane_gateway::gateway::{Gateway, Parts};

/// All that differs between a laptop and a cluster.
pub struct Backend {
    pub parts: Parts,
    /// What the backend does beside the gateway. It is dropped at shutdown, and then `clean_up` runs.
    pub work: Box<dyn FnOnce(Arc<Gateway>) -> BoxFuture<'static, ()>>,
    pub clean_up: BoxFuture<'static, ()>,
}
