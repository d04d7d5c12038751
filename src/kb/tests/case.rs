use super::*;

fn decided(table: &str) -> KnowledgeBase {
    let lists = ListFile::from(std::path::PathBuf::from("names")).parse(table.to_owned().into()).unwrap();
    KnowledgeBase::join(&lists, &List::default(), None).unwrap()
}

#[test]
fn terms_match_in_any_case() {
    let kb = decided(
        "name,type\nHypertension,Disease\nHeart Failure,Disease\nAIDS,Disease\naspirin,Drug\nALS,Disease\nGout,Disease",
    );
    assert_finds(
        &kb,
        "«Aspirin» aids patients in Leeds with «hypertension» or «heart failure», als with «ALS» or «gout».",
    );
}

#[test]
fn proper_nouns_match_in_headlines_and_chat() {
    let kb = decided("name,type\nOslo,LOC\nBuenos Aires,LOC\nGeneral Mills,ORG\nGobierno,ORG\nKENYA,country");
    assert_finds(&kb, "«OSLO» TO HOST «GENERAL MILLS» AND «BUENOS AIRES»");
    assert_finds(&kb, "Just got to «oslo» from «buenos aires», I start at «general mills» lol");
    assert_finds(&kb, "El gobierno de «Kenya» y los general mills de #«oslo».");
}

#[test]
fn everyday_words_and_tickers_match_only_as_written() {
    let kb = decided(
        "name,type\nUS,LOC\nMay,PER\nTarget,ORG\nReading,LOC\nNice,LOC\nThe Who,BAND\nALL,TICKER\nCOST,ORG\nZORB,TICKER\nComo,LOC",
    );
    assert_finds(&kb, "tell us if all may cost less, the who and why, nice target for reading, zorb, como");
    assert_finds(&kb, "PRICES MAY RISE AT «TARGET», SAYS THE WHO");
    assert_finds(&kb, "Us and the Cost of All The Zorb");
    assert_finds(&kb, "«May» says «US» chain «Target» («ALL») hired «The Who»");
}

#[test]
fn a_rule_that_was_given_holds() {
    let table = "name,type,case\nBuenos Aires,LOC,exact\nMay,PER,ignore\nLas Palmas,LOC,";
    assert_finds(&decided(table), "buenos aires «may» «las palmas»");
    assert_finds(&KnowledgeBase::from_table(table), "buenos aires «may» las palmas");
}

#[test]
fn the_lists_own_spelling_goes_before_a_guess() {
    let kb = decided("name,type\nSanta Fe,LOC\nSANTA FE,ORG\nsanta fe,CAR");
    assert_eq!(found(&kb, "Santa Fe, SANTA FE, Santa fe"), "Santa Fe LOC, SANTA FE ORG, Santa fe CAR/LOC/ORG");
}

#[test]
fn a_block_holds_in_every_case_that_its_name_matches() {
    let kb = decided(
        "name,type,blocked\naspirin,DRUG,\naspirin,,x\nJordan,LOC,\njordan,,x\nAir Jordan,,x\nNew Delhi,LOC,\nNew Delhi Times,,x",
    );
    assert_finds(&kb, "Aspirin in «Jordan», jordan, AIR JORDAN, NEW DELHI TIMES, «NEW DELHI»");
}

#[test]
fn a_stream_that_writes_a_type_in_lower_case_loosens_its_short_names() {
    let names = ["Acne", "Gout", "Mumps", "Polio", "Lupus", "Croup", "Angina", "Eczema", "Asthma"];
    let kb = decided(&format!("name,type\nAIDS,Illness\nYaws,Illness\n{},Illness", names.join(",Illness\n")));
    let texts = names.map(|name| format!("She had {} in May.", name.to_lowercase()));
    let casing = Casing::default().refined(&kb, texts.iter().map(String::as_str));
    assert_finds(&kb, "It aids with yaws.");
    assert_finds(&kb.with_casing(casing.clone()), "It aids with «yaws».");
    assert_eq!(casing.as_written("Type II Beta-Thalassemia", "Illness"), "type II beta-thalassemia");
    assert_eq!(casing.refined(&kb, []), casing, "no evidence changes nothing");

    let chat = names.map(|name| format!("i had {}", name.to_lowercase()));
    assert!(Casing::default().refined(&kb, chat.iter().map(String::as_str)).is_empty());
}

#[test]
fn a_stream_shows_which_names_are_everyday_words_in_it() {
    let kb = decided("name,type\nCorte Suprema,ORG\nEjército,ORG\nShell,ORG\nTarget,ORG\nMay,PER");
    let mut texts =
        vec!["Hay un ejército y una corte suprema.", "Un ejército sin corte suprema.", "It hit the target."];
    texts.extend(["It hit the target."; 9]);
    texts.extend(["They told Shell and Target in May."; 20]);
    let refined = kb.with_casing(Casing::default().refined(&kb, texts));
    assert_finds(&kb, "el «ejército», shell, target, may");
    assert_finds(&refined, "el ejército, «shell», target, may");
    assert_finds(&refined, "«SHELL» HITS TARGET");
    let later = refined.casing().refined(&kb, ["Es el Ejército."; 11]);
    assert_finds(&kb.with_casing(later), "el «ejército»");
    assert_finds(&refined, "Es una corte suprema, no la «Corte Suprema».");
}
