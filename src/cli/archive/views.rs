//! `archive views`: what a reader needs for exact counts.

use std::io::Write;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use tracing::warn;

use super::{lists_for_picks, print};
use crate::archive::{AnswerRules, Archive, TABLES};
use crate::feedback::{Overrides, UserStatus};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// Print this table's files, one on each line, for a reader other than DuckDB
    #[arg(long, value_name = "TABLE", value_parser = PossibleValuesParser::new(TABLES))]
    files: Option<String>,
}

pub fn run(args: Args, archive: &Archive, settings: &Settings) -> Result<()> {
    if archive.exists()? {
        archive.note_list_reader().context("the first `archive views` on an archive needs the right to write to it")?;
    } else {
        warn!(
            "{} holds no archive yet, so there are no rows. Give it the same --config or --name as `run`",
            archive.store()
        );
    }
    let text = match args.files {
        Some(table) => {
            let line = |key: &String| Ok(archive.store().address(key)? + "\n");
            archive.stable_files(&table)?.iter().map(line).collect::<Result<String>>()?
        }
        None => archive.views(&answer_rules(archive, settings)?)?,
    };
    print(|out| out.write_all(text.as_bytes())).map(drop)
}

fn answer_rules(archive: &Archive, settings: &Settings) -> Result<AnswerRules> {
    let overrides = Overrides::of_the_pipeline(&settings.store.models)?;
    let mut set_aside = if overrides == Overrides::default() { Vec::new() } else { Vec::from_iter(archive.users()?) };
    set_aside.retain(|user| overrides.status(user) == UserStatus::SetAside);
    let unlisted_ids = archive.unlisted_picks(|| lists_for_picks(settings))?;
    Ok(AnswerRules { least_users: settings.feedback.correction_users, set_aside, unlisted_ids })
}
