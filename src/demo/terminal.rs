//! What the demo prints on standard output, above a progress bar on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::styling::Style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::folder::DemoFolder;

pub const BOLD: Style = Style::new().bold();

pub struct Terminal {
    pub is_styled: bool,
    bar: ProgressBar,
    length: Option<Duration>,
}

impl Terminal {
    pub fn new(length: Option<Duration>) -> Self {
        let template = if length.is_some() { "{wide_bar} {msg}" } else { "{msg}" };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(length.unwrap_or_default().as_secs());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let wants_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { bar, is_styled: io::stdout().is_terminal() && !wants_plain, length }
    }

    pub fn print_fallback_notice(&self, error: &anyhow::Error) -> Result<()> {
        self.print(format!(
            "The pretrained encoder cannot be downloaded from the hub: {}.\n\
             So the demo falls back to the light encoder. That starts from nothing, and finds fewer of\n\
             the names that the lists lack.\n",
            error.root_cause()
        ))
    }

    pub fn progress(&self, passed: Duration, counts: String) {
        self.bar.set_position(passed.as_secs());
        self.bar.set_message(match self.length {
            Some(length) => format!("{counts}, {:3} s left", length.as_secs().saturating_sub(passed.as_secs())),
            None => counts,
        });
    }

    pub fn draining(&self) {
        self.bar.set_message("draining the pipeline");
    }

    pub fn print_summary(&self, folder: &DemoFolder, has_model: bool) -> Result<()> {
        self.bar.finish_and_clear();
        self.print(match has_model {
            true => format!("The model, for `spanstream tag --model`, is in {}", folder.models.display()),
            false => "No model was good enough to publish in that time. It needs longer, or more text.".into(),
        })?;
        self.print(format!("The archive is in {}\n", folder.archive.display()))?;
        self.print("Ask DuckDB which names in the stream only the model found:\n")?;
        self.print(self.paint(BOLD, query(&folder.archive)))
    }

    pub fn paint(&self, style: Style, text: impl Display) -> String {
        if self.is_styled { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    /// A reader that has left, as `head` does, is no error.
    pub fn print(&self, line: impl Display) -> Result<()> {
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
