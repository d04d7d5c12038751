//! `spanstream model`: upkeep of a pipeline's model store.

use std::path::PathBuf;

use anyhow::Result;

use crate::model::ModelStore;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's settings, which name its store
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a model from `train` the current one: taggers serve it, and the trainer carries on from it
    Import {
        /// A model store, or one version's folder
        #[arg(value_name = "DIR")]
        source: PathBuf,
    },
}

pub fn run(args: Args) -> Result<()> {
    let store = ModelStore::new(Settings::load(args.config.as_deref())?.store.models);
    match args.command {
        Command::Import { source } => println!("{}", store.import(&source)?),
    }
    Ok(())
}
