//! Which column is which: by the headings that are usual, or by those that the user has chosen.

use std::fmt;

use anyhow::{Result, bail};
use serde::Deserialize;

/// Each column's usual headings. Those of the first group outrank those of the second.
type UsualHeadings = [&'static [&'static str]; 2];
const SURFACE: UsualHeadings = [
    &["surface", "surfaceform"],
    &["name", "names", "entityname", "fullname", "entity", "pattern", "term", "phrase", "text", "mention", "keyword"],
];
const TYPE: UsualHeadings = [&["type", "entitytype"], &["label", "entitylabel", "tag", "category", "class", "kind"]];
const ID: UsualHeadings = [&["id"], &["kbid", "entityid", "identifier", "qid"]];
const ALIASES: UsualHeadings = [&["aliases", "alias"], &["synonyms", "synonym", "altnames", "alternativenames", "aka"]];
/// The first that a list has counts.
const WEIGHT: [&str; 5] = ["weight", "population", "popularity", "frequency", "prior"];
/// So many of the other columns may tell apart the entries that share a name.
const MOST_OTHER_COLUMNS: usize = 16;
/// Of the headings that a message lists.
const SHOWN_HEADINGS: usize = 100;
const SHOWN_CHARS: usize = 60;

/// A file's own headings, which take the place of the usual ones.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChosenColumns {
    pub name: Option<String>,
    pub r#type: Option<String>,
    pub id: Option<String>,
    pub aliases: Option<String>,
    pub weight: Option<String>,
}

impl ChosenColumns {
    /// Each with its key in the settings.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { name, r#type, id, aliases, weight } = self;
        let all = [("name", name), ("type", r#type), ("id", id), ("aliases", aliases), ("weight", weight)];
        all.into_iter().filter_map(|(key, heading)| Some((key, heading.as_deref()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub(super) fn count_among(&self, header: &[&str]) -> usize {
        self.iter().filter(|(_, heading)| position(header, heading).is_some()).count()
    }

    pub(super) fn are_among(&self, header: &[&str]) -> bool {
        self.count_among(header) == self.iter().count()
    }
}

/// The place of each column that counts.
#[derive(Clone, Default, PartialEq)]
pub struct Columns {
    pub surface: usize,
    pub r#type: Option<usize>,
    pub id: Option<usize>,
    pub aliases: Option<usize>,
    pub case: Option<usize>,
    pub case_sensitive: Option<usize>,
    pub ignore_case: Option<usize>,
    pub pinned: Option<usize>,
    pub blocked: Option<usize>,
    pub regex: Option<usize>,
    pub weight: Option<usize>,
    /// In a list with ids, those that have no other meaning.
    pub others: Vec<usize>,
    /// Wikidata puts commas between aliases.
    pub has_alt_labels: bool,
    /// The headings are SPARQL variables, such as `?name`, so each cell is an RDF term.
    pub holds_terms: bool,
}

impl Columns {
    /// Of a list with nothing but names.
    pub fn only(surface: usize) -> Self {
        Self { surface, ..Self::default() }
    }

    /// `None` if no column holds names. Any other chosen column that the header lacks is left unset.
    pub fn of(header: &[&str], chosen: &ChosenColumns) -> Result<Option<Self>> {
        let taken = chosen.iter().filter_map(|(_, heading)| position(header, heading)).collect();
        let mut search = Search { header, names: header.iter().map(|heading| plain(heading)).collect(), taken };
        let surface = match &chosen.name {
            Some(heading) => position(header, heading),
            None => search.surface(chosen.r#type.is_some())?,
        };
        let Some(surface) = surface else { return Ok(None) };
        search.taken.push(surface);

        let find = |heading: &Option<String>, usual: &UsualHeadings, key| match heading {
            Some(heading) => Ok(position(header, heading)),
            None => search.usual(usual, Some(key)),
        };
        let mut columns = Self {
            surface,
            r#type: find(&chosen.r#type, &TYPE, "type")?,
            id: find(&chosen.id, &ID, "id")?,
            aliases: find(&chosen.aliases, &ALIASES, "aliases")?,
            case: search.one("case")?,
            case_sensitive: search.one("casesensitive")?,
            ignore_case: search.one("ignorecase")?,
            pinned: search.one("pinned")?,
            blocked: search.one("blocked")?,
            regex: search.usual(&[&["regex"], &["isregex"]], None)?,
            weight: match &chosen.weight {
                Some(heading) => position(header, heading),
                None => WEIGHT.iter().find_map(|usual| search.free().find(|&place| search.names[place] == *usual)),
            },
            others: Vec::new(),
            has_alt_labels: false,
            holds_terms: header.iter().all(|heading| heading.is_empty() || heading.starts_with('?')),
        };
        if let Some(variable) = labelled_variable(header[surface]) {
            columns.add_those_of_wikidata(&plain(variable), &search, chosen)?;
        }
        columns.has_alt_labels = columns.aliases.is_some_and(|place| search.names[place].ends_with("altlabel"));
        if columns.id.is_some() {
            let is_free = |place: &usize| columns.used().chain(columns.weight).all(|used| used != *place);
            columns.others = (0..header.len()).filter(is_free).take(MOST_OTHER_COLUMNS).collect();
        }
        Ok(Some(columns))
    }

    /// Beside `itemLabel`, `item` is the id and `itemAltLabel` the aliases. `type` is an id too, unlike `typeLabel`.
    fn add_those_of_wikidata(&mut self, variable: &str, search: &Search, chosen: &ChosenColumns) -> Result<()> {
        if chosen.id.is_none() && self.id.is_none() {
            self.id = search.one(variable)?;
        }
        if chosen.aliases.is_none() && self.aliases.is_none() {
            self.aliases = search.one(&format!("{variable}altlabel"))?;
        }
        if chosen.r#type.is_none() {
            let type_variable = self.r#type.map_or("type", |place| &search.names[place]);
            self.r#type = search.one(&format!("{type_variable}label"))?.or(self.r#type);
        }
        Ok(())
    }

    /// Whether rows can do without a type from elsewhere.
    pub fn are_complete(&self) -> bool {
        self.r#type.or(self.blocked).is_some()
    }

    pub fn used(&self) -> impl Iterator<Item = usize> {
        let Self { surface, r#type, id, aliases, case, case_sensitive, ignore_case, pinned, blocked, regex, .. } =
            *self;
        [Some(surface), r#type, id, aliases, case, case_sensitive, ignore_case, pinned, blocked, regex]
            .into_iter()
            .flatten()
    }
}

/// Looks through a header for usual headings.
struct Search<'a> {
    header: &'a [&'a str],
    /// The headings, each made [`plain`].
    names: Vec<String>,
    /// The columns that have a meaning already.
    taken: Vec<usize>,
}

impl Search<'_> {
    fn surface(&self, has_a_type_column: bool) -> Result<Option<usize>> {
        if let Some(place) = self.usual(&SURFACE, Some("name"))? {
            return Ok(Some(place));
        }
        // Beside a type and no other name, a label is the name.
        let is_another_type = |name: &String| name != "label" && TYPE.iter().any(|group| group.contains(&&**name));
        if let Some(label) = self.one("label")?
            && (has_a_type_column || self.names.iter().any(is_another_type))
        {
            return Ok(Some(label));
        }
        // Of Wikidata's labels, only that of `item` or a lone one is sure to be the name.
        let is_a_label = |place: &usize| labelled_variable(self.header[*place]).is_some();
        let labels = Vec::from_iter(self.free().filter(is_a_label));
        Ok(match labels[..] {
            [only] if !TYPE.iter().any(|group| group.contains(&self.names[only].trim_end_matches("label"))) => {
                Some(only)
            }
            _ => labels.into_iter().find(|&place| self.names[place] == "itemlabel"),
        })
    }

    fn one(&self, name: &str) -> Result<Option<usize>> {
        self.usual(&[&[name]], None)
    }

    /// The column that is in the first of `groups` that has any. `key` is how a user could choose it.
    fn usual(&self, groups: &[&[&str]], key: Option<&str>) -> Result<Option<usize>> {
        for group in groups {
            let mut found = self.free().filter(|&place| group.contains(&self.names[place].as_str()));
            let Some(first) = found.next() else { continue };
            if let Some(second) = found.next() {
                let (first, second, wanted) = (self.header[first].trim(), self.header[second].trim(), groups[0][0]);
                let advice = match key {
                    Some(key) if first != second => format!("choose one with {}", how_to_choose(key)),
                    _ => "give only one that name".into(),
                };
                bail!("both `{first}` and `{second}` could be the column `{wanted}`; {advice}");
            }
            return Ok(Some(first));
        }
        Ok(None)
    }

    fn free(&self) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|place| !self.taken.contains(place))
    }
}

/// `item` for `itemLabel`, as Wikidata's label service names its columns.
fn labelled_variable(heading: &str) -> Option<&str> {
    let variable = heading.trim_start_matches('?').strip_suffix("Label")?;
    let is_a_variable = !variable.is_empty() && variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_a_variable && !variable.ends_with("Alt") && variable != "alt").then_some(variable)
}

/// Without what differs between `Entity Type`, `entity_type` and `entityType`.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The column with just this heading, or else with another spelling of it.
fn position(header: &[&str], heading: &str) -> Option<usize> {
    let exact = header.iter().position(|other| other.trim() == heading.trim());
    let wanted = plain(heading);
    exact.or_else(|| header.iter().position(|other| !wanted.is_empty() && plain(other) == wanted))
}

/// Whether the first line of a list of names is its heading.
pub fn is_a_lone_header(line: &str) -> bool {
    ["surface", "name", "names"].contains(&plain(line).as_str())
}

fn how_to_choose(key: &str) -> String {
    format!("--{key}-column, or columns = {{ {key} = \"…\" }} in kb.files")
}

/// The error for a file whose headings do not say where its names or their types are.
#[derive(Debug)]
pub struct UnknownColumns {
    place: String,
    headings: Vec<String>,
    chosen: ChosenColumns,
    has_a_type: bool,
}

impl UnknownColumns {
    pub(super) fn error(place: &str, headings: &[&str], chosen: &ChosenColumns, has_a_type: bool) -> anyhow::Error {
        let headings = headings.iter().map(|heading| heading.trim().to_owned()).collect();
        Self { place: place.into(), headings, chosen: chosen.clone(), has_a_type }.into()
    }

    pub fn has(&self, heading: &str) -> bool {
        position(&self.header(), heading).is_some()
    }

    fn header(&self) -> Vec<&str> {
        self.headings.iter().map(String::as_str).collect()
    }

    fn advice(&self) -> Vec<String> {
        if let Some((key, heading)) = self.chosen.iter().find(|(_, heading)| !self.has(heading)) {
            return vec![format!("None is {heading:?}, so choose another with {}", how_to_choose(key))];
        }
        let header = self.header();
        let columns = Columns::of(&header, &self.chosen).ok().flatten();
        let mut advice = Vec::new();
        if columns.is_none() {
            advice.push(format!("Choose the one with the names: {}", how_to_choose("name")));
            advice.push("If that row is no header, choose columns by number, from 1".into());
        }
        let names_a_type = header.iter().any(|heading| TYPE.iter().any(|group| group.contains(&&*plain(heading))));
        if !self.has_a_type && self.chosen.r#type.is_none() && (columns.is_some() || !names_a_type) {
            advice.push(
                "Give the names' type with --type or --type-column, or in kb.files as `type` or `columns.type`".into(),
            );
        }
        advice
    }
}

impl fmt::Display for UnknownColumns {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let filled = self.headings.iter().filter(|heading| !heading.is_empty()).take(SHOWN_HEADINGS);
        let shown = Vec::from_iter(filled.map(|heading| String::from_iter(heading.chars().take(SHOWN_CHARS))));
        write!(out, "{} has the columns {shown:?}. {}", self.place, self.advice().join(". "))
    }
}

impl std::error::Error for UnknownColumns {}
