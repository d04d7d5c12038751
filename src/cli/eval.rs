//! `spanstream eval`: exact-match scores against gold labels, through the serving path.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::progress;
use super::tagging::{self, BATCH_TEXTS, TaggerFlags};
use crate::corpus::{self, Text};
use crate::records::Entity;
use crate::text::ByteSpan;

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

    let mut tally = Tally::default();
    let bar = progress::bar("scoring", Some(inputs.len()));
    for (inputs, labels) in inputs.chunks(BATCH_TEXTS).zip(labels.chunks(BATCH_TEXTS)) {
        for (result, gold) in tagger.tag(inputs)?.results.iter().zip(labels) {
            tally.add(&result.entities, gold);
        }
        bar.inc(inputs.len() as u64);
    }
    drop(bar);

    let report = tally.report(inputs.len());
    let json = serde_json::to_string(&report)?;
    tagging::print(|out| if args.json { writeln!(out, "{json}") } else { report.write_table(out) })?;
    Ok(())
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    gold: usize,
    predicted: usize,
    correct: usize,
}

#[derive(Default)]
struct Tally(BTreeMap<String, Counts>);

impl Tally {
    /// `gold` is sorted by span.
    fn add(&mut self, predicted: &[Entity], gold: &[(ByteSpan, String)]) {
        for (_, name) in gold {
            self.0.entry(name.clone()).or_default().gold += 1;
        }
        for entity in predicted {
            let [start, end] = entity.utf8;
            let place = gold.binary_search_by_key(&ByteSpan { start, end }, |(span, _)| *span);
            let counts = self.0.entry(entity.r#type.clone()).or_default();
            counts.predicted += 1;
            counts.correct += usize::from(place.is_ok_and(|place| gold[place].1 == entity.r#type));
        }
    }

    fn report(self, texts: usize) -> Report {
        let sum = |count: fn(&Counts) -> usize| self.0.values().map(count).sum();
        let all = Counts { gold: sum(|c| c.gold), predicted: sum(|c| c.predicted), correct: sum(|c| c.correct) };
        let types = self.0.into_iter().map(|(name, counts)| (name, Scores::of(counts))).collect();
        Report { overall: Scores::of(all), texts, types }
    }
}

#[derive(Serialize)]
struct Scores {
    precision: f64,
    recall: f64,
    f1: f64,
    #[serde(flatten)]
    counts: Counts,
}

impl Scores {
    fn of(counts: Counts) -> Self {
        let Counts { gold, predicted, correct } = counts;
        let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole.max(1) as f64;
        let f1 = percent(2 * correct, gold + predicted);
        Self { precision: percent(correct, predicted), recall: percent(correct, gold), f1, counts }
    }
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    overall: Scores,
    texts: usize,
    types: BTreeMap<String, Scores>,
}

impl Report {
    fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        const OVERALL: &str = "overall";
        let width = self.types.keys().map(|name| name.chars().count()).fold(OVERALL.len(), usize::max);
        writeln!(out, "{:width$}  precision  recall      f1     gold  predicted  correct", "type")?;
        let types = self.types.iter().map(|(name, scores)| (name.as_str(), scores));
        for (name, Scores { precision, recall, f1, counts }) in types.chain([(OVERALL, &self.overall)]) {
            write!(out, "{name:width$}  {precision:9.2}  {recall:6.2}  {f1:6.2}")?;
            writeln!(out, "  {:7}  {:9}  {:7}", counts.gold, counts.predicted, counts.correct)?;
        }
        Ok(())
    }
}
