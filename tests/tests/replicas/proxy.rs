//! A proxy in front of PostgreSQL that keeps the text of every statement that is run.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use mcplane_tests::Postgres;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};

type Statements = Arc<Mutex<Vec<String>>>;

pub struct Proxy {
    pub url: String,
    statements: Statements,
}

impl Proxy {
    /// It runs until the test ends.
    pub async fn start(postgres: &Postgres) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("postgres://mcplane@{}/postgres?sslmode=disable", listener.local_addr().unwrap());
        let proxy = Self { url, statements: Statements::default() };
        let statements = proxy.statements.clone();
        let socket = postgres.socket();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = UnixStream::connect(&socket).await.unwrap();
                tokio::spawn(serve(client, server, statements.clone()));
            }
        });
        proxy
    }

    /// The statements since this was last called. Each has cost a round trip.
    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.statements.lock().unwrap())
    }
}

async fn serve(mut client: TcpStream, mut server: UnixStream, statements: Statements) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (from_client, mut to_client) = client.split();
    let (mut from_server, to_server) = server.split();
    tokio::select! {
        ended = forward_requests(from_client, to_server, statements) => ended,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

async fn forward_requests(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
    statements: Statements,
) -> io::Result<()> {
    // Only the first message has no type.
    server.write_all(&read_message(&mut client).await?).await?;
    let mut prepared = HashMap::new();
    loop {
        let kind = client.read_u8().await?;
        let message = read_message(&mut client).await?;
        let mut texts = message[4..].split(|byte| *byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
        let first = texts.next().unwrap_or_default();
        let second = texts.next().unwrap_or_default();
        // These are Parse, Bind and Query.
        match kind {
            b'P' => {
                prepared.insert(first, second);
            }
            b'B' => statements.lock().unwrap().push(prepared[&second].clone()),
            b'Q' => statements.lock().unwrap().push(first),
            _ => {}
        }
        server.write_all(&[&[kind], &message[..]].concat()).await?;
    }
}

/// A message with the four bytes of its length.
async fn read_message(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = client.read_u32().await?;
    let mut message = length.to_be_bytes().to_vec();
    message.resize(length as usize, 0);
    client.read_exact(&mut message[4..]).await?;
    Ok(message)
}
