//! Replies that serde does not write whole, and how the OpenAPI document describes them.

use std::marker::PhantomData;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{MediaType, Operation, StatusCode};
use axum::Json;
use axum::response::{IntoResponse, Response};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use mcplane_mcp::json::Object;
use schemars::JsonSchema;
use serde::Serialize;

use mcplane_http::server::Responses;

/// A reply with one member that is JSON text already. Handing that to serde would have it parsed once more.
pub struct SplicedJson<T>(String, PhantomData<T>);

impl<T: Serialize> SplicedJson<T> {
    pub fn with(reply: &T, key: &'static str, json: &str) -> Self {
        let rest = serde_json::to_string(reply).expect("a reply is plain data");
        let mut whole = Object::of(Some(&rest));
        whole.set(key, json);
        Self(whole.to_json(), PhantomData)
    }
}

impl<T> IntoResponse for SplicedJson<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, const { HeaderValue::from_static("application/json") })], self.0).into_response()
    }
}

impl<T: JsonSchema> OperationOutput for SplicedJson<T> {
    type Inner = T;

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        Json::<T>::inferred_responses(context, operation)
    }
}

/// Defines a reply that is written while it is sent.
macro_rules! streamed {
    ($name:ident, $media_type:literal, $description:literal) => {
        pub struct $name(pub Response);

        impl IntoResponse for $name {
            fn into_response(self) -> Response {
                ([(CONTENT_TYPE, $media_type)], self.0).into_response()
            }
        }

        impl OperationOutput for $name {
            type Inner = ();

            fn inferred_responses(_: &mut GenContext, _: &mut Operation) -> Responses {
                let content = [($media_type.into(), MediaType::default())].into();
                let response =
                    aide::openapi::Response { description: $description.into(), content, ..Default::default() };
                vec![(Some(StatusCode::Code(200)), response)]
            }
        }
    };
}

streamed!(Lines, "application/jsonl", "An AuditEntry on each line.");
streamed!(Events, "text/event-stream", "An AuditEntry in each event but `gap`.");
streamed!(PendingEvents, "text/event-stream", "Events named `pending`, each with the `ids` of the pending approvals.");
