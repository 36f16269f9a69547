//! `mcplane registry`.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use crate::options::{Nested, Options};
use crate::output::{self, Column, text};
use crate::terminal;

const COLUMNS: &[Column] = &[
    ("NAME", |registry| text(&registry["name"])),
    ("TYPE", |registry| text(&registry["type"])),
    ("KEY", |registry| text(&registry["key"])),
    ("URL", |registry| text(&registry["url"])),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the registries, and where each one's key comes from.
    List,
    /// Add a registry, or change one.
    Set {
        /// The name that marks its entries.
        name: String,
        /// Its base URL.
        #[arg(value_name = "URL")]
        address: Option<String>,
        /// The API that it speaks. [default: Official]
        #[arg(long, value_parser = ["Official", "Smithery"])]
        r#type: Option<String>,
        /// The most requests to send it in a minute. [default: 150]
        #[arg(long, value_name = "COUNT")]
        requests_per_minute: Option<u32>,
        /// Set its key, which is asked for or read from standard input.
        #[arg(long)]
        key: bool,
        /// Clear its key.
        #[arg(long, conflicts_with = "key")]
        clear_key: bool,
    },
    /// Remove a registry and its key. Servers from it keep running.
    Remove {
        /// The registry's name.
        name: String,
    },
}

pub async fn run(Nested { action }: Nested<Action>, options: &Options) -> Result<()> {
    let client = options.client()?;
    match action {
        Action::List => {
            options.output.list(client.get(&["registries"]).all().await?, COLUMNS, "There are no registries.")
        }
        Action::Set { name, address, r#type, requests_per_minute, key, clear_key } => {
            let key = if key { Some(terminal::read_secret("Key")?) } else { None };
            ensure!(key.as_deref() != Some(""), "no key was entered; --clear-key clears the one that is set");
            let fields = [
                ("url", json!(address)),
                ("type", json!(r#type)),
                ("requestsPerMinute", json!(requests_per_minute)),
                ("key", json!(key)),
            ];
            let is_given = |(field, value): &(&str, Value)| !value.is_null() || (*field == "key" && clear_key);
            let change: Map<_, _> =
                fields.into_iter().filter(is_given).map(|(field, value)| (field.into(), value)).collect();
            let registry = client.put(&["registries", &name]).json(&change).send().await?;
            options.output.show(&registry, |registry| output::table(COLUMNS, std::slice::from_ref(registry)))
        }
        Action::Remove { name } => {
            client.delete(&["registries", &name]).send().await?;
            options.output.report(&json!({"name": name, "removed": true}), &format!("The registry {name} is removed."))
        }
    }
}
