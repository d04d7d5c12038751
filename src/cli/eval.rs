//! `spanstream eval`: exact-match scores against gold labels, through the serving path.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tracing::{info, warn};

use super::tagging::{self, BATCH_TEXTS, TaggerFlags};
use super::texts::TextFlags;
use super::{inert, progress};
use crate::eval::{self, LinkCounter, LinkReport, Mention, Mistake, Report, ScoreCounter, Scores};
use crate::runtime::UsageError;
use crate::text::corpus::{Gold, Text};
use crate::text::table::escape_formula;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: TaggerFlags,
    #[command(flatten)]
    texts: TextFlags,
    /// Score only these types, with commas between. May be repeated
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    only_type: Vec<String>,
    /// Also list each entity that is missed, spurious, or of the wrong type or span
    #[arg(long)]
    mistakes: bool,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// Texts with their true entities: CoNLL columns, or JSON Lines with `text` and `entities` or `spans`
    gold: PathBuf,
}

#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    links: Option<LinkReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mistakes: Option<Vec<MistakeInText>>,
}

#[derive(Serialize)]
struct MistakeInText {
    /// The text's place in the file, from 0.
    offset: i64,
    id: Option<String>,
    #[serde(flatten)]
    mistake: Mistake,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.flags.settings()?;
    let name = args.gold.display().to_string();
    let gold = Gold::read(&args.gold, &args.texts.options(args.flags.input(&settings)))?;
    ensure!(!gold.texts.is_empty(), "{name} holds no sentences");
    let tagger = args.flags.tagger(&settings, gold.is_tokenised)?;
    let chosen = chosen_types(&args.only_type, &gold, &name)?;
    let is_scored = |name: &str| chosen.is_empty() || chosen.contains(name);

    let (mut inputs, mut labels) = (Vec::new(), Vec::new());
    for (index, (mut labelled, id)) in gold.texts.into_iter().zip(gold.ids).enumerate() {
        labelled.entities.retain(|(_, name)| is_scored(name));
        labels.push(labelled.entities);
        inputs.push(tagging::input(&name, index, Text { id, text: labelled.text, ..Text::default() }));
    }
    let (mut counter, mut mistakes) = (ScoreCounter::default(), args.mistakes.then(Vec::new));
    let bar = progress::bar("scoring", Some(inputs.len()));
    let mut expected = inputs.iter().zip(&labels).zip(&gold.kb_ids);
    let mut links = LinkCounter::default();
    for part in inputs.chunks(BATCH_TEXTS).flat_map(|batch| tagging::tag_in_parts(&tagger, batch)) {
        for (mut result, ((input, labels), kb_ids)) in part?.results.into_iter().zip(&mut expected) {
            bar.inc(1);
            result.entities.retain(|entity| is_scored(&entity.r#type));
            counter.add(&result.entities, labels);
            let given = if kb_ids.is_empty() { Vec::new() } else { tagger.link(&input.text, labels) };
            links.add(&result.entities, labels, &given, kb_ids);
            let Some(mistakes) = &mut mistakes else { continue };
            for mistake in eval::mistakes(&input.text, &result.entities, labels) {
                mistakes.push(MistakeInText { offset: input.source.offset, id: input.source.id.clone(), mistake });
            }
        }
    }
    drop(bar);

    let output = Output { report: counter.report(), links: links.report(), mistakes };
    if args.json {
        let json = serde_json::to_string(&output)?;
        return tagging::print(|out| writeln!(out, "{json}")).map(drop);
    }
    remark_on(&output.report, &name);
    if let Some(links) = &output.links {
        info!("given their spans and types, {:.2}% of the entities with ids get a right one", links.link_accuracy);
    }
    tagging::print(|out| {
        if let Some(mistakes) = &output.mistakes {
            write_mistakes(mistakes, out)?;
        }
        write_table(&output.report, output.links.as_ref(), out)
    })
    .map(drop)
}

fn chosen_types<'a>(given: &'a [String], gold: &Gold, file: &str) -> Result<BTreeSet<&'a str>> {
    let chosen = BTreeSet::from_iter(given.iter().map(|name| name.trim()));
    let labelled = BTreeSet::from_iter(gold.texts.iter().flat_map(|one| &one.entities).map(|(_, name)| name.as_str()));
    if let Some(unknown) = chosen.iter().find(|name| !labelled.contains(*name)) {
        bail!(UsageError(format!("--only-type: {file} has no {unknown:?}, but {:?}", Vec::from_iter(&labelled))));
    }
    Ok(chosen)
}

fn remark_on(report: &Report, file: &str) {
    info!("the calibration error of the scores is {:.2}", report.calibration_error);
    if report.overall.counts.gold == 0 {
        return warn!("{file} has no tagged entity");
    }
    let unpredicted = report.types.iter().filter(|(_, scores)| scores.counts.predicted == 0);
    let unpredicted = Vec::from_iter(unpredicted.map(|(name, _)| name));
    if !unpredicted.is_empty() && report.overall.counts.correct > 0 {
        info!("nothing was tagged as {unpredicted:?}; --only-type scores the other types alone");
    }
}

fn write_mistakes(mistakes: &[MistakeInText], out: &mut impl Write) -> io::Result<()> {
    let cell = |text: &str| escape_formula(&inert(&text.replace(char::is_whitespace, " ")));
    let shown = |mention: &Option<Mention>| match mention {
        Some(Mention { text, r#type, .. }) => cell(&format!("{text} ({type})")),
        None => "-".into(),
    };
    writeln!(out, "mistake\ttext\tgold\tpredicted\tcontext")?;
    for MistakeInText { offset, id, mistake: Mistake { kind, gold, predicted, context, .. } } in mistakes {
        let text = id.as_deref().map_or_else(|| offset.to_string(), cell);
        writeln!(out, "{kind}\t{text}\t{}\t{}\t{}", shown(gold), shown(predicted), cell(context))?;
    }
    writeln!(out)
}

fn write_table(report: &Report, links: Option<&LinkReport>, out: &mut impl Write) -> io::Result<()> {
    const OVERALL: &str = "overall";
    const LINKED: &str = "linked";
    let width = report.types.keys().map(|name| name.chars().count()).fold(OVERALL.len(), usize::max);
    writeln!(out, "{:width$}  precision  recall      f1     gold  predicted  correct", "type")?;
    let types = report.types.iter().map(|(name, scores)| (name.as_str(), scores));
    for (name, Scores { precision, recall, f1, counts }) in types.chain([(OVERALL, &report.overall)]) {
        write!(out, "{name:width$}  {precision:9.2}  {recall:6.2}  {f1:6.2}")?;
        writeln!(out, "  {:7}  {:9}  {:7}", counts.gold, counts.predicted, counts.correct)?;
    }
    if let Some(LinkReport { linked_precision, linked_recall, linked_f1, links, .. }) = links {
        write!(out, "{LINKED:width$}  {linked_precision:9.2}  {linked_recall:6.2}  {linked_f1:6.2}")?;
        writeln!(out, "  {:7}  {:9}  {:7}", links.gold, links.found.linked, links.found.correct)?;
    }
    Ok(())
}
