//! Standard input and output, with no thread between the client and the runtime.
//!
//! Tokio's own handles pass each read and each write to another thread, and waking that thread delays every call.
//! They remain for terminals and files. A client's pipe or socket is polled directly.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe::{Receiver, Sender};

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

/// Gives the streams their flags back when it is dropped, since the next command of a shell may use the same pipes.
#[derive(Default)]
pub struct Streams {
    changed: Vec<(OwnedFd, OFlags)>,
}

impl Streams {
    pub fn input(&mut self) -> io::Result<Input> {
        Ok(match self.non_blocking(io::stdin())? {
            Some(descriptor) => Box::new(Receiver::from_owned_fd_unchecked(descriptor)?),
            None => Box::new(tokio::io::stdin()),
        })
    }

    pub fn output(&mut self) -> io::Result<Output> {
        Ok(match self.non_blocking(io::stdout())? {
            Some(descriptor) => Box::new(Sender::from_owned_fd_unchecked(descriptor)?),
            None => Box::new(tokio::io::stdout()),
        })
    }

    /// Most clients give a pipe. Those that run on Node.js give a socket, which is read and written in the same way.
    fn non_blocking(&mut self, stream: impl AsFd) -> io::Result<Option<OwnedFd>> {
        let file = fstat(&stream)?;
        let can_be_polled = matches!(FileType::from_raw_mode(file.st_mode), FileType::Fifo | FileType::Socket);
        // Messages for a person are written with calls that expect to block.
        let errors = fstat(io::stderr())?;
        if !can_be_polled || (file.st_dev, file.st_ino) == (errors.st_dev, errors.st_ino) {
            return Ok(None);
        }
        let flags = fcntl_getfl(&stream)?;
        self.changed.push((stream.as_fd().try_clone_to_owned()?, flags));
        fcntl_setfl(&stream, flags | OFlags::NONBLOCK)?;
        stream.as_fd().try_clone_to_owned().map(Some)
    }
}

impl Drop for Streams {
    /// One socket can be both streams, so the flags that were read first are set last.
    fn drop(&mut self) {
        for (descriptor, flags) in self.changed.iter().rev() {
            let _ = fcntl_setfl(descriptor, *flags);
        }
    }
}
