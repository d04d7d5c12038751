//! Whether a file's new rows look like those of a writer who has yet to finish. No I/O.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use crate::kb::{List, Row};

/// For a last line that only lacks its ending, as many editors leave it.
const BRIEF: Duration = Duration::from_secs(3);
pub const LONG: Duration = Duration::from_secs(30);
/// A loss of so many rows is an ordinary edit, as is that of one in [`USUAL_SHARE`].
const USUAL_LOSS: usize = 3;
const USUAL_SHARE: usize = 50;

pub struct Edit<'a> {
    pub old: &'a [List],
    pub new: &'a [List],
    pub ends_mid_line: bool,
}

impl Edit<'_> {
    /// How long the file must stay as it is before it is believed, if it must.
    pub fn doubt(&self) -> Option<Duration> {
        let before = rows(self.old).count();
        if before == 0 {
            return None;
        }
        let lost = before.saturating_sub(rows(self.new).count());
        // A list that has grown may be cut short and yet be longer.
        let kept: HashSet<_> = rows(self.new).map(|row| row.surface).collect();
        let gone = rows(self.old).filter(|row| !kept.contains(row.surface)).count();
        if lost.max(gone) > USUAL_LOSS.max(before / USUAL_SHARE) || (lost > 1 && 2 * lost > before) {
            return Some(LONG);
        }
        let last = rows(self.new).last().filter(|_| self.ends_mid_line)?;
        if rows(self.old).any(|old| cells(old) == cells(last)) {
            return None;
        }
        let mut types = rows(self.old).map(|old| old.r#type);
        let has_a_cut_type =
            types.clone().all(|name| name != last.r#type) && types.any(|name| name.starts_with(last.r#type));
        let begins = |old: Row| cells(old).into_iter().zip(cells(last)).all(|(old, new)| old.starts_with(new));
        let is_cut = lost > 0 || has_a_cut_type || rows(self.old).last().is_some_and(begins);
        Some(if is_cut { LONG } else { BRIEF })
    }

    /// The rows of new names, but for those of a last line that may be cut.
    pub fn additions(&self) -> Result<List> {
        let known: HashSet<_> = rows(self.old).map(|row| row.surface).collect();
        let cut = rows(self.new).last().filter(|_| self.ends_mid_line).map(|row| row.number);
        let mut additions = List::default();
        for row in rows(self.new).filter(|row| !known.contains(row.surface) && Some(row.number) != cut) {
            additions.add(row)?;
        }
        Ok(additions)
    }
}

fn rows(lists: &[List]) -> impl Iterator<Item = Row<'_>> + Clone {
    lists.iter().flat_map(List::rows)
}

fn cells(row: Row<'_>) -> [&str; 3] {
    [row.surface, row.r#type, row.id]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kb::ListFile;

    const WHOLE: &str = "Chad,LOC,td\nCuba,LOC,cu\nFiji,LOC,fj\nIran,LOC,ir\nKenya,LOC,ke\nLaos,LOC,la\nMali,LOC,ml\n";

    fn judge(text: &str) -> (Option<Duration>, Vec<String>) {
        let file = ListFile::from(std::path::PathBuf::from("names.csv"));
        let [old, new] = [WHOLE, text].map(|rows| file.parse(format!("name,type,id\n{rows}").into()).unwrap());
        let edit = Edit { old: &old, new: &new, ends_mid_line: ListFile::ends_mid_line(text.as_bytes()) };
        (edit.doubt(), edit.additions().unwrap().rows().map(|row| row.surface.into()).collect())
    }

    #[test]
    fn a_cut_or_a_great_loss_waits_and_an_ordinary_edit_does_not() {
        let cut_after = |end: &str| WHOLE[..WHOLE.find(end).unwrap() + end.len()].to_owned();
        for (text, doubt, additions) in [
            (cut_after("Kenya,L"), Some(LONG), &[][..]),
            (cut_after("Mali,LOC,m"), Some(LONG), &[]),
            (format!("Peru,LOC,pe\n{}", cut_after("cu\n")), Some(LONG), &["Peru"]),
            (format!("{WHOLE}Peru,LOC,pe\nTogo,LO"), Some(LONG), &["Peru"]),
            ("Ada,PER,\n".repeat(9), Some(LONG), &["Ada"; 9]),
            (format!("{WHOLE}Ada,PER,"), Some(BRIEF), &[]),
            (format!("{WHOLE}Ada,PER,\n"), None, &["Ada"]),
            (WHOLE.trim_end().into(), None, &[]),
            (WHOLE.replace("Fiji,LOC,fj\n", ""), None, &[]),
        ] {
            assert_eq!(judge(&text), (doubt, additions.iter().map(|name| name.to_string()).collect()), "{text}");
        }
    }
}
