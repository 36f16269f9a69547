//! What servers have listed: the definitions that are believed, and the last listing of one that sleeps.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as, query_scalar};

use crate::{Result, Store, Topic};

impl Store {
    pub async fn pins<T: DeserializeOwned>(&self, identity: &str, version: &str) -> Result<Option<T>> {
        let select = query_scalar("SELECT definitions FROM pins WHERE identity = $1 AND version = $2");
        let json: Option<String> = select.bind(identity).bind(version).fetch_optional(&self.db.reader).await?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// All pins under an identity, each with its version.
    pub async fn pins_by_version<T: DeserializeOwned>(&self, identity: &str) -> Result<Vec<(String, T)>> {
        let select = query_as("SELECT version, definitions FROM pins WHERE identity = $1").bind(identity);
        let rows: Vec<(String, String)> = select.fetch_all(&self.db.reader).await?;
        rows.into_iter().map(|(version, json)| Ok((version, serde_json::from_str(&json)?))).collect()
    }

    /// Changes pins that are there, and tells no other gateway.
    pub async fn update_pins(&self, identity: &str, version: &str, pins: &impl Serialize) -> Result<()> {
        let update = query("UPDATE pins SET definitions = $3 WHERE identity = $1 AND version = $2");
        self.execute(update.bind(identity).bind(version).bind(serde_json::to_string(pins)?)).await.map(drop)
    }

    /// Leaves pins that are there alone.
    pub async fn add_pins(&self, identity: &str, version: &str, pins: &impl Serialize) -> Result<()> {
        let insert = query("INSERT INTO pins VALUES ($1, $2, $3, 0) ON CONFLICT DO NOTHING");
        self.execute(insert.bind(identity).bind(version).bind(serde_json::to_string(pins)?)).await.map(drop)
    }

    pub async fn replace_pins(&self, identity: &str, version: &str, pins: &impl Serialize) -> Result<()> {
        let sql =
            "INSERT INTO pins VALUES ($1, $2, $3, 0) ON CONFLICT (identity, version) DO UPDATE SET definitions = $3";
        self.execute_all(
            vec![query(sql).bind(identity).bind(version).bind(serde_json::to_string(pins)?)],
            Some(Topic::Pins),
        )
        .await
    }

    pub async fn listing<T: DeserializeOwned>(&self, identity: &str) -> Result<Option<T>> {
        let select = query_scalar("SELECT listing FROM listings WHERE identity = $1").bind(identity);
        let json: Option<String> = select.fetch_optional(&self.db.reader).await?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub async fn put_listing(&self, identity: &str, listing: &impl Serialize) -> Result<()> {
        let insert = query("INSERT INTO listings VALUES ($1, $2, 0) ON CONFLICT (identity) DO UPDATE SET listing = $2");
        self.execute(insert.bind(identity).bind(serde_json::to_string(listing)?)).await.map(drop)
    }
}
