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
    pub root: PathBuf,
    pub archive: PathBuf,
    pub models: PathBuf,
    /// The starter lists, unless the user has brought others.
    pub lists: Vec<PathBuf>,
    pub settings: PathBuf,
    /// Where the run before this one has gone.
    pub earlier: Option<PathBuf>,
    _lock: File,
}

impl DemoFolder {
    /// `inputs` are the user's files, which stay where they are.
    pub fn prepare(root: &Path, needs_lists: bool, inputs: &[&Path]) -> Result<Self> {
        Self::fill(root, needs_lists, inputs).with_context(|| format!("cannot run the demo in {}", root.display()))
    }

    fn fill(root: &Path, needs_lists: bool, inputs: &[&Path]) -> Result<Self> {
        fs::create_dir_all(root)?;
        let root = root.canonicalize()?;
        let is_there = |name: &&str| root.join(name).symlink_metadata().is_ok();
        let ours = [ARCHIVE, MODELS, SETTINGS].into_iter().chain(needs_lists.then_some(LISTS));
        let in_the_way: Vec<_> = ours.filter(is_there).collect();
        if let Some(name) = in_the_way.first().filter(|_| !is_there(&MARKER)) {
            bail!(UsageError(format!("it holds `{name}`, which no demo made; name another folder with --dir")));
        }
        for input in inputs.iter().filter_map(|path| path.canonicalize().ok()) {
            if in_the_way.iter().any(|name| input.starts_with(root.join(name))) {
                let input = input.display();
                bail!(UsageError(format!("a new run would move {input} aside; name another folder with --dir")));
            }
        }
        let lock = File::options().create(true).append(true).open(root.join(MARKER))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another demo is running there; name another folder with --dir"),
            outcome => outcome?,
        }
        let earlier = if in_the_way.is_empty() { None } else { Some(move_aside(&root, &in_the_way)?) };

        let settings = root.join(SETTINGS);
        fs::write(&settings, include_str!("settings.toml"))?;
        let lists = if needs_lists { write_starter_lists(&root.join(LISTS))? } else { Vec::new() };
        let (archive, models) = (root.join(ARCHIVE), root.join(MODELS));
        Ok(Self { root, archive, models, lists, settings, earlier, _lock: lock })
    }
}

fn write_starter_lists(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir(folder)?;
    let mut paths = Vec::new();
    for (name, rows) in sample::LISTS {
        let path = folder.join(name);
        fs::write(&path, rows)?;
        paths.push(path);
    }
    Ok(paths)
}

fn move_aside(root: &Path, names: &[&str]) -> Result<PathBuf> {
    let mut places = (1..u32::MAX).map(|number| root.join(format!("earlier-{number}")));
    let place = places.find(|place| place.symlink_metadata().is_err()).context("it is full of earlier runs")?;
    fs::create_dir(&place)?;
    names.iter().try_for_each(|name| fs::rename(root.join(name), place.join(name)))?;
    Ok(place)
}
