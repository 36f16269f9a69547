//! An HTTP proxy for a server that can reach nothing else.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::relay::accept_each;
use super::{Allowed, Refusal};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// The first request of a connection.
pub struct ProxyRequest {
    client: TcpStream,
    pub head: RequestHead,
}

pub struct RequestHead {
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
    pub host: String,
    pub port: u16,
    pub is_tunnel: bool,
    /// What the host is sent first.
    pub opening: Vec<u8>,
}

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, allowed: Arc<Allowed>) {
    accept_each(vec![listener], move |client| {
        let allowed = allowed.clone();
        async move { ProxyRequest::read(client).await?.pass_on(&allowed).await }
    })
    .await;
}

impl RequestHead {
    /// Returns `None` while the head is incomplete.
    pub fn parse(bytes: &[u8]) -> io::Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = head.parse(bytes).map_err(io::Error::other)? else { return Ok(None) };
        Self::of(&head, &bytes[length..]).map(Some).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn of(head: &httparse::Request, rest: &[u8]) -> Option<Self> {
        let target: Uri = head.path?.parse().ok()?;
        let is_tunnel = head.method? == "CONNECT";
        if !is_tunnel && target.scheme_str() != Some("http") {
            return None;
        }
        let mut opening = Vec::new();
        if !is_tunnel {
            let path = target.path().to_owned() + &target.query().map(|query| format!("?{query}")).unwrap_or_default();
            // The client's next request may be for another host, so it must not use this connection.
            opening
                .extend(format!("{} {path} HTTP/1.{}\r\nConnection: close\r\n", head.method?, head.version?).bytes());
            let is_for_proxy = |name: &str| name.starts_with("proxy-") || name == "connection";
            for header in head.headers.iter().filter(|header| !is_for_proxy(&header.name.to_ascii_lowercase())) {
                opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
            opening.extend(b"\r\n");
        }
        opening.extend(rest);
        let authorization = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("proxy-authorization"));
        Some(Self {
            authorization: authorization.map(|header| String::from_utf8_lossy(header.value).into()),
            host: target.host()?.trim_matches(['[', ']']).into(),
            port: port_of(&target, is_tunnel)?,
            is_tunnel,
            opening,
        })
    }
}

/// The library reads a port that is not valid as none, which would send the request to port 80.
fn port_of(target: &Uri, is_tunnel: bool) -> Option<u16> {
    let host_and_port = target.authority()?.as_str().rsplit('@').next()?;
    match host_and_port.strip_prefix(target.host()?)? {
        "" | ":" => (!is_tunnel).then_some(80),
        rest => rest.strip_prefix(':').filter(|port| port.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok(),
    }
}

impl ProxyRequest {
    pub async fn read(mut client: TcpStream) -> io::Result<Self> {
        let mut bytes = Vec::new();
        loop {
            if timeout(HEAD_TIMEOUT, client.read_buf(&mut bytes)).await?? == 0 || bytes.len() > MAX_HEAD_BYTES {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if let Some(head) = RequestHead::parse(&bytes)? {
                return Ok(Self { client, head });
            }
        }
    }

    pub async fn pass_on(self, allowed: &Allowed) -> io::Result<()> {
        let upstream = allowed.connect(&self.head.host, self.head.port).await;
        self.answer(upstream).await
    }

    /// Joins the client to the connection that was made for it, or tells it that none was.
    pub async fn answer(mut self, upstream: Result<TcpStream, Refusal>) -> io::Result<()> {
        let mut upstream = match upstream {
            Ok(upstream) => upstream,
            Err(Refusal::Unreachable) => return self.refuse("502 Bad Gateway").await,
            Err(_) => return self.refuse("403 Refused by the sandbox").await,
        };
        if self.head.is_tunnel {
            self.client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        upstream.write_all(&self.head.opening).await?;
        self.client.set_nodelay(true)?;
        copy_bidirectional(&mut self.client, &mut upstream).await.map(drop)
    }

    /// `status` is a code and its reason, and may be followed by lines of headers.
    pub async fn refuse(mut self, status: &str) -> io::Result<()> {
        let reply = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        self.client.write_all(reply.as_bytes()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(target: &str) -> Option<RequestHead> {
        RequestHead::parse(format!("GET {target} HTTP/1.1\r\n\r\n").as_bytes()).ok().flatten()
    }

    #[test]
    fn only_a_missing_port_is_80() {
        for (target, port) in [
            ("http://a.test/", Some(80)),
            ("http://ann:pass@[::1]:81/", Some(81)),
            ("http://a.test:99999/", None),
            ("http://a.test:81x/", None),
        ] {
            assert_eq!(head(target).map(|head| head.port), port, "{target}");
        }
    }

    #[test]
    fn a_query_with_no_path_is_sent_to_the_root() {
        assert!(head("http://a.test?b").unwrap().opening.starts_with(b"GET /?b HTTP/1.1\r\n"));
    }
}
