//! Replies that are written while they are sent, under the media types that the OpenAPI document gives them.

use aide::generate::GenContext;
use aide::openapi::{MediaType, Operation, StatusCode};
use aide::{OperationOutput, openapi};
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;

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

            fn inferred_responses(
                _: &mut GenContext,
                _: &mut Operation,
            ) -> Vec<(Option<StatusCode>, openapi::Response)> {
                let content = [($media_type.into(), MediaType::default())].into();
                let response = openapi::Response { description: $description.into(), content, ..Default::default() };
                vec![(Some(StatusCode::Code(200)), response)]
            }
        }
    };
}

streamed!(Lines, "application/jsonl", "An AuditEntry on each line.");
streamed!(Events, "text/event-stream", "An AuditEntry in each event but `gap`.");
