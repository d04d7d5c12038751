//! `spanstream audit`: accuracy with intervals, from the texts that people have checked in full.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::lists::ListFlags;
use super::model::StoreFlags;
use super::tagging::{self, print};
use super::versions::Versions;
use super::{diff, inert};
use crate::eval::audit::{AuditReport, AuditScores, Audits, Comparison, Estimate, GOAL};
use crate::feedback::Overrides;
use crate::tag::LIST_ALONE;
use crate::text::corpus::Text;

#[derive(clap::Args)]
pub struct Args {
    /// As for `model diff`. Each is compared with the one before it [default: the list, and the served version]
    #[arg(value_name = "VERSION")]
    versions: Vec<String>,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    lists: ListFlags,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (settings, store) = (args.store.config.load()?, args.store.open()?);
    let gold = Audits::read(&store)?.gold(&Overrides::read(&store)?);
    ensure!(!gold.is_empty(), "{store} has no audited text yet: check some under Audit in the console");
    let has_config = args.store.config.are_given();
    let mut names = Vec::from_iter(args.versions.into_iter().map(Some));
    if names.is_empty() {
        let lists = tagging::lists(&args.lists, has_config, settings.kb.clone())?;
        let served = store.current()?;
        let has_a_model = served.is_some() || lists.pretrained.is_some();
        names.extend((has_config || !lists.files.is_empty() || !has_a_model).then(|| Some(LIST_ALONE.into())));
        names.extend(has_a_model.then_some(served));
    }

    let input = |(index, text): (_, &String)| {
        tagging::input("the audit", index, Text { text: text.clone(), ..Text::default() })
    };
    let inputs = Vec::from_iter(gold.iter().map(|one| &one.text).enumerate().map(input));
    let (versions, mut found) = (Versions::new(&settings, &store, &args.lists, has_config), Vec::new());
    for name in names {
        let (name, tagger) = versions.tagger(name.as_deref(), false)?;
        found.push((name, diff::find(&tagger, &inputs)?));
    }
    let report = AuditReport::new(&gold, &found);
    print(|out| if args.json { writeln!(out, "{}", serde_json::json!(report)) } else { write_report(out, &report) })
        .map(drop)
}

fn write_report(out: &mut impl Write, report: &AuditReport) -> io::Result<()> {
    writeln!(
        out,
        "{} audited texts. The ranges are 95% intervals, and more texts are those needed for ±{GOAL}.",
        report.texts
    )?;
    for version in &report.versions {
        let heading = inert(&version.version);
        writeln!(
            out,
            "\n{heading:20} {:>20} {:>20} {:>7} {:>7} {:>11}",
            "precision", "recall", "found", "true", "more texts"
        )?;
        for (name, scores) in
            version.types.iter().map(|(name, scores)| (&**name, scores)).chain([("all types", &version.overall)])
        {
            let AuditScores { precision, recall, counts, more_texts } = scores;
            let [precision, recall] = [precision, recall].map(|one| one.map_or("-".into(), range));
            let (found, gold) = (counts.predicted, counts.gold);
            writeln!(out, "  {:18} {precision:>20} {recall:>20} {found:7} {gold:7} {more_texts:11}", inert(name))?;
        }
    }
    for Comparison { from, to, f1_gain, more_texts } in &report.comparisons {
        let verdict = match more_texts {
            0 if f1_gain.low > 0.0 => "It is better.".into(),
            0 if f1_gain.high < 0.0 => "It is worse.".into(),
            0 => "They are level.".into(),
            more => format!("About {more} more texts would show whether either is better."),
        };
        writeln!(out, "\nFrom {} to {}, F1 changes by {}. {verdict}", inert(from), inert(to), range(*f1_gain))?;
    }
    Ok(())
}

fn range(Estimate { value, low, high }: Estimate) -> String {
    format!("{value:.1} ({low:.1} to {high:.1})")
}
