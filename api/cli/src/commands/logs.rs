//! `mcplane logs`.

use std::time::Duration;

use anyhow::Result;

use crate::client::{Code, has_code};
use crate::options::Options;
use crate::output::{self, Format, Json, text};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// A stdio server.
    server: String,
    /// Go on printing new lines.
    #[arg(short, long)]
    follow: bool,
    /// Begin with only this many of the last lines.
    #[arg(long, value_name = "LINES")]
    tail: Option<usize>,
}

/// The instance keeps a window of lines with no positions, so what is new is what follows the longest overlap.
fn unseen<'a>(seen: &[String], now: &'a [String]) -> &'a [String] {
    let overlap = (0..=seen.len().min(now.len())).rfind(|length| seen.ends_with(&now[..*length]));
    &now[overlap.unwrap_or_default()..]
}

pub async fn run(Arguments { server, follow, tail }: Arguments, options: &Options) -> Result<()> {
    let client = options.client()?;
    let mut seen = client.logs(&server).await?;
    if seen.is_empty() {
        let is_remote = client.server(&server).await?.value()["spec"].get("remote").is_some();
        anyhow::ensure!(!is_remote, "{server} is a remote server, and only stdio servers have a log here");
    }
    let first = output::last(&seen, tail.unwrap_or(usize::MAX));
    if !follow && options.output != Format::Table {
        return options.output.list(first.iter().map(Json::of).collect(), &[], "");
    }
    let print = |lines: &[String]| lines.iter().try_for_each(|line| options.output.entry(&Json::of(line), text));
    print(first)?;
    if !follow {
        return Ok(());
    }
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        match client.logs(&server).await {
            // This happens while a pod is replaced.
            Err(error) if has_code(&error, &[Code::ServerUnavailable]) => {}
            Err(error) => return Err(error),
            Ok(now) => {
                print(unseen(&seen, &now))?;
                seen = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_new_lines_are_unseen() {
        let lines = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
        for (seen, now, new) in
            [("", "ab", "ab"), ("ab", "ab", ""), ("aa", "aaa", "a"), ("abc", "bcde", "de"), ("abc", "xy", "xy")]
        {
            assert_eq!(super::unseen(&lines(seen), &lines(now)), lines(new), "{seen} {now}");
        }
    }
}
