//! `archive forget`: the request is stored, the trainer's memory is cleared, and then the tables are.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tracing::{info, warn};

use super::{print, report_unreadable};
use crate::archive::{Archive, Erasures, ForgetOutcome};
use crate::eval::audit::{Audit, Audits};
use crate::learn::{STATE_FOLDER, Standby};
use crate::model::ModelStore;
use crate::records::{self, Erasure};
use crate::runtime::UsageError;
use crate::settings::Settings;
use crate::text::Lines;

const TRAINER_POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// A result's id, as in `messages.id`; may be repeated
    #[arg(long, value_name = "ID", group = "what")]
    message: Vec<String>,
    /// A file with a result's id on each line
    #[arg(long, value_name = "FILE", group = "what")]
    messages_from: Option<PathBuf>,
    /// Your own id of archived messages, as in `messages.source_id`; may be repeated
    #[arg(long, value_name = "ID", group = "what")]
    source_id: Vec<String>,
    /// The input topic or the file whose --source-id is meant, where several have that id; may be repeated
    #[arg(long, value_name = "TOPIC", requires = "source_id")]
    topic: Vec<String>,
    /// Print what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Whose answers so far are to go, or '' for those that name nobody; may be repeated
    #[arg(long, value_name = "USER", group = "what")]
    user: Vec<String>,
    /// The trainer's model store, instead of the one in the settings
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// How long to wait for a running trainer, which first ends its window
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    wait: u64,
}

pub fn run(args: Args, archive: &Archive, settings: &Settings) -> Result<()> {
    let models = ModelStore::open(args.store.as_ref().unwrap_or(&settings.store.models))?;
    if args.store.is_some() {
        models.expect_existing()?;
    }
    let audits = Audits::read(&models)?;
    let (results, users) = (result_ids(&args, archive, &audits)?, BTreeSet::from_iter(args.user));
    ensure!(
        !results.is_empty() || !users.is_empty(),
        "there is nothing to forget: no message was found in {}",
        archive.store()
    );
    let request = Erasure::new(&results, &users);
    if args.dry_run {
        print(|out| results.iter().try_for_each(|id| writeln!(out, "message {id}")))?;
        return report(
            &archive.count_forgettable(&results, &users)?,
            audits.named_by(&request).len(),
            "would be removed",
        );
    }
    let mut erasures = Erasures::read(archive)?;
    erasures.add(&request)?;
    // The trainer goes first, or its next round could archive these messages' spans again.
    let cleared = clear_trainer(&models, settings, &erasures, &request, Duration::from_secs(args.wait));
    let outcome = archive.forget(&results, &users)?;
    // Read again and last, when no console offers those texts any more.
    let audits = Audits::read(&models)?;
    report(&outcome, audits.erase(&request)?, "removed").and(cleared)?;
    let unreadable = audits.unreadable();
    ensure!(unreadable.is_empty(), "these audits cannot be read, and may hold such a text: {}", unreadable.join(", "));
    Ok(())
}

fn report(outcome: &ForgetOutcome, audits: usize, fate: &str) -> Result<()> {
    print(|out| outcome.rows.iter().try_for_each(|(table, rows)| writeln!(out, "{table}: {rows} rows {fate}")))?;
    if audits > 0 {
        print(|out| writeln!(out, "audits: {audits} texts {fate}"))?;
    }
    report_unreadable(&outcome.unreadable, "may still hold such rows")
}

fn result_ids(args: &Args, archive: &Archive, audits: &Audits) -> Result<BTreeSet<String>> {
    let not_an_id = |id: &str| format!("{id:?} is not the id of a result; for an id of your own, use --source-id");
    if let Some(wrong) = args.message.iter().find(|id| records::event_time(id).is_none()) {
        bail!(UsageError(not_an_id(wrong)));
    }
    let mut ids = BTreeSet::from_iter(args.message.iter().cloned());
    if let Some(mut lines) = args.messages_from.as_deref().map(Lines::open).transpose()? {
        while let Some(line) = lines.read()? {
            match line.trim() {
                "" => {}
                id if records::event_time(id).is_some() => drop(ids.insert(id.into())),
                wrong => return Err(lines.error(not_an_id(wrong))),
            }
        }
    }
    let mut found = archive.results_of(&args.source_id.iter().cloned().collect())?;
    // An audit outlasts its message in the archive.
    for Audit { result, source, .. } in audits.all() {
        if let Some(id) = source.id.clone() {
            found.entry(id).or_default().entry(source.topic.clone()).or_default().insert(result.clone());
        }
    }
    for source_id in BTreeSet::from_iter(&args.source_id) {
        let mut by_topic = found.remove(source_id).unwrap_or_default();
        if args.topic.is_empty() && by_topic.len() > 1 {
            let topics = Vec::from_iter(by_topic.keys());
            bail!(UsageError(format!("the source_id {source_id:?} is in each of {topics:?}; say which with --topic")));
        }
        by_topic.retain(|topic, _| args.topic.is_empty() || args.topic.contains(topic));
        if by_topic.is_empty() {
            warn!("no archived message has the source_id {source_id:?}");
        }
        ids.extend(by_topic.into_values().flatten());
    }
    archive.with_versions(ids, &args.source_id)
}

/// A trainer that runs finds the request by itself. Otherwise its saved state is changed here.
fn clear_trainer(
    models: &ModelStore,
    settings: &Settings,
    erasures: &Erasures,
    request: &Erasure,
    patience: Duration,
) -> Result<()> {
    if models.store().list(STATE_FOLDER)?.is_empty() {
        warn!("no trainer has used {models}; one with another store forgets when it next reads this archive");
        return Ok(());
    }
    let (mut standby, began) = (Standby::new(models, &settings.trainer), Instant::now());
    for attempt in 0.. {
        if let Some(folder) = standby.try_take()? {
            return folder.read(erasures.requests()).map(drop);
        }
        if standby.has_erased(request)? {
            break;
        }
        ensure!(
            began.elapsed() < patience,
            "the trainer has yet to forget, and will when its window ends (--wait). That window may add `training` \
             rows: then repeat this with --user, or with --message for the results"
        );
        if attempt == 0 {
            info!("waiting for the trainer");
        }
        thread::sleep(TRAINER_POLL);
    }
    Ok(())
}
