//! The flags that name lists.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::kb::ListFile;
use crate::pipeline::KbOptions;
use crate::runtime::UsageError;

#[derive(clap::Args)]
#[group(skip)]
pub struct ListFlags {
    /// A list of names: CSV, TSV, xlsx, Parquet, JSON Lines, or with --type one name a line. May be repeated
    #[arg(long, value_name = "FILE")]
    pub kb: Vec<PathBuf>,
    /// The type of the names that have none: once for all lists, or once for each, in their order
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Pin every name that is not blocked, so that no model drops or retypes it: once for all lists, or once for each,
    /// in their order, with --pinned=false for the others
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pinned: Vec<bool>,
    /// Match listed names in any letter case, or with --ignore-case=false only as written [default: decided for each
    /// name]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ignore_case: Option<bool>,
}

impl ListFlags {
    fn files(&self) -> Result<Vec<ListFile>> {
        let lists = self.kb.len();
        for (flag, given, what) in [("--type", self.types.len(), "types"), ("--pinned", self.pinned.len(), "pins")] {
            ensure!(
                given == 0 || given == lists || (given == 1 && lists > 0),
                UsageError(format!(
                    "give {flag} once, or once for each list: there are {lists} lists and {given} {what}"
                ))
            );
        }
        let mut types = self.types.iter().map(|name| name.trim().to_owned()).cycle();
        let mut pinned = self.pinned.iter().copied().cycle();
        let file = |path: &PathBuf| ListFile {
            path: path.clone(),
            r#type: types.next(),
            pinned: pinned.next().unwrap_or(false),
        };
        Ok(self.kb.iter().map(file).collect())
    }

    /// `settings`, but for what these flags give.
    pub fn over(&self, settings: KbOptions) -> Result<KbOptions> {
        let files = if self.kb.is_empty() { self.files().and(Ok(settings.files))? } else { self.files()? };
        Ok(KbOptions { files, ignore_case: self.ignore_case.or(settings.ignore_case) })
    }

    /// The same, where the lists of the settings do not apply.
    pub fn over_rules_of(&self, settings: KbOptions) -> Result<KbOptions> {
        self.over(KbOptions { files: Vec::new(), ..settings })
    }
}
