//! A column of weights, as 1,234.5 or 1 234,5 or 1.234.567.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::cells::Cell;
use super::rdf;
use crate::kb::List;
use crate::text::table::is_missing;

static WITH_COMMAS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$").expect("valid"));
static WITH_POINTS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[1-9]\d{0,2}(\.\d{3})+(,\d+)?$").expect("valid"));

#[derive(Default)]
pub struct Weights {
    has_numbers: bool,
    /// The first row that has something else, and why it is no weight.
    refusal: Option<(usize, anyhow::Error)>,
    /// The rows with a number such as 175.000, which is read as 175 until the others show what a point means.
    ambiguous: Vec<usize>,
    points_group_digits: bool,
}

impl Weights {
    /// That of the row `number`, or 0 for none. A column that was not chosen may only happen to have a usual heading.
    pub fn read(&mut self, cell: Option<&Cell>, number: usize, is_a_term: bool, is_chosen: bool) -> Result<f32> {
        match self.parse(cell, number, is_a_term) {
            Err(error) if !is_chosen => _ = self.refusal.get_or_insert((number, error)),
            outcome => return outcome,
        }
        Ok(0.0)
    }

    fn parse(&mut self, cell: Option<&Cell>, number: usize, is_a_term: bool) -> Result<f32> {
        let (written, is_typed) = match cell {
            None => return Ok(0.0),
            Some(Cell::Text(text)) if is_missing(text.trim()) => return Ok(0.0),
            Some(Cell::Text(text)) => (rdf::value(text.trim(), is_a_term), true),
            Some(Cell::Number(value, _)) => (value.to_string().into(), false),
            Some(_) => bail!("the weight is no number"),
        };
        let digits = String::from_iter(written.nfkc().filter(|c| !c.is_whitespace() && !matches!(c, '\'' | '’' | '_')));
        let is_grouped = is_typed && WITH_POINTS.is_match(&digits);
        let plain = if is_grouped && digits.matches(['.', ',']).count() > 1 {
            self.points_group_digits = true;
            digits.replace('.', "").replace(',', ".")
        } else {
            self.ambiguous.extend(is_grouped.then_some(number));
            digits.replace(',', if WITH_COMMAS.is_match(&digits) { "" } else { "." })
        };
        let weight = plain.parse::<f32>().ok().filter(|weight| weight.is_finite() && *weight >= 0.0);
        self.has_numbers |= weight.is_some();
        weight.with_context(|| format!("the weight is {written:?}, and must be a number from 0"))
    }

    pub fn finish(self, list: &mut List) {
        if self.points_group_digits {
            list.reweigh(|number, weight| match self.ambiguous.binary_search(&number) {
                Ok(_) => (1000.0 * f64::from(weight)).round() as f32,
                Err(_) => weight,
            });
        }
        if let Some((number, error)) = self.refusal.filter(|_| self.has_numbers) {
            tracing::warn!("{}: {error}. Such rows have none", list.place(number));
        }
    }
}
