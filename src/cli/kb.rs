//! `spanstream kb`: what is doubtful in the lists, and what they lack.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tracing::{info, warn};

use super::archive::DayArgs;
use super::config::ConfigFlags;
use super::inert;
use super::lists::ListFlags;
use super::tagging::{print, topic_rows};
use super::texts::TextFlags;
use crate::archive::{Archive, ArchiveStats, NameSuggestion};
use crate::kb::lint::{self, Lint, LintKind};
use crate::kb::{KnowledgeBase, List, ListFile};
use crate::model::ModelStore;
use crate::pipeline::KbOptions;
use crate::review::DismissedNames;
use crate::runtime::UsageError;
use crate::text::{corpus, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Report lists that can hardly match, duplicates, conflicts, shared ids, and names that are everyday words
    Check(CheckArgs),
    /// Rank the names that the model keeps finding or people keep confirming, and that the lists lack
    Suggest(SuggestArgs),
}

#[derive(clap::Args)]
struct SharedArgs {
    #[command(flatten)]
    lists: ListFlags,
    #[command(flatten)]
    config: ConfigFlags,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct CheckArgs {
    #[command(flatten)]
    shared: SharedArgs,
    /// Sample texts, in which to look for names that are everyday words
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    #[command(flatten)]
    texts: TextFlags,
    /// Exit with status 1 if there is anything to report
    #[arg(long)]
    strict: bool,
    /// Lists, as with --kb
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(clap::Args)]
struct SuggestArgs {
    #[command(flatten)]
    shared: SharedArgs,
    /// An archive, as a folder or a URL, instead of the one in the settings
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    days: DayArgs,
    /// How often the model must have found a name that nobody has confirmed
    #[arg(long, value_name = "N", default_value_t = 2)]
    min_mentions: usize,
    /// The most names to print
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
}

pub fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Check(args) => check(args),
        Command::Suggest(args) => suggest(args),
    }
}

fn check(CheckArgs { mut shared, text, texts, strict, files }: CheckArgs) -> Result<()> {
    shared.lists.kb.extend(files);
    let settings = shared.config.load()?;
    let options = texts.options(shared.config.are_given().then_some(&settings.input));
    let kb_options = shared.lists.over(settings.kb)?;
    if let Some(pretrained) = kb_options.load_pretrained(&settings.model)? {
        info!("the pretrained model finds {}", pretrained.types().join(", "));
    }
    let KbOptions { files, ignore_case, .. } = kb_options;
    ensure!(!files.is_empty(), UsageError("nothing to check: name a list, or settings that do".into()));
    let mut lists = Vec::new();
    for file in &files {
        lists.extend(file.read_without_lints()?);
    }
    let texts = text.map(|path| corpus::read_texts(&path, &options)).transpose()?.unwrap_or_default();
    let lints = lint::check(&lists, ignore_case, &Vec::from_iter(texts.into_iter().map(|one| one.text)))?;
    let line = |lint: &Lint| if shared.json { serde_json::json!(lint).to_string() } else { describe(lint) };
    print(|out| lints.iter().try_for_each(|lint| writeln!(out, "{}", line(lint))))?;

    let kb = KnowledgeBase::join(&lists, &List::default(), ignore_case)?;
    if kb.names() == 0 {
        warn!("the list has no names");
    }
    info!(
        "{} names of {} types ({}), with {} remarks",
        kb.names(),
        kb.types().len(),
        kb.types().join(", "),
        lints.len()
    );
    ensure!(!strict || lints.is_empty(), "there are {} remarks (--strict)", lints.len());
    Ok(())
}

fn describe(Lint { kind, surface, places, message }: &Lint) -> String {
    let kind = match kind {
        LintKind::Unmatchable => "unmatchable",
        LintKind::TypeSpelling => "type spelling",
        LintKind::Conflict => "conflict",
        LintKind::SharedId => "shared id",
        LintKind::EverydayWord => "everyday word",
        LintKind::Duplicate => "duplicate",
    };
    inert(&format!("{kind}: {surface:?} {message}: {}", places.join("; ")))
}

fn suggest(SuggestArgs { shared, archive, days, min_mentions, limit }: SuggestArgs) -> Result<()> {
    let settings = shared.config.load()?;
    let archive = Archive::open(archive.as_ref().unwrap_or(&settings.store.archive))?;
    archive.expect_tables()?;
    let KbOptions { files, ignore_case, .. } = shared.lists.over(settings.kb.clone())?;
    let lists = ListFile::read_all(&files)?;
    let topic = if shared.config.are_given() { topic_rows(&settings) } else { Ok(List::default()) };
    let topic = topic.inspect_err(|error| warn!("those names may be suggested again: {error:#}")).unwrap_or_default();
    let dismissed = DismissedNames::read(&ModelStore::open(&settings.store.models)?)?;
    let kb = KnowledgeBase::join(&lists, &topic, ignore_case)?;
    let names = ArchiveStats::read(&archive, days.days()?.into())?.suggestions(
        &kb,
        |name| dismissed.contains(name),
        min_mentions,
        limit,
    );
    if names.is_empty() {
        info!("the archive has no such names");
    }
    print(|out| {
        if shared.json {
            return names.iter().try_for_each(|name| writeln!(out, "{}", serde_json::json!(name)));
        }
        // A table that is itself a list, and is often opened in a spreadsheet.
        let cell = |text: &str| table::escape_formula(&inert(text));
        writeln!(out, "surface\ttype\tmentions\tscore\tconfirmed\trejected\tid\taliases\talias_of")?;
        names.iter().try_for_each(|name| {
            let NameSuggestion { surface, r#type, mentions, score, confirmed, rejected, id, aliases, alias_of, .. } =
                name;
            let score = score.map(|score| format!("{score:.2}")).unwrap_or_default();
            write!(out, "{}\t{}\t{mentions}\t{score}\t{confirmed}\t{rejected}", cell(surface), cell(r#type))?;
            let [id, alias_of] = [id, alias_of].map(|known| cell(known.as_deref().unwrap_or_default()));
            writeln!(out, "\t{id}\t{}\t{alias_of}", cell(&aliases_cell(aliases)))
        })
    })
    .map(drop)
}

/// As a list's `aliases` are read.
fn aliases_cell(aliases: &[String]) -> String {
    let is_plain = aliases.iter().all(|alias| !alias.contains(['|', ';', ',', '[', '"']));
    if is_plain { aliases.join("|") } else { serde_json::json!(aliases).to_string() }
}
