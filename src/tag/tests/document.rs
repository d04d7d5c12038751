//! Within a text, a name is found at all its mentions. The fake model scores only a phrase's first.

use super::*;

const LOC: [f32; 4] = [0.95, 0.0, 0.0, 0.0];
const ORG: [f32; 4] = [0.0, 0.0, 0.95, 0.0];
const PER: [f32; 4] = [0.0, 0.0, 0.0, 0.95];

fn found(rows: &str, scores: &[(&'static str, [f32; 4])], text: &str) -> String {
    let tagger =
        Tagger::new(Arc::new(KnowledgeBase::from_table(&format!("name,type,blocked\n{rows}"))), Options::default());
    tagger.set_model(Arc::new(FakeScorer { scores: scores.into(), ..FakeScorer::default() }));
    let entities = tag(&tagger, text).entities;
    Vec::from_iter(entities.iter().map(|entity| format!("{}/{}", entity.text, entity.r#type))).join(" ")
}

#[test]
fn a_sure_name_is_found_again_as_whole_words_in_the_same_case() {
    let text = "Nord Kap rose . NORD KAP , Nord Kaps and Nord Kap";
    assert_eq!(found("Oslo,LOC,", &[("Nord Kap", ORG)], text), "Nord Kap/ORG Nord Kap/ORG");
    assert_eq!(found("Oslo,LOC,", &[("Nord Kap", [0.0, 0.0, 0.6, 0.0])], text), "Nord Kap/ORG");
    let within_another = [("Acme", ORG), ("Acme Bay", LOC)];
    assert_eq!(found("Oslo,LOC,", &within_another, "Acme in Acme Bay"), "Acme/ORG Acme Bay/LOC");
}

#[test]
fn a_surname_follows_a_persons_name_and_other_last_words_only_a_title() {
    let text = "Okafor wins . Ngozi Okafor said so , and Ms Okafor left";
    let expected = "Okafor/PER Ngozi Okafor/PER Okafor/PER";
    assert_eq!(found("Oslo,LOC,", &[("Okafor", LOC), ("Ngozi Okafor", PER)], text), expected);
    assert_eq!(found("Oslo,LOC,", &[("Ngozi Okafor", ORG)], text), "Ngozi Okafor/ORG Okafor/ORG");
    assert_eq!(found("Ngozi Okafor,PER,", &[("Ngozi Okafor", PER)], text), expected);
    assert_eq!(found("Okafor,,true\nOslo,LOC,", &[("Ngozi Okafor", PER)], text), "Ngozi Okafor/PER");
}

#[test]
fn an_abbreviation_follows_the_name_that_it_spells() {
    let found = |text| found("Oslo,LOC,", &[("renal failure", ORG)], text);
    assert_eq!(found("acute renal failure (ARF) ; ARF"), "renal failure/ORG ARF/ORG ARF/ORG");
    for other in [
        "renal failure (ICU) ; ICU",
        "(Rule) renal failure (Rule)",
        "PST renal failure (PST)",
        "renal failure (rare)",
        "renal failure ()",
        "renal failure (",
    ] {
        assert_eq!(found(other), "renal failure/ORG");
    }
}
