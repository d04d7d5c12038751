//! `spanstream model`: upkeep of a pipeline's model store.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use super::config::ConfigFlags;
use super::diff;
use super::tagging::print;
use crate::model::{CardFile, LIGHT, ModelFolder, ModelStore, STUDENT, TEACHER};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
pub struct StoreFlags {
    #[command(flatten)]
    pub config: ConfigFlags,
    /// A model store, as a folder or a URL, instead of the one in the settings
    #[arg(long, value_name = "DIR", global = true)]
    store: Option<PathBuf>,
}

impl StoreFlags {
    pub fn open(&self) -> Result<ModelStore> {
        match &self.store {
            Some(location) => ModelStore::open(location),
            None => ModelStore::open(&self.config.load()?.store.models),
        }
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the versions, oldest first
    List {
        /// Print each version's card as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a version's card
    Show {
        /// Its name or number [default: the one that is served]
        version: Option<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show which entities two versions, or two lists, tag differently in a file's texts
    Diff(Box<diff::Args>),
    /// Serve one version until `unpin`, while the trainer carries on
    Pin {
        /// Its name or number [default: the one that is served]
        version: Option<String>,
    },
    /// Serve the newest version again
    Unpin,
    /// Go back to an earlier version: taggers serve it, and the trainer drops what it has learned since
    Rollback {
        /// Its name or number [default: the one before the one that is served]
        version: Option<String>,
    },
    /// Make a model from `train` the current one: taggers serve it, and the trainer carries on from it
    Import {
        /// A model store, or one version's folder
        #[arg(value_name = "DIR")]
        source: PathBuf,
    },
}

pub fn run(args: Args) -> Result<()> {
    let store = args.store.open()?;
    match &args.command {
        // Before the lock, which creates the store.
        Command::Import { source } => drop(ModelFolder::locate(source)?),
        Command::Diff(_) => {}
        _ => store.expect_existing()?,
    }
    let changes_the_store = !matches!(args.command, Command::List { .. } | Command::Show { .. } | Command::Diff(_));
    let _lock = changes_the_store.then(|| store.lock()).transpose()?;
    let version = match args.command {
        Command::List { json } => return list(&store, json),
        Command::Show { version, json } => return show(&store, version.as_deref(), json),
        Command::Diff(diff) => {
            return diff::run(*diff, &args.store.config.load()?, &store, args.store.config.are_given());
        }
        Command::Pin { version } => {
            let version = named_or_served(&store, version.as_deref())?;
            store.pin(&version)?;
            version
        }
        Command::Unpin => {
            store.unpin()?;
            named_or_served(&store, None)?
        }
        Command::Rollback { version } => {
            let target = version.map(|name| store.find(&name)).transpose()?;
            store.roll_back(target)?
        }
        Command::Import { source } => {
            let version = store.import(&source)?;
            if let Ok(Some(pinned)) = store.pinned() {
                tracing::warn!("{pinned} is pinned, so it is served until `model unpin`");
            }
            version
        }
    };
    print(|out| writeln!(out, "{version}")).map(drop)
}

fn named_or_served(store: &ModelStore, name: Option<&str>) -> Result<String> {
    match name {
        Some(name) => store.find(name),
        None => store.current()?.with_context(|| format!("{store} holds no model")),
    }
}

fn show(store: &ModelStore, name: Option<&str>, json: bool) -> Result<()> {
    let version = match name.and_then(|name| name.split_once('/')) {
        Some((version, part @ (TEACHER | STUDENT))) => format!("{}/{part}", store.find(version)?),
        _ => named_or_served(store, name)?,
    };
    let card = ServedVersion::read(store).describe(&store.card_file(&version)?)?;
    print(|out| if json { writeln!(out, "{card}") } else { write_fields(out, "", &card) }).map(drop)
}

/// Which version is served, and why.
struct ServedVersion {
    version: Option<String>,
    is_pinned: bool,
}

impl ServedVersion {
    fn read(store: &ModelStore) -> Self {
        let version = store.current().inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
        Self { version, is_pinned: store.pinned().is_ok_and(|pinned| pinned.is_some()) }
    }

    fn state_of(&self, version: &str) -> &'static str {
        match (self.version.as_deref() == Some(version), self.is_pinned) {
            (true, true) => "pinned",
            (true, false) => "served",
            (false, _) => "kept",
        }
    }

    fn describe(&self, file: &CardFile) -> Result<Value> {
        // By way of text, or 0.9 in `f32` would be shown with sixteen digits.
        let mut card: Value = serde_json::from_str(&serde_json::to_string(file)?)?;
        card["state"] = self.state_of(&file.version).into();
        Ok(card)
    }
}

fn list(store: &ModelStore, json: bool) -> Result<()> {
    let served = ServedVersion::read(store);
    let mut lines = Vec::new();
    for version in store.newest_first()?.iter().rev() {
        match store.card_file(version) {
            Ok(file) if json => lines.push(served.describe(&file)?.to_string()),
            Ok(file) => lines.push(row(&file, served.state_of(version))),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
    if lines.is_empty() {
        tracing::info!("the store holds no model");
    } else if !json {
        lines.insert(0, format!("{:16} {:7} {:20} {:>10}  gate", "version", "state", "created (UTC)", "texts"));
    }
    print(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}"))).map(drop)
}

fn row(CardFile { version, created, encoder, card, .. }: &CardFile, state: &str) -> String {
    let mut notes = Vec::new();
    if let Some(gate) = &card.gate {
        notes.push(if gate.passed { "passed" } else { "failed" }.to_owned());
        notes.extend(gate.score().map(|(name, score)| format!("{name} {score:.1}")));
        // Each version is scored on other texts, so only this figure can be set beside its own.
        notes.extend(gate.rival_f1.or(gate.rival_fit).map(|theirs| format!("its rival {theirs:.1}")));
    }
    notes.extend((encoder == LIGHT).then(|| LIGHT.to_owned()));
    let how = if card.replaces.is_some() { "rolled back to" } else { "imported from" };
    notes.extend(card.imported_from.as_ref().map(|source| format!("{how} {source}")));
    notes.extend(card.rollback.as_ref().map(|_| "by the trainer".to_owned()));
    let created = created.format("%Y-%m-%d %H:%M:%S");
    format!("{version:16} {state:7} {created:20} {:>10}  {}", card.texts, notes.join(", "))
}

/// A line for each field that has a value, with nested names joined by dots.
fn write_fields(out: &mut impl Write, name: &str, value: &Value) -> io::Result<()> {
    match value {
        Value::Null => Ok(()),
        Value::Object(fields) => {
            for (field, value) in fields {
                let path = if name.is_empty() { field.clone() } else { format!("{name}.{field}") };
                write_fields(out, &path, value)?;
            }
            Ok(())
        }
        Value::String(text) => writeln!(out, "{name:24} {}", text.escape_debug()),
        other => writeln!(out, "{name:24} {other}"),
    }
}
