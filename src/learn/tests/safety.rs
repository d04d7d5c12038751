//! The ways back, and types that leave.

use super::*;
use crate::model::CardFile;
use crate::records::TextKey;
use crate::tag::{self, Tagger};

const SENTENCE: &str = "Di toured Rome by bus";

impl World {
    fn newest(&self) -> Result<CardFile> {
        self.store().card_file(&self.store().newest()?.unwrap())
    }

    /// What the list and the current model find together.
    fn served(&self, text: &str) -> Result<String> {
        let tagger = Tagger::new(self.setup.kb.clone(), tag::Options::default());
        tagger.load_model(&model::ModelFolder::locate(self.folder.path())?, &self.setup.model)?;
        let input = tag::Input { source: Default::default(), time: Default::default(), text: text.into() };
        let entities = tagger.tag(&[input])?.results.remove(0).entities;
        Ok(Vec::from_iter(entities.iter().map(|one| format!("{}/{}", one.text, one.r#type))).join(" "))
    }

    /// Ann calls `word` a `name` in every text.
    fn answer_all(&self, trainer: &mut Trainer, word: &str, name: &str) -> Result<()> {
        for example in self.examples().into_iter().filter(|example| example.text.contains(word)) {
            tell(trainer, example.clone(), answer_on(&example.text, word, Choice::Pick(name.into()), &[]))?;
        }
        settle(trainer).map(drop)
    }

    fn learn_more(&self, trainer: &mut Trainer) -> Result<Option<String>> {
        self.examples().into_iter().for_each(|example| trainer.data.add_example(example));
        settle(trainer)
    }

    fn decide(&self, trainer: &Trainer, status: UserStatus) -> Result<()> {
        Overrides::write(&self.store(), &["ann".into()], status)?;
        trainer.data.set_overrides(Overrides::read(&self.store())?);
        Ok(())
    }

    fn set_list(&mut self, rows: &[(&str, &str)]) {
        self.setup.kb = Arc::new(KnowledgeBase::of(rows));
    }
}

#[test]
fn a_rollback_lasts_across_a_restart_until_the_user_is_restored() -> Result<()> {
    let mut world = World::new();
    (world.setup.options.rest, world.setup.options.keep_versions) = (false, 99);
    let mut trainer = world.trained()?;
    world.answer_all(&mut trainer, "Rome", "PER")?;
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/PER", "one reviewer mends a list entry");

    let taught = world.newest()?.version;
    world.store().roll_back(None)?;
    for _ in 0..2 {
        assert!(world.learn_more(&mut trainer)?.is_some());
        assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/LOC");
        drop(trainer);
        trainer = world.open()?;
    }
    let ann = trainer.data.users().remove("ann").unwrap();
    assert!(ann.suspended > 0 && ann.suspended == ann.answers, "{ann:?}");

    world.decide(&trainer, UserStatus::Estimated)?;
    settle(&mut trainer)?;
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/PER");

    world.store().roll_back(Some(taught))?;
    world.learn_more(&mut trainer)?;
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/PER", "that version had learned them");
    Ok(())
}

#[test]
fn setting_a_user_aside_takes_their_model_and_corrections_out_of_service_and_erases_nothing() -> Result<()> {
    let world = World::new();
    let mut trainer = world.trained()?;
    let before = world.newest()?.version;
    world.answer_all(&mut trainer, "Rome", "PER")?;
    let (taught, text) = (world.newest()?.version, world.examples().into_iter().find(|one| one.text.contains("Rome")));
    let key = TextKey::of(&text.unwrap().text);
    let corrections = |trainer: &Trainer| {
        trainer.data.take_corrections(1, 999).into_iter().find(|one| one.0 == key).map(|one| one.1.corrections.len())
    };
    assert_eq!(corrections(&trainer), Some(1));

    world.decide(&trainer, UserStatus::SetAside)?;
    assert_eq!(corrections(&trainer), Some(0));
    trainer.publish()?;
    let card = world.newest()?.card;
    assert_eq!((card.imported_from, card.replaces), (Some(before), Some(taught)));
    assert!(card.rollback.unwrap().reason.contains("no longer trusted"));
    world.learn_more(&mut trainer)?;
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/LOC");

    world.decide(&trainer, UserStatus::Estimated)?;
    settle(&mut trainer)?;
    assert_eq!((corrections(&trainer), world.served(SENTENCE)?.as_str()), (Some(1), "Di/PER Rome/PER"));
    Ok(())
}

#[test]
fn a_version_that_a_new_gold_file_shows_to_be_worse_gives_way_but_a_pin_stays() -> Result<()> {
    let mut world = World::new();
    let mut trainer = world.trained()?;
    let best = world.newest()?.version;
    world.answer_all(&mut trainer, "Rome", "PER")?;
    // As if it had passed a little behind the first.
    let (mut worse, _) = model::read_model(world.folder.path())?;
    worse.card.gate.as_mut().unwrap().best = Some(best.clone());
    let worse = world.store().publish(&worse)?;
    world.store().pin(&worse)?;
    drop(trainer);

    world.set_gold(&["Ada/PER saw Rome/LOC today", "Bo/PER left Rome/LOC by bus"])?;
    let mut trainer = world.open()?;
    world.learn_more(&mut trainer)?;
    let card = world.newest()?.card;
    assert_eq!((card.imported_from, card.rollback.is_some()), (Some(best), true));
    assert_eq!(world.store().current()?, Some(worse));
    world.store().unpin()?;
    assert!(world.learn_more(&mut trainer)?.is_some());
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/LOC");
    Ok(())
}

#[test]
fn a_type_leaves_with_the_list_and_one_from_answers_only_when_it_is_retired() -> Result<()> {
    let mut world = World::new();
    let mut trainer = world.trained()?;
    world.answer_all(&mut trainer, "bus", "BUS")?;
    let whole = world.setup.kb.clone();
    world.set_list(&PEOPLE.map(|name| (name, "PER")));
    trainer.set_list(world.setup.kb.clone());
    assert!(trainer.publish()?.is_some(), "with no window between");
    assert_eq!(world.served(SENTENCE)?, "Di/PER bus/BUS");
    let pick = answer_on(SENTENCE, "Rome", Choice::Pick("LOC".into()), &[]);
    assert_eq!(tell(&trainer, world.example(SENTENCE), pick).unwrap_err().code, "unknown_type");
    world.learn_more(&mut trainer)?;
    assert_eq!(world.served(SENTENCE)?, "Di/PER bus/BUS");
    drop(trainer);

    (world.setup.kb, world.setup.options.retired_types) = (whole, vec!["BUS".into()]);
    let mut trainer = world.open()?;
    assert!(trainer.publish()?.is_some() && trainer.publish()?.is_none());
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/LOC");
    Ok(())
}

#[test]
fn an_imported_models_types_do_not_follow_the_list() -> Result<()> {
    let (source, mut world) = (World::new(), World::new());
    source.trained()?;
    world.store().import(source.folder.path())?;
    world.set_list(&PEOPLE.map(|name| (name, "PER")));
    assert_eq!(world.open()?.publish()?, None);
    assert_eq!(world.served(SENTENCE)?, "Di/PER Rome/LOC");
    Ok(())
}
