//! The flags that name lists.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::kb::ListFile;
use crate::usage::UsageError;

#[derive(clap::Args)]
#[group(skip)]
pub struct ListFlags {
    /// A list of names: CSV, TSV, xlsx, Parquet, JSON Lines, or with --type one name a line. May be repeated
    #[arg(long, value_name = "FILE")]
    pub kb: Vec<PathBuf>,
    /// The type of the names that have none: once for all lists, or once for each, in their order
    #[arg(long = "type", alias = "kb-type", value_name = "TYPE")]
    types: Vec<String>,
}

impl ListFlags {
    pub fn files(&self) -> Result<Vec<ListFile>> {
        let (lists, types) = (self.kb.len(), self.types.len());
        ensure!(
            types == 0 || types == lists || (types == 1 && lists > 0),
            UsageError(format!("give --type once, or once for each list: there are {lists} lists and {types} types"))
        );
        let mut types = self.types.iter().map(|name| name.trim().to_owned()).cycle();
        Ok(self.kb.iter().map(|path| ListFile { path: path.clone(), r#type: types.next() }).collect())
    }

    /// These, or if there are none, those of the settings.
    pub fn or(&self, settings: Vec<ListFile>) -> Result<Vec<ListFile>> {
        Ok(Some(self.files()?).filter(|files| !files.is_empty()).unwrap_or(settings))
    }
}
