//! `run`: the Kafka pipeline, until SIGTERM or SIGINT.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::config::ConfigFlags;
use super::lists::ListFlags;
use super::logging;
use crate::http::{self, Server};
use crate::pipeline::{Config, Pipeline, Role};
use crate::settings::{Http, LogFormat, Settings};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pipeline: PipelineFlags,
    /// How the log is written [default: log.format, or else text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// Take the group, the topics and the stores from the pipeline that had them, which must have stopped for good
    #[arg(long)]
    take_over: bool,
}

/// What `run` and `check` share.
#[derive(clap::Args)]
pub struct PipelineFlags {
    #[command(flatten)]
    config: ConfigFlags,
    /// The roles that this process takes
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Role::ALL)]
    pub role: Vec<Role>,
    /// Addresses with commas between, in place of kafka.brokers
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// A topic to tag, or a pattern that starts with ^, in place of topics.input. May be repeated
    #[arg(long, value_name = "TOPIC")]
    input: Vec<String>,
    /// The schema registry, in place of registry.url
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    #[command(flatten)]
    lists: ListFlags,
}

impl PipelineFlags {
    pub fn settings(&self) -> Result<Settings> {
        let brokers = self.brokers.clone().map(|brokers| (["kafka", "brokers"], brokers.into()));
        let input = (!self.input.is_empty()).then(|| (["topics", "input"], self.input.clone().into()));
        let registry = self.registry.clone().map(|url| (["registry", "url"], url.into()));
        let mut settings = self.config.load_with(brokers.into_iter().chain(input).chain(registry))?;
        settings.kb = self.lists.over(settings.kb)?;
        Ok(settings)
    }

    /// Sections of TOML for the flags that other commands need too. A file's own sections are not to be replaced.
    pub fn as_sections(&self) -> Vec<String> {
        let mut keys = vec![("registry", "url", &self.registry)];
        if self.config.config.is_none() {
            keys.extend([("kafka", "brokers", &self.brokers), ("pipeline", "name", &self.config.name)]);
        }
        let mut sections = Vec::new();
        for (section, key, value) in keys {
            sections.extend(value.as_ref().map(|value| format!("[{section}]\n{key} = {}", serde_json::json!(value))));
        }
        sections
    }
}

pub fn run(Args { pipeline: flags, log_format, take_over }: Args) -> Result<()> {
    let settings = flags.settings();
    let of_the_settings = settings.as_ref().ok().map(|settings| settings.log.format);
    logging::start(log_format.or(of_the_settings).unwrap_or_default(), logging::USUAL);
    let settings = settings?;
    let stop = CancellationToken::new();
    cancel_on_signal(stop.clone()).context("cannot listen for signals")?;
    let pipeline = Pipeline::new(Config { takes_over: take_over, ..settings.pipeline() }, &flags.role)?;
    let _server = start_server(&settings.http, &pipeline)?;
    pipeline.run(&stop)
}

fn start_server(settings: &Http, pipeline: &Pipeline) -> Result<Option<Server>> {
    let address = &settings.listen;
    if address.is_empty() {
        return Ok(None);
    }
    let Some(listener) = http::bind(address)? else {
        tracing::warn!("cannot listen on {address} (http.listen), which is taken; going on without HTTP");
        return Ok(None);
    };
    Server::start(listener, settings, pipeline).map(Some)
}

pub(super) fn cancel_on_signal(stop: CancellationToken) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut terminate, mut interrupt) = {
        let _context = runtime.enter();
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        });
        stop.cancel();
    })?;
    Ok(())
}
