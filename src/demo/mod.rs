//! The whole loop in one process: the real pipeline on an in-process broker, fed with the sample or the user's files.

mod added_names;
mod broker;
mod folder;
mod own;
mod sample;
mod simulated;
mod terminal;

use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio_util::sync::CancellationToken;

use crate::http::{self, Server};
use crate::model::{self, LIGHT, ModelStore};
use crate::pipeline::{Config, KbOptions, Pipeline, Role, StoreOptions};
use crate::settings::{Http, Settings};
use crate::text::corpus::ReadOptions;
use broker::Broker;
use folder::DemoFolder;
use own::{OwnRun, TextSource};
use simulated::SimulatedRun;
use terminal::Terminal;

const USUAL_LENGTH: Duration = Duration::from_secs(120);
/// The share of the texts that is sent at once, for the trainer to start on. The rest meets its models.
const BACKLOG: f64 = 0.4;
/// The share of the time by which all texts are sent, so that the last answers are still learned from.
const STREAM_ENDS: f64 = 0.85;

/// What the user has brought. The starter lists and the sample stand in for the rest.
pub struct Inputs {
    pub kb: KbOptions,
    pub text: Option<PathBuf>,
    pub text_options: ReadOptions,
}

impl Inputs {
    /// Finds any mistake in the files, before an earlier run is moved or the encoder is downloaded. `None` if there are
    /// no files.
    fn open(&self) -> Result<Option<TextSource>> {
        // A pipe can be read only once.
        for file in self.kb.files.iter().filter(|file| file.path.is_file() || !file.path.exists()) {
            file.read_without_lints()?;
        }
        match &self.text {
            Some(path) => TextSource::open(path, &self.text_options).map(Some),
            None if self.has_no_names() => Ok(None),
            None => TextSource::sample().map(Some),
        }
    }

    fn has_no_names(&self) -> bool {
        self.kb.files.is_empty() && self.kb.pretrained.is_none()
    }

    fn paths(&self) -> Vec<&Path> {
        self.kb.files.iter().map(|file| file.path.as_path()).chain(self.text.as_deref()).collect()
    }
}

/// What is sent to the pipeline, and what is said of its results.
trait Scenario {
    fn stream(&mut self, is_cut_short: &dyn Fn() -> bool) -> Result<()>;

    /// Waits until all that was sent is archived. A real broker would keep the rest for the next start; ours vanishes.
    fn drain(&mut self) -> Result<()>;

    /// After the pipeline has stopped.
    fn finish(&mut self) -> Result<()>;
}

pub struct Demo {
    folder: DemoFolder,
    broker: Broker,
    settings: Settings,
    /// Without one, a simulated user answers on the sample.
    source: Option<TextSource>,
    /// Why the default encoder could not be had.
    hub_error: Option<anyhow::Error>,
}

impl Demo {
    /// All that comes before the clock starts, the encoder's download included.
    pub fn prepare(dir: &Path, inputs: Inputs) -> Result<Self> {
        let source = inputs.open()?;
        let folder = DemoFolder::prepare(dir, inputs.has_no_names(), &inputs.paths())?;
        let broker = Broker::start()?;
        let mut kb = inputs.kb;
        kb.files.extend(folder.lists.iter().cloned().map(Into::into));
        // Variables that were set for a real pipeline must not lead the demo to its brokers or stores.
        let Settings { trainer, tagger, model, archive, .. } = Settings::load(Some(&folder.settings))?;
        let mut settings = Settings {
            kafka: broker.settings(),
            kb,
            store: StoreOptions { models: folder.models.clone(), archive: folder.archive.clone() },
            trainer,
            tagger,
            model,
            archive,
            ..Settings::default()
        };
        // Or the texts would wait for the archive's next flush.
        settings.archive.flush_bytes = settings.archive.flush_bytes.min(own::UNARCHIVED_BYTES);
        let trainer = &mut settings.trainer;
        let hub_error = match (trainer.encoder() != LIGHT).then(|| model::fetch_encoder(trainer.encoder())) {
            // An encoder that the user has named is not replaced.
            Some(Err(error)) if trainer.encoder.is_none() => {
                (trainer.encoder, trainer.distil) = (Some(LIGHT.into()), None);
                Some(error)
            }
            fetched => fetched.transpose().map(|_| None)?,
        };
        Ok(Self { folder, broker, settings, source, hub_error })
    }

    /// Streams for `length`, or until `interrupt` is cancelled, and then drains. Only the sample has a usual length.
    pub fn run(self, length: Option<Duration>, interrupt: &CancellationToken) -> Result<()> {
        let Self { folder, broker, settings, source, hub_error } = self;
        // The console's clients end on threads of their own, and would warn if the broker went first.
        let broker = ManuallyDrop::new(broker);
        let sample_length = length.unwrap_or(USUAL_LENGTH);
        let terminal = Terminal::new(if source.is_some() { length } else { Some(sample_length) });
        if let Some(error) = hub_error {
            terminal.print_fallback_notice(&error)?;
        }
        if let Some(earlier) = &folder.earlier {
            terminal.print(format!("The earlier run has moved to {}\n", earlier.display()))?;
        }
        let pipeline = Pipeline::new(Config { has_mock_broker: true, ..settings.pipeline() }, &Role::ALL)?;
        let listener = free_address()?;
        let console = listener.local_addr()?;
        let _server = Server::start(listener, &settings.http, &pipeline)?;
        let mut scenario: Box<dyn Scenario> = match source {
            None => Box::new(SimulatedRun::start(&broker, &terminal, &settings, console, sample_length)?),
            Some(source) => {
                let handle = pipeline.handle();
                let tagger = handle.tagger.context("the demo has no tagger")?;
                let run = OwnRun::new(&broker, &terminal, &settings, tagger, source, length);
                run.print_introduction(console, handle.kb.current().names())?;
                Box::new(run)
            }
        };
        let outcome = run_pipeline(pipeline, &mut *scenario, &terminal, interrupt);
        let added = added_names::save(&settings.pipeline(), &folder.root).context("cannot save the added names");
        outcome?;

        scenario.finish()?;
        if let Some(path) = added? {
            terminal.print(format!("The names that you added, for --kb, are in {}", path.display()))?;
        }
        let store = ModelStore::new(&folder.models);
        let has_model = store.current()?.is_some();
        if has_model {
            keep_only_the_last_model(&store).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        terminal.print_summary(&folder, has_model)
    }
}

fn run_pipeline(
    pipeline: Pipeline,
    scenario: &mut dyn Scenario,
    terminal: &Terminal,
    interrupt: &CancellationToken,
) -> Result<()> {
    let stop = CancellationToken::new();
    thread::scope(|scope| {
        let pipeline = scope.spawn(|| pipeline.run(&stop));
        let stop_when_done = stop.drop_guard_ref();
        let mut outcome = scenario.stream(&|| interrupt.is_cancelled() || pipeline.is_finished());
        terminal.draining();
        // What came before a bad line in the texts is archived too.
        if !pipeline.is_finished() {
            outcome = outcome.and(scenario.drain());
        }
        drop(stop_when_done);
        pipeline.join().map_err(|_| anyhow!("the pipeline crashed"))?.and(outcome)
    })
}

/// How many of `count` texts have been sent when this share of the time has passed.
fn due_texts(count: usize, time_passed: f64) -> usize {
    let share = BACKLOG + (1.0 - BACKLOG) * time_passed / STREAM_ENDS;
    (share * count as f64) as usize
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
