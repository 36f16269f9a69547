//! Standard input and output, with no thread between the client and the runtime.
//!
//! Tokio's own handles pass each read and each write to another thread, and waking that thread delays every call.
//! They remain for terminals and files. A client's pipe or socket is polled directly.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe::{Receiver, Sender};

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

pub fn input() -> io::Result<Input> {
    Ok(match non_blocking(io::stdin())? {
        Some(descriptor) => Box::new(Receiver::from_owned_fd_unchecked(descriptor)?),
        None => Box::new(tokio::io::stdin()),
    })
}

pub fn output() -> io::Result<Output> {
    Ok(match non_blocking(io::stdout())? {
        Some(descriptor) => Box::new(Sender::from_owned_fd_unchecked(descriptor)?),
        None => Box::new(tokio::io::stdout()),
    })
}

/// Most clients give a pipe. Those that run on Node.js give a socket, which is read and written in the same way.
fn non_blocking(stream: impl AsFd) -> io::Result<Option<OwnedFd>> {
    if !matches!(FileType::from_raw_mode(fstat(&stream)?.st_mode), FileType::Fifo | FileType::Socket) {
        return Ok(None);
    }
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned().map(Some)
}
