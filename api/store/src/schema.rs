//! The migrations. One that has been released is never edited, since every database holds its checksum.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, SqlSafeStr};

use crate::{Error, Location, Result};

/// Numbered from 1, in this order.
const MIGRATIONS: &[(&str, &str)] = &[("initial", include_str!("../migrations/0001_initial.sql"))];

pub async fn migrate(pool: &AnyPool, location: Location<'_>) -> Result<()> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, &(name, sql))| {
        // A checkout with CRLF must give the same checksum.
        let sql = sql.replace('\r', "");
        let sql = match location {
            Location::File(_) => sql,
            Location::Url(_) => sql.replace("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGSERIAL PRIMARY KEY"),
        };
        Migration::new(version, name.into(), MigrationType::Simple, AssertSqlSafe(sql).into_sql_str(), false)
    });
    Migrator::with_migrations(migrations.collect()).run(pool).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Error::Newer(version),
        MigrateError::VersionMismatch(version) => Error::Edited(version),
        error => error.into(),
    })
}
