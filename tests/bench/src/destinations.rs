//! Where the writes of a workload go. They vary, so that one remembered decision cannot serve them all.

use std::fs;

use anyhow::Result;

use crate::process::Process;

const ADDRESSES: usize = 50;
const FILES: usize = 1000;
const FOLDER: &str = "project";

#[derive(Clone, Copy, PartialEq)]
pub enum Destinations {
    Addresses,
    /// In a folder of the gateway's working directory, which is also its stdio server's.
    Files,
}

impl Destinations {
    pub fn argument(self) -> &'static str {
        match self {
            Self::Addresses => "to",
            Self::Files => "path",
        }
    }

    /// The destination of the call with this number.
    pub fn allowed(self, number: usize) -> String {
        match self {
            Self::Addresses => format!("person-{}@example.com", number % ADDRESSES),
            Self::Files => format!("{FOLDER}/src/file-{}.rs", number % FILES),
        }
    }

    /// What a person has to allow for that.
    pub fn to_allow(self) -> Vec<String> {
        match self {
            Self::Addresses => (0..ADDRESSES).map(|number| self.allowed(number)).collect(),
            Self::Files => vec![FOLDER.into()],
        }
    }

    pub fn not_allowed(self) -> &'static str {
        match self {
            Self::Addresses => "stranger@example.com",
            Self::Files => "elsewhere/file.rs",
        }
    }

    /// Makes every other file, since a write may change a file or create one.
    pub fn create(self, gateway: &Process) -> Result<()> {
        if self == Self::Files {
            fs::create_dir_all(gateway.file(&format!("{FOLDER}/src")))?;
            for number in (0..FILES).step_by(2) {
                fs::write(gateway.file(&self.allowed(number)), "")?;
            }
        }
        Ok(())
    }
}
