//! `spanstream train`: the driver, fed from files or an archive.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::archive::DayArgs;
use super::config::ConfigFlags;
use super::lists::ListFlags;
use super::texts::TextFlags;
use super::{progress, tagging};
use crate::archive::Archive;
use crate::eval::audit::Audits;
use crate::feedback::{AdmissionRules, AnswerSet, Dataset, Example, Overrides};
use crate::kb::KnowledgeBase;
use crate::learn::{self, Method, OfflineTraining, Setup};
use crate::model::{self, LIGHT, ModelStore, Snapshot};
use crate::records::TextKey;
use crate::runtime::UsageError;
use crate::text::corpus::{self, Gold, ReadOptions};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["text", "labels", "archive"]))]
#[command(group = clap::ArgGroup::new("guide").multiple(true).args(["kb", "pretrained", "teacher", "config"]))]
pub struct Args {
    /// The model store to write the model to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    lists: ListFlags,
    /// Files of texts to learn from; any tags in them are ignored
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "guide")]
    text: Vec<PathBuf>,
    #[command(flatten)]
    texts: TextFlags,
    /// Labelled texts, as for `eval`, whose labels are taken as distant ones
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kb", "ignore_case", "pretrained"])]
    labels: Option<PathBuf>,
    /// A pipeline's archive, as a folder or a URL: its texts and answers, with labels from --kb or else as emitted
    #[arg(long, value_name = "DIR", conflicts_with_all = ["stream", "format", "text_column"])]
    archive: Option<PathBuf>,
    #[command(flatten)]
    days: DayArgs,
    /// The most texts without answers to draw from --archive
    #[arg(long, value_name = "N", default_value_t = 100_000, conflicts_with_all = ["text", "labels"])]
    limit: usize,
    /// `light`, or a BERT, RoBERTa, XLM-R or DistilBERT encoder as a hub name or a folder [default: one that suits the
    /// texts' language]
    #[arg(long, value_name = "NAME")]
    encoder: Option<String>,
    /// A trained transformer, whose scores a light model learns in place of any labels
    #[arg(long, value_name = "DIR", conflicts_with_all = ["stream", "method", "pretrained"])]
    teacher: Option<PathBuf>,
    /// The loss [default: santa]
    #[arg(long)]
    method: Option<Method>,
    /// Passes over the texts [default: 150 / √texts, from 1 to 20, or with a short list as many as make 500 KB; for light, 1200 / √texts, up to 60; with --stream, 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    epochs: Option<u16>,
    /// The same seed gives the same model on the same CPU [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// True labels, as for `eval`, for the gate and for calibration; they are not learned
    #[arg(long, value_name = "FILE")]
    gold: Option<PathBuf>,
    /// Take the texts in order, as the pipeline's trainer would, carrying on from the store and publishing as it goes
    #[arg(long)]
    stream: bool,
    #[command(flatten)]
    config: ConfigFlags,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.config.load()?;
    if args.teacher.is_some() && args.encoder.as_deref().is_some_and(|encoder| encoder != LIGHT) {
        bail!(UsageError(format!("only a light model learns from --teacher: give --encoder {LIGHT}")));
    }
    let options = learn::Options {
        encoder: args.encoder.clone().or(settings.trainer.encoder),
        // `--encoder light` already says what is wanted.
        distil: settings.trainer.distil.filter(|_| args.encoder.as_deref() != Some(LIGHT)),
        method: args.method.unwrap_or(settings.trainer.method),
        seed: args.seed.unwrap_or(settings.trainer.seed),
        gold: args.gold.clone().or(settings.trainer.gold),
        ..settings.trainer
    };
    options.validate().map_err(|error| UsageError(error.to_string()))?;
    // --labels stands in for every list.
    let lists = tagging::lists(&args.lists, args.config.are_given() && args.labels.is_none(), settings.kb)?;
    if !args.text.is_empty() && lists.files.is_empty() && lists.pretrained.is_none() && args.teacher.is_none() {
        bail!(UsageError(
            "nothing to label --text with: give --kb FILE, --pretrained NAME or --teacher DIR, or set kb.files".into()
        ));
    }
    let reading = args.texts.options(args.config.are_given().then_some(&settings.input));
    let is_tokenised = !args.text.is_empty() && args.text.iter().all(|path| reading.is_tokenised(path));
    let list = lists.load()?.ignoring_spacing(is_tokenised);
    let (mut examples, mut answers) = read_examples(&args, &reading, &list, options.seed, &settings.store.models)?;
    if args.teacher.is_none() && lists.pretrained.is_none() {
        expect_names(&examples, &answers, &list, source(&args))?;
    }
    let pretrained = lists.load_pretrained(&settings.model)?;
    let kb = Arc::new(refine_casing(&list, &mut examples, &mut answers));
    let teacher = args.teacher.as_deref().map(read_teacher).transpose()?;
    let store = ModelStore::open(&args.out)?;
    store.prepare()?;

    let (is_light, distils) = (options.encoder() == LIGHT, options.distil == Some(true));
    let job = Job {
        setup: Setup { options, model: settings.model, kb, pretrained, tagger: settings.tagger },
        examples,
        answers: answers.into(),
    };
    let epochs = args.epochs.map(usize::from);
    let version = if args.stream {
        job.run(Some(epochs.unwrap_or(1)), is_light, |training| training.streaming(&store))?
    } else {
        let publish = |model: &Snapshot| store.lock().and_then(|_lock| store.publish(model));
        let model = match teacher {
            Some(teacher) => job.distil(epochs, teacher)?,
            None if distils => job.distil(None, Arc::new(job.run(epochs, false, |training| training.in_epochs())?))?,
            None => job.run(epochs, is_light, |training| {
                training.in_epochs_with_a_first_model(&mut |first| {
                    tracing::info!("a first model is in {}, and training goes on", store.place(&publish(first)?));
                    Ok(())
                })
            })?,
        };
        publish(&model)?
    };

    if let Some(gate) = store.card(&version)?.gate.filter(|gate| !gate.passed) {
        tracing::warn!(
            "a pipeline would not serve this model, and beside a list it adds nothing; more text or more passes may help: {gate}"
        );
    }
    tagging::print(|out| writeln!(out, "{}", store.place(&version))).map(drop)
}

struct Job {
    setup: Setup,
    examples: Vec<Example>,
    answers: Arc<AnswerSet>,
}

impl Job {
    fn distil(&self, epochs: Option<usize>, teacher: Arc<Snapshot>) -> Result<Snapshot> {
        if let Some(gate) = teacher.card.gate.as_ref().filter(|gate| !gate.passed) {
            tracing::warn!("the student will be no better than its teacher, which was {gate}");
        }
        self.run(epochs, true, |training| training.distil(teacher))
    }

    /// Has `train` run for `epochs`, or the default number, under a progress bar.
    fn run<T>(
        &self,
        epochs: Option<usize>,
        is_light: bool,
        train: impl FnOnce(OfflineTraining) -> Result<T>,
    ) -> Result<T> {
        let Self { setup, examples, answers } = self;
        let epochs = epochs.unwrap_or_else(|| setup.default_epochs(examples, is_light));
        tracing::info!("training on {} texts; epochs: {epochs}", examples.len());
        let texts = epochs * examples.len();
        let bar = progress::bar("training", Some(texts));
        let log = progress::Log::new(&bar);
        let outcome = train(OfflineTraining {
            setup,
            examples,
            answers,
            epochs,
            progress: &|share| {
                bar.set_position((share * texts as f64) as u64);
                log.now_and_then();
            },
        });
        bar.finish_and_clear();
        outcome
    }
}

/// `list` with the letter case that the texts show, by which they are labelled afresh.
fn refine_casing(list: &KnowledgeBase, examples: &mut [Example], answers: &mut AnswerSet) -> KnowledgeBase {
    let kb = list.with_casing(list.casing().refined(list, examples.iter().map(|example| example.text.as_str())));
    if !kb.casing().is_empty() {
        examples.iter_mut().for_each(|example| _ = example.relabel(&kb));
        answers.relabel(&kb);
        answers.assess();
    }
    kb
}

/// A student stands for its own teacher.
fn read_teacher(path: &Path) -> Result<Arc<Snapshot>> {
    let (mut model, _) = model::read_model(path).context("cannot use --teacher")?;
    let teacher = model.teacher.take().unwrap_or_else(|| Arc::new(model));
    if teacher.definition.shape.is_light() {
        bail!(UsageError(format!("--teacher must be a transformer, and {} is a light model", path.display())));
    }
    Ok(teacher)
}

fn read_examples(
    args: &Args,
    reading: &ReadOptions,
    kb: &KnowledgeBase,
    seed: u64,
    models: &Path,
) -> Result<(Vec<Example>, AnswerSet)> {
    let (days, mut answers) = (args.days.days()?, AnswerSet::default());
    if args.archive.is_none() && days.from.or(days.to).is_some() {
        bail!(UsageError("--from and --to need --archive".into()));
    }
    let examples: Vec<Example> = match (&args.labels, args.text.first(), &args.archive) {
        (Some(path), ..) => Gold::read(path, reading)?.without_overlaps().into_iter().map(Example::from).collect(),
        (_, Some(_), _) => {
            let mut examples = Vec::new();
            for path in &args.text {
                for (number, text) in (1..).zip(corpus::read_texts(path, reading)?) {
                    kb.matched_bytes(&text.text).with_context(|| format!("{}, text {number}", path.display()))?;
                    examples.push(Example::from_list(String::new(), 0, text.text, kb));
                }
            }
            examples
        }
        (.., Some(location)) => {
            let archive = Archive::open(location)?;
            archive.expect_tables()?;
            let dataset = Dataset::read(archive, days, Overrides::of_the_pipeline(models)?, || kb.clone())?;
            let audited = Audits::read(&ModelStore::open(models)?)?.texts();
            let examples = dataset.examples(kb, &audited, args.limit, seed)?;
            answers = dataset.answers;
            answers.set_rules(AdmissionRules { audited, listed_types: kb.types().to_vec(), ..answers.rules().clone() });
            answers.relabel(kb);
            answers.assess();
            answers.log_refusals(&mut Default::default());
            examples
        }
        _ => unreachable!("clap requires one of the three"),
    };
    ensure!(!examples.is_empty(), "there is nothing to learn: {} has no text", source(args).display());
    Ok((examples, answers))
}

fn source(args: &Args) -> &Path {
    args.labels.iter().chain(&args.text).chain(&args.archive).next().expect("clap requires one of the three")
}

fn expect_names(examples: &[Example], answers: &AnswerSet, kb: &KnowledgeBase, source: &Path) -> Result<()> {
    let missing = if kb.version().is_none() { "tagged entity" } else { "name from the list" };
    let has_names = |example: &Example| !example.labels.is_empty() || answers.are_about(TextKey::of(&example.text));
    ensure!(examples.iter().any(has_names), "there is nothing to learn: {} has no {missing}", source.display());
    Ok(())
}
