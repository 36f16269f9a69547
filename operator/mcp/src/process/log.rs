//! The last lines that a server printed.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::time::Instant;

use crate::Redactor;
use crate::pace::Pace;
use crate::transport::lines::{Line, lines};

/// This many are kept however old they are.
const MAX_LINES: usize = 500;
/// Further lines are kept for this long and up to this size, so that a reader who follows the log gets all of a burst.
const BURST_KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_BURST_BYTES: usize = 2 << 20;
const MAX_LINE_BYTES: usize = 2000;
/// A line is redacted whole before it is clipped. One that is too long for that is left out.
const MAX_READ_BYTES: usize = 256 << 10;
/// An error that a system call gave is short, so a longer message is not searched for one.
const MAX_INSPECTED_BYTES: usize = 8 << 10;

/// Reads a line that a server has printed or sent, and may give a remark on it for the log.
type Inspector = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

#[derive(Default)]
struct Tail {
    lines: VecDeque<(Instant, String)>,
    /// How many lines came before these.
    dropped: u64,
    bytes: usize,
}

impl Tail {
    fn push(&mut self, line: &str) {
        let size = |line: &str| line.len() + size_of::<(Instant, String)>();
        let now = Instant::now();
        self.bytes += size(line);
        self.lines.push_back((now, line.to_owned()));
        while self.lines.len() > MAX_LINES && (self.bytes > MAX_BURST_BYTES || now - self.lines[0].0 > BURST_KEPT_FOR) {
            self.bytes -= size(&self.lines[0].1);
            self.lines.pop_front();
            self.dropped += 1;
        }
        if self.lines.len() == MAX_LINES {
            self.lines.shrink_to(2 * MAX_LINES);
        }
    }
}

pub struct Log {
    /// Tells it from the logs of other processes, and of earlier ones.
    pub(super) id: u64,
    redactor: Box<dyn Fn() -> Redactor + Send + Sync>,
    tail: Mutex<Tail>,
    echo: bool,
    inspector: Mutex<Option<Inspector>>,
    /// It counts the lines that are kept, from either of a child's outputs.
    pub(super) pace: Pace,
}

impl Log {
    /// `redactor` is asked anew for each line, since secrets rotate. With `echo`, lines also go to our own stderr.
    pub fn new(redactor: impl Fn() -> Redactor + Send + Sync + 'static, echo: bool) -> Self {
        Self {
            // A random number of 32 bits keeps a position short.
            id: RandomState::new().hash_one(()) >> 32,
            redactor: Box::new(redactor),
            tail: Mutex::default(),
            echo,
            inspector: Mutex::default(),
            pace: Pace::default(),
        }
    }

    pub fn tail(&self) -> Vec<String> {
        self.lines_from(None).1
    }

    /// The kept lines from this number on, or with none the last ones, and the number of the first of them.
    pub(super) fn lines_from(&self, number: Option<u64>) -> (u64, Vec<String>) {
        let Tail { lines, dropped, .. } = &*self.tail.lock();
        let skipped = match number {
            Some(number) => number.saturating_sub(*dropped).min(lines.len() as u64) as usize,
            None => lines.len().saturating_sub(MAX_LINES),
        };
        (dropped + skipped as u64, lines.range(skipped..).map(|(_, line)| line.clone()).collect())
    }

    pub fn set_inspector(&self, inspector: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
        *self.inspector.lock() = Some(Box::new(inspector));
    }

    pub fn redact(&self, text: &str) -> String {
        (self.redactor)().text(text).into()
    }

    /// Adds a line of mcplane's own.
    pub fn remark(&self, text: &str) {
        self.keep(&format!("mcplane: {text}"));
    }

    pub(super) fn push(&self, line: &str) {
        self.pace.count(line.len());
        self.keep(line);
        self.inspect(line);
    }

    pub(super) fn inspect(&self, line: &str) {
        if line.len() > MAX_INSPECTED_BYTES {
            return;
        }
        let remark = self.inspector.lock().as_ref().and_then(|inspector| inspector(line));
        if let Some(remark) = remark {
            self.remark(&remark);
        }
    }

    fn keep(&self, line: &str) {
        let line = (self.redactor)().text(line);
        let line = line[..line.floor_char_boundary(MAX_LINE_BYTES)].trim_end();
        if line.is_empty() {
            return;
        }
        if self.echo {
            eprintln!("{line}");
        }
        self.tail.lock().push(line);
    }

    /// Reads to the end, since a child blocks once its pipe is full.
    pub(super) async fn follow(self: Arc<Self>, pipe: impl AsyncRead + Unpin) {
        let mut lines = std::pin::pin!(lines(pipe, MAX_READ_BYTES));
        while let Some(line) = lines.next().await {
            match line {
                Line::Whole(line) => self.push(&line),
                Line::Oversized { .. } => {
                    self.pace.count(MAX_READ_BYTES);
                    self.push("[a line too long to keep]");
                }
            }
            self.pace.wait().await;
        }
    }
}
