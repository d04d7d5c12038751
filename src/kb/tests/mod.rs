mod case;
mod patterns;
mod real_text;

use rand::prelude::*;

use super::*;
use crate::text::{Boundaries, readable};

pub fn list<'a>(rows: impl IntoIterator<Item = [&'a str; 3]>, ignore_case: bool) -> KnowledgeBase {
    let mut list = List::default();
    for [surface, r#type, id] in rows {
        list.add(Row { surface, r#type, id, ..Row::default() }).unwrap();
    }
    KnowledgeBase::join([&list], &List::default(), Some(ignore_case)).unwrap()
}

/// `marked` is a text with `«` and `»` around the expected matches.
#[track_caller]
fn assert_finds(kb: &KnowledgeBase, marked: &str) {
    let mut text = marked.replace(['«', '»'], "");
    for found in kb.find(&text).iter().rev() {
        text.insert(found.span.end, '»');
        text.insert(found.span.start, '«');
    }
    assert_eq!(text, marked);
}

/// Each case is a list of names and a marked text.
#[track_caller]
fn check(ignore_case: bool, cases: &[(&[&str], &str)]) {
    for &(names, marked) in cases {
        assert_finds(&list(names.iter().map(|&name| [name, "T", ""]), ignore_case), marked);
    }
}

#[test]
fn names_match_whole_words() {
    check(
        false,
        &[
            (&["Ely"], ""),
            (&[], "Ely"),
            (&["Ely", "ton"], "Elyse of Bolton, stones, Ely2, «Ely»"),
            (&["Troms", "land"], "Tromsø Åland «Troms»"),
            (&["Rene", "e"], "Rene\u{301}e, Rene\u{301}, «Rene»"),
            (&["Fiat", "Turin"], "«Fiat»'s «Turin»-made car («Fiat»/«Turin»), «Fiat»’s «Fiat»™"),
            (&["F", "F#", ".io", "Yahoo!"], "«F#» and «F» # at «.io». io, «Yahoo!»"),
            (&["Accra"], "🚀«Accra»🇬🇭 👨\u{200d}🍳 «Accra»❤\u{fe0f}"),
        ],
    );
}

#[test]
fn the_leftmost_and_then_longest_match_wins() {
    check(
        false,
        &[
            (&["San Jose", "San Jose Sharks"], "«San Jose» Sharkskin and «San Jose Sharks»"),
            (&["Port Louis", "Louis Vuitton Cup", "Louis"], "«Port Louis» Vuitton Cup for «Louis»"),
            (&["a b c d", "b", "c"], "a «b» «c» e"),
            (&["+"], "«+»«+» «+»"),
        ],
    );
}

#[test]
fn spellings_fold_together() {
    check(
        false,
        &[
            (&["Curaçao", "Lome\u{301}"], "«Curac\u{327}ao» «Lomé» «Lome\u{301}» Lome curaçao"),
            (&["O'Hare", "Hawaiʻi"], "«O’Hare» «O'Hare» «Hawai'i»"),
            (&["Rolls-Royce"], "«Rolls\u{2011}Royce» «Rolls–Royce» Rolls - Royce"),
            (&["JAL", "ソニー"], "«ＪＡＬ» ＪＡＬＰＡＫ «ｿﾆｰ»"),
            (&["Tel Aviv"], "«Tel\u{a0}Aviv» «Tel \t Aviv» «Tel\r\nAviv» Tel\n\nAviv TelAviv"),
            (&["Bremen", "Hal"], "\u{feff}«Bre\u{ad}men»\u{200b} «B\u{2060}remen» Hal\u{ad}le"),
        ],
    );
}

#[test]
fn case_can_be_ignored() {
    check(
        true,
        &[
            (&["Meißen"], "Maße: «MEISSEN» «meißen» «MEIẞEN»"),
            (&["İznik", "Aydın"], "İŞ «İZNİK» «iznik» «AYDIN»"),
            (&["Βόλος"], "«ΒΌΛΟΣ» «βόλος»"),
            (&["Chad"], "«CHAD» «ｃｈａｄ» chador"),
        ],
    );
}

#[test]
fn unspaced_scripts_need_no_spaces() {
    check(
        false,
        &[
            (&["京都", "大阪", "京都駅"], "«京都»«大阪»3泊、«京都駅»へ"),
            (&["Lego"], "買«Lego»とLegoland、«Lego»가"),
            (&["广州", "深 圳", "4S店"], "«广 州»到«深圳»的«4S 店»"),
            (&["ภูเก็ต", "ก"], "ไป«ภูเก็ต»กัน"),
        ],
    );
}

#[test]
fn length_hides_nothing() {
    let long_word = format!("{} «Ely»", "Ely".repeat(10_000));
    let long_text = format!("{}«Isle of Ely»", "Isle of ".repeat(2_000));
    check(false, &[(&["Ely"], &long_word), (&["Isle of Ely", "Ely"], &long_text)]);
}

#[test]
fn near_misses_and_overlaps_of_a_long_name_are_not_read_again() {
    // Any of these would take hours if each start cost the name's length.
    let run = |words: usize| "la ".repeat(words);
    let kb = list([[&*(run(200_000) + "Da"), "T", ""], [&*("La ".to_owned() + &run(200_000)), "T", ""]], false);
    assert!(kb.find(&run(400_000)).is_empty());
    assert_eq!(kb.find(&(run(400_000) + "Da"))[0].span, ByteSpan { start: 600_000, end: 1_200_002 });
}

#[test]
fn an_edit_keeps_the_automaton_and_finds_what_a_fresh_list_does() {
    let rows = |numbers: Range<usize>| {
        let mut list = List::default();
        numbers.for_each(|n| list.add(Row { surface: &format!("Pier {n}"), r#type: "T", ..Row::default() }).unwrap());
        list
    };
    let text = String::from_iter((0..90).map(|number| format!("Pier {number}, #Pier{number} ")));
    let first = KnowledgeBase::join([&rows(0..40)], &List::default(), None).unwrap();
    let mut kb = first.clone();
    for (numbers, is_kept) in [(2..44, true), (0..50, true), (5..41, true), (0..90, false)] {
        kb = kb.edited([&rows(numbers.clone())], &List::default(), None).unwrap();
        let fresh = KnowledgeBase::join([&rows(numbers.clone())], &List::default(), None).unwrap();
        assert_eq!((kb.version(), found(&kb, &text)), (fresh.version(), found(&fresh, &text)));
        assert_eq!(kb.find(&text).len(), 2 * numbers.len());
        assert_eq!(kb.tables.names.shares_its_automaton_with(&first.tables.names), is_kept);
    }
}

#[test]
fn a_name_has_all_the_types_of_its_rows_and_under_each_its_own_ids() {
    let rows = [
        ["Chelsea", "PER", "p"],
        ["Chelsea", "ORG", ""],
        ["CHELSEA", "LOC", "q"],
        ["Chelsea", "PER", "q"],
        ["Chelsea", "PER", "p"],
        ["Fulham", "AREA", ""],
    ];
    let kb = list(rows, true);
    let found = kb.find("chelsea v fulham");
    assert_eq!(found[0].types(), ["LOC", "ORG", "PER"]);
    assert_eq!(["LOC", "ORG", "PER"].map(|name| found[0].ids_as(name)), [vec!["q"], vec![], vec!["p", "q"]]);
    assert_eq!((found[1].types(), found[1].ids_as("AREA")), (vec!["AREA"], vec![]));
    assert_eq!(kb.types(), ["AREA", "LOC", "ORG", "PER"]);
}

/// Each match as its text and its leading types.
fn found(kb: &KnowledgeBase, text: &str) -> String {
    let show = |found: &Match| format!("{} {}", found.span.of(text), found.leading_types().join("/"));
    Vec::from_iter(kb.find(text).iter().map(show)).join(", ")
}

#[test]
fn each_row_has_its_own_case_rule() {
    let kb =
        KnowledgeBase::from_table("name,type,case\nUS,LOC,\nUS Open,EVENT,ignore\nnice,MOOD,ignore\nNice,LOC,exact");
    assert_eq!(found(&kb, "us, US, US OPEN, us open"), "US LOC, US OPEN EVENT, us open EVENT");
    assert_eq!(found(&kb, "Nice NICE"), "Nice LOC/MOOD, NICE MOOD");
}

#[test]
fn a_pinned_name_wins_an_overlap_and_a_blocked_one_shields_its_parts() {
    let kb = KnowledgeBase::from_table(
        "name,type,pinned,blocked\nYork,LOC,x,\nYork,PER,,\nNew York,LOC,,\nNew,MOOD,,\nYork ham,,,x\n\
         Turkey,LOC,,\nTurkey breast,FOOD,,x\nJordan,LOC,,\nJordan,PER,,\nJordan,PER,,x\nMay,PER,,\nMay,,,x\nMay Day,EVENT,,",
    );
    assert_eq!(found(&kb, "New York, York ham"), "New MOOD, York LOC");
    assert_eq!(found(&kb, "Turkey breast in Turkey, Jordan in May, May Day"), "Turkey LOC, Jordan LOC, May Day EVENT");
    assert_eq!(kb.types(), ["EVENT", "LOC", "MOOD", "PER"]);
    assert_eq!(
        ["York ham", " May", "Jordan", "ham", "Jordan river"].map(|name| kb.knows(name)),
        [true, true, true, false, false]
    );
}

#[test]
fn a_block_reaches_its_parts_and_nothing_that_only_overlaps_it() {
    let kb = KnowledgeBase::from_table(
        "name,type,pinned,blocked\nJordan,LOC,x,\nBank of Jordan,ORG,,\nBank of Jordan,LOC,,x\nNew York Times,,,x\n\
         Times Square,LOC,x,\nNew York,LOC,,\nYork Minster,,,x\nMinster,ORG,,\nBank,,,x\nBank of Jordan,PLANT,,x",
    );
    assert_eq!(found(&kb, "New York Times Square, New York Minster"), "Times Square LOC, New York LOC");
    assert_eq!(found(&kb, "Bank of Jordan"), "Jordan LOC");
    let (found, up_to) =
        (kb.search("Bank of Jordan", &words("Bank of Jordan"), kb.casing()), |end| ByteSpan { start: 0, end });
    assert_eq!((found.blocks(up_to(4)), found.blocked_types(up_to(14))), (true, vec!["LOC", "PLANT"]));
}

#[test]
fn an_override_replaces_the_rows_with_its_surface_and_type() {
    let (mut files, mut topic) = (List::default(), List::default());
    for (r#type, id) in [("LOC", "old"), ("PER", "kept")] {
        files.add(Row { surface: "Jordan", r#type, id, ..Row::default() }).unwrap();
    }
    topic.add(Row { surface: "Jordan", r#type: "LOC", id: "new", ..Row::default() }).unwrap();
    let kb = KnowledgeBase::join([&files], &topic, Some(false)).unwrap();
    let [jordan] = &kb.find("Jordan")[..] else { panic!("one name") };
    assert_eq!(["LOC", "PER", "ORG"].map(|name| jordan.ids_as(name)), [vec!["new"], vec!["kept"], vec![]]);
}

#[test]
fn the_version_follows_the_content() {
    let (a, b) = (["a", "X", "1"], ["b", "Y", ""]);
    let version = |rows: &[[&str; 3]], ignore_case| list(rows.iter().copied(), ignore_case).version().map(String::from);
    assert_eq!(version(&[a, b], false), version(&[b, a, b], false));
    assert_ne!(version(&[a, b], false), version(&[a, b], true));
    for changed in [["c", "Y", ""], ["b", "Z", ""], ["b", "Y", "2"]] {
        assert_ne!(version(&[a, b], false), version(&[a, changed], false));
    }
    assert_eq!(version(&[], false), None);
}

/// Compares every run of words with every name. Its case and space rules hold only for the test's alphabet.
fn find_slowly<'a>(rows: &[(String, &'a str)], text: &str, ignore_case: bool) -> Vec<(ByteSpan, Vec<&'a str>)> {
    let plain = |text: &str| {
        let text = readable(text).split_whitespace().collect::<Vec<_>>().join(" ");
        let text = text.replace(" 山", "山").replace("山 ", "山");
        if ignore_case { text.to_lowercase().replace('ß', "ss") } else { text }
    };
    let names: Vec<_> = rows.iter().map(|(name, r#type)| (plain(name), *r#type)).collect();
    let words = words(text);
    let mut found: Vec<(ByteSpan, Vec<&str>)> = Vec::new();
    for (index, first) in words.iter().enumerate() {
        for (last_index, last) in words.iter().enumerate().skip(index).rev() {
            let span = ByteSpan { start: first.start, end: last.end };
            let run = plain(span.of(text));
            let mut types: Vec<_> = names.iter().filter(|(name, _)| *name == run).map(|row| row.1).collect();
            types.sort_unstable();
            types.dedup();
            let is_allowed = Boundaries { text, words: &words }.allow(index..last_index + 1);
            if !types.is_empty() && is_allowed && !found.iter().any(|(taken, _)| taken.overlaps(span)) {
                found.push((span, types));
            }
        }
    }
    found
}

#[test]
fn agrees_with_a_slow_matcher() {
    const PIECES: &[&str] =
        &["a", "A", "ａ", "é", "e\u{301}", "ß", "SS", " ", " ", " ", "\u{a0}", "-", "'", "’", "山", "\u{ad}", "🙂"];
    let mut matches = 0;
    for seed in 0..500 {
        let mut rng = StdRng::seed_from_u64(seed);
        let pieces: Vec<_> = (0..rng.random_range(5..30)).map(|_| *PIECES.choose(&mut rng).unwrap()).collect();
        // Names cut from the text overlap and end inside words far more often than random ones would.
        let rows: Vec<_> = (0..8)
            .map(|_| {
                let start = rng.random_range(0..pieces.len());
                let end = pieces.len().min(start + rng.random_range(1..6));
                (pieces[start..end].concat(), *["X", "Y"].choose(&mut rng).unwrap())
            })
            .filter(|(name, _)| !words(name).is_empty())
            .collect();
        let (text, ignore_case) = (pieces.concat(), rng.random());
        let kb = list(rows.iter().map(|(name, r#type)| [name.as_str(), r#type, ""]), ignore_case);
        let found: Vec<_> = kb.find(&text).iter().map(|found| (found.span, found.types())).collect();
        assert_eq!(found, find_slowly(&rows, &text, ignore_case), "seed {seed}: {rows:?} in {text:?}");
        matches += found.len();
    }
    assert!(matches > 500, "only {matches} matches were compared");
}
