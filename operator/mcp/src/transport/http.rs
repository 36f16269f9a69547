//! What the two HTTP transports share.

use std::sync::Arc;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder};
use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HOST, LOCATION, USER_AGENT, WWW_AUTHENTICATE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use http_body::Body;
use http_body_util::BodyExt;
use tokio_util::io::{ReaderStream, StreamReader};
use url::{Position, Url};

use super::cookies::Cookies;
use super::pool::{self, Response, Sender};
use super::redirect::{self, MAX_REDIRECTS};
use super::{Pool, Tls, lines};
use crate::budget::Reservation;
use crate::egress::Egress;
use crate::{Failure, MAX_MESSAGE_BYTES, MemoryBudget};

const MIN_BLOCK_BYTES: usize = 16 << 10;
/// How far a declared length is trusted before the bytes have arrived.
const MAX_BLOCK_BYTES: usize = 2 << 20;

/// Where a server listens. The URL and the headers may hold secrets, so this does not print.
#[derive(Clone)]
pub struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
    pub credential: Option<Arc<dyn Credential>>,
    pub egress: Egress,
    /// One of our sidecars: it is reached with no proxy, and is told whose request each is.
    pub is_sidecar: bool,
    pub tls: Arc<Tls>,
}

impl Endpoint {
    /// One with no headers, credential or certificates, and with no restriction of its addresses.
    pub fn new(url: Url) -> Self {
        let headers = HeaderMap::new();
        Self { url, headers, credential: None, egress: Egress::Open, is_sidecar: false, tls: Arc::default() }
    }
}

/// A header whose value changes while a connection lasts.
#[async_trait]
pub trait Credential: Send + Sync {
    /// `refused` is a value that the server has just answered with 401. It comes back if there is no better one.
    async fn header(self: Arc<Self>, refused: Option<&HeaderValue>) -> Result<(HeaderName, HeaderValue), Failure>;

    /// Takes the `WWW-Authenticate` of a 403. Returns whether a new login could get what the server wants.
    async fn widen(self: Arc<Self>, challenge: String) -> bool;
}

/// One session's view of a server.
pub struct Peer {
    sender: Sender,
    pool: Arc<Pool>,
    cookies: Cookies,
    pub endpoint: Endpoint,
    uri: Uri,
    /// The headers of every request.
    headers: HeaderMap,
}

/// A request that can be sent again, after a redirect or with a newer token.
pub(crate) struct Request {
    pub method: Method,
    /// Absent for the server's own URL.
    url: Option<Arc<Url>>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    body: Bytes,
    pub accepts_cookies: bool,
    may_follow: Option<RedirectCheck>,
}

/// Says whether a request may go on to this URL, which is within the server's origin.
pub type RedirectCheck = Box<dyn Fn(&Url) -> bool + Send + Sync>;

/// A request that is not one of MCP.
pub struct PlainRequest {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Vec<u8>,
    /// With none, every redirect within the origin is followed.
    pub may_follow: Option<RedirectCheck>,
}

impl PlainRequest {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: Vec::new(), body: Vec::new(), may_follow: None }
    }
}

fn uri_of(url: &Url) -> Result<Uri, Failure> {
    url[..Position::AfterQuery].parse().map_err(|_| Failure::Unreachable)
}

impl Request {
    pub fn new(method: Method, accept: HeaderValue) -> Self {
        let mut headers = Vec::with_capacity(8);
        headers.push((ACCEPT, accept));
        Self { method, url: None, headers, body: Bytes::new(), accepts_cookies: true, may_follow: None }
    }

    pub fn post(url: Option<Arc<Url>>, body: String) -> Self {
        let accept = const { HeaderValue::from_static("application/json, text/event-stream") };
        let mut request = Self { url, body: body.into(), ..Self::new(Method::POST, accept) };
        request.headers.push((CONTENT_TYPE, const { HeaderValue::from_static("application/json") }));
        request
    }

    pub fn listen() -> Self {
        Self::new(Method::GET, HeaderValue::from_static("text/event-stream"))
    }
}

impl Peer {
    pub fn new(endpoint: &Endpoint, pool: &Arc<Pool>) -> Result<Self, Failure> {
        let url = &endpoint.url;
        let mut headers = endpoint.headers.clone();
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(pool::USER_AGENT));
        if !endpoint.is_sidecar {
            // With no such header any compression is allowed, and one that a proxy applies holds events back.
            headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        }
        headers.insert(HOST, url[Position::BeforeHost..Position::AfterPort].parse().map_err(|_| Failure::UnknownHost)?);
        let sender = pool.sender(endpoint, url)?;
        Ok(Self {
            sender,
            pool: pool.clone(),
            cookies: Cookies::default(),
            endpoint: endpoint.clone(),
            uri: uri_of(url)?,
            headers,
        })
    }

    /// After a redirect, the response has its [`Url`] as an extension.
    pub(crate) async fn execute(&self, request: &Request) -> Result<Response, Failure> {
        match &self.endpoint.credential {
            None => self.send(request, None).await,
            Some(credential) => Box::pin(self.send_with(credential, request)).await,
        }
    }

    /// Sends a request within the server's origin, and reads up to `limit` bytes of any answer. It keeps no cookies,
    /// since all users may share this peer.
    pub async fn fetch(
        &self,
        PlainRequest { method, url, headers, body, may_follow }: PlainRequest,
        limit: usize,
        budget: Option<Arc<dyn MemoryBudget>>,
    ) -> Result<http::Response<Vec<u8>>, Failure> {
        if url.origin() != self.endpoint.url.origin() {
            return Err(Failure::EgressForbidden);
        }
        let request =
            Request { method, url: Some(url.into()), headers, body: body.into(), accepts_cookies: false, may_follow };
        let (head, mut body) = self.execute(&request).await?.into_parts();
        let mut reservation = budget.map(|budget| Reservation::new(Some(budget)));
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.map_err(|_| Failure::Interrupted)?.into_data() else { continue };
            if bytes.len() + chunk.len() > limit {
                return Err(Failure::TooLarge);
            }
            if let Some(reservation) = &mut reservation {
                reservation.grow(chunk.len())?;
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(http::Response::from_parts(head, bytes))
    }

    /// A request that was answered with 401 has not run, so it is sent once more if there is a newer token.
    async fn send_with(&self, credential: &Arc<dyn Credential>, request: &Request) -> Result<Response, Failure> {
        let first = credential.clone().header(None).await?;
        let mut response = self.send(request, Some(&first)).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let newer = credential.clone().header(Some(&first.1)).await?;
            if newer != first {
                response = self.send(request, Some(&newer)).await?;
            }
        }
        if response.status() == StatusCode::FORBIDDEN && credential.clone().widen(challenge(response.headers())).await {
            return Err(Failure::ScopeRequired);
        }
        Ok(response)
    }

    async fn send(&self, request: &Request, token: Option<&(HeaderName, HeaderValue)>) -> Result<Response, Failure> {
        let response = self.send_once(&self.sender, request, request.url.as_deref(), token).await?;
        let response = if response.status().is_redirection() {
            Box::pin(self.follow(request, response, token)).await?
        } else {
            response
        };
        decompress(response)
    }

    async fn follow(
        &self,
        request: &Request,
        mut response: Response,
        token: Option<&(HeaderName, HeaderValue)>,
    ) -> Result<Response, Failure> {
        let mut url = request.url.as_deref().unwrap_or(&self.endpoint.url).clone();
        for _ in 0..MAX_REDIRECTS {
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            let next =
                location.and_then(|location| redirect::target(&request.method, response.status(), &url, location));
            let Some(next) = next else { break };
            if request.may_follow.as_ref().is_some_and(|may_follow| !may_follow(&next)) {
                break;
            }
            url = next;
            // Another scheme can have another proxy.
            response = self.send_once(&self.pool.sender(&self.endpoint, &url)?, request, Some(&url), token).await?;
        }
        response.extensions_mut().insert(url);
        Ok(response)
    }

    /// With no `url` it goes to the server's own, which has been parsed once.
    async fn send_once(
        &self,
        sender: &Sender,
        request: &Request,
        url: Option<&Url>,
        token: Option<&(HeaderName, HeaderValue)>,
    ) -> Result<Response, Failure> {
        let mut sent = http::Request::new(request.body.clone());
        *sent.uri_mut() = url.map_or_else(|| Ok(self.uri.clone()), uri_of)?;
        *sent.method_mut() = request.method.clone();
        *sent.headers_mut() = self.headers.clone();
        sent.headers_mut().reserve(request.headers.len() + 2);
        for (name, value) in request.headers.iter().chain(token) {
            sent.headers_mut().insert(name, value.clone());
        }
        let url = url.unwrap_or(&self.endpoint.url);
        self.cookies.add_to(sent.headers_mut(), url);
        let response = sender.send(sent).await?;
        if request.accepts_cookies {
            self.cookies.store(response.headers(), url);
        }
        Ok(response)
    }
}

/// Some CDNs compress whatever was asked for. The limits on size apply to what comes out.
fn decompress(response: Response) -> Result<Response, Failure> {
    let Some(encoding) = response.headers().get(CONTENT_ENCODING) else { return Ok(response) };
    let reader = |body: reqwest::Body| StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    match &*encoding.as_bytes().to_ascii_lowercase() {
        _ if response.body().size_hint().exact() == Some(0) => Ok(response),
        b"gzip" | b"x-gzip" => Ok(response.map(|body| {
            let mut decoder = GzipDecoder::new(reader(body));
            decoder.multiple_members(true);
            body_from(decoder)
        })),
        b"deflate" => Ok(response.map(|body| body_from(ZlibDecoder::new(reader(body))))),
        b"br" => Ok(response.map(|body| body_from(BrotliDecoder::new(reader(body))))),
        b"zstd" if response.status().is_success() => Err(Failure::UnknownEncoding),
        // Clients ignore what is no compression at all, such as the name of a character set.
        _ => Ok(response),
    }
}

fn body_from(decoder: impl tokio::io::AsyncRead + Send + 'static) -> reqwest::Body {
    reqwest::Body::wrap_stream(ReaderStream::new(decoder))
}

/// All of a response's `WWW-Authenticate` headers, as one.
pub fn challenge(headers: &HeaderMap) -> String {
    headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(", ")
}

pub fn failure_of(status: StatusCode) -> Failure {
    match status.as_u16() {
        code @ (401 | 403) => Failure::Unauthorized(code),
        300..=399 => Failure::Redirected,
        code => Failure::Status(code),
    }
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    has_type(response, b"text/event-stream")
}

pub(super) fn has_type(response: &Response, expected: &[u8]) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..expected.len()));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(expected))
}

pub async fn body(response: impl Into<Response>) -> Result<String, Failure> {
    body_within(response.into(), Reservation::default()).await
}

pub(super) async fn body_within(response: Response, mut reservation: Reservation) -> Result<String, Failure> {
    let mut body = response.into_body();
    let declared = body.size_hint().lower();
    if declared > MAX_MESSAGE_BYTES as u64 {
        return Err(Failure::TooLarge);
    }
    // Chunks are copied, since each keeps alive a buffer that can be thousands of times its size. One growing vector
    // would leave as much again in freed allocations.
    let mut blocks = Vec::<Vec<u8>>::new();
    let block_bytes = (declared as usize).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame.map_err(|_| Failure::Interrupted)?.into_data() else { continue };
        reservation.grow(chunk.len())?;
        match blocks.last_mut() {
            None if body.is_end_stream() => return Ok(lines::text(&chunk)),
            Some(block) if block.capacity() - block.len() >= chunk.len() => block.extend_from_slice(&chunk),
            _ => blocks.push_mut(Vec::with_capacity(block_bytes.max(chunk.len()))).extend_from_slice(&chunk),
        }
    }
    Ok(if let [only] = &blocks[..] { lines::text(only) } else { lines::text(&blocks.concat()) })
}
