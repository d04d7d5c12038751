//! What is doubtful in lists that can be read: repeats, contradictions, and names that are everyday words.

mod shared_ids;
mod type_spelling;
mod unmatchable;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::{KnowledgeBase, List, Row, RowStatus};
use crate::text::{fold, words};

/// A name without capitals is an everyday word if one text in this many has it.
const COMMON_ONE_IN: usize = 20;
const LEAST_TEXTS: usize = 3;
/// A name with capitals is one if it stands in lower case at least once for so many matches.
const MATCHES_PER_LOWER_CASE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LintKind {
    /// A whole list that can hardly match.
    Unmatchable,
    /// Types that look like one.
    TypeSpelling,
    /// Rows that contradict each other.
    Conflict,
    /// An id that means different things under different types.
    SharedId,
    EverydayWord,
    Duplicate,
}

#[derive(Debug, Serialize)]
pub struct Lint {
    pub kind: LintKind,
    pub surface: String,
    pub places: Vec<String>,
    pub message: String,
}

#[derive(Clone, Copy)]
struct SourcedRow<'a> {
    list: &'a List,
    row: Row<'a>,
}

impl Lint {
    fn new(rows: &[SourcedRow], kind: LintKind, message: String) -> Self {
        let mut places = Vec::from_iter(rows.iter().map(|one| one.list.place(one.row.number)));
        places.dedup();
        Self { kind, surface: rows[0].row.surface.into(), places, message }
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {:?} {}", self.places.join("; "), self.surface, self.message)
    }
}

/// What is wrong with whole lists, which is cheap enough to check whenever they are loaded.
pub fn check_quickly(lists: &[List]) -> Vec<Lint> {
    lists.iter().filter_map(unmatchable::check).chain(type_spelling::check(lists)).collect()
}

/// Sorted by kind. `texts` is a sample of what will be tagged.
pub fn check(lists: &[List], ignore_case: Option<bool>, texts: &[String]) -> Result<Vec<Lint>> {
    // The rows of each name in any case, in order of first appearance.
    let mut names: Vec<Vec<SourcedRow>> = Vec::new();
    let mut indexes = HashMap::new();
    for list in lists {
        for row in list.rows().filter(|row| !row.form.is_pattern()) {
            let index = *indexes.entry(folded(row.surface, true)).or_insert(names.len());
            if index == names.len() {
                names.push(Vec::new());
            }
            names[index].push(SourcedRow { list, row });
        }
    }
    let mut lints = check_quickly(lists);
    for rows in names.iter().filter(|rows| rows.len() > 1) {
        // Rows that differ in case are one name only if one of them ignores it.
        let ignores_case = rows.iter().any(|one| one.row.ignore_case.or(ignore_case) == Some(true));
        let mut rows = rows.clone();
        rows.sort_by_cached_key(|one| (folded(one.row.surface, ignores_case), one.row.r#type));
        let same = rows.chunk_by(|a, b| folded(a.row.surface, ignores_case) == folded(b.row.surface, ignores_case));
        same.for_each(|rows| compare(rows, &mut lints));
    }
    lints.extend(shared_ids::check(lists));
    if !texts.is_empty() {
        let kb = KnowledgeBase::join(lists, &List::default(), ignore_case)?;
        lints.extend(unmatchable::in_texts(lists, &kb, ignore_case, texts)?);
        lints.extend(everyday_words(&kb, ignore_case, texts, |name| {
            indexes.get(name).map_or(&[], |&index| &names[index])
        })?);
    }
    lints.sort_by_key(|lint| lint.kind);
    Ok(lints)
}

fn folded(name: &str, ignore_case: bool) -> Vec<u8> {
    fold(name, &words(name), ignore_case)
}

/// The rows of one name, sorted by type.
fn compare(rows: &[SourcedRow], lints: &mut Vec<Lint>) {
    let is_blocked = |one: &SourcedRow| one.row.status == RowStatus::Blocked;
    let types = BTreeSet::from_iter(rows.iter().filter(|one| !is_blocked(one)).map(|one| one.row.r#type));
    if rows[0].row.r#type.is_empty() && !types.is_empty() {
        return lints.push(Lint::new(rows, LintKind::Conflict, "is listed, but blocked for every type".into()));
    }
    if types.len() > 1 && rows.iter().all(|one| one.row.status != RowStatus::Pinned) {
        let types = Vec::from_iter(types).join(", ");
        lints.push(Lint::new(rows, LintKind::Conflict, format!("has several types ({types}), so the model chooses")));
    }
    for rows in rows.chunk_by(|a, b| a.row.r#type == b.row.r#type).filter(|rows| rows.len() > 1) {
        let (r#type, mut ids) = (rows[0].row.r#type, BTreeSet::from_iter(rows.iter().map(|one| one.row.id)));
        ids.remove("");
        let (kind, message) = if rows.iter().any(is_blocked) && !rows.iter().all(is_blocked) {
            (LintKind::Conflict, format!("is both listed and blocked as {type}, and blocking wins"))
        } else if ids.len() > 1 && rows.iter().all(|one| one.row.weight > 0.0 || !one.row.context.is_empty()) {
            // The linker has something to choose by.
            continue;
        } else if ids.len() > 1 {
            (LintKind::Conflict, format!("has several ids as {type} ({})", Vec::from_iter(ids).join(", ")))
        } else {
            (LintKind::Duplicate, format!("stands {} times as {type}", rows.len()))
        };
        lints.push(Lint::new(rows, kind, message));
    }
}

#[derive(Default)]
struct Usage {
    matches: usize,
    matches_in_lower_case: usize,
    texts: usize,
    in_lower_case: usize,
}

impl Usage {
    /// Why the name looks like an everyday word, if it does.
    fn warning(&self, is_capitalised: bool, all_texts: usize) -> Option<String> {
        let Self { matches, texts, in_lower_case, .. } = *self;
        if is_capitalised {
            let is_common = in_lower_case * MATCHES_PER_LOWER_CASE >= matches;
            is_common
                .then(|| format!("matches {matches} times, and the sample has it in lower case {in_lower_case} times"))
        } else {
            let is_common = texts >= LEAST_TEXTS.min(all_texts) && texts * COMMON_ONE_IN >= all_texts;
            is_common.then(|| format!("matches in {texts} of {all_texts} texts"))
        }
    }
}

/// The names that match, and that the sample also uses as plain words. The most frequent come first.
fn everyday_words<'a>(
    kb: &KnowledgeBase,
    ignore_case: Option<bool>,
    texts: &[String],
    rows_of: impl Fn(&[u8]) -> &'a [SourcedRow<'a>],
) -> Result<Vec<Lint>> {
    let mut usage = HashMap::<_, Usage>::new();
    for text in texts {
        let mut seen = HashSet::new();
        for written in kb.find(text).iter().map(|found| found.span.of(text)) {
            let name = folded(written, true);
            let usage = usage.entry(name.clone()).or_default();
            usage.matches += 1;
            usage.matches_in_lower_case += usize::from(!has_capitals(written));
            usage.texts += usize::from(seen.insert(name));
        }
    }
    // A text can spell a match in a way that no row does.
    usage.retain(|name, _| !rows_of(name).is_empty());
    let mut matched = List::default();
    usage.keys().try_for_each(|name| {
        matched.add(Row { surface: rows_of(name)[0].row.surface, r#type: "-", ..Row::default() })
    })?;
    let in_any_case = KnowledgeBase::join([&matched], &List::default(), Some(true))?;
    for text in texts {
        for name in in_any_case.find(text).iter().map(|found| found.span.of(text)).filter(|name| !has_capitals(name)) {
            usage.entry(folded(name, true)).and_modify(|usage| usage.in_lower_case += 1);
        }
    }
    let mut usage = Vec::from_iter(usage);
    usage.sort_by(|(a, a_usage), (b, b_usage)| (b_usage.matches, a).cmp(&(a_usage.matches, b)));
    let mut lints = Vec::new();
    for (name, usage) in usage {
        let rows = rows_of(&name);
        // A vocabulary in Title Case is meant to match in lower case.
        let is_a_term =
            rows[0].row.ignore_case.or(ignore_case).is_none() && 2 * usage.matches_in_lower_case > usage.matches;
        let is_capitalised = !is_a_term && rows.iter().any(|one| has_capitals(one.row.surface));
        if let Some(message) = usage.warning(is_capitalised, texts.len()) {
            lints.push(Lint::new(rows, LintKind::EverydayWord, message));
        }
    }
    Ok(lints)
}

fn has_capitals(name: &str) -> bool {
    name.contains(char::is_uppercase)
}
