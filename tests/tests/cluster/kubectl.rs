//! `kubectl` and `helm`, aimed only at the cluster that was named for the tests.

use std::fmt::Debug;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(300);

/// What a command printed, or on failure its errors.
pub type Outcome = Result<String, String>;

/// Polls until `observe` gives `expected`.
#[track_caller]
pub fn becomes<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut observe: impl FnMut() -> T) {
    let deadline = Instant::now() + DEADLINE;
    loop {
        let seen = observe();
        if seen == expected {
            return;
        }
        assert!(Instant::now() < deadline, "expected {expected:?}, and last saw {seen:?}");
        sleep(POLL);
    }
}

#[track_caller]
pub fn assert_refused(outcome: Outcome, words: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(words)), "expected {words:?}, got {outcome:?}");
}

/// A namespace that enforces the `restricted` Pod Security level, and is deleted with this.
pub struct Namespace(pub String);

impl Namespace {
    pub fn create(purpose: &str) -> Self {
        let namespace = Self(format!("{purpose}-{}", std::process::id()));
        namespace.run(&format!("create namespace {}", namespace.0));
        namespace.run(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", namespace.0));
        namespace
    }

    /// `line` is split at spaces.
    pub fn command(&self, program: &str, line: &str) -> Command {
        let kubeconfig = std::env::var("MCPLANE_TEST_KUBECONFIG").expect("run these tests with tests/cluster/run.sh");
        let mut command = Command::new(program);
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        command.args(["--kubeconfig", &kubeconfig, "--namespace", &self.0]).args(line.split_whitespace());
        command
    }

    pub fn attempt(&self, line: &str) -> Outcome {
        output(&mut self.command("kubectl", line), "")
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.attempt(line).unwrap()
    }

    /// Runs a command that takes a manifest.
    pub fn send(&self, line: &str, manifest: &Value) -> Outcome {
        output(self.command("kubectl", line).args(["-f", "-"]), &manifest.to_string())
    }

    #[track_caller]
    pub fn apply(&self, manifest: &Value) {
        self.send("apply", manifest).unwrap();
    }

    /// `what` may carry further options.
    pub fn patch(&self, what: &str, patch: Value) -> Outcome {
        output(self.command("kubectl", &format!("patch {what} --type=merge -p")).arg(patch.to_string()), "")
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(&format!("get {what} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn names(&self, what: &str) -> Vec<String> {
        self.run(&format!("get {what} -o name")).lines().map(String::from).collect()
    }

    /// The names of all that exists for one server.
    pub fn owned_by(&self, server: &str) -> Vec<String> {
        self.names(&format!("deploy,replicaset,pod,service,secret,networkpolicy -l mcplane.dev/server={server}"))
    }

    #[track_caller]
    pub fn await_ready(&self, server: &str) {
        self.run(&format!("wait --for=condition=Ready mcps/{server} --timeout={}s", DEADLINE.as_secs()));
    }

    /// Null until the condition has been written.
    pub fn condition(&self, server: &str, kind: &str) -> Value {
        let server = self.get(&format!("mcps/{server}"));
        let mut conditions = server["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn await_reason(&self, server: &str, reason: &str) {
        becomes(reason, || self.condition(server, "Ready")["reason"].take());
    }

    pub fn forward(&self, target: &str, port: u16) -> Forward {
        let mut command = self.command("kubectl", &format!("port-forward --address 127.0.0.1 {target} :{port}"));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let first = lines.next().expect("kubectl forwards the port").unwrap();
        // It prints a line for each connection, and would die of a closed pipe.
        std::thread::spawn(|| lines.count());
        let address = first.split_whitespace().find(|word| word.starts_with("127.0.0.1:")).unwrap();
        Forward { url: format!("http://{address}"), process }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.attempt(&format!("delete namespace {} --wait=false", self.0));
    }
}

/// A port of the cluster on loopback.
pub struct Forward {
    pub url: String,
    process: Child,
}

impl Drop for Forward {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub fn output(command: &mut Command, input: &str) -> Outcome {
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = process.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
