//! `mcplane approve --watch`: puts each approval to the person as it comes. Meanwhile calls wait for their answer.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io::stdin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use mcplane_mcp::transport::events;
use rustix::termios::{QueueSelector, tcflush};
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::{Answer, QUESTION, card, outcome, show_choices};
use crate::client::{Code, has_code};
use crate::options::Options;
use crate::{output, terminal};

const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// After a question has been withdrawn, the person may still be typing their answer to it.
const SETTLE_DELAY: Duration = Duration::from_millis(1500);
const WATCHING: &str = "Watching for approvals. Agents' calls wait for your answer. Ctrl+C stops.";

#[derive(Deserialize)]
struct Pending {
    ids: Vec<String>,
}

pub async fn run(options: &Options) -> Result<()> {
    let stream = open(options).await?;
    let (sender, pending) = watch::channel(Vec::new());
    let mut person = Person { options, pending, lines: typed_lines() };
    tokio::select! {
        Err(error) = follow(options, stream, sender) => Err(error),
        outcome = person.ask_until_input_ends() => outcome,
    }
}

async fn open(options: &Options) -> Result<reqwest::Response> {
    options.client()?.get(&["approvals", "watch"]).without_timeout().open().await
}

/// Passes on each list of pending approvals. It outlasts a restart of the instance, but not a refusal.
async fn follow(
    options: &Options,
    mut stream: reqwest::Response,
    to: watch::Sender<Vec<String>>,
) -> Result<Infallible> {
    loop {
        output::note(WATCHING);
        let mut events = events::events(stream);
        while let Some(Ok(event)) = events.next().await {
            if let Some(data) = event.data {
                to.send_replace(serde_json::from_str::<Pending>(&data)?.ids);
            }
        }
        output::note("The connection to the instance has ended. Trying again.");
        stream = loop {
            sleep(RECONNECT_DELAY).await;
            match open(options).await {
                Ok(stream) => break stream,
                Err(error) if has_code(&error, &[Code::Unauthenticated, Code::Forbidden]) => return Err(error),
                Err(_) => {}
            }
        };
    }
}

/// A read of the terminal cannot be cancelled, so it has a thread of its own.
fn typed_lines() -> mpsc::UnboundedReceiver<String> {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    lines
}

struct Person<'a> {
    options: &'a Options,
    pending: watch::Receiver<Vec<String>>,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Person<'_> {
    async fn ask_until_input_ends(&mut self) -> Result<()> {
        let mut asked = HashSet::new();
        while !self.lines.is_closed() {
            let pending = self.pending.borrow_and_update().clone();
            asked.retain(|id| pending.contains(id));
            // The newest comes first, since the calls of older ones may have given up.
            let Some(id) = pending.into_iter().rfind(|id| !asked.contains(id)) else {
                tokio::select! {
                    _ = self.pending.changed() => {}
                    _ = self.lines.recv() => {}
                }
                continue;
            };
            // The approval may have been decided elsewhere, or the instance be restarting. Neither ends the watch.
            if let Err(error) = self.ask(&id).await {
                output::note(&format!("error: {error:#}"));
            }
            asked.insert(id);
        }
        Ok(())
    }

    async fn ask(&mut self, id: &str) -> Result<()> {
        let approval = self.options.client()?.get(&["approvals", id]).send().await?;
        if approval.value()["state"] != "pending" {
            return Ok(());
        }
        let card = card(&approval)?;
        // What was typed before a question was shown is no answer to it.
        tcflush(stdin(), QueueSelector::IFlush)?;
        while self.lines.try_recv().is_ok() {}
        terminal::ring();
        show_choices(&card);
        let answer = loop {
            terminal::show_question(QUESTION)?;
            let line = tokio::select! {
                line = self.lines.recv() => Some(line.unwrap_or_default()),
                _ = self.pending.wait_for(|ids| !ids.iter().any(|pending| pending == id)) => None,
            };
            let Some(line) = line else {
                output::note("\nThis approval is no longer pending.");
                sleep(SETTLE_DELAY).await;
                return Ok(());
            };
            if let Some(answer) = Answer::parse(&line, &card) {
                break answer;
            }
        };
        match answer.send(&self.options.client()?, id).await? {
            Some(decided) => self.options.output.entry(&decided, outcome),
            None => Ok(()),
        }
    }
}
