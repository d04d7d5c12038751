//! `demo`: the whole loop, with no broker and no settings.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::lists::ListFlags;
use super::run::cancel_on_signal;
use super::texts::TextFlags;
use crate::demo::{Demo, Inputs};
use crate::pipeline::KbOptions;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lists: ListFlags,
    /// Your own texts, in place of the sample. With these or with --kb, no simulated user answers
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    #[command(flatten)]
    text_flags: TextFlags,
    /// How long to stream and learn, once the encoder is downloaded [default: 120, or with your own files until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Where the archive and the model go. An earlier run in it is moved aside
    #[arg(long, value_name = "DIR", default_value = "spanstream-demo")]
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let kb = args.lists.over(KbOptions::default())?;
    let inputs = Inputs { kb, text: args.text, text_options: args.text_flags.options(None) };
    let demo = Demo::prepare(&args.dir, inputs)?;
    // Only from here is there anything to drain, so Ctrl-C still ends a download at once.
    let interrupt = CancellationToken::new();
    cancel_on_signal(interrupt.clone()).context("cannot listen for signals")?;
    demo.run(args.seconds.map(|seconds| Duration::from_secs(seconds.into())), &interrupt)
}
