//! Saves the names that were added in the console. They are on the broker's kb topic, which ends with the demo.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::kb::{Form, RowStatus};
use crate::pipeline::{Config, dry_run};

/// A new list in `folder`, if any name was added.
pub fn save(config: &Config, folder: &Path) -> Result<Option<PathBuf>> {
    let (list, _) = dry_run::read_kb_topic(config)?;
    if list.is_empty() {
        return Ok(None);
    }
    let mut paths = (1..u32::MAX).map(|number| folder.join(format!("added-{number}.jsonl")));
    let path = paths.find(|path| path.symlink_metadata().is_err()).context("the folder is full of earlier runs")?;
    let mut out = BufWriter::new(File::create_new(&path)?);
    for row in list.rows() {
        let (pinned, blocked) = (row.status == RowStatus::Pinned, row.status == RowStatus::Blocked);
        let surface = match row.form {
            Form::TokenPattern => serde_json::from_str(row.surface)?,
            Form::Name | Form::Tokens | Form::Regex => json!(row.surface),
        };
        let row = json!({
            "surface": surface,
            "regex": row.form == Form::Regex,
            "type": row.r#type,
            "id": row.id,
            "ignore_case": row.ignore_case,
            "pinned": pinned,
            "blocked": blocked,
        });
        writeln!(out, "{row}")?;
    }
    out.flush()?;
    Ok(Some(path))
}
