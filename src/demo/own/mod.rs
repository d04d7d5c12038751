//! The demo on the user's own lists or texts. Nobody has labelled those, so it reports what is found, and no score.

mod feed;
mod sender;
mod source;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::broker::Broker;
use super::terminal::{BOLD, Terminal};
use super::{Scenario, USUAL_LENGTH};
use crate::records::{Origin, TagResult};
use crate::settings::Settings;
use crate::tag::Tagger;
use feed::Feed;
use sender::Sender;
pub use sender::UNARCHIVED_BYTES;
pub use source::TextSource;

const EXAMPLES_PER_MODEL: usize = 5;

pub struct OwnRun<'a> {
    broker: &'a Broker,
    terminal: &'a Terminal,
    tagger: Arc<Tagger>,
    feed: Feed,
    sender: Sender<'a>,
    began: Instant,
    /// Without one, it runs until it is interrupted.
    length: Option<Duration>,
    tagged: usize,
    tagged_with_model: usize,
    entities: usize,
    version: Option<String>,
    /// The names that have been examples, and how many more the present model may give.
    shown: HashSet<String>,
    examples_left: usize,
    has_announced_the_end: bool,
}

impl<'a> OwnRun<'a> {
    pub fn new(
        broker: &'a Broker,
        terminal: &'a Terminal,
        settings: &Settings,
        tagger: Arc<Tagger>,
        source: TextSource,
        length: Option<Duration>,
    ) -> Self {
        Self {
            broker,
            terminal,
            tagger,
            feed: Feed::new(source, settings.input.clone(), length.unwrap_or(USUAL_LENGTH)),
            sender: Sender::new(broker),
            began: Instant::now(),
            length,
            tagged: 0,
            tagged_with_model: 0,
            entities: 0,
            version: None,
            shown: HashSet::new(),
            examples_left: 0,
            has_announced_the_end: false,
        }
    }

    pub fn print_introduction(&self, console: SocketAddr, names: usize) -> Result<()> {
        let TextSource { name, count, .. } = &self.feed.source;
        let count = count.map(|count| format!(" {count}")).unwrap_or_default();
        self.terminal.print(format!(
            "The{count} texts of {name} stream through an in-process Kafka broker.\n\
             A model learns from the {names} listed names, and from your answers. Edits to a list\n\
             apply as you save them. Ctrl-C ends the demo.\n"
        ))?;
        self.terminal
            .print(format!("Watch it, and answer, at {}\n", self.terminal.paint(BOLD, format!("http://{console}/"))))
    }

    fn read_results(&mut self) -> Result<()> {
        let results = self.sender.read_results()?;
        // Before the examples, which may be the new model's.
        self.report_new_model()?;
        for result in results {
            self.tagged += 1;
            self.tagged_with_model += usize::from(result.model_version.is_some());
            self.entities += result.entities.len();
            self.print_examples(&result)?;
        }
        self.sender.check_progress()
    }

    fn report_new_model(&mut self) -> Result<()> {
        let Some(model) = self.tagger.model().filter(|model| self.version.as_deref() != Some(model.version())) else {
            return Ok(());
        };
        self.version = Some(model.version().into());
        self.examples_left = EXAMPLES_PER_MODEL;
        // A run with an end spreads its texts up to that, and archives each of them once.
        if self.length.is_none() && self.feed.source.has_ended {
            self.feed.repeat();
        }
        self.print_event(format!("model {} is in service", model.version()))
    }

    fn print_examples(&mut self, result: &TagResult) -> Result<()> {
        for entity in result.entities.iter().filter(|entity| entity.origin == Origin::Model) {
            if self.examples_left > 0 && self.shown.insert(entity.text.clone()) {
                self.examples_left -= 1;
                self.terminal.print(format!(
                    "         not listed: {:?} as {}",
                    entity.text,
                    entity.r#type.escape_debug()
                ))?;
            }
        }
        Ok(())
    }

    fn announce_the_end(&mut self) -> Result<()> {
        if !self.feed.source.has_ended || std::mem::replace(&mut self.has_announced_the_end, true) {
            return Ok(());
        }
        let repeats = if self.length.is_none() { ". Each new model tags the last texts again" } else { "" };
        self.print_event(format!("all texts are sent. The console stays up, and answers still teach{repeats}"))
    }

    fn print_event(&self, event: String) -> Result<()> {
        self.terminal.print(format!("{:3} s  {event}", self.began.elapsed().as_secs()))
    }
}

impl Scenario for OwnRun<'_> {
    fn stream(&mut self, is_cut_short: &dyn Fn() -> bool) -> Result<()> {
        loop {
            let passed = self.began.elapsed();
            let is_over = self.length.is_some_and(|length| passed >= length);
            self.sender.send_batch(|| self.feed.next(passed))?;
            if is_over || is_cut_short() {
                return Ok(());
            }
            self.announce_the_end()?;
            self.read_results()?;
            self.terminal.progress(passed, format!("{} tagged, {} entities", self.tagged, self.entities));
        }
    }

    fn drain(&mut self) -> Result<()> {
        while !self.sender.is_done()? {
            self.read_results()?;
        }
        self.broker.wait_for_the_answers()
    }

    fn finish(&mut self) -> Result<()> {
        let Self { tagged, tagged_with_model, entities, terminal, .. } = *self;
        let answers = self.broker.answers_sent()?;
        terminal.print(format!(
            "\n{tagged} texts were tagged, {tagged_with_model} of them with a model. They have {entities} entities, \
             and you gave {answers} answers."
        ))?;
        let TextSource { name, count, taken, has_ended, .. } = &self.feed.source;
        if !has_ended {
            let count = count.map(|count| format!(" of the {count}")).unwrap_or_default();
            terminal
                .print(format!("The demo ended after {taken}{count} texts of {name}. `spanstream tag` takes all."))?;
        }
        if self.feed.too_long > 0 {
            terminal.print(format!(
                "{} texts were left out as too long. `spanstream tag` takes them.",
                self.feed.too_long
            ))?;
        }
        if entities == 0 {
            terminal.print("The lists matched nothing. `spanstream kb check LIST --text FILE` may say why.")?;
        }
        Ok(())
    }
}
