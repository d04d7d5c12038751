//! `spanstream archive`: maintenance of a pipeline's archive.

mod export;
mod forget;
mod views;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::NaiveDate;

use super::config::ConfigFlags;
use super::tagging::print;
use crate::archive::{Archive, CompactOptions, Days};
use crate::kb::KnowledgeBase;
use crate::runtime::UsageError;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlags,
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
        /// How long what `archive views` has printed stays good
        #[arg(long, value_name = "HOURS", default_value = "8", value_parser = parse_hours)]
        keep_hours: Duration,
    },
    /// Remove messages, or a user's answers, from the archive and from the trainer's memory
    Forget(forget::Args),
    /// Write the archived texts and their entities, with people's corrections, as training data
    Export(export::Args),
    /// Print DuckDB views of the tables and of the current entities, which stay right during a compaction
    Views(views::Args),
}

fn parse_hours(text: &str) -> Result<Duration, &'static str> {
    let hours = text.parse::<f64>().ok().filter(|hours| (0.0..=8760.0).contains(hours));
    hours.map(|hours| Duration::from_secs_f64(3600.0 * hours)).ok_or("expected a number from 0 to 8760")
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
    let settings = args.config.load()?;
    let archive = Archive::open(args.archive.as_ref().unwrap_or(&settings.store.archive))?;
    if !matches!(args.command, Command::Views(_)) {
        archive.expect_tables()?;
    }
    match args.command {
        Command::Compact { days, target_mb, keep_hours: keep } => {
            let outcome = archive.compact(days.days()?, CompactOptions { target_bytes: target_mb << 20, keep })?;
            print(|out| writeln!(out, "merged {} files into {}", outcome.merged, outcome.written))?;
            if let Some(time) = outcome.next_step.map(|time| time.format("%F %R UTC")) {
                tracing::info!(
                    "some merges wait, since views may name their files; a run after {time} goes on with them"
                );
            }
            report_unreadable(&outcome.unreadable, "were left as they are")
        }
        Command::Forget(args) => forget::run(args, &archive, &settings),
        Command::Export(args) => export::run(args, archive, &settings),
        Command::Views(args) => views::run(args, &archive, &settings),
    }
}

fn report_unreadable(errors: &[anyhow::Error], consequence: &str) -> Result<()> {
    errors.iter().for_each(|error| tracing::warn!("{error:#}"));
    ensure!(errors.is_empty(), "{} files cannot be read, and {consequence}", errors.len());
    Ok(())
}

/// An analyst's machine need not have them.
fn lists_for_picks(settings: &Settings) -> KnowledgeBase {
    let warn = |error: &_| tracing::warn!("{error:#}; an id that people picked counts only if some entity has it");
    settings.kb.load().inspect_err(warn).unwrap_or_default()
}
