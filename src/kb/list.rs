//! The rows of one source, checked and packed.

use std::fmt::Display;

use anyhow::{Context, Result, anyhow, ensure};

use super::patterns;
use crate::link::ContextKey;
use crate::text::words;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowStatus {
    #[default]
    Listed,
    /// The model may not overrule it.
    Pinned,
    Blocked,
}

/// What a row's surface is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    #[default]
    Name,
    /// A name's tokens, which do not say where it has spaces.
    Tokens,
    Regex,
    /// spaCy's, as JSON.
    TokenPattern,
}

impl Form {
    pub fn is_pattern(self) -> bool {
        matches!(self, Self::Regex | Self::TokenPattern)
    }
}

/// One name or pattern. An alias is a row of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Row<'a> {
    pub surface: &'a str,
    pub form: Form,
    /// Only a blocked row may leave it empty.
    pub r#type: &'a str,
    /// Empty if the row has none.
    pub id: &'a str,
    /// If unset, as the settings say.
    pub ignore_case: Option<bool>,
    pub status: RowStatus,
    /// How often its entry is meant, beside others of the same name. 0 if the row does not say.
    pub weight: f32,
    /// The names in its other columns.
    pub context: &'a [ContextKey],
    /// Its line or row in the source, from 1.
    pub number: usize,
}

#[derive(Default)]
pub struct List {
    /// The source's name, and the word for what [`Row::number`] counts: "names.csv, line".
    source: String,
    /// Each row's surface, type and id, end to end.
    cells: String,
    contexts: Vec<ContextKey>,
    rows: Vec<PackedRow>,
}

struct PackedRow {
    ends: [u32; 3],
    context_end: u32,
    weight: f32,
    number: usize,
    form: Form,
    ignore_case: Option<bool>,
    status: RowStatus,
}

impl List {
    pub fn new(name: impl Display, unit: &str) -> Self {
        Self { source: format!("{name}, {unit}"), ..Self::default() }
    }

    pub fn place(&self, number: usize) -> String {
        format!("{} {number}", self.source)
    }

    pub fn error_at(&self, number: usize, cause: impl Display) -> anyhow::Error {
        anyhow!("{}: {cause:#}", self.place(number))
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        // Most token patterns only spell a name, and a name costs the same however many there are.
        match patterns::check(&row)? {
            Some((name, ignore_case)) => self.push(Row { surface: &name, form: Form::Tokens, ignore_case, ..row }),
            None => self.push(row),
        }
    }

    fn push(&mut self, row: Row) -> Result<()> {
        let Row { surface, form, r#type, id, ignore_case, status, weight, context, number } = row;
        let has_a_word = surface.starts_with(|c: char| c.is_ascii_alphanumeric()) || !words(surface).is_empty();
        if !has_a_word && surface.contains(['<', '&']) {
            tracing::warn!("{}: {surface:?} is only HTML, and is left out", self.place(number));
            return Ok(());
        }
        ensure!(has_a_word, "the surface is empty");
        ensure!(!surface.contains('\r'), "the surface holds a carriage return; end all lines in the same way");
        ensure!(!r#type.is_empty() || status == RowStatus::Blocked, "{surface:?} has no type");
        ensure!(!r#type.contains(char::is_control), "the type {:?} holds a control character", r#type);
        let mut ends = [0; 3];
        for (end, cell) in ends.iter_mut().zip([surface, r#type, id]) {
            self.cells.push_str(cell);
            *end = u32::try_from(self.cells.len()).ok().context("the list is over 4 GiB")?;
        }
        self.contexts.extend(context);
        let context_end = u32::try_from(self.contexts.len()).ok().context("the list is over 4 GiB")?;
        self.rows.push(PackedRow { ends, context_end, weight, number, form, ignore_case, status });
        Ok(())
    }

    /// Every row that is not blocked.
    pub fn pin(&mut self) {
        for row in self.rows.iter_mut().filter(|row| row.status == RowStatus::Listed) {
            row.status = RowStatus::Pinned;
        }
    }

    /// `weight` is given each row's number and weight.
    pub fn reweigh(&mut self, weight: impl Fn(usize, f32) -> f32) {
        self.rows.iter_mut().for_each(|row| row.weight = weight(row.number, row.weight));
    }

    /// What a row takes beside its cells.
    pub const ROW_BYTES: usize = size_of::<PackedRow>();

    pub fn bytes(&self) -> usize {
        self.cells.len() + size_of_val(&*self.contexts) + self.rows.len() * Self::ROW_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        let (mut start, mut context_start) = (0, 0);
        self.rows.iter().map(move |&PackedRow { ends, context_end, weight, number, form, ignore_case, status }| {
            let [surface, r#type, id] =
                ends.map(|end| &self.cells[std::mem::replace(&mut start, end as usize)..end as usize]);
            let context =
                &self.contexts[std::mem::replace(&mut context_start, context_end as usize)..context_end as usize];
            Row { surface, form, r#type, id, ignore_case, status, weight, context, number }
        })
    }
}
