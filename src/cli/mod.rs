//! The command line: one file for each command.

mod archive;
mod bench;
mod dead_letters;
mod demo;
mod eval;
mod gpu_check;
mod model;
mod progress;
mod run;
mod simulate;
mod tag;
mod tagging;
mod train;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::settings::UsageError;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the whole loop learn, on an in-process broker and sample text
    Demo(demo::Args),
    /// Run the Kafka pipeline
    Run(run::Args),
    /// Tag texts from a file or standard input, one JSON result per line
    Tag(tag::Args),
    /// Train a model from files, or from an archive
    Train(train::Args),
    /// Score a list, a model or both against gold labels
    Eval(eval::Args),
    /// Learn from a simulated user, and draw the curve
    Simulate(simulate::Args),
    /// Measure tagging speed, from raw text to results
    Bench(bench::Args),
    /// Look after a model store
    Model(model::Args),
    /// Compact an archive, remove things from it, or export it
    Archive(archive::Args),
    /// See the records that could not be used, and send them again
    DeadLetters(dead_letters::Args),
    /// Compare the GPU's results and gradients with the CPU's, and measure its speed
    GpuCheck,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    crate::cores::size_pools();
    let command = Cli::parse().command;
    // The demo draws its own account of what happens.
    start_logging(if matches!(command, Command::Demo(_)) { "warn" } else { "warn,spanstream=info" });
    let outcome = match command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(args),
        Command::Tag(args) => tag::run(args),
        Command::Train(args) => train::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Model(args) => model::run(args),
        Command::Archive(args) => archive::run(args),
        Command::DeadLetters(args) => dead_letters::run(args),
        Command::GpuCheck => gpu_check::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

fn start_logging(default_filter: &str) {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}
