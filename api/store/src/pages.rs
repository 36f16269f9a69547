//! The host that each server's browser was last navigated to. Gateways share a server, so it is kept here.

use jiff::Timestamp;
use sqlx::{query, query_scalar};

use crate::Store;
use crate::error::Result;

impl Store {
    pub async fn current_page(&self, identity: &str) -> Result<Option<String>> {
        let select = query_scalar("SELECT host FROM pages WHERE identity = $1 AND host <> ''").bind(identity);
        Ok(select.fetch_optional(&self.db.reader).await?)
    }

    /// Makes the page unknown. If a navigation that began after `abandoned` is under way, either could end last. So
    /// neither will set the host then.
    pub async fn begin_navigation(&self, identity: &str, id: &str, now: Timestamp, abandoned: Timestamp) -> Result<()> {
        let sql = "INSERT INTO pages VALUES ($1, '', $2, $3, 0) ON CONFLICT (identity) DO UPDATE SET host = '', \
            navigation = CASE WHEN pages.navigation <> '' AND pages.started_at > $4 THEN 'several' ELSE $2 END, \
            started_at = $3";
        let upsert = query(sql).bind(identity).bind(id).bind(now.as_millisecond()).bind(abandoned.as_millisecond());
        self.execute(upsert).await.map(drop)
    }

    pub async fn end_navigation(&self, identity: &str, id: &str, host: Option<&str>) -> Result<()> {
        let sql = "UPDATE pages SET host = CASE WHEN navigation = $2 THEN $3 ELSE '' END, navigation = '' \
            WHERE identity = $1";
        self.execute(query(sql).bind(identity).bind(id).bind(host.unwrap_or_default())).await.map(drop)
    }
}
