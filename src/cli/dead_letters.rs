//! `spanstream dead-letters`: what the pipeline could not use, and a way to send it again.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use chrono::DateTime;
use serde_json::{Value, json};

use super::config::ConfigFlags;
use super::inert;
use super::tagging::print;
use crate::pipeline::dead_letters::{DeadLetter, DeadLetterId, DeadLetterTopic};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the dead letters, each partition's oldest first
    List {
        /// Only those with this reason, such as invalid_json; may be repeated
        #[arg(long)]
        reason: Vec<String>,
        /// Print each as a line of JSON, with its key and value
        #[arg(long)]
        json: bool,
    },
    /// Send records back to the topic that they came from, each once
    Replay {
        /// Only those with this reason; may be repeated
        #[arg(long, conflicts_with = "letter")]
        reason: Vec<String>,
        /// Only this one, as `list` names it
        #[arg(long, value_name = "PARTITION:OFFSET", value_parser = parse_id)]
        letter: Option<DeadLetterId>,
        /// A file whose bytes are sent in place of that letter's value
        #[arg(long, value_name = "FILE", requires = "letter")]
        value: Option<PathBuf>,
    },
}

fn parse_id(text: &str) -> Result<DeadLetterId, &'static str> {
    let id = text.split_once(':').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    id.ok_or("expected two numbers, as in 0:17")
}

pub fn run(args: Args) -> Result<()> {
    let mut topic = DeadLetterTopic::open(args.config.load()?.pipeline())?;
    let sent = match args.command {
        Command::List { reason, json } => return list(&mut topic, &reason, json),
        Command::Replay { reason, letter: None, .. } => topic.replay_all(&reason)?,
        Command::Replay { letter: Some(id), value, .. } => {
            let read = |path: PathBuf| std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
            topic.replay_one(id, value.map(read).transpose()?).map(|()| 1)?
        }
    };
    print(|out| writeln!(out, "replayed {sent} records")).map(drop)
}

fn list(topic: &mut DeadLetterTopic, reasons: &[String], json: bool) -> Result<()> {
    let mut listed = 0;
    topic.read(|_, letter| {
        if !reasons.is_empty() && !reasons.contains(&letter.error.code) {
            return Ok(true);
        }
        listed += 1;
        print(|out| match json {
            true => writeln!(out, "{}", describe(&letter)),
            false if listed == 1 => writeln!(out, "{}\n{}", row(HEADINGS), row_of(&letter)),
            false => writeln!(out, "{}", row_of(&letter)),
        })
    })?;
    if listed == 0 {
        tracing::info!("there are no such dead letters");
    }
    Ok(())
}

const HEADINGS: [&str; 5] = ["letter", "state", "reason", "record", "message"];

fn row([letter, state, reason, record, message]: [&str; 5]) -> String {
    format!("{letter:10} {state:8} {reason:17} {:28} {}", inert(record), inert(message))
}

fn row_of(letter @ DeadLetter { error, is_replayed, .. }: &DeadLetter) -> String {
    let state = if *is_replayed { "replayed" } else { "new" };
    let record = format!("{}@{}", error.partition, error.offset);
    row([&name(letter), state, &error.code, &record, &error.message])
}

fn name(letter: &DeadLetter) -> String {
    let (partition, offset) = letter.id();
    format!("{partition}:{offset}")
}

fn describe(letter @ DeadLetter { record, error, is_replayed, .. }: &DeadLetter) -> Value {
    let mut line = json!({
        "letter": name(letter),
        "replayed": is_replayed,
        "reason": error.code,
        "message": error.message,
        "stage": error.stage,
        "topic": error.partition.topic,
        "partition": error.partition.number,
        "offset": error.offset,
        "time": error.timestamp.and_then(DateTime::from_timestamp_millis),
    });
    for (field, bytes) in [("key", &record.key), ("value", &record.value)] {
        let Some(bytes) = bytes else {
            line[field] = Value::Null;
            continue;
        };
        match str::from_utf8(bytes) {
            Ok(text) => line[field] = text.into(),
            Err(_) => {
                line[format!("{field}_hex")] = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into()
            }
        }
    }
    line
}
