//! A login on disk, which all runs of one profile share.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use async_trait::async_trait;
use rmcp::transport::auth::{AuthError, AuthorizationMetadata, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::local::data_dir;

#[derive(Clone)]
pub struct LoginFile(pub PathBuf);

#[derive(Serialize, Deserialize)]
pub struct SavedLogin {
    /// Saved at login, so that the refresh token goes only to the provider that issued it.
    pub provider: AuthorizationMetadata,
    pub credentials: StoredCredentials,
}

/// The file, as rmcp reads and writes it.
pub struct Store {
    pub file: LoginFile,
    pub provider: AuthorizationMetadata,
}

impl LoginFile {
    /// Hold this around each use. A provider ends the whole login if it sees one refresh token twice.
    pub async fn lock(&self) -> Result<File> {
        files::create_private_directory(self.0.parent().context("it has no directory")?)?;
        let file = data_dir::touch(&self.0.with_extension("lock"))?;
        Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
    }

    /// A damaged file counts as absent, and the next login replaces it.
    pub fn read(&self) -> Result<Option<SavedLogin>> {
        Ok(files::read_if_exists(&self.0)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

fn store_error(error: impl Into<anyhow::Error>) -> AuthError {
    AuthError::CredentialStoreError(format!("{:#}", error.into()))
}

#[async_trait]
impl CredentialStore for Store {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.file.read().map_err(store_error)?.map(|saved| saved.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let saved = SavedLogin { provider: self.provider.clone(), credentials };
        files::write_secret(&self.file.0, &serde_json::to_string(&saved).map_err(store_error)?).map_err(store_error)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        fs::remove_file(&self.file.0).map_err(store_error)
    }

    async fn on_refresh_token_rejected(&self, _: &StoredCredentials) -> Result<(), AuthError> {
        self.clear().await
    }
}
