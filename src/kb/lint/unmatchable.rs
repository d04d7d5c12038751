//! Lists that load, but whose names no text would hold as they are written.

use std::collections::HashSet;

use anyhow::Result;
use encoding_rs::WINDOWS_1252;

use super::type_spelling::is_a_usual_type;
use super::{Lint, LintKind};
use crate::kb::{Form, KnowledgeBase, List, Row, RowStatus};

const SAMPLED_ROWS: usize = 1000;
/// A cause must hold for this share of the sample, and for so many names.
const LEAST_SHARE: f64 = 0.8;
const LEAST_NAMES: usize = 2;
const SENTENCE_WORDS: usize = 12;
/// Letter case is the cause if ignoring it finds this many times as much.
const CASE_GAIN: usize = 3;

struct Cause {
    holds_for: fn(&str) -> bool,
    looks_like: &'static str,
    advice: &'static str,
}

const CHOOSE_A_COLUMN: &str = "If another column has the names, choose it with --name-column";
const CAUSES: [Cause; 10] = [
    Cause { holds_for: is_a_link_or_id, looks_like: "is a URL or an id", advice: CHOOSE_A_COLUMN },
    Cause { holds_for: is_a_number, looks_like: "is only a number", advice: CHOOSE_A_COLUMN },
    Cause { holds_for: is_quoted, looks_like: "has quotes or brackets around it", advice: "Remove them" },
    Cause { holds_for: is_a_sentence, looks_like: "is a sentence or a definition", advice: CHOOSE_A_COLUMN },
    Cause {
        holds_for: is_a_table_line,
        looks_like: "looks like a whole line of a table",
        advice: "Name the file .csv or .tsv, and choose a column with --name-column",
    },
    Cause { holds_for: ends_in_a_separator, looks_like: "ends in a separator", advice: "Remove it" },
    Cause { holds_for: has_a_bullet, looks_like: "starts with a bullet or a number", advice: "Remove that" },
    Cause { holds_for: is_snake_case, looks_like: "has underscores for spaces", advice: "Write spaces" },
    Cause {
        holds_for: is_inverted,
        looks_like: "is inverted or qualified after a comma, as in \"Surname, First\"",
        advice: "Write names as texts do, or add that as an alias",
    },
    Cause {
        holds_for: has_a_qualifier,
        looks_like: "ends in a note in brackets",
        advice: "Remove the notes, or make them aliases",
    },
];

/// Why the list can hardly match, if a sample of its rows shows that.
pub fn check(list: &List) -> Option<Lint> {
    let rows = sample(list);
    let lint = |row: &Row, message| Some(about(list, row, message));
    if has_swapped_columns(&rows) {
        let message = format!(
            "is a name of the type {:?}, so names and types look swapped, and the list will hardly match. Choose the \
             columns with --name-column and --type-column",
            rows[0].r#type
        );
        return lint(&rows[0], message);
    }
    for Cause { holds_for, looks_like, advice } in CAUSES {
        // An alias that is well written makes up for its row.
        let is_affected = |names: &&[Row]| names.iter().all(|row| holds_for(row.surface));
        let entries = Vec::from_iter(rows.chunk_by(|a, b| a.number == b.number));
        let affected = Vec::from_iter(entries.iter().copied().filter(is_affected));
        if affected.len() >= LEAST_NAMES && affected.len() as f64 >= LEAST_SHARE * entries.len() as f64 {
            let share = 100 * affected.len() / entries.len();
            let message = format!("{looks_like}, like {share}% of the names, so the list will hardly match. {advice}");
            return lint(&affected[0][0], message);
        }
    }
    // Names of one word show no sign of it.
    let mut of_several_words = rows.iter().filter(|row| row.surface.contains(' ') || is_snake_case(row.surface));
    let snake_case = Vec::from_iter(rows.iter().filter(|row| is_snake_case(row.surface)));
    if snake_case.len() >= LEAST_NAMES.max(rows.len() / 4) && of_several_words.all(|row| is_snake_case(row.surface)) {
        let message = "has underscores for spaces, like all names of several words, so those will hardly match. \
                       Write spaces";
        return lint(snake_case[0], message.into());
    }
    let accented = Vec::from_iter(rows.iter().filter(|row| !row.surface.is_ascii()));
    let garbled = Vec::from_iter(accented.iter().filter(|row| is_garbled(row.surface)));
    if garbled.len() * 2 > accented.len() {
        let message = "is garbled by a wrong encoding, like most names beyond ASCII, so those will hardly match. \
                       Export the list again as UTF-8";
        return lint(garbled[0], message.into());
    }
    None
}

/// Why `kb`, which is made of `lists`, finds little in `texts`, if it does.
pub fn in_texts(
    lists: &[List],
    kb: &KnowledgeBase,
    ignore_case: Option<bool>,
    texts: &[String],
) -> Result<Option<Lint>> {
    let Some((list, row)) = lists.iter().find_map(|list| Some((list, list.rows().next()?))) else { return Ok(None) };
    let count = |kb: &KnowledgeBase| texts.iter().map(|text| kb.find(text).len()).sum::<usize>();
    let matches = count(kb);
    if ignore_case == Some(false) {
        let in_any_case = count(&KnowledgeBase::join(lists, &List::default(), Some(true))?);
        if in_any_case > CASE_GAIN * matches {
            let message = format!(
                "and the other names match {matches} times in their own letter case, and {in_any_case} times in any. \
                 Leave kb.ignore_case and --ignore-case unset"
            );
            return Ok(Some(about(list, &row, message)));
        }
    }
    let message = || format!("and the other names match nowhere in the {} texts of the sample", texts.len());
    Ok((matches == 0).then(|| about(list, &row, message())))
}

fn about(list: &List, row: &Row, message: String) -> Lint {
    Lint { kind: LintKind::Unmatchable, surface: row.surface.into(), places: vec![list.place(row.number)], message }
}

/// Rows from all over the list, each with its aliases.
fn sample(list: &List) -> Vec<Row<'_>> {
    let last = list.rows().last().map_or(0, |row| row.number);
    // Odd, for a file in which every other line is empty.
    let step = (last / SAMPLED_ROWS) | 1;
    let is_a_name = |row: &Row| row.status != RowStatus::Blocked && row.form == Form::Name;
    list.rows().filter(|row| row.number % step == 0 && is_a_name(row)).collect()
}

fn has_swapped_columns(rows: &[Row]) -> bool {
    let names: HashSet<_> = rows.iter().map(|row| row.surface).collect();
    let types: HashSet<_> = rows.iter().map(|row| row.r#type).collect();
    let has_types_for_names = names.iter().all(|name| is_a_usual_type(name));
    (has_types_for_names && rows.len() >= LEAST_NAMES && !types.iter().any(|name| is_a_usual_type(name)))
        || (types.len() > 2 * names.len() && types.len() > 4)
}

fn is_a_link_or_id(name: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_of_wikidata = name.trim_start_matches("wd:").strip_prefix('Q').is_some_and(is_digits);
    let is_a_hash = name.len() >= 24 && name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    // Such as `MESH:D003920`.
    let has_a_prefix = name.split_once(':').is_some_and(|(prefix, rest)| {
        prefix.bytes().all(|byte| byte.is_ascii_alphabetic()) && is_digits(rest.trim_start_matches(char::is_uppercase))
    });
    !name.contains(' ') && (name.contains("://") || is_of_wikidata || is_a_hash || has_a_prefix)
}

fn is_a_number(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_digit() || ".,-".contains(c))
}

fn is_quoted(name: &str) -> bool {
    let name = name.trim_end_matches(',');
    let name = name.strip_prefix('b').filter(|rest| rest.starts_with('\'')).unwrap_or(name);
    let pairs =
        [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’'), ('«', '»'), ('[', ']'), ('(', ')'), ('<', '>'), ('*', '*')];
    pairs.iter().any(|&(open, close)| name.starts_with(open) && name.ends_with(close))
}

fn is_a_sentence(name: &str) -> bool {
    let words = name.split(' ').filter(|word| word.chars().nth(1).is_some()).count();
    words >= SENTENCE_WORDS || (words >= SENTENCE_WORDS / 2 && name.ends_with(['.', '!', '?']))
}

fn is_a_table_line(name: &str) -> bool {
    let name = name.trim_end_matches([',', ';']);
    // Chemicals have commas before digits.
    let is_a_bare_comma = |(start, _): (usize, &str)| name[start + 1..].starts_with(char::is_alphabetic);
    name.contains(['\t', ';', '|'])
        || name.contains("   ")
        || name.matches(", ").count() > 1
        || name.match_indices(',').any(is_a_bare_comma)
}

fn ends_in_a_separator(name: &str) -> bool {
    name.ends_with([',', ';'])
}

fn has_a_bullet(name: &str) -> bool {
    let after_number = name.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_numbered = after_number.len() < name.len() && [". ", ") "].iter().any(|mark| after_number.starts_with(mark));
    is_numbered || ["- ", "* ", "• "].iter().any(|bullet| name.starts_with(bullet))
}

fn is_snake_case(name: &str) -> bool {
    !name.contains(' ') && !name.starts_with(['@', '#']) && name.trim_matches('_').contains('_')
}

fn is_inverted(name: &str) -> bool {
    const LEGAL_FORMS: [&str; 9] = ["inc", "ltd", "llc", "llp", "lp", "plc", "corp", "co", "sa"];
    name.split_once(", ").is_some_and(|(_, rest)| !LEGAL_FORMS.contains(&rest.replace('.', "").to_lowercase().as_str()))
}

fn has_a_qualifier(name: &str) -> bool {
    name.ends_with(')') && name.contains(" (")
}

/// UTF-8 that was once read as Windows-1252, or bytes that a program could not read at all.
fn is_garbled(name: &str) -> bool {
    let (bytes, _, has_other_characters) = WINDOWS_1252.encode(name);
    name.contains(char::REPLACEMENT_CHARACTER) || (!has_other_characters && str::from_utf8(&bytes).is_ok())
}
