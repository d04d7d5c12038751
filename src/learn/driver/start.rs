//! Where training starts when it has no state of its own, or must give that up.

use anyhow::{Context, Result};

use crate::learn::distil::Distiller;
use crate::learn::{Learner, Setup};
use crate::model::{ModelStore, Snapshot};

/// A learner, and its student if it has one yet.
pub type Start = (Learner, Option<Distiller>);

/// From the newest version that can be loaded, or from the encoder if there is no version.
pub fn afresh(store: &ModelStore, setup: &Setup) -> Result<Start> {
    let versions = store.newest_first()?;
    if versions.is_empty() {
        return Ok((Learner::new(setup)?, None));
    }
    let start = |version: &String| from_version(store, version, setup).transpose();
    versions.iter().find_map(start).context("no version in the model store can be loaded")?
}

pub fn from_version(store: &ModelStore, version: &str, setup: &Setup) -> Result<Option<Start>> {
    let start = unless_damaged(store, version, store.read(version).and_then(|snapshot| from_snapshot(snapshot, setup)));
    Ok(start?.inspect(|_| tracing::info!("the trainer starts from model {version}")))
}

/// A version that cannot be loaded is reported and passed over, so that the next one can replace it. A bucket that
/// does not answer says nothing about the version.
pub fn unless_damaged<T>(store: &ModelStore, version: &str, loaded: Result<T>) -> Result<Option<T>> {
    match loaded {
        Err(error) if store.is_outage(&error) => Err(error),
        loaded => {
            Ok(loaded.inspect_err(|error| tracing::warn!("the trainer passes over model {version}: {error:#}")).ok())
        }
    }
}

fn from_snapshot(snapshot: Snapshot, setup: &Setup) -> Result<Start> {
    let learning = snapshot.teacher.as_deref().unwrap_or(&snapshot).clone();
    Ok((Learner::starting_from(setup, learning)?, class_from(snapshot, setup)?))
}

/// For a learner that has state of its own. Without a version to teach, the class waits for the learner's next.
pub fn class_from_newest(store: &ModelStore, setup: &Setup) -> Result<Option<Distiller>> {
    let Some(version) = store.newest()? else { return Ok(None) };
    let class = store.read(&version).and_then(|snapshot| class_from(snapshot, setup));
    Ok(unless_damaged(store, &version, class)?.flatten())
}

fn class_from(snapshot: Snapshot, setup: &Setup) -> Result<Option<Distiller>> {
    if !setup.options.distil.unwrap_or(snapshot.teacher.is_some()) {
        return Ok(None);
    }
    if snapshot.definition.shape.is_light() && snapshot.teacher.is_none() {
        tracing::warn!("the store's model is light and has no teacher, so trainer.distil is not used");
        return Ok(None);
    }
    Distiller::starting_from(setup, snapshot).map(Some)
}
