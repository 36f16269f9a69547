//! Reads the logs of a server's processes, so that a reader who comes back gets each line once.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Log;

/// What is beyond this waits for the next page.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// How many lines of each log a reader has had, by the log's id.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogPosition(BTreeMap<u64, u64>);

/// The text needs no escaping in a URL.
impl fmt::Display for LogPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(id, count)| write!(formatter, "{id}-{count}."))
    }
}

impl FromStr for LogPosition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entry = |entry: &str| {
            let (id, count) = entry.split_once('-')?;
            Some((id.parse().ok()?, count.parse().ok()?))
        };
        let entries: Option<_> = text.split_terminator('.').map(entry).collect();
        entries.map(Self).ok_or("The position is not one that a log gave.")
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct LogPage {
    pub lines: Vec<String>,
    pub position: LogPosition,
    #[serde(skip)]
    bytes: usize,
}

impl LogPage {
    /// Adds the lines that follow `after`, or with none the last ones. Each begins with the label, if there is one.
    pub fn add(&mut self, log: &Log, label: Option<&str>, after: Option<&LogPosition>) {
        let prefix = label.map(|label| format!("[{label}] ")).unwrap_or_default();
        let wanted = after.map(|after| after.0.get(&log.id).copied().unwrap_or(0));
        let (first, lines) = log.lines_from(wanted);
        let lost = wanted.map_or(0, |wanted| first.saturating_sub(wanted));
        if lost > 0 {
            self.lines.push(format!("{prefix}mcplane: {lost} lines are no longer kept, and are missing here."));
        }
        let mut next = first;
        for line in lines {
            if after.is_some() && self.bytes > MAX_PAGE_BYTES {
                break;
            }
            self.bytes += self.lines.push_mut(format!("{prefix}{line}")).len();
            next += 1;
        }
        if next > 0 {
            self.position.0.insert(log.id, next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Redactor;

    #[tokio::test(start_paused = true)]
    async fn a_reader_gets_each_line_of_each_log_once_or_is_told_how_many_it_has_missed() {
        let [own, copy] = [(); 2].map(|()| Log::new(Redactor::default, false));
        let read = |after: Option<&LogPage>| {
            let after: Option<LogPosition> = after.map(|page| page.position.to_string().parse().unwrap());
            let mut page = LogPage::default();
            page.add(&own, None, after.as_ref());
            page.add(&copy, Some("ann"), after.as_ref());
            page
        };
        copy.push("same");
        let first = read(None);
        assert_eq!(first.lines, ["[ann] same"]);
        (0..3000).for_each(|_| own.push("same"));
        assert_eq!(read(None).lines.len(), 500 + 1);
        let second = read(Some(&first));
        assert_eq!(second.lines, ["same"; 3000]);
        assert!(read(Some(&second)).lines.is_empty());

        tokio::time::advance(std::time::Duration::from_secs(60)).await;
        own.push("last");
        assert_eq!(read(Some(&second)).lines, ["last"]);
        let late = read(Some(&first)).lines;
        assert!(late.len() == 501 && late[0].contains("2501 lines"), "{}", late[0]);
    }
}
