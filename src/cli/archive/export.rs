//! `archive export`: corrected training data, as CoNLL columns or JSON Lines.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::{DayArgs, lists_for_picks};
use crate::archive::Archive;
use crate::feedback::{CorrectedMessage, Dataset, Overrides};
use crate::settings::Settings;
use crate::store::durable;
use crate::text::Offsets;
use crate::text::corpus;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// [default: conll where --out ends in .conll, .iob, .bio or the like, and otherwise jsonl]
    #[arg(long)]
    format: Option<Format>,
    /// Only the texts on which people have answered
    #[arg(long)]
    answered: bool,
    #[command(flatten)]
    days: DayArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A word and its BIO2 tag on each line
    Conll,
    /// A message with its entities on each line
    Jsonl,
}

pub fn run(args: Args, archive: Archive, settings: &Settings) -> Result<()> {
    let overrides = Overrides::of_the_pipeline(&settings.store.models)?;
    let dataset = Dataset::read(archive, args.days.days()?, overrides, || lists_for_picks(settings))?;
    let is_conll = args.out.as_deref().is_some_and(|path| corpus::Format::of(path) == Some(corpus::Format::Conll));
    let format = args.format.unwrap_or(if is_conll { Format::Conll } else { Format::Jsonl });
    let (mut texts, mut answered) = (0, 0);
    let mut write = |out: &mut dyn Write| {
        dataset.corrected(settings.feedback.correction_users, |sample| {
            if sample.is_answered || !args.answered {
                texts += 1;
                answered += usize::from(sample.is_answered);
                match format {
                    Format::Conll => corpus::write_conll(out, &sample.labelled)?,
                    Format::Jsonl => write_json(out, &sample)?,
                }
            }
            Ok(())
        })?;
        Ok(out.flush()?)
    };
    let outcome = match args.out.as_deref() {
        None => write(&mut BufWriter::new(io::stdout().lock())),
        Some(path) if is_special(path) => {
            let file = std::fs::File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
            write(&mut BufWriter::new(file))
        }
        Some(path) => durable::replace(path, |file| write(file)),
    };
    match outcome {
        // The reader has left, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => Ok(()),
        outcome => outcome.map(|()| tracing::info!("exported {texts} texts, {answered} of them with answers")),
    }
}

/// A pipe, a device or a link, which must be written through and not replaced.
fn is_special(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|facts| !facts.is_file())
}

fn write_json(
    out: &mut dyn Write,
    CorrectedMessage { message, labelled, confirmed, kb_ids, is_answered }: &CorrectedMessage,
) -> io::Result<()> {
    let (text, offsets) = (&labelled.text, Offsets::new(&labelled.text));
    let entities = labelled.entities.iter().map(|(span, name)| {
        let (place, confirmed) = (offsets.code_points(*span), confirmed.contains(span));
        json!({
            "start": place.start,
            "end": place.end,
            "text": span.of(text),
            "type": name,
            "kb_ids": kb_ids.get(span).as_slice(),
            "confirmed": confirmed,
        })
    });
    let line = json!({
        "id": message.id,
        "source_id": message.source_id,
        "time": message.time,
        "text": text,
        "answered": is_answered,
        "entities": Vec::from_iter(entities),
    });
    writeln!(out, "{line}")
}
