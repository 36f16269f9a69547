//! A login on disk, which all runs of one profile share.

use std::fs::{self, File};
use std::io::ErrorKind;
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
pub struct Kept {
    /// As it was at the login, so that the refresh token goes only to where it came from.
    pub provider: AuthorizationMetadata,
    pub credentials: StoredCredentials,
}

/// The file, as rmcp reads and writes it.
pub struct Store {
    pub file: LoginFile,
    pub provider: AuthorizationMetadata,
}

impl LoginFile {
    /// Held around each use. A provider ends the whole login if it sees one refresh token twice.
    pub async fn lock(&self) -> Result<File> {
        self.0.parent().map(files::create_private_directory).transpose()?;
        let turn = data_dir::touch(&self.0.with_extension("lock"))?;
        Ok(tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await??)
    }

    /// A damaged file is no login, and the next one replaces it.
    pub fn read(&self) -> Result<Option<Kept>> {
        match fs::read(&self.0) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.0.display())),
        }
    }
}

fn failure(error: impl Into<anyhow::Error>) -> AuthError {
    AuthError::CredentialStoreError(format!("{:#}", error.into()))
}

#[async_trait]
impl CredentialStore for Store {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.file.read().map_err(failure)?.map(|kept| kept.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let kept = serde_json::to_string(&Kept { provider: self.provider.clone(), credentials }).map_err(failure)?;
        files::keep_secret(&self.file.0, &kept).map_err(failure)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        fs::remove_file(&self.file.0).map_err(failure)
    }

    async fn on_refresh_token_rejected(&self, _: &StoredCredentials) -> Result<(), AuthError> {
        self.clear().await
    }
}
