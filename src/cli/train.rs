//! `spanstream train`: the stream's learner, fed from files.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::progress;
use crate::corpus::{self, Format, Labelled};
use crate::kb::KnowledgeBase;
use crate::learn::{self, Course, Example, Label, Method, Setup};
use crate::model::ModelStore;
use crate::settings::{Settings, UsageError};

/// Without `--epochs`, the passes are this over the root of the number of texts: few texts need more of them.
const USUAL_EFFORT: f64 = 150.0;
const MOST_USUAL_EPOCHS: usize = 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["text", "labels"]))]
pub struct Args {
    /// The model store to write the model to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A list of names to label the text with; may be repeated
    #[arg(long, value_name = "FILE", requires = "text", conflicts_with = "labels")]
    kb: Vec<PathBuf>,
    /// Texts to learn from; any tags in the file are ignored
    #[arg(long, value_name = "FILE", requires = "kb")]
    text: Option<PathBuf>,
    /// The format of --text, where its extension does not say
    #[arg(long, conflicts_with = "labels")]
    format: Option<Format>,
    /// Match the list's names whatever their case
    #[arg(long, conflicts_with = "labels")]
    ignore_case: bool,
    /// CoNLL columns whose tags are taken as distant labels
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// A BERT, RoBERTa or DistilBERT encoder: a hub name or a folder [default: distilbert/distilroberta-base]
    #[arg(long, value_name = "NAME")]
    encoder: Option<String>,
    /// The loss [default: santa]
    #[arg(long)]
    method: Option<Method>,
    /// Passes over the texts [default: 150 / √texts, from 1 to 20; with --stream, 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    epochs: Option<u16>,
    /// The same seed gives the same model on the same CPU [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// CoNLL columns with true tags, for the gate and for calibration; they are not learned
    #[arg(long, value_name = "FILE")]
    gold: Option<PathBuf>,
    /// Take the texts in order, as the pipeline's trainer would, carrying on from the store and publishing as it goes
    #[arg(long)]
    stream: bool,
    /// A settings file, for [trainer], [model], [tagger] and kb.ignore_case
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let settings = Settings::load(args.config.as_deref())?;
    let options = learn::Options {
        encoder: args.encoder.clone().unwrap_or(settings.trainer.encoder),
        method: args.method.unwrap_or(settings.trainer.method),
        seed: args.seed.unwrap_or(settings.trainer.seed),
        gold: args.gold.clone().or(settings.trainer.gold),
        ..settings.trainer
    };
    options.validate().map_err(|error| UsageError(error.to_string()))?;
    let kb = Arc::new(KnowledgeBase::load(&args.kb, args.ignore_case || settings.kb.ignore_case)?);
    let examples = read_examples(&args, &kb)?;
    let store = ModelStore::new(&args.out);
    store.prepare()?;

    let usual = (USUAL_EFFORT / (examples.len() as f64).sqrt()).round() as usize;
    let passes = args.epochs.map_or(if args.stream { 1 } else { usual.clamp(1, MOST_USUAL_EPOCHS) }, usize::from);
    let (setup, texts) =
        (Setup { options, model: settings.model, kb, tagger: settings.tagger }, passes * examples.len());
    tracing::info!("{passes} × {} texts", examples.len());
    let bar = progress::bar("training", Some(texts));
    let progress = &|share| bar.set_position((share * texts as f64) as u64);
    let course = Course { setup: &setup, store: &store, examples, passes, progress };
    let version = if args.stream { course.in_order() } else { course.in_passes() }?;
    bar.finish_and_clear();

    if let Some(gate) = store.card(&version)?.gate.filter(|gate| !gate.passed) {
        tracing::warn!("a pipeline would not serve this model; more text or more passes may help: {gate}");
    }
    println!("{}", store.folder(&version).display());
    Ok(())
}

fn read_examples(args: &Args, kb: &KnowledgeBase) -> Result<Vec<Example>> {
    let (path, examples): (_, Vec<Example>) = match (&args.labels, &args.text) {
        (Some(path), _) => {
            let example = |Labelled { text, entities }| {
                let labels = entities.into_iter().map(|(span, r#type)| Label { span, types: vec![r#type] }).collect();
                Example { id: String::new(), time_ms: 0, text, labels }
            };
            (path, corpus::read_labelled(path)?.into_iter().map(example).collect())
        }
        (None, Some(path)) => {
            let texts = corpus::read_texts(path, args.format)?.into_iter();
            (path, texts.map(|text| Example::from_list(String::new(), 0, text.text, kb)).collect())
        }
        (None, None) => unreachable!("clap requires one of the two"),
    };
    let missing = if args.labels.is_some() { "tagged entity" } else { "name from the list" };
    ensure!(
        examples.iter().any(|example| !example.labels.is_empty()),
        "there is nothing to learn: {} has no {missing}",
        path.display()
    );
    Ok(examples)
}
