//! Finds a pretrained model's files, in a folder or on the Hugging Face hub.
//!
//! The cache has the layout of the hub's own clients, and is shared with them. No crate for it has a timeout.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::blocking::{Client, Response};
use reqwest::{Method, StatusCode, redirect};
use ring::digest;

use super::weights_file::read_header;
use crate::runtime::health;
use crate::store::durable;

pub const DEFAULT_ENCODER: &str = "distilbert/distilroberta-base";
/// For texts in other languages than English.
pub const MULTILINGUAL_ENCODER: &str = "distilbert/distilbert-base-multilingual-cased";
/// The defaults were measured on these commits, and a new upload must not change them.
const PINNED_REVISIONS: [(&str, &str); 2] = [
    (DEFAULT_ENCODER, "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b"),
    (MULTILINGUAL_ENCODER, "45c032ab32cc946ad88a166f7cb282f58c753c2e"),
];
/// For an answer, and for each read of a download.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

/// Where one model's files are.
pub struct FileSource<'a> {
    name: &'a str,
    /// None for a folder.
    hub: Option<(Hub, Repository<'a>)>,
}

impl<'a> FileSource<'a> {
    pub fn open(name: &'a str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { name, hub: None });
        }
        let repository = Repository::parse(name)?;
        Ok(Self { name, hub: Some((Hub::from_environment()?, repository)) })
    }

    /// None if the model has no such file. It is downloaded if the hub's cache lacks it.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        ensure!(is_file_name(file), "{} names the file {file:?}, which is not in its folder", self.name);
        let Some((hub, repository)) = &self.hub else {
            return Ok(Some(Path::new(self.name).join(file)).filter(|path| path.is_file()));
        };
        let fetched = hub.fetch(repository, file);
        fetched.with_context(|| format!("{} is no folder, and its {file} cannot be downloaded", self.name))
    }

    /// The first of `files` that the model has.
    pub fn first_of<'f>(&self, files: &[&'f str]) -> Result<(&'f str, PathBuf)> {
        for file in files {
            if let Some(path) = self.find(file)? {
                return Ok((file, path));
            }
        }
        let (name, files) = (self.name, files.join(" or "));
        match &self.hub {
            None => bail!("{name}/{files} is missing"),
            Some((hub, _)) if hub.is_offline => {
                bail!("HF_HUB_OFFLINE is set, and {} has no usable {files} of {name}", hub.cache.display())
            }
            Some(_) => bail!("{name} is no folder, and the hub has no {files} under that name"),
        }
    }

    pub fn get(&self, file: &str) -> Result<PathBuf> {
        Ok(self.first_of(&[file])?.1)
    }
}

struct Repository<'a> {
    name: &'a str,
    /// A branch, a tag or a commit.
    revision: &'a str,
}

impl<'a> Repository<'a> {
    /// From `owner/model`, or `owner/model@revision`.
    fn parse(encoder: &'a str) -> Result<Self> {
        let usual = PINNED_REVISIONS.iter().find(|(name, _)| *name == encoder).map_or("main", |(_, commit)| commit);
        let (name, revision) = encoder.split_once('@').unwrap_or((encoder, usual));
        if name.split('/').count() > 2 || !name.split('/').chain([revision]).all(is_file_name) {
            bail!("{encoder:?} is neither a folder nor a hub name such as {DEFAULT_ENCODER}");
        }
        Ok(Self { name, revision })
    }
}

/// Names from the user and from the server become parts of paths.
fn is_file_name(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    is_offline: bool,
    timeout: Duration,
}

impl Hub {
    fn from_environment() -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let is_on =
            |name| variable(name).is_some_and(|value| ["1", "on", "true", "yes"].contains(&&*value.to_lowercase()));

        let user_cache = path("XDG_CACHE_HOME").unwrap_or(env::home_dir().unwrap_or(env::temp_dir()).join(".cache"));
        let home = path("HF_HOME").unwrap_or(user_cache.join("huggingface"));
        let saved_token = fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = variable("HF_TOKEN").or(saved_token).map(|token| token.trim().to_owned());
        let timeout = match variable("HF_HUB_DOWNLOAD_TIMEOUT") {
            Some(text) => {
                let seconds = text.parse::<NonZeroU32>();
                let seconds = seconds.context("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds above 0")?;
                Duration::from_secs(seconds.get().into())
            }
            None => TIMEOUT,
        };
        Ok(Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            token: token.filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            is_offline: is_on("HF_HUB_OFFLINE"),
            timeout,
        })
    }

    fn fetch(&self, repository: &Repository, file: &str) -> Result<Option<PathBuf>> {
        let folder = self.cache.join(format!("models--{}", repository.name.replace('/', "--")));
        let reference = folder.join("refs").join(repository.revision);
        // Once a branch has led to a commit, all files come from that commit.
        let known = fs::read_to_string(&reference).ok().filter(|commit| is_file_name(commit.trim()));
        let revision = known.as_deref().map_or(repository.revision, str::trim);
        let cached = folder.join("snapshots").join(revision).join(file);
        if check_contents(file, &cached).is_ok() {
            return Ok(Some(cached));
        }
        let known_absent = folder.join(".no_exist").join(revision);
        if self.is_offline || known_absent.join(file).exists() {
            return Ok(None);
        }

        let endpoint = self.endpoint.trim_end_matches('/');
        let url_at = |revision: &str| format!("{endpoint}/{}/resolve/{revision}/{file}", repository.name);
        let (commit, etag) = match self.identify(&url_at(revision)) {
            Err(error) if is_not_found(&error) => {
                // Only a commit that has given us a file is known to exist, and never to change.
                if folder.join("snapshots").join(revision).is_dir() {
                    // A cache that is read-only costs a request each time.
                    fs::create_dir_all(&known_absent).and_then(|()| File::create(known_absent.join(file))).ok();
                }
                return Ok(None);
            }
            identified => identified?,
        };
        tracing::info!("downloading {file} of {}", repository.name);
        let _lock = self.lock(&folder, &etag)?;
        // By its commit, since a branch may move between the two requests.
        self.download(&url_at(&commit), file, &folder.join("blobs"), &etag)?;
        let snapshot = folder.join("snapshots").join(&commit);
        link(&Path::new("../../blobs").join(&etag), &snapshot, file)?;
        if commit != revision {
            fs::create_dir_all(folder.join("refs"))?;
            durable::replace(&reference, |file| Ok(file.write_all(commit.as_bytes())?))?;
        }
        Ok(Some(snapshot.join(file)))
    }

    /// The file's commit and its name among the blobs. Only the hub tells them, and not the host that it sends us to.
    fn identify(&self, url: &str) -> Result<(String, String)> {
        let within_the_hub = redirect::Policy::custom(|attempt| {
            let is_same_host = attempt.url().origin() == attempt.previous()[0].origin();
            if is_same_host && attempt.previous().len() < MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
        });
        let response = self.send(Method::HEAD, url, within_the_hub)?;
        let header = |name| {
            let value = response.headers().get(name)?.to_str().ok()?.trim_start_matches("W/").trim_matches('"');
            is_file_name(value).then(|| value.to_owned())
        };
        let identity = header("x-repo-commit").zip(header("x-linked-etag").or_else(|| header("etag")));
        identity.context("the answer is not the hub's: a proxy or a login page may be in the way")
    }

    /// The hub's own clients take the same lock, so one process at a time writes a blob's `.incomplete` file.
    fn lock(&self, repository: &Path, etag: &str) -> Result<File> {
        let locks = self.cache.join(".locks").join(repository.strip_prefix(&self.cache)?);
        fs::create_dir_all(&locks).with_context(|| format!("cannot create {}", locks.display()))?;
        let file = File::create(locks.join(format!("{etag}.lock")))?;
        file.lock()?;
        Ok(file)
    }

    fn download(&self, url: &str, file: &str, blobs: &Path, etag: &str) -> Result<()> {
        let response = self.send(Method::GET, url, redirect::Policy::limited(MAX_REDIRECTS))?;
        let style = ProgressStyle::with_template("downloading {prefix} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::new(response.content_length().unwrap_or(0)).with_style(style);
        let bar = bar.with_prefix(file.to_owned()).with_finish(ProgressFinish::AndClear);

        fs::create_dir_all(blobs).with_context(|| format!("cannot create {}", blobs.display()))?;
        let partial = blobs.join(format!("{etag}.incomplete"));
        let mut out = File::create(&partial)?;
        let mut body = bar.wrap_read(response);
        while io::copy(&mut body.by_ref().take(1 << 20), &mut out).context("the download broke off")? > 0 {
            health::beat();
        }
        out.sync_all()?;
        if let Err(error) = check_download(file, &partial, etag) {
            fs::remove_file(&partial)?;
            return Err(error);
        }
        Ok(fs::rename(partial, blobs.join(etag))?)
    }

    fn send(&self, method: Method, url: &str, redirects: redirect::Policy) -> Result<Response> {
        let client = Client::builder().timeout(self.timeout).redirect(redirects).build()?;
        let mut request = client.request(method, url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        // The address of a download is signed, so it stays out of messages.
        let response = request.send().map_err(reqwest::Error::without_url)?;
        let status = response.status();
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) {
            bail!("the hub answers {status}: check the name, and set HF_TOKEN if the model is private or gated");
        }
        Ok(response.error_for_status().map_err(reqwest::Error::without_url)?)
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<reqwest::Error>().is_some_and(|error| error.status() == Some(StatusCode::NOT_FOUND))
}

fn check_download(file: &str, path: &Path, etag: &str) -> Result<()> {
    check_contents(file, path).context("the server sent something else")?;
    // A large file is named by its SHA-256.
    ensure!(etag.len() != 64 || sha256(path)? == etag, "what the server sent fails its checksum");
    Ok(())
}

/// Cached files are checked too, since another client may have stored an error page.
fn check_contents(file: &str, path: &Path) -> Result<()> {
    if file.ends_with(".json") {
        serde_json::from_slice::<serde::de::IgnoredAny>(&fs::read(path)?)?;
    } else if file.ends_with(".safetensors") {
        read_header(&File::open(path)?)?;
    } else {
        let mut start = Vec::new();
        File::open(path)?.take(5).read_to_end(&mut start)?;
        ensure!(![b"<html", b"<!doc"].iter().any(|page| start.eq_ignore_ascii_case(*page)), "it is a web page");
    }
    Ok(())
}

fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 20]);
    let mut hash = digest::Context::new(&digest::SHA256);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// By a rename, so that it replaces a bad file, and two processes can do it at once.
fn link(target: &Path, folder: &Path, file: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    symlink(target, staging.path().join(file))?;
    Ok(fs::rename(staging.path().join(file), folder.join(file))?)
}
