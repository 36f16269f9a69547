//! Runs `mcplane` in an instance's directory, with pipes or in a pseudo-terminal.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

use crate::{Instance, binary, eventually, manifest, repository, server};

const IN_TERMINAL: &str = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/// In a terminal, all that is shown counts as `out`.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub struct Running {
    child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

fn prepare(mut command: Command, instance: &Instance, words: &[&str]) -> Command {
    command.args(words).current_dir(instance.path("")).env("MCPLANE_DATA_DIR", "data").env("TERM", "xterm");
    command.env_remove("MCPLANE_URL").env_remove("MCPLANE_TOKEN").env("HOME", instance.path(""));
    command.env_remove("XDG_CONFIG_HOME").env_remove("XDG_DATA_HOME");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// As an agent's shell would run it: no terminal and no token.
pub fn piped(instance: &Instance, words: &[&str]) -> Command {
    prepare(Command::new(binary("mcplane")), instance, words)
}

pub fn as_admin(instance: &Instance, words: &[&str]) -> Command {
    let mut command = piped(instance, words);
    command.env("MCPLANE_TOKEN", &instance.admin.token);
    command
}

pub fn terminal(instance: &Instance, words: &[&str]) -> Running {
    Running::start(&mut prepare(in_terminal(), instance, words))
}

/// A command that runs `mcplane` in a pseudo-terminal.
pub fn in_terminal() -> Command {
    let mut command = Command::new("python3");
    command.args(["-c", IN_TERMINAL]).arg(binary("mcplane"));
    command
}

pub async fn agent(instance: &Instance, words: &[&str]) -> Outcome {
    Running::start(&mut piped(instance, words)).finish().await
}

pub async fn admin(instance: &Instance, words: &[&str]) -> Outcome {
    Running::start(&mut as_admin(instance, words)).finish().await
}

pub fn write(instance: &Instance, file: &str, resources: &[Value]) {
    std::fs::write(instance.path(file), manifest(resources)).unwrap();
}

/// A stdio server that starts once the shell commands are through.
pub fn stdio_after(name: &str, commands: &str) -> Value {
    let script = format!("{commands}\nexec python3 \"$0\"");
    server(name, json!({"stdio": {"command": ["sh", "-c", script, repository("tests/fixtures/unruly.py")]}}))
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (mut child, streams) = (command.spawn().unwrap(), <[Arc<Mutex<Vec<u8>>>; 2]>::default());
        let out = child.stdout.take().map(|pipe| collect(pipe, streams[0].clone()));
        let err = child.stderr.take().map(|pipe| collect(pipe, streams[1].clone()));
        Self { child, streams, readers: out.into_iter().chain(err).collect() }
    }

    fn texts(&self) -> [String; 2] {
        self.streams.each_ref().map(|bytes| String::from_utf8_lossy(&bytes.lock().unwrap()).into_owned())
    }

    /// Waits until the text has been printed, and returns all that has.
    pub async fn sees(&self, text: &str) -> String {
        eventually(async || {
            let has_ended = self.readers.iter().all(JoinHandle::is_finished);
            let all = self.texts().concat();
            assert!(!has_ended || all.contains(text), "it ended without printing {text:?}: {all}");
            if all.contains(text) { Ok(all) } else { Err(all) }
        })
        .await
    }

    pub fn types(&mut self, text: &str) -> &mut Self {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    pub async fn answers(&mut self, question: &str, answer: &str) -> &mut Self {
        self.sees(question).await;
        self.types(&format!("{answer}\n"))
    }

    pub async fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = eventually(async || self.child.try_wait().unwrap().ok_or_else(|| self.texts())).await;
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        let [out, err] = self.texts();
        Outcome { code: status.code(), out, err }
    }
}

fn collect(mut pipe: impl Read + Send + 'static, into: Arc<Mutex<Vec<u8>>>) -> JoinHandle<()> {
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            into.lock().unwrap().extend(&buffer[..length]);
        }
    })
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32, saying: &str) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self.says(saying)
    }

    #[track_caller]
    pub fn ok(self, saying: &str) -> Self {
        self.exits(0, saying)
    }

    #[track_caller]
    pub fn fails(self, saying: &str) -> Self {
        self.exits(1, saying)
    }

    /// However wide the columns are.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.words().contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.words().contains(text), "{text:?} in {self:#?}");
        self
    }

    fn words(&self) -> String {
        format!("{}{}", self.out, self.err).split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.code, Some(0), "{self:#?}");
        serde_json::from_str(&self.out).unwrap()
    }
}
