//! The whole loop in one process: the real pipeline on an in-process broker, fed with the sample text.

mod broker;
mod evaluation;
mod folder;
mod sample;
mod terminal;
mod traffic;

use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio_util::sync::CancellationToken;

use crate::eval::Evaluator;
use crate::http::{self, Server};
use crate::learn;
use crate::model::{self, LIGHT, ModelStore};
use crate::pipeline::{KbOptions, Pipeline, Role, StoreOptions};
use crate::settings::{Http, Settings};
use broker::Broker;
use evaluation::Evaluation;
use folder::DemoFolder;
use terminal::Terminal;
use traffic::TrafficGenerator;

pub struct Demo {
    folder: DemoFolder,
    broker: Broker,
    settings: Settings,
    /// Why the default encoder could not be had.
    hub_error: Option<anyhow::Error>,
}

impl Demo {
    /// All that comes before the clock starts, the encoder's download included.
    pub fn prepare(dir: &Path) -> Result<Self> {
        let (folder, broker) = (DemoFolder::prepare(dir)?, Broker::start()?);
        // Variables that were set for a real pipeline must not lead the demo to its brokers or stores.
        let Settings { trainer, tagger, model, archive, .. } = Settings::load(Some(&folder.settings))?;
        let mut settings = Settings {
            kafka: broker.settings(),
            kb: KbOptions { files: folder.lists.iter().cloned().map(Into::into).collect(), ignore_case: None },
            store: StoreOptions { models: folder.models.clone(), archive: folder.archive.clone() },
            trainer,
            tagger,
            model,
            archive,
            ..Settings::default()
        };
        let trainer = &mut settings.trainer;
        let hub_error = match (trainer.encoder != LIGHT).then(|| model::fetch_encoder(&trainer.encoder)) {
            // An encoder that the user has named is not replaced.
            Some(Err(error)) if trainer.encoder == learn::Options::default().encoder => {
                (trainer.encoder, trainer.distil) = (LIGHT.into(), None);
                Some(error)
            }
            fetched => fetched.transpose().map(|_| None)?,
        };
        Ok(Self { folder, broker, settings, hub_error })
    }

    /// Streams for `length`, or until `interrupt` is cancelled, and then drains.
    pub fn run(self, length: Duration, interrupt: &CancellationToken) -> Result<()> {
        let Self { folder, broker, settings, hub_error } = self;
        // The console's clients end on threads of their own, and would warn if the broker went first.
        let broker = ManuallyDrop::new(broker);
        let (texts, held_out) = (sample::stream()?, sample::held_out()?);
        let held_out_count = held_out.len();
        let kb = settings.kb.load()?;
        let evaluator = Evaluator { kb: kb.into(), options: settings.tagger.clone(), sentences: held_out };
        let terminal = Terminal::new(length, Evaluation::of(&evaluator, None)?);
        if let Some(error) = hub_error {
            terminal.print_fallback_notice(&error)?;
        }
        let console = free_address()?;
        terminal.print_introduction(&folder, console.local_addr()?, texts.len(), held_out_count)?;
        let mut run = DemoRun {
            traffic: TrafficGenerator::new(&broker, texts, settings.trainer.seed),
            evaluator,
            terminal,
            store: ModelStore::new(&folder.models),
            model_options: settings.model.clone(),
            reported: None,
            began: Instant::now(),
        };

        let (pipeline, stop) = (Pipeline::new(settings.pipeline(), &Role::ALL)?, CancellationToken::new());
        let _server = Server::start(console, &settings.http, &pipeline)?;
        thread::scope(|scope| {
            let pipeline = scope.spawn(|| pipeline.run(&stop));
            let stop_when_done = stop.drop_guard_ref();
            let mut outcome = run.stream(length, || interrupt.is_cancelled() || pipeline.is_finished());
            run.terminal.draining();
            if outcome.is_ok() && !pipeline.is_finished() {
                outcome = run.traffic.drain();
            }
            drop(stop_when_done);
            pipeline.join().map_err(|_| anyhow!("the pipeline crashed"))?.and(outcome)
        })?;

        // The trainer publishes once more as it stops.
        run.report_new_model()?;
        if run.reported.is_some() {
            keep_only_the_last_model(&run.store).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        run.terminal.print_summary(&folder, run.traffic.counts, run.reported.is_some())
    }
}

/// The usual one, or else any on loopback.
fn free_address() -> Result<TcpListener> {
    let any = || TcpListener::bind("127.0.0.1:0").context("cannot listen on loopback");
    http::bind(&Http::default().listen)?.map_or_else(any, Ok)
}

/// Each older version is as large as the encoder, and the trainer's state, which no run resumes, is larger still.
fn keep_only_the_last_model(store: &ModelStore) -> Result<()> {
    store.newest_first()?.iter().skip(1).try_for_each(|version| store.remove(version))?;
    store.store().remove_folder(crate::learn::STATE_FOLDER)
}

struct DemoRun<'a> {
    traffic: TrafficGenerator<'a>,
    evaluator: Evaluator,
    terminal: Terminal,
    store: ModelStore,
    model_options: model::Options,
    /// The last version that was scored.
    reported: Option<String>,
    began: Instant,
}

impl DemoRun<'_> {
    fn stream(&mut self, length: Duration, is_cut_short: impl Fn() -> bool) -> Result<()> {
        loop {
            let passed = self.began.elapsed();
            self.traffic.send_texts(passed.div_duration_f64(length))?;
            if passed >= length || is_cut_short() {
                return Ok(());
            }
            self.traffic.read_result()?;
            self.terminal.progress(passed, self.traffic.counts);
            self.report_new_model()?;
        }
    }

    fn report_new_model(&mut self) -> Result<()> {
        let Some(version) = self.store.current()?.filter(|version| self.reported.as_ref() != Some(version)) else {
            return Ok(());
        };
        let passed = self.began.elapsed();
        let model = self.store.load(&version, &self.model_options).context("cannot score the new model")?;
        self.terminal.report(passed, &version, &Evaluation::of(&self.evaluator, Some(model))?)?;
        self.reported = Some(version);
        Ok(())
    }
}
