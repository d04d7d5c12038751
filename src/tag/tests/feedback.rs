//! What people have said, and what they are asked.

use super::*;
use crate::records::{CorrectionKind, TextKey};

const TEXT: &str = "Zed met Ada in New York";
const ROWS: [(&str, &str); 2] = [("Ada", "PER"), ("York", "LOC")];
const SCORES: [(&str, [f32; 4]); 4] = [
    ("Zed", [0.0, 0.1, 0.6, 0.2]),
    ("met", [0.0, 0.15, 0.0, 0.0]),
    ("Ada", [0.0, 0.0, 0.0, 1.0]),
    ("New York", [0.3, 0.0, 0.0, 0.0]),
];

fn pick(name: &str) -> CorrectionKind {
    CorrectionKind::Pick { r#type: name.into() }
}

fn correct(tagger: &Tagger, kinds: &[(&str, CorrectionKind)]) {
    let correction = |(name, kind): &(&str, CorrectionKind)| {
        let start = TEXT.find(name).unwrap();
        Correction { utf8: [start, start + name.len()], kind: kind.clone(), link: None }
    };
    tagger.corrections.set(TextKey::of(TEXT), kinds.iter().map(correction).collect());
}

#[test]
fn a_correction_wins_on_its_own_text_until_it_is_removed() {
    let tagger = tagger(&ROWS, &SCORES, Options { top_k: 1, ..Options::default() });
    let (before, elsewhere) = (tag(&tagger, TEXT), tag(&tagger, "Zed met Ada"));
    let none = CorrectionKind::None { shown: vec!["ORG".into()] };
    correct(&tagger, &[("New York", pick("CITY")), ("Zed", none), ("Ada", CorrectionKind::NotEntity)]);
    assert_eq!(summary(&tag(&tagger, TEXT)), "Zed (feedback) PER 0.67; New York (feedback) CITY 1.00");
    assert_eq!(tag(&tagger, "Zed met Ada"), elsewhere);
    correct(&tagger, &[]);
    assert_eq!(tag(&tagger, TEXT), before);
}

#[test]
fn corrections_need_no_model_and_one_outside_its_text_is_ignored() {
    let tagger = Tagger::new(Arc::new(KnowledgeBase::of(&ROWS)), Options::default());
    let none = || CorrectionKind::None { shown: vec!["LOC".into()] };
    correct(&tagger, &[("Zed", pick("PER")), ("met", none()), ("Ada", pick("SHIP")), ("York", none())]);
    assert_eq!(summary(&tag(&tagger, TEXT)), "Zed (feedback) PER 1.00; Ada (feedback) SHIP 1.00 PER 0.00");
    let wild = [[0, 1], [2, 2], [3, 2], [2, 99]].map(|utf8| Correction { utf8, kind: pick("X"), link: None });
    tagger.corrections.set(TextKey::of("Éa"), wild.into());
    assert_eq!(summary(&tag(&tagger, "Éa")), "");
}

#[test]
fn suggestions_are_the_likeliest_open_spans_within_the_budget() {
    let with = |suggestions, suggestion_share| {
        tagger(&ROWS[..1], &SCORES, Options { suggestions, suggestion_share, ..Options::default() })
    };
    let suggested = |tagger: &Tagger| {
        let result = tag(tagger, TEXT);
        result.suggestions.map(|all| all.into_iter().map(|one| one.text).collect::<Vec<_>>().join(", "))
    };
    assert_eq!(
        [0, 1, 9].map(|most| suggested(&with(most, 1.0))),
        [None, Some("New York".into()), Some("met, New York".into())]
    );
    assert_eq!(tag(&with(9, 1.0), TEXT).entities, tag(&with(0, 1.0), TEXT).entities);

    let results = with(1, 0.25).tag(&inputs(TEXT, 1000)).unwrap().results;
    let asked = results.iter().flat_map(|result| result.suggestions.iter().flatten()).count();
    assert!((200..300).contains(&asked), "{asked}");

    let answered = with(1, 1.0);
    correct(&answered, &[("York", pick("LOC"))]);
    assert_eq!(suggested(&answered).unwrap(), "met");
}
