//! Checks the gate's estimate of acceptance against the true rate, which only a simulation knows.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rand::prelude::*;
use serde::Serialize;

use super::crowd::Crowd;
use super::{Plan, UserBehaviour};
use crate::feedback::{Action, Answer, Example, JoinedAnswer};
use crate::learn::{Setup, TrainingItem, acceptance};
use crate::model::{Interval, Model, Scorer};
use crate::tag::{self, Tagger};
use crate::text::corpus::Labelled;

/// In each trial: what the gate has after a thousand more have come.
const ANSWERS: usize = 200;

/// Rates run from 0 to 100.
#[derive(Serialize)]
pub struct IntervalCoverage {
    pub true_rate: f32,
    pub trials: usize,
    pub snips: Covered,
    pub doubly_robust: Covered,
}

#[derive(Default, Serialize)]
pub struct Covered {
    /// The trials whose interval holds the true rate.
    pub covered: usize,
    pub mean: f32,
    pub mean_width: f32,
}

fn answers_on(crowd: &mut Crowd, tagger: &Tagger, sentences: &[&Labelled]) -> Result<Vec<Vec<Answer>>> {
    let answer = |joined: JoinedAnswer| match joined.action {
        Action::Answer(answer) => Some(answer),
        Action::Retract { .. } => None,
    };
    let (by_text, _) = crowd.ask(tagger, sentences, None)?;
    Ok(by_text.into_iter().map(|joined| joined.into_iter().filter_map(answer).collect()).collect())
}

/// People answer on the lists of `served`, and the rate is that of `candidate`.
pub fn run(
    plan: &Plan,
    setup: &Setup,
    [served, candidate]: [Arc<Model>; 2],
    test: &[Labelled],
    rng: &mut impl Rng,
) -> Result<IntervalCoverage> {
    // The cache spares the model every trial.
    let tagger = Tagger::new(setup.kb.clone(), tag::Options { cache_bytes: usize::MAX, ..setup.tagger.clone() })
        .with_pretrained(setup.pretrained.clone());
    tagger.set_model(served);
    let mut crowd = Crowd::new(plan.asked, UserBehaviour::default(), &[], rng.random());

    // Every trial asks about the same spans of a sentence.
    let item = |(sentence, answers): (&Labelled, _)| TrainingItem { answers, ..Example::from(sentence.clone()).into() };
    let items: Vec<_> = test.iter().zip(answers_on(&mut crowd, &tagger, &Vec::from_iter(test))?).map(item).collect();
    let predictions =
        acceptance::predict(&candidate, candidate.decoding, &items, &TrainingItem::logits(&items, &candidate)?);
    let predictions: Vec<_> = predictions.into_iter().map(|predictions| predictions.on_answers).collect();
    let (mut right, mut asked) = (0.0, 0.0);
    for ((sentence, item), predictions) in test.iter().zip(&items).zip(&predictions) {
        for (answer, prediction) in item.answers.iter().zip(predictions) {
            right += f32::from(sentence.type_at(answer.span) == prediction.r#type.as_deref());
            asked += 1.0;
        }
    }

    ensure!(asked > 0.0, "--trials needs a model that asks about some span of --test");
    let (true_rate, trials) = (100.0 * right / asked, plan.trials);
    let [mut snips, mut doubly_robust] = <[Covered; 2]>::default();
    for _ in 0..trials {
        let (mut drawn, mut expected) = (Vec::new(), 0);
        while expected < ANSWERS {
            let index = rng.random_range(0..test.len());
            expected += predictions[index].len();
            drawn.push(index);
        }
        let answers = answers_on(&mut crowd, &tagger, &drawn.iter().map(|&index| &test[index]).collect::<Vec<_>>())?;
        let texts = answers.iter().zip(&drawn).map(|(answers, &index)| (&answers[..], &predictions[index][..]));
        let estimate = acceptance::estimate(texts, candidate.types().len()).context("a trial has too few answers")?;
        for (sum, interval) in [(&mut snips, estimate.snips), (&mut doubly_robust, estimate.doubly_robust)] {
            let Interval { value, low, high } = interval;
            sum.covered += usize::from(interval.holds(true_rate));
            sum.mean += value / trials as f32;
            sum.mean_width += (high - low) / trials as f32;
        }
    }
    Ok(IntervalCoverage { true_rate, trials, snips, doubly_robust })
}
