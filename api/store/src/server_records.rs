//! What is kept for a server goes some time after the server, which may only be missing from this start's files.

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, query, query_as};

use crate::{Result, Store, Topic};

/// The tables whose rows belong to a server's identity.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum ServerRecords {
    Accounts,
    Pins,
    Listings,
    Pages,
}

impl Store {
    /// Notes which servers are gone, and removes the rows of those that went before `limit`.
    pub async fn prune_undeclared(
        &self,
        table: ServerRecords,
        is_declared: impl Fn(&str) -> bool,
        limit: Timestamp,
    ) -> Result<()> {
        let select = query_as(AssertSqlSafe(format!("SELECT DISTINCT identity, undeclared_since FROM {table}")));
        let servers: Vec<(String, i64)> = select.fetch_all(&self.db.reader).await?;
        for (identity, since) in servers {
            // Rows that another gateway has marked or written meanwhile are left to the next pass.
            let on_rows = |action: String| {
                let sql = format!("{action} WHERE identity = $1 AND undeclared_since = $2");
                query(AssertSqlSafe(sql)).bind(&identity).bind(since)
            };
            let mark = |time: i64| on_rows(format!("UPDATE {table} SET undeclared_since = $3")).bind(time);
            let statement = match (is_declared(&identity), since) {
                (true, 1..) => mark(0),
                (false, 0) => mark(Timestamp::now().as_millisecond()),
                (false, _) if since < limit.as_millisecond() => on_rows(format!("DELETE FROM {table}")),
                _ => continue,
            };
            self.execute_all(vec![statement], (table == ServerRecords::Accounts).then_some(Topic::Accounts)).await?;
        }
        Ok(())
    }
}
