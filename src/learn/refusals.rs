//! Refusals: spans on which a person has turned down the model's best types, and nobody has picked the true one.

use std::collections::BTreeSet;

use super::{Answer, Lesson, Verdict};

/// The average is divided by one plus this times the square of the share of refusals. A good model has a few too, and
/// needs its whole average.
const HASTE: f32 = 30.0;
/// The share is of at least this many spans, or one refusal in a quiet window would wipe out the average.
const LEAST_SPANS: usize = 50;

/// Counts those of one text. A drawn list may lack the best types, so a `none` on it is left out.
pub fn count<'a>(answers: impl Iterator<Item = &'a Answer> + Clone) -> usize {
    let picked: BTreeSet<_> = answers.clone().filter(|one| one.picked().is_some()).map(|one| one.span).collect();
    let refused = answers.filter(|one| one.verdict == Verdict::NoneShown && !one.uniform);
    refused.map(|one| one.span).collect::<BTreeSet<_>>().difference(&picked).count()
}

/// The length of the moving average for this window. While many spans are refused, their true types are found by
/// showing others in turn, so the served model must not lag behind what has been ruled out.
pub fn average_steps(usual: usize, window: &[Lesson]) -> usize {
    // Replay favours refusals, and those were of older models.
    let new = window.iter().filter(|lesson| lesson.is_new);
    let marked: usize = new.clone().map(|lesson| lesson.marked_spans().len()).sum();
    let refused: usize = new.map(|lesson| count(lesson.answers.iter())).sum();
    let share = refused as f32 / marked.max(LEAST_SPANS) as f32;
    (usual as f32 / (1.0 + HASTE * share * share)).ceil() as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::Example;
    use crate::text::ByteSpan;

    /// Each letter is an answer on the same span: a pick, a `none`, or a `none` on a drawn list.
    fn lessons(copies: usize, letters: &str, is_new: bool) -> Vec<Lesson> {
        let answer = |letter| {
            let verdict = if letter == 'p' { Verdict::Pick("LOC".into()) } else { Verdict::NoneShown };
            Answer { uniform: letter == 'd', ..Answer::of(ByteSpan { start: 0, end: 4 }, "", verdict, &["LOC"]) }
        };
        vec![Lesson { answers: letters.chars().map(answer).collect(), is_new, ..Example::default().into() }; copies]
    }

    #[test]
    fn the_average_is_short_only_while_many_of_the_new_spans_are_refused() {
        let new = |copies, letters| lessons(copies, letters, true);
        for (case, window, expected) in [
            ("nothing is marked", [new(5, ""), vec![]], 100),
            ("half are refused", [new(50, "p"), new(50, "n")], 12),
            ("few are", [new(95, "p"), new(5, "n")], 94),
            ("a span counts once", [new(95, "p"), new(5, "nnn")], 94),
            ("drawn lists", [new(50, "p"), new(50, "d")], 100),
            ("a pick settles it", [new(50, "p"), new(50, "np")], 100),
            ("replayed ones are", [new(50, "p"), lessons(50, "n", false)], 100),
            ("one is, in a quiet window", [new(1, "n"), lessons(200, "p", false)], 99),
        ] {
            assert_eq!(average_steps(100, &window.concat()), expected, "{case}");
        }
        assert_eq!(average_steps(1, &new(50, "n")), 1);
    }
}
