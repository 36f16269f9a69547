//! A child process with a directory of its own. Both end when it is dropped.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// The unit of CPU time in /proc, on every common architecture.
const TICK: Duration = Duration::from_millis(10);

/// With those of npm and uv, a package comes from the tests' cache.
const INHERITED: [&str; 7] = [
    "PATH",
    "npm_config_cache",
    "npm_config_offline",
    "UV_CACHE_DIR",
    "UV_OFFLINE",
    "UV_PYTHON_DOWNLOADS",
    "UV_PYTHON_PREFERENCE",
];

pub struct Process {
    child: Child,
    dir: TempDir,
}

impl Process {
    /// Runs `program` in `dir`. It inherits almost nothing, so that no log level or proxy setting sways a result.
    pub fn spawn(dir: TempDir, program: &Path, args: &[&str]) -> Result<Self> {
        Self::spawn_with(dir, program, args, &[])
    }

    pub fn spawn_with(dir: TempDir, program: &Path, args: &[&str], environment: &[(&str, &Path)]) -> Result<Self> {
        let output = File::create(dir.path().join("output"))?;
        let child = Command::new(program)
            .args(args)
            .current_dir(dir.path())
            .env_clear()
            .env("HOME", dir.path())
            .envs(inherited_variables())
            .envs(environment.iter().copied())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self { child, dir })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// What it has written to stdout and stderr.
    pub fn output(&self) -> String {
        fs::read_to_string(self.file("output")).unwrap_or_default()
    }

    /// Repeats `probe` until it succeeds, and gives up at once if the process exits.
    pub async fn wait_for<T>(&mut self, what: &str, probe: impl AsyncFn(&Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended ({status}) before {what}. Its output:\n{}", self.output());
            }
            match probe(self).await {
                Ok(value) => return Ok(value),
                Err(error) if Instant::now() > deadline => {
                    bail!("{START_TIMEOUT:?} passed before {what}: {error:#}. Its output:\n{}", self.output())
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    }

    /// User and system time of all threads, children excluded.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = stat.rsplit(") ").next().context("empty stat")?.split(' ');
        Ok(TICK * fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    /// The same to the nanosecond, for short spans: it forgets a thread that has ended.
    pub fn thread_time(&self) -> Result<Duration> {
        time_of_threads(Path::new(&format!("/proc/{}", self.child.id())))
    }

    pub fn time_with_children(&self) -> Result<Duration> {
        self.children()?.iter().map(|child| time_of_threads(child)).chain([self.thread_time()]).sum()
    }

    /// Their folders in `/proc`.
    pub fn children(&self) -> Result<Vec<PathBuf>> {
        Ok(children_of(self.id())?.into_iter().map(|id| PathBuf::from(format!("/proc/{id}"))).collect())
    }

    /// How many of its children have this argument.
    pub fn children_with(&self, argument: &str) -> Result<usize> {
        let lines = self.children()?.into_iter().filter_map(|path| fs::read_to_string(path.join("cmdline")).ok());
        Ok(lines.filter(|line| line.split('\0').any(|it| it == argument)).count())
    }

    pub fn resident_kib(&self) -> Result<u64> {
        kib_of(self.id(), "status", "VmRSS:")
    }

    /// Resident, and not pages of a file.
    pub fn anonymous_kib(&self) -> Result<u64> {
        kib_of(self.id(), "status", "RssAnon:")
    }
}

pub fn inherited_variables() -> impl Iterator<Item = (&'static str, OsString)> {
    INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
}

/// The memory of a process and all its descendants. A page that processes share is divided among them.
pub fn tree_memory_kib(id: u32) -> Result<u64> {
    let descendants = children_of(id)?.into_iter().map(tree_memory_kib).sum::<Result<u64>>()?;
    Ok(kib_of(id, "smaps_rollup", "Pss:")? + descendants)
}

fn children_of(id: u32) -> Result<Vec<u32>> {
    let parent = format!("PPid:\t{id}\n");
    let is_child = |id: &u32| fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|it| it.contains(&parent));
    let all = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(all.filter(is_child).collect())
}

fn kib_of(id: u32, file: &str, field: &str) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{id}/{file}"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field}"))?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

fn time_of_threads(process: &Path) -> Result<Duration> {
    let threads = fs::read_dir(process.join("task"))?;
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    let nanoseconds: u64 = stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum();
    ensure!(nanoseconds > 0, "the kernel keeps no scheduler statistics");
    Ok(Duration::from_nanos(nanoseconds))
}

impl Drop for Process {
    /// A gateway's stdio upstream follows by itself, when its input ends.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
