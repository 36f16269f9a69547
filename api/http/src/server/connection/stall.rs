//! Detects a client that has stalled. Each request costs a few atomic stores, which is cheaper than setting a timer.

use std::io::{self, IoSlice};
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
/// How often a connection is checked within its timeout.
const CHECKS: u32 = 4;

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
pub struct StallDetector {
    phase: AtomicU8,
    has_progressed: AtomicBool,
}

impl StallDetector {
    pub fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        self.has_progressed.store(true, Relaxed);
    }

    fn phase(&self) -> Phase {
        Phase::from_repr(self.phase.load(Relaxed)).expect("only phases are stored")
    }

    /// Resolves when the connection has stayed in one phase for too long.
    pub async fn stalled(&self, timeout: Duration) -> Phase {
        let mut stalled_for = Duration::ZERO;
        loop {
            tokio::time::sleep(timeout / CHECKS).await;
            if let Some(phase) = self.check(timeout, &mut stalled_for) {
                return phase;
            }
        }
    }

    fn check(&self, timeout: Duration, stalled_for: &mut Duration) -> Option<Phase> {
        let has_progressed = self.has_progressed.swap(false, Relaxed);
        *stalled_for = if has_progressed { Duration::ZERO } else { *stalled_for + timeout / CHECKS };
        let limit = match self.phase() {
            Phase::New | Phase::Head | Phase::Unread => timeout,
            Phase::Idle => IDLE_LIMIT,
            Phase::Handling => return None,
        };
        (*stalled_for >= limit).then(|| self.phase())
    }

    fn note_write(&self, outcome: &Poll<io::Result<usize>>) {
        match (self.phase(), outcome) {
            (Phase::Handling, _) | (Phase::Unread, Poll::Pending) => {}
            (_, Poll::Pending) => self.enter(Phase::Unread),
            (_, Poll::Ready(_)) => self.enter(Phase::Idle),
        }
    }
}

pub struct MonitoredSocket<'a> {
    pub socket: &'a mut TcpStream,
    pub detector: &'a StallDetector,
    pub usage: &'a Usage,
}

impl AsyncRead for MonitoredSocket<'_> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut *self.socket).poll_read(context, buffer);
        if outcome.is_ready() && matches!(self.detector.phase(), Phase::New | Phase::Idle) {
            self.detector.enter(Phase::Head);
        }
        outcome
    }
}

impl AsyncWrite for MonitoredSocket<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut *self.socket).poll_write_vectored(context, slices);
        self.detector.note_write(&outcome);
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        // hyper gets here only with nothing left to write. While the handler runs, its replies have yet to be written.
        if self.detector.phase() != Phase::Handling {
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
        let detector = StallDetector::default();
        let timeout = Duration::from_mins(CHECKS.into());
        let mut stalled_for = Duration::ZERO;
        let mut minutes_to_end = |phase, most| {
            detector.enter(phase);
            (0..most).find(|_| detector.check(timeout, &mut stalled_for) == Some(phase))
        };
        assert_eq!(minutes_to_end(Phase::Idle, 14), None);
        assert_eq!(minutes_to_end(Phase::Idle, 1000), Some(15));
        assert_eq!(minutes_to_end(Phase::Unread, 1000), Some(CHECKS));
        assert_eq!(minutes_to_end(Phase::Handling, 1000), None);
    }
}
