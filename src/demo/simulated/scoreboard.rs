//! The table of each model's fit to the held-out sentences, with examples of what it has found.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};

use super::evaluation::Evaluation;
use super::traffic::READS_ONE_IN;
use crate::demo::terminal::{BOLD, Terminal};
use crate::text::corpus::Labelled;

const DIM: Style = Style::new().dimmed();
const FOUND: Style = AnsiColor::Green.on_default().bold();
const EXAMPLES_PER_MODEL: usize = 2;
const GAUGE_CELLS: usize = 20;

pub struct Scoreboard<'a> {
    terminal: &'a Terminal,
    lists_alone: Evaluation,
    /// Sentences in which some model has made a discovery, so that each example is news.
    discovered: HashSet<String>,
}

impl<'a> Scoreboard<'a> {
    pub fn new(terminal: &'a Terminal, lists_alone: Evaluation) -> Self {
        Self { terminal, lists_alone, discovered: HashSet::new() }
    }

    pub fn print_introduction(&self, console: SocketAddr, streamed: usize, held_out: usize) -> Result<()> {
        let Evaluation { names, unlisted, .. } = self.lists_alone;
        self.terminal.print(format!(
            "{streamed} sample sentences stream through an in-process Kafka broker. A model learns\n\
             from the starter lists, and from a simulated user who reads one result in {READS_ONE_IN}.\n\
             Each version is scored on {held_out} other sentences, which are never streamed.\n\
             The lists lack {unlisted} of the {names} names in those. Text and labels are model-written,\n\
             so the fit to them, from 0 to 100, shows learning and says nothing of other text.\n"
        ))?;
        self.terminal.print(format!(
            "Watch it, and answer too, at {}\n",
            self.terminal.paint(BOLD, format!("http://{console}/"))
        ))?;
        self.terminal.print(
            self.terminal.paint(BOLD, " time  model             fit   gain  wrong  names found that the lists lack"),
        )?;
        self.terminal.print(self.row(Duration::ZERO, "lists alone", &self.lists_alone))
    }

    pub fn report(&mut self, passed: Duration, version: &str, evaluation: &Evaluation) -> Result<()> {
        self.terminal.print(self.row(passed, version, evaluation))?;
        let news: Vec<_> =
            evaluation.discoveries.iter().filter(|new| self.discovered.insert(new.text.clone())).collect();
        let mut examples = news.into_iter().take(EXAMPLES_PER_MODEL);
        examples.try_for_each(|sentence| self.terminal.print(format!("         {}", self.highlight(sentence))))
    }

    fn row(&self, passed: Duration, name: &str, evaluation: &Evaluation) -> String {
        let (fit, found, Evaluation { wrong, unlisted, .. }) = (evaluation.fit, evaluation.discovered(), evaluation);
        let (seconds, gain) = (passed.as_secs(), fit - self.lists_alone.fit);
        let mut row = format!("{seconds:3} s  {name:15}  {fit:4.1}  {gain:+5.1}  {wrong:5}  {found:2} of {unlisted}");
        if self.terminal.is_styled {
            let filled = GAUGE_CELLS * found / unlisted.max(&1);
            row.extend(["  ".into(), self.terminal.paint(FOUND, "━".repeat(filled))]);
            row += &self.terminal.paint(DIM, "─".repeat(GAUGE_CELLS - filled));
        }
        row
    }

    fn highlight(&self, Labelled { text, entities }: &Labelled) -> String {
        let (mut line, mut done) = (String::new(), 0);
        for (span, r#type) in entities {
            line += &self.terminal.paint(DIM, &text[done..span.start]);
            line += &self.terminal.paint(FOUND, format!("[{}|{type}]", span.of(text)));
            done = span.end;
        }
        line + &self.terminal.paint(DIM, &text[done..])
    }
}
