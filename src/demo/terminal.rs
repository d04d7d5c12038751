//! What the demo prints on standard output, above a progress bar on standard error.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::evaluation::Evaluation;
use super::folder::DemoFolder;
use super::traffic::{READS_ONE_IN, TrafficCounts};
use crate::text::corpus::Labelled;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const FOUND: Style = AnsiColor::Green.on_default().bold();
const EXAMPLES_PER_MODEL: usize = 2;
const GAUGE_CELLS: usize = 20;

pub struct Terminal {
    bar: ProgressBar,
    is_styled: bool,
    lists_alone: Evaluation,
    /// Sentences in which some model has made a discovery, so that each example is news.
    discovered: HashSet<String>,
}

impl Terminal {
    pub fn new(length: Duration, lists_alone: Evaluation) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
        let bar = ProgressBar::new(length.as_secs()).with_style(style).with_finish(ProgressFinish::AndClear);
        let wants_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { bar, is_styled: io::stdout().is_terminal() && !wants_plain, lists_alone, discovered: HashSet::new() }
    }

    pub fn print_fallback_notice(&self, error: &anyhow::Error) -> Result<()> {
        self.print(format!(
            "The pretrained encoder cannot be downloaded from the hub: {}.\n\
             So the demo falls back to the light encoder. That starts from nothing, and finds fewer of\n\
             the names that the lists lack.\n",
            error.root_cause()
        ))
    }

    pub fn print_introduction(
        &self,
        folder: &DemoFolder,
        console: SocketAddr,
        streamed: usize,
        held_out: usize,
    ) -> Result<()> {
        if let Some(earlier) = &folder.earlier {
            self.print(format!("The earlier run has moved to {}\n", earlier.display()))?;
        }
        let Evaluation { names, unlisted, .. } = self.lists_alone;
        self.print(format!(
            "{streamed} sample sentences stream through an in-process Kafka broker. A model learns\n\
             from the starter lists, and from a simulated user who reads one result in {READS_ONE_IN}.\n\
             Each version is scored on {held_out} other sentences, which are never streamed.\n\
             The lists lack {unlisted} of the {names} names in those. Text and labels are model-written,\n\
             so the fit to them, from 0 to 100, shows learning and says nothing of other text.\n"
        ))?;
        self.print(format!("Watch it, and answer too, at {}\n", self.paint(BOLD, format!("http://{console}/"))))?;
        self.print(self.paint(BOLD, " time  model             fit   gain  wrong  names found that the lists lack"))?;
        self.print(self.row(Duration::ZERO, "lists alone", &self.lists_alone))
    }

    pub fn progress(&self, passed: Duration, counts: TrafficCounts) {
        let left = self.bar.length().unwrap_or(0).saturating_sub(passed.as_secs());
        self.bar.set_position(passed.as_secs());
        self.bar.set_message(format!("{:3} tagged, {:3} answers, {left:3} s left", counts.tagged, counts.answers));
    }

    pub fn draining(&self) {
        self.bar.set_message("draining the pipeline");
    }

    pub fn report(&mut self, passed: Duration, version: &str, evaluation: &Evaluation) -> Result<()> {
        self.print(self.row(passed, version, evaluation))?;
        let news: Vec<_> =
            evaluation.discoveries.iter().filter(|new| self.discovered.insert(new.text.clone())).collect();
        let mut examples = news.into_iter().take(EXAMPLES_PER_MODEL);
        examples.try_for_each(|sentence| self.print(format!("         {}", self.highlight(sentence))))
    }

    pub fn print_summary(&self, folder: &DemoFolder, counts: TrafficCounts, has_model: bool) -> Result<()> {
        self.bar.finish_and_clear();
        let TrafficCounts { tagged, tagged_with_model, answers, .. } = counts;
        self.print(format!(
            "\n{tagged} texts were tagged, {tagged_with_model} of them with a model, and the user gave {answers} answers."
        ))?;
        self.print(match has_model {
            true => format!("The model, for `spanstream tag --model`, is in {}", folder.models.display()),
            false => "No model was good enough to publish in that time. Give it longer with --seconds.".into(),
        })?;
        self.print(format!("The archive is in {}\n", folder.archive.display()))?;
        self.print("Ask DuckDB which names in the stream only the model found:\n")?;
        self.print(self.paint(BOLD, query(&folder.archive)))
    }

    fn row(&self, passed: Duration, name: &str, evaluation: &Evaluation) -> String {
        let (fit, found, Evaluation { wrong, unlisted, .. }) = (evaluation.fit, evaluation.discovered(), evaluation);
        let (seconds, gain) = (passed.as_secs(), fit - self.lists_alone.fit);
        let mut row = format!("{seconds:3} s  {name:15}  {fit:4.1}  {gain:+5.1}  {wrong:5}  {found:2} of {unlisted}");
        if self.is_styled {
            let filled = GAUGE_CELLS * found / unlisted.max(&1);
            row.extend(["  ".into(), self.paint(FOUND, "━".repeat(filled))]);
            row += &self.paint(DIM, "─".repeat(GAUGE_CELLS - filled));
        }
        row
    }

    fn highlight(&self, Labelled { text, entities }: &Labelled) -> String {
        let (mut line, mut done) = (String::new(), 0);
        for (span, r#type) in entities {
            line += &self.paint(DIM, &text[done..span.start]);
            line += &self.paint(FOUND, format!("[{}|{type}]", span.of(text)));
            done = span.end;
        }
        line + &self.paint(DIM, &text[done..])
    }

    fn paint(&self, style: Style, text: impl Display) -> String {
        if self.is_styled { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    /// A reader that has left, as `head` does, is no error.
    fn print(&self, line: impl Display) -> Result<()> {
        match self.bar.suspend(|| writeln!(io::stdout(), "{line}")) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("cannot write to standard output"),
        }
    }
}

fn query(archive: &Path) -> String {
    // The path stands in an SQL string, which DuckDB then reads as a glob.
    let escape = |character| match character {
        '\'' => "''".into(),
        '*' | '?' | '[' => format!("[{character}]"),
        other => other.to_string(),
    };
    let archive: String = archive.to_string_lossy().chars().map(escape).collect();
    format!(
        "  SELECT text, type, round(max(score), 2) AS best_score\n  \
           FROM read_parquet('{archive}/entities/*/*.parquet')\n  \
           WHERE origin = 'model' GROUP BY ALL ORDER BY best_score DESC;"
    )
}
