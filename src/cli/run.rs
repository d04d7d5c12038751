//! `run`: the Kafka pipeline, until SIGTERM or SIGINT.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;
use crate::stream::{self, Role};

#[derive(clap::Args)]
pub struct Args {
    /// Settings in TOML; SPANSTREAM__SECTION__KEY variables override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The roles that this process takes
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Role::ALL)]
    role: Vec<Role>,
}

pub fn run(args: Args) -> Result<()> {
    let settings = Settings::load(args.config.as_deref())?;
    let stop = CancellationToken::new();
    cancel_on_signal(stop.clone()).context("cannot listen for signals")?;
    stream::run(settings, &args.role, stop)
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
