//! The trainer on the GPU's path, with the CPU standing in.

use super::*;
use crate::model::DeviceChoice;

#[test]
fn the_gpus_path_learns_in_half_precision_and_hands_its_state_to_the_cpu() -> Result<()> {
    let mut world = World::new();
    world.setup.model.device = DeviceChoice::StandIn(usize::MAX);
    let mut trainer = world.trained()?;
    assert_eq!(world.tag("Di toured Lima by bus")?, ["Di/PER", "Lima/LOC"]);
    let text = "Bo left Oslo by bus";
    tell(&trainer, world.example(text), answer_on(text, "bus", Choice::Pick("VEHICLE".into()), &[]))?;
    settle(&mut trainer)?;
    drop(trainer);

    (world.setup.model.device, world.setup.options.rest) = (DeviceChoice::Cpu, false);
    let mut trainer = world.open()?;
    trainer.data.add_example(world.example("Ada saw Oslo today"));
    trainer.train_round(&mut |_| false)?;
    assert!(trainer.checkpoint(json!(null))?.is_some());
    assert_eq!(world.tag("Di toured Lima today")?, ["Di/PER", "Lima/LOC"]);
    Ok(())
}

#[test]
fn a_step_that_runs_out_of_memory_is_halved_and_no_text_is_lost() -> Result<()> {
    let mut world = World::new();
    (world.setup.options.parts.swaps, world.setup.options.parts.disguises) = (false, false);
    let items = vec![TrainingItem::from(world.example("Ada saw Oslo by bus .")); 16];
    let learn = |memory_tokens| {
        let model = model::Options { device: DeviceChoice::StandIn(memory_tokens), ..Default::default() };
        let mut learner = Learner::new(&Setup { model, ..world.setup.clone() })?;
        let report = learner.learn(&items, &mut |_| true)?;
        anyhow::Ok((report.texts, report.spans[0].weight, learner.candidate()?.0.card.steps))
    };
    // Each text has 8 tokens. Below 128, the candidate is judged on the CPU.
    assert_eq!([learn(128)?, learn(127)?, learn(40)?], [(16, 16.0, 2), (16, 16.0, 4), (16, 16.0, 8)]);
    assert!(format!("{:#}", learn(15).unwrap_err()).contains("too little free memory"));
    Ok(())
}
