//! A simulated reviewer audits random samples of a stream whose true accuracy is known.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use rand::prelude::*;

use super::*;
use crate::eval::Found;
use crate::feedback::{Overrides, UserStatus};
use crate::model::ModelStore;
use crate::records::Erasure;
use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

const TRIALS: usize = 400;

/// A text's truth, and what each of two versions finds.
type Tagged = (Labelled, [Vec<Found>; 2]);

/// Each name recurs up to `repeats` times in its text, and is missed or mistyped at all its mentions or at none.
fn stream(names: usize, repeats: usize, error_rate: f64, rng: &mut StdRng) -> Vec<Tagged> {
    let mut text = |_| {
        let (mut entities, mut found) = (Vec::new(), [Vec::new(), Vec::new()]);
        let difficulty = error_rate * if rng.random_bool(0.2) { 3.0 } else { 0.5 };
        for _ in 0..rng.random_range(0..=names) {
            let r#type = if rng.random_bool(0.1) { "RARE" } else { "USUAL" };
            let (luck, is_missed) = (rng.random::<f64>(), rng.random::<bool>());
            for _ in 0..rng.random_range(1..=repeats) {
                let span = ByteSpan { start: entities.len(), end: entities.len() + 1 };
                entities.push((span, r#type.into()));
                for (found, skill) in found.iter_mut().zip([1.0, 0.7]) {
                    let said = if luck > skill * difficulty { Some(r#type) } else { (!is_missed).then_some("USUAL") };
                    found.extend(said.map(|name| Found { span, r#type: name.into(), kb_id: None }));
                }
            }
        }
        (Labelled { text: String::new(), entities }, found)
    };
    (0..20_000).map(&mut text).collect()
}

fn audit<'a>(texts: impl Iterator<Item = &'a Tagged> + Clone) -> AuditReport {
    let version = |side: usize| (side.to_string(), texts.clone().map(|(_, found)| found[side].clone()).collect());
    AuditReport::new(&Vec::from_iter(texts.clone().map(|(gold, _)| gold.clone())), &[0, 1].map(version))
}

fn estimates(report: &AuditReport) -> [Option<Estimate>; 4] {
    let (version, gain) = (&report.versions[0], report.comparisons.first().map(|one| one.f1_gain));
    [version.overall.precision, version.overall.recall, version.types.get("RARE").and_then(|one| one.recall), gain]
}

#[test]
fn the_intervals_hold_the_truth_on_sentences_and_on_articles_and_are_no_wider_than_they_must_be() {
    let mut rng = StdRng::seed_from_u64(0);
    for (names, repeats, error_rate, audited) in
        [(3, 1, 0.2, 30), (3, 1, 0.05, 200), (15, 6, 0.2, 10), (15, 6, 0.05, 30), (15, 6, 0.3, 100)]
    {
        let stream = stream(names, repeats, error_rate, &mut rng);
        let truth = estimates(&audit(stream.iter())).map(|estimate| estimate.unwrap().value);
        let (mut covered, mut recalls, mut margin) = ([0; 4], Vec::new(), 0.0);
        for _ in 0..TRIALS {
            let sample = estimates(&audit(Vec::from_iter(stream.choose_multiple(&mut rng, audited)).into_iter()));
            for ((covered, estimate), truth) in covered.iter_mut().zip(sample).zip(truth) {
                *covered += usize::from(estimate.is_none_or(|one| (one.low..=one.high).contains(&truth)));
            }
            recalls.push(sample[1].unwrap().value);
            margin += sample[1].unwrap().margin() / TRIALS as f64;
        }
        let spread = (recalls.iter().map(|one| (one - truth[1]).powi(2)).sum::<f64>() / TRIALS as f64).sqrt();
        let case = format!("{audited} texts of {names} names: {covered:?} of {TRIALS}, ±{margin:.1} for {spread:.1}");
        assert!(covered.iter().all(|&covered| 100 * covered >= 92 * TRIALS), "{case}");
        assert!(margin < 2.0 * 1.96 * spread, "{case}");
    }
}

#[test]
fn so_many_more_texts_reach_the_goal() {
    let stream = stream(3, 1, 0.2, &mut StdRng::seed_from_u64(1));
    let first = audit(stream[..60].iter());
    let more = first.versions[0].overall.more_texts;
    let margin = audit(stream[..60 + more].iter()).versions[0].overall.recall.unwrap().margin();
    assert!(more > 0 && (margin - GOAL).abs() < 1.0, "{more} more give ±{margin}");
    assert!(first.comparisons[0].more_texts > 0);
    let all = audit(stream.iter());
    assert!(all.comparisons[0].f1_gain.low > 0.0);
    assert_eq!([all.comparisons[0].more_texts, all.versions[0].overall.more_texts], [0, 0]);
}

#[test]
fn the_latest_audit_of_a_text_counts_unless_its_user_is_set_aside_or_forgotten() {
    let folder = tempfile::tempdir().unwrap();
    let store = ModelStore::new(folder.path());
    for (second, user, r#type) in [(1, "ana", "LOC"), (2, "bo", "PER")] {
        let entities = vec![AuditedEntity { start: 0, end: 3, r#type: r#type.into() }];
        let time = DateTime::<Utc>::from_timestamp(second, 0).unwrap();
        Audits::new(&store)
            .add(&Audit {
                result: "r".into(),
                source: Default::default(),
                user: user.into(),
                time,
                text: "Åre".into(),
                entities,
            })
            .unwrap();
    }
    store.store().write("audits/damaged.json", &b"{"[..]).unwrap();
    let gold =
        |overrides| Vec::from_iter(Audits::read(&store).unwrap().gold(overrides).into_iter().map(|one| one.entities));
    let only = |name: &str| [[(ByteSpan { start: 0, end: 4 }, name.to_owned())]];
    let (nobody, mut bo) = (Overrides::default(), Overrides::default());
    bo.set("bo", UserStatus::SetAside);
    assert_eq!(gold(&nobody), only("PER"));
    assert_eq!(gold(&bo), only("LOC"));
    let erasure = Erasure::new(&BTreeSet::new(), &["bo".into()].into());
    assert_eq!(Audits::read(&store).unwrap().erase(&erasure).unwrap(), 1);
    assert_eq!(gold(&nobody), only("LOC"));
}
