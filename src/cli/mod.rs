//! The command line: one file for each command.

mod archive;
mod audit;
mod backfill;
mod bench;
mod check;
mod config;
mod dead_letters;
mod demo;
mod diff;
mod eval;
mod examples;
mod gpu_check;
mod kb;
mod lists;
mod logging;
mod model;
mod preflight;
mod progress;
mod run;
mod simulate;
mod tag;
mod tagging;
mod texts;
mod train;
mod users;
mod versions;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::runtime::UsageError;
use crate::settings::LogFormat;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the whole loop learn, with no broker, on your own list and texts or on a sample
    Demo(demo::Args),
    /// Run the Kafka pipeline
    Run(run::Args),
    /// Test brokers, rights, topics, stores, lists and the model, and say how to mend what fails
    Check(check::Args),
    /// Tag texts from files or standard input, as JSON Lines or into Parquet tables
    Tag(tag::Args),
    /// Check lists of names, and find the names that they lack
    Kb(kb::Args),
    /// Train a model from files, or from an archive
    Train(train::Args),
    /// Score a list, a model or both against gold labels
    Eval(eval::Args),
    /// Measure precision and recall, with intervals, on the texts that people have checked in full
    Audit(audit::Args),
    /// Learn from a simulated user, and draw the curve
    Simulate(simulate::Args),
    /// Measure tagging speed, from raw text to results
    Bench(bench::Args),
    /// Look after a model store
    Model(model::Args),
    /// See how far each user is trusted, and set their answers aside or restore them
    Users(users::Args),
    /// Query an archive, compact it, remove things from it, or export it
    Archive(archive::Args),
    /// Tag an archive's texts again, with today's lists and model
    Backfill(backfill::Args),
    /// See the records that could not be used, and send them again
    DeadLetters(dead_letters::Args),
    /// Compare the GPU's results and gradients with the CPU's, and measure its speed
    GpuCheck,
    /// Print a script that completes commands and flags in a shell
    Completions { shell: Shell },
}

fn command() -> clap::Command {
    examples::add(Cli::command())
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // Before librdkafka does, since this way OpenSSL is not torn down at exit under threads that still use it.
    openssl_sys::init();
    crate::kernels::environment::size_thread_pools();
    let command = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit()).command;
    match command {
        // Its settings say how.
        Command::Run(_) => {}
        // These give their own account of what happens.
        Command::Demo(_) => logging::start(LogFormat::Text, "warn"),
        Command::Check(_) => logging::start(LogFormat::Text, "warn,spanstream=info,librdkafka=off,rdkafka=off"),
        _ => logging::start(LogFormat::Text, logging::USUAL),
    }
    let outcome = match command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::run(args),
        Command::Kb(args) => kb::run(args),
        Command::Tag(args) => tag::run(args),
        Command::Train(args) => train::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Model(args) => model::run(args),
        Command::Users(args) => users::run(args),
        Command::Archive(args) => archive::run(args),
        Command::Backfill(args) => backfill::run(args),
        Command::DeadLetters(args) => dead_letters::run(args),
        Command::GpuCheck => gpu_check::command::run(),
        Command::Completions { shell } => completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::report(&error);
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

fn completions(shell: Shell) -> Result<()> {
    // The generator would panic on a reader that has left.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "spanstream", &mut script);
    tagging::print(|out| out.write_all(&script)).map(drop)
}

/// Users' text must not steer the terminal.
fn inert(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
