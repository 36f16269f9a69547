//! The form's choice of how a remote server learns who is calling.

use mcplane_crds::McpServerSpec;
use mcplane_crds::server::{Flow, OAuth, Remote};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignIn {
    Fixed,
    Own,
    Shared,
    Key,
    Service,
    Exchange,
    /// The form did not say.
    #[default]
    Kept,
}

impl SignIn {
    pub const CHOICES: [Self; 6] = [Self::Fixed, Self::Own, Self::Shared, Self::Key, Self::Service, Self::Exchange];

    pub fn of(spec: &McpServerSpec) -> Self {
        match spec.flow() {
            None if spec.takes_user_key() => Self::Key,
            None => Self::Fixed,
            Some(Flow::UserLogin) => Self::Own,
            Some(Flow::SharedLogin) => Self::Shared,
            Some(Flow::ClientCredentials) => Self::Service,
            Some(Flow::TokenExchange) => Self::Exchange,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Fixed => "Whoever its token or headers stand for",
            Self::Own => "Each user, who logs in (OAuth)",
            Self::Shared => "One account, to which an admin logs in (OAuth)",
            Self::Key => "Each user, who enters a key",
            Self::Service => "mcplane, with client credentials (OAuth)",
            Self::Exchange => "Each user, whose token is exchanged (OAuth)",
            Self::Kept => "As its manifest says",
        }
    }

    /// The settings that the form does not show stay, as far as they apply.
    pub fn apply(self, remote: Remote) -> Remote {
        let login = |flow| {
            let old = remote.oauth.clone().unwrap_or_default();
            let new = OAuth { flow, ..old.clone() };
            // These mean something else in another kind of flow.
            let is_alike = old.flow == flow || (old.takes_login() && new.takes_login());
            Some(if is_alike { new } else { OAuth { audience: None, parameters: Default::default(), ..new } })
        };
        let (oauth, user_key) = match self {
            Self::Fixed => (None, None),
            Self::Own => (login(Flow::UserLogin), None),
            Self::Shared => (login(Flow::SharedLogin), None),
            Self::Key => (None, Some(remote.user_key.clone().unwrap_or_default())),
            Self::Service => (login(Flow::ClientCredentials), None),
            Self::Exchange => (login(Flow::TokenExchange), None),
            Self::Kept => return remote,
        };
        Remote { oauth, user_key, ..remote }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_keeps_its_audience_and_parameters_and_takes_none_from_another_flow() {
        let parameters = [("prompt".into(), "login".into())].into();
        let oauth = OAuth { audience: Some("api://notes".into()), parameters, ..OAuth::default() };
        let chosen = |flow| {
            let remote = Remote { oauth: Some(OAuth { flow, ..oauth.clone() }), ..Remote::default() };
            SignIn::Own.apply(remote).oauth
        };
        assert_eq!(chosen(Flow::SharedLogin), Some(oauth.clone()));
        assert_eq!(chosen(Flow::TokenExchange), Some(OAuth::default()));
    }
}
