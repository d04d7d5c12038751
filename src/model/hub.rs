//! Finds a pretrained encoder's files, in a folder or on the Hugging Face hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// The paths of the configuration, the tokenizer and the weights. Downloads those that the hub's cache lacks.
pub fn fetch_encoder(name: &str) -> Result<[PathBuf; 3]> {
    if Path::new(name).is_dir() {
        let paths = FILES.map(|file| Path::new(name).join(file));
        for path in &paths {
            ensure!(path.is_file(), "{} is missing: an encoder's folder holds {}", path.display(), FILES.join(", "));
        }
        return Ok(paths);
    }
    if !is_hub_name(name) {
        bail!("the encoder {name:?} is neither a folder nor a hub name such as distilbert/distilroberta-base");
    }
    let (owner, model) = hf_hub::split_id(name);
    let repository = HFClientSync::new()?.model(owner, model);
    let fetch = |file: &'static str| {
        let cached = repository.download_file().filename(file).local_files_only(true).send();
        let download = |_| {
            tracing::info!("downloading {file} of {name}");
            repository.download_file().filename(file).progress(Download::new(file)).send()
        };
        cached
            .or_else(download)
            .with_context(|| format!("the encoder {name} is no folder, and its {file} cannot be downloaded"))
    };
    Ok([fetch(FILES[0])?, fetch(FILES[1])?, fetch(FILES[2])?])
}

fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_part)
}

struct Download(ProgressBar);

impl Download {
    fn new(file: &'static str) -> Self {
        let style = ProgressStyle::with_template("downloading {prefix} {wide_bar} {bytes}/{total_bytes}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self(bar.with_prefix(file).with_finish(ProgressFinish::AndClear))
    }

    fn show(&self, done: u64, total: u64) {
        self.0.set_length(total);
        self.0.set_position(done);
    }
}

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.show(file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                self.show(*bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}
