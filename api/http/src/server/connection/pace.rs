//! Notices a client that has stalled. A request costs a few stores here, where a timeout would set a timer for each.

use std::io;
use std::io::IoSlice;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::usage::Usage;

/// Longer than proxies and clients keep a connection, so that its end does not cross their next request.
const IDLE_LIMIT: Duration = Duration::from_mins(15);
/// How often a connection is looked at within the time that it is given.
const LOOKS: u32 = 4;

#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(u8)]
pub enum Phase {
    /// Nothing has come yet.
    New,
    /// Part of a request's head has come.
    Head,
    /// The handler has its own limits.
    Handling,
    /// Between requests, or between the events of a stream, which is never silent for long.
    Idle,
    /// The client takes no more of its response.
    Unread,
}

#[derive(Default)]
pub struct Pace {
    phase: AtomicU8,
    has_moved: AtomicBool,
}

impl Pace {
    pub fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        self.has_moved.store(true, Relaxed);
    }

    fn phase(&self) -> Phase {
        Phase::from_repr(self.phase.load(Relaxed)).expect("only phases are stored")
    }

    /// Resolves when the connection has stayed in one phase for too long.
    pub async fn stall(&self, timeout: Duration) -> Phase {
        let mut still_for = Duration::ZERO;
        loop {
            tokio::time::sleep(timeout / LOOKS).await;
            if let Some(phase) = self.look(timeout, &mut still_for) {
                return phase;
            }
        }
    }

    fn look(&self, timeout: Duration, still_for: &mut Duration) -> Option<Phase> {
        *still_for = if self.has_moved.swap(false, Relaxed) { Duration::ZERO } else { *still_for + timeout / LOOKS };
        let limit = match self.phase() {
            Phase::New | Phase::Head | Phase::Unread => timeout,
            Phase::Idle => IDLE_LIMIT,
            Phase::Handling => return None,
        };
        (*still_for >= limit).then(|| self.phase())
    }

    fn note_write(&self, outcome: &Poll<io::Result<usize>>) {
        match (self.phase(), outcome) {
            (Phase::Handling, _) | (Phase::Unread, Poll::Pending) => {}
            (_, Poll::Pending) => self.enter(Phase::Unread),
            (_, Poll::Ready(_)) => self.enter(Phase::Idle),
        }
    }
}

pub struct Paced<'a> {
    pub socket: &'a mut TcpStream,
    pub pace: &'a Pace,
    pub usage: &'a Usage,
}

impl AsyncRead for Paced<'_> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut *self.socket).poll_read(context, buffer);
        if outcome.is_ready() && matches!(self.pace.phase(), Phase::New | Phase::Idle) {
            self.pace.enter(Phase::Head);
        }
        outcome
    }
}

impl AsyncWrite for Paced<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut *self.socket).poll_write_vectored(context, slices);
        self.pace.note_write(&outcome);
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        // hyper gets here only with nothing left to write. While the handler runs, its replies have yet to be written.
        if self.pace.phase() != Phase::Handling {
            self.usage.note_all_sent();
        }
        Pin::new(&mut *self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connection_lasts_a_quarter_of_an_hour_from_its_last_use_and_a_handler_any_time() {
        let (pace, timeout, mut still_for) = (Pace::default(), Duration::from_mins(LOOKS.into()), Duration::ZERO);
        let mut minutes_to_end = |phase, most| {
            pace.enter(phase);
            (0..most).find(|_| pace.look(timeout, &mut still_for) == Some(phase))
        };
        assert_eq!(minutes_to_end(Phase::Idle, 14), None);
        assert_eq!(minutes_to_end(Phase::Idle, 1000), Some(15));
        assert_eq!(minutes_to_end(Phase::Unread, 1000), Some(LOOKS));
        assert_eq!(minutes_to_end(Phase::Handling, 1000), None);
    }
}
