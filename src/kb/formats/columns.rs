//! Which column is which, and what a row's cells mean.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};

use crate::kb::{List, Row, RowStatus};

/// Each column's names. Those of the first group outrank those of the second.
type ColumnNames = [&'static [&'static str]; 2];
const SURFACE: ColumnNames = [
    &["surface", "surfaceform"],
    &["name", "names", "entityname", "fullname", "entity", "pattern", "term", "phrase", "text", "mention", "keyword"],
];
const TYPE: ColumnNames = [&["type", "entitytype"], &["label", "entitylabel", "tag", "category", "class", "kind"]];
const ID: ColumnNames = [&["id"], &["kbid", "entityid", "identifier", "qid"]];
const ALIASES: ColumnNames = [&["aliases", "alias"], &["synonyms", "synonym", "altnames", "alternativenames", "aka"]];

/// Why a cell is not text, such as "a date".
pub type CellKind = &'static str;

#[derive(Clone)]
pub enum Cell<'a> {
    Text(Cow<'a, str>),
    Texts(Vec<String>),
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

#[derive(Clone, Default, PartialEq)]
pub struct Columns {
    pub surface: usize,
    pub r#type: Option<usize>,
    pub id: Option<usize>,
    aliases: Option<usize>,
    case: Option<usize>,
    case_sensitive: Option<usize>,
    ignore_case: Option<usize>,
    pinned: Option<usize>,
    blocked: Option<usize>,
}

/// Without what differs between `Entity Type`, `entity_type` and `entityType`.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether the first line of a list of names is its heading.
pub fn is_a_lone_header(line: &str) -> bool {
    ["surface", "name", "names"].contains(&plain(line).as_str())
}

impl Columns {
    /// Of a list with nothing but names.
    pub fn only(surface: usize) -> Self {
        Self { surface, ..Self::default() }
    }

    /// `None` if no column holds names.
    pub fn of(header: &[&str]) -> Result<Option<Self>> {
        let names = Vec::from_iter(header.iter().map(|name| plain(name)));
        let find = |groups: &[&[&str]], taken| find_column(header, &names, groups, taken);
        // Beside a type and no other name, as in an export from Wikidata, a label is the name.
        let label = find(&[&["label"]], None)?.filter(|&label| find(&TYPE, Some(label)).is_ok_and(|at| at.is_some()));
        let Some(surface) = find(&SURFACE, None)?.or(label) else { return Ok(None) };
        let one = |name| find(&[&[name]], None);
        Ok(Some(Self {
            surface,
            r#type: find(&TYPE, Some(surface))?,
            id: find(&ID, None)?,
            aliases: find(&ALIASES, None)?,
            case: one("case")?,
            case_sensitive: one("casesensitive")?,
            ignore_case: one("ignorecase")?,
            pinned: one("pinned")?,
            blocked: one("blocked")?,
        }))
    }

    /// Whether rows can do without a type from elsewhere.
    pub fn are_complete(&self) -> bool {
        self.r#type.or(self.blocked).is_some()
    }

    pub fn used(&self) -> impl Iterator<Item = usize> {
        let Self { surface, r#type, id, aliases, case, case_sensitive, ignore_case, pinned, blocked } = *self;
        [Some(surface), r#type, id, aliases, case, case_sensitive, ignore_case, pinned, blocked].into_iter().flatten()
    }

    /// Adds the row and its aliases.
    pub fn add(&self, list: &mut List, number: usize, cells: &[Cell], given_type: Option<&str>) -> Result<()> {
        let text = |name: &str, place: Option<usize>| match place.and_then(|place| cells.get(place)) {
            None => Ok(""),
            Some(Cell::Text(text)) => Ok(text.trim()),
            Some(Cell::Texts(_)) => bail!("`{name}` is a list, and must be one text"),
            Some(Cell::Other(what)) => bail!("`{name}` is {what}, and must be text"),
        };
        let flag = |name, place| yes_or_no(text(name, place)?).with_context(|| format!("`{name}`"));
        let status = match (flag("pinned", self.pinned)?, flag("blocked", self.blocked)?) {
            (Some(true), Some(true)) => bail!("the row is both pinned and blocked"),
            (Some(true), _) => RowStatus::Pinned,
            (_, Some(true)) => RowStatus::Blocked,
            _ => RowStatus::Listed,
        };
        let ignore_case = (ignores_case(text("case", self.case)?)?)
            .or(flag("ignore_case", self.ignore_case)?)
            .or(flag("case_sensitive", self.case_sensitive)?.map(|sensitive| !sensitive));
        // A blocked row without a type is blocked for all.
        let given_type = given_type.filter(|_| status != RowStatus::Blocked);
        let r#type =
            Some(text("type", self.r#type)?).filter(|name| !name.is_empty()).or(given_type).unwrap_or_default();
        let (surface, id) = (text("surface", Some(self.surface))?, text("id", self.id)?);
        let row = Row { surface, r#type, id, ignore_case, status, number };
        list.add(row)?;
        let aliases = match self.aliases.and_then(|place| cells.get(place)) {
            Some(Cell::Texts(aliases)) => aliases.clone(),
            _ => split_aliases(text("aliases", self.aliases)?)?,
        };
        let mut aliases =
            aliases.iter().map(|alias| alias.trim()).filter(|&alias| !alias.is_empty() && alias != surface);
        aliases.try_for_each(|surface| list.add(Row { surface, ..row }))
    }
}

/// The column, other than `taken`, whose plain name is in the first of `groups` that has any.
fn find_column(header: &[&str], names: &[String], groups: &[&[&str]], taken: Option<usize>) -> Result<Option<usize>> {
    for group in groups {
        let mut found = (0..names.len()).filter(|&index| Some(index) != taken && group.contains(&&*names[index]));
        let Some(first) = found.next() else { continue };
        if let Some(second) = found.next() {
            let (first, second, wanted) = (header[first].trim(), header[second].trim(), groups[0][0]);
            bail!("both `{first}` and `{second}` could be the column `{wanted}`; give only one that name");
        }
        return Ok(Some(first));
    }
    Ok(None)
}

fn yes_or_no(cell: &str) -> Result<Option<bool>> {
    Ok(match cell.to_lowercase().as_str() {
        "" => None,
        "true" | "yes" | "y" | "t" | "1" | "1.0" | "x" | "✓" => Some(true),
        "false" | "no" | "n" | "f" | "0" | "0.0" => Some(false),
        _ => bail!("{cell:?} is neither true nor false"),
    })
}

fn ignores_case(cell: &str) -> Result<Option<bool>> {
    Ok(match cell.to_lowercase().as_str() {
        "" => None,
        "exact" | "sensitive" => Some(false),
        "ignore" | "insensitive" | "any" => Some(true),
        _ => bail!("`case` is {cell:?}, and must be \"exact\", \"ignore\" or empty"),
    })
}

fn split_aliases(cell: &str) -> Result<Vec<String>> {
    if cell.starts_with('[') && cell.ends_with(']') {
        return serde_json::from_str(cell).ok().context("`aliases` looks like a list, but is no JSON array of strings");
    }
    let separator = ['|', '\n', ';'].into_iter().find(|&separator| cell.contains(separator));
    ensure!(
        separator.is_some() || !cell.contains(','),
        "`aliases` is {cell:?}, which could be one name or several; put `|` between aliases, or after a single one"
    );
    Ok(cell.split(separator.unwrap_or('|')).map(Into::into).collect())
}
