//! The trainer on people's answers.

use super::*;

impl World {
    fn types(&self) -> Result<Vec<String>> {
        Ok(self.store().card_file(&self.store().newest()?.unwrap())?.types)
    }
}

fn pick(trainer: &Trainer, example: Example, word: &str, name: &str, user: &str) -> Result<(), UnusableAnswer> {
    let answer = Answer { user: user.into(), ..answer_on(&example.text, word, Choice::Pick(name.into()), &[]) };
    tell(trainer, example, answer)
}

#[test]
fn a_typo_is_no_type_until_a_second_user_makes_it_and_the_settings_add_theirs() -> Result<()> {
    let mut world = World::new();
    drop(world.trained()?);
    world.setup.options.types = vec!["SHIP".into()];
    let mut trainer = world.open()?;
    for (user, expected) in [("ann", "LOC PER SHIP"), ("bo", "LOC PER SHIP BUS")] {
        pick(&trainer, world.example("Ada left Oslo by bus"), "bus", "BUS", user)?;
        settle(&mut trainer)?;
        assert_eq!(world.types()?.join(" "), expected);
    }
    assert_eq!(world.tag("Ada left Oslo by bus")?, ["Ada/PER", "Oslo/LOC", "bus/BUS"]);
    Ok(())
}

#[test]
fn an_allow_list_refuses_other_types() -> Result<()> {
    let mut world = World::new();
    (world.setup.options.types, world.setup.options.only_known_types) = (vec!["SHIP".into()], true);
    let trainer = world.open()?;
    let refusal = |name| pick(&trainer, world.example("Ada"), "Ada", name, "ann").err().map(|error| error.code);
    assert_eq!(["SHIP", "PER", "PRE"].map(refusal), [None, None, Some("unknown_type")]);
    Ok(())
}

#[test]
fn one_users_answers_weigh_no_more_than_the_cap() -> Result<()> {
    let mut world = World::new();
    world.setup.options.user_weight = 5.0;
    let mut trainer = world.open()?;
    for number in 0..41 {
        let user = if number == 0 { "ann" } else { "flood" };
        pick(&trainer, world.example(&format!("Ada saw Oslo {number}")), "Ada", "LOC", user)?;
    }
    let spans = trainer.train_round(&mut |_| true)?.spans;
    let weights: Vec<_> = spans.iter().filter(|span| span.source == "feedback").map(|span| span.weight).collect();
    assert_eq!((weights[0], weights[1..].iter().sum::<f32>()), (1.0, 5.0));
    Ok(())
}

#[test]
fn with_no_list_unanswered_texts_teach_nothing_and_answers_teach_alone() -> Result<()> {
    let mut world = World::new();
    drop(world.trained()?);
    std::fs::remove_dir_all(world.store().trainer_folder())?;
    world.setup.kb = Arc::default();
    let mut trainer = world.open()?;
    world.examples().into_iter().for_each(|example| trainer.data.add_example(example));
    assert_eq!(settle(&mut trainer)?, None);

    for example in world.examples().into_iter().filter(|example| example.text.contains("bus")) {
        pick(&trainer, example, "bus", "BUS", "ann")?;
    }
    let version = settle(&mut trainer)?.unwrap();
    assert_eq!(world.store().card(&version)?.gate.unwrap().evidence.as_deref(), Some("answers"));
    let found = world.tag("Di toured Lima by bus")?;
    assert!(["Di/PER", "Lima/LOC", "bus/BUS"].iter().all(|name| found.contains(&(*name).into())), "{found:?}");
    Ok(())
}

#[test]
fn with_no_list_rejections_alone_never_silence_the_served_model() -> Result<()> {
    let mut world = World::new();
    drop(world.trained()?);
    std::fs::remove_dir_all(world.store().trainer_folder())?;
    world.setup.kb = Arc::default();
    let mut trainer = world.open()?;
    for round in 0..6 {
        for (number, word) in PEOPLE.iter().chain(&PLACES).enumerate() {
            let example = world.example(&format!("{word} {round} {} saw {}", PEOPLE[number % 4], PLACES[number % 4]));
            let answer = answer_on(&example.text, word, Choice::NotEntity, &[]);
            tell(&trainer, example, answer)?;
        }
        settle(&mut trainer)?;
    }
    let found = PEOPLE.iter().zip(PLACES).map(|(who, place)| Ok(world.tag(&format!("So 7 {who} saw {place}"))?.len()));
    assert!(found.sum::<Result<usize>>()? >= 3);
    Ok(())
}

#[test]
fn the_card_has_an_estimate_from_held_answers_which_are_then_learned() -> Result<()> {
    let mut world = World::new();
    world.setup.options.replay_passes = 1;
    let mut trainer = world.open()?;
    for number in 0..1000 {
        let example = world.example(&format!("{} saw {} {number}", PEOPLE[number % 4], PLACES[number / 4 % 4]));
        let answer = answer_on(&example.text, PEOPLE[number % 4], Choice::Pick("PER".into()), &["PER"]);
        tell(&trainer, example, Answer { propensities: vec![0.95], ..answer })?;
    }
    let card = world.store().card(&settle(&mut trainer)?.unwrap())?;
    let acceptance = card.gate.unwrap().acceptance.unwrap();
    assert!(acceptance.doubly_robust.low > 90.0 && acceptance.snips.value == 100.0, "{acceptance:?}");
    assert_eq!(card.answers + acceptance.answers as u64, 1000);
    assert_eq!(world.store().card(&settle(&mut trainer)?.unwrap())?.answers, 1000);
    Ok(())
}

#[test]
fn answers_that_were_saved_without_propensities_are_learned_and_become_corrections() -> Result<()> {
    let world = World::new();
    drop(world.trained()?);
    let path = world.store().trainer_folder().join("state.json");
    let mut state: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    let answer =
        json!({"span": {"start": 0, "end": 2}, "user": "", "verdict": "not_entity", "shown": [], "uniform": false});
    let example = json!({"id": "m", "time_ms": 0, "text": "Bo", "labels": []});
    let answered = json!({"example": example, "answers": [["m", answer]], "uses": 0, "turn": 1});
    let key = xxhash_rust::xxh3::xxh3_64(b"Bo").to_string();
    state["format"] = json!(1);
    state["answers"] = json!(null);
    state["pool"]["answers"] =
        json!({"by_text": {key: answered}, "received": 1, "bytes": 514, "held": [], "unsent": {}, "last_words": {}});
    std::fs::write(&path, state.to_string())?;

    let mut trainer = world.open()?;
    let [(key, crate::records::Corrections { corrections, .. })] = &trainer.data.take_corrections(1, 9)[..] else {
        panic!("one text was answered")
    };
    assert_eq!((*key, corrections.len()), (crate::records::TextKey::of("Bo"), 1));
    assert!(trainer.train_round(&mut |_| true)?.spans.iter().any(|span| span.source == "feedback"));
    Ok(())
}
