//! `demo`: the whole loop, with no broker and no settings.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::run::cancel_on_signal;
use crate::demo::Demo;

#[derive(clap::Args)]
pub struct Args {
    /// How long to stream and learn, once the encoder is downloaded
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Where the archive and the model go. An earlier run in it is moved aside
    #[arg(long, default_value = "spanstream-demo")]
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let demo = Demo::prepare(&args.dir)?;
    // Only from here is there anything to drain, so Ctrl-C still ends a download at once.
    let interrupt = CancellationToken::new();
    cancel_on_signal(interrupt.clone()).context("cannot listen for signals")?;
    demo.run(Duration::from_secs(args.seconds.into()), &interrupt)
}
