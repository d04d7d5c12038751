//! The tagger that a version's name stands for, where a command takes several.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::lists::ListFlags;
use super::tagging::{lists, topic_rows};
use crate::kb::{KnowledgeBase, List, ListFile};
use crate::model::{ModelFolder, ModelStore};
use crate::runtime::UsageError;
use crate::settings::Settings;
use crate::tag::{LIST_ALONE, Tagger};

pub struct Versions<'a> {
    pub settings: &'a Settings,
    store: &'a ModelStore,
    lists: &'a ListFlags,
    has_config: bool,
    topic_rows: List,
}

impl<'a> Versions<'a> {
    pub fn new(settings: &'a Settings, store: &'a ModelStore, lists: &'a ListFlags, has_config: bool) -> Self {
        let rows = if has_config { topic_rows(settings) } else { Ok(List::default()) };
        let topic_rows = rows.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        Self { settings, store, lists, has_config, topic_rows }
    }

    /// `name` is `list`, a list's file, a model's folder, a version of the store, or with None the pretrained model.
    /// Also gives its name in full.
    pub fn tagger(&self, name: Option<&str>, is_tokenised: bool) -> Result<(String, Tagger)> {
        let (mut flags, path) = (self.lists.clone(), name.map(Path::new));
        let is_a_file = name != Some(LIST_ALONE) && path.is_some_and(Path::is_file);
        flags.kb.extend(path.filter(|_| is_a_file).map(Into::into));
        let options = lists(&flags, self.has_config, self.settings.kb.clone())?;
        let kb = KnowledgeBase::join(&ListFile::read_all(&options.files)?, &self.topic_rows, options.ignore_case)?;
        let has_names = kb.version().is_some();
        let tagger = Tagger::new(Arc::new(kb.ignoring_spacing(is_tokenised)), self.settings.tagger.clone());
        if let Some(name) = name.filter(|&name| name == LIST_ALONE || is_a_file) {
            ensure!(
                has_names || is_a_file || self.has_config,
                UsageError("`list` needs --kb FILE or --config FILE".into())
            );
            return Ok((name.into(), tagger));
        }
        let tagger = tagger.with_pretrained(options.load_pretrained(&self.settings.model)?);
        if let Some(name) = name {
            let is_a_path = name.contains(['/', '.']) || Path::new(name).is_dir();
            let folder = match is_a_path {
                true => ModelFolder::locate(Path::new(name))?,
                false => self.store.model_folder(&self.store.find(name)?),
            };
            tagger.load_model(&folder, &self.settings.model)?;
        }
        Ok((tagger.model().map_or(LIST_ALONE.into(), |model| model.version().into()), tagger))
    }
}
