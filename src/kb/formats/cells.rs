//! A cell as a format gives it, and the flags and aliases that people write in one.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use crate::text::table::is_missing;

/// Why a cell is not text, such as "a date".
pub type CellKind = &'static str;

#[derive(Clone)]
pub enum Cell<'a> {
    Text(Cow<'a, str>),
    Texts(Vec<String>),
    /// A list of objects, as JSON.
    TokenPattern(String),
    /// One that would not be the same as text.
    Number(f64, CellKind),
    Other(CellKind),
}

impl Cell<'_> {
    pub const EMPTY: Self = Self::Text(Cow::Borrowed(""));

    /// Trimmed. Empty for what is not text.
    pub fn as_str(&self) -> &str {
        if let Self::Text(text) = self { text.trim() } else { "" }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Text(text) if text.trim().is_empty())
    }
}

pub fn yes_or_no(cell: &str) -> Result<Option<bool>> {
    if is_missing(cell) {
        return Ok(None);
    }
    Ok(match cell.to_lowercase().as_str() {
        "true" | "yes" | "y" | "t" | "1" | "1.0" | "x" | "✓" => Some(true),
        "false" | "no" | "n" | "f" | "0" | "0.0" => Some(false),
        _ => bail!("{cell:?} is neither true nor false"),
    })
}

pub fn ignores_case(cell: &str) -> Result<Option<bool>> {
    if is_missing(cell) {
        return Ok(None);
    }
    Ok(match cell.to_lowercase().as_str() {
        "exact" | "sensitive" => Some(false),
        "ignore" | "insensitive" | "any" => Some(true),
        _ => bail!("`case` is {cell:?}, and must be \"exact\", \"ignore\" or empty"),
    })
}

/// Unless `has_commas_between`, a comma could be part of a name.
pub fn split_aliases(cell: &str, has_commas_between: bool) -> Result<Vec<String>> {
    if cell.starts_with('[') && cell.ends_with(']') {
        let aliases = serde_json::from_str(cell).ok().or_else(|| python_list(cell));
        return aliases.context("`aliases` looks like a list, but is no JSON or Python list of strings");
    }
    let separator = ["|", "\n", ";"].into_iter().find(|&separator| cell.contains(separator));
    let separator = separator.filter(|&separator| !has_commas_between || separator == "|" || !cell.contains(", "));
    ensure!(
        separator.is_some() || has_commas_between || !cell.contains(','),
        "`aliases` is {cell:?}, which could be one name or several; put `|` between aliases, or after a single one"
    );
    Ok(cell.split(separator.unwrap_or(", ")).map(Into::into).collect())
}

/// As pandas writes a list into a cell: `['NYC', "Hell's Kitchen"]`.
fn python_list(cell: &str) -> Option<Vec<String>> {
    static ITEM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^[ \n]*(?:'([^'\\]*)'|"([^"\\]*)"),?"#).expect("the pattern is valid"));
    let mut rest = &cell[1..cell.len() - 1];
    let mut items = Vec::new();
    while !rest.trim().is_empty() {
        let (whole, [item]) = ITEM.captures(rest)?.extract();
        items.push(item.into());
        rest = &rest[whole.len()..];
    }
    Some(items)
}
