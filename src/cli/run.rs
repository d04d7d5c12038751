//! `run`: the Kafka pipeline, until SIGTERM or SIGINT.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::lists::ListFlags;
use super::logging;
use crate::http::{self, Server};
use crate::pipeline::{Pipeline, Role};
use crate::settings::{Http, LogFormat, Settings};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pipeline: PipelineFlags,
    /// How the log is written [default: log.format, or else text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

/// What `run` and `check` share.
#[derive(clap::Args)]
pub struct PipelineFlags {
    /// Settings in TOML; SPANSTREAM__SECTION__KEY variables override them, and flags override both
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The roles that this process takes
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Role::ALL)]
    pub role: Vec<Role>,
    /// Addresses with commas between, in place of kafka.brokers
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// A topic to tag, or a pattern that starts with ^, in place of topics.input. May be repeated
    #[arg(long, value_name = "TOPIC")]
    input: Vec<String>,
    #[command(flatten)]
    lists: ListFlags,
}

impl PipelineFlags {
    pub fn settings(&self) -> Result<Settings> {
        let brokers = self.brokers.clone().map(|brokers| (["kafka", "brokers"], brokers.into()));
        let input = (!self.input.is_empty()).then(|| (["topics", "input"], self.input.clone().into()));
        let mut settings = Settings::with_flags(self.config.as_deref(), brokers.into_iter().chain(input).collect())?;
        settings.kb = self.lists.over(settings.kb)?;
        Ok(settings)
    }
}

pub fn run(Args { pipeline: flags, log_format }: Args) -> Result<()> {
    let settings = flags.settings();
    let of_the_settings = settings.as_ref().ok().map(|settings| settings.log.format);
    logging::start(log_format.or(of_the_settings).unwrap_or_default(), logging::USUAL);
    let settings = settings?;
    let stop = CancellationToken::new();
    cancel_on_signal(stop.clone()).context("cannot listen for signals")?;
    let pipeline = Pipeline::new(settings.pipeline(), &flags.role)?;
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
