//! `spanstream archive`: maintenance of a pipeline's archive.

mod export;
mod forget;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use chrono::NaiveDate;

use super::tagging::print;
use crate::archive::{Archive, Days};
use crate::runtime::UsageError;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's settings, which name its stores
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// An archive, as a folder or a URL, instead of the one in the settings
    #[arg(long, value_name = "DIR", global = true)]
    archive: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Merge each day's small files; safe to kill, and to run beside the pipeline
    Compact {
        #[command(flatten)]
        days: DayArgs,
        /// The size of a merged file; files over a quarter of it are left alone
        #[arg(long, value_name = "MB", default_value_t = 128, value_parser = clap::value_parser!(u64).range(1..=2048))]
        target_mb: u64,
    },
    /// Remove messages, or a user's answers, from the archive and from the trainer's memory
    Forget(forget::Args),
    /// Write the archived texts and their entities, with people's corrections, as training data
    Export(export::Args),
}

#[derive(clap::Args)]
#[group(id = "days")]
pub struct DayArgs {
    /// The first day of the archive to take, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<NaiveDate>,
    /// The last day of the archive to take, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<NaiveDate>,
}

impl DayArgs {
    pub fn days(&self) -> Result<Days> {
        let Self { from, to } = *self;
        ensure!(from.zip(to).is_none_or(|(from, to)| from <= to), UsageError("--from is after --to".into()));
        Ok(Days { from, to })
    }
}

pub fn run(args: Args) -> Result<()> {
    let settings = Settings::load(args.config.as_deref())?;
    let archive = Archive::open(args.archive.as_ref().unwrap_or(&settings.store.archive))?;
    archive.expect_tables()?;
    match args.command {
        Command::Compact { days, target_mb } => {
            let outcome = archive.compact(days.days()?, target_mb << 20)?;
            print(|out| writeln!(out, "merged {} files into {}", outcome.merged, outcome.written))?;
            report_unreadable(&outcome.unreadable, "were left as they are")
        }
        Command::Forget(args) => forget::run(args, &archive, &settings),
        Command::Export(args) => export::run(args, archive, &settings),
    }
}

fn report_unreadable(errors: &[anyhow::Error], consequence: &str) -> Result<()> {
    errors.iter().for_each(|error| tracing::warn!("{error:#}"));
    ensure!(errors.is_empty(), "{} files cannot be read, and {consequence}", errors.len());
    Ok(())
}
