//! `spanstream train`: the stream's learner, fed from files.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rand::prelude::*;

use super::progress;
use crate::corpus::{self, Format, Labelled};
use crate::kb::KnowledgeBase;
use crate::learn::{self, Example, Label, Learner, Lesson, Method};
use crate::model::ModelStore;
use crate::settings::{Settings, UsageError};

/// Without `--epochs`, there are enough passes for about this many steps.
const USUAL_STEPS: usize = 900;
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
    /// Passes over the texts [default: enough for about 900 steps, and at most 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    epochs: Option<u16>,
    /// The same seed gives the same model on the same CPU [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// A settings file, for its [trainer] and [model] sections
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let settings = Settings::load(args.config.as_deref())?;
    let options = learn::Options {
        encoder: args.encoder.clone().unwrap_or(settings.trainer.encoder),
        method: args.method.unwrap_or(settings.trainer.method),
        seed: args.seed.unwrap_or(settings.trainer.seed),
        ..settings.trainer
    };
    options.validate().map_err(|error| UsageError(error.to_string()))?;
    let mut lessons = read_lessons(&args, args.ignore_case || settings.kb.ignore_case)?;
    let store = ModelStore::new(&args.out);
    store.prepare()?;

    let mut learner = Learner::new(&options, &settings.model)?;
    learner.add_types(lessons.iter().flat_map(Lesson::entities).map(|(_, r#type)| r#type))?;
    let usual_epochs = || (USUAL_STEPS * options.batch_texts).div_ceil(lessons.len()).min(MOST_USUAL_EPOCHS);
    let epochs = args.epochs.map_or_else(usual_epochs, usize::from);
    tracing::info!(
        "training {} with {} products: {epochs} × {} texts",
        learner.encoder(),
        learner.products(),
        lessons.len()
    );

    let bar = progress::bar("training", Some(epochs * lessons.len()));
    let mut rng = StdRng::seed_from_u64(options.seed);
    for epoch in 1..=epochs {
        lessons.shuffle(&mut rng);
        let mut loss = 0.0;
        for window in lessons.chunks(lessons.len().div_ceil(lessons.len().div_ceil(options.window_texts))) {
            let before = bar.position();
            let report = learner.learn(window, &mut |done| {
                bar.set_position(before + done as u64);
                true
            })?;
            bar.set_message(format!("loss {:.3}", report.loss));
            tracing::debug!("window {}: loss {:.3}", report.id, report.loss);
            loss += report.loss * window.len() as f32 / lessons.len() as f32;
        }
        bar.suspend(|| tracing::info!("pass {epoch} of {epochs}: loss {loss:.3}"));
    }
    bar.finish_and_clear();
    tracing::info!("the steps ran at {:.0} tokens/s", learner.take_tokens_per_second());

    let candidate = learner.candidate()?;
    if let Some(gate) = candidate.card.gate.as_ref().filter(|gate| !gate.passed) {
        tracing::warn!(
            "the model agrees with its own labels at only {:.1} F1: give it more text or more passes",
            gate.agreement
        );
    }
    println!("{}", store.folder(&store.publish(&candidate)?).display());
    Ok(())
}

fn read_lessons(args: &Args, ignore_case: bool) -> Result<Vec<Lesson>> {
    let (path, examples): (_, Vec<Example>) = match (&args.labels, &args.text) {
        (Some(path), _) => {
            let example = |Labelled { text, entities }| {
                let labels = entities.into_iter().map(|(span, r#type)| Label { span, types: vec![r#type] }).collect();
                Example { id: String::new(), time_ms: 0, text, labels }
            };
            (path, corpus::read_labelled(path)?.into_iter().map(example).collect())
        }
        (None, Some(path)) => {
            let kb = KnowledgeBase::load(&args.kb, ignore_case)?;
            let texts = corpus::read_texts(path, args.format)?.into_iter();
            (path, texts.map(|text| Example::from_list(String::new(), 0, text.text, &kb)).collect())
        }
        (None, None) => unreachable!("clap requires one of the two"),
    };
    let missing = if args.labels.is_some() { "tagged entity" } else { "name from the list" };
    ensure!(
        examples.iter().any(|example| !example.labels.is_empty()),
        "there is nothing to learn: {} has no {missing}",
        path.display()
    );
    Ok(examples.into_iter().map(Lesson::from).collect())
}
