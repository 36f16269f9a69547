//! `mcplane stop`.

use std::path::PathBuf;

use anyhow::Result;

use crate::local::{data_dir, running};
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The data directory of the instance. [default: ~/.local/share/mcplane]
    #[arg(long, env = "MCPLANE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub async fn run(Arguments { data_dir }: Arguments) -> Result<()> {
    let directory = data_dir::locate(data_dir)?;
    if running::stop(&directory).await? {
        output::print("The instance has stopped. A client that runs `mcplane connect` starts it again.")
    } else {
        output::print(&format!("No instance is running in {}.", directory.display()))
    }
}
