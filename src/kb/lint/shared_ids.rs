//! Ids that stand for different things under different types, as IT does for Italy and for Gartner.

use std::collections::HashSet;

use super::{Lint, LintKind, SourcedRow};
use crate::kb::{List, RowStatus};

pub fn check(lists: &[List]) -> Vec<Lint> {
    let rows = lists.iter().flat_map(|list| list.rows().map(move |row| SourcedRow { list, row }));
    let mut rows = Vec::from_iter(rows.filter(|one| !one.row.id.is_empty() && one.row.status != RowStatus::Blocked));
    rows.sort_by_key(|one| (one.row.id, one.row.r#type));
    rows.chunk_by(|a, b| a.row.id == b.row.id).filter_map(check_one).collect()
}

/// `rows` have one id, and are sorted by type.
fn check_one(rows: &[SourcedRow]) -> Option<Lint> {
    let mut entries = rows.chunk_by(|a, b| a.row.r#type == b.row.r#type);
    let first = entries.next().filter(|first| first.len() < rows.len())?;
    // One thing may well be listed under two types.
    let names = HashSet::<_>::from_iter(first.iter().map(|one| one.row.surface));
    let others = entries.filter(|entry| entry.iter().all(|one| !names.contains(one.row.surface)));
    let named = Vec::from_iter([first].into_iter().chain(others).map(|entry| entry[0]));
    let meanings = Vec::from_iter(named.iter().map(|one| format!("{:?} as {}", one.row.surface, one.row.r#type)));
    let message = format!("is the id of {}, which share a key on the mentions topic", meanings.join(" and of "));
    (named.len() > 1)
        .then(|| Lint { surface: first[0].row.id.into(), ..Lint::new(&named, LintKind::SharedId, message) })
}
