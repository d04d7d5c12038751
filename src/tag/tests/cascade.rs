use std::time::Duration;

use super::*;

fn student() -> FakeScorer {
    FakeScorer { version: "s", scores: vec![("Ada", [0.0, 0.0, 0.0, 1.0]), ("Zed", [0.5, 0.4, 0.0, 0.0])], pause: None }
}

fn teacher() -> FakeScorer {
    FakeScorer { version: "s/teacher", scores: vec![("Zed", [0.0, 0.0, 0.9, 0.1])], pause: None }
}

fn tagger_of(first: FakeScorer, teacher: Option<Arc<dyn Scorer>>) -> Tagger {
    let options = Options { top_k: 2, explore: 0.5, cascade: true, cascade_share: 1.0, ..Options::default() };
    let tagger = Tagger::new(Arc::default(), options);
    tagger.set_models(teacher, Some(Arc::new(first)));
    tagger
}

fn after_waiting(tagger: &Tagger, inputs: &[Input], seconds: f64) -> Vec<TagResult> {
    let since = Instant::now() - Duration::from_secs_f64(seconds);
    tagger.tag_with(tagger.model().as_deref(), inputs, Some(since)).unwrap().results
}

/// A teacher that runs this before each text.
struct HookedTeacher(fn());

impl Scorer for HookedTeacher {
    fn version(&self) -> &str {
        "s/teacher"
    }

    fn types(&self) -> &[String] {
        &*TYPES
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        queries.iter().for_each(|_| self.0());
        teacher().score(queries)
    }
}

#[test]
fn each_result_is_wholly_that_of_the_model_it_names() {
    let alone = |model, inputs: &[Input]| tagger_of(model, None).tag(inputs).unwrap().results;
    let both: Vec<_> = ["Ada", "Zed"].into_iter().flat_map(|text| inputs(text, 20)).collect();
    let cascade = tagger_of(student(), Some(Arc::new(teacher())));
    assert_eq!(after_waiting(&cascade, &both, 3.0), alone(student(), &both), "past the limit of lag");
    let shared = [alone(student(), &both[..20]), alone(teacher(), &both[20..])].concat();
    assert_eq!(cascade.tag(&both).unwrap().results, shared);
    assert_eq!(after_waiting(&cascade, &both, 3.0), shared, "what the teacher has read costs no time");
}

#[test]
fn a_slow_teacher_stops_at_the_deadline() {
    let cascade = tagger_of(student(), Some(Arc::new(HookedTeacher(|| std::thread::sleep(Duration::from_millis(50))))));
    let texts: Vec<_> = (100..300).flat_map(|number| inputs(&format!("Zed {number}"), 1)).collect();
    let results = after_waiting(&cascade, &texts, 1.0);
    let by_teacher = results.iter().filter(|result| result.model_version.as_deref() == Some("s/teacher")).count();
    assert!((1..=20).contains(&by_teacher), "{by_teacher}");
}

#[test]
fn the_student_answers_where_its_teacher_fails() {
    let broken = FakeScorer { scores: vec![("Zed", [f32::NAN; 4])], ..teacher() };
    for teacher in [Arc::new(broken) as Arc<dyn Scorer>, Arc::new(HookedTeacher(|| panic!("a bad text")))] {
        assert_eq!(tag(&tagger_of(student(), Some(teacher)), "Zed").model_version.as_deref(), Some("s"));
    }
}

#[test]
fn a_tagger_falls_back_only_to_what_it_has_and_may_use() {
    use Quality::*;
    let served = |rows: &[(&str, &str)], lowest_quality, has_a_student: bool| {
        let tagger = Tagger::new(Arc::new(KnowledgeBase::of(rows)), Options { lowest_quality, ..Options::default() });
        assert_eq!((tagger.qualities(), tagger.model_within(Transformer).is_none()), (vec![List], true));
        tagger.set_models(Some(Arc::new(teacher())), has_a_student.then(|| Arc::new(student()) as _));
        Quality::ALL.map(|ceiling| tagger.model_within(ceiling).map_or(List, |model| model.quality))
    };
    let list = [("Ada", "PER")];
    assert_eq!(served(&list, List, true), Quality::ALL);
    assert_eq!(served(&list, List, false), [List, List, List, Transformer]);
    assert_eq!(served(&list, Student, false), [Transformer; 4]);
    assert_eq!(served(&list, Transformer, true), [Transformer; 4]);
    assert_eq!(served(&[], List, true), [Student, Student, Cascade, Transformer]);
}
