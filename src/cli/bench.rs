//! `spanstream bench`: the speed of the serving path, from raw text to serialised results.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::progress;
use super::tagging::{self, BATCH_TEXTS, TaggerFlags};
use super::texts::TextFlags;
use crate::tag::{Input, Tagger};
use crate::text::corpus::Texts;

/// Enough to start the threads and touch every weight.
const WARM_UP_TEXTS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: TaggerFlags,
    /// Time only the first N texts
    #[arg(long, value_name = "N", value_parser = tagging::at_least_one())]
    limit: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    texts: TextFlags,
    /// The texts
    file: PathBuf,
}

#[derive(Serialize)]
struct Throughput {
    messages_per_s: f64,
    tokens_per_s: f64,
    messages: usize,
    tokens: usize,
    seconds: f64,
    threads: usize,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.flags.settings()?;
    settings.tagger.cache_bytes = 0;
    let options = args.texts.options(args.flags.input(&settings));
    let tagger = args.flags.tagger(&settings, options.is_tokenised(&args.file))?;
    let name = args.file.display().to_string();
    let texts = Texts::open(&args.file, &options)?.take(args.limit.unwrap_or(usize::MAX));
    let inputs: Vec<_> =
        texts.enumerate().map(|(index, text)| Ok(tagging::input(&name, index, text?))).collect::<Result<_>>()?;
    ensure!(!inputs.is_empty(), "{name} holds no texts");

    let report = measure(&tagger, &inputs)?;
    let Throughput { messages_per_s, tokens_per_s, messages, tokens, seconds, threads } = report;
    let output = if args.json {
        serde_json::to_string(&report)?
    } else {
        format!(
            "messages_per_s  {messages_per_s:.1}\ntokens_per_s    {tokens_per_s:.0}\n\
             {messages} messages and {tokens} tokens in {seconds:.3} s on {threads} threads"
        )
    };
    tagging::print(|out| writeln!(out, "{output}"))?;
    Ok(())
}

fn measure(tagger: &Tagger, inputs: &[Input]) -> Result<Throughput> {
    let serve = |batch| {
        let mut tokens = 0;
        for part in tagging::tag_in_parts(tagger, batch) {
            let tagged = part?;
            std::hint::black_box(tagging::json_lines(tagged.results)?);
            tokens += tagged.tokens;
        }
        anyhow::Ok(tokens)
    };
    let messages = inputs.len();
    let bar = progress::bar("timing", Some(messages));
    serve(&inputs[..messages.min(WARM_UP_TEXTS)])?;

    let (started, mut tokens) = (Instant::now(), 0);
    for batch in inputs.chunks(BATCH_TEXTS) {
        tokens += serve(batch)?;
        bar.inc(batch.len() as u64);
    }
    let seconds = started.elapsed().as_secs_f64();
    let (messages_per_s, tokens_per_s) = (messages as f64 / seconds, tokens as f64 / seconds);
    Ok(Throughput { messages_per_s, tokens_per_s, messages, tokens, seconds, threads: rayon::current_num_threads() })
}
