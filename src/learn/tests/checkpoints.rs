//! The two files of a checkpoint: crashes between them, forgetting, and the format before.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;

use super::*;
use crate::records::Erasure;

const RELEASED_STATE: &str = "tests/fixtures/fe13674/models/trainer/state.json";

impl World {
    /// The JSON files of the trainer's folder, by name.
    fn saved_files(&self) -> Result<BTreeMap<String, String>> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.store().trainer_folder())? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                files.insert(entry.file_name().to_string_lossy().into(), fs::read_to_string(entry.path())?);
            }
        }
        Ok(files)
    }

    fn restore(&self, files: &BTreeMap<String, String>) -> Result<()> {
        let folder = self.store().trainer_folder();
        files.iter().try_for_each(|(name, content)| Ok(fs::write(folder.join(name), content)?))
    }

    /// A text, and an answer of `user` on another.
    fn send(&self, trainer: &Trainer, user: &str) -> Result<()> {
        trainer.data.add_example(self.example(&format!("Bo left Lima for {user}")));
        let text = format!("Ada saw {user}");
        let answer = Answer { user: user.into(), ..answer_on(&text, "Ada", Choice::NotEntity, &[]) };
        Ok(tell(trainer, self.example(&text), answer)?)
    }
}

/// The position, the users who have answered, and how many texts are due.
fn contents(trainer: &Trainer) -> (Value, String, usize) {
    let users = Vec::from_iter(trainer.data.users().into_keys()).join(" ");
    (trainer.position().clone(), users, trainer.data.due_texts())
}

#[test]
fn a_crash_between_the_two_writes_leaves_the_last_checkpoint_whole() -> Result<()> {
    let world = World::new();
    let mut trainer = world.open()?;
    world.send(&trainer, "ann")?;
    trainer.checkpoint(json!(1))?;
    let first = world.saved_files()?;
    world.send(&trainer, "cy")?;
    trainer.checkpoint(json!(2))?;
    drop(trainer);
    // The new answers have been written, and `state.json` has not.
    world.restore(&first)?;
    assert_eq!(world.saved_files()?.len(), 3);

    let mut trainer = world.open()?;
    assert_eq!((contents(&trainer), world.saved_files()?), ((json!(1), "ann".into(), 2), first));
    world.send(&trainer, "cy")?;
    trainer.checkpoint(json!(2))?;
    drop(trainer);
    assert_eq!(contents(&world.open()?), (json!(2), "ann cy".into(), 4));
    Ok(())
}

#[test]
fn what_comes_while_a_checkpoint_is_written_goes_into_the_next() -> Result<()> {
    let mut world = World::new();
    world.setup.options.publish_seconds = 0.0;
    let mut trainer = world.open()?;
    world.send(&trainer, "ann")?;
    let pending = trainer.capture_checkpoint(json!(1));
    world.send(&trainer, "cy")?;
    trainer.commit_checkpoint(pending)?;
    assert!(trainer.checkpoint_due());
    drop(trainer);
    assert_eq!(contents(&world.open()?), (json!(1), "ann".into(), 2));
    Ok(())
}

#[test]
fn a_user_is_forgotten_only_once_the_earlier_file_of_answers_is_gone() -> Result<()> {
    let world = World::new();
    let mut trainer = world.open()?;
    world.send(&trainer, "ann")?;
    trainer.checkpoint(json!(1))?;
    drop(trainer);
    let mut earlier = world.saved_files()?;
    earlier.remove("state.json");

    let erasures = [Erasure::new(&BTreeSet::new(), &["ann".to_owned()].into())];
    let forget = || StateFolder::lock(&world.store(), &world.setup.options)?.read(&erasures).map(drop);
    let has_erased = || Standby::new(&world.store(), &world.setup.options).has_erased(&erasures[0]);
    forget()?;
    // As after a crash just before it was removed.
    world.restore(&earlier)?;
    assert!(!has_erased()?);
    forget()?;
    assert!(has_erased()? && world.saved_files()?.values().all(|content| !content.contains("\"ann\"")));
    Ok(())
}

#[test]
fn a_user_is_forgotten_in_a_store_that_was_copied_without_its_lease() -> Result<()> {
    let world = World::new();
    drop(world.open()?);
    let mut trainer = world.open()?;
    world.send(&trainer, "ann")?;
    trainer.checkpoint(json!(1))?;
    drop(trainer);
    fs::remove_dir_all(world.store().trainer_folder().join("lease"))?;

    let erasures = [Erasure::new(&BTreeSet::new(), &["ann".to_owned()].into())];
    StateFolder::lock(&world.store(), &world.setup.options)?.read(&erasures)?;
    assert!(world.saved_files()?.values().all(|content| !content.contains("\"ann\"")));
    Ok(())
}

#[test]
fn missing_answers_are_an_error_and_not_an_empty_set() -> Result<()> {
    let world = World::new();
    world.open()?.checkpoint(json!(1))?;
    let (answers, _) = world.saved_files()?.pop_first().unwrap();
    fs::remove_file(world.store().trainer_folder().join(answers))?;
    for error in [world.open().err(), saved_users(&world.store()).err()] {
        assert!(error.unwrap().to_string().ends_with("names is missing"));
    }
    Ok(())
}

/// Whether `new` has every field of `old`, with its value.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, old)| keeps(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(a, b)| keeps(a, b))
        }
        _ => new == old,
    }
}

#[test]
fn the_released_state_is_split_into_two_files_and_loses_nothing() -> Result<()> {
    let world = World::new();
    let released = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(RELEASED_STATE))?;
    let folder = StateFolder::lock(&world.store(), &world.setup.options)?;
    world.restore(&[("state.json".into(), released.clone())].into())?;
    let users = || anyhow::Ok(serde_json::to_value(saved_users(&world.store())?)?);
    let users_before = users()?;
    let (mut state, data) = folder.read(&[])?;
    folder.commit(&mut state, data)?;

    let files = world.saved_files()?.into_values().map(|content| serde_json::from_str(&content));
    let [answers, mut state]: [Value; 2] = files.collect::<Result<Vec<_>, _>>()?.try_into().unwrap();
    assert_eq!((&state["format"], &state["pool"]["answers"]), (&json!(2), &Value::Null));
    state["format"] = json!(1);
    state["pool"]["answers"] = answers;
    assert!(keeps(&state, &serde_json::from_str(&released)?));
    assert!(users_before["ann"]["answers"].is_u64() && users()? == users_before);
    Ok(())
}
