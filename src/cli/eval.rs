//! `spanstream eval`: exact-match scores against gold labels, through the serving path.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::progress;
use super::tagging::{self, BATCH_TEXTS, TaggerFlags};
use crate::eval::{Report, ScoreCounter, Scores};
use crate::text::corpus::{self, Text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: TaggerFlags,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// CoNLL columns: the token first and its tag last
    gold: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let tagger = args.flags.tagger()?;
    let name = args.gold.display().to_string();
    let (inputs, labels): (Vec<_>, Vec<_>) = corpus::read_labelled(&args.gold)?
        .into_iter()
        .enumerate()
        .map(|(index, gold)| (tagging::input(&name, index, Text { id: None, text: gold.text }), gold.entities))
        .unzip();
    ensure!(!inputs.is_empty(), "{name} holds no sentences");

    let mut counter = ScoreCounter::default();
    let bar = progress::bar("scoring", Some(inputs.len()));
    for (inputs, labels) in inputs.chunks(BATCH_TEXTS).zip(labels.chunks(BATCH_TEXTS)) {
        for (result, gold) in tagger.tag(inputs)?.results.iter().zip(labels) {
            counter.add(&result.entities, gold);
        }
        bar.inc(inputs.len() as u64);
    }
    drop(bar);

    let report = counter.report();
    if !args.json {
        tracing::info!("the calibration error of the scores is {:.2}", report.calibration_error);
    }
    let json = serde_json::to_string(&report)?;
    tagging::print(|out| if args.json { writeln!(out, "{json}") } else { write_table(&report, out) })?;
    Ok(())
}

fn write_table(report: &Report, out: &mut impl Write) -> io::Result<()> {
    const OVERALL: &str = "overall";
    let width = report.types.keys().map(|name| name.chars().count()).fold(OVERALL.len(), usize::max);
    writeln!(out, "{:width$}  precision  recall      f1     gold  predicted  correct", "type")?;
    let types = report.types.iter().map(|(name, scores)| (name.as_str(), scores));
    for (name, Scores { precision, recall, f1, counts }) in types.chain([(OVERALL, &report.overall)]) {
        write!(out, "{name:width$}  {precision:9.2}  {recall:6.2}  {f1:6.2}")?;
        writeln!(out, "  {:7}  {:9}  {:7}", counts.gold, counts.predicted, counts.correct)?;
    }
    Ok(())
}
