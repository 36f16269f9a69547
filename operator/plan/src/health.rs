//! How a server is doing, in words that say what to do about it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use mcplane_crds::McpServer;
use mcplane_crds::server::{Flow, OAuth, Reason};
use mcplane_mcp::Failure;

/// The reason and message of a condition. The message never holds a secret or text from the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub reason: Reason,
    pub message: String,
}

impl Health {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidSpec, message)
    }

    pub fn is_good(&self) -> bool {
        matches!(self.reason, Reason::Connected | Reason::Running | Reason::Sleeping | Reason::PerUser)
    }

    /// A server for which each user logs in is ready even before any user has.
    pub fn is_ready(&self, server: &McpServer) -> bool {
        self.is_good() || (self.reason == Reason::LoginRequired && server.spec.is_personal())
    }

    pub fn connected() -> Self {
        Self::new(Reason::Connected, "The handshake and the tool listing succeeded.")
    }

    pub fn sleeping() -> Self {
        Self::new(Reason::Sleeping, "The server is stopped while it is idle. A call starts it.")
    }

    pub fn per_user() -> Self {
        Self::new(Reason::PerUser, "Each user has a connection of their own, and one has succeeded.")
    }

    pub fn login_required(server: &McpServer) -> Self {
        let name = server.name();
        let message = match server.spec.oauth() {
            Some(OAuth { flow: Flow::TokenExchange, issuer, .. }) => {
                format!("It serves only callers who bring a token from {}.", issuer.as_deref().unwrap_or_default())
            }
            Some(OAuth { flow: Flow::SharedLogin, .. }) => {
                format!("An admin has to log in for everyone, in the console or with `mcplane account add {name}`.")
            }
            _ => format!("Each user has to log in, in the console or with `mcplane account add {name}`."),
        };
        Self::new(Reason::LoginRequired, message)
    }

    pub fn starting(server: &McpServer) -> Self {
        let message = match (server.spec.package_version(), &server.spec.stdio) {
            (Some(_), _) => "Waiting for the server to start. The first start downloads its package.",
            (None, Some(_)) => "Waiting for the server to start.",
            (None, None) => "Connecting.",
        };
        Self::new(Reason::Starting, message)
    }

    pub fn of_failure(failure: Failure, server: &McpServer) -> Self {
        use Failure::*;
        let stdio = server.spec.stdio.as_ref();
        let hint = match stdio {
            Some(_) => format!("See why with `mcplane logs {}`.", server.name()),
            None => "Check spec.remote.url, and that the server is up.".to_owned(),
        };
        let (reason, remedy) = match failure {
            ProgramMissing => (Reason::RuntimeMissing, install_hint(server)),
            NotExecutable | SpawnFailed => {
                (Reason::RuntimeMissing, "Check spec.stdio.command and its permissions.".into())
            }
            PortTaken => (Reason::InvalidSpec, "Stop what has it, or choose another spec.stdio.http.port.".into()),
            DirectoryMissing => (Reason::InvalidSpec, "Create it, or correct spec.stdio.cwd.".into()),
            Exited(_) | Killed(_) => (Reason::ProcessExited, hint),
            StartupTimeout => {
                (Reason::Unresponsive, format!("{hint} If it is only slow, raise spec.timeouts.startup."))
            }
            Timeout | Unresponsive | Backlogged => (Reason::Unresponsive, hint),
            Tls => (Reason::Unreachable, "For a private CA, point SSL_CERT_FILE at its certificate.".into()),
            Redirected => (Reason::Unreachable, "Set spec.remote.url to the final address.".into()),
            UnknownHost | Unreachable | Status(_) | SessionLost | NotConnected | Interrupted => {
                (Reason::Unreachable, hint)
            }
            EgressForbidden => (Reason::EgressForbidden, EGRESS_REMEDY.into()),
            LoginRequired => return Self::login_required(server),
            Unauthorized(401) if server.spec.takes_login() => return Self::login_required(server),
            Unauthorized(_) if server.spec.oauth().is_some() => {
                (Reason::Unauthorized, "Check spec.remote.oauth.scopes, and what the account may do.".into())
            }
            Unauthorized(_) => (Reason::Unauthorized, CREDENTIALS_REMEDY.into()),
            LoginUnavailable => (Reason::StoreUnavailable, "Check the database.".into()),
            NoProvider => {
                (Reason::ProviderFailed, "Check that it is up, or name it in spec.remote.oauth.issuer.".into())
            }
            ProviderRefused(_) => {
                (Reason::ProviderFailed, "Check the client and the scopes in spec.remote.oauth.".into())
            }
            TooLarge | OverBudget | ListTooLong | Malformed | UnsupportedVersion | Rejected(_) => {
                (Reason::ProtocolError, hint)
            }
        };
        let mut cause = failure.to_string();
        cause[..1].make_ascii_uppercase();
        Self::new(reason, format!("{cause}. {remedy}"))
    }

    /// The transition time moves only when the condition's status does.
    pub fn condition(&self, kind: &str, server: &McpServer, previous: Option<&Condition>, now: Timestamp) -> Condition {
        let status = if self.is_ready(server) { "True" } else { "False" };
        let since =
            previous.filter(|previous| previous.status == status).map(|previous| previous.last_transition_time.0);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_string(),
            message: self.message.clone(),
            observed_generation: server.metadata.generation,
            // Kubernetes keeps whole seconds, and what is read back must equal what was written.
            last_transition_time: Time(since.unwrap_or(Timestamp::from_second(now.as_second()).unwrap_or(now))),
        }
    }
}

const CREDENTIALS_REMEDY: &str =
    "Check the bearer token and the headers. If it takes an OAuth login, set spec.remote.oauth to {}.";
const EGRESS_REMEDY: &str = "Link-local and metadata addresses are never dialled. On a claimed instance, a server \
    registered through the API reaches a private address only if the McpInstance lists it in privateDestinations.";

fn install_hint(server: &McpServer) -> String {
    match server.spec.stdio.as_ref() {
        Some(stdio) if stdio.npm.is_some() => {
            "Install Node.js, which provides npx, or use an image that has it.".into()
        }
        Some(stdio) if stdio.pypi.is_some() => "Install uv, which provides uvx, or use an image that has it.".into(),
        stdio => {
            let program = stdio.and_then(|stdio| stdio.command.as_ref()?.first()).cloned().unwrap_or_default();
            match program {
                _ if program.contains(' ') => {
                    format!("No shell splits {program:?}: give each word as an item of spec.stdio.command.")
                }
                _ if program.contains('/') => {
                    format!("Check that {program:?} exists and, if it is a script, that its interpreter does.")
                }
                _ => format!("Install {program:?}, or give its full path in spec.stdio.command."),
            }
        }
    }
}
