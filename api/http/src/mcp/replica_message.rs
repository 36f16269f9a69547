//! What a client has sent to one replica and another is waiting for. No message holds a token.

use mcplane_decision::CredentialId;
use mcplane_mcp::rpc::Reply;
use serde::{Deserialize, Serialize};

use super::session::SessionEvent;
use super::turn::{Output, TurnOptions};
use super::waiting::Retry;

/// The first three are also read by gateways of the release before, during an upgrade.
#[derive(Serialize, Deserialize)]
pub enum ReplicaMessage {
    /// A legacy client's answer to a question.
    Answer {
        credential: CredentialId,
        id: String,
        reply: Reply,
    },
    Cancel {
        credential: CredentialId,
        session: Option<u128>,
        id: String,
    },
    Session {
        from: String,
        number: u128,
        #[serde(rename = "news")]
        event: SessionEvent,
    },
    /// A modern client's retry, for the replica on which its call is parked.
    Resume {
        from: String,
        relay: String,
        retry: Retry,
        options: TurnOptions,
    },
    /// The rest of the exchange that a `Resume` begins.
    Relay {
        relay: String,
        frame: Frame,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// From the replica that has the call. With no outputs, it only says that the call is still running.
    Outputs(Vec<Output>),
    /// The client has taken the last outputs.
    More,
    /// The client has read the reply, or has gone.
    Close,
}
