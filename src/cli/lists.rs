//! The flags that name lists.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::kb::{ChosenColumns, ListFile, UnknownColumns};
use crate::pipeline::KbOptions;
use crate::runtime::UsageError;

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct ListFlags {
    /// A list of names: CSV, TSV, xlsx, Parquet, JSON, or with --type one name a line. May be repeated
    #[arg(long, value_name = "FILE")]
    pub kb: Vec<PathBuf>,
    /// The type of the names that have none: once for all lists, or once for each, in their order
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// The heading of the names, or their column's number in a table without a header. Give a column once, for all
    /// lists that have it, or once for each list, with "" for its usual heading
    #[arg(long, value_name = "HEADING")]
    name_column: Vec<String>,
    /// The heading of the types, given like --name-column
    #[arg(long, value_name = "HEADING")]
    type_column: Vec<String>,
    /// The heading of the ids, given like --name-column
    #[arg(long, value_name = "HEADING")]
    id_column: Vec<String>,
    /// The heading of the aliases, given like --name-column
    #[arg(long, value_name = "HEADING")]
    aliases_column: Vec<String>,
    /// The heading of the weights, such as populations, that choose among the ids of one name; given like --name-column
    #[arg(long, value_name = "HEADING")]
    weight_column: Vec<String>,
    /// Pin every name that is not blocked, so that no model drops or retypes it: once for all lists, or once for each,
    /// in their order, with --pinned=false for the others
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pinned: Vec<bool>,
    /// Match listed names in any letter case, or with --ignore-case=false only as written [default: decided for each
    /// name]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ignore_case: Option<bool>,
    /// A token-classification model, as a hub name or a folder, whose names count beside the lists'
    #[arg(long, value_name = "NAME")]
    pretrained: Option<String>,
    /// Rename one of its types, as in PER=person, or leave one out, as in MISC=. May be repeated
    #[arg(long, value_name = "THEIRS=OURS")]
    pretrained_type: Vec<String>,
}

impl ListFlags {
    fn files(&self) -> Result<Vec<ListFile>> {
        self.check_counts()?;
        let mut files = Vec::new();
        for (index, path) in self.kb.iter().enumerate() {
            let text = |values: &[String]| {
                value_for(values, index).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
            };
            let columns = ChosenColumns {
                name: text(&self.name_column),
                r#type: text(&self.type_column),
                id: text(&self.id_column),
                aliases: text(&self.aliases_column),
                weight: text(&self.weight_column),
            };
            let pinned = value_for(&self.pinned, index).is_some_and(|&pinned| pinned);
            files.push(ListFile { path: path.clone(), r#type: text(&self.types), pinned, columns });
        }
        if files.len() > 1 && self.column_flags().iter().any(|(_, headings)| headings.len() == 1) {
            self.share_columns(&mut files)?;
        }
        Ok(files)
    }

    fn column_flags(&self) -> [(&'static str, &[String]); 5] {
        [
            ("--name-column", &self.name_column),
            ("--type-column", &self.type_column),
            ("--id-column", &self.id_column),
            ("--aliases-column", &self.aliases_column),
            ("--weight-column", &self.weight_column),
        ]
    }

    fn check_counts(&self) -> Result<()> {
        let lists = self.kb.len();
        let mut counts = vec![("--type", self.types.len(), "types"), ("--pinned", self.pinned.len(), "pins")];
        counts.extend(self.column_flags().map(|(flag, headings)| (flag, headings.len(), "headings")));
        for (flag, given, what) in counts {
            ensure!(
                given == 0 || given == lists || (given == 1 && lists > 0),
                UsageError(format!(
                    "give {flag} once, or once for each list: there are {lists} lists and {given} {what}"
                ))
            );
        }
        Ok(())
    }

    /// Takes each column that is given once from the lists that lack it. That all lack it is an error.
    fn share_columns(&self, files: &mut [ListFile]) -> Result<()> {
        let flags = self.column_flags();
        let mut lists_without = [0; 5];
        let lists = files.len();
        // A pipe can be read only once.
        for file in files.iter_mut().filter(|file| file.path.is_file()) {
            let Err(error) = file.read_without_lints() else { continue };
            let Some(found) = error.downcast_ref::<UnknownColumns>() else { continue };
            let ChosenColumns { name, r#type, id, aliases, weight } = &mut file.columns;
            for (index, column) in [name, r#type, id, aliases, weight].into_iter().enumerate() {
                let (flag, headings) = flags[index];
                let Some(heading) = column.take_if(|heading| headings.len() == 1 && !found.has(heading)) else {
                    continue;
                };
                lists_without[index] += 1;
                ensure!(lists_without[index] < lists, "no list has the column {heading:?} ({flag}). {found}");
            }
        }
        Ok(())
    }

    /// `settings`, but for what these flags give.
    pub fn over(&self, settings: KbOptions) -> Result<KbOptions> {
        let files = if self.kb.is_empty() { self.files().and(Ok(settings.files))? } else { self.files()? };
        let options = KbOptions {
            files,
            ignore_case: self.ignore_case.or(settings.ignore_case),
            pretrained: self.pretrained.clone().or(settings.pretrained).filter(|name| !name.is_empty()),
            pretrained_types: [settings.pretrained_types, self.pretrained_type.clone()].concat(),
        };
        options.validate()?;
        Ok(options)
    }

    /// The same, where the lists of the settings do not apply.
    pub fn over_rules_of(&self, settings: KbOptions) -> Result<KbOptions> {
        self.over(KbOptions { ignore_case: settings.ignore_case, ..KbOptions::default() })
    }
}

/// Of a flag that is given once for all lists, or once for each.
fn value_for<T>(values: &[T], list: usize) -> Option<&T> {
    values.get(list).or(values.first())
}
