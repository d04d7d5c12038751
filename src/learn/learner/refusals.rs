//! Refusals: spans on which a person has turned down the model's best types, and nobody has picked the true one.

use crate::feedback::count_refusals;
use crate::learn::TrainingItem;

/// The average is divided by one plus this times the square of the share of refusals. A good model has a few too, and
/// needs its whole average.
const HASTE: f32 = 30.0;
/// The share is of at least this many spans, or one refusal in a quiet round would wipe out the average.
const LEAST_SPANS: usize = 50;

/// The length of the moving average for this round. While many spans are refused, their true types are found by
/// showing others in turn, so the served model must not lag behind what has been ruled out.
pub fn average_steps(usual: usize, round: &[TrainingItem]) -> usize {
    // Replay favours refusals, and those were of older models.
    let new = round.iter().filter(|item| item.is_new);
    let marked: usize = new.clone().map(|item| item.marked_spans().len()).sum();
    let refused: usize = new.map(|item| count_refusals(item.answers.iter())).sum();
    let share = refused as f32 / marked.max(LEAST_SPANS) as f32;
    (usual as f32 / (1.0 + HASTE * share * share)).ceil() as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feedback::{Answer, Choice, Example};
    use crate::text::ByteSpan;

    /// Each letter is an answer on the same span: a pick, a `none`, or a `none` on a drawn list.
    fn items(copies: usize, letters: &str, is_new: bool) -> Vec<TrainingItem> {
        let answer = |letter| {
            let choice = if letter == 'p' { Choice::Pick("LOC".into()) } else { Choice::NoneShown };
            Answer { uniform: letter == 'd', ..Answer::of(ByteSpan { start: 0, end: 4 }, "", choice, &["LOC"]) }
        };
        vec![
            TrainingItem { answers: letters.chars().map(answer).collect(), is_new, ..Example::default().into() };
            copies
        ]
    }

    #[test]
    fn the_average_is_short_only_while_many_of_the_new_spans_are_refused() {
        let new = |copies, letters| items(copies, letters, true);
        for (case, round, expected) in [
            ("nothing is marked", [new(5, ""), vec![]], 100),
            ("half are refused", [new(50, "p"), new(50, "n")], 12),
            ("few are", [new(95, "p"), new(5, "n")], 94),
            ("a span counts once", [new(95, "p"), new(5, "nnn")], 94),
            ("drawn lists", [new(50, "p"), new(50, "d")], 100),
            ("a pick settles it", [new(50, "p"), new(50, "np")], 100),
            ("replayed ones are", [new(50, "p"), items(50, "n", false)], 100),
            ("one is, in a quiet window", [new(1, "n"), items(200, "p", false)], 99),
        ] {
            assert_eq!(average_steps(100, &round.concat()), expected, "{case}");
        }
        assert_eq!(average_steps(1, &new(50, "n")), 1);
    }
}
