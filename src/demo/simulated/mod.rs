//! The demo on the sample: a simulated user answers, and each model is scored on held-out sentences.

mod evaluation;
mod scoreboard;
mod traffic;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::broker::Broker;
use super::terminal::Terminal;
use super::{Scenario, sample};
use crate::eval::Evaluator;
use crate::model::{self, ModelStore};
use crate::settings::Settings;
use evaluation::Evaluation;
use scoreboard::Scoreboard;
use traffic::{TrafficCounts, TrafficGenerator};

pub struct SimulatedRun<'a> {
    traffic: TrafficGenerator<'a>,
    evaluator: Evaluator,
    terminal: &'a Terminal,
    scoreboard: Scoreboard<'a>,
    store: ModelStore,
    model_options: model::Options,
    /// The last version that was scored.
    reported: Option<String>,
    began: Instant,
    length: Duration,
}

impl<'a> SimulatedRun<'a> {
    pub fn start(
        broker: &'a Broker,
        terminal: &'a Terminal,
        settings: &Settings,
        console: SocketAddr,
        length: Duration,
    ) -> Result<Self> {
        let (texts, held_out) = (sample::stream()?, sample::held_out()?);
        let kb = settings.kb.load()?;
        let evaluator = Evaluator { kb: kb.into(), options: settings.tagger.clone(), sentences: held_out };
        let scoreboard = Scoreboard::new(terminal, Evaluation::of(&evaluator, None)?);
        scoreboard.print_introduction(console, texts.len(), evaluator.sentences.len())?;
        Ok(Self {
            traffic: TrafficGenerator::new(broker, texts, settings.trainer.seed),
            evaluator,
            terminal,
            scoreboard,
            store: ModelStore::new(&settings.store.models),
            model_options: settings.model.clone(),
            reported: None,
            began: Instant::now(),
            length,
        })
    }

    fn report_new_model(&mut self) -> Result<()> {
        let Some(version) = self.store.current()?.filter(|version| self.reported.as_ref() != Some(version)) else {
            return Ok(());
        };
        let passed = self.began.elapsed();
        let model = self.store.load(&version, &self.model_options).context("cannot score the new model")?;
        self.scoreboard.report(passed, &version, &Evaluation::of(&self.evaluator, Some(model))?)?;
        self.reported = Some(version);
        Ok(())
    }
}

impl Scenario for SimulatedRun<'_> {
    fn stream(&mut self, is_cut_short: &dyn Fn() -> bool) -> Result<()> {
        loop {
            let passed = self.began.elapsed();
            self.traffic.send_texts(passed.div_duration_f64(self.length))?;
            if passed >= self.length || is_cut_short() {
                return Ok(());
            }
            self.traffic.read_result()?;
            let TrafficCounts { tagged, answers, .. } = self.traffic.counts;
            self.terminal.progress(passed, format!("{tagged:3} tagged, {answers:3} answers"));
            self.report_new_model()?;
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.traffic.drain()
    }

    fn finish(&mut self) -> Result<()> {
        // The trainer publishes once more as it stops.
        self.report_new_model()?;
        let TrafficCounts { tagged, tagged_with_model, answers, .. } = self.traffic.counts;
        self.terminal.print(format!(
            "\n{tagged} texts were tagged, {tagged_with_model} of them with a model, and the user gave {answers} answers."
        ))
    }
}
