//! A local PostgreSQL server, a proxy that makes it seem distant, and just enough of a client to run a statement.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::load::median;

const PROTOCOL_VERSION: u32 = 3 << 16;

/// The proxy runs until the program ends.
pub struct DistantPostgres {
    port: u16,
    user: String,
    database: String,
}

impl DistantPostgres {
    /// `url` must name a socket's directory, and a user who needs no password.
    pub fn start(url: &str, delay: Duration) -> Result<Self> {
        let form = "the URL must have the form postgres:///DATABASE?user=USER&host=DIRECTORY";
        let (database, query) = url.strip_prefix("postgres:///").and_then(|rest| rest.split_once('?')).context(form)?;
        let setting = |prefix| query.split('&').find_map(|pair| pair.strip_prefix(prefix)).context(form);
        let socket = Path::new(setting("host=")?).join(".s.PGSQL.5432");
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        thread::spawn(move || accept(listener, socket, delay));
        Ok(Self { port, user: setting("user=")?.into(), database: database.into() })
    }

    pub fn url(&self) -> String {
        format!("postgres://{}@127.0.0.1:{}/{}?sslmode=disable", self.user, self.port, self.database)
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        query(&mut self.connect()?, sql)
    }

    /// The median time of an empty statement, in milliseconds.
    pub fn round_trip_ms(&self) -> Result<f64> {
        let mut connection = self.connect()?;
        let mut times = Vec::new();
        for _ in 0..200 {
            let start = Instant::now();
            query(&mut connection, "")?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median(times))
    }

    fn connect(&self) -> Result<TcpStream> {
        let mut connection = TcpStream::connect(("127.0.0.1", self.port))?;
        connection.set_nodelay(true)?;
        let settings = format!("user\0{}\0database\0{}\0\0", self.user, self.database);
        exchange(&mut connection, b"", &[&PROTOCOL_VERSION.to_be_bytes(), settings.as_bytes()].concat())?;
        Ok(connection)
    }
}

fn query(connection: &mut TcpStream, sql: &str) -> Result<()> {
    exchange(connection, b"Q", format!("{sql}\0").as_bytes())
}

/// Sends one message, and reads until the server is ready for the next.
fn exchange(connection: &mut TcpStream, kind: &[u8], body: &[u8]) -> Result<()> {
    connection.write_all(&[kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat())?;
    loop {
        let mut head = [0; 5];
        connection.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        connection.read_exact(&mut body)?;
        match kind {
            b'Z' => return Ok(()),
            b'E' => bail!("PostgreSQL says: {}", String::from_utf8_lossy(&body).replace('\0', " ")),
            b'R' if body != [0; 4] => bail!("PostgreSQL asks for a password"),
            _ => {}
        }
    }
}

/// Requests bear the whole delay, and replies none. Threads do the waiting, as tokio's timer counts whole milliseconds.
fn accept(listener: TcpListener, socket: PathBuf, delay: Duration) -> io::Result<()> {
    loop {
        let (mut from_client, _) = listener.accept()?;
        from_client.set_nodelay(true)?;
        let mut to_client = from_client.try_clone()?;
        let mut from_server = UnixStream::connect(&socket)?;
        let mut to_server = from_server.try_clone()?;
        let (sender, delayed) = mpsc::channel();
        thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = from_client.read(&mut buffer) {
                let _ = sender.send((Instant::now() + delay, buffer[..count].to_vec()));
            }
        });
        thread::spawn(move || {
            for (due, bytes) in delayed {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to_server.write_all(&bytes)?;
            }
            to_server.shutdown(Shutdown::Both)
        });
        thread::spawn(move || {
            let _ = io::copy(&mut from_server, &mut to_client);
            to_client.shutdown(Shutdown::Both)
        });
    }
}
