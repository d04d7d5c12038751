//! `spanstream simulate`: learning from a simulated user.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use super::config::ConfigFlags;
use super::lists::ListFlags;
use super::progress;
use super::tagging::{at_least_one, lists, print};
use crate::learn::{FeedbackMethod, Setup};
use crate::runtime::UsageError;
use crate::settings::Settings;
use crate::simulate::{self, AskedSpans, IntervalCoverage, Mode, Order, Plan, Point, Simulation, Summary, UserKind};
use crate::text::corpus::{self, Labelled};

#[derive(clap::Args)]
pub struct Args {
    /// Gold labels, as for `eval`: the stream, whose labels only the simulated user sees
    #[arg(long, value_name = "GOLD")]
    train: PathBuf,
    /// Gold labels to score the served model on
    #[arg(long, value_name = "GOLD")]
    test: PathBuf,
    /// The loss on answers, or `truth` for a user who always names the true type [default: combined]
    #[arg(long, value_name = "NAME", value_parser = methods())]
    method: Option<Mode>,
    /// As for `train`
    #[arg(long, value_name = "NAME")]
    encoder: Option<String>,
    /// How often the stream goes by
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    epochs: u16,
    /// How many types the user is shown [default: 3]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    top_k: Option<usize>,
    /// How many of the commonest types the first model is not shown
    #[arg(long, value_name = "N", default_value_t = 0)]
    unseen: usize,
    /// The spans that the user is asked about
    #[arg(long, default_value = "emitted")]
    asked: AskedSpans,
    /// Add a user of this kind; the users take the texts in turn [default: a crowd of honest ones]
    #[arg(long, value_name = "KIND")]
    user: Vec<UserKind>,
    /// The share of honest users' answers that are wrong
    #[arg(long, value_name = "RATE", default_value_t = 0.0, value_parser = rate)]
    wrong: f64,
    /// The share of questions that get no answer
    #[arg(long, value_name = "RATE", default_value_t = 0.0, value_parser = rate)]
    silent: f64,
    /// Ask only this many questions, spread over the stream
    #[arg(long, value_name = "N")]
    questions: Option<u32>,
    /// Which spans those are
    #[arg(long, default_value = "queue", requires = "questions")]
    order: Order,
    /// Start from this model, instead of one that has learned 1% of --train
    #[arg(long, value_name = "DIR", conflicts_with_all = ["encoder", "unseen"])]
    model: Option<PathBuf>,
    #[command(flatten)]
    lists: ListFlags,
    /// Points of the learning curve, after the first model's; at most one for each round of answers
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    points: u16,
    /// At the end, estimate the model's acceptance this often, and count the intervals that hold the true rate
    #[arg(long, value_name = "N", default_value_t = 0)]
    trials: usize,
    /// The same seed gives the same run on the same CPU [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// A folder for the curve: curve.jsonl and curve.svg
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print a line of JSON for each point, and one for the outcome
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigFlags,
}

fn methods() -> impl TypedValueParser<Value = Mode> {
    let names = FeedbackMethod::value_variants().iter().filter_map(FeedbackMethod::to_possible_value);
    PossibleValuesParser::new(names.chain([PossibleValue::new("truth")]))
        .map(|name| FeedbackMethod::from_str(&name, false).map_or(Mode::Truth, Mode::Feedback))
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.0..=1.0).contains(rate)).ok_or("a rate is a number from 0 to 1")
}

pub fn run(args: Args) -> Result<()> {
    if args.questions.is_some() && args.asked == AskedSpans::Given {
        bail!(UsageError("--asked given asks about every mention, so it takes no --questions".into()));
    }
    let setup = setup(&args)?;
    let plan = Plan {
        method: args.method.unwrap_or(Mode::Feedback(setup.options.feedback_method)),
        asked: args.asked,
        passes: args.epochs.into(),
        unseen: args.unseen,
        users: args.user,
        wrong: args.wrong,
        silent: args.silent,
        questions: args.questions.map(|questions| questions as usize),
        order: args.order,
        first_model: args.model,
        points: args.points.into(),
        trials: args.trials,
    };
    let (train, test, mut curve) = (read(&args.train)?, read(&args.test)?, Vec::new());
    let save = |curve: &[Point]| args.out.as_deref().map_or(Ok(()), |folder| write_curve(folder, curve));
    // Before the work, so that a folder which cannot be written costs none.
    save(&curve)?;

    let texts = plan.passes * train.len();
    let bar = progress::bar("simulating", Some(texts));
    let log = progress::Log::new(&bar);
    let progress = &|share| {
        bar.set_position((share * texts as f64) as u64);
        log.now_and_then();
    };
    let outcome = Simulation { plan: &plan, setup, train, test, progress }.run(&mut |point| {
        let line = match args.json {
            true => serde_json::to_string(point)?,
            false if curve.is_empty() => format!("   texts  answers  precision  recall      f1\n{}", row(point)),
            false => row(point),
        };
        bar.suspend(|| print(|out| writeln!(out, "{line}")))?;
        curve.push(point.clone());
        save(&curve)
    })?;
    drop(bar);
    let last = if args.json { serde_json::to_string(&outcome)? } else { summary(&outcome) };
    print(|out| writeln!(out, "{last}")).map(drop)
}

fn setup(args: &Args) -> Result<Setup> {
    let Settings { trainer: mut options, model, mut tagger, kb, .. } = args.config.load()?;
    options.encoder = args.encoder.clone().or(options.encoder);
    options.seed = args.seed.unwrap_or(options.seed);
    options.distil = Some(false);
    tagger.top_k = args.top_k.unwrap_or(tagger.top_k);
    options.validate().map_err(|error| UsageError(error.to_string()))?;
    let is_tokenised = corpus::ReadOptions::default().is_tokenised(&args.train);
    let lists = lists(&args.lists, args.config.are_given(), kb)?;
    let kb = Arc::new(lists.load()?.ignoring_spacing(is_tokenised));
    Ok(Setup { pretrained: lists.load_pretrained(&model)?, options, model, tagger, kb })
}

fn read(path: &Path) -> Result<Vec<Labelled>> {
    let sentences = corpus::read_labelled(path)?;
    ensure!(sentences.iter().any(|one| !one.entities.is_empty()), "{} has no tagged entity", path.display());
    Ok(sentences)
}

fn row(Point { texts, answers, precision, recall, f1 }: &Point) -> String {
    format!("{texts:8}  {answers:7}  {precision:9.2}  {recall:6.2}  {f1:6.2}")
}

fn summary(Summary { unseen_types, versions, rollbacks, trust, acceptance, .. }: &Summary) -> String {
    let mut lines = vec![format!("{versions} versions passed the gate")];
    if *rollbacks > 0 {
        lines.push(format!("{rollbacks} times the trainer went back to an earlier one"));
    }
    lines.extend(trust.iter().map(|(user, trust)| format!("trust in {user}: {trust:.2}")));
    if !unseen_types.is_empty() {
        lines.push(format!("unseen by the first model: {}", unseen_types.join(", ")));
    }
    if let Some(IntervalCoverage { true_rate, trials, snips, doubly_robust }) = acceptance {
        let (snips, robust) = (snips.covered, doubly_robust.covered);
        lines.push(format!("acceptance is {true_rate:.1}; of {trials} intervals, {snips} by SNIPS and {robust} doubly robust ones hold it"));
    }
    lines.join("\n")
}

fn write_curve(folder: &Path, curve: &[Point]) -> Result<()> {
    let lines: String = curve.iter().map(|point| Ok(serde_json::to_string(point)? + "\n")).collect::<Result<_>>()?;
    let written = fs::create_dir_all(folder)
        .and_then(|()| fs::write(folder.join("curve.jsonl"), lines))
        .and_then(|()| fs::write(folder.join("curve.svg"), simulate::plot(curve)));
    written.with_context(|| format!("cannot write the curve to {}", folder.display()))
}
