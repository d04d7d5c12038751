//! Which of some events' fields look like a text, an id, a time and a language, by their names and their values.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Datelike;
use serde_json::Value;

use crate::pipeline::tagger::input::changes::{UNAVAILABLE, from_letter};
use crate::pipeline::tagger::input::fields::parse_time;
use crate::text::json::{Record, embedded, find, pointer_to};
use crate::text::{is_unspaced, words};

const DEEPEST: usize = 8;
/// An object may have a key for each event.
const MOST_FIELDS: usize = 2000;
/// Each of these lists has words of a field's name.
const BODIES: [&str; 10] =
    ["text", "body", "content", "message", "comment", "description", "abstract", "summary", "review", "plain"];
const HEADLINES: [&str; 3] = ["title", "headline", "subject"];
const OF_SOMEONE: [&str; 6] = ["user", "author", "sender", "owner", "agent", "profile"];
const IDS: [&str; 4] = ["id", "oid", "uuid", "guid"];
const LANGUAGES: [&str; 3] = ["lang", "language", "locale"];
/// The best first.
const TIMES: [&[&str]; 4] = [
    &["published", "posted", "pub", "publish", "publication"],
    &["created", "creation", "sent", "event", "occurred"],
    &["time", "timestamp", "date", "datetime", "ts", "at", "on", "when", "day"],
    &["updated", "modified", "edited", "ingested", "fetched", "crawled", "received"],
];
const OTHER_TIMES: [&str; 9] = ["birth", "dob", "expires", "expiry", "expiration", "due", "deleted", "until", "id"];

#[derive(Default)]
pub struct Fields {
    /// By pointer.
    all: BTreeMap<String, Field>,
    /// How many events are no updates, and so have ids that differ.
    new_rows: usize,
    /// When Debezium saw each change.
    change_time: Option<String>,
}

#[derive(Default)]
struct Field {
    /// The words of its name, and of those above it within the row.
    name: Vec<String>,
    parents: Vec<String>,
    /// As text, without nulls and empty ones.
    values: Vec<String>,
    is_number: bool,
}

impl Fields {
    pub fn of(events: &[Value]) -> Self {
        let mut fields = Self::default();
        for event in events {
            let top =
                if event.get("schema").is_some() || event.pointer("/payload/op").is_some() { "/payload" } else { "" };
            let (top, event) = event.pointer(top).map_or(("", event), |payload| (top, payload));
            let op = event["op"].as_str().filter(|op| from_letter(op).is_some());
            if op.is_some() && (event.get("after").is_some() || event.get("before").is_some()) {
                fields.add(&event["after"], format!("{top}/after"), &[]);
                fields.new_rows += usize::from(matches!(op, Some("c" | "r")));
                let time = ["/source/ts_ms", "/ts_ms"].into_iter().find(|time| event.pointer(time).is_some());
                fields.change_time = time.map(|time| format!("{top}{time}"));
            } else {
                fields.add(event, top.into(), &[]);
                fields.new_rows += 1;
            }
        }
        fields
    }

    fn add(&mut self, value: &Value, pointer: String, path: &[&str]) {
        let text = match value {
            _ if path.len() > DEEPEST => return,
            Value::Object(inner) => {
                for (key, value) in inner {
                    self.add(value, pointer.clone() + &pointer_to(key), &[path, &[key]].concat());
                }
                return;
            }
            Value::String(text) if let Some(held) = embedded(text) => return self.add(&held, pointer, path),
            Value::String(text) if !text.is_empty() && text != UNAVAILABLE => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => return,
        };
        if self.all.len() < MOST_FIELDS || self.all.contains_key(&pointer) {
            let field = self.all.entry(pointer).or_insert_with(|| Field::named(path));
            field.values.push(text);
            field.is_number |= value.is_number();
        }
    }

    /// The likeliest first.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::from_iter(self.all.iter().filter(|(_, field)| field.is_text()));
        texts.sort_by_key(|(_, field)| {
            let is_named = field.is_called(&BODIES) || field.is_called(&HEADLINES) || field.lies_in(&BODIES);
            let bytes: usize = field.values.iter().map(String::len).sum();
            std::cmp::Reverse((
                !field.lies_in(&OF_SOMEONE),
                is_named,
                !field.is_called(&HEADLINES),
                !field.is_called(&["html"]),
                bytes,
            ))
        });
        texts.into_iter().map(|(pointer, _)| pointer.clone()).collect()
    }

    /// The likeliest, after its headline. Any other may be a copy or a summary, and would double the mentions.
    pub fn main_texts(&self) -> Vec<String> {
        let texts = self.texts();
        let Some(body) = texts.first() else { return Vec::new() };
        let is_its_headline = |pointer: &&String| {
            let parent = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
            self.all[*pointer].is_called(&HEADLINES) && body.starts_with(&format!("{parent}/"))
        };
        let headline = texts[1..].iter().find(is_its_headline).filter(|_| !self.all[body].is_called(&HEADLINES));
        headline.into_iter().chain([body]).cloned().collect()
    }

    pub fn id(&self) -> Option<String> {
        let is_id = |field: &Field| {
            let is_the_rows = field.name.len() == 1 && field.parents.is_empty() && field.distinct() > 1;
            field.is_called(&IDS) && (is_the_rows || field.distinct() >= self.new_rows)
        };
        let ids = self.all.iter().filter(|(_, field)| is_id(field) && !field.lies_in(&OF_SOMEONE));
        ids.min_by_key(|(_, field)| field.name.len() + field.parents.len()).map(|(pointer, _)| pointer.clone())
    }

    pub fn time(&self) -> Option<String> {
        let mut times = Vec::new();
        for (pointer, field) in &self.all {
            // "updated_at" is of the last kind, whatever else it says.
            let named = [3, 0, 1, 2].into_iter().find(|&kind| field.is_called(TIMES[kind]));
            let is_another = field.is_called(&OTHER_TIMES) || field.lies_in(&OF_SOMEONE);
            if field.is_time() && !is_another && (named.is_some() || !field.is_number) {
                times.push((named.unwrap_or(2), field.parents.len(), pointer));
            }
        }
        times.into_iter().min().map(|(.., pointer)| pointer.clone()).or_else(|| self.change_time.clone())
    }

    pub fn language(&self) -> Option<(String, String)> {
        let is_code = |field: &Field| field.values.iter().all(|code| code.len() < 12);
        let fields = self.all.iter().filter(|(_, field)| field.is_called(&LANGUAGES) && !field.lies_in(&OF_SOMEONE));
        let (pointer, field) = fields.into_iter().find(|(_, field)| field.distinct() > 1 && is_code(field))?;
        let commonest =
            field.values.iter().max_by_key(|&code| field.values.iter().filter(|&one| one == code).count())?;
        Some((pointer.clone(), commonest.clone()))
    }
}

impl Field {
    fn named(path: &[&str]) -> Self {
        // MongoDB wraps a value in {"$date": …} or the like.
        let path = Vec::from_iter(path.iter().filter(|key| !key.starts_with('$')));
        let Some((name, parents)) = path.split_last() else { return Self::default() };
        Self {
            name: name_words(name),
            parents: parents.iter().flat_map(|key| name_words(key)).collect(),
            ..Self::default()
        }
    }

    fn is_called(&self, any_of: &[&str]) -> bool {
        self.name.iter().any(|word| any_of.contains(&word.as_str()))
    }

    /// Its own name counts too, as in `user_id`.
    fn lies_in(&self, any_of: &[&str]) -> bool {
        self.is_called(any_of) || self.parents.iter().any(|word| any_of.contains(&word.as_str()))
    }

    fn distinct(&self) -> usize {
        BTreeSet::from_iter(&self.values).len()
    }

    fn is_text(&self) -> bool {
        let has_words = |text: &&String| {
            text.split_whitespace().nth(2).is_some() || (text.contains(is_unspaced) && words(text).len() > 5)
        };
        let last_word = self.name.last().map_or("", String::as_str);
        let is_named = BODIES.contains(&last_word) || HEADLINES.contains(&last_word);
        let is_prose = 2 * self.values.iter().filter(has_words).count() >= self.values.len();
        // A long label has few values.
        let is_varied = self.name.is_empty() || 4 * self.distinct() > self.values.len().min(40);
        !self.is_number && !self.is_time() && (is_named || (is_prose && is_varied))
    }

    fn is_time(&self) -> bool {
        are_times(&self.values)
    }
}

pub fn has_times(events: &[Value], pointer: &str) -> bool {
    let written = |event| Record::from(find(event, pointer)?.into_owned()).id_at("");
    are_times(&Vec::from_iter(events.iter().filter_map(written)))
}

/// Most of those that are not missing.
fn are_times(values: &[String]) -> bool {
    let (mut times, mut others) = (0, 0);
    for value in values {
        match Some(value).filter(|value| value.len() < 64).map_or(Err(()), |value| parse_time(value)) {
            // As days these are before 1980, but they are more likely counts.
            Ok(Some(_)) if value.parse::<i16>().is_ok_and(|days| days < 3652) => others += 1,
            Ok(Some(time)) if time.year() < 2100 => times += 1,
            Ok(None) => {}
            _ => others += 1,
        }
    }
    times > others
}

/// Of `publishedAt` or `published_at`, in lower case.
fn name_words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower) = (String::new(), false);
    for c in name.chars() {
        if follows_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        follows_lower = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}
