//! Early exits, on a random encoder of four layers and a language of numbered words.

use std::ops::Range;

use super::*;
use crate::model::{Encoder, Model, Shape, Snapshot, Transformer, WeightSource, random_model};

const PEOPLE: Range<usize> = 4..8;
const PLACES: Range<usize> = 8..12;
const PLAIN: Range<usize> = 12..24;

fn sentences(count: usize, seed: u64) -> Vec<String> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut sentence = |_| {
        let mut kinds = [vec![PEOPLE, PLACES], vec![PLAIN; 12]].concat();
        kinds.shuffle(&mut rng);
        Vec::from_iter(kinds.into_iter().map(|kind| format!("w{}", rng.random_range(kind)))).join(" ")
    };
    (0..count).map(&mut sentence).collect()
}

fn trained() -> Result<(Setup, Learner)> {
    let mut setup = World::new().setup;
    let listed = |words: Range<usize>, r#type| words.map(move |word| (format!("w{word}"), r#type));
    let names = Vec::from_iter(listed(PEOPLE, "PER").chain(listed(PLACES, "LOC")));
    setup.kb = Arc::new(KnowledgeBase::of(&Vec::from_iter(names.iter().map(|(name, r#type)| (&name[..], *r#type)))));
    setup.options.parts.disguises = false;
    setup.options.rest = false;

    let sizes = Transformer { positions: 64, layers: 4, heads: 4, inner_width: 64, norm_epsilon: 1e-5 };
    let encoder = Encoder::Transformer(sizes);
    let shape = Shape { vocabulary: PLAIN.end, width: 64, encoder, span_width: 32, max_span_words: 2 };
    let (untrained, _) = random_model(shape, vec!["LOC".into(), "PER".into()], &mut StdRng::seed_from_u64(0))?;
    let mut learner = Learner::starting_from(&setup, untrained)?;
    let item = |text| TrainingItem::from(Example::from_list(String::new(), 0, text, &setup.kb));
    learner.learn(&Vec::from_iter(sentences(1600, 1).into_iter().map(item)), &mut |_| true)?;
    Ok((setup, learner))
}

fn exits(snapshot: &Snapshot) -> Vec<String> {
    snapshot.weights.names().into_iter().filter(|name| name.ends_with(".probe.weight")).collect()
}

#[test]
fn most_plain_words_exit_and_the_same_names_are_found() -> Result<()> {
    let (setup, mut learner) = trained()?;
    let (snapshot, candidate) = learner.candidate()?;
    assert_eq!(exits(&snapshot), ["exits.2.probe.weight", "exits.3.probe.weight"]);

    let folder = TempDir::new()?;
    ModelStore::new(folder.path()).publish(&snapshot)?;
    let exiting = model::load(folder.path(), &setup.model)?;
    let whole = model::load(folder.path(), &model::Options { early_exit: false, ..setup.model.clone() })?;
    let texts = sentences(50, 2);
    let names = |model: &Model| -> Result<Vec<_>> { texts.iter().map(|text| found_by(model, text)).collect() };
    let (expected, found) = (names(&whole)?, names(&exiting)?);
    assert!(expected.concat().len() > 50, "{expected:?}");
    assert!(found.iter().zip(&expected).filter(|(found, expected)| found != expected).count() <= 3, "{found:?}");
    assert_eq!(names(&candidate)?, found);

    // A head that takes every span for a name shows which words reach it.
    let mut eager = snapshot.weights.clone();
    eager.insert("head.classes.bias", Tensor::new(&[0.0_f32, 99.0, 99.0], &Device::Cpu)?);
    let eager = Model::new(String::new(), &snapshot.definition, &eager, &setup.model)?;
    let logits = eager.logits(&Vec::from_iter(texts.iter().map(|text| Query { text, wanted: &[] })))?;
    let spans: usize = logits.iter().map(|text| text.spans.len()).sum();
    assert!((100..1000).contains(&spans), "{spans} of the 1,350 spans were scored");

    let resumed = Learner::starting_from(&setup, snapshot)?;
    assert!(exits(&resumed.checkpoint()?.snapshot).is_empty());

    learner.add_types(["ORG"])?;
    assert!(exits(&learner.candidate()?.0).is_empty(), "nothing shows that exits would spare the new type");
    Ok(())
}
