//! Which id each mention of a text gets.

use super::*;
use crate::link::name_key;
use crate::records::{CorrectionKind, PickedLink, TextKey};

const ORG: [f32; 4] = [0.0, 0.0, 0.95, 0.0];
const PER: [f32; 4] = [0.0, 0.0, 0.0, 0.95];
const CITIES: &str = "name,type,id,state,country
Salem,LOC,or,Oregon,United States
Salem,LOC,ma,Massachusetts,United States
Salem,LOC,tn,Tamil Nadu,India
Chennai,LOC,ch,Tamil Nadu,India";

fn list_alone(table: &str) -> Tagger {
    Tagger::new(Arc::new(KnowledgeBase::from_table(table)), Options::default())
}

fn with_model(table: &str, scores: &[(&'static str, [f32; 4])]) -> Tagger {
    let tagger = list_alone(table);
    tagger.set_model(Arc::new(FakeScorer { scores: scores.into(), ..FakeScorer::default() }));
    tagger
}

fn links(tagger: &Tagger, text: &str) -> String {
    let link = |entity: &Entity| {
        assert_eq!(entity.kb_id.is_some(), entity.link_score.is_some_and(|score| score > 0.5 && score <= 1.0));
        format!("{}={} {}", entity.text, entity.kb_id.as_deref().unwrap_or("?"), entity.link_method.as_deref().unwrap())
    };
    Vec::from_iter(tag(tagger, text).entities.iter().map(link)).join("; ")
}

/// On a text that starts with `name`.
fn pick(tagger: &Tagger, text: &str, (name, r#type): (&str, &str), id: &str, is_trusted: bool) {
    let link = PickedLink { kb_id: id.into(), name: is_trusted.then(|| name_key(name, r#type)) };
    let kind = CorrectionKind::Pick { r#type: r#type.into() };
    tagger.corrections.set(TextKey::of(text), vec![Correction { utf8: [0, name.len()], kind, link: Some(link) }]);
}

#[test]
fn a_listed_name_has_its_one_id_under_its_type_and_its_entrys_own_name() {
    let table = "name,type,id,aliases\nItaly,LOC,IT,Italia\nGartner,ORG,IT,\nItaly Inc,LOC,,";
    let entities = tag(&list_alone(table), "Italia , Gartner , Italy Inc").entities;
    let found = entities.iter().map(|one| (one.kb_id.as_deref(), one.kb_name.as_deref(), one.link_score));
    let expected =
        [(Some("IT"), Some("Italy"), Some(1.0)), (Some("IT"), Some("Gartner"), Some(1.0)), (None, None, None)];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn one_of_several_ids_is_chosen_only_if_something_speaks_for_it() {
    let tagger = list_alone(CITIES);
    for (text, expected) in [
        ("Salem is quiet", "Salem=? none"),
        ("Salem in the United States", "Salem=? none"),
        ("In Oregon , the road to Salem is shut", "Salem=or chosen"),
        ("Salem, Oregon wrote to Salem (Massachusetts)", "Salem=or chosen; Salem=ma chosen"),
        ("From Chennai to Salem", "Chennai=ch exact; Salem=tn chosen"),
    ] {
        assert_eq!(links(&tagger, text), expected);
    }
    assert_eq!(tag(&tagger, "Salem").entities[0].kb_ids, ["ma", "or", "tn"]);

    let by_alias = list_alone("name,type,id,aliases\nSalem,LOC,or,\"Salem, Oregon|\"\nSalem,LOC,ma,Witch City");
    assert_eq!(links(&by_alias, "Oregon has a Salem"), "Salem=or chosen");
    assert_eq!(links(&by_alias, "Salem , the Witch City"), "Salem=ma chosen; Witch City=ma exact");

    let weighted = list_alone("name,type,id,Population,state\nParis,LOC,fr,\"2,100,000\",\nParis,LOC,tx,25000,Texas");
    assert_eq!(links(&weighted, "Paris , and Paris, Texas"), "Paris=fr chosen; Paris=tx chosen");
}

#[test]
fn an_abbreviation_means_what_its_text_says() {
    let table = "name,type,id,aliases\nacute renal failure,ORG,1,\nrheumatic fever,ORG,2,ARF\nWHO,ORG,3,";
    let tagger = list_alone(table);
    assert_eq!(links(&tagger, "ARF"), "ARF=2 exact");
    assert_eq!(links(&tagger, "acute renal failure (ARF)"), "acute renal failure=1 exact; ARF=1 short_form");
    assert_eq!(links(&tagger, "the Asian Regional Forum (ARF)"), "ARF=? none");
    assert_eq!(links(&tagger, "the World Health Organisation (WHO)"), "WHO=3 exact");
    let expected = "rheumatic fever=2 exact; RF=2 short_form; RF=2 short_form";
    assert_eq!(links(&tagger, "rheumatic fever (RF) . RF again"), expected);
}

#[test]
fn a_surname_follows_its_full_name_unless_another_person_has_it_too() {
    let table = "name,type,id\nAda Okafor,PER,1\nBen Okafor,PER,2\nKestrel Marine,ORG,3";
    let alone = list_alone(table);
    assert_eq!(links(&alone, "Ada Okafor won . Ms Okafor left"), "Ada Okafor=1 exact; Okafor=1 short_form");
    assert_eq!(
        links(&alone, "Ada Okafor , Ben Okafor , Okafor"),
        "Ada Okafor=1 exact; Ben Okafor=2 exact; Okafor=? none"
    );
    for other in ["Ada Okafor met Cy Okafor , and Okafor left", "Ada Okafor met C. Okafor", "Ada Okafor of Okafor Road"]
    {
        assert_eq!(links(&alone, other), "Ada Okafor=1 exact");
    }
    assert_eq!(links(&alone, "Okafor left"), "");

    let model = with_model(
        table,
        &[("Ada Okafor", PER), ("Cy Okafor", PER), ("Kestrel", ORG), ("Marine", ORG), ("Kestrel Marine", ORG)],
    );
    let expected = "Ada Okafor=1 exact; Cy Okafor=? none; Okafor=? none";
    assert_eq!(links(&model, "Ada Okafor met Cy Okafor , and Okafor left"), expected);
    let expected = "Kestrel=3 short_form; Marine=? none; Kestrel Marine=3 exact";
    assert_eq!(links(&model, "Kestrel , Marine , Kestrel Marine"), expected);
}

#[test]
fn a_picked_id_holds_in_its_text_and_if_trusted_for_its_name() {
    let tagger = list_alone(CITIES);
    pick(&tagger, "Salem votes", ("Salem", "LOC"), "ma", false);
    assert_eq!([links(&tagger, "Salem votes"), links(&tagger, "Salem")], ["Salem=ma feedback", "Salem=? none"]);
    pick(&tagger, "Salem votes", ("Salem", "LOC"), "ma", true);
    assert_eq!([links(&tagger, "Salem"), links(&tagger, "Salem, Oregon")], ["Salem=ma chosen", "Salem=or chosen"]);
    tagger.corrections.set(TextKey::of("Salem votes"), Vec::new());
    assert_eq!(links(&tagger, "Salem"), "Salem=? none");

    pick(&tagger, "Chennai 1", ("Chennai", "LOC"), "", true);
    assert_eq!([links(&tagger, "Chennai 1"), links(&tagger, "Chennai")], ["Chennai=? none", "Chennai=ch exact"]);
    pick(&tagger, "Chennai 2", ("Chennai", "LOC"), "", true);
    assert_eq!(links(&tagger, "Chennai"), "Chennai=? none", "two answers outweigh the list");
}

#[test]
fn an_answer_teaches_a_name_that_no_spelling_could_link() {
    let tagger = with_model("name,type,id\nKestrel Corporation,ORG,1", &[("Big Bird", ORG), ("Kestrel Corp", ORG)]);
    assert_eq!(links(&tagger, "Big Bird , Kestrel Corp"), "Big Bird=? none; Kestrel Corp=1 similar");
    pick(&tagger, "Big Bird fell", ("Big Bird", "ORG"), "1", true);
    pick(&tagger, "Kestrel Corp fell", ("Kestrel Corp", "ORG"), "", true);
    assert_eq!(links(&tagger, "Big Bird , Kestrel Corp"), "Big Bird=1 learned; Kestrel Corp=? none");
}

#[test]
fn a_short_form_that_may_be_another_name_gets_no_id() {
    let table = "name,type,id\nTess May,PER,1\nRob May Jr,PER,2\nIndia,LOC,3";
    let tagger = list_alone(table);
    assert_eq!(links(&tagger, "Tess May left in May , on 3 May"), "Tess May=1 exact");
    assert_eq!(
        links(&tagger, "Rob May Jr met Tess May . May said"),
        "Rob May Jr=2 exact; Tess May=1 exact; May=? none"
    );
    assert_eq!(links(&tagger, "Tess May , Mr May and Mrs May"), "Tess May=1 exact; May=? none; May=? none");
    assert_eq!(links(&tagger, "Air India (AI) said AI grows"), "India=3 exact");

    let text = "Tess May won . Ms May left";
    pick(&tagger, text, ("Tess May", "PER"), "2", false);
    assert_eq!(links(&tagger, text), "Tess May=2 feedback; May=2 short_form");
}

#[test]
fn a_respelled_name_with_several_ids_is_chosen_like_a_listed_one() {
    let table = "name,type,id,town,listed\nKestrel Marine,ORG,1,Bergen,Yes\nKestrel Marine,ORG,2,Cork,No";
    let tagger = with_model(table, &[("Kestral Marine", ORG)]);
    assert_eq!(links(&tagger, "No word from Kestral Marine"), "Kestral Marine=? none");
    assert_eq!(links(&tagger, "Kestral Marine in Cork"), "Kestral Marine=2 similar");
}

#[test]
fn answers_on_one_company_say_nothing_of_another_with_the_same_words() {
    let tagger = list_alone("name,type,id\nTarn & Co,ORG,1\nTarn KGaA,ORG,2");
    for text in ["Tarn & Co rose", "Tarn & Co fell", "Tarn & Co held"] {
        pick(&tagger, text, ("Tarn & Co", "ORG"), "1", true);
    }
    assert_eq!(links(&tagger, "Tarn KGaA"), "Tarn KGaA=2 exact");
}

#[test]
fn a_country_that_is_named_in_passing_does_not_outweigh_a_larger_namesake() {
    let towns = String::from_iter((0..200).map(|number| format!("\nTown {number},LOC,{number},9,Iowa,United States")));
    let header = "name,type,id,weight,state,country";
    let tagger =
        list_alone(&format!("{header}\nOslo,LOC,no,200,,Norway\nOslo,LOC,mn,10,Minnesota,United States{towns}"));
    assert_eq!(links(&tagger, "Oslo warned the United States"), "Oslo=no chosen");
    for text in ["Oslo in the United States", "Oslo voted , as did all Minnesota"] {
        assert_eq!(links(&tagger, text), "Oslo=mn chosen");
    }
}

#[test]
fn a_surname_after_a_title_is_no_place() {
    let tagger = list_alone("name,type,id\nAda Jordan,PER,1\nJordan,LOC,JO");
    assert_eq!(links(&tagger, "Ada Jordan . Ms Jordan . Jordan"), "Ada Jordan=1 exact; Jordan=? none; Jordan=JO exact");
}
