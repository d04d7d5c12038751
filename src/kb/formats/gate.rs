//! The entries of a GATE gazetteer, such as `Oslo:country=NO:kind=city`.

use crate::text::table::HEADER_WITHIN;

/// Each gazetteer chooses its own.
const SEPARATORS: [char; 9] = [':', '\t', '&', ';', '|', '@', '#', '%', '$'];

/// Whether its entries have features: any in a `.lst` file, and most of the first in another.
pub fn has_features(text: &str, extension: &str) -> bool {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    if extension == "lst" {
        return lines.any(|line| features_start(line).is_some());
    }
    // A link's query, or a note in a table's cell, can look like a feature.
    let is_an_entry = |line: &str| {
        features_start(line).is_some_and(|start| !line[..start].contains(['\t', '=']) && !line[..start].contains("://"))
    };
    let entries = Vec::from_iter(lines.take(HEADER_WITHIN).map(is_an_entry));
    entries.first() == Some(&true) && entries.iter().filter(|&&is_one| is_one).count() * 2 > entries.len()
}

/// Whether it is a `lists.def`, which names other files.
pub fn is_an_index(text: &str, extension: &str) -> bool {
    extension == "def" && text.contains(".lst:")
}

/// The id is the feature `id`, if there is one.
pub fn name_and_id(line: &str) -> (&str, &str) {
    let Some(start) = features_start(line) else { return (line, "") };
    let (name, features) = line.split_at(start);
    let id = features.split(&features[..1]).find_map(|feature| feature.strip_prefix("id="));
    (name.trim(), id.unwrap_or_default().trim())
}

/// The first separator that a key and `=` follow, so that `AT&T` and `Alien: Covenant` stay whole.
fn features_start(line: &str) -> Option<usize> {
    let is_of_a_key = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let starts_a_feature = |rest: &str| !rest.starts_with('=') && rest.trim_start_matches(is_of_a_key).starts_with('=');
    line.match_indices(SEPARATORS).map(|(start, _)| start).find(|&start| starts_a_feature(&line[start + 1..]))
}
