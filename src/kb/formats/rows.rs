//! From the cells of each row to a list.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use unicode_normalization::UnicodeNormalization;

use super::cells::{Cell, ignores_case, split_aliases, yes_or_no};
use super::columns::Columns;
use super::weights::Weights;
use super::{ReadOptions, missing, rdf};
use crate::kb::{Form, List, Row, RowStatus};
use crate::link::ContextKey;
use crate::text::table::{is_missing, unescape_formula};

pub struct ListBuilder<'a> {
    pub list: List,
    /// The file marks its missing values in a way that `NA` here cannot be one.
    pub keeps_na: bool,
    /// Its cells may have the apostrophe that keeps a spreadsheet from running them.
    is_a_sheet: bool,
    name: String,
    unit: &'static str,
    options: ReadOptions<'a>,
    /// The numbers of the rows in which a chosen column has no name.
    nameless: Vec<usize>,
    weights: Weights,
}

impl<'a> ListBuilder<'a> {
    /// `unit` is what a row's number counts.
    pub fn new(name: &str, unit: &'static str, options: ReadOptions<'a>) -> Self {
        Self {
            list: List::new(name, unit),
            keeps_na: false,
            is_a_sheet: false,
            name: name.into(),
            unit,
            options,
            nameless: Vec::new(),
            weights: Weights::default(),
        }
    }

    pub fn for_a_sheet(name: &str, unit: &'static str, options: ReadOptions<'a>) -> Self {
        Self { is_a_sheet: true, ..Self::new(name, unit, options) }
    }

    /// Adds the row and its aliases.
    pub fn add(&mut self, columns: &Columns, number: usize, cells: &[Cell]) -> Result<()> {
        let is_a_sheet = self.is_a_sheet;
        let text = |name: &str, place: Option<usize>| match place.and_then(|place| cells.get(place)) {
            None => Ok(Cow::Borrowed("")),
            Some(Cell::Text(text)) if is_a_sheet && unescape_formula(text.trim()) != text.trim() => {
                Ok(unescape_formula(text.trim()).into())
            }
            Some(Cell::Text(text)) => Ok(rdf::value(text.trim(), columns.holds_terms)),
            Some(Cell::Texts(_) | Cell::TokenPattern(_)) => bail!("`{name}` is a list, and must be one text"),
            Some(Cell::Other(what) | Cell::Number(_, what)) => bail!("`{name}` is {what}, and must be text"),
        };
        let flag = |name, place| yes_or_no(&text(name, place)?).with_context(|| format!("`{name}`"));
        let is_regex = flag("regex", columns.regex).context("the expression itself goes in the column of names")?;
        let (form, surface) = match cells.get(columns.surface) {
            Some(Cell::TokenPattern(json)) => (Form::TokenPattern, json.into()),
            Some(Cell::Text(expression)) if is_regex == Some(true) => (Form::Regex, expression.trim().into()),
            _ => (Form::Name, text("surface", Some(columns.surface))?),
        };
        let surface = &*surface;
        // A table that was made for another purpose may well have gaps.
        if surface == missing::SQL_NULL || (surface.is_empty() && self.options.columns.name.is_some()) {
            self.nameless.push(number);
            return Ok(());
        }
        let status = match (flag("pinned", columns.pinned)?, flag("blocked", columns.blocked)?) {
            (Some(true), Some(true)) => bail!("the row is both pinned and blocked"),
            (Some(true), _) => RowStatus::Pinned,
            (_, Some(true)) => RowStatus::Blocked,
            _ => RowStatus::Listed,
        };
        let ignore_case = (ignores_case(&text("case", columns.case)?)?)
            .or(flag("ignore_case", columns.ignore_case)?)
            .or(flag("case_sensitive", columns.case_sensitive)?.map(|sensitive| !sensitive));
        let (own_type, id) = (&*composed(text("type", columns.r#type)?), &*text("id", columns.id)?);
        let r#type = if own_type.is_empty() { self.options.type_of_untyped(status) } else { own_type };
        let weight = columns.weight.and_then(|place| cells.get(place));
        let weight = self.weights.read(weight, number, columns.holds_terms, self.options.columns.weight.is_some())?;
        let others = Vec::from_iter(columns.others.iter().filter_map(|&place| text("", Some(place)).ok()));
        let context = &ContextKey::of_cells(others.iter().map(|cell| &**cell).filter(|cell| !is_missing(cell)));
        let row = Row { surface, form, r#type, id, ignore_case, status, weight, context, number };
        self.add_row(row)?;

        let aliases = match columns.aliases.and_then(|place| cells.get(place)) {
            None => Vec::new(),
            Some(Cell::Texts(aliases)) => aliases.clone(),
            Some(_) => split_aliases(&text("aliases", columns.aliases)?, columns.has_alt_labels)?,
        };
        for alias in aliases {
            let alias = &*rdf::value(alias.trim(), false);
            if !alias.is_empty() && alias != surface {
                self.add_row(Row { surface: alias, form: Form::Name, ..row })?;
            }
        }
        Ok(())
    }

    fn add_row(&mut self, row: Row) -> Result<()> {
        self.options.limit.check(self.list.bytes() + row.surface.len() + row.id.len())?;
        self.list.add(row)
    }

    pub fn finish(mut self) -> Result<List> {
        self.weights.finish(&mut self.list);
        if let Some(&first) = self.nameless.first() {
            let (place, count) = (self.list.place(first), self.nameless.len());
            tracing::warn!("{place}: the row has no name. Such rows are left out, {count} in all");
        }
        let empty = List::new(&self.name, self.unit);
        missing::clear(self.list, empty, self.keeps_na, self.options)
    }
}

/// Types that differ only in how their accents are stored are one type.
fn composed(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.is_ascii() { text } else { String::from_iter(text.nfc()).into() }
}
