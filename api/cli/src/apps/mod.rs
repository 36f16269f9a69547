//! The agent programs that mcplane knows how to set up. The manual calls them clients.

pub mod entry;
pub mod hooks;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum App {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    Opencode,
    Vscode,
}

impl App {
    /// The name on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The name that its makers use.
    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
            Self::Vscode => "VS Code",
        }
    }

    /// The folder of the user's own settings, as the client itself finds it.
    pub fn settings_directory(self) -> Result<PathBuf> {
        let home = home()?;
        let xdg = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let desktop = if cfg!(target_os = "macos") { home.join("Library/Application Support") } else { xdg.clone() };
        Ok(match self {
            Self::ClaudeCode => variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude")),
            Self::ClaudeDesktop => desktop.join("Claude"),
            Self::Codex => variable("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            Self::Cursor => home.join(".cursor"),
            Self::Gemini => variable("GEMINI_CLI_HOME").unwrap_or(home).join(".gemini"),
            Self::Opencode => xdg.join("opencode"),
            Self::Vscode => desktop.join("Code/User"),
        })
    }
}

fn home() -> Result<PathBuf> {
    etcetera::home_dir().context("there is no home directory")
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
