//! The trainer as a whole, on a tiny encoder and a tiny language.

mod checkpoints;
mod early_exit;
mod feedback;
mod gpu;
mod guards;
mod safety;
mod students;

use std::sync::Arc;

use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::driver::StoreBusy;
use super::*;
use crate::feedback::{Action, Answer, Choice, Example, JoinedAnswer, Label, Overrides, UnusableAnswer, UserStatus};
use crate::kb::KnowledgeBase;
use crate::model::testing::tiny_encoder;
use crate::model::{self, ModelStore, Query, Scorer};
use crate::text::ByteSpan;

const PEOPLE: [&str; 4] = ["Ada", "Bo", "Cy", "Di"];
const PLACES: [&str; 4] = ["Oslo", "Lima", "Rome", "Kyiv"];
/// Of [`World::trained`]: six passes over 96 texts, each with 19 more as reminders but the first.
const STEPS: u64 = 12 + 5 * 15;
const VERBS: [&str; 4] = ["saw", "left", "likes", "toured"];

struct World {
    _encoder: TempDir,
    folder: TempDir,
    setup: Setup,
}

impl World {
    fn new() -> Self {
        // A failed test then shows the gate's decisions.
        tracing_subscriber::fmt().with_test_writer().with_ansi(false).try_init().ok();
        let encoder = tiny_encoder("bert", &[PEOPLE, PLACES, VERBS, ["by", "bus", "today", "and"]].concat());
        let options = Options {
            encoder: Some(encoder.path().to_str().unwrap().into()),
            learning_rate: 2e-3,
            head_learning_rate: 5e-3,
            negatives_per_word: 2.0,
            average_steps: 5,
            batch_texts: 8,
            window_texts: 96,
            window_seconds: 0.0,
            replay_passes: 6,
            skip_repeats: false,
            ..Options::default()
        };
        let rows = [PEOPLE.map(|name| (name, "PER")), PLACES.map(|name| (name, "LOC"))].concat();
        let setup = Setup { options, kb: Arc::new(KnowledgeBase::of(&rows)), ..Setup::default() };
        Self { _encoder: encoder, folder: TempDir::new().unwrap(), setup }
    }

    fn store(&self) -> ModelStore {
        ModelStore::new(self.folder.path())
    }

    fn open(&self) -> Result<Trainer> {
        Trainer::open(&self.setup, self.store())
    }

    fn example(&self, text: &str) -> Example {
        Example::from_list(format!("id of {text}"), 7, text.into(), &self.setup.kb)
    }

    fn examples(&self) -> Vec<Example> {
        let mut rng = StdRng::seed_from_u64(0);
        let mut sentence = |_| {
            let parts = [PEOPLE, VERBS, PLACES, ["by bus", "today", "and left", "."]]
                .map(|words| *words.choose(&mut rng).unwrap());
            self.example(&parts.join(" "))
        };
        (0..96).map(&mut sentence).collect()
    }

    fn trained(&self) -> Result<Trainer> {
        let mut trainer = self.open()?;
        self.examples().into_iter().for_each(|example| trainer.data.add_example(example));
        assert!(settle(&mut trainer)?.is_some());
        Ok(trainer)
    }

    /// What the current model alone finds, as `text/TYPE`.
    fn tag(&self, text: &str) -> Result<Vec<String>> {
        found_by(&*model::load(self.folder.path(), &self.setup.model)?, text)
    }
}

fn found_by(model: &model::Model, text: &str) -> Result<Vec<String>> {
    let found = model::entities(&model.score(&[Query { text, wanted: &[] }])?.remove(0).spans);
    Ok(found.iter().map(|(span, index, _)| format!("{}/{}", span.of(text), model.types()[*index])).collect())
}

/// Learns until the trainer rests, and publishes.
fn settle(trainer: &mut Trainer) -> Result<Option<String>> {
    while trainer.round_due() {
        trainer.work(&mut |_| true)?;
    }
    trainer.checkpoint(json!("settled"))
}

fn tell(trainer: &Trainer, Example { id, time_ms, text, .. }: Example, answer: Answer) -> Result<(), UnusableAnswer> {
    let reply = JoinedAnswer { result_id: id, time_ms, sent_ms: None, text, action: Action::Answer(answer) };
    trainer.data.check(&reply).map(|()| trainer.data.add_answer(reply))
}

fn save(folder: &StateFolder, learner: &Learner) -> Result<()> {
    let (mut state, data) = folder.read(&[])?;
    folder.write_models(&mut state, Some(learner), None)?;
    folder.commit(&mut state, data)
}

fn answer_on(text: &str, word: &str, choice: Choice, shown: &[&str]) -> Answer {
    let span = text.find(word).map(|start| ByteSpan { start, end: start + word.len() }).unwrap();
    Answer::of(span, "ann", choice, shown)
}

#[test]
fn both_methods_learn_the_lists_labels() -> Result<()> {
    for method in [Method::Santa, Method::Ce] {
        let mut world = World::new();
        world.setup.options.method = method;
        world.trained()?;
        assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC"], "{method:?}");
    }
    Ok(())
}

#[test]
fn answers_overrule_the_list_and_add_a_type() -> Result<()> {
    let world = World::new();
    let mut trainer = world.trained()?;
    for example in world.examples() {
        let text = example.text.clone();
        for (word, choice, shown) in [
            ("Rome", Choice::Pick("PER".into()), &["LOC", "PER"][..]),
            ("Di", Choice::NotEntity, &["PER"]),
            ("Kyiv", Choice::NoneShown, &["LOC", "VEHICLE"]),
            ("bus", Choice::Pick("VEHICLE".into()), &[]),
        ] {
            if text.contains(word) {
                tell(&trainer, example.clone(), answer_on(&text, word, choice, shown))?;
            }
        }
    }
    settle(&mut trainer)?;
    assert_eq!(world.tag("Di toured Rome by bus")?, ["Rome/PER", "bus/VEHICLE"]);
    assert_eq!(world.tag("Ada saw Kyiv today")?, ["Ada/PER", "Kyiv/PER"]);
    assert_eq!(world.tag("Bo left Oslo .")?, ["Bo/PER", "Oslo/LOC"]);
    Ok(())
}

#[test]
fn a_round_reports_the_spans_it_used_in_code_points() -> Result<()> {
    let (world, text) = (World::new(), "🎉 Ada saw Oslo");
    let mut trainer = world.open()?;
    tell(&trainer, world.example(text), answer_on(text, "Oslo", Choice::NotEntity, &["LOC"]))?;
    let report = trainer.train_round(&mut |_| true)?;
    let spans: Vec<_> = report
        .spans
        .iter()
        .map(|span| (span.start, span.end, span.r#type.as_deref(), span.source, span.weight))
        .collect();
    assert_eq!(spans, [(2, 5, Some("PER"), "kb", 4.0), (10, 14, None, "feedback", 4.0)]);
    Ok(())
}

#[test]
fn texts_with_few_labels_or_none_give_finite_losses_and_no_model() -> Result<()> {
    let mut world = World::new();
    (world.setup.options.learning_rate, world.setup.options.head_learning_rate) = (0.0, 0.0);
    let mut trainer = world.open()?;
    for text in ["", "nothing here", "Ada", "nothing here", &"Ada saw Oslo . ".repeat(300)] {
        trainer.data.add_example(world.example(text));
        assert!(trainer.train_round(&mut |_| false)?.loss.is_finite());
        assert_eq!(trainer.checkpoint(json!(null))?, None, "the warm-up has not ended");
    }
    world.examples().into_iter().for_each(|example| trainer.data.add_example(example));
    assert_eq!(settle(&mut trainer)?, None, "the gate should hold back a model that has learned nothing");
    Ok(())
}

#[test]
fn a_restart_loses_nothing_that_was_checkpointed() -> Result<()> {
    let world = World::new();
    let state = || {
        anyhow::Ok(serde_json::from_slice::<serde_json::Value>(&std::fs::read(
            world.store().trainer_folder().join("state.json"),
        )?)?)
    };
    let mut trainer = world.trained()?;
    assert!(world.open().err().unwrap().is::<StoreBusy>());
    tell(&trainer, world.example("Bo saw Oslo"), answer_on("Bo saw Oslo", "Bo", Choice::NotEntity, &[]))?;
    assert_eq!(trainer.checkpoint(json!({"offset": 9}))?, None, "nothing was learned since the last version");
    let before = state()?;
    drop(trainer);

    let mut trainer = world.open()?;
    assert_eq!(trainer.position(), &json!({"offset": 9}));
    trainer.checkpoint(json!({"offset": 9}))?;
    assert_eq!(state()?, before);
    assert!(trainer.round_due(), "the answer still waits");
    trainer.train_round(&mut |_| false)?;
    let version = trainer.checkpoint(json!(null))?.unwrap();
    assert_eq!(world.store().card(&version)?.steps, STEPS + 1);
    assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC"]);
    Ok(())
}

#[test]
fn a_checkpoint_keeps_the_weights_the_moments_and_the_average() -> Result<()> {
    let world = World::new();
    let items: Vec<TrainingItem> = world.examples().into_iter().map(TrainingItem::from).collect();
    let everything = |learner: &Learner| {
        let learner::LearnerCheckpoint { snapshot, moments: mut all, .. } = learner.checkpoint().unwrap();
        all.0.extend(snapshot.weights.0);
        Vec::from_iter(all.0.keys().map(|name| (name.clone(), all.values(name).unwrap())))
    };
    let learn = || {
        let mut learner = Learner::new(&world.setup)?;
        learner.learn(&items, &mut |_| true).map(|_| learner)
    };
    let (learner, folder) = (learn()?, StateFolder::lock(&world.store(), &world.setup.options)?);
    save(&folder, &learner)?;
    let resumed = folder.read_learner(&folder.read(&[])?.0, &world.setup)?.unwrap();
    assert_eq!(everything(&resumed).len(), everything(&learner).len());
    for ((name, resumed), (_, saved)) in everything(&resumed).into_iter().zip(everything(&learner)) {
        let is_kept = |(resumed, saved): (&f32, &f32)| match name.split_once('/') {
            _ if !name.starts_with("layers.") || name.ends_with("/average") => resumed == saved,
            Some((_, "mean")) => *resumed == 0.0,
            Some(_) => (resumed - saved).abs() <= saved / 256.0 + f32::MIN_POSITIVE,
            // No weight is further than 0.005 from its average after these steps.
            None => (resumed - saved).abs() <= 2e-5,
        };
        assert!(resumed.iter().zip(&saved).all(is_kept), "{name}");
    }
    assert!(everything(&learn()?) == everything(&learner), "the same seed gives the same weights");
    Ok(())
}

#[test]
fn the_trainer_carries_on_from_a_model_imported_before_or_while_it_runs() -> Result<()> {
    let source = World::new();
    source.trained()?;
    for is_running in [false, true] {
        let world = World::new();
        let running = is_running.then(|| world.open().unwrap());
        world.store().import(source.folder.path())?;
        let mut trainer = running.map_or_else(|| world.open(), Ok)?;
        trainer.data.add_example(world.example("Ada saw Oslo today"));
        trainer.train_round(&mut |_| true)?;
        let card = world.store().card(&trainer.checkpoint(json!(null))?.unwrap())?;
        assert_eq!((card.steps, card.imported_from), (STEPS + 1, None));
        assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC"]);
    }
    Ok(())
}

#[test]
fn an_import_is_adopted_even_if_covered_and_passed_over_if_damaged() -> Result<()> {
    let (source, world) = (World::new(), World::new());
    source.trained()?;
    let (store, mut trainer) = (world.store(), world.open()?);
    let mut learn_a_step = || {
        trainer.data.add_example(world.example("Ada saw Oslo today"));
        trainer.train_round(&mut |_| false)?;
        anyhow::Ok(store.card(&trainer.checkpoint(json!(null))?.unwrap())?.steps)
    };
    let (mut covering, _) = model::Snapshot::read(&store.folder(&store.import(source.folder.path())?))?;
    covering.card = Default::default();
    store.publish(&covering)?;
    assert_eq!(learn_a_step()?, STEPS + 1);

    std::fs::write(store.folder(&store.import(source.folder.path())?).join("weights.safetensors"), "damaged")?;
    assert_eq!(learn_a_step()?, STEPS + 2);
    Ok(())
}

#[test]
fn an_answer_on_more_words_than_the_model_scores_is_refused() -> Result<()> {
    let (world, text) = (World::new(), "a b c d e f g h i j k");
    let trainer = world.open()?;
    assert!(tell(&trainer, world.example(text), answer_on(text, text, Choice::NotEntity, &[])).is_err());
    assert!(!trainer.round_due());
    Ok(())
}

#[test]
fn a_new_type_changes_no_answer_until_it_is_taught() -> Result<()> {
    let world = World::new();
    let mut learner = Learner::new(&world.setup)?;
    let items: Vec<TrainingItem> = world.examples().into_iter().map(TrainingItem::from).collect();
    (0..6).try_for_each(|_| learner.learn(&items, &mut |_| true).map(drop))?;
    learner.add_types(["SHIP", "LOC", "ROBOT"])?;
    let (candidate, _) = learner.candidate()?;
    assert_eq!(candidate.definition.types, ["LOC", "PER", "ROBOT", "SHIP"]);
    world.store().publish(&candidate)?;
    assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC"]);
    Ok(())
}
