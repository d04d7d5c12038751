//! The list stands where the model has not shown that it knows better.

use super::*;
use crate::model::{Authority, Level, UNRESTRICTED};

struct RestrictedScorer(FakeScorer, Authority);

impl Scorer for RestrictedScorer {
    fn version(&self) -> &str {
        "v1"
    }

    fn types(&self) -> &[String] {
        self.0.types()
    }

    fn authority(&self) -> &Authority {
        &self.1
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        self.0.score(queries)
    }
}

fn limited(rows: &str, scores: &[(&'static str, [f32; 4])], authority: Authority) -> Tagger {
    let options = Options { top_k: 9, suggestions: 9, ..Options::default() };
    let tagger = Tagger::new(Arc::new(KnowledgeBase::from_table(rows)), options);
    tagger.set_model(Arc::new(RestrictedScorer(
        FakeScorer { scores: scores.into(), ..FakeScorer::default() },
        authority,
    )));
    tagger
}

fn found(tagger: &Tagger, text: &str) -> String {
    let entity = |entity: &Entity| format!("{}/{}{}", entity.text, entity.r#type, entity.kb_ids.concat());
    Vec::from_iter(tag(tagger, text).entities.iter().map(entity)).join(" ")
}

#[test]
fn each_level_allows_one_more_kind_of_departure() {
    let rows = "name,type,id\nGap,ORG,1\nFord,ORG,2\nIntel,ORG,3\nDell,ORG,4\nBig Blue,ORG,5";
    let text = "Gap , Ford , Intel Corp , Dell Inc , Big Blue , Acme , Apex";
    let org = |chance| [0.0, 0.0, chance, 0.0];
    let scores = [
        ("Ford", [0.0, 0.0, 0.0, 1.0]),
        ("Intel Corp", org(0.9)),
        ("Dell Inc", org(0.7)),
        ("Blue", org(1.0)),
        ("Acme", org(0.9)),
        ("Apex", org(0.8)),
    ];
    for (level, expected) in [
        (Level::Nothing, "Gap/ORG1 Ford/ORG2 Intel/ORG3 Dell/ORG4 Big Blue/ORG5"),
        (Level::AddSure, "Gap/ORG1 Ford/ORG2 Intel/ORG3 Dell/ORG4 Big Blue/ORG5 Acme/ORG"),
        (Level::Add, "Gap/ORG1 Ford/ORG2 Intel/ORG3 Dell/ORG4 Big Blue/ORG5 Acme/ORG Apex/ORG"),
        (Level::Lengthen, "Gap/ORG1 Ford/ORG2 Intel Corp/ORG Dell/ORG4 Big Blue/ORG5 Acme/ORG Apex/ORG"),
        (Level::Overrule, "Ford/PER Intel Corp/ORG Dell Inc/ORG Blue/ORG Acme/ORG Apex/ORG"),
    ] {
        assert_eq!(found(&limited(rows, &scores, UNRESTRICTED.at(level, &*TYPES)), text), expected, "{level:?}");
    }
    let disputed = Authority { disputed_names: ["Gap".into()].into(), ..UNRESTRICTED.at(Level::Add, &*TYPES) };
    assert_eq!(found(&limited(rows, &scores, disputed), "Gap , Ford"), "Ford/ORG2");
}

#[test]
fn a_model_chooses_among_a_names_types_only_if_it_knows_them_all() {
    let of = |level| {
        let authority = Authority { levels: [("LOC".into(), level)].into(), ..Authority::default() };
        found(&limited("name,type\nJordan,LOC\nJordan,PER", &[("Jordan", [0.0, 0.0, 0.0, 1.0])], authority), "Jordan")
    };
    assert_eq!([Level::Add, Level::Lengthen].map(of), ["Jordan/LOC", "Jordan/PER"]);
}

#[test]
fn a_retired_type_is_neither_emitted_nor_offered_until_the_list_has_it_again() {
    let scores = [("Zed", [0.0, 0.9, 0.0, 0.05]), ("Ada", [0.0, 1.0, 0.0, 0.0]), ("Oslo", [0.8, 0.2, 0.0, 0.0])];
    let retired = || Authority { retired_types: ["MISC".into()].into(), ..Authority::default() };
    let tagger = limited("name,type\nAda,PER", &scores, retired());
    assert_eq!(found(&tagger, "Zed Ada Oslo"), "Ada/PER Oslo/LOC");
    assert!(!serde_json::to_string(&tag(&tagger, "Zed Ada Oslo")).unwrap().contains("MISC"));
    assert_eq!(found(&limited("name,type\nGreek,MISC", &scores, retired()), "Zed"), "Zed/MISC");
}

#[test]
fn the_models_names_obey_the_same_boundaries() {
    let scores = ["Don", "4M", "https://a.example/x", "Zed</b> Co"].map(|name| (name, [0.0, 0.0, 0.9, 0.0]));
    let tagger = limited("name,type\nAda,PER", &scores, Authority::default());
    let text = "Don't pay 1.4M &amp; see https://a.example/x for <b>Zed</b> Co";
    assert_eq!(found(&tagger, text), "Zed</b> Co/ORG");
    assert_eq!(tag(&tagger, text).suggestions.unwrap().len(), 0);
}
