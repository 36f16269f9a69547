//! `mcplane migrate`: from SQLite to PostgreSQL.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mcplane_plan::keys::KEY;

use crate::local::data_dir::DataDir;

#[derive(clap::Args)]
pub struct Arguments {
    /// An empty PostgreSQL database.
    #[arg(long, env = "MCPLANE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,
    /// The data directory of an instance that is not running. [default: ~/.local/share/mcplane]
    #[arg(long, env = "MCPLANE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The instance's key, if it is not the data directory's master.key.
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

pub async fn run(Arguments { database_url, data_dir, key_file }: Arguments) -> Result<()> {
    let directory = DataDir::open(data_dir, Some(database_url))?;
    let path = key_file.unwrap_or_else(|| directory.path.join(KEY));
    let key = std::fs::read_to_string(&path).with_context(|| format!("cannot read the key from {}", path.display()))?;
    let copied = directory.copy_to_postgres(&key.trim().into()).await?;
    eprintln!("Copied {copied} records. Start mcplane with --database-url from now on; the SQLite file is as it was.");
    Ok(())
}
