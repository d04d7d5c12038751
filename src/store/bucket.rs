//! A store in S3, Google Cloud Storage or Azure. Credentials come from each provider's usual variables.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::backend::PART_BYTES;
use super::{Backend, Digest, Entry};
use crate::runtime::UsageError;

/// Of its own, since callers are plain threads that may outlive any other.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("store").enable_all().build());

pub enum Address {
    Folder(PathBuf),
    Bucket(Url),
}

impl Address {
    /// A URL may hold credentials, so no error repeats it.
    pub fn parse(location: &std::path::Path) -> Result<Self> {
        ensure!(!location.as_os_str().is_empty(), "the store's location is empty");
        let text = location.to_string_lossy();
        if !text.contains("://") {
            return Ok(Self::Folder(location.into()));
        }
        let url = Url::parse(&text).context("the store's URL is not valid")?;
        let names_a_container = matches!(url.scheme(), "abfs" | "abfss");
        ensure!(
            url.password().is_none() && (url.username().is_empty() || names_a_container),
            "a store's URL cannot hold credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or their like"
        );
        ensure!(
            url.query().is_none() && url.fragment().is_none() && url.port().is_none(),
            "a store's URL has only a bucket and a path: name any other server in AWS_ENDPOINT, or its like"
        );
        match url.scheme() {
            "file" => return url.to_file_path().map(Self::Folder).ok().context("a file URL starts with file:///"),
            "s3" | "s3a" => {}
            "gs" => ensure!(cfg!(feature = "gcs"), "gs:// needs a build with `--features gcs`"),
            "az" | "abfs" | "abfss" => ensure!(cfg!(feature = "azure"), "Azure needs a build with `--features azure`"),
            _ => bail!("a store's URL starts with s3://, gs://, az://, abfss:// or file://"),
        }
        ensure!(url.has_host(), "the store's URL names no bucket");
        Path::from_url_path(url.path()).ok().context("the path in the store's URL has an empty or forbidden part")?;
        Ok(Self::Bucket(url))
    }
}

pub struct Bucket {
    url: Url,
    objects: Arc<dyn ObjectStore>,
}

impl Bucket {
    pub fn connect(url: Url) -> Result<Self> {
        std::env::vars_os().try_for_each(|(name, value)| check_variable(&name.to_string_lossy(), &value))?;
        // Briefly, since every role tries again by itself, and says why.
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let build = || -> object_store::Result<Box<dyn ObjectStore>> {
            let url = url.as_str();
            Ok(match &url[..2] {
                #[cfg(feature = "gcs")]
                "gs" => Box::new(
                    object_store::gcp::GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry).build()?,
                ),
                #[cfg(feature = "azure")]
                "az" | "ab" => Box::new(
                    object_store::azure::MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry).build()?,
                ),
                _ => Box::new(AmazonS3Builder::from_env().with_url(url).with_retry(retry).build()?),
            })
        };
        let objects = build().with_context(|| format!("cannot use {url}"))?;
        Ok(Self { objects: Arc::new(PrefixStore::new(objects, Path::from_url_path(url.path())?)), url })
    }

    #[cfg(test)]
    pub fn in_memory() -> Self {
        Self { url: "s3://memory".parse().unwrap(), objects: Arc::new(object_store::memory::InMemory::new()) }
    }

    async fn write_parts(
        upload: &mut dyn MultipartUpload,
        mut part: Vec<u8>,
        rest: &mut (dyn Read + Send),
    ) -> object_store::Result<()> {
        while !part.is_empty() {
            upload.put_part(part.into()).await?;
            part = next_part(rest).map_err(|error| Error::Generic { store: "upload", source: error.into() })?;
        }
        upload.complete().await.map(drop)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.url.fmt(out)
    }
}

impl Backend for Bucket {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let path = Path::parse(key)?;
        let download = async { self.objects.get_opts(&path, GetOptions::new().with_range(range)).await?.bytes().await };
        wait(async { unless_gone(download.await) })
    }

    fn write(&self, key: &str, content: &mut (dyn Read + Send)) -> Result<()> {
        let (path, first) = (Path::parse(key)?, next_part(content)?);
        if (first.len() as u64) < PART_BYTES {
            return wait(self.objects.put(&path, first.into())).map(drop);
        }
        wait(async {
            let mut upload = self.objects.put_multipart(&path).await?;
            let outcome = Self::write_parts(upload.as_mut(), first, content).await;
            if outcome.is_err() {
                upload.abort().await.ok();
            }
            outcome
        })
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<bool> {
        let path = Path::parse(key)?;
        wait(async {
            match self.objects.put_opts(&path, content.to_vec().into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        })
    }

    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let (source, target) = (Path::parse(from)?, Path::parse(to)?);
        let copied = wait(async {
            // Stores differ in the error that they give for a source that is gone, so ask.
            let Err(error) = self.objects.copy(&source, &target).await else { return Ok(true) };
            unless_gone(self.objects.head(&source).await)?.map_or(Ok(false), |_| Err(error))
        })?;
        if copied {
            self.remove(from)?;
        }
        Ok(copied)
    }

    fn remove(&self, key: &str) -> Result<()> {
        let path = Path::parse(key)?;
        wait(async { unless_gone(self.objects.delete(&path).await) }).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = Path::parse(folder)?;
        let found = wait(self.objects.list_with_delimiter(Some(&folder)))?;
        let folders = found.common_prefixes.iter().filter_map(Path::filename).map(Entry::folder);
        Ok(folders.chain(found.objects.iter().filter_map(|object| entry(&folder, object))).collect())
    }

    fn walk(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = Path::parse(folder)?;
        let objects: Vec<_> = wait(self.objects.list(Some(&folder)).try_collect())?;
        Ok(objects.iter().filter_map(|object| entry(&folder, object)).collect())
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        let path = Path::parse(key)?;
        let object = wait(async { unless_gone(self.objects.head(&path).await) })?;
        Ok(object.map(|object| object.size))
    }

    /// By a copy within the server. Only the size is compared, since the checksum would take a download.
    fn share(&self, from: &str, to: &str, digest: &Digest) -> Result<bool> {
        if self.size(from)? != Some(digest.size) {
            return Ok(false);
        }
        wait(self.objects.copy(&Path::parse(from)?, &Path::parse(to)?))?;
        Ok(true)
    }
}

/// The client puts these into URLs and headers unchecked, and then panics or prints them.
fn check_variable(name: &str, value: &OsStr) -> Result<(), UsageError> {
    let refuse = |reason| Err(UsageError(format!("{name} {reason}")));
    if !name.starts_with("AWS_") && !name.starts_with("AZURE_") {
        return Ok(());
    }
    let Some(value) = value.to_str().filter(|value| !value.contains(char::is_control)) else {
        return refuse("holds a line break, or another character that it cannot have");
    };
    let endpoints = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_ENDPOINT"];
    let is_plain = |url: Url| {
        let has_credentials = url.password().is_some() || !url.username().is_empty();
        matches!(url.scheme(), "http" | "https") && !has_credentials && !value.contains(' ')
    };
    if endpoints.contains(&name) && !Url::parse(value).is_ok_and(is_plain) {
        return refuse("must be a URL such as https://s3.example.com, with no credentials in it");
    }
    if name.ends_with("_REGION") && !value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return refuse("is not the name of a region");
    }
    Ok(())
}

/// `None` for the empty object by which some tools mark the folder itself.
fn entry(folder: &Path, object: &ObjectMeta) -> Option<Entry> {
    let name = object.location.as_ref().strip_prefix(folder.as_ref())?.trim_start_matches('/');
    let modified = Some(object.last_modified.into());
    (!name.is_empty()).then(|| Entry { name: name.into(), is_folder: false, size: object.size, modified })
}

fn next_part(content: &mut (dyn Read + Send)) -> std::io::Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take(PART_BYTES).read_to_end(&mut part).map(|_| part)
}

fn unless_gone<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn wait<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))?;
    runtime.block_on(request).map_err(|error| {
        let mut message = error.to_string();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
        anyhow!(without_echo(&message))
    })
}

/// After its message, S3's refusal may echo the request, session token and all.
fn without_echo(refusal: &str) -> String {
    refusal.split("</Message>").next().unwrap_or_default().replace('\n', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_a_folder_or_a_plain_url() {
        let parse = |text: &str| Address::parse(text.as_ref());
        assert!(matches!(parse("data/a b"), Ok(Address::Folder(path)) if path.ends_with("a b")));
        assert!(matches!(parse("file:///data/a%20b"), Ok(Address::Folder(path)) if path.ends_with("a b")));
        assert!(["s3://bucket", "s3://bucket/a/b/"].iter().all(|url| matches!(parse(url), Ok(Address::Bucket(_)))));
        assert_eq!(parse("gs://bucket").is_ok(), cfg!(feature = "gcs"));
        assert_eq!(parse("abfss://box@account.dfs.core.windows.net/a").is_ok(), cfg!(feature = "azure"));
        let wrong = ["s3://me:secret@b", "s3://secret@b", "s3://b?secret", "ftp://secret", "s3:///secret", "s3://b:1"];
        for url in wrong {
            assert!(!format!("{:#}", parse(url).err().expect(url)).contains("secret"), "{url}");
        }
    }

    #[test]
    fn a_variable_that_the_client_would_choke_on_is_named_and_not_repeated() {
        for (name, value) in [
            ("AWS_ENDPOINT", "secret:9000"),
            ("AWS_ENDPOINT_URL", "http://me:secret@localhost"),
            ("AWS_ACCESS_KEY_ID", "secret\n"),
            ("AWS_REGION", "secret 1"),
        ] {
            let refusal = check_variable(name, value.as_ref()).unwrap_err().0;
            assert!(refusal.starts_with(name) && !refusal.contains("secret"), "{refusal}");
        }
        assert!(check_variable("AWS_ENDPOINT", "http://127.0.0.1:9000".as_ref()).is_ok());
    }

    #[test]
    fn a_refusal_is_cut_before_it_echoes_the_request() {
        let refusal = "403: <Code>SignatureDoesNotMatch</Code><Message>No</Message><CanonicalRequest>token:secret";
        assert_eq!(without_echo(refusal), "403: <Code>SignatureDoesNotMatch</Code><Message>No");
    }
}
