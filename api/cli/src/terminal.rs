//! Prompts and progress, for a person at a terminal.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use console::Term;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::{self, escape_invisible};

/// Work that ends sooner than this shows no progress.
const QUIET_PERIOD: Duration = Duration::from_millis(700);
const TICK: Duration = Duration::from_millis(100);

/// The person answered no. That is no fault, but a script must not go on as if the command had been carried out.
#[derive(Debug, thiserror::Error)]
#[error("Nothing was changed.")]
pub struct Declined;

/// Whether this is a person's terminal. One end of the command may be a pipe, but an agent captures standard error.
pub fn is_interactive() -> bool {
    stderr().is_terminal() && (stdin().is_terminal() || stdout().is_terminal())
}

pub fn can_ask() -> bool {
    stderr().is_terminal() && stdin().is_terminal()
}

pub fn show_question(question: &str) -> Result<()> {
    Ok(write!(stderr(), "{} ", escape_invisible(question))?)
}

/// Rings the terminal's bell, for a person who is looking at another window.
pub fn ring() {
    let _ = write!(stderr(), "\x07");
}

/// One line from the person, trimmed. The end of input is an empty line.
pub fn ask(question: &str) -> Result<String> {
    show_question(question)?;
    let mut answer = String::new();
    stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(answer.trim().into())
}

/// Prompts with no echo at a terminal, and otherwise reads all of standard input.
pub fn read_secret(what: &str) -> Result<String> {
    let secret = if stdin().is_terminal() {
        let prompt = format!("{}: ", escape_invisible(what));
        Term::stderr().write_str(&prompt).and_then(|()| Term::stderr().read_secure_line())
    } else {
        std::io::read_to_string(stdin())
    };
    Ok(secret.context("cannot read the secret")?.trim().to_owned())
}

pub fn agrees(question: &str) -> Result<bool> {
    Ok(matches!(&*ask(&format!("{question} [y/N]"))?.to_lowercase(), "y" | "yes"))
}

/// Fails unless the person says yes, now or beforehand with `--yes`.
pub fn confirm(question: &str, is_confirmed: bool) -> Result<()> {
    if !is_confirmed {
        ensure!(can_ask(), "nothing was changed: there is no terminal to confirm at, so give --yes");
        ensure!(agrees(question)?, Declined);
    }
    Ok(())
}

/// A spinner at a terminal, and elsewhere a line for each new message. It is cleared when it is dropped.
#[derive(Default)]
pub struct Progress {
    spinner: Option<ProgressBar>,
    last: String,
}

impl Progress {
    pub fn show(&mut self, message: &str) {
        if self.last == message {
            return;
        }
        message.clone_into(&mut self.last);
        let spinner = self.spinner.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
            let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
            spinner.enable_steady_tick(TICK);
            spinner
        });
        if spinner.is_hidden() { output::note(message) } else { spinner.set_message(escape_invisible(message)) }
    }
}

/// Does the work, and if it is slow says what is going on.
pub async fn with_progress<T>(message: impl Fn() -> String, work: impl Future<Output = T>) -> T {
    let show = async {
        let mut progress = Progress::default();
        loop {
            tokio::time::sleep(QUIET_PERIOD).await;
            progress.show(&message());
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = show => never,
    }
}
