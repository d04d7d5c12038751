//! The light encoder: on its own, and as the student of a transformer.

use super::*;
use crate::model::{LIGHT, ModelFolder};

const SENTENCE: &str = "Di toured Lima by bus";
const FOUND: [&str; 2] = ["Di/PER", "Lima/LOC"];

impl World {
    fn distilling() -> Self {
        let mut world = Self::new();
        world.setup.options.distil = Some(true);
        world
    }

    /// Checkpoints as the pipeline does, until neither model has more to learn.
    fn settle_both(&self, trainer: &mut Trainer) -> Result<model::CardFile> {
        settle(trainer)?;
        assert!(trainer.round_due(), "a new teacher gives the student work");
        settle(trainer)?;
        assert!(!trainer.round_due());
        self.newest_file()
    }

    fn with_a_student(&self) -> Result<Trainer> {
        let mut trainer = self.open()?;
        self.examples().into_iter().for_each(|example| trainer.data.add_example(example));
        self.settle_both(&mut trainer).map(|_| trainer)
    }

    fn newest_file(&self) -> Result<model::CardFile> {
        self.store().card_file(&self.store().newest()?.unwrap())
    }
}

#[test]
fn the_light_encoder_learns_from_the_list_alone() -> Result<()> {
    let mut world = World::new();
    world.setup.options.encoder = Some(LIGHT.into());
    world.trained()?;
    assert_eq!(world.tag(SENTENCE)?, FOUND);
    Ok(())
}

#[test]
fn a_student_learns_from_texts_with_no_labels() -> Result<()> {
    let (source, world) = (World::new(), World::new());
    source.trained()?;
    let examples: Vec<_> = world.examples().into_iter().map(|one| Example { labels: Vec::new(), ..one }).collect();
    let setup = Setup { kb: Arc::default(), ..world.setup.clone() };
    let training = OfflineTraining {
        setup: &setup,
        examples: &examples,
        answers: &Default::default(),
        epochs: 10,
        progress: &|_| {},
    };
    let student = training.distil(Arc::new(model::read_model(source.folder.path())?.0))?;
    let different = examples.iter().map(|one| &one.text).collect::<std::collections::BTreeSet<_>>().len() as u64;
    assert_eq!((student.card.new_texts, student.card.texts, student.card.has_passed()), (different, 960, true));
    world.store().publish(&student)?;
    assert_eq!(world.tag(SENTENCE)?, FOUND);
    Ok(())
}

#[test]
fn only_students_are_published_and_answers_reach_both_models_across_a_restart() -> Result<()> {
    let mut world = World::distilling();
    drop(world.with_a_student()?);
    assert_eq!((world.store().newest_first()?.len(), world.tag(SENTENCE)?), (1, FOUND.map(String::from).into()));

    let steps = world.newest_file()?.card.steps;
    world.setup.options.distil = None;
    let mut trainer = world.open()?;
    assert!(!trainer.round_due());
    for example in world.examples().into_iter().filter(|example| example.text.contains("bus")) {
        tell(&trainer, example.clone(), answer_on(&example.text, "bus", Choice::Pick("VEHICLE".into()), &[]))?;
    }
    let file = world.settle_both(&mut trainer)?;
    assert!(file.encoder == LIGHT && file.card.steps > steps && file.card.answers > 0);
    let loaded = ModelFolder::locate(world.folder.path())?.load_version(&world.setup.model, true)?;
    for model in [loaded.light.unwrap(), loaded.transformer.unwrap()] {
        assert_eq!(found_by(&model, SENTENCE)?, ["Di/PER", "Lima/LOC", "bus/VEHICLE"], "{}", model.version());
    }
    Ok(())
}

#[test]
fn the_setting_can_be_switched_on_and_off_over_one_store() -> Result<()> {
    let mut world = World::new();
    drop(world.trained()?);
    world.setup.options.distil = Some(true);
    settle(&mut world.open()?)?;
    assert_eq!((world.newest_file()?.encoder, world.tag(SENTENCE)?), (LIGHT.into(), FOUND.map(String::from).into()));

    world.setup.options.distil = Some(false);
    let mut trainer = world.open()?;
    trainer.data.add_example(world.example("Ada saw Oslo today"));
    settle(&mut trainer)?;
    assert_eq!((world.newest_file()?.teacher, world.tag(SENTENCE)?), (None, FOUND.map(String::from).into()));
    let mut kept = std::fs::read_dir(world.store().trainer_folder())?;
    assert!(!kept.any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with("student")));
    Ok(())
}

#[test]
fn an_imported_student_stays_one_under_its_own_teacher() -> Result<()> {
    let (source, world) = (World::distilling(), World::new());
    source.with_a_student()?;
    let mut trainer = world.open()?;
    world.store().import(source.folder.path())?;
    world.examples().into_iter().for_each(|example| trainer.data.add_example(example));
    let file = world.settle_both(&mut trainer)?;
    assert!(file.encoder == LIGHT && file.card.steps > source.newest_file()?.card.steps);
    assert!(world.store().card(&file.teacher.unwrap())?.steps > STEPS);
    Ok(())
}

#[test]
fn a_student_that_collapses_is_not_published_and_lets_the_trainer_rest() -> Result<()> {
    let mut world = World::distilling();
    // Settings do not allow it, and the first step overflows.
    world.setup.options.light_learning_rate = f32::INFINITY;
    let mut trainer = world.open()?;
    world.examples().into_iter().for_each(|example| trainer.data.add_example(example));
    assert_eq!([settle(&mut trainer)?, settle(&mut trainer)?], [None, None]);
    Ok(())
}

#[test]
fn once_a_tagger_needs_a_student_every_version_has_one_inside_also_after_a_restart() -> Result<()> {
    let world = World::new();
    let mut trainer = world.trained()?;
    let alone = world.newest_file()?;
    assert!(alone.student.is_none() && !trainer.round_due());
    trainer.data.ask_for_a_student();
    settle(&mut trainer)?;
    let file = world.newest_file()?;
    assert_eq!((file.student, file.teacher), (Some(format!("{}/student", file.version)), None));
    assert_eq!((file.encoder, file.card.steps), (alone.encoder, alone.card.steps));
    drop(trainer);

    let mut trainer = world.open()?;
    assert!(!trainer.round_due());
    for example in world.examples().into_iter().filter(|example| example.text.contains("bus")) {
        tell(&trainer, example.clone(), answer_on(&example.text, "bus", Choice::Pick("VEHICLE".into()), &[]))?;
    }
    world.settle_both(&mut trainer)?;
    let loaded = ModelFolder::locate(world.folder.path())?.load_version(&world.setup.model, false)?;
    for model in [loaded.transformer.unwrap(), loaded.light.unwrap()] {
        assert_eq!(found_by(&model, SENTENCE)?, ["Di/PER", "Lima/LOC", "bus/VEHICLE"], "{}", model.version());
    }
    drop(trainer);

    let setup =
        Setup { options: Options { distil: Some(false), ..world.setup.options.clone() }, ..world.setup.clone() };
    let trainer = Trainer::open(&setup, world.store())?;
    trainer.data.ask_for_a_student();
    assert!(!trainer.round_due());
    Ok(())
}

#[test]
fn a_fallback_student_makes_no_version_to_roll_back_to_and_its_damage_spares_the_transformer() -> Result<()> {
    let world = World::new();
    let mut trainer = world.trained()?;
    let first = world.newest_file()?.card.steps;
    trainer.data.add_example(world.example("Ada saw Oslo today"));
    settle(&mut trainer)?;
    assert!(world.newest_file()?.card.steps > first);
    trainer.data.ask_for_a_student();
    let version = settle(&mut trainer)?.unwrap();
    let store = world.store();
    assert!(store.read(&version)?.student.is_some() && store.copy_of(&version, version.clone())?.student.is_none());

    std::fs::write(store.folder(&version).join("student/card.json"), "{")?;
    assert!(store.read(&version)?.student.is_none());
    assert_eq!(store.card(&store.roll_back(None)?)?.steps, first);
    Ok(())
}
