//! How the trainer guards itself: the gate, going back, resting, and self-training.

use std::fs;

use super::*;
use crate::kb::{List, Row};
use crate::model::{Card, Snapshot};

impl World {
    fn newest_card(&self) -> Result<Card> {
        self.store().card(&self.store().newest()?.unwrap())
    }

    /// Words with the suffix `/TYPE` are names.
    pub(super) fn set_gold(&mut self, sentences: &[&str]) -> Result<()> {
        let row = |word: &str| {
            word.split_once('/').map_or(format!("{word} O\n"), |(name, kind)| format!("{name} B-{kind}\n"))
        };
        let path = self.folder.path().join("gold.conll");
        fs::write(
            &path,
            sentences.iter().map(|one| one.split(' ').map(row).collect::<String>() + "\n").collect::<String>(),
        )?;
        self.setup.options.gold = Some(path);
        Ok(())
    }

    /// A trainer that is past the start of self-training, and has learned all that it was given.
    fn self_trained(&self) -> Result<Trainer> {
        let mut trainer = self.trained()?;
        for _ in 0..2 {
            self.examples().into_iter().for_each(|example| trainer.data.add_example(example));
            settle(&mut trainer)?;
        }
        Ok(trainer)
    }
}

#[test]
fn a_card_says_what_was_learned_and_why_it_was_published() -> Result<()> {
    let world = World::new();
    world.trained()?;
    let card = world.newest_card()?;
    assert_eq!((card.new_texts, card.steps, card.kb_version.as_deref()), (96, STEPS, world.setup.kb.version()));
    let gate = card.gate.unwrap();
    assert_eq!((gate.passed, gate.rival.as_deref(), gate.evidence.as_deref()), (true, Some("list"), Some("estimate")));
    assert!(gate.f1.is_none() && gate.fit.unwrap() >= gate.rival_fit.unwrap() && gate.agreement > 99.0, "{gate:?}");
    Ok(())
}

#[test]
fn a_gold_file_holds_back_a_model_that_is_worse_than_the_list_or_than_the_one_served() -> Result<()> {
    // The labels call Rome and the bus people, against the list that serves and against the gold file.
    let mislabelled = |world: &World| {
        let mut examples = world.examples();
        for Example { text, labels, .. } in &mut examples {
            labels
                .iter_mut()
                .filter(|label| label.span.of(text) == "Rome")
                .for_each(|label| label.types = vec!["PER".into()]);
            let bus = text.find("bus").map(|start| ByteSpan { start, end: start + 3 });
            labels.extend(bus.map(|span| Label::new(span, "PER")));
        }
        examples
    };
    for has_incumbent in [false, true] {
        let mut world = World::new();
        world.set_gold(&["Ada/PER saw Rome/LOC today", "Bo/PER left Rome/LOC by bus"])?;
        world.setup.options.reservoir_texts = 96;
        let mut trainer = if has_incumbent { world.trained()? } else { world.open()? };
        let served = world.store().newest()?;
        for _ in 0..12 {
            mislabelled(&world).into_iter().for_each(|example| trainer.data.add_example(example));
            trainer.train_round(&mut |_| true)?;
        }
        assert_eq!((trainer.publish()?, world.store().newest()?), (None, served), "{has_incumbent}");
        if has_incumbent {
            let gate = world.newest_card()?.gate.unwrap();
            assert_eq!((gate.evidence.as_deref(), gate.f1), (Some("gold"), Some(100.0)));
        }
    }
    Ok(())
}

#[test]
fn an_import_that_a_pin_keeps_is_not_adopted_again() -> Result<()> {
    let (source, mut world) = (World::new(), World::new());
    source.trained()?;
    world.setup.options.keep_versions = 2;
    let store = world.store();
    store.pin(&store.import(source.folder.path())?)?;
    store.import(source.folder.path())?;
    let mut trainer = world.open()?;
    for step in 1..=4 {
        trainer.data.add_example(world.example("Ada saw Oslo today"));
        trainer.train_round(&mut |_| false)?;
        assert_eq!(store.card(&trainer.publish()?.unwrap())?.steps, STEPS + step);
    }
    Ok(())
}

#[test]
fn a_gold_file_without_names_is_refused() -> Result<()> {
    let mut world = World::new();
    world.set_gold(&["nothing here"])?;
    assert!(format!("{:#}", world.open().err().unwrap()).contains("gold.conll has no tagged entity"));
    Ok(())
}

#[test]
fn weights_that_have_collapsed_or_are_not_numbers_give_way_to_the_last_good_model() -> Result<()> {
    for bias in [[90.0_f32, 0.0, 0.0], [f32::NAN; 3]] {
        let world = World::new();
        drop(world.trained()?);
        let (good, folder) =
            (world.store().newest()?.unwrap(), StateFolder::lock(&world.store(), &world.setup.options)?);
        let (mut ruined, _) = Snapshot::read(&world.store().folder(&good))?;
        ruined.weights.insert("head.classes.bias", Tensor::new(&bias, &Device::Cpu)?);
        ruined.card.steps += 10;
        save(&folder, &Learner::starting_from(&world.setup, ruined)?)?;
        drop(folder);

        let mut trainer = world.open()?;
        let mut learn_a_round = || {
            world.examples().into_iter().for_each(|example| trainer.data.add_example(example));
            trainer.train_round(&mut |_| true)?;
            trainer.checkpoint(json!(null))
        };
        assert_eq!(learn_a_round()?, None);
        assert_eq!(world.store().card(&learn_a_round()?.unwrap())?.steps, STEPS + 15);
        assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC"]);
    }
    Ok(())
}

#[test]
fn the_trainer_rests_on_texts_that_it_can_already_tag_and_wakes_for_a_new_type() -> Result<()> {
    let world = World::new();
    let mut trainer = world.self_trained()?;
    trainer.data.add_example(world.example("Cy saw Kyiv today"));
    assert_eq!(trainer.train_round(&mut |_| true)?.texts, 0);

    let label = |text: &str| text.find("bus").map(|start| Label::new(ByteSpan { start, end: start + 3 }, "VEHICLE"));
    for _ in 0..3 {
        for mut example in world.examples() {
            example.labels.extend(label(&example.text));
            trainer.data.add_example(example);
        }
        settle(&mut trainer)?;
    }
    assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC", "bus/VEHICLE"]);
    Ok(())
}

#[test]
fn a_name_that_the_list_has_lost_outlives_self_training_but_not_plain_cross_entropy() -> Result<()> {
    for (method, expected) in [(Method::Santa, &["Di/PER", "Lima/LOC"][..]), (Method::Ce, &["Di/PER"])] {
        let mut world = World::new();
        world.setup.options =
            Options { method, rest: false, min_agreement: 0.0, reservoir_texts: 96, ..world.setup.options };
        world.setup.options.parts.swaps = false;
        let mut trainer = world.self_trained()?;
        for _ in 0..20 {
            for mut example in world.examples() {
                example.labels.retain(|label| label.span.of(&example.text) != "Lima");
                trainer.data.add_example(example);
            }
            trainer.train_round(&mut |_| true)?;
        }
        trainer.publish()?;
        assert_eq!(world.tag("Di toured Lima by bus")?, expected, "{method:?}");
    }
    Ok(())
}

#[test]
fn a_version_carries_the_letter_case_that_its_stream_has_shown() -> Result<()> {
    let mut world = World::new();
    let mut list = List::default();
    for (names, r#type) in [(PEOPLE, "PER"), (PLACES, "LOC")] {
        names.into_iter().try_for_each(|surface| list.add(Row { surface, r#type, ..Row::default() }))?;
    }
    world.setup.kb = Arc::new(KnowledgeBase::join([&list], &List::default(), None)?);
    let mut trainer = world.open()?;
    let beans = ["Ada likes lima and Oslo", "Bo likes lima and Rome", "Cy likes lima and Kyiv", "Di saw lima and Oslo"];
    world.examples().into_iter().for_each(|example| trainer.data.add_text(example.id, 7, example.text));
    beans.into_iter().cycle().take(40).for_each(|text| trainer.data.add_text(text.into(), 7, text.into()));
    settle(&mut trainer)?;
    drop(trainer);

    let model = model::load(world.folder.path(), &world.setup.model)?;
    assert_eq!(model.authority().casing.everyday_names, ["lima".into()].into());
    assert_eq!((world.setup.kb.find("saw lima").len(), world.open()?.data.kb().find("saw lima").len()), (1, 0));
    assert!(!world.open()?.round_due(), "a restart changes no label");
    Ok(())
}
