//! `spanstream backfill`: an archive's texts, tagged again. The old rows stay, since they are what people were shown.
//!
//! Corrections are left to those who read the archive, so that one which is taken back later leaves no trace.
//! Rules are applied, since a reader cannot find the names that only they mark.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use chrono::{DateTime, Utc};
use tracing::{info, warn};

use super::archive::DayArgs;
use super::progress;
use super::tagging::{self, BATCH_TEXTS, TaggerFlags};
use crate::archive::{Archive, ArchivedMessage, Erasures, PartitionWriter, RecordId, Retag};
use crate::feedback::{Dataset, Overrides};
use crate::kb::List;
use crate::model::STUDENT;
use crate::pipeline::ArchiveOptions;
use crate::records::Source;
use crate::tag::{Input, ServedModel, Tagger};

/// No Kafka topic can have this name.
const JOURNAL: &str = "@backfill";
/// Roughly what a result takes in memory beside its text, and each of its entities.
const ROW_BYTES: usize = 700;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: TaggerFlags,
    /// An archive, as a folder or a URL, instead of the one in the settings
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    days: DayArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.flags.settings()?;
    settings.tagger.suggestions = 0;
    settings.tagger.include_text = false;
    let archive = Archive::open(args.archive.as_ref().unwrap_or(&settings.store.archive))?;
    let days = args.days.days()?;
    archive.expect_tables()?;
    let topic_rows = if args.flags.has_config() { tagging::topic_rows(&settings)? } else { List::default() };
    let tagger = args.flags.tagger_with(&settings, &topic_rows, false)?;
    let overrides = Overrides::of_the_pipeline(&settings.store.models)?;
    let mut dataset = Dataset::read(archive.clone(), days, overrides, || (*tagger.kb()).clone())?;
    if dataset.answers.has_links() {
        dataset.answers.relabel(&tagger.kb());
        dataset.answers.assess();
        dataset
            .answers
            .all_corrections(settings.feedback.correction_users)
            .for_each(|text| tagger.corrections.learn_links(&text));
    }
    tagger.corrections.set_rules(dataset.answers.rules_on_names(settings.feedback.correction_users));
    let mut backfill = Backfill {
        tagger: &tagger,
        options: &settings.archive,
        writer: PartitionWriter::open(&archive, JOURNAL, 0)?,
        erasures: Erasures::read(&archive)?,
        began: Utc::now(),
        waiting: Default::default(),
        tagged: 0,
    };
    let bar = progress::bar("tagging", None);
    let (log, mut current) = (progress::Log::new(&bar), 0);
    dataset.texts(|message, text| {
        bar.inc(1);
        log.now_and_then();
        if backfill.is_current(&message) {
            current += 1;
            return Ok(());
        }
        backfill.add(message, text)
    })?;
    backfill.tag_waiting(false)?;
    backfill.tag_waiting(true)?;
    backfill.flush()?;
    bar.finish_and_clear();
    info!("tagged {} texts again; {current} had today's lists and model already", backfill.tagged);
    Ok(())
}

struct Backfill<'a> {
    tagger: &'a Tagger,
    options: &'a ArchiveOptions,
    writer: PartitionWriter,
    erasures: Erasures,
    began: DateTime<Utc>,
    /// Those for the model, and those for the list alone. Each has its message's id as its source's.
    waiting: [Vec<Input>; 2],
    tagged: usize,
}

impl Backfill<'_> {
    /// So a run that was killed carries on, and one that is repeated does nothing. A teacher's result will do for its
    /// student's, but not a fallback student's for its transformer's.
    fn is_current(&self, message: &ArchivedMessage) -> bool {
        let model = self.model(message.list_only);
        let is_todays_model = match (message.model_version.as_deref(), model.as_deref().map(ServedModel::version)) {
            (Some(its), Some(todays)) if !its.ends_with(STUDENT) => its.split('/').next() == todays.split('/').next(),
            (its, todays) => its == todays,
        };
        is_todays_model && message.kb_version.as_deref() == self.tagger.kb().version()
    }

    fn model(&self, list_only: bool) -> Option<Arc<ServedModel>> {
        self.tagger.model().filter(|_| !list_only)
    }

    fn add(&mut self, message: ArchivedMessage, text: String) -> Result<()> {
        let waiting = &mut self.waiting[usize::from(message.list_only)];
        waiting.push(Input { source: Source { id: Some(message.id), ..Source::default() }, time: message.time, text });
        if waiting.len() < BATCH_TEXTS { Ok(()) } else { self.tag_waiting(message.list_only) }
    }

    fn tag_waiting(&mut self, list_only: bool) -> Result<()> {
        let (waiting, mut inputs) = (std::mem::take(&mut self.waiting[usize::from(list_only)]), Vec::new());
        for (weight, input) in self.tagger.weigh(&waiting, |input| &input.text).into_iter().zip(waiting) {
            match weight {
                Ok(_) => inputs.push(input),
                Err(error) => warn!("message {} keeps its entities: {error}", input.source.id.unwrap_or_default()),
            }
        }
        for part in tagging::tag_in_parts_with(self.tagger, self.model(list_only), &inputs) {
            for mut result in part?.results {
                let id = result.source.id.take().unwrap_or_default();
                result.set_id(id);
                // The hash tells this run's flushes from those of another at the same time.
                let record = RecordId { offset: self.tagged as i64, hash: rand::random() };
                let rows = self.writer.push(record, ROW_BYTES * (1 + result.entities.len()), Instant::now());
                rows.retags.push(Retag { result, time: self.began });
                self.tagged += 1;
            }
            let ArchiveOptions { flush_bytes, flush_seconds, .. } = *self.options;
            let batch = self.writer.batch();
            if batch
                .is_some_and(|batch| batch.bytes >= flush_bytes || batch.began.elapsed().as_secs_f64() >= flush_seconds)
            {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush(&mut self.erasures, &[])
    }
}
