//! What people call tokens, and the conversations that stand for one.

use std::collections::HashMap;

use mcplane_decision::ConversationId;
use mcplane_gateway::caller::Caller;
use mcplane_gateway::gateway::Gateway;

/// Each token's name, by its id.
pub struct Names(HashMap<String, String>);

impl Names {
    pub fn of(gateway: &Gateway, caller: &Caller) -> Self {
        Self(gateway.identity.token_names(caller))
    }

    pub fn conversation(&self, id: &str) -> String {
        let name = ConversationId::new(id).credential().and_then(|credential| self.0.get(credential));
        name.map_or(id.into(), |name| format!("via {name}"))
    }
}
