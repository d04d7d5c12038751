//! `spanstream tag`: one result for each text of a file or of standard input.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;

use super::progress;
use super::tagging::{self, BATCH_TEXTS, TaggerFlags};
use crate::tag::Input;
use crate::text::Lines;
use crate::text::corpus::{Format, Texts};

/// How long a text waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(5);
const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: TaggerFlags,
    /// How the texts are written [default: by the file's extension, or else lines]
    #[arg(long)]
    format: Option<Format>,
    /// The texts; standard input if absent or "-"
    file: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let tagger = args.flags.tagger()?;
    let inputs = match args.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => read_ahead(path.display().to_string(), Texts::open(&path, args.format)?),
        None => {
            let lines = Lines::stream("standard input", io::stdin());
            read_ahead("-".into(), Texts::new(lines, args.format.unwrap_or(Format::Lines)))
        }
    };
    // A bar would draw over results that go to the same terminal.
    let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress::bar("tagging", None) };
    loop {
        let mut batch = Vec::new();
        let reading = fill(&mut batch, &inputs);
        if batch.is_empty() {
            return reading;
        }
        // What came before a bad line is still written.
        let lines = tagging::json_lines(tagger.tag(&batch)?.results)?;
        if !tagging::print(|out| lines.iter().try_for_each(|lines| out.write_all(lines)))? {
            return Ok(());
        }
        bar.inc(batch.len() as u64);
        reading?;
    }
}

/// Reads on its own thread, so that a pause in the input never holds back what has already come.
fn read_ahead(name: String, texts: Texts) -> Receiver<Result<Input>> {
    let (sender, receiver) = mpsc::sync_channel(BATCH_TEXTS);
    std::thread::spawn(move || {
        for (index, text) in texts.enumerate() {
            let failed = text.is_err();
            if sender.send(text.map(|text| tagging::input(&name, index, text))).is_err() || failed {
                break;
            }
        }
    });
    receiver
}

/// Waits for one input and adds those that follow soon. The batch stays empty at the end of the input.
fn fill(batch: &mut Vec<Input>, inputs: &Receiver<Result<Input>>) -> Result<()> {
    let mut next = inputs.recv().ok();
    let (deadline, mut bytes) = (Instant::now() + LINGER, 0);
    while let Some(input) = next.transpose()? {
        bytes += input.text.len();
        batch.push(input);
        if batch.len() == BATCH_TEXTS || bytes >= BATCH_BYTES {
            break;
        }
        next = inputs.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    }
    Ok(())
}
