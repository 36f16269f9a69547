//! What handlers take, and what they answer with.

use askama::Template;
use axum::Extension;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::response::{Html, IntoResponse, Response};
use http::request::Parts;
use http::{StatusCode, Uri};
use mcplane_gateway::Code;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::form_urlencoded::{Serializer, parse};

use mcplane_http::server::{ApiError, ApiResult, Query, with_read_timeout};

/// The main part of a page.
#[derive(Clone, Default)]
pub struct Page {
    pub title: String,
    pub html: String,
}

/// Tells the script which page to show next. An empty location means the same page again.
pub struct Navigate(pub String);

/// A form's fields.
pub struct Form<T>(pub T);

pub fn render(template: &impl Template) -> Html<String> {
    Html(template.render().expect("a template only writes to a string"))
}

impl Page {
    pub fn new(title: impl Into<String>, template: &impl Template) -> Self {
        Self { title: title.into(), html: render(template).0 }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

impl Navigate {
    pub fn reload() -> Self {
        Self(String::new())
    }
}

impl IntoResponse for Navigate {
    fn into_response(self) -> Response {
        (StatusCode::NO_CONTENT, [("x-console-go", self.0)]).into_response()
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Form<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let form = with_read_timeout(axum::Form::from_request(request, state)).await?;
        Ok(Self(form.map_err(|error| Code::InvalidRequest.because(error.body_text()))?.0))
    }
}

/// The fields of a form whose shape is not fixed, in their order.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    /// Trimmed, and empty if it was not sent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(field, _)| field == name).map_or("", |(_, value)| value.trim())
    }

    /// Trimmed, unless it is empty or was not sent.
    pub fn filled(&self, name: &str) -> Option<&str> {
        non_empty(self.get(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(field, _)| field == name)
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.get(name).lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect()
    }
}

pub fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// Which page of a list a request asks for.
#[derive(Deserialize)]
pub struct Paging {
    /// How many items come before the page.
    #[serde(default)]
    pub skip: usize,
    #[serde(skip)]
    uri: Uri,
}

impl<S: Send + Sync> FromRequestParts<S> for Paging {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let Query(Self { skip, .. }) = Query::from_request_parts(parts, state).await?;
        Ok(Self { skip, uri: parts.uri.clone() })
    }
}

impl Paging {
    pub fn pager(&self, size: usize, total: usize) -> Pager {
        let link = |label, skip: usize| (label, with_parameter(&self.uri, "skip", Some(skip.to_string())));
        let previous = (self.skip > 0).then(|| link("Previous", self.skip.saturating_sub(size)));
        let next = (self.skip.saturating_add(size) < total).then(|| link("Next", self.skip + size));
        Pager { links: previous.into_iter().chain(next).collect() }
    }

    /// The page's part of a whole list, and the links to the rest.
    pub fn page<T>(&self, size: usize, all: Vec<T>) -> (Vec<T>, Pager) {
        let pager = self.pager(size, all.len());
        (all.into_iter().skip(self.skip).take(size).collect(), pager)
    }
}

/// Links to the other pages of a list. They keep the rest of the query.
#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager {
    links: Vec<(&'static str, String)>,
}

impl Pager {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// For a list whose parameter `before` is an id. `last` is set if there are items beyond this page.
    pub fn by_id(uri: &Uri, has_newer: bool, last: Option<i64>) -> Self {
        let newest = has_newer.then(|| ("Newest", with_parameter(uri, "before", None)));
        let older = last.map(|last| ("Older", with_parameter(uri, "before", Some(last.to_string()))));
        Self { links: newest.into_iter().chain(older).collect() }
    }
}

/// The same URL, with one parameter set or taken out.
pub fn with_parameter(uri: &Uri, name: &str, value: Option<String>) -> String {
    let others = parse(uri.query().unwrap_or_default().as_bytes()).filter(|(other, _)| other != name);
    let query =
        Serializer::new(String::new()).extend_pairs(others).extend_pairs(value.map(|value| (name, value))).finish();
    format!("{}?{query}", uri.path())
}

pub fn yaml(resource: &impl Serialize) -> String {
    serde_saphyr::to_string(resource).expect("a resource has only string keys")
}
