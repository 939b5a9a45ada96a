//! Where chats are kept.

use std::{
    cmp::Reverse,
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
};

use tokio::task::spawn_blocking;
use turn_core::async_trait;
use turn_loop::journal::{FileJournal, Journal, JournalError, Recording};

use crate::{ChatError, request::check_id};

/// Identifies one chat among those of all tenants.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ChatKey {
    tenant: String,
    id: String,
}

impl ChatKey {
    /// Creates the key of a tenant's chat.
    ///
    /// # Errors
    ///
    /// Fails unless `id` has 1 to 128 ASCII letters, digits, hyphens and underscores.
    pub fn new(tenant: impl Into<String>, id: impl Into<String>) -> Result<Self, ChatError> {
        let id = id.into();
        check_id("a chat's id", &id)?;
        Ok(Self { tenant: tenant.into(), id })
    }

    /// Returns whom the chat belongs to, as your server named them.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// Returns the id that the client chose. Another tenant may have a chat with the same id.
    pub fn id(&self) -> &str {
        &self.id
    }
}

/// Keeps a journal for each chat.
#[async_trait]
pub trait ChatStore: Send + Sync + 'static {
    /// Opens the chat's journal for writing, and creates it if there is none.
    async fn open(&self, chat: &ChatKey) -> Result<Box<dyn Journal>, JournalError>;

    /// Reads the chat's records without disturbing a writer. A chat that does not exist has none.
    async fn read(&self, chat: &ChatKey) -> Result<Recording, JournalError>;
}

/// Keeps each chat as a file, in a folder for each tenant.
#[derive(Debug, Clone)]
pub struct FolderStore(PathBuf);

impl FolderStore {
    /// Creates a store in `folder`, which is created when the first chat is.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// Returns where the chat's journal is. `turnstep show` and `turnstep rerun` take this path.
    pub fn path(&self, chat: &ChatKey) -> PathBuf {
        self.folder_of(&chat.tenant).join(format!("{}.jsonl", chat.id))
    }

    /// Returns the ids of a tenant's chats, with the one that was written to last first. This blocks.
    ///
    /// # Errors
    ///
    /// Fails if the tenant's folder exists and cannot be read.
    pub fn list(&self, tenant: &str) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.folder_of(tenant)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut chats = Vec::new();
        for entry in entries {
            let entry = entry?;
            if let Some(id) = entry.file_name().to_string_lossy().strip_suffix(".jsonl") {
                chats.push((Reverse(entry.metadata()?.modified()?), id.to_owned()));
            }
        }
        chats.sort_unstable();
        Ok(chats.into_iter().map(|(_, id)| id).collect())
    }

    /// Escapes a tenant's name, so that no two share a folder even if the file system ignores case.
    fn folder_of(&self, tenant: &str) -> PathBuf {
        let escaped = tenant.bytes().map(|byte| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
            _ => format!("%{byte:02x}"),
        });
        self.0.join(format!("tenant-{}", escaped.collect::<String>()))
    }
}

#[async_trait]
impl ChatStore for FolderStore {
    async fn open(&self, chat: &ChatKey) -> Result<Box<dyn Journal>, JournalError> {
        let path = self.path(chat);
        Ok(Box::new(blocking(|| FileJournal::open(path)).await?))
    }

    async fn read(&self, chat: &ChatKey) -> Result<Recording, JournalError> {
        let path = self.path(chat);
        match blocking(|| Recording::open(path)).await {
            Err(JournalError::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {
                Ok(Recording::default())
            }
            read => read,
        }
    }
}

/// Runs `work`, which reads or folds a whole journal, without holding up other tasks.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, JournalError> + Send + 'static,
) -> Result<T, JournalError> {
    spawn_blocking(work).await.map_err(JournalError::store)?
}
