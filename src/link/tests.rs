//! Names that the list spells otherwise. The rules for a whole text are tested through the tagger.

use super::*;

/// Each entry is its names, with `|` between. The first is also its id.
fn linker(r#type: &str, entries: &[&str]) -> Linker {
    let rows = entries.iter().flat_map(|entry| {
        let id = entry.split('|').next().unwrap();
        entry.split('|').map(move |name| Row { name: Some(name), id, weight: 0.0, context: &[] })
    });
    Linker::new([(r#type, rows.collect())].into(), &Linker::default())
}

#[track_caller]
fn check(r#type: &str, entries: &[&str], cases: &[(&str, &str)]) {
    let reversed = Vec::from_iter(entries.iter().rev().copied());
    let (linker, reversed) = (linker(r#type, entries), linker(r#type, &reversed));
    let found = Vec::from_iter(cases.iter().map(|&(name, _)| (name, linker.link_name(name, r#type))));
    let ids = found.iter().map(|(name, link)| (*name, link.as_ref().map_or("", |link| link.id.as_str())));
    assert_eq!(Vec::from_iter(ids), cases);
    for (name, link) in &found {
        assert!(link.as_ref().is_none_or(|link| link.score < 1.0 && link.method == Method::Similar), "{link:?}");
        assert_eq!(*link, reversed.link_name(name, r#type), "the order of the rows makes no difference");
        assert_eq!(linker.link_name(name, "another type"), None);
    }
}

#[test]
fn a_term_is_linked_in_another_form_but_not_across_what_matters() {
    let entries = [
        "Diabetes Mellitus, Type 1",
        "Hepatitis B",
        "Hypertension",
        "Anemia",
        "Small Cell Lung Carcinoma",
        "Thromboembolism",
        "Headache",
        "Coxsackie 1 Type 2",
        "AIDS",
        "Sodium Nitrate",
        "Factor XVIII Deficiency",
    ];
    let cases = [
        ("type I diabetes mellitus", "Diabetes Mellitus, Type 1"),
        ("type 2 diabetes mellitus", ""),
        ("diabetes mellitus", ""),
        ("hepatitis C", ""),
        ("hepatitis", ""),
        ("hypertensive", "Hypertension"),
        ("hypertenison", "Hypertension"),
        ("hypotension", ""),
        ("anaemia", "Anemia"),
        ("small-cell carcinomas of the lung", "Small Cell Lung Carcinoma"),
        ("non-small cell lung carcinoma", ""),
        ("thrombo-embolism", "Thromboembolism"),
        ("headaches", "Headache"),
        ("coxsackie 2 type 1", ""),
        ("aids", ""),
        ("sodium nitrite", ""),
        ("factor XVII deficiency", ""),
        ("", ""),
        ("…", ""),
    ];
    check("Disease", &entries, &cases);
}

#[test]
fn a_company_is_linked_with_any_legal_form_that_is_not_another_countrys() {
    let entries = ["Kestrel Corporation", "Tarn & Co", "Walgrove", "Société Navale S.A.", "华远技术有限公司"];
    let cases = [
        ("Kestrel Corp.", "Kestrel Corporation"),
        ("KESTREL", "Kestrel Corporation"),
        ("Walgrove Group", "Walgrove"),
        ("Kestrel Bank", ""),
        ("Tarn KGaA", ""),
        ("Mr. Tarn", ""),
        ("Wal-Grove, Inc.", "Walgrove"),
        ("Societe Navale", "Société Navale S.A."),
        ("华远技术", "华远技术有限公司"),
        ("技术华远", ""),
    ];
    check("ORG", &entries, &cases);
}

#[test]
fn a_place_is_linked_with_a_case_ending_or_a_slip_but_not_to_its_neighbour() {
    let entries = ["Niger", "Iran", "Austria", "Gambia", "Slovakia", "Virginia", "Москва", "Liechtenstein", "Warszawa"];
    let neighbours = ["Nigeria", "Iraq", "Australia", "Zambia", "Slovenia", "West Virginia"].map(|name| (name, ""));
    check("LOC", &entries, &neighbours);
    check("LOC", &entries, &[("Москве", "Москва"), ("Warszawie", "Warszawa"), ("Liechenstein", "Liechtenstein")]);
}

#[test]
fn two_people_with_one_surname_stay_two() {
    let entries = ["John Okafor", "Daniel Reyes", "Maria Lindqvist"];
    let cases = [
        ("Joan Okafor", ""),
        ("Okafor", ""),
        ("Daniela Reyes", ""),
        ("Mario Lindqvist", ""),
        ("Lindqvist, Maria", "Maria Lindqvist"),
        ("Maria Lindquist", "Maria Lindqvist"),
        ("Marina Lindqvist", ""),
        ("Dr John Okafor", "John Okafor"),
    ];
    check("PER", &entries, &cases);
}

#[test]
fn the_lists_aliases_teach_synonyms_and_which_words_do_not_matter() {
    let plain = ["kidney abscess", "marsh fever syndrome"];
    let cases = [("renal abscess", "kidney abscess"), ("marsh fever", "marsh fever syndrome")];
    check("Disease", &plain, &cases.map(|(name, _)| (name, "")));
    let words = ["failure", "stone", "tumour", "injury", "cyst", "infarct", "colic", "atrophy"];
    let synonyms = words.map(|word| format!("kidney {word}|renal {word}"));
    let optional = words.map(|word| format!("dry {word} syndrome|dry {word}"));
    let taught = Vec::from_iter(synonyms.iter().chain(&optional).map(String::as_str).chain(plain));
    check("Disease", &taught, &cases);
}

#[test]
fn a_name_that_is_as_near_to_two_entries_gets_neither() {
    check("ORG", &["Kestrel Inc", "Kestrel GmbH"], &[("Kestrel", ""), ("Kestrel, Incorporated", "Kestrel Inc")]);
}

#[test]
fn a_term_that_is_near_to_two_entries_gets_the_one_that_its_text_names_but_a_proper_name_does_not() {
    let last_link = |entries: &[&str], text: &str| {
        let (listed, other) = text.split_once("; ").unwrap();
        let mention = |start, end, listed| Mention { span: ByteSpan { start, end }, r#type: "T", listed, picked: None };
        let mentions =
            [mention(0, listed.len(), Some(vec![listed])), mention(text.len() - other.len(), text.len(), None)];
        let boundaries = Boundaries { text, words: &crate::text::words(text) };
        linker("T", entries).link(boundaries, &mentions, &Votes::default()).remove(1).map(|link| link.id)
    };
    let terms = ["pulmonary embolism", "pulmonary embolus", "gout"];
    assert_eq!(last_link(&terms, "gout; pulmonary emboli"), None);
    assert_eq!(last_link(&terms, "pulmonary embolism; pulmonary emboli").unwrap(), "pulmonary embolism");
    assert_eq!(last_link(&["Virginia"], "Virginia; West Virginia"), None);
}

#[test]
fn a_person_finds_an_entry_by_a_near_name_or_the_start_of_one() {
    let linker = linker("ORG", &["Kestrel Bank", "Kestrel Labs|KL Group", "Tarn"]);
    let ids = |query| Vec::from_iter(linker.search(query, "ORG", 9).into_iter().map(|entry| entry.id));
    assert_eq!(
        [ids("kestrel la")[0], ids("Kestrell Bank")[0], ids("kl")[0]],
        ["Kestrel Labs", "Kestrel Bank", "Kestrel Labs"]
    );
    assert_eq!([ids("kes").len(), ids("").len(), ids("zeta").len()], [2, 0, 0]);
}

#[test]
fn spellings_are_grouped_under_the_first() {
    let names = ["Kestrel Labs", "Tarn 1", "Kestrel Labs Inc.", "Tarn 2", "KESTREL LABS", "Kestrell Labs"];
    assert_eq!(group_spellings(&names, "ORG"), [0, 1, 0, 3, 0, 0]);
}

#[test]
fn a_type_whose_rows_are_unchanged_is_not_indexed_again() {
    let row = |name| vec![Row { name: Some(name), id: "1", weight: 0.0, context: &[] }];
    let first = Linker::new([("A", row("Ash")), ("B", row("Birch"))].into(), &Linker::default());
    let second = Linker::new([("A", row("Ash")), ("B", row("Beech"))].into(), &first);
    assert!(Arc::ptr_eq(&first.0["A"], &second.0["A"]) && !second.is_same_as(&first));
    assert_eq!(["A", "B"].map(|r#type| second.name_of(r#type, "1")), [Some("Ash"), Some("Beech")]);
}
