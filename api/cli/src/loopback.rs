//! Where a browser brings the end of a login. It is a port of this computer, so nobody can finish a login for another's.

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

const PATIENCE: Duration = Duration::from_mins(10);

pub type Parameters = HashMap<String, String>;

pub struct Loopback {
    listener: TcpListener,
    pub port: u16,
}

impl Loopback {
    /// With 0, on any free port.
    pub async fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context("cannot listen for the browser")?;
        Ok(Self { port: listener.local_addr()?.port(), listener })
    }

    /// The query of the first request that is the awaited one. Any web page can send others.
    pub async fn receive(
        self,
        is_awaited: impl Fn(&Parameters) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<Parameters> {
        let (arrived, mut arrivals) = mpsc::channel(1);
        let watched = arrived.clone();
        let receive = move |Query(parameters): Query<Parameters>| {
            std::future::ready(match is_awaited(&parameters) && arrived.try_send(parameters).is_ok() {
                true => (StatusCode::OK, "You can close this page."),
                false => (StatusCode::BAD_REQUEST, "This is not the login that mcplane is waiting for."),
            })
        };
        let server = axum::serve(self.listener, Router::new().route("/", get(receive)));
        tokio::spawn(server.with_graceful_shutdown(async move { watched.closed().await }).into_future());
        let arrival = tokio::time::timeout(PATIENCE, arrivals.recv()).await;
        arrival.ok().flatten().context("no login came within ten minutes")
    }
}
