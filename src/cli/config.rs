//! The flags that say which pipeline a command is about.

use std::path::PathBuf;

use anyhow::Result;

use crate::settings::{Flag, Settings};

#[derive(clap::Args)]
pub struct ConfigFlags {
    /// The pipeline's settings, in TOML; SPANSTREAM__SECTION__KEY variables override them, and flags override both
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// The pipeline's name, from which its group, topics and stores follow, in place of pipeline.name
    #[arg(long, global = true)]
    pub name: Option<String>,
}

impl ConfigFlags {
    pub fn are_given(&self) -> bool {
        self.config.is_some() || self.name.is_some()
    }

    pub fn load(&self) -> Result<Settings> {
        self.load_with([])
    }

    pub fn load_with(&self, flags: impl IntoIterator<Item = Flag>) -> Result<Settings> {
        let name = self.name.clone().map(|name| (["pipeline", "name"], name.into()));
        Settings::with_flags(self.config.as_deref(), name.into_iter().chain(flags).collect())
    }
}
