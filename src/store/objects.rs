//! The connection to the object store, and the few operations that everything else is built from.

use std::{
    collections::BTreeMap,
    fmt,
    path::{self, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, memory::InMemory, path::Path,
    prefix::PrefixStore,
};
use tokio::sync::Semaphore;
use url::Url;

use super::{Refusal, Settings, layout};
use crate::model::Millis;

/// How many files move at once.
pub const TRANSFERS: usize = 6;

/// A store of any generation, or of none yet. A cheap clone.
#[derive(Debug, Clone)]
pub struct Objects {
    raw: Arc<dyn ObjectStore>,
    name: Arc<str>,
    /// Set if the store is a folder, whose files can then be linked in place of copied.
    folder: Option<Arc<path::Path>>,
    /// Turns to move a file over the network. Each buffers some parts, and all partitions may restore at once.
    pub(super) transfers: Arc<Semaphore>,
    pub(super) keep_checkpoints: Millis,
    pub(super) now: fn() -> Millis,
}

impl Objects {
    /// Sends no request.
    pub fn connect(settings: &Settings, state_dir: &path::Path) -> Result<Self> {
        let objects = match &settings.url {
            None => Self::in_folder(&state_dir.join("store")),
            Some(folder) if !folder.contains("://") => Self::in_folder(folder.as_ref()),
            Some(url) if has_password(url) => {
                bail!("the store's URL holds a password: give credentials in the cloud's environment variables")
            }
            Some(url) => Self::at(url, &settings.options).with_context(|| format!("cannot use the store {url}")),
        }?;
        Ok(Self { keep_checkpoints: settings.keep_checkpoints.0, ..objects })
    }

    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()), "memory", crate::now)
    }

    /// Any implementation, with the clock that dates its checkpoints.
    pub fn new(raw: Arc<dyn ObjectStore>, name: &str, now: fn() -> Millis) -> Self {
        Self {
            raw,
            name: name.into(),
            folder: None,
            transfers: Arc::new(Semaphore::new(TRANSFERS)),
            keep_checkpoints: Settings::default().keep_checkpoints.0,
            now,
        }
    }

    pub fn in_folder(folder: &path::Path) -> Result<Self> {
        let failed = || format!("cannot use the folder {} as the store", folder.display());
        let folder = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).with_context(failed)?;
        let raw = LocalFileSystem::new_with_prefix(&folder).with_context(failed)?.with_fsync(true);
        let objects = Self::new(Arc::new(raw), &folder.to_string_lossy(), crate::now);
        Ok(Self { folder: Some(folder.into()), ..objects })
    }

    fn at(name: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        let url = Url::parse(name)?;
        // Callers try again in their own time, with newer data; the client's three minutes would only hide an outage.
        // This outlasts the 30 s that one request may take, so that one which stalls is sent once more.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(45), ..RetryConfig::default() };
        let raw: Box<dyn ObjectStore> = match url.scheme() {
            "file" => {
                let folder = url.to_file_path().map_err(|()| anyhow!("a file URL has three slashes: file:///path"))?;
                return Self::in_folder(&folder);
            }
            "s3" => {
                let builder = configure(AmazonS3Builder::from_env(), AmazonS3Builder::with_config, options)?;
                Box::new(builder.with_url(name).with_retry(retry).build()?)
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::from_env();
                let builder = configure(builder, GoogleCloudStorageBuilder::with_config, options)?;
                Box::new(builder.with_url(name).with_retry(retry).build()?)
            }
            "az" => {
                let builder =
                    configure(MicrosoftAzureBuilder::from_env(), MicrosoftAzureBuilder::with_config, options)?;
                Box::new(builder.with_url(name).with_retry(retry).build()?)
            }
            other => bail!("{other}:// is not one of file://, s3://, gs:// and az://"),
        };
        Ok(Self::new(Arc::new(PrefixStore::new(raw, Path::from_url_path(url.path())?)), name, crate::now))
    }

    pub fn raw(&self) -> Arc<dyn ObjectStore> {
        Arc::clone(&self.raw)
    }

    /// Where an object is on this machine, if the store is a folder.
    pub fn local_path(&self, name: &str) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join(name))
    }

    /// The fence rests on this, and some S3 servers accept the condition and ignore it.
    pub async fn check_conditional_writes(&self) -> Result<()> {
        for _ in 0..2 {
            match self.raw.put_opts(&layout::probe(), "probe".into(), PutMode::Create.into()).await {
                Ok(_) => {}
                Err(Error::AlreadyExists { .. }) => return Ok(()),
                Err(Error::NotImplemented { .. } | Error::NotSupported { .. }) => break,
                Err(error) => return Err(flat(error)).with_context(|| format!("cannot write to the store {self}")),
            }
        }
        bail!(Refusal(format!(
            "the store {self} does not refuse a second create of one object, so two processes could own one \
             partition: use a server that honours conditional writes (If-None-Match)"
        )))
    }

    pub(super) async fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.raw.get(path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(flat(error)).with_context(|| format!("cannot read {path} from the store {self}")),
        }
    }

    /// Whether the object now holds `bytes`, which no one else may be writing.
    pub(super) async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool> {
        let Err(error) = self.raw.put_opts(path, bytes.clone().into(), PutMode::Create.into()).await else {
            return Ok(true);
        };
        // A failure may be our own write whose reply was lost, and a conflict may be one in which nothing landed.
        match self.read(path).await {
            Ok(Some(found)) => Ok(found == bytes),
            _ => Err(flat(error)).with_context(|| format!("cannot write {path} to the store {self}")),
        }
    }

    pub(super) async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        self.list_after(folder, folder).await
    }

    pub(super) async fn list_after(&self, folder: &Path, after: &Path) -> Result<Vec<ObjectMeta>> {
        let listed = self.raw.list_with_offset(Some(folder), after).try_collect().await;
        listed.map_err(flat).with_context(|| format!("cannot list {folder} in the store {self}"))
    }

    pub(super) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self.raw.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            if !matches!(outcome, Err(Error::NotFound { .. })) {
                outcome.map_err(flat).with_context(|| format!("cannot delete from the store {self}"))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// These errors quote their causes, all but the deepest, so printing the chain would say everything three times.
fn flat(error: Error) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    let (text, root) = (error.to_string(), error.root_cause().to_string());
    if text.contains(&root) { anyhow!(text) } else { anyhow!("{text}: {root}") }
}

/// Messages quote the URL, so it must hold no secret. It may not even parse, as when the password has a slash.
fn has_password(url: &str) -> bool {
    let before_host = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map_or("", |(user, _)| user);
    before_host.split_once(':').is_some_and(|(user, _)| !user.contains('/'))
}

fn configure<B, K: FromStr>(builder: B, set: fn(B, K, String) -> B, options: &BTreeMap<String, String>) -> Result<B> {
    options.iter().try_fold(builder, |builder, (key, value)| {
        let known = key.parse().map_err(|_| anyhow!("store.options.{key} is not an option of this kind of store"))?;
        Ok(set(builder, known, value.clone()))
    })
}
