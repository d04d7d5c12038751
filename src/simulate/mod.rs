//! The real tagger and trainer in a loop with a simulated user, and no broker between them.

mod crowd;
mod first_model;
mod plot;
mod trials;
mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rand::prelude::*;
use serde::Serialize;

use crate::eval::Evaluator;
use crate::learn::{FeedbackMethod, Setup, Trainer};
use crate::model::{Model, ModelStore};
use crate::store::ScratchFolder;
use crate::tag::Tagger;
use crate::text::corpus::Labelled;
use crowd::Crowd;
pub use plot::plot;
pub use trials::IntervalCoverage;
pub use user::{SimulatedUser, UserBehaviour, UserKind};

/// With `emitted`, a budget that few sentences reach.
const SUGGESTIONS: usize = 20;
/// People answer slowly, so a real trainer's rounds are seldom full of new answers.
const ROUNDS_PER_FULL_ROUND: usize = 2;
/// A short stream, too, must meet models that have learned from it.
const LEAST_ROUNDS: usize = 16;
/// With a budget of questions, the last answers are replayed this often, as a trainer would go on to do.
const CLOSING_ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The user names the true type whatever is shown, which is the ceiling.
    Truth,
    Feedback(FeedbackMethod),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum AskedSpans {
    /// Every true mention, as in the paper
    Given,
    /// The tagger's entities and suggestions, as in real use
    Emitted,
    /// Its entities alone, as in the console, where users also mend boundaries and name types that are not shown
    Entities,
}

/// Which questions a limited number goes to.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Order {
    /// Those that the console's queue puts first
    Queue,
    /// Every span of the newest texts
    Newest,
}

pub struct Plan {
    pub method: Mode,
    pub asked: AskedSpans,
    pub passes: usize,
    /// Types that the first model is not shown.
    pub unseen: usize,
    /// Empty for a crowd of honest ones.
    pub users: Vec<UserKind>,
    pub wrong: f64,
    pub silent: f64,
    /// The most questions, over the whole run.
    pub questions: Option<usize>,
    pub order: Order,
    /// In place of one that is trained on the first sentences.
    pub first_model: Option<PathBuf>,
    /// Of the curve, after the first model's.
    pub points: usize,
    pub trials: usize,
}

/// The served model's scores on the test sentences, after this much of the stream.
#[derive(Clone, Serialize)]
pub struct Point {
    pub texts: usize,
    pub answers: usize,
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub last: Point,
    pub unseen_types: Vec<String>,
    /// Those that passed the gate.
    pub versions: usize,
    pub rollbacks: usize,
    /// Of any point, the first included.
    pub lowest_f1: f64,
    /// In each of the plan's users, at the end.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub trust: BTreeMap<String, f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acceptance: Option<IntervalCoverage>,
}

pub struct Simulation<'a> {
    pub plan: &'a Plan,
    pub setup: Setup,
    pub train: Vec<Labelled>,
    pub test: Vec<Labelled>,
    /// Is told the share of the stream that is done.
    pub progress: &'a dyn Fn(f64),
}

impl Plan {
    /// What the pipeline's settings would be for this plan.
    fn adapt(&self, setup: &mut Setup, train: &[Labelled]) {
        let Setup { options, tagger, kb, .. } = setup;
        options.feedback_method = match self.method {
            Mode::Truth => FeedbackMethod::Combined,
            Mode::Feedback(method) => method,
        };
        tagger.explore = match self.method {
            Mode::Truth | Mode::Feedback(FeedbackMethod::Vanilla) => 0.0,
            Mode::Feedback(FeedbackMethod::Imputation) => 1.0,
            Mode::Feedback(_) => tagger.explore,
        };
        tagger.suggestions = if self.asked == AskedSpans::Entities { 0 } else { SUGGESTIONS };
        tagger.suggestion_share = 1.0;
        tagger.include_text = true;
        let types = train.iter().flat_map(|sentence| &sentence.entities).map(|(_, name)| name.clone());
        options.types.extend(types.collect::<BTreeSet<_>>());
        options.skip_repeats = false;
        options.keep_versions = 2;
        if self.asked == AskedSpans::Given {
            options.answer_coverage = 1.0 - self.silent as f32;
        }
        // It would replay nothing but the texts with no name.
        if kb.version().is_none() {
            options.reservoir_texts = 0;
        }
    }
}

impl Simulation<'_> {
    /// `report` is given each point of the curve.
    pub fn run(self, report: &mut dyn FnMut(&Point) -> Result<()>) -> Result<Summary> {
        let Self { plan, mut setup, mut train, test, progress } = self;
        let mut rng = StdRng::seed_from_u64(setup.options.seed);
        let folder = ScratchFolder::new().context("cannot make a folder for the models")?;
        let store = ModelStore::new(folder.path());
        train.shuffle(&mut rng);
        let (used, unseen_types) = first_model::publish(plan, &setup, &train, &store, &mut rng)?;
        plan.adapt(&mut setup, &train);
        let mut stream: Vec<_> = train[used..].iter().collect();
        let mends = plan.asked == AskedSpans::Entities;
        let corrects = mends || plan.method == Mode::Truth;
        let behaviour = UserBehaviour { silent: plan.silent, wrong: plan.wrong, corrects, mends };
        let mut run = Run::new(&setup, store, Crowd::new(plan.asked, behaviour, &plan.users, rng.random()), test)?;

        let mut last = run.point()?;
        report(&last)?;
        let mut lowest_f1 = last.f1;
        let total = plan.passes * stream.len();
        let rounds = (ROUNDS_PER_FULL_ROUND * stream.len()).div_ceil(setup.options.window_texts).max(LEAST_ROUNDS);
        let (mut halfway, mut asked) = (run.model.clone(), 0);
        for _ in 0..plan.passes {
            stream.shuffle(&mut rng);
            for sentences in stream.chunks(stream.len().div_ceil(rounds)) {
                let (before, after) = (run.texts, run.texts + sentences.len());
                asked += run.round(sentences, plan.questions.map(|all| (all * after / total - asked, plan.order)))?;
                if after == total {
                    run.finish(if plan.questions.is_some() { CLOSING_ROUNDS } else { 0 })?;
                }
                if 2 * after <= total {
                    halfway = run.model.clone();
                }
                if after * plan.points / total > before * plan.points / total {
                    last = run.point()?;
                    lowest_f1 = lowest_f1.min(last.f1);
                    report(&last)?;
                }
                progress(after as f64 / total as f64);
            }
        }
        if asked == 0 && plan.questions != Some(0) {
            tracing::warn!("the user was never asked anything, so no answer was learned");
        }
        let trials = || trials::run(plan, &setup, [halfway, run.model.clone()], &run.test_set.sentences, &mut rng);
        let acceptance = (plan.trials > 0).then(trials).transpose()?;
        let named = run.trainer.data.users().into_iter().filter(|_| !plan.users.is_empty());
        let trust = named.map(|(name, user)| (name, user.trust)).collect();
        Ok(Summary {
            last,
            unseen_types,
            versions: run.versions,
            rollbacks: run.rollbacks,
            lowest_f1,
            trust,
            acceptance,
        })
    }
}

struct Run<'a> {
    setup: &'a Setup,
    store: ModelStore,
    trainer: Trainer,
    tagger: Tagger,
    /// The one that is served.
    model: Arc<Model>,
    crowd: Crowd,
    test_set: Evaluator,
    texts: usize,
    answers: usize,
    versions: usize,
    rollbacks: usize,
}

impl<'a> Run<'a> {
    fn new(setup: &'a Setup, store: ModelStore, crowd: Crowd, test: Vec<Labelled>) -> Result<Self> {
        let model = store.load(&store.newest()?.context("there is no first model")?, &setup.model)?;
        let tagger = Tagger::new(setup.kb.clone(), setup.tagger.clone()).with_pretrained(setup.pretrained.clone());
        tagger.set_model(model.clone());
        let test_set = Evaluator { kb: setup.kb.clone(), options: setup.tagger.clone(), sentences: test };
        let trainer = Trainer::open(setup, store.clone())?;
        Ok(Self {
            setup,
            store,
            trainer,
            tagger,
            model,
            crowd,
            test_set,
            texts: 0,
            answers: 0,
            versions: 0,
            rollbacks: 0,
        })
    }

    /// Tags `sentences`, asks up to `budget` questions, and learns a round. Returns how many were asked.
    fn round(&mut self, sentences: &[&Labelled], budget: Option<(usize, Order)>) -> Result<usize> {
        let (answers_by_text, asked) = self.crowd.ask(&self.tagger, sentences, budget)?;
        let data = &self.trainer.data;
        for joined in answers_by_text.into_iter().flatten().filter(|joined| data.check(joined).is_ok()) {
            self.answers += 1;
            data.add_answer(joined);
        }
        // An answer that is learned brings its text along.
        let answers = data.assessed_answers();
        for sentence in sentences.iter().filter(|sentence| !answers.will_be_learned(&sentence.text)) {
            data.add_text(String::new(), 0, sentence.text.clone());
        }
        // Or the round would have to copy them.
        drop(answers);
        self.texts += sentences.len();
        self.trainer.train_round(&mut |_| true)?;
        self.serve_the_next_version().map(|()| asked)
    }

    /// Learns the answers that are still held or waiting, and then `further` rounds.
    fn finish(&mut self, further: usize) -> Result<()> {
        self.trainer.data.release_held_answers();
        while self.trainer.data.has_news() {
            self.trainer.train_round(&mut |_| true)?;
        }
        for _ in 0..further {
            self.trainer.train_round(&mut |_| true)?;
        }
        self.serve_the_next_version()
    }

    fn serve_the_next_version(&mut self) -> Result<()> {
        if let Some(version) = self.trainer.publish()? {
            self.model = self.store.load(&version, &self.setup.model)?;
            self.tagger.set_model(self.model.clone());
            if self.store.card(&version)?.rollback.is_some() {
                self.rollbacks += 1;
            } else {
                self.versions += 1;
            }
        }
        Ok(())
    }

    fn point(&self) -> Result<Point> {
        let scores = self.test_set.evaluate(Some(self.model.clone()))?.0.overall;
        let (texts, answers) = (self.texts, self.answers);
        Ok(Point { texts, answers, precision: scores.precision, recall: scores.recall, f1: scores.f1 })
    }
}
