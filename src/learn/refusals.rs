//! Refusals: spans on which a person has turned down the model's best types, and nobody has picked the true one.

use std::collections::BTreeSet;

use super::{Answer, Lesson, Verdict};

/// Times the square of the share of refusals. A good model has a few too, and needs its whole average.
const HASTE: f32 = 30.0;

/// Among the answers on one text. A `none` on a drawn list is to be expected, and shows no mistake.
pub fn count<'a>(answers: impl Iterator<Item = &'a Answer> + Clone) -> usize {
    let picked: BTreeSet<_> = answers.clone().filter(|one| one.picked().is_some()).map(|one| one.span).collect();
    let refused = answers.filter(|one| one.verdict == Verdict::NoneShown && !one.uniform);
    refused.map(|one| one.span).collect::<BTreeSet<_>>().difference(&picked).count()
}

/// The length of the moving average for this window. While many spans are refused, their true types are found by
/// showing others in turn, so the served model must not lag behind what has been ruled out.
pub fn average_steps(usual: usize, window: &[Lesson]) -> usize {
    // Replay favours refusals, and those were of older models.
    let has_new_answers = window.iter().any(|lesson| lesson.is_new && !lesson.answers.is_empty());
    let latest = window.iter().filter(|lesson| lesson.is_new || !has_new_answers);
    let marked: usize = latest.clone().map(|lesson| lesson.marked_spans().len()).sum();
    let refused: usize = latest.map(|lesson| count(lesson.answers.iter())).sum();
    let share = refused as f32 / marked.max(1) as f32;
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
    fn the_average_is_short_only_while_many_of_the_latest_spans_are_refused() {
        let new = |copies, letters| lessons(copies, letters, true);
        for (case, window, expected) in [
            ("nothing is marked", [new(5, ""), vec![]], 100),
            ("half are refused", [new(10, "p"), new(10, "n")], 12),
            ("few are", [new(19, "p"), new(1, "n")], 94),
            ("a span counts once", [new(19, "p"), new(1, "nnn")], 94),
            ("drawn lists", [new(10, "p"), new(10, "d")], 100),
            ("a pick settles it", [new(10, "p"), new(10, "np")], 100),
            ("replay beside new answers", [new(10, "p"), lessons(10, "n", false)], 100),
            ("replay alone", [lessons(10, "p", false), lessons(10, "n", false)], 12),
        ] {
            assert_eq!(average_steps(100, &window.concat()), expected, "{case}");
        }
        assert_eq!(average_steps(1, &new(1, "n")), 1);
    }
}
