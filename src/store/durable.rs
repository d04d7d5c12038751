//! Files that appear whole or not at all, and survive a power cut once they have appeared.

use std::fs::{DirBuilder, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// Starts the name of anything still being written, so that no reader's glob matches it.
pub const UNFINISHED_PREFIX: &str = ".unfinished-";
/// Stores hold people's texts, so only the owner and the group have rights. The umask may take more away.
const FILE_MODE: u32 = 0o660;
const FOLDER_MODE: u32 = 0o770;
/// For reading and writing large files.
pub(super) const BUFFER_BYTES: usize = 256 << 10;

/// Writes `path`, replacing what was there.
pub fn replace(path: &Path, fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<()> {
    replace_quietly(path, fill).with_context(|| format!("cannot write {}", path.display()))
}

/// The same, for a caller who names the file in any error.
pub fn replace_quietly(path: &Path, fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<()> {
    stage(path, fill)?.persist(path).map_err(|failure| failure.error)?;
    sync(folder_of(path))
}

/// Writes `path` unless it exists. Of several writers that race, exactly one gets `true`.
pub fn create(path: &Path, content: &[u8]) -> Result<bool> {
    match stage(path, |file| Ok(file.write_all(content)?))?.persist_noclobber(path) {
        Ok(_) => sync(folder_of(path)).map(|()| true),
        Err(failure) if failure.error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error.into()),
    }
}

/// Makes the folder and those above it, where they are missing.
pub fn make_folder(path: &Path) -> Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|above| !above.as_os_str().is_empty() && !above.is_dir()));
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
    missing.into_iter().rev().try_for_each(|made| {
        hand_over(made);
        sync(folder_of(made))
    })
}

/// What root writes goes to the owner of its folder, or one command under `sudo` would lock the pipeline out.
fn hand_over(path: &Path) {
    if let Some(Ok(folder)) = geteuid().is_root().then(|| folder_of(path).metadata()) {
        // Some file systems have no owners.
        lchown(path, Some(folder.uid()), Some(folder.gid())).ok();
    }
}

#[derive(Serialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// A JSON object, with the version of its format as the field `format`.
pub fn versioned(format: u32, content: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { format, content })?)
}

/// The same, laid out for people.
pub fn versioned_pretty(format: u32, content: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Versioned { format, content })?)
}

/// The format of what [`versioned`] gave.
pub fn format_of(json: &[u8]) -> Result<u32> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    Ok(serde_json::from_slice::<Header>(json)?.format)
}

/// Reads what [`versioned`] gave, in `format` or an earlier one, and refuses any other unread.
pub fn parse_versioned<T: DeserializeOwned>(json: &[u8], format: u32) -> Result<T> {
    let found = format_of(json)?;
    ensure!(
        (1..=format).contains(&found),
        "it has format {found}, and this spanstream reads up to format {format}: upgrade it"
    );
    Ok(serde_json::from_slice(json)?)
}

/// Flushes a file, or a folder's list of names, to the disk.
pub fn sync(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}

fn stage(path: &Path, fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    make_folder(folder)?;
    // Not `tempfile_in`: its files are private to their owner, and the group reads ours.
    let create = |path: &Path| File::options().write(true).create_new(true).mode(FILE_MODE).open(path);
    let file = tempfile::Builder::new().prefix(UNFINISHED_PREFIX).make_in(folder, create)?;
    hand_over(file.path());
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file.as_file());
    fill(&mut writer)?;
    writer.into_inner().map_err(|failure| failure.into_error())?.sync_all()?;
    Ok(file)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
