//! Records that are read and written whole: settings, resources and tokens.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, query, query_as, query_scalar};

use crate::{Result, Store, Topic, Transaction};

impl Store {
    pub async fn setting(&self, name: &str) -> Result<Option<String>> {
        Ok(query_scalar("SELECT value FROM settings WHERE name = $1").bind(name).fetch_optional(&self.writer).await?)
    }

    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        query(sql).bind(name).bind(value).execute(&self.writer).await?;
        Ok(())
    }

    pub async fn sealed_setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.setting(name).await?.map(|sealed| self.seal.open(name, &sealed)).transpose()
    }

    pub async fn set_sealed(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.set(name, &self.seal.close(name, value)?).await
    }

    pub async fn resources(&self) -> Result<Vec<Value>> {
        let rows: Vec<(String, String, String)> =
            query_as("SELECT kind, name, sealed FROM resources").fetch_all(&self.writer).await?;
        rows.iter().map(|(kind, name, sealed)| self.seal.open(&format!("{kind}/{name}"), sealed)).collect()
    }

    /// Each token's hash and claims.
    pub async fn tokens<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>> {
        let rows: Vec<(String, String)> = query_as("SELECT hash, claims FROM tokens").fetch_all(&self.writer).await?;
        rows.into_iter().map(|(hash, claims)| Ok((hash, serde_json::from_str(&claims)?))).collect()
    }

    pub async fn add_token(&self, id: &str, hash: &str, claims: &impl Serialize) -> Result<()> {
        let insert = query("INSERT INTO tokens VALUES ($1, $2, $3)").bind(id).bind(hash);
        self.change(insert.bind(serde_json::to_string(claims)?), Topic::Tokens).await
    }

    pub async fn remove_token(&self, id: &str) -> Result<()> {
        self.change(query("DELETE FROM tokens WHERE id = $1").bind(id), Topic::Tokens).await
    }

    pub(crate) async fn change(&self, statement: Query<'_, Any, AnyArguments>, topic: Topic) -> Result<()> {
        let mut transaction = self.begin().await?;
        statement.execute(transaction.connection()).await?;
        transaction.announce(topic).await?;
        transaction.commit().await
    }
}

impl Transaction<'_> {
    pub async fn put_resource(&mut self, kind: &str, name: &str, resource: &Value) -> Result<()> {
        let sealed = self.store.seal.close(&format!("{kind}/{name}"), resource)?;
        let sql = "INSERT INTO resources VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET sealed = $3";
        query(sql).bind(kind).bind(name).bind(sealed).execute(self.connection()).await?;
        Ok(())
    }

    pub async fn remove_resource(&mut self, kind: &str, name: &str) -> Result<()> {
        let delete = query("DELETE FROM resources WHERE kind = $1 AND name = $2");
        delete.bind(kind).bind(name).execute(self.connection()).await?;
        Ok(())
    }
}
