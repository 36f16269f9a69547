//! Tells the person at a laptop that a call waits for them, by a notification on their desktop.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use mcplane_decision::{Approval, ApprovalId};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::card::CardData;
use crate::toolset::clip;

const TITLE: &str = "mcplane: a call waits for you";
const MAX_QUESTION_CHARS: usize = 300;
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(2);
/// An approval is not shown again within this time.
const REPEAT_AFTER: Duration = Duration::from_secs(45);
/// With this many recent notifications, the person knows that calls wait, and more would flood the screen.
const MAX_RECENT: usize = 5;

pub struct Desktop {
    program: Program,
    recent: Mutex<HashMap<ApprovalId, Instant>>,
}

enum Program {
    NotifySend { bus: OsString },
    Osascript,
}

impl Desktop {
    /// The desktop of the user who runs this process, if they seem to sit at one.
    pub fn find() -> Option<Self> {
        if ["CI", "SSH_CONNECTION"].into_iter().any(|name| env::var_os(name).is_some_and(|value| !value.is_empty())) {
            return None;
        }
        let program =
            if cfg!(target_os = "macos") { Program::Osascript } else { Program::NotifySend { bus: session_bus()? } };
        Some(Self { program, recent: Mutex::default() })
    }

    /// Returns whether the person has been told.
    pub(crate) async fn notify(&self, approval: &Approval, url: &str) -> bool {
        let mut recent = self.recent.lock().await;
        recent.retain(|_, shown| shown.elapsed() < REPEAT_AFTER);
        if recent.contains_key(&approval.id) || recent.len() >= MAX_RECENT {
            return true;
        }
        let question = clip(&CardData::from(approval).question(), MAX_QUESTION_CHARS);
        let mut command = self.program.command(&format!("{question}\nRun `mcplane approve`, or open {url}"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        let outcome = timeout(PROGRAM_TIMEOUT, command.status()).await;
        let is_shown = matches!(outcome, Ok(Ok(status)) if status.success());
        if is_shown {
            recent.insert(approval.id.clone(), Instant::now());
        } else {
            tracing::debug!(?outcome, "cannot show a notification on the desktop");
        }
        is_shown
    }
}

/// Clients start `mcplane connect` with few variables, so the bus is also looked for in its usual place.
fn session_bus() -> Option<OsString> {
    env::var_os("DBUS_SESSION_BUS_ADDRESS").or_else(|| {
        let usual = || format!("/run/user/{}", rustix::process::getuid().as_raw()).into();
        let socket = PathBuf::from(env::var_os("XDG_RUNTIME_DIR").unwrap_or_else(usual)).join("bus");
        socket.exists().then(|| format!("unix:path={}", socket.display()).into())
    })
}

impl Program {
    /// The text is an argument, and never part of a script.
    fn command(&self, text: &str) -> Command {
        match self {
            Self::NotifySend { bus } => {
                // notify-send undoes backslash escapes in the body, and the desktop reads it as markup.
                let body = text.replace('\\', r"\\").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                let mut command = Command::new("notify-send");
                command.env("DBUS_SESSION_BUS_ADDRESS", bus).args(["--app-name=mcplane", "--", TITLE, &body]);
                command
            }
            Self::Osascript => {
                let show = "display notification (item 2 of argv) with title (item 1 of argv)";
                let mut command = Command::new("/usr/bin/osascript");
                command.args(["-e", "on run argv", "-e", show, "-e", "end run", TITLE, text]);
                command
            }
        }
    }
}
