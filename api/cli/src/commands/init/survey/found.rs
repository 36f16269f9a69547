//! What is known of a client and of each of its entries.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;

use anyhow::Result;
use mcplane_registry::import::limits::ToolLimits;
use serde_json::Value;

use crate::apps::{App, entry};
use crate::commands::init::config_file::ConfigFile;
use crate::edit::{self, Edit};

pub struct Survey {
    pub app: App,
    pub directory: PathBuf,
    /// The user's own file, which gets the entry `mcplane`.
    pub file: Rc<ConfigFile>,
    pub entries: Vec<Found>,
    /// What the user should know before they answer.
    pub notes: Vec<String>,
}

pub struct Found {
    pub file: Rc<ConfigFile>,
    /// They lead to the entry, and end in its name.
    pub keys: Vec<String>,
    /// The only project in which the client uses it.
    pub project: Option<PathBuf>,
    /// False if the client is known to pass over it, so that it hides no other entry.
    pub is_loaded: bool,
    /// What other files say about its tools.
    pub limits: ToolLimits,
    /// Tools that need no question in one project only, by the file that is to say so.
    pub allowed_in: Vec<(PathBuf, Vec<String>)>,
    pub removal: Removal,
    /// Why it stays in the client.
    pub obstacle: Option<String>,
}

pub enum Removal {
    Delete,
    /// Other people share its file, so it is switched off in one that is the user's own.
    SwitchOff(PathBuf, Edit),
}

impl Found {
    pub fn name(&self) -> &str {
        self.keys.last().expect("an entry has a name")
    }

    pub fn value(&self) -> &Value {
        edit::member(&self.file.value, &self.keys).expect("it was found there")
    }

    /// The first reason is the one that is reported.
    pub fn keep(&mut self, reason: impl Into<String>) {
        self.obstacle.get_or_insert_with(|| reason.into());
    }

    pub fn is_used_in(&self, project: &Path) -> bool {
        self.project.as_ref().is_none_or(|own| project.starts_with(own))
    }

    pub fn keep_if_shared(&mut self) {
        if is_in_git(&self.file.path) {
            self.keep("its file is kept in git, and others who use it may not have mcplane");
        }
    }
}

impl Survey {
    pub fn open(app: App) -> Result<Self> {
        let file = Rc::new(ConfigFile::read(&app.servers_file()?)?);
        let directory = app.settings_directory()?;
        let mut survey = Self { app, directory, file: file.clone(), entries: Vec::new(), notes: Vec::new() };
        survey.add(&file, &[app.section()], None);
        Ok(survey)
    }

    /// The entry named `mcplane` in the user's own file.
    pub fn own_entry(&self) -> Option<&Value> {
        self.file.value[self.app.section()].get(entry::NAME)
    }

    /// Adds the entries of a section, and returns them.
    pub fn add(&mut self, file: &Rc<ConfigFile>, section: &[&str], project: Option<&Path>) -> &mut [Found] {
        let first = self.entries.len();
        let members = edit::member(&file.value, &edit::keys(section)).and_then(Value::as_object);
        for name in members.into_iter().flat_map(|members| members.keys()) {
            if name == entry::NAME {
                if let Some(project) = project {
                    self.notes.push(format!(
                        "{} has its own entry named mcplane, which is used there in place of the new one.",
                        project.display()
                    ));
                }
                continue;
            }
            self.entries.push(Found {
                file: file.clone(),
                keys: edit::keys(&[section, &[name]].concat()),
                project: project.map(Into::into),
                is_loaded: true,
                limits: ToolLimits::default(),
                allowed_in: Vec::new(),
                removal: Removal::Delete,
                obstacle: None,
            });
        }
        &mut self.entries[first..]
    }

    /// A project's file that cannot be read counts as empty, since the client cannot read it either.
    pub fn read_project_file(&mut self, path: &Path) -> Rc<ConfigFile> {
        let empty = || ConfigFile { path: path.into(), value: Value::Null };
        // In the home folder, the path of a project's file is that of the user's own.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        if folder.is_none() || folder == self.directory.canonicalize().ok() {
            return Rc::new(empty());
        }
        Rc::new(ConfigFile::read(path).unwrap_or_else(|error| {
            self.notes.push(format!("Passed over: {error:#}."));
            empty()
        }))
    }
}

/// The folders that still exist of those that a client knows, and the working directory.
pub fn projects<'a>(known: impl IntoIterator<Item = &'a String>) -> Vec<PathBuf> {
    let all = known.into_iter().map(PathBuf::from).chain(std::env::current_dir());
    let mut projects: Vec<_> = all.filter(|folder| folder.is_absolute() && folder.is_dir()).collect();
    projects.sort();
    projects.dedup();
    projects
}

pub fn keys_of(value: &Value) -> impl Iterator<Item = &String> {
    value.as_object().into_iter().flat_map(|members| members.keys())
}

/// In a repository, a file counts as kept in git unless git says that it is not.
pub fn is_in_git(file: &Path) -> bool {
    let Some(folder) = file.parent().filter(|folder| folder.ancestors().any(|it| it.join(".git").exists())) else {
        return false;
    };
    let mut git = Command::new("git");
    // The repository's own configuration could name a program as its monitor.
    git.args(["-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", "--"]).arg(file).current_dir(folder);
    let status = git.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    !status.is_ok_and(|status| status.code() == Some(1))
}
