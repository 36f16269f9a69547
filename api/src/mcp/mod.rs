use std::sync::Arc;
pub fn router(_: Arc<crate::gateway::Gateway>) -> axum::Router {
    axum::Router::new()
}
