//! An input's latest records against the settings, and the settings that would suit them.

use anyhow::Result;
use toml::Value;

use super::Report;
use crate::pipeline::dry_run::{self, FormatGuess, InputFormat, Sample, Suggestion, Trial};
use crate::pipeline::{Config, InputOptions};

const SUBJECT: &str = "records";
/// If so many records, and one in so many, would be dead letters, the settings are wrong.
const TOO_MANY: usize = 3;
const TOO_MANY_ONE_IN: usize = 4;

pub struct Input<'a> {
    pub topic: &'a str,
    pub is_compacted: bool,
    pub is_the_only_one: bool,
}

pub fn check(config: &Config, input: &Input, report: &mut Report) {
    if let Err(error) = check_sample(config, input, report) {
        report.fail(SUBJECT, error, "check that the brokers and the registry are up, and any input.descriptor_file");
    }
}

fn check_sample(config: &Config, input: &Input, report: &mut Report) -> Result<()> {
    let (topic, options) = (input.topic, config.input.of_topic(input.topic));
    let sample = dry_run::sample(config, topic)?;
    let suggestion = sample.suggest(&options, input.is_compacted)?;
    let has_own_section = !input.is_the_only_one || config.input.topics.position(topic).is_some();
    let inherited = if has_own_section { config.input.clone() } else { InputOptions::default() };
    let differs = |suggestion: &&Suggestion| keys(&suggestion.options) != keys(&options);
    let settings = suggestion.as_ref().filter(differs).map(|suggestion| {
        let section = if has_own_section { format!("input.topics.{topic:?}") } else { "input".into() };
        write_section(&section, suggestion, &inherited)
    });
    let trial = sample.try_with(&options)?;
    let would_help = match suggestion.as_ref().map(|suggestion| &suggestion.options) {
        Some(suggested) => suggested.format != options.format || sample.try_with(suggested)?.bad() < trial.bad(),
        None => false,
    };
    let mend = match sample.format(options.format) {
        _ if would_help => "use the suggested settings, with their input.format and input.text",
        Some(FormatGuess::Framed(InputFormat::Avro | InputFormat::Protobuf))
            if config.registry.url.is_empty() && suggestion.is_none() =>
        {
            "check again with --registry and the address of the schema registry"
        }
        Some(FormatGuess::Plain(InputFormat::Protobuf)) if options.descriptor_file.is_none() => {
            "set input.format to \"protobuf\", input.descriptor_file and input.message, and check again"
        }
        _ => "check input.format, input.text, input.time and input.max_bytes against the topic's records",
    };
    if let Some(suggestion) = &suggestion {
        report.suggest(SUBJECT, describe(topic, &sample, suggestion), settings);
        if suggestion.has_shared_keys {
            report.warn(
                SUBJECT,
                format!("a key in {topic} has several ids: a tombstone or an upsert takes them all out of the views"),
                "leave input.upsert off, unless only the latest record of each key is to count",
            );
        }
    }
    if options.format == InputFormat::Text
        && sample.format(options.format) == Some(FormatGuess::Plain(InputFormat::Json))
    {
        report.fail(
            SUBJECT,
            format!("{topic} holds JSON, and input.format is \"text\": its keys would be tagged too"),
            mend,
        );
    } else {
        report_trial(topic, sample.size(), &trial, mend, report);
    }
    Ok(())
}

fn report_trial(topic: &str, all: usize, trial: &Trial, mend: &str, report: &mut Report) {
    let (of_all, bad) = (format!("the last {all} in {topic}"), trial.bad());
    let is_too_many = trial.texts == 0 || (bad >= TOO_MANY && TOO_MANY_ONE_IN * bad >= bad + trial.texts);
    for (reason, (count, message)) in &trial.dead_letters {
        let message = format!("{count} of {of_all} would be dead letters, as {reason}; the last: {message}");
        if is_too_many { report.fail(SUBJECT, message, mend) } else { report.warn(SUBJECT, message, mend) }
    }
    // Without any text, the dead letters have said so.
    for (key, pointer) in trial.missing.iter().filter(|(key, _)| *key != "text" || trial.texts > 0) {
        report.fail(SUBJECT, format!("none of {of_all} has {pointer} (input.{key})"), format!("correct input.{key}"));
    }
    for (key, pointer) in trial.empty.iter().filter(|_| trial.texts > 0) {
        report.warn(
            SUBJECT,
            format!("{pointer} (input.{key}) is empty in all of {of_all}"),
            format!("check input.{key}"),
        );
    }
    match (bad, trial.texts, trial.deletes) {
        (0, 0, 0) => report.ok(SUBJECT, format!("{topic} has none to try")),
        (0, 0, _) => report.warn(SUBJECT, format!("{of_all} are all deletes"), "check again when there are texts"),
        (_, 1.., _) if trial.list_only == trial.texts && trial.missing.is_empty() => {
            report.fail(SUBJECT, format!("none of {of_all} passes input.model_filter"), "correct its values");
        }
        (0, _, 0) => report.ok(SUBJECT, format!("{of_all} have a text")),
        (0, texts, deletes) => {
            report.ok(SUBJECT, format!("of {of_all}, {texts} have a text and {deletes} are deletes"))
        }
        _ => {}
    }
}

fn describe(topic: &str, sample: &Sample, suggestion: &Suggestion) -> String {
    let Suggestion { options, languages, other_texts, .. } = suggestion;
    let is_framed = matches!(sample.format(options.format), Some(FormatGuess::Framed(_)));
    let format = if is_framed { FormatGuess::Framed(options.format) } else { FormatGuess::Plain(options.format) };
    let mut parts =
        vec![format!("{topic} holds {format}{}", if suggestion.is_debezium { " from Debezium" } else { "" })];
    if options.format != InputFormat::Text {
        parts.push(format!("text at {}", options.text.0.join(" and ")));
        parts.push(if suggestion.has_ids { format!("id at {}", options.id) } else { "no id".into() });
        parts.push(if options.time.is_empty() { "no time".into() } else { format!("time at {}", options.time) });
    }
    parts.push(if languages.is_empty() {
        "language unclear".into()
    } else {
        format!("in {}", languages.join(" and "))
    });
    if !other_texts.is_empty() {
        parts.push(format!("more text at {}", other_texts[..other_texts.len().min(5)].join(", ")));
    }
    if options.upsert {
        parts.push("a record replaces those with its key".into());
    }
    parts.join("; ")
}

fn keys(options: &InputOptions) -> Vec<(&'static str, Value)> {
    let text = match &options.text.0[..] {
        [one] => one.as_str().into(),
        several => several.to_vec().into(),
    };
    let descriptor_file = options.descriptor_file.clone().unwrap_or_default();
    vec![
        ("format", options.format.as_str().into()),
        ("descriptor_file", descriptor_file.display().to_string().into()),
        ("message", options.message.as_str().into()),
        ("text", text),
        ("id", options.id.as_str().into()),
        ("time", options.time.as_str().into()),
        ("carry", options.carry.0.clone().into()),
        ("model_filter", options.model_filter.0.clone().into()),
        ("upsert", options.upsert.into()),
        ("max_bytes", i64::try_from(options.max_bytes).unwrap_or(i64::MAX).into()),
    ]
}

/// With the format, and all else that differs from what the section inherits.
fn write_section(name: &str, suggestion: &Suggestion, inherited: &InputOptions) -> String {
    let mut lines = vec![format!("[{name}]")];
    for ((key, value), (_, otherwise)) in keys(&suggestion.options).into_iter().zip(keys(inherited)) {
        if key == "format" || value != otherwise {
            lines.push(format!("{key} = {}", on_one_line(&value)));
        }
    }
    if let Some((pointer, code)) = &suggestion.language_field {
        let filter = Value::Table([(pointer.clone(), vec![code.as_str()].into())].into_iter().collect());
        lines.push(format!("# model_filter = {}    # to keep other languages from the model", on_one_line(&filter)));
    }
    lines.join("\n")
}

/// A field's name may hold anything. JSON's strings are TOML's too, and have no line breaks.
fn on_one_line(value: &Value) -> String {
    match value {
        Value::String(text) => serde_json::json!(text).to_string(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(on_one_line)).join(", ")),
        Value::Table(table) => {
            let entry = |(key, value)| format!(" {} = {}", serde_json::json!(key), on_one_line(value));
            format!("{{{} }}", Vec::from_iter(table.iter().map(entry)).join(","))
        }
        other => other.to_string(),
    }
}
