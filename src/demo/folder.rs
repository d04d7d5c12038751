//! The demo's folder. An earlier run is moved aside and never deleted, since someone may have added to it.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::sample;
use crate::runtime::UsageError;

/// An empty file that marks the folder as a demo's, and that a running demo holds a lock on.
const MARKER: &str = ".spanstream-demo-1";
const ARCHIVE: &str = "archive";
const MODELS: &str = "models";
const LISTS: &str = "lists";
const SETTINGS: &str = "demo.toml";

pub struct DemoFolder {
    pub archive: PathBuf,
    pub models: PathBuf,
    pub lists: Vec<PathBuf>,
    pub settings: PathBuf,
    /// Where the run before this one has gone.
    pub earlier: Option<PathBuf>,
    _lock: File,
}

impl DemoFolder {
    pub fn prepare(root: &Path) -> Result<Self> {
        Self::fill(root).with_context(|| format!("cannot run the demo in {}", root.display()))
    }

    fn fill(root: &Path) -> Result<Self> {
        fs::create_dir_all(root)?;
        let root = root.canonicalize()?;
        let is_there = |name: &&str| root.join(name).symlink_metadata().is_ok();
        let in_the_way: Vec<_> = [ARCHIVE, MODELS, LISTS, SETTINGS].into_iter().filter(is_there).collect();
        if let Some(name) = in_the_way.first().filter(|_| !is_there(&MARKER)) {
            bail!(UsageError(format!("it holds `{name}`, which no demo made; name another folder with --dir")));
        }
        let lock = File::options().create(true).append(true).open(root.join(MARKER))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another demo is running there; name another folder with --dir"),
            outcome => outcome?,
        }
        let earlier = if in_the_way.is_empty() { None } else { Some(move_aside(&root, &in_the_way)?) };

        let settings = root.join(SETTINGS);
        fs::write(&settings, include_str!("settings.toml"))?;
        fs::create_dir(root.join(LISTS))?;
        let write_list = |(name, rows): &(&str, &str)| {
            let path = root.join(LISTS).join(name);
            fs::write(&path, rows).map(|()| path)
        };
        let lists = sample::LISTS.iter().map(write_list).collect::<Result<_, _>>()?;
        Ok(Self { archive: root.join(ARCHIVE), models: root.join(MODELS), lists, settings, earlier, _lock: lock })
    }
}

fn move_aside(root: &Path, names: &[&str]) -> Result<PathBuf> {
    let mut places = (1..u32::MAX).map(|number| root.join(format!("earlier-{number}")));
    let place = places.find(|place| place.symlink_metadata().is_err()).context("it is full of earlier runs")?;
    fs::create_dir(&place)?;
    names.iter().try_for_each(|name| fs::rename(root.join(name), place.join(name)))?;
    Ok(place)
}
