mod cascade;
mod document;
mod feedback;
mod floor;
mod links;

use std::collections::BTreeMap;
use std::sync::{Barrier, LazyLock};

use super::*;
use crate::kb::KnowledgeBase;
use crate::model::{Scored, ScoredSpan};
use crate::records::{Entity, Policy};

static TYPES: LazyLock<[String; 4]> = LazyLock::new(|| ["LOC", "MISC", "ORG", "PER"].map(String::from));

/// Scores the given phrases, and gives nothing to any other wanted span of at most three words.
#[derive(Default)]
struct FakeScorer {
    version: &'static str,
    scores: Vec<(&'static str, [f32; 4])>,
    /// Met twice while scoring, so that a test can act in between.
    pause: Option<Arc<Barrier>>,
}

impl Scorer for FakeScorer {
    fn version(&self) -> &str {
        self.version
    }

    fn types(&self) -> &[String] {
        &*TYPES
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        if let Some(pause) = &self.pause {
            pause.wait();
            pause.wait();
        }
        let score = |Query { text, wanted }: &Query| {
            let short = wanted.iter().filter(|span| words(span.of(text)).len() <= 3);
            let mut spans: BTreeMap<_, _> = short.map(|&span| (span, [0.0; 4])).collect();
            for &(phrase, probabilities) in &self.scores {
                spans.extend(
                    text.find(phrase).map(|start| (ByteSpan { start, end: start + phrase.len() }, probabilities)),
                );
            }
            let spans =
                spans.into_iter().map(|(span, probabilities)| ScoredSpan { span, probabilities: probabilities.into() });
            let spans: Vec<_> = spans.collect();
            let doubt = spans.iter().flat_map(|span| &span.probabilities).map(|p| p.min(1.0 - p)).sum();
            Scored { spans, tokens: text.len(), doubt }
        };
        Ok(queries.iter().map(score).collect())
    }
}

fn tagger(rows: &[(&str, &str)], scores: &[(&'static str, [f32; 4])], options: Options) -> Tagger {
    let tagger = Tagger::new(Arc::new(KnowledgeBase::of(rows)), options);
    tagger.set_model(Arc::new(FakeScorer { version: "v1", scores: scores.into(), pause: None }));
    tagger
}

fn inputs(text: &str, count: i64) -> Vec<Input> {
    let source = |offset| Source { topic: "in".into(), offset, ..Source::default() };
    (0..count).map(|offset| Input { source: source(offset), time: DateTime::UNIX_EPOCH, text: text.into() }).collect()
}

fn tag(tagger: &Tagger, text: &str) -> TagResult {
    tagger.tag(&inputs(text, 1)).unwrap().results.remove(0)
}

fn summary(result: &TagResult) -> String {
    let entity = |entity: &Entity| {
        assert_eq!((&entity.r#type, entity.score), (&entity.candidates[0].r#type, entity.candidates[0].score));
        let candidates = entity.candidates.iter().map(|c| format!(" {} {:.2}", c.r#type, c.score));
        format!("{} ({}){}", entity.text, entity.origin.as_str(), candidates.collect::<String>())
    };
    result.entities.iter().map(entity).collect::<Vec<_>>().join("; ")
}

#[test]
fn without_a_model_the_lists_types_share_the_score() {
    let kb = KnowledgeBase::of(&[("Évry", "PER"), ("Évry", "LOC"), ("Oder", "RIVER")]);
    let tagger = Tagger::new(Arc::new(kb), Options { top_k: 1, explore: 1.0, ..Options::default() });
    let Tagged { results, tokens, .. } = tagger.tag(&inputs("🚂 Évry, Oder", 1)).unwrap();
    assert_eq!(summary(&results[0]), "Évry (kb) LOC 0.50 PER 0.50; Oder (kb) RIVER 1.00");
    assert_eq!((tokens, &results[0].model_version), (4, &None));
    let entity = &results[0].entities[0];
    assert_eq!(([entity.start, entity.end], entity.utf8, entity.utf16), ([2, 6], [5, 10], [3, 7]));
    assert_eq!(entity.ask.policy, Policy::Top);
    assert_eq!(entity.ask.types.iter().map(|asked| asked.propensity).collect::<Vec<_>>(), [1.0, 1.0]);
}

#[test]
fn the_list_and_the_model_are_weighed() {
    let rows = [("Ada", "PER"), ("Bo", "LOC"), ("Bo", "PER"), ("Cy", "SHIP"), ("Di", "SHIP"), ("Di", "LOC")];
    let cases = [
        ("Zed", [0.1, 0.0, 0.7, 0.0], "Zed (model) ORG 0.70 LOC 0.10"),
        ("Zed", [0.1, 0.0, 0.3, 0.0], ""),
        ("Ada", [0.1, 0.0, 0.0, 0.8], "Ada (both) PER 0.90 LOC 0.05"),
        ("Ada", [0.0, 0.0, 0.0, 0.0], "Ada (kb) PER 0.50 LOC 0.00"),
        ("Ada", [1.0, 0.0, 0.0, 0.0], "Ada (both) PER 0.50 LOC 0.50"),
        ("Bo", [0.2, 0.0, 0.0, 0.6], "Bo (both) PER 0.68 LOC 0.22"),
        ("Bo", [0.0, 0.0, 0.0, 0.0], "Bo (kb) LOC 0.25 PER 0.25"),
        ("Cy", [0.0, 0.0, 0.8, 0.0], "Cy (both) SHIP 0.50 ORG 0.40"),
        ("Di", [0.1, 0.0, 0.0, 0.0], "Di (kb) LOC 0.30 SHIP 0.25"),
    ];
    for (text, probabilities, expected) in cases {
        let tagger =
            tagger(&rows, &[(text, probabilities)], Options { top_k: 2, list_weight: 0.5, ..Options::default() });
        assert_eq!(summary(&tag(&tagger, text)), expected);
    }
}

#[test]
fn by_default_only_a_sure_model_overrules_the_list_and_never_on_a_type_it_lacks() {
    let cases = [
        ("Ada", [0.0, 0.0, 0.0, 0.3], "Ada (kb) PER 0.58"),
        ("Ada", [0.0, 0.0, 0.0, 0.05], "Ada (kb) PER 0.43"),
        ("Ada", [0.0, 0.0, 0.0, 0.03], ""),
        ("Ada", [0.6, 0.0, 0.0, 0.1], "Ada (both) PER 0.46"),
        ("Ada", [0.9, 0.0, 0.0, 0.0], "Ada (both) LOC 0.54"),
        ("Cy", [0.0, 0.0, 0.0, 0.0], "Cy (kb) SHIP 0.50"),
        ("Zed", [0.4, 0.0, 0.0, 0.0], "Zed (model) LOC 0.40"),
    ];
    for (text, probabilities, expected) in cases {
        let tagger = tagger(
            &[("Ada", "PER"), ("Cy", "SHIP")],
            &[(text, probabilities)],
            Options { top_k: 1, ..Options::default() },
        );
        assert_eq!(summary(&tag(&tagger, text)), expected);
    }
}

#[test]
fn the_better_of_overlapping_spans_wins() {
    let cases = [
        ([0.0, 0.0, 0.9, 0.0], 0.0, "AC Milan (model) ORG 0.90"),
        ([0.0, 0.0, 0.9, 0.0], 0.9, "Milan (both) LOC 0.95"),
        ([0.0, 0.25, 0.5, 0.0], 0.0, "Milan (kb) LOC 0.50"),
    ];
    for (club, city, expected) in cases {
        let scores = [("AC Milan", club), ("Milan", [city, 0.0, 0.0, 0.0])];
        let tagger = tagger(&[("Milan", "LOC")], &scores, Options { top_k: 1, list_weight: 0.5, ..Options::default() });
        assert_eq!(summary(&tag(&tagger, "AC Milan won")), expected);
    }
}

#[test]
fn the_model_overrules_no_pinned_name_and_emits_no_blocked_one() {
    let rows = "name,type,pinned,blocked\nMilan,LOC,x,\nMilan,PER,,\nBig May,,,x\nAda,PER,,\nAda,ORG,,x\nAda Lee,PER";
    let tagger = Tagger::new(Arc::new(KnowledgeBase::from_table(rows)), Options { top_k: 1, ..Options::default() });
    assert_eq!(summary(&tag(&tagger, "AC Milan")), "Milan (kb) LOC 1.00 PER 0.00");
    let scores = ["AC Milan", "Big May", "May", "Ada"].map(|name| (name, [0.0, 0.0, 1.0, 0.0]));
    let scores = [&scores[..], &[("Ada Lee", [0.0, 0.0, 0.0, 0.25])]].concat();
    tagger.set_model(Arc::new(FakeScorer { version: "v1", scores, pause: None }));
    assert_eq!(summary(&tag(&tagger, "AC Milan, Big May, Ada")), "Milan (kb) LOC 1.00; Ada (both) PER 0.40");
    assert_eq!(summary(&tag(&tagger, "in May")), "May (model) ORG 1.00");
    assert_eq!(summary(&tag(&tagger, "Ada Lee")), "Ada Lee (kb) PER 0.55");
}

#[test]
fn a_name_too_long_for_the_model_keeps_the_lists_score() {
    let name = "Bank of the North";
    let options = Options { top_k: 9, ..Options::default() };
    let result = tag(&tagger(&[(name, "ORG")], &[("North", [0.9, 0.0, 0.0, 0.0])], options), name);
    assert_eq!(summary(&result), "Bank of the North (kb) ORG 1.00 LOC 0.00 MISC 0.00 PER 0.00");
    assert!(result.entities[0].ask.types.iter().all(|asked| asked.propensity == 1.0));
}

#[test]
fn propensities_equal_observed_frequencies() {
    const DRAWS: i64 = 10_000;
    let options = Options { top_k: 2, explore: 0.3, ..Options::default() };
    let tagger = tagger(&[("other", "SHIP")], &[("Zed", [0.1, 0.0, 0.7, 0.05])], options);
    let mut listed = BTreeMap::new();
    let mut uniform = 0.0;
    for result in tagger.tag(&inputs("Zed", DRAWS)).unwrap().results {
        assert_eq!(summary(&result), "Zed (model) ORG 0.70 LOC 0.10");
        let ask = &result.entities[0].ask;
        uniform += f32::from(ask.policy == Policy::Uniform);
        for asked in &ask.types {
            let (propensity, count) = listed.entry(asked.r#type.clone()).or_insert((asked.propensity, 0.0));
            assert_eq!(*propensity, asked.propensity);
            *count += 1.0;
        }
    }
    assert_eq!(listed.len(), 5);
    for (chance, count) in listed.into_values().chain([(0.3, uniform)]) {
        let standard_error = (chance * (1.0 - chance) / DRAWS as f32).sqrt();
        assert!((count / DRAWS as f32 - chance).abs() < 4.0 * standard_error, "{count} times at {chance}");
    }
}

#[test]
fn a_retry_gives_the_same_records_in_any_batch() {
    let tagger = tagger(&[("Ada", "PER")], &[], Options { explore: 0.5, ..Options::default() });
    let inputs = inputs("Ada and Ada", 100);
    let one_by_one: Vec<_> = inputs.chunks(1).flat_map(|input| tagger.tag(input).unwrap().results).collect();
    assert_eq!(tagger.tag(&inputs).unwrap().results, one_by_one);
}

#[test]
fn a_swap_neither_waits_for_a_batch_nor_changes_it() {
    let tagger = tagger(&[], &[], Options::default());
    let pause = Arc::new(Barrier::new(2));
    tagger.set_model(Arc::new(FakeScorer { version: "old", pause: Some(pause.clone()), ..FakeScorer::default() }));
    let versions = std::thread::scope(|scope| {
        let slow = scope.spawn(|| tag(&tagger, "a"));
        pause.wait();
        tagger.set_model(Arc::new(FakeScorer { version: "new", ..FakeScorer::default() }));
        let meanwhile = tag(&tagger, "b");
        pause.wait();
        [slow.join().unwrap(), meanwhile].map(|result| result.model_version.unwrap())
    });
    assert_eq!(versions, ["old", "new"]);
}

#[test]
fn a_broken_model_is_an_error() {
    let tagger = tagger(&[], &[("Zed", [f32::NAN; 4])], Options::default());
    let error = tagger.tag(&inputs("Zed", 1)).err().unwrap();
    assert_eq!(error.to_string(), "model v1 gave a score that is not a number");
}

#[test]
fn repeats_share_scores_but_not_the_list_shown_and_a_new_model_forgets_them() {
    let tagger = tagger(&[], &[("Zed", [0.1, 0.0, 0.7, 0.05])], Options { explore: 0.5, ..Options::default() });
    let inputs = inputs("Zed", 100);
    assert_eq!(tagger.tag(&inputs).unwrap().repeats, 99);
    let Tagged { results, repeats, .. } = tagger.tag(&inputs).unwrap();
    let drawn = results.iter().filter(|result| result.entities[0].ask.policy == Policy::Uniform).count();
    assert!(repeats == 100 && (25..75).contains(&drawn), "{repeats} {drawn}");

    tagger.set_model(Arc::new(FakeScorer { version: "v2", scores: vec![("Zed", [0.9, 0.0, 0.0, 0.0])], pause: None }));
    assert_eq!(tag(&tagger, "Zed").entities[0].r#type, "LOC");
}
