use std::collections::HashMap;

use super::*;
use crate::feedback::{Answer, Choice, Label};
use crate::text::ByteSpan;

const SPAN: ByteSpan = ByteSpan { start: 0, end: 1 };

fn example(n: usize) -> Example {
    Example { id: n.to_string(), text: format!("text {n}"), ..Example::default() }
}

fn answer(user: &str, choice: Choice) -> Answer {
    Answer::of(SPAN, user, choice, &[])
}

fn buffer_of(texts: usize) -> (ReplayBuffer, AnswerSet, Options, StdRng) {
    let options = Options { window_texts: 100, reservoir_texts: 400, replay_passes: 3, ..Options::default() };
    let (mut buffer, mut rng) = (ReplayBuffer::default(), StdRng::seed_from_u64(1));
    (0..texts).for_each(|n| buffer.add(example(n), false, &options, &mut rng));
    (buffer, AnswerSet::default(), options, rng)
}

fn due(buffer: &ReplayBuffer, answers: &AnswerSet, options: &Options) -> usize {
    buffer.due(options) + answers.due(options.replay_passes)
}

fn next_round(
    buffer: &mut ReplayBuffer,
    answers: &mut AnswerSet,
    options: &Options,
    rng: &mut StdRng,
) -> Vec<TrainingItem> {
    buffer.take_round(answers.select(options.replay_limits()), answers, options, rng)
}

#[test]
fn a_burst_is_replayed_evenly_and_then_the_trainer_rests() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(350);
    let (mut uses, mut new) = (HashMap::new(), 0);
    while due(&buffer, &answers, &options) > 0 {
        let round = next_round(&mut buffer, &mut answers, &options, &mut rng);
        assert!((1..=120).contains(&round.len()));
        new += round.iter().filter(|item| item.is_new).count();
        round.into_iter().for_each(|item| *uses.entry(item.example.id).or_insert(0) += 1);
    }
    assert_eq!((uses.len(), new), (350, 350));
    assert!(uses.values().all(|&count| count >= 3) && uses.values().sum::<usize>() <= 3 * 350 * 6 / 5);
}

#[test]
fn a_repeat_is_dropped_unless_its_labels_have_changed() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(3);
    (0..1000).for_each(|_| buffer.add(example(1), false, &options, &mut rng));
    assert_eq!(due(&buffer, &answers, &options), 3);
    let labels = vec![Label::new(SPAN, "LOC")];
    buffer.add(Example { labels, ..example(1) }, false, &options, &mut rng);
    buffer.add(example(1), false, &Options { skip_repeats: false, ..options.clone() }, &mut rng);
    assert_eq!(due(&buffer, &answers, &options), 5);
    next_round(&mut buffer, &mut answers, &options, &mut rng);
    (0..1000).for_each(|_| buffer.add(example(2), true, &options, &mut rng));
    assert_eq!(buffer.fresh.len(), 1);
}

#[test]
fn a_changed_list_relabels_what_is_kept_and_makes_it_due() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(50);
    while due(&buffer, &answers, &options) > 0 {
        next_round(&mut buffer, &mut answers, &options, &mut rng);
    }
    buffer.relabel(&KnowledgeBase::of(&[("text 7", "BOOK")]), &options);
    let [item] = &next_round(&mut buffer, &mut answers, &options, &mut rng)[..] else { panic!("one text has changed") };
    assert_eq!(item.entities().map(|(span, _)| span.of(item.text())).collect::<Vec<_>>(), ["text 7"]);
}

#[test]
fn texts_that_have_had_their_passes_come_back_beside_a_new_topic() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(300);
    while due(&buffer, &answers, &options) > 0 {
        next_round(&mut buffer, &mut answers, &options, &mut rng);
    }
    (1000..1100).for_each(|n| buffer.add(example(n), false, &options, &mut rng));
    let round = next_round(&mut buffer, &mut answers, &options, &mut rng);
    assert_eq!((round.len(), round.iter().filter(|item| item.example.id.len() < 4).count()), (120, 20));
}

#[test]
fn a_flood_is_sampled_from_end_to_end_in_bounded_memory() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(50_000);
    assert_eq!((buffer.fresh.len(), buffer.reservoir.len()), (100, 400));
    let round = next_round(&mut buffer, &mut answers, &options, &mut rng);
    let early = round.iter().filter(|item| item.example.id.parse::<usize>().unwrap() < 25_000).count();
    assert!((35..=65).contains(&early), "{early}");
}

#[test]
fn long_texts_shorten_the_round_and_the_reservoir() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(0);
    (0..900).for_each(|n| buffer.add(Example { text: format!("{n:25500}"), ..example(n) }, false, &options, &mut rng));
    assert_eq!(next_round(&mut buffer, &mut answers, &options, &mut rng).len(), 1);
    assert!(
        buffer.reservoir.iter().map(|entry| entry.example.text.len()).sum::<usize>() <= 400 * RESERVOIR_BYTES_PER_TEXT
    );
}

#[test]
fn no_answer_is_sampled_away_and_each_is_replayed() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(50_000);
    let on_a_name_of_its_own = Answer { span: ByteSpan { start: 5, end: 11 }, ..answer("ann", Choice::NotEntity) };
    (0..250).for_each(|n| answers.add(example(100_000 + n), on_a_name_of_its_own.clone()));
    let mut uses = HashMap::new();
    while due(&buffer, &answers, &options) > 0 {
        let answered = next_round(&mut buffer, &mut answers, &options, &mut rng)
            .into_iter()
            .filter(|item| !item.answers.is_empty());
        answered.for_each(|item| *uses.entry(item.example.id).or_insert(0) += 1);
    }
    assert_eq!(uses.len(), 250);
    assert!(uses.values().all(|&count| count >= 3));
}

#[test]
fn an_answer_on_a_very_long_text_does_not_keep_the_others_out() {
    let (mut buffer, mut answers, options, mut rng) = buffer_of(350);
    answers.add(Example { text: "x".repeat(200_000), ..example(999) }, answer("ann", Choice::NotEntity));
    let rounds: Vec<_> = (0..20).map(|_| next_round(&mut buffer, &mut answers, &options, &mut rng)).collect();
    assert_eq!(due(&buffer, &answers, &options), 0);
    assert_eq!(rounds.iter().flatten().filter(|item| item.example.id == "999").count(), 3);
}
