//! A reply with one member that is JSON text already. Handing it to serde would have it parsed once more.

use std::marker::PhantomData;

use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::{OperationOutput, openapi};
use axum::Json;
use axum::response::{IntoResponse, Response};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use mcplane_mcp::json::Object;
use schemars::JsonSchema;
use serde::Serialize;

pub struct Written<T>(String, PhantomData<T>);

impl<T: Serialize> Written<T> {
    pub fn with(reply: &T, key: &'static str, json: &str) -> Self {
        let rest = serde_json::to_string(reply).expect("a reply is plain data");
        let mut whole = Object::of(Some(&rest));
        whole.set(key, json);
        Self(whole.to_json(), PhantomData)
    }
}

impl<T> IntoResponse for Written<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, const { HeaderValue::from_static("application/json") })], self.0).into_response()
    }
}

impl<T: JsonSchema> OperationOutput for Written<T> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        Json::<T>::inferred_responses(context, operation)
    }
}
