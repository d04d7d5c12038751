//! A store in S3, Google Cloud Storage or Azure. Credentials come from each provider's usual variables.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use rayon::iter::Either;
use url::Url;

use super::backend::PART_BYTES;
use super::request::{once, repeatable};
use super::{Backend, Digest, Entry};
use crate::runtime::UsageError;

/// For a rival's write, or a copy, that the server has yet to finish.
const SETTLE_DELAY: Duration = Duration::from_millis(200);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);
const SMALL_BYTES: u64 = 256 << 10;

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

    fn write_parts(upload: &mut dyn MultipartUpload, mut part: Vec<u8>, rest: &mut (dyn Read + Send)) -> Result<()> {
        while !part.is_empty() {
            once(upload.put_part(part.into()))?;
            part = next_part(rest)?;
        }
        once(upload.complete()).map(drop)
    }

    /// Whether there was anything to copy. Azure may answer while its copy is still empty, so that is waited out.
    fn copy(&self, from: &str, to: &str) -> Result<bool> {
        let (source, target) = (Path::parse(from)?, Path::parse(to)?);
        let Some(size) = self.size(from)? else { return Ok(false) };
        if let Err(error) = repeatable(size, || self.objects.copy(&source, &target)) {
            // Stores differ in the error that they give for a source that is gone, so ask.
            return self.size(from)?.map_or(Ok(false), |_| Err(error));
        }
        let began = Instant::now();
        // Whoever has removed the source meanwhile has either copied it too, or meant it to go.
        while self.size(to)? != Some(size) && self.size(from)?.is_some() {
            ensure!(began.elapsed() < SETTLE_TIMEOUT, "the server has not finished its copy");
            thread::sleep(SETTLE_DELAY);
        }
        Ok(true)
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
        let options = || GetOptions::new().with_range(range.clone());
        // A small body, such as a lease's, is part of the attempt. A large one may take longer.
        let begin = || async {
            Ok(match unless_gone(self.objects.get_opts(&path, options()).await)? {
                Some(large) if large.range.end - large.range.start > SMALL_BYTES => Some(Either::Left(large)),
                Some(small) => Some(Either::Right(small.bytes().await?)),
                None => None,
            })
        };
        repeatable(0, begin)?.map(|body| body.either(|large| once(large.bytes()), Ok)).transpose()
    }

    fn write(&self, key: &str, content: &mut (dyn Read + Send)) -> Result<()> {
        let (path, first) = (Path::parse(key)?, next_part(content)?);
        let size = first.len() as u64;
        if size < PART_BYTES {
            let content = Bytes::from(first);
            return repeatable(size, || self.objects.put(&path, content.clone().into())).map(drop);
        }
        let mut upload = repeatable(0, || self.objects.put_multipart(&path))?;
        Self::write_parts(upload.as_mut(), first, content).inspect_err(|_| _ = once(upload.abort()))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<bool> {
        let (path, began) = (Path::parse(key)?, Instant::now());
        let create = || async {
            match self.objects.put_opts(&path, content.to_vec().into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        while !repeatable(content.len() as u64, create)? {
            if self.size(key)?.is_some() {
                return Ok(false);
            }
            // S3's 409 only says that another write was under way, and that one may fail too.
            ensure!(began.elapsed() < SETTLE_TIMEOUT, "the server refuses it, although the name is free");
            thread::sleep(SETTLE_DELAY);
        }
        Ok(true)
    }

    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let is_copied = self.copy(from, to)?;
        if is_copied {
            self.remove(from)?;
        }
        Ok(is_copied)
    }

    fn remove(&self, key: &str) -> Result<()> {
        let path = Path::parse(key)?;
        repeatable(0, || async { unless_gone(self.objects.delete(&path).await) }).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = Path::parse(folder)?;
        let found = repeatable(0, || self.objects.list_with_delimiter(Some(&folder)))?;
        let folders = found.common_prefixes.iter().filter_map(Path::filename).map(Entry::folder);
        Ok(folders.chain(found.objects.iter().filter_map(|object| entry(&folder, object))).collect())
    }

    fn walk(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = Path::parse(folder)?;
        let objects: Vec<_> = repeatable(0, || self.objects.list(Some(&folder)).try_collect())?;
        Ok(objects.iter().filter_map(|object| entry(&folder, object)).collect())
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        let path = Path::parse(key)?;
        let object = repeatable(0, || async { unless_gone(self.objects.head(&path).await) })?;
        Ok(object.map(|object| object.size))
    }

    /// By a copy within the server. Only the size is compared, since the checksum would take a download.
    fn share(&self, from: &str, to: &str, digest: &Digest) -> Result<bool> {
        Ok(self.size(from)? == Some(digest.size) && self.copy(from, to)? && self.size(to)? == Some(digest.size))
    }

    fn address(&self, key: &str) -> Result<String> {
        let path = format!("{}/{key}", Path::from_url_path(self.url.path())?);
        Ok(format!("{}/{}", &self.url[..url::Position::BeforePath], path.trim_start_matches('/')))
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
}
