//! `spanstream model diff`: what changes between two versions, or two lists, on a file's texts.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::lists::ListFlags;
use super::tagging::{self, BATCH_TEXTS, print};
use super::texts::TextFlags;
use super::versions::Versions;
use super::{inert, progress};
use crate::eval::{Change, ChangeKind, Diff, DiffReport, Found};
use crate::model::ModelStore;
use crate::settings::Settings;
use crate::tag::{Input, Tagger};
use crate::text::corpus::Texts;

const BATCH_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A version's name or number, a model's folder, `list` for the lists alone, or a list's file
    #[arg(value_name = "A")]
    before: String,
    /// The same
    #[arg(value_name = "B")]
    after: String,
    /// Texts, as for `tag`
    file: PathBuf,
    #[command(flatten)]
    lists: ListFlags,
    #[command(flatten)]
    texts: TextFlags,
    /// The most names to print of each kind of change [default: 20, and with --json all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The most examples of each name
    #[arg(long, value_name = "N", default_value_t = 2)]
    examples: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings, store: &ModelStore, has_config: bool) -> Result<()> {
    let options = args.texts.options(has_config.then_some(&settings.input));
    let (versions, is_tokenised) =
        (Versions::new(settings, store, &args.lists, has_config), options.is_tokenised(&args.file));
    let (_, before) = versions.tagger(Some(&args.before), is_tokenised)?;
    let (_, after) = versions.tagger(Some(&args.after), is_tokenised)?;

    let (name, bar) = (args.file.display().to_string(), progress::bar("comparing", None));
    let (mut diff, mut batch, mut bytes) = (Diff::new(args.examples), Vec::new(), 0);
    let mut texts = Texts::open(&args.file, &options)?.enumerate().peekable();
    ensure!(texts.peek().is_some(), "{name} holds no texts");
    while let Some((index, text)) = texts.next() {
        let text = text?;
        bytes += text.text.len();
        batch.push(tagging::input(&name, index, text));
        if batch.len() >= BATCH_TEXTS || bytes >= BATCH_BYTES || texts.peek().is_none() {
            let found = find(&before, &batch)?.into_iter().zip(find(&after, &batch)?);
            batch.iter().zip(found).for_each(|(input, (old, new))| diff.add(&input.text, &old, &new));
            bar.inc(batch.len() as u64);
            (batch, bytes) = (Vec::new(), 0);
        }
    }
    bar.finish_and_clear();
    let report = diff.report(args.limit.unwrap_or(if args.json { usize::MAX } else { 20 }));
    print(|out| if args.json { writeln!(out, "{}", serde_json::json!(report)) } else { write_report(out, &report) })
        .map(drop)
}

/// The entities of each of `inputs`.
pub fn find(tagger: &Tagger, inputs: &[Input]) -> Result<Vec<Vec<Found>>> {
    let mut found = Vec::new();
    for part in tagging::tag_in_parts(tagger, inputs) {
        found.extend(part?.results.iter().map(Found::all_in));
    }
    Ok(found)
}

fn write_report(out: &mut impl Write, report: &DiffReport) -> io::Result<()> {
    let DiffReport { texts, changed_texts, gained, lost, retyped, relinked, .. } = report;
    writeln!(
        out,
        "{changed_texts} of {texts} texts change. Mentions: {gained} gained, {lost} lost, {retyped} retyped, {relinked} relinked"
    )?;
    for changes in report.changes.chunk_by(|a, b| a.what.kind == b.what.kind) {
        let heading = match changes[0].what.kind {
            ChangeKind::Gained => "gained",
            ChangeKind::Lost => "lost",
            ChangeKind::Retyped => "retyped",
            ChangeKind::Relinked => "relinked",
        };
        writeln!(out, "\n{heading}")?;
        for Change { what, mentions, examples } in changes {
            let [from, to] = [&what.from, &what.to].map(|one| one.as_deref().unwrap_or("no id"));
            let detail = match what.kind {
                ChangeKind::Gained => to.into(),
                ChangeKind::Lost => from.into(),
                ChangeKind::Retyped | ChangeKind::Relinked => format!("{from} -> {to}"),
            };
            writeln!(out, "{mentions:7}  {}", inert(&format!("{}  ({detail})", what.name)))?;
            for example in examples {
                writeln!(out, "{:11}{}", "", inert(&format!("{}[{}]{}", example.before, what.name, example.after)))?;
            }
        }
    }
    if report.further_changes > 0 {
        writeln!(out, "\n{} rarer changes are left out (--limit)", report.further_changes)?;
    }
    Ok(())
}
