//! Receives the redirect that ends a login. It listens on loopback, so only a browser on this computer can finish one.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);

pub type Parameters = HashMap<String, String>;

pub struct Loopback {
    listener: TcpListener,
    pub port: u16,
}

impl Loopback {
    /// Port 0 means any free port.
    pub async fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context("cannot listen for the browser")?;
        Ok(Self { port: listener.local_addr()?.port(), listener })
    }

    /// The query of the first request that is the expected one. Any web page can send others.
    pub async fn receive(
        self,
        is_expected: impl Fn(&Parameters) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<Parameters> {
        let (sender, mut receiver) = mpsc::channel(1);
        let shutdown = sender.clone();
        let receive = move |Query(parameters): Query<Parameters>| {
            std::future::ready(if is_expected(&parameters) && sender.try_send(parameters).is_ok() {
                (StatusCode::OK, "You can close this page.")
            } else {
                (StatusCode::BAD_REQUEST, "This is not the login that mcplane is waiting for.")
            })
        };
        let server = axum::serve(self.listener, Router::new().route("/", get(receive)));
        tokio::spawn(server.with_graceful_shutdown(async move { shutdown.closed().await }).into_future());
        let received = tokio::time::timeout(LOGIN_TIMEOUT, receiver.recv()).await;
        received.ok().flatten().context("no login came within ten minutes")
    }
}
